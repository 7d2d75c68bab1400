/* Gives each of a window's lines a position in a stored log, or else in a new one. */
#include "tools/import/import.h"

#include <stdlib.h>

#include "base/random.h"

/* The segments that a window's hours may have between them, which bounds an import's memory. */
enum {
    WINDOW_SEGMENTS = 1 << 17,
    HOUR_SEGMENTS_MIN = 8,
    HOUR_SEGMENTS_MAX = 4096
};

static int compare_placements(const void *one, const void *other)
{
    const tl_placement *first = one;
    const tl_placement *second = other;
    return (first->from > second->from) - (first->from < second->from);
}

static void add_new_log(tl_plan *plan, int64_t from, int64_t to)
{
    if (from < to)
        tl_plan_add(plan, (tl_placement){.log = 1 + (uint32_t)tl_random_below(UINT32_MAX),
                                         .offset = -from,
                                         .from = from,
                                         .to = to});
}

/* Lines that no match reaches start logs of their own. */
static void place_the_rest(const tl_window *window, tl_plan *plan)
{
    int64_t placed = window->base + window->has_context;
    for (size_t i = 0, matches = plan->count; i < matches; i++) {
        add_new_log(plan, placed, plan->placements[i].from);
        placed = plan->placements[i].to;
    }
    add_new_log(plan, placed, window->base + (int64_t)plan->end);
    plan->keep = TL_MIN(plan->keep, plan->end);
    if (plan->count == 0)
        return;
    qsort(plan->placements, plan->count, sizeof *plan->placements, compare_placements);

    const tl_placement *last = &plan->placements[plan->count - 1];
    size_t start = (size_t)(last->from - window->base);
    bool is_doubtful = !last->is_certain && tl_window_may_wait(window, start, window->count) &&
                       !tl_window_is_varied(window, start, plan->end);
    plan->keep = is_doubtful ? TL_MIN(start, plan->keep) : plan->keep;
}

tallis_status tl_plan_make(const tl_window *window, const tl_hour_record *records, size_t count,
                           tl_plan *plan, tallis_error *error)
{
    *plan = (tl_plan){.end = window->judged,
                      .has_parted = window->has_parted,
                      .keep = window->count,
                      .is_stored = calloc(window->count + 1, sizeof(bool))};
    if (!plan->is_stored)
        return tl_fail_memory(error);
    for (size_t line = 0; window->repeat.distance > 0 && line < window->judged; line++)
        plan->is_stored[line] = window->lines[line].is_repeat;
    tallis_status status = tl_overlap_find(window, records, count, plan, error);
    if (status == TALLIS_OK)
        place_the_rest(window, plan);
    return plan->failed ? tl_fail_memory(error) : status;
}

void tl_plan_free(tl_plan *plan)
{
    tl_buffer_free(&plan->storage);
    free(plan->is_stored);
    *plan = (tl_plan){0};
}

/* The index of the past placement from which this one goes on, or TL_PAST_PLACEMENTS. */
static size_t find_continued(const tl_window *window, const tl_placement *next)
{
    size_t index = (window->past_count - 1) % TL_PAST_PLACEMENTS;
    const tl_placement *last = &window->past[index];
    bool goes_on = window->past_count > 0 && last->log == next->log &&
                   last->offset == next->offset && last->to >= next->from;
    return goes_on ? index : TL_PAST_PLACEMENTS;
}

tl_thinning tl_plan_thinning(const tl_plan *plan, const tl_window *window, size_t hours)
{
    tl_thinning thinning = {.segments_max =
                                TL_MAX(WINDOW_SEGMENTS / hours, (size_t)HOUR_SEGMENTS_MIN)};
    thinning.segments_max = TL_MIN(thinning.segments_max, (size_t)HOUR_SEGMENTS_MAX);
    if (plan->count == 0)
        return thinning;
    const tl_placement *last = &plan->placements[plan->count - 1];
    size_t past = find_continued(window, last);
    thinning.log = last->log;
    thinning.from = last->offset + (past < TL_PAST_PLACEMENTS ? window->past[past] : *last).from;
    thinning.to = last->offset + TL_MIN(last->to, window->base + (int64_t)plan->end);
    return thinning;
}

void tl_plan_advance(const tl_plan *plan, tl_window *window)
{
    window->doubtful += plan->doubtful;
    if (plan->keep == 0)
        return;
    int64_t done = window->base + (int64_t)plan->keep;
    for (size_t i = 0; i < plan->count && plan->placements[i].from < done; i++) {
        tl_placement placement = plan->placements[i];
        placement.to = TL_MIN(placement.to, done);
        size_t past = find_continued(window, &placement);
        if (past < TL_PAST_PLACEMENTS)
            window->past[past].to = placement.to;
        else
            window->past[window->past_count++ % TL_PAST_PLACEMENTS] = placement;
    }
    if (plan->far_repeat.log != 0 && plan->far_repeat.from < done)
        window->far_repeat = plan->far_repeat;
    window->has_parted = plan->has_parted;
    window->context_is_new = !plan->is_stored[plan->keep - 1];
    tl_window_drop(window, plan->keep - 1);
    window->has_context = true;
}
