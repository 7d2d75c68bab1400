#include "features/visits/commit.h"

#include <stdlib.h>

#include "base/thread.h"
#include "features/uv/update.h"
#include "features/visits/entry.h"
#include "scripts.h"

/* The script stops when it has done enough work, and what it leaves is sent again. So a part has a
 * little more than the one before it got through. */
enum {
    PART_ENTRIES_MIN = 4,
    PART_ENTRIES_MAX = 200,
    PART_BYTES_MAX = 256 << 10,
    PART_WEIGHT = 1000
};

typedef struct tl_commit {
    tl_latch ended; /* by a part's deadline; until then, what follows `abandoned` is the driver's */
    atomic_bool abandoned;

    const tl_feed *feed;
    size_t branch;
    tl_span span;
    tl_span_text stored; /* what the branch should hold now; empty for a new one */
    tl_slice marks;      /* to store with the next part */
    tl_sorted sorted;
    size_t next_hour; /* the first in the tally that is not before the cursor */
    size_t part_entries;
    bool moved; /* by another import */
    uint64_t counted;
    uint64_t expired;
    tallis_error failure;
    tl_sketch sketch; /* empty between uses */
} tl_commit;

typedef struct part_op {
    tl_op op;
    tl_commit *commit;
    tl_request entries;
    size_t entry_count;
    int64_t cursor_after;
} part_op;

static void pack_visitors(part_op *part, int64_t from, int64_t to)
{
    tl_sketch *sketch = &part->commit->sketch;
    tl_sorted_visitors(&part->commit->sorted, from, to, sketch);
    tl_update_pack(&part->entries.args, sketch);
    tl_sketch_clear(sketch);
}

static bool part_is_full(const part_op *part)
{
    return part->entry_count >= part->commit->part_entries ||
           part->entries.args.size + part->entries.resp.size >= PART_BYTES_MAX;
}

static void pack_entries(part_op *part)
{
    const tl_commit *commit = part->commit;
    const tl_site *site = &commit->feed->site;
    const tl_tally *tally = &commit->sorted.tally;
    int64_t cursor = commit->span.cursor;
    size_t next = commit->next_hour;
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
    const tl_commit *commit = part->commit;
    const tl_tally *tally = &commit->sorted.tally;
    int32_t last_day = tl_hour_of_order(tally->hours[tally->count - 1].order).day;
    tl_span_text span = tl_span_show(&commit->span);
    tl_pack_array(out, 7);
    tl_feed_pack_family(commit->feed, out);
    tl_pack_int(out, (int64_t)commit->branch);
    tl_pack_bytes(out, (tl_slice){commit->stored.text, commit->stored.size});
    tl_pack_bytes(out, (tl_slice){span.text, span.cursor_at});
    tl_pack_int(out, part->cursor_after);
    tl_pack_bytes(out, commit->marks);
    tl_pack_decimal(out, tl_entry_expiry(&commit->feed->site, last_day));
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
    tl_pack_decimal(&request->args, part->commit->feed->site.created_us);
    tl_pack_int(&request->args, (int64_t)(TL_COUNT(roles) + part->entries.keys));
    pack_change(part, &request->args);
    tl_pack_array(&request->args, part->entry_count);
    tl_buffer_put(&request->args, tl_buffer_slice(&part->entries.args));
}

static void part_decode(const tl_group *group, tl_unpack *result)
{
    tl_op *op = group->first;
    tl_commit *commit = ((part_op *)op)->commit;
    if (tl_unpack_peek(result) == TL_PACK_BYTES) {
        commit->moved = tl_slice_is(tl_unpack_bytes(result), "moved");
        if (!commit->moved)
            tl_op_fail(op, TALLIS_LOST, "site '%.*s' was deleted during the import",
                       TL_SHOW_NAME(tl_op_name(op)));
        return;
    }
    tl_unpack_array(result);
    commit->span.cursor = tl_unpack_int(result);
    size_t taken = (size_t)tl_unpack_int(result);
    commit->counted += (uint64_t)tl_unpack_int(result);
    commit->expired += (uint64_t)tl_unpack_int(result);
    commit->part_entries = TL_MIN(PART_ENTRIES_MIN + taken + taken / 2, (size_t)PART_ENTRIES_MAX);
    commit->stored = tl_span_show(&commit->span);
    commit->marks = tl_text("");
}

static void part_release(tl_op *op)
{
    tl_request_free(&((part_op *)op)->entries);
}

static const tl_kind part_kind = {.size = sizeof(part_op),
                                  .flags = TL_ONCE | TL_REPLICATED | TL_KEEPS_PERSISTENT |
                                           TL_KEY_IS_LABEL,
                                  .script = &tl_script_visits_import,
                                  .encode = part_encode,
                                  .decode = part_decode,
                                  .release = part_release};

static void part_finished(tl_op *op);

static tallis_status launch_part(tl_commit *commit, tallis_error *error)
{
    const tl_tally *tally = &commit->sorted.tally;
    while (commit->next_hour < tally->count &&
           tally->hours[commit->next_hour].order < commit->span.cursor)
        commit->next_hour++;

    tallis_status status;
    part_op *part = tl_feed_op(commit->feed, &part_kind, &status, error);
    if (!part)
        return status;
    part->commit = commit;
    part->op.weight = PART_WEIGHT;
    pack_entries(part);
    if (part->entries.args.failed || part->entries.resp.failed) {
        tl_op_free(&part->op);
        return tl_fail_memory(error);
    }
    tl_launch(&part->op, part_finished);
    return TALLIS_OK;
}

static void part_finished(tl_op *op)
{
    tl_commit *commit = ((part_op *)op)->commit;
    bool more = tl_op_result(op, &commit->failure) == TALLIS_OK && !commit->moved &&
                commit->span.cursor != TL_CURSOR_DONE && !atomic_load(&commit->abandoned);
    tl_op_free(op);
    if (more && launch_part(commit, &commit->failure) == TALLIS_OK)
        return;
    tl_latch_open(&commit->ended);
}

static tallis_status prepare(tl_commit *commit, tl_feed *feed, const tl_verdict *verdict,
                             tallis_error *error)
{
    const tl_span *span = &verdict->span;
    commit->feed = feed;
    commit->branch = verdict->branch;
    commit->span = *span;
    commit->part_entries = PART_ENTRIES_MAX;
    if (commit->branch < feed->ledger.count)
        commit->stored = tl_span_show(&feed->ledger.branches[commit->branch].span);

    /* The ledger's copy of the marks stays put while the trail's grows. */
    if (!tl_ledger_set(&feed->ledger, commit->branch, span,
                       tl_trail_marks(&feed->trail, span->to.position)))
        return tl_fail_memory(error);
    commit->marks = span->cursor == TL_CURSOR_START
                        ? tl_buffer_slice(&feed->ledger.branches[commit->branch].marks)
                        : tl_text("");
    size_t lines = (size_t)(span->to.position - feed->trail.base);
    return tl_window_sort(&feed->window, lines, span->whole, &commit->sorted, error);
}

static void commit_free(tl_feed *feed)
{
    tl_sorted_free(&feed->commit->sorted);
    free(feed->commit);
    feed->commit = NULL;
}

tallis_status tl_commit_start(tl_feed *feed, const tl_verdict *verdict, tallis_error *error)
{
    tl_commit *commit = calloc(1, sizeof *commit);
    if (!commit)
        return tl_fail_memory(error);
    feed->commit = commit;
    tallis_status status = prepare(commit, feed, verdict, error);
    if (status == TALLIS_OK)
        status = launch_part(commit, error);
    if (status != TALLIS_OK)
        commit_free(feed);
    return status;
}

tallis_status tl_commit_end(tl_feed *feed, tallis_error *error)
{
    tl_commit *commit = feed->commit;
    if (!commit)
        return TALLIS_OK;
    tl_latch_await(&commit->ended);
    feed->counted += commit->counted;
    feed->expired += commit->expired;
    feed->ledger.branches[commit->branch].span = commit->span;
    tallis_status status = TALLIS_OK;
    if (commit->failure.status != TALLIS_OK)
        status = tl_fail_as(error, &commit->failure);
    else if (commit->moved)
        status = tl_feed_read_ledger(feed, error);
    commit_free(feed);
    return status;
}

void tl_commit_abandon(tl_feed *feed)
{
    if (!feed->commit)
        return;
    atomic_store(&feed->commit->abandoned, true);
    tl_latch_await(&feed->commit->ended);
    commit_free(feed);
}
