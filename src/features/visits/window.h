/* What an import keeps of a log's lines until the site is known to have them.
 *
 * For the lines in the trail's window, that is each one's hour and visitor. For those before it,
 * whose visitors the site has, it is the views of each hour: a log can turn out to differ from the
 * branch that it started like, and is then counted in full without being read again.
 */
#ifndef TL_VISITS_WINDOW_H
#define TL_VISITS_WINDOW_H

#include "features/uv/sketch.h"
#include "features/visits/hour.h"
#include "features/visits/trail.h"

/* The most distinct hours in one log, which is over a century of them. */
enum {
    TL_HOURS_MAX = 1000000
};

/* Neighbouring lines in one hour. */
typedef struct tl_run {
    int64_t order;
    uint32_t start;
    uint32_t count;
} tl_run;

typedef struct tl_hour_views {
    int64_t order;
    int64_t views;
} tl_hour_views;

/* In order of time. */
typedef struct tl_tally {
    tl_hour_views *hours;
    size_t count;
} tl_tally;

/* Start with it zeroed. */
typedef struct tl_window {
    tl_tally before;
    tl_hour_span latest; /* the hour of the last run */
    size_t count;
    size_t run_count;
    tl_run runs[TL_WINDOW_LINES];
    tl_cell visitors[TL_WINDOW_LINES];
} tl_window;

void tl_window_start_run(tl_window *window, const tl_zone *zone, int64_t time_s);

/* Adds a line. The window has room. */
static inline void tl_window_add(tl_window *window, const tl_zone *zone, int64_t time_s,
                                 tl_cell visitor)
{
    if (time_s < window->latest.start_s || time_s >= window->latest.end_s)
        tl_window_start_run(window, zone, time_s);
    window->runs[window->run_count - 1].count++;
    window->visitors[window->count++] = visitor;
}

/* Drops the first `count` lines, keeping their views. */
tallis_status tl_window_advance(tl_window *window, size_t count, tallis_error *error);

/* The window's first lines, sorted by hour. It lasts until the window advances. */
typedef struct tl_sorted {
    const tl_window *window;
    tl_run *runs;
    size_t run_count;
    tl_tally tally;
} tl_sorted;

/* With `whole`, the tally includes the lines before the window. Free it even after a failure. */
tallis_status tl_window_sort(const tl_window *window, size_t count, bool whole, tl_sorted *sorted,
                             tallis_error *error);
void tl_sorted_free(tl_sorted *sorted);

/* Adds the visitors of the hours from order `from` to just before `to`. */
void tl_sorted_visitors(const tl_sorted *sorted, int64_t from, int64_t to, tl_sketch *sketch);

#endif
