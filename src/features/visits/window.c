#include "features/visits/window.h"

#include <stdlib.h>

void tl_window_start_run(tl_window *window, const tl_zone *zone, int64_t time_s)
{
    window->latest = tl_hour_at(zone, time_s);
    window->runs[window->run_count++] =
        (tl_run){.order = tl_hour_order(window->latest.hour), .start = (uint32_t)window->count};
}

static int compare_runs(const void *one, const void *other)
{
    int64_t first = ((const tl_run *)one)->order;
    int64_t second = ((const tl_run *)other)->order;
    return (first > second) - (first < second);
}

static bool sort_runs(tl_sorted *sorted, size_t lines)
{
    const tl_window *window = sorted->window;
    sorted->runs = calloc(window->run_count + 1, sizeof *sorted->runs);
    if (!sorted->runs)
        return false;
    for (size_t i = 0; i < window->run_count && window->runs[i].start < lines; i++) {
        tl_run run = window->runs[i];
        run.count = (uint32_t)TL_MIN(run.count, lines - run.start);
        sorted->runs[sorted->run_count++] = run;
    }
    qsort(sorted->runs, sorted->run_count, sizeof *sorted->runs, compare_runs);
    return true;
}

static void tally_add(tl_tally *tally, tl_hour_views hour)
{
    if (tally->count > 0 && tally->hours[tally->count - 1].order == hour.order)
        tally->hours[tally->count - 1].views += hour.views;
    else
        tally->hours[tally->count++] = hour;
}

static bool tally_runs(tl_sorted *sorted, tl_tally earlier)
{
    tl_tally *tally = &sorted->tally;
    tally->hours = reallocarray(NULL, earlier.count + sorted->run_count + 1, sizeof *tally->hours);
    if (!tally->hours)
        return false;
    size_t taken = 0;
    for (const tl_run *run = sorted->runs; run < sorted->runs + sorted->run_count; run++) {
        while (taken < earlier.count && earlier.hours[taken].order <= run->order)
            tally_add(tally, earlier.hours[taken++]);
        tally_add(tally, (tl_hour_views){run->order, run->count});
    }
    while (taken < earlier.count)
        tally_add(tally, earlier.hours[taken++]);
    return true;
}

tallis_status tl_window_sort(const tl_window *window, size_t count, bool whole, tl_sorted *sorted,
                             tallis_error *error)
{
    *sorted = (tl_sorted){.window = window};
    if (!sort_runs(sorted, count) || !tally_runs(sorted, whole ? window->before : (tl_tally){0}))
        return tl_fail_memory(error);
    if (sorted->tally.count > TL_HOURS_MAX)
        return tl_fail(error, TALLIS_INVALID, "the log has lines in over %d different hours",
                       TL_HOURS_MAX);
    return TALLIS_OK;
}

void tl_sorted_free(tl_sorted *sorted)
{
    free(sorted->runs);
    free(sorted->tally.hours);
}

void tl_sorted_visitors(const tl_sorted *sorted, int64_t from, int64_t to, tl_sketch *sketch)
{
    size_t low = 0;
    for (size_t high = sorted->run_count; low < high;) {
        size_t middle = (low + high) / 2;
        if (sorted->runs[middle].order < from)
            low = middle + 1;
        else
            high = middle;
    }
    for (; low < sorted->run_count && sorted->runs[low].order < to; low++) {
        const tl_cell *visitor = sorted->window->visitors + sorted->runs[low].start;
        for (const tl_cell *end = visitor + sorted->runs[low].count; visitor < end; visitor++)
            tl_sketch_add(sketch, *visitor);
    }
}

static void drop_lines(tl_window *window, size_t count)
{
    size_t kept = 0;
    for (size_t i = 0; i < window->run_count; i++) {
        tl_run run = window->runs[i];
        size_t start = TL_MAX(run.start, count);
        size_t end = (size_t)run.start + run.count;
        if (start < end)
            window->runs[kept++] =
                (tl_run){run.order, (uint32_t)(start - count), (uint32_t)(end - start)};
    }
    window->run_count = kept;
    if (kept == 0)
        window->latest = (tl_hour_span){0};
    window->count -= count;
    memmove(window->visitors, window->visitors + count, window->count * sizeof *window->visitors);
}

tallis_status tl_window_advance(tl_window *window, size_t count, tallis_error *error)
{
    tl_sorted sorted;
    tallis_status status = tl_window_sort(window, count, true, &sorted, error);
    if (status == TALLIS_OK) {
        tl_tally old = window->before;
        window->before = sorted.tally;
        sorted.tally = old;
        drop_lines(window, count);
    }
    tl_sorted_free(&sorted);
    return status;
}
