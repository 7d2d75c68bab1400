/* Finds which of a window's lines a site has already counted.
 *
 * A line whose fingerprint is among its hour's samples suggests a *match*: that the input, at some
 * offset, is that stored log. The match runs on until the two contradict each other. Where the log
 * has no segment they cannot, and the input's lines there are new lines of that log.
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
#include "tools/import/import.h"

#include <stdlib.h>
#include <uthash.h>

enum {
    COPIED_REQUESTS = 12,    /* different ones in scattered lines, which monitors do not explain */
    CANDIDATES_MAX = 256,    /* samples to look at for one line */
    TRIES_IN_LOG_MAX = 16,   /* of them, to follow in one log */
    MANY_SAMPLES = 8,        /* seldom agree by chance, unless they are a monitor's */
    COPIED_LINES_KEPT = 256, /* stay in the window, to show that a scattered copy goes on */
    REBUILT_SAMPLES = 256,   /* a table of so few is cheaper to build again than to keep */

    /* An input is not a sparse log if it should have met this many samples since its last. */
    MISSED_SAMPLES_MAX = 64
};

/* Odds against a chance agreement of samples that are high enough to rule it out. */
#define CONVINCING_ODDS 0x1p32

/* An hour's samples. Each stands for one line of the input at most, so that a log which repeats
 * itself is counted in full. The hash table is built when it is first needed. */
typedef struct hour_samples {
    bool *is_used;
    size_t unused;
    uint32_t *buckets; /* each is 1 + the number of a sample, or 0 */
    uint32_t mask;
    struct link {
        uint32_t next;
        uint32_t segment;
    } * links;
} hour_samples;

/* A log's latest match that was not believed. Its lines may not start another match in that log,
 * since a part of it could pass for a piece that was spliced in. */
typedef struct rejection {
    UT_hash_handle hh;
    uint32_t log;
    size_t end; /* after its last stored line */
} rejection;

typedef struct search {
    const tl_window *window;
    const tl_hour_record *records;
    hour_samples *hours;
    tl_plan *plan;
    bool seeks_repeats;    /* so the unused samples are those of the input's own earlier lines */
    bool has_seam;         /* a match that was believed is contradicted */
    bool has_doubt;        /* one that was not may have been right */
    rejection *rejections; /* by log */
} search;

/* Lines are numbered within the window here. */
typedef struct match {
    uint32_t log;
    int64_t offset; /* from a line to its position */
    size_t start;
    const tl_run *run; /* that holds the start */
    size_t end;        /* where it is contradicted, or the window's end */
    size_t stored;     /* how many of its lines the log has */
    size_t stored_end; /* after the last of those */
    size_t confirmed;  /* after the last that equals a sample */
    size_t samples;    /* that agree */
    double odds;       /* against that by chance: a request with a gap of N comes once in N lines */
    size_t spacing;    /* of those where it starts */
    bool has_ended;    /* it is contradicted */
    bool is_varied;
    size_t rare_lines;
    bool is_linked;    /* its log was started just after a line that is in a believed match */
    bool starts_badly; /* the log and the input differ just before it */
    bool has_parted;   /* it ends at a known line between two samples */
    bool is_blurred;   /* it ends or starts at an unknown one */
} match;

/* Either line may have been half written. */
static bool neighbour_agrees(const tl_window *window, size_t line, tl_fingerprint neighbour)
{
    return neighbour == 0 || tl_fingerprints_agree(neighbour, window->fingerprints[line], true);
}

static void set_used(hour_samples *hour, const tl_segment *segment, int64_t from, int64_t to,
                     bool is_used)
{
    size_t end = segment->first_sample + tl_sample_from(segment, to);
    for (size_t i = segment->first_sample + tl_sample_from(segment, from); i < end; i++) {
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): an hour with a segment has flags */
        hour->unused = hour->unused + hour->is_used[i] - is_used;
        hour->is_used[i] = is_used;
    }
}

/* Following a match */

/* The input and the log part somewhere among the lines from `start` up to the sample at `end`. A
 * jump in time or a repeat shows where, and a repeat that is not yet judged may come to. */
static size_t find_parting(const tl_window *window, size_t start, size_t end, match *found)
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
                      match *found)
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
        found->odds *= window->lines[line].copies == 0 ? CONVINCING_ODDS : window->lines[line].gap;
    }
    return end;
}

/* Compares the lines from `line` on with the next segment of the match's log, as far as that and
 * their run go, and gives the line after them. Sets *start to the first that the segment has. */
static size_t follow_segment(const tl_window *window, const tl_segment *segment, const tl_run *run,
                             size_t line, match *found, size_t *start)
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
static void end_unconfirmed(search *s, match *found, size_t unconfirmed, bool claim)
{
    const tl_window *window = s->window;
    if (claim) {
        memset(s->plan->is_stored + unconfirmed, false, found->end - unconfirmed);
        s->plan->end = TL_MIN(s->plan->end, unconfirmed);
    }
    found->stored_end = found->confirmed;
    if (found->has_ended || !tl_window_may_wait(window, unconfirmed, window->count)) {
        found->is_blurred = true;
        found->end = found->confirmed;
    }
}

/* Follows a match from its start to its end. With `claim`, its lines are taken as stored. */
static void follow(search *s, match *found, bool claim)
{
    const tl_window *window = s->window;
    const tl_run *run = found->run;
    tl_variety requests = {0};
    size_t line = found->start;
    size_t unconfirmed = SIZE_MAX;
    double missed = 0;
    found->confirmed = line + (line == 0 && window->has_context);
    for (found->has_ended = false; !found->has_ended && line < window->count;
         run += line == tl_run_end(run)) {
        const tl_segment *segment =
            tl_record_find(&s->records[run->record], found->log, found->offset + (int64_t)line);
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
            memset(s->plan->is_stored + start, true, line - start);
            set_used(&s->hours[run->record], segment, found->offset + (int64_t)start,
                     found->offset + (int64_t)line, true);
        }
    }
    found->end = line;
    found->rare_lines = requests.rare;
    found->is_varied |= requests.count >= TL_VARIED_REQUESTS;
    if (unconfirmed < line)
        end_unconfirmed(s, found, unconfirmed, claim);
}

/* The log's segment that spans the line before this one, or NULL. */
static const tl_segment *segment_before(const search *s, const tl_run *run, size_t line,
                                        uint32_t log, int64_t position)
{
    if (line == 0)
        return NULL;
    run -= line == run->start;
    const tl_segment *earlier = tl_record_find(&s->records[run->record], log, position - 1);
    return earlier && earlier->position < position ? earlier : NULL;
}

/* Takes in the lines before a match's first sample, if no more than `unsampled` lie between that
 * and the start of their run, a line that is stored, or else a jump in time. */
static void extend_back(const search *s, match *found, size_t unsampled)
{
    const tl_window *window = s->window;
    size_t line = found->start;
    size_t start = line;
    while (line - start <= unsampled && start > found->run->start && !s->plan->is_stored[start - 1])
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
static size_t first_agreeing(const search *s, const tl_run *run, size_t line,
                             const tl_segment *segment, size_t index)
{
    const bool *is_used = s->hours[run->record].is_used + segment->first_sample;
    for (; index > 0 && !is_used[index - 1] && !tl_segment_is_sparse(segment); index--) {
        size_t back =
            (size_t)(tl_sample_position(segment, index) - tl_sample_position(segment, index - 1));
        if (line < run->start + back || memchr(s->plan->is_stored + line - back, true, back) ||
            s->window->fingerprints[line - back] != tl_sample(segment, index - 1))
            break;
        line -= back;
    }
    return index;
}

/* The match in which `line` is the segment's sample `index`. */
static match match_at(search *s, const tl_run *run, size_t line, const tl_segment *segment,
                      size_t index)
{
    const bool *is_stored = s->plan->is_stored;
    int64_t offset = tl_sample_position(segment, index) - (int64_t)line;
    index = first_agreeing(s, run, line, segment, index);
    int64_t position = tl_sample_position(segment, index);
    line = (size_t)(position - offset);
    const tl_segment *earlier = segment_before(s, run, line, segment->log, position);
    match found = {.log = segment->log,
                   .offset = offset,
                   .odds = 1,
                   .start = line,
                   .run = run,
                   .is_blurred = earlier && tl_segment_is_sparse(earlier) && !is_stored[line - 1]};
    if (index > 0 && !tl_segment_is_sparse(segment)) {
        found.spacing = tl_segment_spacing(segment);
        extend_back(s, &found, (size_t)(position - tl_sample_position(segment, index - 1) - 1));
    }
    if (found.start > 0) {
        found.starts_badly =
            index > 0 || earlier || !neighbour_agrees(s->window, line - 1, segment->before);
        found.is_linked =
            !found.starts_badly && position == 0 && segment->before != 0 && is_stored[line - 1];
    }
    follow(s, &found, false);
    return found;
}

/* Looking up samples */

static uint32_t bucket_of(const hour_samples *hour, tl_fingerprint fingerprint)
{
    return (fingerprint ^ fingerprint >> 16) & hour->mask;
}

static bool build_table(hour_samples *hour, const tl_hour_record *record)
{
    for (hour->mask = 1; hour->mask < 2 * hour->unused;)
        hour->mask = 2 * hour->mask + 1;
    hour->buckets = calloc((size_t)hour->mask + 1, sizeof *hour->buckets);
    hour->links = calloc(record->sample_count, sizeof *hour->links);
    if (!hour->buckets || !hour->links)
        return false;

    /* Backwards, so that each bucket lists its samples in order. */
    for (size_t i = record->count; i-- > 0;) {
        const tl_segment *segment = &record->segments[i];
        for (size_t j = tl_segment_samples(segment); j-- > 0;) {
            uint32_t number = segment->first_sample + (uint32_t)j;
            uint32_t *bucket = &hour->buckets[bucket_of(hour, tl_sample(segment, j))];
            if (!hour->is_used[number]) {
                hour->links[number] = (struct link){*bucket, (uint32_t)i};
                *bucket = number + 1;
            }
        }
    }
    return true;
}

/* The unused samples that equal a line's fingerprint. Set the first two fields. */
typedef struct candidates {
    const tl_run *run;
    size_t line;
    size_t looked_at;
    uint32_t next;
    const tl_segment *segment;
    size_t index;
} candidates;

static bool next_candidate(search *s, candidates *list)
{
    const tl_hour_record *record = &s->records[list->run->record];
    hour_samples *hour = &s->hours[list->run->record];
    tl_fingerprint fingerprint = s->window->fingerprints[list->line];
    if (hour->unused == 0 || s->plan->failed)
        return false;
    if (!hour->buckets && !build_table(hour, record)) {
        s->plan->failed = true;
        return false;
    }
    if (list->looked_at == 0)
        list->next = hour->buckets[bucket_of(hour, fingerprint)];
    while (list->next != 0 && list->looked_at++ < CANDIDATES_MAX) {
        uint32_t number = list->next - 1;
        list->next = hour->links[number].next;
        list->segment = &record->segments[hour->links[number].segment];
        list->index = number - list->segment->first_sample;
        if (!hour->is_used[number] && tl_sample(list->segment, list->index) == fingerprint)
            return true;
    }
    return false;
}

/* Rejected matches */

static rejection *find_rejection(const search *s, uint32_t log)
{
    rejection *found = NULL;
    HASH_FIND(hh, s->rejections, &log, sizeof log, found);
    return found;
}

static void reject(search *s, const match *found)
{
    rejection *latest = find_rejection(s, found->log);
    if (latest) {
        latest->end = found->stored_end;
        return;
    }
    latest = malloc(sizeof *latest);
    if (latest) {
        *latest = (rejection){.log = found->log, .end = found->stored_end};
        HASH_ADD(hh, s->rejections, log, sizeof latest->log, latest);
    }
    if (!latest || !latest->hh.tbl) {
        free(latest);
        s->plan->failed = true;
    }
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

static bool is_contradicted(const search *s, const match *found)
{
    return found->starts_badly || found->end < s->window->count;
}

/* A log that is rotated in mid-second may end with the same lines as the next one starts with. */
static bool is_rotation(const tl_window *window, const match *found)
{
    bool starts_log = found->offset + (int64_t)found->start == 0;
    bool is_at_edge = found->start == 0 ? !starts_log && found->stored_end < window->count
                                        : starts_log && found->stored_end == window->count;
    return is_at_edge && found->odds < CONVINCING_ODDS &&
           !tl_window_time_changes(window, found->start + 1, found->stored_end) &&
           tl_window_doubles_request(window, found->confirmed - 1);
}

/* Hosts that have the same few requests share some varied lines by chance, but hardly just where
 * the time jumps. And one sample may be a monitor's request, whatever lines are around it. */
static bool is_by_chance(const tl_window *window, const match *found)
{
    bool is_at_jump = (found->start > 0 && tl_window_jumps_at(window, found->start)) ||
                      (found->end < window->count && tl_window_jumps_at(window, found->end));
    return found->odds < CONVINCING_ODDS && !(is_at_jump && found->samples > 1);
}

/* In a log with few requests and no order, several samples may agree by chance. */
static bool is_far_repeat(const tl_window *window, const match *found)
{
    bool is_unlikely = found->odds >= CONVINCING_ODDS || window->lines[found->start].is_join;
    return found->samples >= (is_unlikely ? 2 : MANY_SAMPLES) &&
           tl_window_looks_repeated(window, found->start, found->stored_end);
}

/* A small step back in time is no sign of a splice, since another host's log has late lines too.
 * One rare line is enough where it ends the input or is either end of the stored log. */
static bool is_believed(const search *s, const match *found)
{
    const tl_window *window = s->window;
    if (s->seeks_repeats)
        return is_far_repeat(window, found);
    if (found->is_linked)
        return true;
    if (!is_contradicted(s, found))
        return !is_rotation(window, found);
    if (found->starts_badly && !found->is_blurred && window->lines[found->start].is_join &&
        tl_window_is_spliced(window, found->start, found->stored_end))
        return true;
    bool starts_well = !found->starts_badly && found->start > 0;
    bool ends_well =
        found->stored_end == window->count ? window->is_last : found->stored_end < found->end;
    size_t rare_needed = starts_well || ends_well ? 1 : TL_RARE_REQUESTS;
    return (found->is_varied || found->rare_lines >= rare_needed) && !is_by_chance(window, found);
}

/* `found` is the longest match in its log. */
static void consider(search *s, const match *found, match *best)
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
    if (tl_window_may_wait(s->window, found->start, found->stored_end))
        s->plan->end = TL_MIN(s->plan->end, found->start);
    else if (s->seeks_repeats && found->samples >= MANY_SAMPLES)
        s->plan->doubtful += found->stored;
}

/* Half of a fingerprint is too little to look up, so a half-written line starts a match only where
 * a log starts, or where one that ended in it meets the start of a run. */
static void consider_open_lines(search *s, const tl_run *run, size_t line, match *best)
{
    const tl_hour_record *record = &s->records[run->record];
    bool is_open = tl_window_line_is_open(s->window, line);
    for (size_t i = 0; (is_open || line == run->start) && i < record->count; i++) {
        const tl_segment *segment = &record->segments[i];
        bool starts_log = is_open && segment->position == 0;
        size_t index = starts_log ? 0 : tl_segment_samples(segment) - 1;
        if ((starts_log || segment->is_open) &&
            !s->hours[run->record].is_used[segment->first_sample + index] &&
            tl_fingerprints_agree(tl_sample(segment, index), s->window->fingerprints[line], true)) {
            match found = match_at(s, run, line, segment, index);
            consider(s, &found, best);
        }
    }
}

/* The longest believable match that has this line. If there is none, it has no stored lines. */
static match best_match(search *s, const tl_run *run, size_t line)
{
    match best = {0};
    match longest = {0};
    size_t tries = 0;
    for (candidates list = {.run = run, .line = line}; next_candidate(s, &list);) {
        uint32_t log = list.segment->log;
        if (log != longest.log) {
            consider(s, &longest, &best);
            longest = (match){.log = log};
            tries = 0;
        }
        const rejection *rejected = find_rejection(s, log);
        if ((rejected && rejected->end > line) || tries++ >= TRIES_IN_LOG_MAX)
            continue;
        match found = match_at(s, run, line, list.segment, list.index);
        if (found.stored > longest.stored)
            longest = found;
    }
    consider(s, &longest, &best);
    consider_open_lines(s, run, line, &best);
    return best;
}

/* A client may repeat a line within a second, so a line that equals a sample need not be the one
 * that was sampled. Until a second sample agrees, the next lines may start a longer match. */
static match match_from(search *s, const tl_run *run, size_t line)
{
    size_t end = s->plan->end;
    match best = best_match(s, run, line);
    if (best.stored == 0)
        return best;
    size_t rivals_end = best.samples == 1 ? TL_MIN(line + best.spacing, tl_run_end(run)) : line;
    if (rivals_end > line + 1 && tl_window_may_wait(s->window, best.start, rivals_end)) {
        s->plan->end = TL_MIN(end, best.start);
        return (match){0};
    }
    for (size_t next = line + 1; next < rivals_end; next++) {
        match rival = best_match(s, run, next);
        best = rival.stored > best.stored && rival.start <= line ? rival : best;
    }
    s->plan->end = end;
    return best;
}

static tallis_status believe(search *s, match *found, tallis_error *error)
{
    follow(s, found, true);
    if (found->is_blurred)
        return tl_fail_overlap(
            s->window, found->start,
            "lines were added or left out, and so busy an hour or so shuffled a log does "
            "not show just where; import each log whole and by itself",
            error);
    int64_t base = s->window->base;
    tl_placement placement = {.log = found->log,
                              .is_certain = found->is_varied,
                              .offset = found->offset - base,
                              .from = base + (int64_t)found->start,
                              .to = base +
                                    (int64_t)(s->seeks_repeats ? found->stored_end : found->end)};
    s->has_seam |= is_contradicted(s, found);
    s->plan->has_parted |= found->has_parted;

    /* The next sample may show that the lines after the last one are another log's. */
    if (found->stored_end >= s->window->judged &&
        tl_window_may_wait(s->window, found->confirmed, s->window->count))
        s->plan->keep = TL_MIN(s->plan->keep, found->confirmed);
    if (s->seeks_repeats)
        s->plan->far_repeat = placement;
    else
        tl_plan_add(s->plan, placement);
    return TALLIS_OK;
}

static void drop_table(hour_samples *hour)
{
    free(hour->buckets);
    free(hour->links);
    hour->buckets = NULL;
    hour->links = NULL;
}

/* The lines that have left the window were placed for good, so the `latest` match goes on. */
static tallis_status find_matches(search *s, const tl_placement *latest, tallis_error *error)
{
    const tl_window *window = s->window;
    match found = {.log = latest->log,
                   .offset = latest->offset + window->base,
                   .run = window->runs,
                   .is_varied = true};
    if (latest->to > window->base && believe(s, &found, error) != TALLIS_OK)
        return TALLIS_INVALID;
    for (const tl_run *run = window->runs; run < window->runs + window->run_count; run++) {
        hour_samples *hour = &s->hours[run->record];
        for (size_t line = run->start;
             line < TL_MIN(tl_run_end(run), s->plan->end) && hour->unused > 0; line++) {
            if (s->plan->is_stored[line])
                continue;
            found = match_from(s, run, line);
            if (found.stored > 0 && believe(s, &found, error) != TALLIS_OK)
                return TALLIS_INVALID;
        }
        if (s->seeks_repeats && s->records[run->record].sample_count <= REBUILT_SAMPLES)
            drop_table(hour);
    }
    return TALLIS_OK;
}

/* Looks at the lines that equal a sample and yet are in no match. If they are most of the input's
 * other lines, or most of the site's, one is a copy of the other. */
static tallis_status check_scattered(search *s, size_t record_count, tallis_error *error)
{
    const tl_window *window = s->window;
    tl_plan *plan = s->plan;
    size_t unused = 0;
    for (size_t i = 0; i < record_count; i++)
        unused += s->hours[i].unused;

    tl_variety requests = {0};
    size_t unplaced = 0;
    size_t found = 0;
    size_t stood_for = 0;
    size_t first = 0;
    size_t last = 0;
    for (size_t i = 0; unused > 0 && i < window->run_count; i++) {
        const tl_run *run = &window->runs[i];
        for (size_t line = run->start; line < TL_MIN(tl_run_end(run), plan->end); line++) {
            candidates list = {.run = run, .line = line};
            unplaced += !plan->is_stored[line] && !run->is_expired;
            if (plan->is_stored[line] || !next_candidate(s, &list))
                continue;
            int64_t position = tl_sample_position(list.segment, list.index);
            set_used(&s->hours[run->record], list.segment, position, position + 1, true);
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
            s->window, first,
            "its new lines cannot be told, as one is a filtered or reordered copy of the other "
            "or two hosts have the same requests; import logs as they were written, filter them "
            "only with the host and exclude options, and log each such host's name",
            error);
    } else if (are_most || s->has_doubt) {
        plan->doubtful = TL_MIN(stood_for, unplaced);
    }
    return TALLIS_OK;
}

/* Sets whether the samples of the input's earlier lines are used, for those before line `end`. */
static void set_past_used(const tl_window *window, const tl_hour_record *record, int64_t end,
                          bool is_used, hour_samples *hour)
{
    const tl_segment *last = record->segments + record->count - 1;
    for (size_t i = 0; i < TL_MIN(window->past_count, (size_t)TL_PAST_PLACEMENTS); i++) {
        const tl_placement *past = &window->past[i];
        const tl_segment *segment = tl_record_find(record, past->log, past->offset + past->from);
        for (; segment && segment <= last && segment->log == past->log; segment++)
            set_used(hour, segment, past->offset + past->from, past->offset + TL_MIN(past->to, end),
                     is_used);
    }
}

/* The samples of the input's earlier lines are used up. */
static bool prepare_hour(const tl_window *window, const tl_hour_record *record, hour_samples *hour)
{
    if (record->count == 0)
        return true;
    hour->is_used = calloc(record->sample_count, sizeof *hour->is_used);
    if (!hour->is_used)
        return false;
    hour->unused = record->sample_count;
    set_past_used(window, record, INT64_MAX, true, hour);
    return true;
}

/* Searches again, among only the samples of lines that may be beyond the history's reach. */
static tallis_status find_far_repeats(search *s, size_t record_count, tallis_error *error)
{
    const tl_window *window = s->window;
    int64_t end = window->base + (int64_t)window->count - TL_REPEAT_REACH;
    for (size_t i = 0; i < record_count; i++) {
        hour_samples *hour = &s->hours[i];
        if (!hour->is_used)
            continue;
        drop_table(hour);
        memset(hour->is_used, true, s->records[i].sample_count);
        hour->unused = 0;
        set_past_used(window, &s->records[i], end, false, hour);
    }
    s->seeks_repeats = true;
    forget_rejections(s);
    return find_matches(s, &window->far_repeat, error);
}

tallis_status tl_overlap_find(const tl_window *window, const tl_hour_record *records, size_t count,
                              tl_plan *plan, tallis_error *error)
{
    search s = {.window = window,
                .records = records,
                .hours = calloc(count + 1, sizeof *s.hours),
                .plan = plan};
    plan->failed |= !s.hours;
    for (size_t i = 0; !plan->failed && i < count; i++)
        plan->failed = !prepare_hour(window, &records[i], &s.hours[i]);

    plan->is_stored[0] |= window->has_context;
    const tl_placement *latest = &window->past[(window->past_count - 1) % TL_PAST_PLACEMENTS];
    tallis_status status = plan->failed ? TALLIS_NO_RESOURCES : find_matches(&s, latest, error);
    if (status == TALLIS_OK)
        status = check_scattered(&s, count, error);
    if (status == TALLIS_OK)
        status = find_far_repeats(&s, count, error);
    for (size_t i = 0; s.hours && i < count; i++) {
        free(s.hours[i].is_used);
        drop_table(&s.hours[i]);
    }
    free(s.hours);
    forget_rejections(&s);
    return status;
}
