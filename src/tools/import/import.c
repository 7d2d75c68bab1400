/* The import of one log: its chunks, in order, become lines in a window, which is written in
 * batches. */
#include "tools/import/import.h"

#include "base/random.h"
#include "base/thread.h"
#include "runtime/cancel.h"

enum {
    ORDERED_LINES = 32,  /* show that a log is in order of time */
    QUARTER_HOUR_S = 900 /* clocks change only at one */
};

tallis_status tl_import_check_cancel(const tallis_client *client, tallis_error *error)
{
    if (tallis_cancel_fired(tl_cancel_in_use()))
        return tl_fail(error, TALLIS_CANCELLED, "the import was cancelled");
    return tl_client_is_closing(client) ? tl_fail_closing(error) : TALLIS_OK;
}

/* Whether to repeat a step that gave *status, which becomes TALLIS_CANCELLED if that is why not. */
static bool should_retry(tallis_visits_import *import, tallis_status *status, tallis_error *error)
{
    bool may_pass = *status == TALLIS_UNAVAILABLE || *status == TALLIS_OUTCOME_UNKNOWN ||
                    *status == TALLIS_SERVER_ERROR;
    if (!may_pass || !import->on_outage)
        return false;
    if (import->on_outage(import->context, error))
        return true;
    *status = tl_fail(error, TALLIS_CANCELLED, "the import was cancelled");
    return false;
}

/* Writing the window */

static tallis_status make_plan(tallis_visits_import *import, tallis_error *error)
{
    tl_store *store = &import->store;
    tl_plan_free(&import->plan);
    tl_repeats_mark(&import->window);
    tallis_status status = tl_store_read(store, &import->window, error);
    if (status != TALLIS_OK)
        return status;
    return tl_plan_make(&import->window, store->records, store->record_count, &import->plan, error);
}

static tallis_status start_writing(tallis_visits_import *import, tallis_error *error)
{
    tallis_status status = make_plan(import, error);
    if (status == TALLIS_OK) {
        status = tl_unsampled_check(&import->store, import->old_logs, &import->window,
                                    &import->plan, error);
        if (status == TALLIS_INVALID)
            tl_store_write(&import->store, &import->window, &import->plan, NULL);
    }
    if (status == TALLIS_OK)
        status = tl_store_write(&import->store, &import->window, &import->plan, error);
    if (status != TALLIS_OK)
        tl_store_await(&import->store, NULL);
    import->is_writing = status == TALLIS_OK;
    import->has_deferred_lines = import->plan.end < import->window.count;
    import->unplaced = 0;
    return status;
}

static tallis_status end_writing(tallis_visits_import *import, tallis_error *error)
{
    if (!import->is_writing)
        return TALLIS_OK;
    import->is_writing = false;
    tallis_status status = tl_store_await(&import->store, error);
    if (status == TALLIS_OK)
        tl_plan_advance(&import->plan, &import->window);
    return status;
}

/* Has the site count whichever of the window's lines it has not. With `in_background` that may go
 * on afterwards. If another import writes first it starts again, and one of them always makes
 * progress. */
static tallis_status settle(tallis_visits_import *import, bool in_background, tallis_error *error)
{
    TL_DEFER_CANCELLATION();
    tallis_status status = end_writing(import, error);
    if (status == TALLIS_OK && import->unplaced > 0) {
        status = start_writing(import, error);
        if (status == TALLIS_OK && !in_background)
            status = end_writing(import, error);
    }
    for (unsigned races = 0; status == TALLIS_CONFLICT || should_retry(import, &status, error);) {
        tl_sleep_until(tl_now() + tl_backoff(++races, TL_MS, 100 * TL_MS));
        status = races > 1 ? tl_import_check_cancel(import->store.handle.client, error) : TALLIS_OK;
        if (status == TALLIS_OK)
            status = start_writing(import, error);
        if (status == TALLIS_OK)
            status = end_writing(import, error);
    }
    return status;
}

/* Taking lines */

/* A time that the clocks repeat is taken as its first occurrence, and one that they skip as if they
 * had not changed yet. */
static int64_t utc_time(tallis_visits_import *import, int64_t local_s)
{
    if (local_s / QUARTER_HOUR_S + 1 != import->local_quarter) {
        const tl_zone *zone = import->store.site.zone;
        int64_t time_s = local_s - tl_zone_stretch(zone, local_s - TL_DAY_S).offset_s;
        tl_local_time_find(zone, local_s, &time_s);
        import->local_quarter = local_s / QUARTER_HOUR_S + 1;
        import->local_offset_s = local_s - time_s;
    }
    return TL_MAX(TL_MIN(local_s - import->local_offset_s, TL_TIME_MAX_S), 0);
}

static void enter_hour(tallis_visits_import *import, int64_t time_s)
{
    tl_window *window = &import->window;
    const tl_site *site = &import->store.site;
    import->first_time_s = import->totals.lines == 0 ? time_s : import->first_time_s;
    import->hour = tl_hour_at(site->zone, time_s);
    int64_t order = tl_hour_order(import->hour.hour);
    if (window->run_count > 0 && window->runs[window->run_count - 1].order == order)
        return;
    int64_t expiry_ms = tl_entry_expiry(site, import->hour.hour.day);
    int64_t now_ms = (tl_now() - site->epoch) / TL_MS;
    window->runs[window->run_count++] =
        (tl_run){.order = order,
                 .start = (uint32_t)window->count,
                 .is_expired = expiry_ms != 0 && expiry_ms <= now_ms,
                 .is_live = import->hour.end_s + TL_TIME_JUMP_S > now_ms / 1000};
}

/* Starts a line's summary, and marks the line before it with the same request, if there was one
 * lately. The hash takes long to compute, so a branch on it would be costly, and there is none. */
TL_HOT tl_line_summary note_request(tallis_visits_import *import, size_t line, uint64_t request,
                                    uint32_t time_s)
{
    tl_window *window = &import->window;
    struct recent_request *recent = &import->recent[(request >> 32) % TL_RECENT_REQUESTS];
    uint32_t hash = (uint32_t)(request >> 16);
    uint32_t number = (uint32_t)window->base + (uint32_t)line;
    uint32_t is_copy = 0U - (recent->hash == hash);
    uint32_t gap = (number - recent->line) | ~is_copy;
    uint32_t first_time_s = time_s ^ ((time_s ^ recent->time_s) & is_copy);
    unsigned copies = is_copy & (TL_HAS_COPY | (first_time_s != time_s ? TL_RECURS : 0U));
    window->lines[TL_MIN(line - gap, line)].copies |= copies & 3;
    *recent = (struct recent_request){hash, number, first_time_s};
    return (tl_line_summary){.request = (uint8_t)(request >> 56),
                             .gap = (uint8_t)TL_MIN(gap, (uint32_t)UINT8_MAX),
                             .copies = copies & 3};
}

TL_HOT void add_line(tallis_visits_import *import, const tl_digest *digest, int64_t counted_below)
{
    tl_window *window = &import->window;
    int64_t time_s = digest->is_local ? utc_time(import, digest->time_s) : digest->time_s;
    if (time_s < import->hour.start_s || time_s >= import->hour.end_s)
        enter_hour(import, time_s);
    tl_run *run = &window->runs[window->run_count - 1];
    run->count++;

    size_t line = window->count++;
    tl_line_summary summary = note_request(import, line, digest->request, (uint32_t)time_s);
    int64_t step_s = time_s - import->latest_time_s;
    if ((digest->micros | import->latest_micros) != 0) {
        step_s -= (step_s == 0) & (digest->micros < import->latest_micros);
        import->latest_micros = digest->micros;
        summary.has_fraction = true;
    }
    if (step_s < -TL_TIME_JUMP_S) {
        summary.is_join = import->totals.lines >= import->ordered_from;
        import->ordered_from = import->totals.lines + ORDERED_LINES;
    }
    summary.visitor = digest->visitor;
    summary.step_s = (int8_t)TL_MAX(TL_MIN(step_s, INT8_MAX), -INT8_MAX);
    summary.is_counted = run->order < counted_below;
    window->lines[line] = summary;
    window->fingerprints[line] = digest->fingerprint;
    import->latest_time_s = time_s;
    import->totals.lines++;
    import->totals.expired += run->is_expired;
    import->unplaced++;
}

TL_HOT tallis_status add_view(tallis_visits_import *import, const tl_digest *digest,
                              int64_t counted_below, tallis_error *error)
{
    if (digest->is_sample || import->totals.lines < TL_FIRST_VIEWS_EXAMINED) {
        import->examined++;
        import->ignored_forwarded += digest->ignores_forwarded;
    }
    for (uint32_t left = digest->count;; counted_below = 0) {
        add_line(import, digest, counted_below);
        if (import->unplaced == TL_BATCH_LINES && settle(import, true, error) != TALLIS_OK)
            return error->status;
        if (--left == 0)
            return TALLIS_OK;
        import->window.old_visitors[import->window.count].rank = 0;
    }
}

/* Release 0.2.0 read lines in its own way, so it is asked about each, whether a view or not. */
static tallis_status add_beside_old_logs(tallis_visits_import *import, tl_slice text,
                                         tallis_error *error)
{
    const tl_digest *digests = tl_chunk_digests(&import->chunk);
    tallis_status status = TALLIS_OK;
    tl_lines lines = tl_lines_of(text);
    tl_slice line;
    for (size_t index = 0, next = 0; status == TALLIS_OK && tl_lines_next(&lines, &line); index++) {
        int64_t counted_below;
        do
            status =
                tl_old_logs_take(import->old_logs, line, &import->window, &counted_below, error);
        while (should_retry(import, &status, error));
        if (status == TALLIS_OK && next < tl_chunk_views(&import->chunk) &&
            digests[next].index == index)
            status = add_view(import, &digests[next++], counted_below, error);
    }
    return status;
}

static tallis_status open_site(tallis_visits_import *import, tallis_error *error)
{
    tallis_status status;
    do
        status = tl_store_open(&import->store, &import->requested, error);
    while (should_retry(import, &status, error));
    import->rules.exclude = import->store.site.exclude;
    return status;
}

static tallis_status look_for_old_logs(tallis_visits_import *import, tallis_error *error)
{
    tallis_status status;
    do
        status = tl_old_logs_open(&import->store, &import->old_logs, error);
    while (should_retry(import, &status, error));
    import->has_looked_for_old_logs = true;
    return status;
}

/* Takes all of a chunk but its views. */
static tallis_status note_chunk(tallis_visits_import *import, const tl_chunk *chunk,
                                tallis_error *error)
{
    tallis_visits_totals left_out = chunk->left_out;
    if (import->totals.unreadable == 0 && left_out.unreadable > 0) {
        memcpy(import->first_line, chunk->first_unreadable, sizeof import->first_line);
        import->lacks_host = chunk->lacks_host;
        left_out.first_unreadable += import->lines_ended;
    }
    tl_totals_add(&import->totals, &left_out);
    import->lines_ended += chunk->lines_ended;
    import->rules.is_early = import->totals.lines < TL_FIRST_VIEWS_EXAMINED;
    if (chunk->latest_fields != 0)
        import->rules.latest_fields = chunk->latest_fields;
    return chunk->digests.failed ? tl_fail_memory(error) : TALLIS_OK;
}

bool tl_import_can_take(const tallis_visits_import *import, const tl_chunk *chunk)
{
    bool can = import->store.site.zone && tl_chunk_fits(chunk, &import->rules);
    for (size_t i = 0; can && import->old_logs && i < tl_chunk_views(chunk); i++)
        can = tl_old_logs_end_before(import->old_logs, tl_chunk_digests(chunk)[i].time_s);
    return can && (!import->old_logs || tl_chunk_views(chunk) > 0);
}

tallis_status tl_import_take(tallis_visits_import *import, const tl_chunk *chunk,
                             tallis_error *error)
{
    const tl_digest *next = tl_chunk_digests(chunk);
    tallis_status status = note_chunk(import, chunk, error);
    for (const tl_digest *end = next + tl_chunk_views(chunk); status == TALLIS_OK && next < end;
         next++) {
        if (import->old_logs)
            import->window.old_visitors[import->window.count].rank = 0;
        status = add_view(import, next, 0, error);
    }
    return status;
}

/* The first view opens the site, which may exclude more than the options said. */
static tallis_status write_lines(tallis_visits_import *import, tl_slice text, tallis_error *error)
{
    tl_chunk *chunk = &import->chunk;
    tl_chunk_rules *rules = &import->rules;
    if (text.size == 0)
        return TALLIS_OK;
    if (!import->has_looked_for_old_logs && look_for_old_logs(import, error) != TALLIS_OK)
        return error->status;
    tl_chunk_digest(chunk, text, rules, &import->reader);
    if (chunk->latest_fields != 0 && !import->store.site.zone &&
        open_site(import, error) != TALLIS_OK)
        return error->status;
    if (chunk->exclude != rules->exclude)
        tl_chunk_digest(chunk, text, rules, &import->reader);
    if (chunk->changes_columns) {
        rules->columns.size = import->reader.columns.size;
        tl_slice_write(rules->columns.text, import->reader.columns);
    }
    if (!import->old_logs)
        return tl_import_take(import, chunk, error);
    return note_chunk(import, chunk, error) == TALLIS_OK ? add_beside_old_logs(import, text, error)
                                                         : error->status;
}

tallis_status tl_import_write(tallis_visits_import *import, tl_slice text, tallis_error *error)
{
    tallis_status status = TALLIS_OK;
    while (status == TALLIS_OK && text.size > 0) {
        tl_slice piece = {text.data, TL_MIN(text.size, (size_t)TL_CHUNK_SIZE)};
        tl_slice body = tl_piece_body(piece);
        status = write_lines(import, tl_piece_end_line(&import->rest, piece, body), error);
        if (status == TALLIS_OK)
            status = write_lines(import, body, error);
        tl_piece_hold_rest(&import->rest, piece, body);
        text = tl_slice_from(text, piece.size);
    }
    return status;
}

tallis_status tl_import_flush(tallis_visits_import *import, tallis_error *error)
{
    return settle(import, false, error);
}

tallis_status tl_import_check_format(const tallis_visits_import *import, uint64_t unreadable,
                                     tallis_error *error)
{
    const tallis_visits_totals *totals = &import->totals;
    if (totals->unreadable < unreadable ||
        totals->lines + totals->other_hosts + totals->assets + totals->bots + totals->errors > 0)
        return TALLIS_OK;
    if (import->lacks_host)
        return tl_fail(
            error, TALLIS_INVALID,
            "its lines do not name their host, so one cannot be picked. The first is: %s",
            import->first_line);
    return tl_fail(error, TALLIS_INVALID,
                   "no line has a time and a%s client that can be told. Describe the log with "
                   "--format and your server's log_format or LogFormat, as in '$remote_addr "
                   "[$time_local] \"$request\"'. Its first line is: %s",
                   import->reader.choice == TALLIS_VISITS_FORWARDED ? " forwarded" : "",
                   import->first_line);
}

tallis_status tl_import_finish(tallis_visits_import *import, tallis_error *error)
{
    tl_window *window = &import->window;
    tallis_status status =
        import->unplaced + 1 == TL_BATCH_LINES ? settle(import, true, error) : TALLIS_OK;
    if (status == TALLIS_OK && import->rest.size > 0) {
        uint64_t whole_lines = import->totals.lines;
        window->is_open = import->rules.is_open = true;
        status = tl_import_write(import, tl_text("\n"), error);
        window->is_open = import->totals.lines > whole_lines;
    }
    window->is_last = true;

    /* Lines that were waiting for more are now placed as they are. */
    import->unplaced += import->has_deferred_lines;
    return status == TALLIS_OK ? settle(import, false, error) : status;
}

tallis_status tl_import_probe(tallis_visits_import *import, bool *is_known, int64_t *start_s,
                              tallis_error *error)
{
    const tl_window *window = &import->window;
    tallis_status status;
    do
        status = make_plan(import, error);
    while (should_retry(import, &status, error));
    *start_s = import->first_time_s;
    *is_known = false;
    for (size_t line = 0; status == TALLIS_OK && line < window->count; line++)
        *is_known |= (import->plan.is_stored[line] && !window->lines[line].is_repeat) ||
                     window->lines[line].is_counted;
    return status;
}
