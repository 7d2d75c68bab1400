#include "features/visits/commit.h"

#include <inttypes.h>
#include <stdio.h>

#include "features/uv/update.h"
#include "features/visits/entry.h"
#include "scripts.h"

/* The script stops when it has done enough work, and what it leaves is sent again. So a part has a
 * little more than the one before it got through. */
enum {
    PART_ENTRIES_MIN = 4,
    PART_ENTRIES_MAX = 200,
    PART_BYTES_MAX = 512 << 10,
    PART_WEIGHT = 1000
};

static void pack_family(tl_buffer *out, const tl_feed *feed)
{
    char name[sizeof "0123456789abcdef"];
    (void)snprintf(name, sizeof name, "%016" PRIx64, feed->trail.family);
    tl_pack_bytes(out, tl_text(name));
}

static void *new_op(const tl_feed *feed, const tl_kind *kind, tallis_status *status,
                    tallis_error *error)
{
    return tl_op_new_at(feed->client, kind, tl_buffer_slice(&feed->key), 0, status, error);
}

tallis_status tl_feed_open_site(tl_feed *feed, tallis_error *error)
{
    tallis_status status;
    tl_site_open *open = new_op(feed, &tl_site_open_kind, &status, error);
    if (!open)
        return status;
    open->wish = feed->wish;
    status = tl_call(&open->op, error);
    if (status == TALLIS_OK)
        status = tl_site_wish_check(&feed->wish, &open->site, tl_op_name(&open->op), error);
    feed->site = open->site;
    tl_op_free(&open->op);
    return status;
}

typedef struct ledger_op {
    tl_op op;
    tl_feed *feed;
} ledger_op;

static void ledger_encode(const tl_group *group, tl_request *request)
{
    tl_site_declare(request, group->first, TL_SITE_KEY_LOGS);
    pack_family(&request->args, ((const ledger_op *)group->first)->feed);
}

static void ledger_decode(const tl_group *group, tl_unpack *result)
{
    tl_op *op = group->first;
    tl_ledger *ledger = &((ledger_op *)op)->feed->ledger;
    tl_ledger_clear(ledger);
    size_t count = tl_unpack_array(result);
    for (size_t i = 0; i < count && op->status == TALLIS_OK; i++) {
        tl_span span;
        tl_unpack_array(result);
        bool sound = tl_span_parse(tl_unpack_bytes(result), &span);
        tl_slice marks = tl_unpack_bytes(result);
        if (!sound || result->failed)
            tl_op_fail(op, TALLIS_WRONG_TYPE, "the record of the logs of site '%.*s' is damaged",
                       TL_SHOW_NAME(tl_op_name(op)));
        else if (!tl_ledger_set(ledger, i, &span, marks))
            tl_op_fail(op, TALLIS_NO_RESOURCES, "out of memory");
    }
}

static const tl_kind ledger_kind = {.size = sizeof(ledger_op),
                                    .script = &tl_script_visits_logs,
                                    .encode = ledger_encode,
                                    .decode = ledger_decode};

tallis_status tl_feed_read_ledger(tl_feed *feed, tallis_error *error)
{
    tallis_status status;
    ledger_op *read = new_op(feed, &ledger_kind, &status, error);
    if (!read)
        return status;
    read->feed = feed;
    status = tl_call(&read->op, error);
    tl_op_free(&read->op);
    return status;
}

/* A span that is being written. */
typedef struct writing {
    tl_feed *feed;
    size_t branch;
    tl_span span;
    tl_span_text stored; /* what the branch should hold now; empty for a new one */
    tl_slice marks;      /* to store with the next part */
    tl_sorted sorted;
    size_t next_hour; /* the first in the tally that is not before the cursor */
    size_t part_entries;
    bool moved; /* by another import */
} writing;

/* The entries are packed on the caller's thread, to keep that work off the driver. */
typedef struct part_op {
    tl_op op;
    writing *writing;
    tl_request entries;
    size_t entry_count;
    int64_t cursor_after;
} part_op;

static void pack_visitors(part_op *part, int64_t from, int64_t to)
{
    tl_sketch *sketch = &part->writing->feed->sketch;
    tl_sorted_visitors(&part->writing->sorted, from, to, sketch);
    tl_update_pack(&part->entries.args, sketch);
    tl_sketch_clear(sketch);
}

static bool part_is_full(const part_op *part)
{
    return part->entry_count >= part->writing->part_entries ||
           part->entries.args.size + part->entries.resp.size >= PART_BYTES_MAX;
}

static void pack_entries(part_op *part)
{
    const writing *at = part->writing;
    const tl_site *site = &at->feed->site;
    const tl_tally *tally = &at->sorted.tally;
    int64_t cursor = at->span.cursor;
    size_t next = at->next_hour;
    for (; next < tally->count && !part_is_full(part); part->entry_count++) {
        tl_hour_views views = tally->hours[next];
        tl_hour hour = tl_hour_of_order(views.order);
        if (cursor <= tl_day_order(hour.day)) {
            tl_entry_day(&part->entries, &part->op, site, hour.day);
            pack_visitors(part, tl_day_order(hour.day), tl_day_order(hour.day + 1));
            cursor = views.order;
        } else {
            tl_entry_hour(&part->entries, &part->op, site, hour, views.views);
            pack_visitors(part, views.order, views.order + 1);
            cursor = views.order + 1;
            next++;
        }
    }
    part->cursor_after = next < tally->count ? cursor : TL_CURSOR_DONE;
}

static void pack_change(const part_op *part, tl_buffer *out)
{
    const writing *at = part->writing;
    const tl_tally *tally = &at->sorted.tally;
    int32_t last_day = tl_hour_of_order(tally->hours[tally->count - 1].order).day;
    tl_span_text span = tl_span_show(&at->span);
    tl_pack_array(out, 7);
    pack_family(out, at->feed);
    tl_pack_int(out, (int64_t)at->branch);
    tl_pack_bytes(out, (tl_slice){at->stored.text, at->stored.size});
    tl_pack_bytes(out, (tl_slice){span.text, span.cursor_at});
    tl_pack_int(out, part->cursor_after);
    tl_pack_bytes(out, at->marks);
    tl_pack_decimal(out, tl_entry_expiry(&at->feed->site, last_day));
}

static void part_encode(const tl_group *group, tl_request *request)
{
    const part_op *part = (const part_op *)group->first;
    const tl_site_key roles[] = {TL_SITE_KEY_SETTINGS, TL_SITE_KEY_DAYS, TL_SITE_KEY_LOGS,
                                 TL_SITE_KEY_LOG_ENDS, TL_SITE_KEY_SCRATCH};
    for (size_t i = 0; i < TL_COUNT(roles); i++)
        tl_site_declare(request, &part->op, roles[i]);
    tl_buffer_put(&request->resp, tl_buffer_slice(&part->entries.resp));
    request->keys += part->entries.keys;

    tl_pack_array(&request->args, 4);
    tl_pack_decimal(&request->args, part->writing->feed->site.created_us);
    tl_pack_int(&request->args, (int64_t)(TL_COUNT(roles) + part->entries.keys));
    pack_change(part, &request->args);
    tl_pack_array(&request->args, part->entry_count);
    tl_buffer_put(&request->args, tl_buffer_slice(&part->entries.args));
}

static void part_decode(const tl_group *group, tl_unpack *result)
{
    tl_op *op = group->first;
    writing *at = ((part_op *)op)->writing;
    if (tl_unpack_peek(result) == TL_PACK_BYTES) {
        at->moved = tl_slice_is(tl_unpack_bytes(result), "moved");
        if (!at->moved)
            tl_op_fail(op, TALLIS_LOST, "site '%.*s' was deleted during the import",
                       TL_SHOW_NAME(tl_op_name(op)));
        return;
    }
    tl_unpack_array(result);
    at->span.cursor = tl_unpack_int(result);
    size_t taken = (size_t)tl_unpack_int(result);
    at->feed->counted += (uint64_t)tl_unpack_int(result);
    at->feed->expired += (uint64_t)tl_unpack_int(result);
    at->part_entries = TL_MIN(PART_ENTRIES_MIN + taken + taken / 2, (size_t)PART_ENTRIES_MAX);
    at->stored = tl_span_show(&at->span);
    at->marks = tl_text("");
}

static void part_release(tl_op *op)
{
    tl_buffer_free(&((part_op *)op)->entries.resp);
    tl_buffer_free(&((part_op *)op)->entries.args);
}

static const tl_kind part_kind = {.size = sizeof(part_op),
                                  .flags = TL_ONCE | TL_REPLICATED | TL_KEEPS_PERSISTENT,
                                  .script = &tl_script_visits_import,
                                  .encode = part_encode,
                                  .decode = part_decode,
                                  .release = part_release};

static tallis_status write_part(writing *at, tallis_error *error)
{
    const tl_tally *tally = &at->sorted.tally;
    while (at->next_hour < tally->count && tally->hours[at->next_hour].order < at->span.cursor)
        at->next_hour++;

    tallis_status status;
    part_op *part = new_op(at->feed, &part_kind, &status, error);
    if (!part)
        return status;
    part->writing = at;
    pack_entries(part);
    part->op.weight = PART_WEIGHT;
    part->op.payload = part->entries.args.size + part->entries.resp.size;
    bool packed = !part->entries.args.failed && !part->entries.resp.failed;
    status = packed ? tl_call(&part->op, error) : tl_fail_memory(error);
    tl_op_free(&part->op);
    return status;
}

tallis_status tl_feed_write(tl_feed *feed, const tl_verdict *verdict, tallis_error *error)
{
    tl_slice marks = tl_trail_marks(&feed->trail, verdict->span.to.position);
    writing at = {.feed = feed,
                  .branch = verdict->branch,
                  .span = verdict->span,
                  .marks = verdict->span.cursor == TL_CURSOR_START ? marks : tl_text(""),
                  .part_entries = PART_ENTRIES_MAX};
    if (at.branch < feed->ledger.count)
        at.stored = tl_span_show(&feed->ledger.branches[at.branch].span);

    size_t lines = (size_t)(at.span.to.position - feed->trail.base);
    tallis_status status = tl_window_sort(&feed->window, lines, at.span.whole, &at.sorted, error);
    while (status == TALLIS_OK && !at.moved && at.span.cursor != TL_CURSOR_DONE)
        status = write_part(&at, error);
    tl_sorted_free(&at.sorted);

    if (status != TALLIS_OK)
        return status;
    if (at.moved)
        return tl_feed_read_ledger(feed, error);
    return tl_ledger_set(&feed->ledger, at.branch, &at.span, marks) ? TALLIS_OK
                                                                    : tl_fail_memory(error);
}
