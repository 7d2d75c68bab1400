/* Finds the lines that an input has twice because some of a log was joined to it again.
 *
 * This looks only at the input, and at each line once. So what it finds does not depend on which
 * lines the site has been sent so far. */
#include "tools/import/import.h"

enum {
    TWINS_MAX = 64 /* earlier lines to look at for one line */
};

/* A client may repeat its requests within a second, and joined logs may share a monitor's, but
 * varied lines that come again after the time has changed are a copy. */
tl_answer tl_window_is_repeat(const tl_window *window, size_t start, size_t end)
{
    size_t changed = start;
    while (changed < end && window->lines[changed].step_s == 0)
        changed++;
    if (changed == end)
        return TL_ANSWER_NO;
    if (tl_window_is_varied(window, start, end) || tl_window_is_spliced(window, start, end))
        return TL_ANSWER_YES;
    return tl_window_may_wait(window, start, end) ? TL_ANSWER_UNKNOWN : TL_ANSWER_NO;
}

static void add_to_history(tl_window *window)
{
    tl_history *history = &window->history;
    for (size_t line = (size_t)(history->count - window->base); line < window->count; line++) {
        tl_fingerprint fingerprint = window->fingerprints[line];
        uint32_t number = (uint32_t)window->base + (uint32_t)line;
        uint32_t *bucket = &history->buckets[fingerprint % TL_HISTORY_BUCKETS];
        history->lines[number % TL_HISTORY_LINES] = (struct tl_history_line){fingerprint, *bucket};
        *bucket = number;
    }
    history->count = window->base + (int64_t)window->count;
}

/* Whether a line of the window equals the one `distance` before it. */
static bool equals_earlier(const tl_window *window, size_t line, uint32_t distance)
{
    int64_t earlier = window->base + (int64_t)line - distance;
    return earlier >= TL_MAX(window->history.count - TL_HISTORY_LINES, 0) &&
           tl_fingerprints_agree(window->history.lines[earlier % TL_HISTORY_LINES].fingerprint,
                                 window->fingerprints[line], tl_window_line_is_open(window, line));
}

/* The earlier lines that equal one line, from the nearest back. Set the first field. */
typedef struct twins {
    size_t line;
    uint32_t distance;
    size_t looked_at;
} twins;

static inline bool next_twin(const tl_window *window, twins *list)
{
    uint32_t number = (uint32_t)window->base + (uint32_t)list->line;
    while (list->looked_at++ < TWINS_MAX) {
        uint32_t distance =
            number - window->history.lines[(number - list->distance) % TL_HISTORY_LINES].previous;
        if (distance <= list->distance || distance > TL_REPEAT_REACH)
            return false;
        list->distance = distance;
        if (equals_earlier(window, list->line, distance))
            return true;
    }
    return false;
}

/* Lines that equal those `distance` before them. */
typedef struct echo {
    uint32_t distance;
    size_t start;
    size_t end;
} echo;

/* The longest that has this line and none before `floor`, of those further back than `nearest`. */
static echo longest_echo(const tl_window *window, size_t line, size_t floor, int64_t nearest)
{
    echo longest = {0};
    for (twins list = {.line = line}; next_twin(window, &list);) {
        if (list.distance <= nearest)
            continue;
        echo found = {list.distance, line, line + 1};
        while (found.start > floor && equals_earlier(window, found.start - 1, found.distance))
            found.start--;
        while (found.end < window->count && equals_earlier(window, found.end, found.distance))
            found.end++;
        longest = found.end - found.start > longest.end - longest.start ? found : longest;
    }
    return longest;
}

/* Whether the latest repeat goes on to this line, as a copy of the same lines or of others from
 * before it that have them too. */
static bool repeat_goes_on(tl_window *window, size_t line)
{
    tl_repeat *repeat = &window->repeat;
    if (equals_earlier(window, line, repeat->distance))
        return true;
    for (twins list = {.line = line}; next_twin(window, &list);) {
        if (window->base + (int64_t)line - list.distance < repeat->from &&
            equals_earlier(window, line - 1, list.distance)) {
            repeat->distance = list.distance;
            return true;
        }
    }
    return false;
}

/* Marks the lines from this one on that are in the latest repeat, and gives the line after them. */
static size_t follow_repeat(tl_window *window, size_t line)
{
    for (; line < window->count && repeat_goes_on(window, line); line++)
        window->lines[line].is_repeat = true;
    return line;
}

/* A repeat may start in the middle of a second, and so not show until the next. The last lines wait
 * for that if they equal some from before the time last changed. Gives the first that waits. */
static size_t first_waiting(tl_window *window, size_t floor)
{
    size_t changed = window->count;
    while (changed > 0 && window->lines[changed - 1].step_s == 0)
        changed--;
    if (changed > 0)
        window->time_changed_at = window->base + (int64_t)changed - 1;
    if (floor == window->count)
        return floor;
    size_t last = window->count - 1;
    echo found =
        longest_echo(window, last, floor, window->base + (int64_t)last - window->time_changed_at);
    bool waits = found.distance > 0 && tl_window_may_wait(window, found.start, found.end);
    return waits ? found.start : window->count;
}

/* Only where the time changes can a repeat show, so the other lines are not looked up. */
void tl_repeats_mark(tl_window *window)
{
    add_to_history(window);
    size_t floor = window->judged;
    if (floor > 0 && window->lines[floor - 1].is_repeat)
        floor = follow_repeat(window, floor);
    for (size_t line = floor; line < window->count; line = TL_MAX(line + 1, floor)) {
        echo found =
            window->lines[line].step_s != 0 ? longest_echo(window, line, floor, 0) : (echo){0};
        if (found.distance == 0)
            continue;
        tl_answer answer = tl_window_is_repeat(window, found.start, found.end);
        if (answer == TL_ANSWER_UNKNOWN) {
            window->judged = found.start;
            return;
        }
        window->repeat = (tl_repeat){window->base + (int64_t)found.start, found.distance};
        floor = answer == TL_ANSWER_YES ? follow_repeat(window, found.start) : found.end;
    }
    window->judged = first_waiting(window, floor);
}
