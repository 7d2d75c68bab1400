/* Finds the lines that an input has twice because some of a log was joined to it again.
 *
 * An *echo* is some lines that equal earlier ones, its *source*. Ordinary logs have echoes too,
 * since clients repeat their requests and servers write some lines late. So an echo is a repeat
 * only if it has the shape of one, and is also too long to be a coincidence in this log. One that
 * passes just one of those tests is *doubtful*: it is counted, and the import says so.
 *
 * This looks only at the input, and at each line once. So what it finds does not depend on which
 * lines the site has been sent so far. */
#include "tools/import/import.h"

enum {
    /* Earlier lines to look at for one line: usually, and where that can seldom be needed. */
    TWINS_MAX = 64,
    SELDOM_TWINS_MAX = 4096,

    ODDS_MIN = 4096,   /* against a coincidence, in a log that has had none */
    TIDY_LINES = 64,   /* for each coincidence, in a log where late lines are themselves unlikely */
    LATE_ODDS = 4,     /* against each of those */
    LEAD_LINES = 1024, /* after a source, in which to look for a later time */
    SOURCE_LINES = 16  /* of a repeat, which another source must have too */
};

typedef struct echo {
    uint32_t distance; /* back to its source */
    size_t start;
    size_t end;
} echo;

/* The history */

static void add_to_history(tl_window *window)
{
    tl_history *history = &window->history;
    for (size_t line = (size_t)(history->count - window->base); line < window->count; line++) {
        tl_fingerprint fingerprint = window->fingerprints[line];
        uint32_t number = (uint32_t)window->base + (uint32_t)line;
        uint32_t *bucket = &history->buckets[fingerprint % TL_HISTORY_BUCKETS];
        history->lines[number % TL_HISTORY_LINES] = (struct tl_history_line){fingerprint, *bucket};
        history->steps_s[number % TL_HISTORY_LINES] = window->lines[line].step_s;
        *bucket = number;
    }
    history->count = window->base + (int64_t)window->count;
}

/* Whether a line equals the one `distance` before it. One that has left the window is negative. */
static inline bool equals_earlier(const tl_window *window, int64_t line, uint32_t distance)
{
    const tl_history *history = &window->history;
    int64_t number = window->base + line;
    return number - distance >= TL_MAX(history->count - TL_HISTORY_LINES, 0) &&
           tl_fingerprints_agree(history->lines[(number - distance) % TL_HISTORY_LINES].fingerprint,
                                 history->lines[number % TL_HISTORY_LINES].fingerprint,
                                 window->is_open && number + 1 == history->count);
}

/* The earlier lines that equal one line, from the nearest back. Set the first two fields. */
typedef struct twins {
    size_t line;
    size_t left; /* to look at */
    uint32_t distance;
} twins;

static inline bool next_twin(const tl_window *window, twins *list)
{
    uint32_t number = (uint32_t)window->base + (uint32_t)list->line;
    while (list->left > 0) {
        uint32_t distance =
            number - window->history.lines[(number - list->distance) % TL_HISTORY_LINES].previous;
        if (distance <= list->distance || distance > TL_REPEAT_REACH)
            return false;
        list->left--;
        list->distance = distance;
        if (equals_earlier(window, (int64_t)list->line, distance))
            return true;
    }
    return false;
}

/* Judging an echo */

/* How many seconds the log had got beyond an echo's first line, by the time that came again. */
static int64_t lead_of(const tl_window *window, echo found)
{
    if (window->lines[found.start].has_fraction)
        return INT32_MAX;
    int64_t source = window->base + (int64_t)found.start - found.distance;
    int64_t end = source + (int64_t)TL_MIN(found.distance, found.end - found.start + LEAD_LINES);
    int64_t lead_s = -window->lines[found.start].step_s;
    for (int64_t number = source + 1, elapsed_s = 0; number < end; number++) {
        elapsed_s += window->history.steps_s[number % TL_HISTORY_LINES];
        lead_s = TL_MAX(lead_s, elapsed_s);
    }
    return lead_s;
}

/* In a log that is in no order, an echo may start with the latest time so far. Its evidence then
 * starts where the time first goes back. */
static echo late_part(const tl_window *window, echo found)
{
    size_t line = found.start + 1;
    while (line < found.end && window->lines[line].step_s >= 0)
        line++;
    if (line < found.end && lead_of(window, found) < 1)
        found.start = line;
    return found;
}

/* A line whose nearest twin is N lines back comes about once in N lines, so the odds against its
 * being where it is by chance are N to one. That holds only for late lines, because a client may
 * well send the same series of requests again within the present second.
 *
 * The odds that are needed grow as the square of the coincidences so far. The risk of any mistake
 * then stays small, however long and untidy the log is. */
static bool is_beyond_chance(const tl_window *window, echo found)
{
    int64_t lead_s = found.end - found.start > 1 ? lead_of(window, found) : 0;
    if (lead_s < (tl_window_time_changes(window, found.start + 1, found.end) ? 1 : 2))
        return false;
    bool is_join = window->lines[found.start].is_join;
    double trials = 1 + (double)window->coincidences;
    double odds = 1 / (ODDS_MIN * trials * trials);
    bool is_tidy = (double)(window->base + (int64_t)found.start) > TIDY_LINES * trials;
    for (size_t line = found.start; line < found.end && odds < 1; line++) {
        twins list = {line, TWINS_MAX, 0};
        uint32_t nearest = next_twin(window, &list) ? list.distance : TL_REPEAT_REACH;
        lead_s -= line > found.start ? window->lines[line].step_s : 0;
        bool is_late = line > found.start && lead_s > 0; /* the first is not evidence */
        odds *= is_tidy && is_late ? LATE_ODDS : 1;
        if (nearest <= line - found.start)
            continue;
        if (nearest == found.distance && (is_join || window->lines[line].copies < TL_RECURS))
            odds *= TL_RECENT_REQUESTS;
        else if (is_late)
            odds *= nearest;
    }
    return odds >= 1;
}

/* Joined logs may share a monitor's requests, but not varied ones, and not for longer than lines
 * can wait. */
bool tl_window_looks_repeated(const tl_window *window, size_t start, size_t end)
{
    return tl_window_time_changes(window, start, end) &&
           (end - start > TL_HELD_LINES_MAX || tl_window_is_varied(window, start, end) ||
            tl_window_is_spliced(window, start, end));
}

/* Finding echoes */

/* The one that goes on furthest from this line, and then starts earliest. It has no line before
 * `floor`, its source is further back than `nearest`, and the two do not overlap. */
static echo longest_echo(const tl_window *window, size_t line, size_t floor, int64_t nearest)
{
    bool is_seldom = window->coincidences < TWINS_MAX || window->lines[line].is_join;
    echo longest = {0};
    for (twins list = {line, is_seldom ? SELDOM_TWINS_MAX : TWINS_MAX, 0};
         next_twin(window, &list);) {
        if (list.distance <= nearest)
            continue;
        echo found = {list.distance, line, line + 1};
        while (found.start > floor && found.end - found.start < found.distance &&
               equals_earlier(window, (int64_t)found.start - 1, found.distance))
            found.start--;
        while (found.end < TL_MIN(window->count, found.start + found.distance) &&
               equals_earlier(window, (int64_t)found.end, found.distance))
            found.end++;
        if (found.end > longest.end || (found.end == longest.end && found.start < longest.start))
            longest = found;
    }
    return longest;
}

/* Whether the lines `distance` back could as well be the source of the repeat up to this line. A
 * run of equal lines does not show that, so they must agree back to a change of time. */
static bool is_other_source(const tl_window *window, int64_t line, uint32_t distance)
{
    int64_t first = window->repeat.from - window->base;
    bool has_changed = false;
    for (int64_t at = line; at > first && (!has_changed || line - at < SOURCE_LINES); at--) {
        if (!equals_earlier(window, at - 1, distance))
            return false;
        has_changed |= window->history.steps_s[(window->base + at) % TL_HISTORY_LINES] != 0;
    }
    return true;
}

/* Whether the latest repeat goes on to this line, as a copy of the same lines or of others from
 * before it that have them too. */
static bool repeat_goes_on(tl_window *window, size_t line)
{
    tl_repeat *repeat = &window->repeat;
    int64_t length = window->base + (int64_t)line - repeat->from;
    if (repeat->distance > length && equals_earlier(window, (int64_t)line, repeat->distance))
        return true;
    for (twins list = {line, TWINS_MAX, 0}; next_twin(window, &list);) {
        if (list.distance > length && is_other_source(window, (int64_t)line, list.distance)) {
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
        bool has_shape = tl_window_looks_repeated(window, found.start, found.end);
        bool is_unlikely = is_beyond_chance(window, late_part(window, found));
        if (has_shape && is_unlikely) {
            window->repeat = (tl_repeat){window->base + (int64_t)found.start, found.distance};
            floor = follow_repeat(window, found.start);
        } else if (tl_window_may_wait(window, found.start, found.end)) {
            window->judged = found.start;
            return;
        } else {
            window->coincidences++;
            window->doubtful += has_shape || is_unlikely ? found.end - found.start : 0;
            floor = found.end;
        }
    }
    window->judged = first_waiting(window, floor);
}
