/* Finds which of a window's lines a site has already counted.
 *
 * A line whose fingerprint is among its hour's samples suggests a match (overlap.h). This file
 * decides which matches to believe.
 *
 * A match that nothing contradicts is believed, unless it is only the second in which a log was
 * rotated. One that is contradicted is believed only if its lines are distinctive, as where logs
 * were joined end to end. Otherwise it is a coincidence between two logs, unless there are so many
 * of those that the input must be a filtered or reordered copy. Where that is in doubt, the lines
 * are counted and the import says so.
 *
 * Last, lines that are still new may be a *far repeat*: one of lines of the same input that are too
 * far back for repeats.c to see.
 */
#include "tools/import/overlap.h"

#include <stdlib.h>
#include <uthash.h>

enum {
    COPIED_REQUESTS = 12,    /* different ones in scattered lines, which monitors do not explain */
    TRIES_IN_LOG_MAX = 16,   /* matches to follow from one line */
    MANY_SAMPLES = 8,        /* seldom agree by chance, unless they are a monitor's */
    COPIED_LINES_KEPT = 256, /* stay in the window, to show that a scattered copy goes on */
    REBUILT_SAMPLES = 256    /* a table of so few is cheaper to build again than to keep */
};

/* A log's latest match that was not believed. Its lines may not start another match in that log,
 * since a part of it could pass for a piece that was spliced in. */
typedef struct rejection {
    UT_hash_handle hh;
    uint32_t log;
    int64_t offset;
    size_t end; /* after its last stored line */
} rejection;

typedef struct search {
    tl_comparison of;
    bool seeks_repeats;    /* so the unused samples are those of the input's own earlier lines */
    bool has_seam;         /* a match that was believed is contradicted */
    bool has_doubt;        /* one that was not may have been right */
    rejection *rejections; /* by log */
} search;

/* Rejected matches */

static rejection *find_rejection(const search *s, uint32_t log)
{
    rejection *found = NULL;
    HASH_FIND(hh, s->rejections, &log, sizeof log, found);
    return found;
}

static void reject(search *s, const tl_match *found)
{
    rejection *latest = find_rejection(s, found->log);
    if (latest) {
        latest->offset = found->offset;
        latest->end = found->stored_end;
        return;
    }
    latest = malloc(sizeof *latest);
    if (latest) {
        *latest = (rejection){.log = found->log, .offset = found->offset, .end = found->stored_end};
        HASH_ADD(hh, s->rejections, log, sizeof latest->log, latest);
    }
    if (!latest || !latest->hh.tbl) {
        free(latest);
        s->of.plan->failed = true;
    }
}

static bool is_part_of_rejected(const search *s, const tl_match *found)
{
    const rejection *latest = find_rejection(s, found->log);
    return latest && latest->offset == found->offset && latest->end > found->start;
}

static void forget_rejections(search *s)
{
    rejection *next = s->rejections;
    HASH_CLEAR(hh, s->rejections);
    while (next) {
        rejection *old = next;
        next = old->hh.next;
        free(old);
    }
}

/* Choosing among matches */

static bool is_contradicted(const search *s, const tl_match *found)
{
    return found->starts_badly || found->end < s->of.window->count;
}

/* A log that is rotated in mid-second may end with the same lines as the next one starts with. */
static bool is_rotation(const tl_window *window, const tl_match *found)
{
    bool starts_log = found->offset + (int64_t)found->start == 0;
    bool is_at_edge = found->start == 0 ? !starts_log && found->stored_end < window->count
                                        : starts_log && found->stored_end == window->count;
    return is_at_edge && found->odds < TL_CONVINCING_ODDS &&
           !tl_window_time_changes(window, found->start + 1, found->stored_end) &&
           tl_window_doubles_request(window, found->confirmed - 1);
}

/* Hosts that have the same few requests share some varied lines by chance, but hardly just where
 * the time jumps. And one sample may be a monitor's request, whatever lines are around it. */
static bool is_by_chance(const tl_window *window, const tl_match *found)
{
    bool is_at_jump = (found->start > 0 && tl_window_jumps_at(window, found->start)) ||
                      (found->end < window->count && tl_window_jumps_at(window, found->end));
    return found->odds < TL_CONVINCING_ODDS && !(is_at_jump && found->samples > 1);
}

/* Whether the input or the stored log ends before the two differ. */
static bool ends_well(const tl_window *window, const tl_match *found)
{
    return found->stored_end == window->count ? window->is_last : found->stored_end < found->end;
}

/* A repeat's source may lie in several stored logs, so a short piece of it passes if nothing
 * contradicts it. At the input's end nothing could, so there it must continue a repeat. */
static bool is_piece_of_repeat(const search *s, const tl_match *found)
{
    const tl_window *window = s->of.window;
    bool continues = s->of.plan->far_repeat.to == window->base + (int64_t)found->start;
    return !found->starts_badly && ends_well(window, found) &&
           (found->stored_end < window->count || continues);
}

/* In a log with few requests and no order, several samples may agree by chance. */
static bool is_far_repeat(const search *s, const tl_match *found)
{
    const tl_window *window = s->of.window;
    bool is_unlikely = found->odds >= TL_CONVINCING_ODDS || window->lines[found->start].is_join;
    return found->samples >= (is_unlikely ? 2 : MANY_SAMPLES) &&
           (tl_window_looks_repeated(window, found->start, found->stored_end) ||
            is_piece_of_repeat(s, found));
}

/* A small step back in time is no sign of a splice, since another host's log has late lines too.
 * One rare line is enough where it ends the input or is either end of the stored log. */
static bool is_believed(const search *s, const tl_match *found)
{
    const tl_window *window = s->of.window;
    if (s->seeks_repeats)
        return is_far_repeat(s, found);
    if (found->is_linked)
        return true;
    if (!is_contradicted(s, found))
        return !is_rotation(window, found);
    if (found->starts_badly && !found->is_blurred && window->lines[found->start].is_join &&
        tl_window_is_spliced(window, found->start, found->stored_end))
        return true;
    bool starts_well = !found->starts_badly && found->start > 0;
    size_t rare_needed = starts_well || ends_well(window, found) ? 1 : TL_RARE_REQUESTS;
    return (found->is_varied || found->rare_lines >= rare_needed) && !is_by_chance(window, found);
}

/* `found` is the longest match in its log. */
static void consider(search *s, const tl_match *found, tl_match *best)
{
    if (found->stored == 0)
        return;
    if (is_believed(s, found)) {
        *best = found->stored > best->stored ? *found : *best;
        return;
    }
    s->has_doubt |= found->samples >= MANY_SAMPLES || !is_contradicted(s, found);
    reject(s, found);

    /* More lines may yet make it distinctive. */
    if (tl_window_may_wait(s->of.window, found->start, found->stored_end))
        s->of.plan->end = TL_MIN(s->of.plan->end, found->start);
    else if (s->seeks_repeats && found->samples >= MANY_SAMPLES)
        s->of.plan->doubtful += found->stored;
}

/* Half of a fingerprint is too little to look up, so a half-written line starts a match only where
 * a log starts, or where one that ended in it meets the start of a run. */
static void consider_open_lines(search *s, const tl_run *run, size_t line, tl_match *best)
{
    const tl_hour_record *record = &s->of.records[run->record];
    bool is_open = tl_window_line_is_open(s->of.window, line);
    for (size_t i = 0; (is_open || line == run->start) && i < record->count; i++) {
        const tl_segment *segment = &record->segments[i];
        bool starts_log = is_open && segment->position == 0;
        size_t index = starts_log ? 0 : tl_segment_samples(segment) - 1;
        if ((starts_log || segment->is_open) &&
            !s->of.hours[run->record].is_used[segment->first_sample + index] &&
            tl_fingerprints_agree(tl_sample(segment, index), s->of.window->fingerprints[line],
                                  true)) {
            tl_match found = tl_match_at(&s->of, run, line, segment, index);
            if (!is_part_of_rejected(s, &found))
                consider(s, &found, best);
        }
    }
}

/* The longest believable match that has this line. If there is none, it has no stored lines. */
static tl_match best_match(search *s, const tl_run *run, size_t line)
{
    tl_match best = {0};
    tl_match longest = {0};
    size_t tries = 0;
    for (tl_candidates list = {.run = run, .line = line}; tl_candidates_next(&s->of, &list);) {
        uint32_t log = list.segment->log;
        if (log != longest.log) {
            consider(s, &longest, &best);
            longest = (tl_match){.log = log};
            tries = 0;
        }
        const rejection *rejected = find_rejection(s, log);
        if ((rejected && rejected->end > line) || tries++ >= TRIES_IN_LOG_MAX)
            continue;
        tl_match found = tl_match_at(&s->of, run, line, list.segment, list.index);
        if (found.stored > longest.stored)
            longest = found;
    }
    consider(s, &longest, &best);
    consider_open_lines(s, run, line, &best);
    return best;
}

/* A client may repeat a line within a second, so a line that equals a sample need not be the one
 * that was sampled. Until a second sample agrees, the next lines may start a longer match. */
static tl_match match_from(search *s, const tl_run *run, size_t line)
{
    size_t end = s->of.plan->end;
    tl_match best = best_match(s, run, line);
    if (best.stored == 0)
        return best;
    size_t rivals_end = best.samples == 1 ? TL_MIN(line + best.spacing, tl_run_end(run)) : line;
    if (rivals_end > line + 1 && tl_window_may_wait(s->of.window, best.start, rivals_end)) {
        s->of.plan->end = TL_MIN(end, best.start);
        return (tl_match){0};
    }
    for (size_t next = line + 1; next < rivals_end; next++) {
        tl_match rival = best_match(s, run, next);
        best = rival.stored > best.stored && rival.start <= line ? rival : best;
    }
    s->of.plan->end = end;
    return best;
}

static tallis_status believe(search *s, tl_match *found, tallis_error *error)
{
    tl_match_follow(&s->of, found, true);
    if (found->is_blurred)
        return tl_fail_overlap(
            s->of.window, found->start,
            "lines were added or left out, and so busy an hour or so shuffled a log does "
            "not show just where; import each log whole and by itself",
            error);
    int64_t base = s->of.window->base;
    tl_placement placement = {.log = found->log,
                              .is_certain = found->is_varied,
                              .offset = found->offset - base,
                              .from = base + (int64_t)found->start,
                              .to = base +
                                    (int64_t)(s->seeks_repeats ? found->stored_end : found->end)};
    s->has_seam |= is_contradicted(s, found);
    s->of.plan->has_parted |= found->has_parted;

    /* The next sample may show that the lines after the last one are another log's. */
    if (found->stored_end >= s->of.window->judged &&
        tl_window_may_wait(s->of.window, found->confirmed, s->of.window->count))
        s->of.plan->keep = TL_MIN(s->of.plan->keep, found->confirmed);
    if (s->seeks_repeats)
        s->of.plan->far_repeat = placement;
    else
        tl_plan_add(s->of.plan, placement);
    return TALLIS_OK;
}

/* The lines that have left the window were placed for good, so the `latest` match goes on. */
static tallis_status find_matches(search *s, const tl_placement *latest, tallis_error *error)
{
    const tl_window *window = s->of.window;
    tl_match found = {.log = latest->log,
                      .offset = latest->offset + window->base,
                      .run = window->runs,
                      .is_varied = true};
    if (latest->to > window->base && believe(s, &found, error) != TALLIS_OK)
        return TALLIS_INVALID;
    for (const tl_run *run = window->runs; run < window->runs + window->run_count; run++) {
        tl_hour_samples *hour = &s->of.hours[run->record];
        for (size_t line = run->start;
             line < TL_MIN(tl_run_end(run), s->of.plan->end) && hour->unused > 0; line++) {
            if (s->of.plan->is_stored[line])
                continue;
            found = match_from(s, run, line);
            if (found.stored > 0 && believe(s, &found, error) != TALLIS_OK)
                return TALLIS_INVALID;
        }
        if (s->seeks_repeats && s->of.records[run->record].sample_count <= REBUILT_SAMPLES)
            tl_samples_drop_table(hour);
    }
    return TALLIS_OK;
}

/* Looks at the lines that equal a sample and yet are in no match. If they are most of the input's
 * other lines, or most of the site's, one is a copy of the other. */
static tallis_status check_scattered(search *s, tallis_error *error)
{
    const tl_window *window = s->of.window;
    tl_plan *plan = s->of.plan;
    size_t unused = 0;
    for (size_t i = 0; i < s->of.hour_count; i++)
        unused += s->of.hours[i].unused;

    tl_variety requests = {0};
    size_t unplaced = 0;
    size_t found = 0;
    size_t stood_for = 0;
    size_t first = 0;
    size_t last = 0;
    for (size_t i = 0; unused > 0 && i < window->run_count; i++) {
        const tl_run *run = &window->runs[i];
        for (size_t line = run->start; line < TL_MIN(tl_run_end(run), plan->end); line++) {
            tl_candidates list = {.run = run, .line = line};
            unplaced += !plan->is_stored[line] && !run->is_expired;
            if (plan->is_stored[line] || !tl_candidates_next(&s->of, &list))
                continue;
            int64_t position = tl_sample_position(list.segment, list.index);
            tl_samples_set_used(&s->of.hours[run->record], list.segment, position, position + 1,
                                true);
            requests.count += !requests.seen[window->lines[line].request];
            requests.seen[window->lines[line].request] = true;
            requests.rare += window->lines[line].copies < TL_RECURS;
            first = found++ == 0 ? line : first;
            last = line;
            stood_for += tl_segment_spacing(list.segment);
        }
    }

    bool are_most = 2 * stood_for > unplaced ||
                    (2 * found > unused && tl_window_time_changes(window, first + 1, last + 1));
    if (found > 0 && found == unplaced && (s->has_seam || requests.count >= TL_VARIED_REQUESTS)) {
        memset(plan->is_stored, true, plan->end);
        size_t kept = TL_MIN(window->count, (size_t)COPIED_LINES_KEPT);
        plan->keep = TL_MIN(plan->keep, window->count - kept);
    } else if (found == unplaced && requests.rare > 0 &&
               tl_window_may_wait(window, first, window->count)) {
        plan->end = first;
    } else if (are_most && (s->has_seam || requests.count >= COPIED_REQUESTS)) {
        return tl_fail_overlap(
            s->of.window, first,
            "its new lines cannot be told, as one is a filtered or reordered copy of the other "
            "or two hosts have the same requests; import logs as they were written, filter them "
            "only with the host and exclude options, and log each such host's name",
            error);
    } else if (are_most || s->has_doubt) {
        plan->doubtful = TL_MIN(stood_for, unplaced);
    }
    return TALLIS_OK;
}

/* Searches again, among only the samples of lines that may be beyond the history's reach. */
static tallis_status find_far_repeats(search *s, tallis_error *error)
{
    const tl_window *window = s->of.window;
    tl_samples_keep_past(&s->of, window->base + (int64_t)window->count - TL_REPEAT_REACH);
    s->seeks_repeats = true;
    forget_rejections(s);
    return find_matches(s, &window->far_repeat, error);
}

tallis_status tl_overlap_find(const tl_window *window, const tl_hour_record *records, size_t count,
                              tl_plan *plan, tallis_error *error)
{
    search s = {.of = {.window = window, .records = records, .hour_count = count, .plan = plan}};
    tl_samples_prepare(&s.of);

    plan->is_stored[0] |= window->has_context;
    const tl_placement *latest = &window->past[(window->past_count - 1) % TL_PAST_PLACEMENTS];
    tallis_status status = plan->failed ? TALLIS_NO_RESOURCES : find_matches(&s, latest, error);
    if (status == TALLIS_OK)
        status = check_scattered(&s, error);
    if (status == TALLIS_OK)
        status = find_far_repeats(&s, error);
    tl_samples_free(&s.of);
    forget_rejections(&s);
    return status;
}
