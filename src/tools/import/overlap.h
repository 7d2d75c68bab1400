/* The parts of the search for lines that a site has already counted (overlap.c). */
#ifndef TL_IMPORT_OVERLAP_H
#define TL_IMPORT_OVERLAP_H

#include "tools/import/import.h"

/* The samples that a line may equal (samples.c) */

/* An hour's samples. Each stands for one line of the input at most, so that a log which repeats
 * itself is counted in full. The hash table is built when it is first needed. */
typedef struct tl_hour_samples {
    bool *is_used;
    size_t unused;
    uint32_t *buckets; /* each is 1 + the number of a sample, or 0 */
    uint32_t mask;
    struct tl_sample_link {
        uint32_t next;
        uint32_t segment;
    } * links;
} tl_hour_samples;

/* A window beside what the site has of its hours. */
typedef struct tl_comparison {
    const tl_window *window;
    const tl_hour_record *records;
    tl_hour_samples *hours; /* one for each record */
    size_t hour_count;
    tl_plan *plan;
} tl_comparison;

/* Makes the hours, with the samples of the input's earlier lines used up. A lack of memory fails
 * the plan, here and below. Free the samples in any case. */
void tl_samples_prepare(tl_comparison *c);

/* Uses up all samples but those of the input's own lines before line number `end`. */
void tl_samples_keep_past(const tl_comparison *c, int64_t end);

/* Marks the segment's samples from position `from` to just before `to`. */
void tl_samples_set_used(tl_hour_samples *hour, const tl_segment *segment, int64_t from, int64_t to,
                         bool is_used);

/* The unused samples that equal a line's fingerprint. Set the first two fields. */
typedef struct tl_candidates {
    const tl_run *run;
    size_t line;
    size_t looked_at;
    uint32_t next;
    const tl_segment *segment;
    size_t index;
} tl_candidates;

/* Sets the last two fields to the next such sample, if there is one. */
bool tl_candidates_next(const tl_comparison *c, tl_candidates *list);

void tl_samples_drop_table(tl_hour_samples *hour);

void tl_samples_free(tl_comparison *c);

/* Matches (match.c) */

/* Odds against a chance agreement of samples that are high enough to rule it out. */
#define TL_CONVINCING_ODDS 0x1p32

/* A *match* supposes that the input, at some offset, is a stored log. It runs on until the two
 * contradict each other. Where the log has no segment they cannot, and the input's lines there are
 * new lines of that log. Lines are numbered within the window here. */
typedef struct tl_match {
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
} tl_match;

/* The match in which `line` is the segment's sample `index`. */
tl_match tl_match_at(const tl_comparison *c, const tl_run *run, size_t line,
                     const tl_segment *segment, size_t index);

/* Follows a match from its start to its end. With `claim`, its lines are taken as stored. */
void tl_match_follow(const tl_comparison *c, tl_match *found, bool claim);

#endif
