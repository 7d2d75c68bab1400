/* The import of one log: its lines become views in a window, which is written in batches. */
#include "tools/import/import.h"

#include <stdlib.h>

#include "base/arguments.h"
#include "base/random.h"
#include "base/thread.h"
#include "runtime/cancel.h"
#include "runtime/keys.h"

enum {
    SHOWN_LINE_MAX = 160,

    /* Looking for a forwarded address takes a whole line, so after the first few most are not. */
    FIRST_LINES_EXAMINED = 256,
    THEN_EXAMINED_EVERY = 256,

    RECENT_REQUESTS = 1 << 11,
    ORDERED_LINES = 32, /* show that a log is in order of time */

    /* The bytes are passed over several times, so they are taken as they fit the fastest cache. */
    CACHED_SIZE = 16 << 10,

    /* Clocks change only at a quarter of an hour. */
    QUARTER_HOUR_S = 900
};

struct tallis_visits_import {
    tl_store store; /* which is the handle */
    tl_requested_settings requested;
    char *host;
    tl_outage_fn *on_outage;
    void *context;
    tallis_error failure; /* what every later call gives, once its status is set */

    tallis_visits_totals totals;
    uint64_t examined;
    uint64_t ignored_forwarded; /* among those */
    char first_line[SHOWN_LINE_MAX + 1];
    bool lacks_host; /* the first unreadable line had all else */
    uint32_t latest_fields;

    bool has_looked_for_old_logs;
    tl_old_logs *old_logs;
    int64_t local_quarter; /* the latest time with no offset, and the offset that it has */
    int64_t local_offset_s;
    int64_t first_time_s;
    int64_t latest_time_s;
    size_t ordered_lines; /* since the time last jumped back */
    tl_hour_span hour;    /* of the window's last run */

    size_t unplaced; /* lines since the latest plan */
    bool is_writing; /* the latest plan's writes are in flight */
    bool has_deferred_lines;
    tl_plan plan;

    struct recent_request {
        uint32_t hash;
        uint32_t line;   /* the low bits of its number */
        uint32_t time_s; /* and of the time when it first came */
    } recent[RECENT_REQUESTS];

    tl_lines lines;
    tl_log_reader reader;
    tl_window window;
};

tallis_status tl_import_check_cancel(const tallis_client *client, tallis_error *error)
{
    if (tallis_cancel_fired(tl_cancel_in_use()))
        return tl_fail(error, TALLIS_CANCELLED, "the import was cancelled");
    return tl_client_is_closing(client) ? tl_fail_closing(error) : TALLIS_OK;
}

void tl_import_on_outage(tallis_visits_import *import, tl_outage_fn *callback, void *context)
{
    import->on_outage = callback;
    import->context = context;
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
        status = tl_unsampled_check(&import->store, import->old_logs != NULL, &import->window,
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
static int64_t utc_time(tallis_visits_import *import, tl_when when)
{
    if (when.time_s / QUARTER_HOUR_S + 1 != import->local_quarter) {
        const tl_zone *zone = import->store.site.zone;
        int64_t time_s = when.time_s - tl_zone_stretch(zone, when.time_s - TL_DAY_S).offset_s;
        tl_local_time_find(zone, when.time_s, &time_s);
        import->local_quarter = when.time_s / QUARTER_HOUR_S + 1;
        import->local_offset_s = when.time_s - time_s;
    }
    return TL_MAX(TL_MIN(when.time_s - import->local_offset_s, TL_TIME_MAX_S), 0);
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

#define ODD_FACTOR UINT64_C(0x9e3779b97f4a7c15)

/* Its high bits depend on all the bits of both words. */
static inline uint64_t mix(uint64_t one, uint64_t other)
{
    uint64_t product = (one ^ one >> 32) * ODD_FACTOR + other;
    return (product ^ product >> 32) * ODD_FACTOR;
}

static inline uint64_t absorb(uint64_t state, const char *bytes)
{
    state = (state ^ tl_load_le64(bytes)) * ODD_FACTOR + tl_load_le64(bytes + 8);
    return state << 29 | state >> 35;
}

/* Stored fingerprints depend on this. It is much of an import's work, so a long text has four
 * states whose multiplications overlap. The last block of a text may overlap the one before. */
TL_HOT uint64_t hash_text(tl_slice text)
{
    const char *end = text.data + text.size;
    uint64_t first = text.size * ODD_FACTOR;
    if (text.size < 16)
        return tl_id_hash(text);
    if (text.size < 64) {
        for (const char *at = text.data; end - at > 16; at += 16)
            first = absorb(first, at);
        return absorb(first, end - 16);
    }
    uint64_t second = 0;
    uint64_t third = 0;
    uint64_t fourth = 0;
    for (const char *at = text.data;; at = TL_MIN(at + 64, end - 64)) {
        first = absorb(first, at);
        second = absorb(second, at + 16);
        third = absorb(third, at + 32);
        fourth = absorb(fourth, at + 48);
        if (at == end - 64)
            return mix(first, second) + 3 * mix(third, fourth);
    }
}

/* Marks the line, and the one before it with the same request, if there was one lately. The hash
 * takes long to compute, so a branch on it would be costly, and there is none. */
TL_HOT void note_request(tallis_visits_import *import, size_t line, uint64_t request,
                         uint32_t time_s)
{
    tl_window *window = &import->window;
    struct recent_request *recent = &import->recent[(request >> 32) % RECENT_REQUESTS];
    uint32_t hash = (uint32_t)(request >> 16);
    uint32_t is_copy = 0U - (recent->hash == hash);
    uint32_t earlier = recent->line - (uint32_t)window->base;
    uint32_t first_time_s = time_s ^ ((time_s ^ recent->time_s) & is_copy);
    uint8_t copies = (uint8_t)(is_copy & (TL_HAS_COPY | (first_time_s != time_s ? TL_RECURS : 0U)));
    window->lines[line].copies = copies;
    window->lines[TL_MIN(earlier | ~is_copy, (uint32_t)line)].copies |= copies;
    *recent = (struct recent_request){hash, (uint32_t)window->base + (uint32_t)line, first_time_s};
}

TL_HOT void add_view(tallis_visits_import *import, const tl_view *view, int64_t counted_below)
{
    tl_window *window = &import->window;
    int64_t time_s =
        view->when.form == TL_WHEN_UTC ? view->when.time_s : utc_time(import, view->when);
    if (time_s < import->hour.start_s || time_s >= import->hour.end_s)
        enter_hour(import, time_s);
    tl_run *run = &window->runs[window->run_count - 1];
    run->count++;

    tl_slice time = view->fields[TL_FIELD_TIME];
    size_t time_at = (size_t)(time.data - view->line.data);
    uint64_t start = hash_text((tl_slice){view->line.data, time_at});
    uint64_t request = mix(start, hash_text(tl_slice_from(view->line, time_at + time.size)));

    /* A time has at least 9 bytes, and the last of them have any fraction of a second. */
    uint64_t head =
        mix(start + (uint64_t)view->when.time_s, tl_load_le64(time.data + time.size - 8));
    uint32_t fingerprint = (uint32_t)(head >> 48 << 16 | (request + (head << 16)) >> 48);

    size_t line = window->count++;
    window->fingerprints[line] = htole32(TL_MAX(fingerprint, 1U));
    int64_t step_s = time_s - import->latest_time_s;
    window->lines[line] = (tl_line_summary){
        .visitor = tl_cell_of_hash(view->visitor.hash),
        .request = (uint8_t)(request >> 56),
        .step_s = (int8_t)TL_MAX(TL_MIN(step_s, INT8_MAX), INT8_MIN),
        .is_counted =
            run->order<counted_below, .follows_order = import->ordered_lines> ORDERED_LINES};
    import->ordered_lines = step_s < -TL_TIME_JUMP_S ? 0 : import->ordered_lines + 1;
    tl_history_add(&window->history, (uint32_t)import->totals.lines, window->fingerprints[line]);
    note_request(import, line, request, (uint32_t)time_s);
    import->latest_time_s = time_s;
    import->totals.lines++;
    import->totals.expired += run->is_expired;
    import->unplaced++;
}

static void note_unreadable(tallis_visits_import *import, tl_slice line, bool lacks_host)
{
    if (import->totals.unreadable++ > 0)
        return;
    import->totals.first_unreadable = import->lines.number;
    import->lacks_host = lacks_host;
    memcpy(import->first_line, line.data, TL_MIN(line.size, (size_t)SHOWN_LINE_MAX));
}

/* Returns whether the line is left out, having counted it as what it is. */
static bool filter(tallis_visits_import *import, tl_slice line, const tl_view *view)
{
    tallis_visits_totals *totals = &import->totals;
    tl_answer host = import->host ? tl_view_is_of_host(view, tl_text(import->host)) : TL_ANSWER_YES;
    if (host == TL_ANSWER_UNKNOWN)
        note_unreadable(import, line, true);
    totals->other_hosts += host == TL_ANSWER_NO;
    if (host != TL_ANSWER_YES)
        return true;

    uint64_t exclude = import->store.site.exclude;
    const tl_answer answers[] = {
        exclude & TALLIS_VISITS_ASSETS ? tl_view_is_asset(view) : TL_ANSWER_NO,
        exclude & TALLIS_VISITS_BOTS ? tl_view_is_bot(&import->reader, view) : TL_ANSWER_NO,
        exclude & TALLIS_VISITS_ERRORS ? tl_view_is_error(view) : TL_ANSWER_NO};
    uint64_t *const counts[] = {&totals->assets, &totals->bots, &totals->errors};
    bool is_unchecked = false;
    for (size_t i = 0; i < TL_COUNT(answers); i++) {
        if (answers[i] == TL_ANSWER_YES) {
            ++*counts[i];
            return true;
        }
        is_unchecked |= answers[i] == TL_ANSWER_UNKNOWN;
    }
    totals->unchecked += is_unchecked;
    return false;
}

/* Whether a last line with no line end stops short of a field that decides how it counts. It is
 * then left for the import that sees it whole. */
static bool is_cut_short(const tallis_visits_import *import, const tl_view *view, bool is_filtered)
{
    const uint32_t forwarded = 1U << TL_FIELD_FORWARDED | 1U << TL_FIELD_REAL_IP;
    if (view->count > 1)
        return true;
    if (!is_filtered && (import->latest_fields & forwarded) == 0)
        return false;
    size_t quotes = 0;
    for (size_t i = 0; i < view->line.size; i++)
        quotes += view->line.data[i] == '"' && (i == 0 || view->line.data[i - 1] != '\\');
    return view->format && view->unread.size == 0 &&
           (quotes % 2 != 0 || (import->latest_fields & ~view->found & ~1U) != 0);
}

static tallis_status consult_old_logs(tallis_visits_import *import, tl_slice line, int64_t *limit,
                                      tallis_error *error)
{
    tallis_status status = TALLIS_OK;
    do {
        if (!import->has_looked_for_old_logs)
            status = tl_old_logs_open(&import->store, &import->old_logs, error);
        import->has_looked_for_old_logs |= status == TALLIS_OK;
        if (import->old_logs)
            status = tl_old_logs_take(import->old_logs, line, &import->window, limit, error);
    } while (should_retry(import, &status, error));
    return status;
}

static tallis_status open_site(tallis_visits_import *import, tallis_error *error)
{
    tallis_status status;
    do
        status = tl_store_open(&import->store, &import->requested, error);
    while (should_retry(import, &status, error));
    return status;
}

TL_HOT tallis_status take_line(tallis_visits_import *import, tl_slice line, tallis_error *error)
{
    int64_t counted_below = 0;
    if ((import->old_logs || !import->has_looked_for_old_logs) &&
        consult_old_logs(import, line, &counted_below, error) != TALLIS_OK)
        return error->status;

    tl_view view;
    tl_line_kind kind = tl_view_read(&import->reader, line, &view);
    if (kind == TL_LINE_UNREADABLE)
        note_unreadable(import, line, false);
    if (kind != TL_LINE_VIEW)
        return TALLIS_OK;
    if (!import->store.site.zone && open_site(import, error) != TALLIS_OK)
        return error->status;

    bool is_filtered = import->host || import->store.site.exclude;
    if (is_filtered)
        tl_view_read_rest(&import->reader, &view);
    if (import->window.is_open && is_cut_short(import, &view, is_filtered)) {
        note_unreadable(import, line, false);
        return TALLIS_OK;
    }
    import->latest_fields = view.found;
    if (is_filtered && filter(import, line, &view))
        return TALLIS_OK;

    uint64_t lines = import->totals.lines;
    if (lines < FIRST_LINES_EXAMINED || lines % THEN_EXAMINED_EVERY == 0) {
        import->examined++;
        import->ignored_forwarded += tl_view_ignores_forwarded(&import->reader, &view);
    }
    for (;; counted_below = 0) {
        add_view(import, &view, counted_below);
        if (import->unplaced == TL_BATCH_LINES && settle(import, true, error) != TALLIS_OK)
            return error->status;
        if (--view.count == 0)
            return TALLIS_OK;
        import->window.old_visitors[import->window.count].rank = 0;
    }
}

tallis_status tl_import_write(tallis_visits_import *import, tl_slice piece, tallis_error *error)
{
    for (size_t size; piece.size > 0; piece = tl_slice_from(piece, size)) {
        size = TL_MIN(piece.size, (size_t)CACHED_SIZE);
        tl_lines_put(&import->lines, (tl_slice){piece.data, size});
        for (tl_slice line; tl_lines_next(&import->lines, &line);) {
            if (take_line(import, line, error) != TALLIS_OK)
                return error->status;
        }
    }
    return TALLIS_OK;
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
    tl_slice last;
    if (status == TALLIS_OK && tl_lines_last(&import->lines, &last)) {
        uint64_t whole_lines = import->totals.lines;
        window->is_open = true;
        status = take_line(import, last, error);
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

/* The handle */

/* Keeps the client from closing until end_call(). */
static tallis_status begin_call(tallis_visits_import *import, tallis_error *error)
{
    if (!import)
        return tl_fail(error, TALLIS_INVALID, "the import is NULL");
    tl_handle *handle = &import->store.handle;
    tallis_status status = tl_handle_lock(handle, error);
    if (status != TALLIS_OK)
        return status;
    if (import->failure.status == TALLIS_OK &&
        tl_import_check_cancel(handle->client, &import->failure) == TALLIS_OK)
        tl_handle_retain(handle);
    else
        status = tl_fail_as(error, &import->failure);
    tl_client_unlock(handle->client);
    return status;
}

static tallis_status end_call(tallis_visits_import *import, tallis_status status,
                              const tallis_error *failure, tallis_error *error)
{
    tallis_client *client = import->store.handle.client;
    if (status != TALLIS_OK) {
        import->failure = *failure;
        tl_fail_as(error, failure);
    }
    tl_client_lock(client);
    tl_handle_release(&import->store.handle);
    tl_client_unlock(client);
    return status;
}

tallis_status tallis_visits_import_write(tallis_visits_import *import, const void *data,
                                         size_t size, tallis_error *error)
{
    if (!data && size > 0)
        return tl_fail(error, TALLIS_INVALID, "the data is NULL");
    tallis_status status = begin_call(import, error);
    if (status != TALLIS_OK)
        return status;
    tallis_error failure;
    status = tl_import_write(import, (tl_slice){data ? data : "", size}, &failure);
    return end_call(import, status, &failure, error);
}

tallis_status tallis_visits_import_flush(tallis_visits_import *import, tallis_error *error)
{
    tallis_error failure;
    tallis_status status = begin_call(import, error);
    if (status != TALLIS_OK)
        return status;
    return end_call(import, tl_import_flush(import, &failure), &failure, error);
}

tallis_status tallis_visits_import_finish(tallis_visits_import *import, tallis_error *error)
{
    tallis_error failure;
    tallis_status status = begin_call(import, error);
    if (status != TALLIS_OK)
        return status;
    tl_error_set(&import->failure, TALLIS_INVALID, "the import has finished");
    return end_call(import, tl_import_finish(import, &failure), &failure, error);
}

void tallis_visits_import_totals_get(const tallis_visits_import *import,
                                     tallis_visits_totals *totals)
{
    if (!import || !totals || !tl_handle_lock_to_free((tl_handle *)&import->store.handle))
        return;
    tallis_visits_totals found = import->totals;
    found.counted = import->store.counted;
    found.expired += import->store.expired;
    found.forwarded_unused = import->reader.choice == TALLIS_VISITS_AUTO &&
                             2 * import->ignored_forwarded > import->examined;
    tl_client_unlock(import->store.handle.client);
    tl_sized_write(totals, &found, sizeof found);
}

static void destroy(tl_handle *handle)
{
    tallis_visits_import *import = (tallis_visits_import *)handle;
    tl_store_drop_records(&import->store);
    tl_buffer_free(&import->store.key);
    tl_buffer_free(&import->store.scratch);
    tl_old_logs_free(import->old_logs);
    tl_plan_free(&import->plan);
    free(import->host);
}

static const tl_handle_type import_type = {.destroy = destroy};

static tallis_status prepare(tallis_visits_import *import, tallis_client *client, const char *site,
                             const tallis_visits_options *given, tallis_error *error)
{
    tl_slice name;
    tallis_visits_options options;
    tallis_status status = tl_name_check(site, &name, error);
    if (status == TALLIS_OK)
        status = tl_visits_options_read(client, given, &options, &import->requested, error);
    if (status == TALLIS_OK)
        status = tl_log_reader_init(&import->reader, options.format, options.visitor, error);
    if (status != TALLIS_OK)
        return status;
    if (options.host && !options.host[0])
        return tl_fail(error, TALLIS_INVALID, "the host is empty");
    import->host = options.host ? tl_slice_copy(tl_text(options.host)) : NULL;
    tl_key_named(&import->store.key, client, name);
    if (import->store.key.failed || (options.host && !import->host))
        return tl_fail_memory(error);

    tl_client_lock(client);
    status = tl_handle_open(&import->store.handle, client, &import_type, error);
    tl_client_unlock(client);
    return status;
}

tallis_status tallis_visits_import_open(tallis_client *client, const char *site,
                                        const tallis_visits_options *options,
                                        tallis_visits_import **import, tallis_error *error)
{
    if (!import)
        return tl_fail(error, TALLIS_INVALID, "the pointer to the import is NULL");

    /* Megabytes, of which a short log touches few pages. */
    *import = calloc(1, sizeof **import);
    if (!*import)
        return tl_fail_memory(error);
    tallis_status status = prepare(*import, client, site, options, error);
    if (status != TALLIS_OK) {
        destroy(&(*import)->store.handle);
        free(*import);
        *import = NULL;
    }
    return status;
}

void tallis_visits_import_close(tallis_visits_import *import)
{
    if (!import || !tl_handle_lock_to_free(&import->store.handle))
        return;
    tallis_client *client = import->store.handle.client;
    tl_handle_free(&import->store.handle);
    tl_client_unlock(client);
}
