/* Checks lines that no fingerprint places. They look new, but the site has counted two kinds of
 * lines without their fingerprints: those between samples, and those of release 0.2.0. A line is
 * neither if its visitor is new to the hour's HyperLogLog. */
#include "tools/import/import.h"

#include <stdlib.h>

#include "features/uv/image.h"
#include "scripts.h"

/* A sparse log's samples lie at random, so a part must be this many spacings long to meet some. */
enum {
    SPARSE_SPACINGS = 32
};

typedef struct hour_op {
    tl_op op;
    const tl_hour_record *record;
    int64_t views;
    tl_sketch *visitors;
} hour_op;

static void hour_encode(const tl_group *group, tl_request *request)
{
    const hour_op *read = (const hour_op *)group->first;
    tl_hour hour = tl_hour_of_order(read->record->order);
    tl_site_declare(request, &read->op, tl_site_key_views(hour.day));
    tl_site_declare(request, &read->op, tl_site_key_hour_visitors(hour));
    tl_site_declare(request, &read->op, tl_site_key_fingerprints(hour.day));
    tl_pack_bytes(&request->args, tl_text(tl_hour_show(hour).text));
}

static void hour_decode(const tl_group *group, tl_unpack *result)
{
    hour_op *read = (hour_op *)group->first;
    tl_unpack_array(result);
    read->views = tl_unpack_int(result);
    tl_slice image = tl_unpack_bytes(result);
    tl_slice version = tl_unpack_bytes(result);
    if (!tl_slice_equal(version, tl_record_version(read->record)))
        tl_op_fail(&read->op, TALLIS_CONFLICT, "another import has written to the hour");
    else if (image.size > 0 && !tl_image_read(read->visitors, image))
        tl_op_fail(&read->op, TALLIS_WRONG_TYPE, "the visitors of site '%.*s' are damaged",
                   TL_SHOW_NAME(tl_op_name(&read->op)));
}

static const tl_kind hour_kind = {.size = sizeof(hour_op),
                                  .feature = TL_FEATURE_VISITS,
                                  .flags = TL_KEY_IS_LABEL,
                                  .script = &tl_script_import_hour,
                                  .encode = hour_encode,
                                  .decode = hour_decode};

/* Reads an hour's visitors into the store's sketch, and gives its views that no segment has. */
static tallis_status read_hour(tl_store *store, const tl_hour_record *record, int64_t *other_views,
                               tallis_error *error)
{
    tallis_status status;
    hour_op *hour = tl_store_op(store, &hour_kind, &status, error);
    if (!hour)
        return status;
    hour->record = record;
    hour->visitors = &store->sketch;
    status = tl_call(&hour->op, error);
    *other_views = hour->views;
    for (size_t i = 0; i < record->count; i++)
        *other_views -= record->segments[i].lines;
    tl_op_free(&hour->op);
    return status;
}

typedef struct check {
    tl_store *store;
    tl_window *window;
    tl_plan *plan;
    bool *is_suspect;     /* for each line */
    uint32_t *first_runs; /* for each record, and then for each run: 1 + the hour's next, or 0 */
    uint32_t *next_runs;
} check;

static bool is_new(const check *c, size_t line)
{
    return !c->plan->is_stored[line] && !c->window->lines[line].is_counted;
}

/* Marks the hour's new lines whose visitors it already has. With `as_old` it marks only those that
 * release 0.2.0 may have counted, which takes a view that belongs to no known line. */
static tallis_status mark_hour(const check *c, size_t record, bool as_old, tallis_error *error)
{
    const tl_window *window = c->window;
    tallis_status status = TALLIS_OK;
    int64_t other_views = 0;
    int64_t recognised = 0;
    bool is_read = false;
    for (uint32_t next = c->first_runs[record]; next != 0; next = c->next_runs[next - 1]) {
        const tl_run *run = &window->runs[next - 1];
        for (size_t line = run->start; status == TALLIS_OK && line < tl_run_end(run); line++) {
            tl_cell visitor = as_old ? window->old_visitors[line] : window->lines[line].visitor;
            recognised += window->lines[line].is_counted && !c->plan->is_stored[line];
            c->is_suspect[line] = is_new(c, line) && visitor.rank > 0;
            if (c->is_suspect[line] && !is_read)
                status = read_hour(c->store, &c->store->records[record], &other_views, error);
            is_read |= c->is_suspect[line];
            c->is_suspect[line] &= c->store->sketch.ranks[visitor.index] >= visitor.rank;
        }
    }
    for (uint32_t next = c->first_runs[record]; next != 0 && as_old && other_views <= recognised;
         next = c->next_runs[next - 1])
        memset(c->is_suspect + window->runs[next - 1].start, false, window->runs[next - 1].count);
    tl_sketch_clear(&c->store->sketch);
    return status;
}

static tallis_status mark_suspects(const check *c, bool as_old, tallis_error *error)
{
    tallis_status status = TALLIS_OK;
    for (size_t record = 1; status == TALLIS_OK && record < c->store->record_count; record++)
        status = mark_hour(c, record, as_old, error);
    return status;
}

/* Whether a suspect line is the only one between lines that it fits among in time. That is taken
 * for a visitor who came back. */
static bool is_coincidence(const check *c, size_t line)
{
    const tl_line_summary *lines = c->window->lines;
    return line > 0 && line + 1 < c->plan->end && !c->is_suspect[line + 1] &&
           TL_MIN(lines[line].step_s, lines[line + 1].step_s) >= -TL_TIME_JUMP_S;
}

/* Refuses suspect lines unless they go on, with no break in time, from a log that is recognised.
 * The recognised lines before them are still stored, since another host's import may be refused
 * until they are. */
static tallis_status check_old_tails(const check *c, tallis_error *error)
{
    tl_plan *plan = c->plan;
    tl_line_summary *lines = c->window->lines;
    tallis_status status = mark_suspects(c, true, error);
    size_t first_new = plan->end;
    for (size_t line = c->window->has_context; status == TALLIS_OK && line < plan->end; line++) {
        first_new = is_new(c, line) ? TL_MIN(first_new, line) : first_new;
        lines[line].goes_on =
            !is_new(c, line) || (line > 0 && lines[line - 1].goes_on && lines[line].step_s >= 0 &&
                                 !tl_window_jumps_at(c->window, line));
        if (!c->is_suspect[line] || lines[line].goes_on || is_coincidence(c, line))
            continue;
        if (line > 0 && line + 1 == plan->end &&
            tl_window_may_wait(c->window, line, c->window->count)) {
            tl_plan_defer(plan, line);
            break;
        }
        plan->end = first_new;
        return tl_fail_overlap(c->window, line,
                               "Tallis 0.2.0 counted that hour, and this may be part of a log "
                               "that it read; import those logs whole, from every host and "
                               "joined as they were then, and then this one again",
                               error);
    }
    return status;
}

/* Whether the whole input is new so far, and short enough to lie between a stored log's samples. */
static bool fits_between_samples(const tl_store *store, const tl_window *window,
                                 const tl_plan *plan)
{
    if (memchr(plan->is_stored, true, window->count))
        return false;
    for (size_t index = 1; index < store->record_count; index++) {
        const tl_hour_record *record = &store->records[index];
        for (const tl_segment *one = record->segments; one < record->segments + record->count;
             one++) {
            size_t spacings = tl_segment_is_sparse(one) ? SPARSE_SPACINGS : window->run_count == 1;
            if (window->count < spacings * tl_segment_spacing(one))
                return true;
        }
    }
    return false;
}

/* The same for the window's last lines, unless they go on from new ones. Gives the first of them,
 * or else the plan's end. A quiet host's last lines look the same beside a busy host's, so they are
 * not refused, nor kept waiting while they are live, unless the input is known to be in parts. */
static size_t find_short_tail(const tl_store *store, const tl_window *window, const tl_plan *plan)
{
    if (plan->end == 0 || fits_between_samples(store, window, plan))
        return 0;
    const tl_run *run = tl_window_run(window, plan->end - 1);
    size_t start = plan->end;
    while (start > run->start && !plan->is_stored[start - 1] &&
           (start == plan->end || !tl_window_jumps_at(window, start)))
        start--;
    bool goes_on = start == 1 && run->start == 0 && window->context_is_new && start < plan->end &&
                   !tl_window_jumps_at(window, start);
    if (goes_on || (!plan->has_parted && (window->is_last || run->is_live)))
        return plan->end;
    const tl_hour_record *record = &store->records[run->record];
    for (const tl_segment *one = record->segments; one < record->segments + record->count; one++) {
        if (!tl_segment_is_sparse(one) && plan->end - start < tl_segment_spacing(one))
            return start;
    }
    return plan->end;
}

static tallis_status check_short_tail(const check *c, size_t start, tallis_error *error)
{
    tallis_status status = mark_suspects(c, false, error);
    if (status != TALLIS_OK || memchr(c->is_suspect + start, false, c->plan->end - start))
        return status;
    tl_plan_defer(c->plan, start);
    if (!c->window->is_last)
        return TALLIS_OK;
    return tl_fail_overlap(c->window, start,
                           "its lines are too few to be placed in so busy an hour or so shuffled a "
                           "log; import more of the log",
                           error);
}

tallis_status tl_unsampled_check(tl_store *store, const tl_old_logs *old_logs, tl_window *window,
                                 tl_plan *plan, tallis_error *error)
{
    if (old_logs)
        tl_plan_defer(plan, tl_old_logs_first_doubtful(old_logs, window));
    size_t tail = find_short_tail(store, window, plan);
    bool is_short = tail < plan->end && window->count - tail <= TL_HELD_LINES_MAX;
    if (!is_short && !old_logs)
        return TALLIS_OK;
    check c = {store, window, plan, .is_suspect = calloc(window->count + 1, sizeof(bool)),
               .first_runs = calloc(store->record_count + window->run_count, sizeof(uint32_t))};
    tallis_status status = c.is_suspect && c.first_runs ? TALLIS_OK : tl_fail_memory(error);
    for (uint32_t i = 0; status == TALLIS_OK && i < window->run_count; i++) {
        c.next_runs = c.first_runs + store->record_count;
        c.next_runs[i] = c.first_runs[window->runs[i].record];
        c.first_runs[window->runs[i].record] = i + 1;
    }
    if (status == TALLIS_OK && old_logs)
        status = check_old_tails(&c, error);
    if (status == TALLIS_OK && is_short && tail < plan->end)
        status = check_short_tail(&c, tail, error);
    free(c.is_suspect);
    free(c.first_runs);
    return status;
}
