/* An import's requests to its site. Each covers as many hours as one short script can, and a few
 * are in flight at once. */
#include "tools/import/import.h"

#include <stdlib.h>

#include "features/uv/update.h"
#include "scripts.h"

enum {
    IN_FLIGHT_MAX = 8,
    READ_HOURS_MAX = 64,

    /* Room for a whole batch. A day that came in several small parts would be added to a sparse
     * set, which takes the server far longer than one merge. */
    WRITE_BYTES_MAX = 512 << 10,

    /* Work is counted as the engine counts weight, in simple commands. */
    WRITE_WORK_MAX = 800,
    HOUR_WORK = 8,
    MERGE_WORK = 150
};

void *tl_store_op(const tl_store *store, const tl_kind *kind, tallis_status *status,
                  tallis_error *error)
{
    return tl_op_new_at(store->handle.client, kind, tl_buffer_slice(&store->key), 0, status, error);
}

tallis_status tl_store_open(tl_store *store, const tl_requested_settings *requested,
                            tallis_error *error)
{
    tallis_status status;
    tl_site_open *open = tl_store_op(store, &tl_site_open_kind, &status, error);
    if (!open)
        return status;
    open->requested = *requested;
    status = tl_call(&open->op, error);
    if (status == TALLIS_OK)
        status = tl_site_check(requested, &open->site, tl_op_name(&open->op), error);
    if (status == TALLIS_OK)
        store->site = open->site;
    tallis_status ignored;
    tl_op *tidy =
        open->needs_tidying ? tl_store_op(store, &tl_site_tidy_kind, &ignored, NULL) : NULL;
    if (tidy)
        tl_call_done(tidy, NULL);
    tl_op_free(&open->op);
    return status;
}

/* Waits until at most `most` requests are in flight. Returns whether all have gone well so far. */
static bool await_requests(tl_store *store, size_t most)
{
    tallis_client *client = store->handle.client;
    tl_client_lock(client);
    while (store->in_flight > most)
        tl_client_await(client, TL_NEVER);
    bool is_well = store->failure.status == TALLIS_OK && !store->was_overtaken;
    tl_client_unlock(client);
    return is_well;
}

static void request_finished(tl_handle *handle, tl_op *op)
{
    tl_store *store = (tl_store *)handle;
    if (op->status != TALLIS_OK && store->failure.status != TALLIS_OUTCOME_UNKNOWN)
        tl_op_result(op, &store->failure);
    store->in_flight--;
    tl_client_signal(handle->client);
}

static void launch(tl_store *store, tl_op *op, void (*finish)(tl_handle *handle, tl_op *op))
{
    tl_client_lock(store->handle.client);
    store->in_flight++;
    tl_handle_launch(&store->handle, op, finish);
    tl_client_unlock(store->handle.client);
}

tallis_status tl_store_await(tl_store *store, tallis_error *error)
{
    tallis_status status = TALLIS_OK;
    if (!await_requests(store, 0))
        status = store->failure.status != TALLIS_OK
                     ? tl_fail_as(error, &store->failure)
                     : tl_fail(error, TALLIS_CONFLICT, "other imports keep writing first");
    store->failure.status = TALLIS_OK;
    store->was_overtaken = false;
    return status;
}

/* Reading */

typedef struct read_op {
    tl_op op;
    tl_hour_record *records;
    size_t count;
} read_op;

static void read_encode(const tl_group *group, tl_request *request)
{
    const read_op *read = (const read_op *)group->first;
    tl_pack_array(&request->args, read->count);
    for (size_t i = 0; i < read->count; i++) {
        tl_hour hour = tl_hour_of_order(read->records[i].order);
        tl_site_declare(request, &read->op, tl_site_key_fingerprints(hour.day));
        tl_pack_bytes(&request->args, tl_text(tl_hour_show(hour).text));
    }
}

static void read_decode(const tl_group *group, tl_unpack *result)
{
    read_op *read = (read_op *)group->first;
    tl_unpack_array(result);
    for (tl_hour_record *record = read->records; record < read->records + read->count; record++) {
        tl_slice stored = tl_unpack_bytes(result);
        record->stored = (tl_buffer){stored.size > 0 ? tl_slice_copy(stored) : NULL, stored.size,
                                     stored.size, false};
        bool is_copied = record->stored.data || stored.size == 0;
        tallis_status status = is_copied ? tl_record_parse(record) : TALLIS_NO_RESOURCES;
        if (status == TALLIS_NO_RESOURCES)
            tl_op_fail_memory(&read->op);
        else if (status != TALLIS_OK)
            tl_op_fail(&read->op, status, "the fingerprints of site '%.*s' are damaged on %s",
                       TL_SHOW_NAME(tl_op_name(&read->op)),
                       tl_day_show(tl_hour_of_order(record->order).day).text);
    }
}

static const tl_kind read_kind = {.size = sizeof(read_op),
                                  .feature = TL_FEATURE_VISITS,
                                  .flags = TL_KEY_IS_LABEL,
                                  .script = &tl_script_import_read,
                                  .encode = read_encode,
                                  .decode = read_decode};

void tl_store_drop_records(tl_store *store)
{
    for (size_t i = 0; i < store->record_count; i++)
        tl_record_free(&store->records[i]);
    free(store->records);
    store->records = NULL;
    store->record_count = 0;
}

static int compare_orders(const void *one, const void *other)
{
    int64_t first = *(const int64_t *)one;
    int64_t second = *(const int64_t *)other;
    return (first > second) - (first < second);
}

/* Makes an empty record for each of the window's hours. Expired hours all share the first, which
 * has the order 0 and is never read. */
static bool list_hours(tl_store *store, tl_window *window)
{
    int64_t *orders = calloc(window->run_count + 1, sizeof *orders);
    if (!orders)
        return false;
    for (size_t i = 0; i < window->run_count; i++)
        orders[i] = window->runs[i].is_expired ? 0 : window->runs[i].order;
    qsort(orders, window->run_count + 1, sizeof *orders, compare_orders);
    size_t count = 1;
    for (size_t i = 1; i <= window->run_count; i++) {
        if (orders[i] != orders[count - 1])
            orders[count++] = orders[i];
    }
    for (tl_run *run = window->runs; run < window->runs + window->run_count; run++) {
        const int64_t *found = bsearch(&run->order, orders, count, sizeof *orders, compare_orders);
        run->record = found && !run->is_expired ? (uint32_t)(found - orders) : 0;
    }
    store->records = calloc(count, sizeof *store->records);
    for (; store->records && store->record_count < count; store->record_count++)
        store->records[store->record_count].order = orders[store->record_count];
    free(orders);
    return store->records != NULL;
}

tallis_status tl_store_read(tl_store *store, tl_window *window, tallis_error *error)
{
    tl_store_drop_records(store);
    tallis_status status = list_hours(store, window) ? TALLIS_OK : tl_fail_memory(error);
    for (size_t at = 1; at < store->record_count && await_requests(store, IN_FLIGHT_MAX - 1);
         at += READ_HOURS_MAX) {
        read_op *read = tl_store_op(store, &read_kind, &status, error);
        if (!read)
            break;
        read->records = store->records + at;
        read->count = TL_MIN(store->record_count - at, (size_t)READ_HOURS_MAX);
        read->op.weight = HOUR_WORK * read->count;
        launch(store, &read->op, request_finished);
    }
    tallis_status awaited = tl_store_await(store, status == TALLIS_OK ? error : NULL);
    return status == TALLIS_OK ? awaited : status;
}

/* Writing */

typedef struct write_op {
    tl_op op;
    int64_t created_us;
    tl_request entries;
    size_t entry_count;
    bool was_overtaken;
    uint64_t counted;
    uint64_t expired;
} write_op;

static void write_encode(const tl_group *group, tl_request *request)
{
    const write_op *write = (const write_op *)group->first;
    size_t earlier_keys = request->keys;
    tl_entries_declare_site(request, &write->op);
    tl_site_declare(request, &write->op, TL_SITE_KEY_SCRATCH);
    tl_buffer_put(&request->resp, tl_buffer_slice(&write->entries.resp));
    request->keys += write->entries.keys;

    tl_pack_array(&request->args, 4);
    tl_pack_decimal(&request->args, write->created_us);
    tl_pack_int(&request->args, (int64_t)(request->keys - earlier_keys));
    tl_pack_array(&request->args, write->entry_count);
    tl_buffer_put(&request->args, tl_buffer_slice(&write->entries.args));
    tl_pack_int(&request->args, 1 + (int64_t)request->bulk_count);
    tl_buffer_put(&request->bulks, tl_buffer_slice(&write->entries.bulks));
    request->bulk_count += write->entries.bulk_count;
}

static void write_decode(const tl_group *group, tl_unpack *result)
{
    write_op *write = (write_op *)group->first;
    if (tl_unpack_peek(result) == TL_PACK_BYTES) {
        write->was_overtaken = tl_slice_is(tl_unpack_bytes(result), "overtaken");
        if (!write->was_overtaken)
            tl_op_fail(&write->op, TALLIS_LOST, "site '%.*s' was deleted during the import",
                       TL_SHOW_NAME(tl_op_name(&write->op)));
        return;
    }
    tl_unpack_array(result);
    write->counted = (uint64_t)tl_unpack_int(result);
    write->expired = (uint64_t)tl_unpack_int(result);
}

static void write_release(tl_op *op)
{
    tl_request_free(&((write_op *)op)->entries);
}

static const tl_kind write_kind = {.size = sizeof(write_op),
                                   .feature = TL_FEATURE_VISITS,
                                   .flags = TL_ONCE | TL_REPLICATED | TL_KEEPS_PERSISTENT |
                                            TL_KEY_IS_LABEL,
                                   .script = &tl_script_import_write,
                                   .encode = write_encode,
                                   .decode = write_decode,
                                   .release = write_release};

static void write_finished(tl_handle *handle, tl_op *op)
{
    tl_store *store = (tl_store *)handle;
    const write_op *write = (const write_op *)op;
    store->was_overtaken |= write->was_overtaken;
    store->counted += write->counted;
    store->expired += write->expired;
    request_finished(handle, op);
}

/* The window's new lines, as segments. Those of record N are from starts[N] to starts[N + 1]. */
typedef struct additions {
    const tl_window *window;
    tl_thinning thinning;
    tl_segment *segments;
    size_t *starts;
} additions;

static tl_segment new_segment(const tl_window *window, const tl_placement *placement, size_t start,
                              size_t end)
{
    return (tl_segment){.log = placement->log,
                        .count = (uint32_t)(end - start),
                        .lines = (uint32_t)(end - start),
                        .position = placement->offset + window->base + (int64_t)start,
                        .before = start > 0 ? window->fingerprints[start - 1] : 0,
                        .after = end < window->count ? window->fingerprints[end] : 0,
                        .samples = (const char *)(window->fingerprints + start),
                        .is_open = window->is_open && end == window->count};
}

/* Notes on a log's last segment what now follows it, so that other lines cannot take the same
 * positions in another hour. */
static void link_to(tl_hour_record *record, const tl_segment *next)
{
    tl_segment *last = tl_record_find(record, next->log, next->position - 1);
    if (last && tl_segment_end(last) == next->position && last->after == 0) {
        last->after = tl_sample(next, 0);
        record->is_changed = true;
    }
}

/* Goes through the new segments. Until there is room for them, it only counts each record's. */
static void gather(tl_store *store, const tl_plan *plan, additions *added)
{
    const tl_window *window = added->window;
    const tl_run *run = window->runs;
    for (size_t i = 0; i < plan->count; i++) {
        const tl_placement *placement = &plan->placements[i];
        size_t limit = i + 1 < plan->count ? (size_t)(placement[1].from - window->base) : plan->end;
        limit = TL_MIN(limit, plan->end);
        for (size_t line = (size_t)(placement->from - window->base), end; line < limit;
             line = end) {
            while (tl_run_end(run) <= line)
                run++;
            bool is_stored = plan->is_stored[line];
            end = TL_MIN(limit, tl_run_end(run));
            const bool *change = memchr(plan->is_stored + line, !is_stored, end - line);
            end = change ? (size_t)(change - plan->is_stored) : end;
            if (is_stored || run->is_expired)
                continue;
            if (!added->segments) {
                added->starts[run->record + 2]++;
                continue;
            }
            tl_segment *segment = &added->segments[added->starts[run->record + 1]++];
            *segment = new_segment(window, placement, line, end);
            store->records[run->record].is_changed = true;
            if (line > 0)
                link_to(&store->records[(run - (line == run->start))->record], segment);
        }
    }
}

/* A counting sort by record. */
static bool find_additions(tl_store *store, const tl_plan *plan, additions *added)
{
    added->starts = calloc(store->record_count + 2, sizeof *added->starts);
    if (!added->starts)
        return false;
    gather(store, plan, added);
    for (size_t i = 2; i < store->record_count + 2; i++)
        added->starts[i] += added->starts[i - 1];
    added->segments = calloc(added->starts[store->record_count + 1] + 1, sizeof *added->segments);
    if (added->segments)
        gather(store, plan, added);
    return added->segments != NULL;
}

/* Adds the visitors of a record's new lines to the sketch, and gives their views. */
static int64_t add_visitors(const additions *added, size_t record, tl_sketch *sketch)
{
    const tl_window *window = added->window;
    int64_t views = 0;
    for (size_t i = added->starts[record]; i < added->starts[record + 1]; i++) {
        const tl_segment *segment = &added->segments[i];
        size_t line = (size_t)(segment->samples - (const char *)window->fingerprints) /
                      sizeof(tl_fingerprint);
        for (size_t end = line + segment->count; line < end; line++) {
            if (!window->lines[line].is_counted) {
                tl_sketch_add(sketch, window->lines[line].visitor);
                views++;
            }
        }
    }
    return views;
}

/* The server creates a set in one step, but raises the registers of an existing one singly. */
static void pack_sketch(write_op *write, tl_sketch *sketch, bool may_exist)
{
    write->op.weight += HOUR_WORK + (may_exist ? TL_MIN(sketch->used, (size_t)MERGE_WORK) : 0);
    write->entry_count++;
    tl_update_pack(&write->entries.args, sketch, may_exist);
    tl_sketch_clear(sketch);
}

static void pack_hour(tl_store *store, const additions *added, size_t index, write_op *write)
{
    const tl_hour_record *record = &store->records[index];
    int64_t views = add_visitors(added, index, &store->sketch);
    tl_entry_hour(&write->entries, &write->op, &store->site, tl_hour_of_order(record->order), views,
                  true);
    tl_sketch_merge(&store->day_sketch, &store->sketch);
    pack_sketch(write, &store->sketch, record->count > 0);

    tl_buffer *out = &write->entries.args;
    tl_pack_bytes(out, tl_record_version(record));
    tl_buffer_clear(&store->scratch);
    tl_record_encode(record, added->segments + added->starts[index],
                     added->starts[index + 1] - added->starts[index], &added->thinning,
                     &store->scratch);
    tl_request_bulk(&write->entries, tl_buffer_slice(&store->scratch));
    tl_pack_int(out, (int64_t)write->entries.bulk_count);
    out->failed |= store->scratch.failed;
}

static size_t next_changed(const tl_store *store, size_t index)
{
    while (index < store->record_count && !store->records[index].is_changed)
        index++;
    return index;
}

/* Packs hours from `index` on, each day's followed by the day itself. Gives the next to write. */
static size_t fill(tl_store *store, const additions *added, size_t index, write_op *write)
{
    for (bool has_more = true; has_more;) {
        int32_t day = tl_hour_of_order(store->records[index].order).day;
        pack_hour(store, added, index, write);
        index = next_changed(store, index + 1);
        has_more = index < store->record_count && write->op.weight < WRITE_WORK_MAX &&
                   write->entries.args.size + write->entries.bulks.size < WRITE_BYTES_MAX;
        if (!has_more || tl_hour_of_order(store->records[index].order).day != day) {
            tl_entry_day(&write->entries, &write->op, &store->site, day);
            pack_sketch(write, &store->day_sketch, true);
        }
    }
    return index;
}

tallis_status tl_store_write(tl_store *store, const tl_window *window, const tl_plan *plan,
                             tallis_error *error)
{
    additions added = {.window = window,
                       .thinning = tl_plan_thinning(plan, window, store->record_count)};
    tallis_status status = find_additions(store, plan, &added) ? TALLIS_OK : tl_fail_memory(error);
    for (size_t index = next_changed(store, 0); status == TALLIS_OK &&
                                                index < store->record_count &&
                                                await_requests(store, IN_FLIGHT_MAX - 1);) {
        write_op *write = tl_store_op(store, &write_kind, &status, error);
        if (!write)
            break;
        write->created_us = store->site.created_us;
        index = fill(store, &added, index, write);
        if (tl_request_failed(&write->entries)) {
            tl_op_free(&write->op);
            status = tl_fail_memory(error);
        } else {
            launch(store, &write->op, write_finished);
        }
    }
    free(added.segments);
    free(added.starts);
    tl_store_drop_records(store);
    return status;
}
