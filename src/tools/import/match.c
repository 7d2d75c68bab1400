/* Follows a match between the input and a stored log, to see how far the two agree. */
#include "tools/import/overlap.h"

/* An input is not a sparse log if it should have met this many samples since its last. */
enum {
    MISSED_SAMPLES_MAX = 64
};

/* Either line may have been half written. */
static bool neighbour_agrees(const tl_window *window, size_t line, tl_fingerprint neighbour)
{
    return neighbour == 0 || tl_fingerprints_agree(neighbour, window->fingerprints[line], true);
}

/* The input and the log part somewhere among the lines from `start` up to the sample at `end`. A
 * jump in time or a repeat shows where, and a repeat that is not yet judged may come to. */
static size_t find_parting(const tl_window *window, size_t start, size_t end, tl_match *found)
{
    for (size_t line = TL_MAX(start, found->start + 1); start < end && line <= end; line++) {
        if (tl_window_jumps_at(window, line) || window->lines[line].is_repeat ||
            line >= window->judged) {
            found->has_parted = true;
            return line;
        }
    }
    found->is_blurred |= start < end;
    return start;
}

/* Compares the lines from `start` to before `end` with a segment that spans them. Gives `end` or,
 * if a sample differs, the first line that is not the segment's. */
static size_t compare(const tl_window *window, const tl_segment *segment, size_t start, size_t end,
                      tl_match *found)
{
    size_t agreed = start;
    size_t samples = tl_segment_samples(segment);
    for (size_t i = tl_sample_from(segment, found->offset + (int64_t)start); i < samples; i++) {
        size_t line = (size_t)(tl_sample_position(segment, i) - found->offset);
        if (line >= end)
            break;
        bool is_open =
            tl_window_line_is_open(window, line) || (segment->is_open && i + 1 == samples);
        if (!tl_fingerprints_agree(tl_sample(segment, i), window->fingerprints[line], is_open))
            return find_parting(window, agreed, line, found);
        found->confirmed = agreed = line + 1;
        found->samples++;
        found->odds *=
            window->lines[line].copies == 0 ? TL_CONVINCING_ODDS : window->lines[line].gap;
    }
    return end;
}

/* Compares the lines from `line` on with the next segment of the match's log, as far as that and
 * their run go, and gives the line after them. Sets *start to the first that the segment has. */
static size_t follow_segment(const tl_window *window, const tl_segment *segment, const tl_run *run,
                             size_t line, tl_match *found, size_t *start)
{
    int64_t position = found->offset + (int64_t)line;
    int64_t end = tl_segment_end(segment) - found->offset;
    size_t span = (size_t)TL_MIN(end, (int64_t)tl_run_end(run));
    bool is_sparse = tl_segment_is_sparse(segment);
    *start = (size_t)(TL_MAX(segment->position, position) - found->offset);
    bool starts_alike =
        *start == found->start ||
        (segment->position < position ? is_sparse
                                      : neighbour_agrees(window, *start - 1, segment->before));
    line = starts_alike ? compare(window, segment, *start, span, found) : *start;
    found->has_ended =
        line < span ||
        (line < window->count &&
         ((int64_t)line == end ? !neighbour_agrees(window, line, segment->after) : !is_sparse));
    return line;
}

/* A sparse segment shows nothing of the lines that it spans, so only a later sample confirms them.
 * Those from `unconfirmed` on wait for one, if it may still come. */
static void end_unconfirmed(const tl_comparison *c, tl_match *found, size_t unconfirmed, bool claim)
{
    const tl_window *window = c->window;
    if (claim) {
        memset(c->plan->is_stored + unconfirmed, false, found->end - unconfirmed);
        c->plan->end = TL_MIN(c->plan->end, unconfirmed);
    }
    found->stored_end = found->confirmed;
    if (found->has_ended || !tl_window_may_wait(window, unconfirmed, window->count)) {
        found->is_blurred = true;
        found->end = found->confirmed;
    }
}

void tl_match_follow(const tl_comparison *c, tl_match *found, bool claim)
{
    const tl_window *window = c->window;
    const tl_run *run = found->run;
    tl_variety requests = {0};
    size_t line = found->start;
    size_t unconfirmed = SIZE_MAX;
    double missed = 0;
    found->confirmed = line + (line == 0 && window->has_context);
    for (found->has_ended = false; !found->has_ended && line < window->count;
         run += line == tl_run_end(run)) {
        const tl_segment *segment =
            tl_record_find(&c->records[run->record], found->log, found->offset + (int64_t)line);
        if (!segment || segment->position - found->offset >= (int64_t)tl_run_end(run)) {
            line = tl_run_end(run);
            continue;
        }
        size_t start;
        line = follow_segment(window, segment, run, line, found, &start);
        size_t sure = tl_segment_is_sparse(segment) ? TL_MAX(start, found->confirmed) : line;
        if (found->confirmed > unconfirmed) {
            unconfirmed = SIZE_MAX;
            missed = 0;
        }
        if (sure < line) {
            unconfirmed = TL_MIN(unconfirmed, sure);
            missed += 2.0 * (double)(line - sure) / segment->lines;
            found->has_ended |= missed > MISSED_SAMPLES_MAX;
        }
        found->stored += line - start;
        found->stored_end = line > start ? line : found->stored_end;
        tl_variety_add(&requests, window, start, sure);
        if (claim) {
            memset(c->plan->is_stored + start, true, line - start);
            tl_samples_set_used(&c->hours[run->record], segment, found->offset + (int64_t)start,
                                found->offset + (int64_t)line, true);
        }
    }
    found->end = line;
    found->rare_lines = requests.rare;
    found->is_varied |= requests.count >= TL_VARIED_REQUESTS;
    if (unconfirmed < line)
        end_unconfirmed(c, found, unconfirmed, claim);
}

/* The log's segment that spans the line before this one, or NULL. */
static const tl_segment *segment_before(const tl_comparison *c, const tl_run *run, size_t line,
                                        uint32_t log, int64_t position)
{
    if (line == 0)
        return NULL;
    run -= line == run->start;
    const tl_segment *earlier = tl_record_find(&c->records[run->record], log, position - 1);
    return earlier && earlier->position < position ? earlier : NULL;
}

/* Takes in the lines before a match's first sample, if no more than `unsampled` lie between that
 * and the start of their run, a line that is stored, or else a jump in time. */
static void extend_back(const tl_comparison *c, tl_match *found, size_t unsampled)
{
    const tl_window *window = c->window;
    size_t line = found->start;
    size_t start = line;
    while (line - start <= unsampled && start > found->run->start && !c->plan->is_stored[start - 1])
        start--;
    if (line - start > unsampled ||
        (start == 1 && found->run->start == 0 && window->context_is_new)) {
        size_t earliest = TL_MAX(start, line - TL_MIN(line, unsampled));
        for (start = line; start > earliest && !tl_window_jumps_at(window, start);)
            start--;
        found->is_blurred |= unsampled > 0 && !tl_window_jumps_at(window, start);
    }
    found->start = found->is_blurred ? line : start;
}

/* Among equal lines a match may be tried first at the wrong offset, and then be found only some way
 * in. Gives the earliest of the samples that agree, up to sample `index` at `line`. */
static size_t first_agreeing(const tl_comparison *c, const tl_run *run, size_t line,
                             const tl_segment *segment, size_t index)
{
    const bool *is_used = c->hours[run->record].is_used + segment->first_sample;
    for (; index > 0 && !is_used[index - 1] && !tl_segment_is_sparse(segment); index--) {
        size_t back =
            (size_t)(tl_sample_position(segment, index) - tl_sample_position(segment, index - 1));
        if (line < run->start + back || memchr(c->plan->is_stored + line - back, true, back) ||
            c->window->fingerprints[line - back] != tl_sample(segment, index - 1))
            break;
        line -= back;
    }
    return index;
}

tl_match tl_match_at(const tl_comparison *c, const tl_run *run, size_t line,
                     const tl_segment *segment, size_t index)
{
    const bool *is_stored = c->plan->is_stored;
    int64_t offset = tl_sample_position(segment, index) - (int64_t)line;
    index = first_agreeing(c, run, line, segment, index);
    int64_t position = tl_sample_position(segment, index);
    line = (size_t)(position - offset);
    const tl_segment *earlier = segment_before(c, run, line, segment->log, position);
    tl_match found = {.log = segment->log,
                      .offset = offset,
                      .odds = 1,
                      .start = line,
                      .run = run,
                      .is_blurred =
                          earlier && tl_segment_is_sparse(earlier) && !is_stored[line - 1]};
    if (index > 0 && !tl_segment_is_sparse(segment)) {
        found.spacing = tl_segment_spacing(segment);
        extend_back(c, &found, (size_t)(position - tl_sample_position(segment, index - 1) - 1));
    }
    if (found.start > 0) {
        found.starts_badly =
            index > 0 || earlier || !neighbour_agrees(c->window, line - 1, segment->before);
        found.is_linked =
            !found.starts_badly && position == 0 && segment->before != 0 && is_stored[line - 1];
    }
    tl_match_follow(c, &found, false);
    return found;
}
