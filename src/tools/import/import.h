/* Counting each line of a log once, however the log arrives.
 *
 * For each hour, a site stores *segments*. A segment is some consecutive lines of one log: the
 * log's random id, the lines' positions in that log, and their fingerprints. Views and segments are
 * written in one step, and only if the hour's segments are still as they were read.
 *
 * An import digests its input (chunk.h) and gathers the lines in a *window* (import.c), where those
 * that the input has had before are marked (repeats.c). It then reads the segments of their hours
 * (store.c), finds which lines those have (overlap.c), gives the others their positions (plan.c),
 * and writes them. It remembers nothing of the site in between, so after a failure or a race it
 * starts that again.
 *
 * A flush may end the window at any line. So whatever later lines could show to be wrong is left in
 * the window until they have come.
 */
#ifndef TL_IMPORT_IMPORT_H
#define TL_IMPORT_IMPORT_H

#include <stdlib.h>

#include "base/calendar.h"
#include "features/uv/sketch.h"
#include "runtime/handle.h"
#include "tools/import/chunk.h"

/* Segments (segment.c) */

static inline bool tl_fingerprints_agree(tl_fingerprint one, tl_fingerprint other, bool is_open)
{
    return ((one ^ other) & (is_open ? htole32(0xffff0000) : UINT32_MAX)) == 0;
}

/* A segment's *samples* are the fingerprints of its first and last lines, and of those whose
 * position is a multiple of 2^shift. Outside a busy hour the shift is 0, so every line has one.
 *
 * A log in no order would need a segment for each line. So a *sparse* segment spans lines of other
 * hours too, and stands for those of its own. Only its first and last lines are samples. */
typedef struct tl_segment {
    uint32_t log;
    uint32_t count; /* of the positions that it spans */
    uint32_t lines; /* the same, unless it is sparse */
    int64_t position;
    tl_fingerprint before; /* of the log's lines on either side, or 0 where none is known */
    tl_fingerprint after;
    const char *samples;
    uint32_t first_sample; /* its number among all the hour's */
    uint8_t shift;
    bool is_open; /* its last line had no line end */
} tl_segment;

enum {
    TL_SPARSE_SHIFT = 56 /* no position is so large */
};

static inline bool tl_segment_is_sparse(const tl_segment *segment)
{
    return segment->shift == TL_SPARSE_SHIFT;
}

/* How many lines each of its samples stands for. */
static inline size_t tl_segment_spacing(const tl_segment *segment)
{
    return tl_segment_is_sparse(segment) ? segment->lines / 2 : (size_t)1 << segment->shift;
}

static inline int64_t tl_segment_end(const tl_segment *segment)
{
    return segment->position + segment->count;
}

static inline size_t tl_segment_samples(const tl_segment *segment)
{
    if (segment->count <= 2)
        return segment->count;
    return 2 + (size_t)(((tl_segment_end(segment) - 2) >> segment->shift) -
                        (segment->position >> segment->shift));
}

static inline int64_t tl_sample_position(const tl_segment *segment, size_t index)
{
    int64_t multiple = ((segment->position >> segment->shift) + (int64_t)index) << segment->shift;
    return index == 0 ? segment->position : TL_MIN(multiple, tl_segment_end(segment) - 1);
}

/* The index of the first sample at or after a position, or else the number of samples. */
static inline size_t tl_sample_from(const tl_segment *segment, int64_t position)
{
    if (position <= segment->position)
        return 0;
    if (position >= tl_segment_end(segment))
        return tl_segment_samples(segment);
    return 1 + (size_t)(((position - 1) >> segment->shift) - (segment->position >> segment->shift));
}

static inline tl_fingerprint tl_sample(const tl_segment *segment, size_t index)
{
    tl_fingerprint sample;
    memcpy(&sample, segment->samples + index * sizeof sample, sizeof sample);
    return sample;
}

/* What a site stores of one hour's lines. Start with it zeroed. */
typedef struct tl_hour_record {
    int64_t order; /* of the hour */
    tl_buffer stored;
    tl_segment *segments; /* by log and position; they point into `stored` */
    size_t count;
    size_t sample_count;
    bool is_changed;
} tl_hour_record;

enum {
    TL_RECORD_VERSION_SIZE = 8 /* a record starts with a number that each write raises */
};

/* Empty if nothing is stored. */
static inline tl_slice tl_record_version(const tl_hour_record *record)
{
    tl_slice stored = tl_buffer_slice(&record->stored);
    return (tl_slice){stored.data, TL_MIN(stored.size, (size_t)TL_RECORD_VERSION_SIZE)};
}

/* Lists the segments in record->stored, which keeps only the version and their samples. Gives
 * TALLIS_WRONG_TYPE if they are damaged. */
tallis_status tl_record_parse(tl_hour_record *record);

/* The log's first segment that ends after `position`, or NULL. */
tl_segment *tl_record_find(const tl_hour_record *record, uint32_t log, int64_t position);

/* Where segments may become sparse: the positions of a log that are all counted, and how many
 * segments an hour may have before they do. */
typedef struct tl_thinning {
    uint32_t log;
    int64_t from;
    int64_t to;
    size_t segments_max;
} tl_thinning;

/* Writes the record's next version, with `added` among its segments. */
void tl_record_encode(const tl_hour_record *record, const tl_segment *added, size_t count,
                      const tl_thinning *thinning, tl_buffer *out);

void tl_record_free(tl_hour_record *record);

/* The window (window.c) */

enum {
    TL_BATCH_LINES = 1 << 16,    /* so many are written while as many more are read */
    TL_HELD_LINES_MAX = 1 << 16, /* the most that may wait for later lines to place them */
    TL_WINDOW_LINES = 2 * TL_BATCH_LINES + TL_HELD_LINES_MAX + 2,
    TL_PAST_PLACEMENTS = 256,
    TL_RECENT_REQUESTS = 1 << 11, /* are remembered, so one that seems new is about so rare */

    /* A repeat of lines that are further back than this is found only by the site's samples. */
    TL_REPEAT_REACH = 1 << 17,
    TL_HISTORY_LINES = 2 * TL_REPEAT_REACH,
    TL_HISTORY_BUCKETS = 1 << 17,

    /* Times that differ by more than this are not neighbours in a log as a server wrote it. */
    TL_TIME_JUMP_S = 120
};

/* What the window keeps of a line besides its fingerprint. */
typedef struct tl_line_summary {
    tl_cell visitor;
    uint8_t request;       /* a hash of all but the time */
    int8_t step_s;         /* from the line before, as far as that fits; -1 for a fraction back */
    uint8_t gap;           /* lines since its request last came, as far as that fits */
    unsigned copies : 2;   /* a sum of tl_request_copies */
    bool is_counted : 1;   /* by release 0.2.0, so it lacks only its fingerprint */
    bool goes_on : 1;      /* from a known line, with no break in time; see unsampled.c */
    bool is_repeat : 1;    /* of an earlier line of the input */
    bool is_join : 1;      /* the time jumps back, after lines that were in order */
    bool has_fraction : 1; /* of a second, or the line before has */
} tl_line_summary;

/* Whether the input has a line's request again, as it has a monitor's. */
enum tl_request_copies {
    TL_HAS_COPY = 1,
    TL_RECURS = 2 /* at another time */
};

/* Neighbouring lines in one hour. */
typedef struct tl_run {
    int64_t order;
    uint32_t start;
    uint32_t count;
    uint32_t record; /* its index among those that were read */
    bool is_expired;
    bool is_live; /* a server may be writing such lines now */
} tl_run;

static inline size_t tl_run_end(const tl_run *run)
{
    return (size_t)run->start + run->count;
}

/* The input's lines `from` to just before `to`, counted from its start, are lines of this log. */
typedef struct tl_placement {
    uint32_t log;
    bool is_certain; /* the lines are too varied to be another log's by coincidence */
    int64_t offset;  /* from a line's number to its position */
    int64_t from;
    int64_t to;
} tl_placement;

/* The fingerprints of the input's latest lines, as a hash table with chains. Lines are given by the
 * low bits of their numbers. */
typedef struct tl_history {
    int64_t count; /* of the lines that it has been given */
    uint32_t buckets[TL_HISTORY_BUCKETS];
    struct tl_history_line {
        tl_fingerprint fingerprint;
        uint32_t previous; /* in its bucket */
    } lines[TL_HISTORY_LINES];
    int8_t steps_s[TL_HISTORY_LINES];
} tl_history;

/* The input's lines from this number on are a copy of those `distance` before them. */
typedef struct tl_repeat {
    int64_t from;
    uint32_t distance;
} tl_repeat;

/* Start with it zeroed. Once any line has left it, its first line is one that is already counted,
 * which stays to show what the second follows. */
typedef struct tl_window {
    int64_t base; /* the number of its first line */
    bool has_context;
    bool context_is_new; /* this import counted it */
    bool has_parted;     /* as in a plan */
    bool is_last;        /* the input has ended */
    bool is_open;        /* and had no last line end */
    size_t count;
    size_t run_count;
    size_t judged;           /* lines that are known to be repeats or not */
    uint64_t coincidences;   /* echoes that were not repeats; see repeats.c */
    uint64_t doubtful;       /* lines that were taken as new, but may be a copy */
    tl_repeat repeat;        /* the latest */
    tl_placement far_repeat; /* the latest that is beyond the history's reach */
    int64_t time_changed_at; /* the number of the latest line at which it did */
    tl_history history;
    size_t past_count; /* placements of lines that have left; `past` is a ring of the latest */
    tl_placement past[TL_PAST_PLACEMENTS];
    tl_fingerprint fingerprints[TL_WINDOW_LINES];
    tl_line_summary lines[TL_WINDOW_LINES];
    tl_cell old_visitors[TL_WINDOW_LINES]; /* as release 0.2.0 read them; rank 0 if it did not */
    tl_run runs[TL_WINDOW_LINES];
} tl_window;

static inline bool tl_window_line_is_open(const tl_window *window, size_t line)
{
    return window->is_open && line + 1 == window->count;
}

static inline bool tl_window_jumps_at(const tl_window *window, size_t line)
{
    return abs(window->lines[line].step_s) > TL_TIME_JUMP_S;
}

/* Whether lines that reach the window's end can wait for those that are still to come. */
static inline bool tl_window_may_wait(const tl_window *window, size_t start, size_t end)
{
    return end >= window->count && !window->is_last && window->count - start <= TL_HELD_LINES_MAX;
}

/* A rough count of different requests. Start with it zeroed. */
typedef struct tl_variety {
    bool seen[UINT8_MAX + 1];
    size_t count;
    size_t rare; /* lines whose request the input has only once */
} tl_variety;

enum {
    TL_VARIED_REQUESTS = 6, /* different ones, in lines that two logs do not share by chance */
    TL_RARE_REQUESTS = 2    /* the same for requests that the input does not repeat */
};

/* In these, `start` is the first of some lines and `end` is after the last. */

/* Stops once the requests are varied. */
void tl_variety_add(tl_variety *requests, const tl_window *window, size_t start, size_t end);

bool tl_window_is_varied(const tl_window *window, size_t start, size_t end);

/* Whether the lines are too distinctive for two logs to share them. Those of two hosts often do
 * share a monitor's requests, to the second. */
bool tl_window_is_distinctive(const tl_window *window, size_t start, size_t end);

/* Whether any of the lines has another time than the line before it. */
bool tl_window_time_changes(const tl_window *window, size_t start, size_t end);

/* Whether the lines around this one show that its request can come twice at one time. */
bool tl_window_doubles_request(const tl_window *window, size_t line);

/* Whether lines that have been seen before were spliced into the input, to judge by its times. */
bool tl_window_is_spliced(const tl_window *window, size_t start, size_t end);

const tl_run *tl_window_run(const tl_window *window, size_t line);

/* Refuses the input because of the hour of this line. */
tallis_status tl_fail_overlap(const tl_window *window, size_t line, const char *problem,
                              tallis_error *error);

/* Drops the window's first lines. */
void tl_window_drop(tl_window *window, size_t count);

/* Where the window's lines belong (plan.c) */

/* Start with it zeroed. */
typedef struct tl_plan {
    size_t end;               /* lines from here on cannot be placed until more have come */
    size_t keep;              /* and those from here on may yet turn out to be another log's */
    tl_placement *placements; /* in order; a line belongs to the last that starts by it */
    size_t count;
    tl_buffer storage;       /* of those */
    tl_placement far_repeat; /* the last */
    bool *is_stored; /* for each line; one that repeats an earlier part of the input is too */
    size_t doubtful; /* as in the window */
    bool has_parted; /* the input has left a stored log between two of its samples */
    bool failed;     /* for lack of memory */
} tl_plan;

/* `records` are those of the window's runs. Refuses lines that overlap them and cannot be placed.
 * Free the plan even after a failure. */
tallis_status tl_plan_make(const tl_window *window, const tl_hour_record *records, size_t count,
                           tl_plan *plan, tallis_error *error);

static inline void tl_plan_add(tl_plan *plan, tl_placement placement)
{
    tl_buffer_append(&plan->storage, &placement, sizeof placement);
    plan->placements = (void *)plan->storage.data;
    plan->count = plan->storage.size / sizeof placement;
    plan->failed |= plan->storage.failed;
}

/* Has the lines from this one on wait for the next plan. */
static inline void tl_plan_defer(tl_plan *plan, size_t line)
{
    plan->end = TL_MIN(plan->end, line);
    plan->keep = TL_MIN(plan->keep, line);
}

void tl_plan_free(tl_plan *plan);

/* Where the segments of `hours` hours may become sparse, once the plan is carried out. */
tl_thinning tl_plan_thinning(const tl_plan *plan, const tl_window *window, size_t hours);

/* Drops the lines that are done with, once the plan has been carried out. */
void tl_plan_advance(const tl_plan *plan, tl_window *window);

/* Marks the lines that the records have, and adds the placements of their logs (overlap.c). */
tallis_status tl_overlap_find(const tl_window *window, const tl_hour_record *records, size_t count,
                              tl_plan *plan, tallis_error *error);

/* Judges the window's new lines, as far as it can before more have come (repeats.c). */
void tl_repeats_mark(tl_window *window);

/* Whether lines that equal earlier lines of the input have the shape of a copy. */
bool tl_window_looks_repeated(const tl_window *window, size_t start, size_t end);

/* The site (store.c). These block, and are called without the client's mutex. */

typedef struct tl_store {
    tl_handle handle;
    tl_buffer key; /* PREFIX SITE */
    tl_site site;
    tl_hour_record *records; /* in order of time */
    size_t record_count;
    tl_sketch sketch; /* these three are empty between uses */
    tl_sketch day_sketch;
    tl_buffer scratch;

    /* Under the client's mutex while requests are in flight. */
    size_t in_flight;
    bool was_overtaken; /* another import wrote to an hour first */
    tallis_error failure;
    uint64_t counted;
    uint64_t expired;
} tl_store;

/* Makes an op on the site. */
void *tl_store_op(const tl_store *store, const tl_kind *kind, tallis_status *status,
                  tallis_error *error);

/* Gets the site's settings, creating it if need be. */
tallis_status tl_store_open(tl_store *store, const tl_requested_settings *requested,
                            tallis_error *error);

/* Reads the records of the window's hours, and tells each run which is its own. */
tallis_status tl_store_read(tl_store *store, tl_window *window, tallis_error *error);

/* Starts to write the lines that the plan found to be new. Call tl_store_await() in any case. */
tallis_status tl_store_write(tl_store *store, const tl_window *window, const tl_plan *plan,
                             tallis_error *error);

/* Waits for the writes. TALLIS_CONFLICT means that the window must be placed again. */
tallis_status tl_store_await(tl_store *store, tallis_error *error);

void tl_store_drop_records(tl_store *store);

/* The logs that release 0.2.0 counted (old_logs.c) */

typedef struct tl_old_logs tl_old_logs;

/* Sets *logs to NULL if the site has none. */
tallis_status tl_old_logs_open(tl_store *store, tl_old_logs **logs, tallis_error *error);

/* Takes each line of the input before the window does. Release 0.2.0 counted the line if the order
 * of its hour is below *limit. This may correct what it said of the window's earlier lines. After a
 * failure of the server, the same line may be given again. */
tallis_status tl_old_logs_take(tl_old_logs *logs, tl_slice text, tl_window *window, int64_t *limit,
                               tallis_error *error);

/* The first of the window's lines that may yet turn out not to be that release's, or their count.
 */
size_t tl_old_logs_first_doubtful(const tl_old_logs *logs, const tl_window *window);

/* Whether lines that all come after this time may be kept from tl_old_logs_take(). */
bool tl_old_logs_end_before(const tl_old_logs *logs, int64_t time_s);

void tl_old_logs_free(tl_old_logs *logs); /* accepts NULL */

/* Refuses lines that the plan takes as new, if they may have been counted without fingerprints, or
 * has the plan wait for more (unsampled.c). After a refusal the plan has only lines that are
 * counted already, and is still worth carrying out. TALLIS_CONFLICT means that the window must be
 * placed again. */
tallis_status tl_unsampled_check(tl_store *store, const tl_old_logs *old_logs, tl_window *window,
                                 tl_plan *plan, tallis_error *error);

/* The import (import.c). Unlike the public calls, these do not look at the cancel token before they
 * start. */

/* Told of a failure of the server. It returns true, after a pause, to have the step tried again. */
typedef bool tl_outage_fn(void *context, const tallis_error *failure);

struct tallis_visits_import {
    tl_store store; /* which is the handle */
    tl_requested_settings requested;
    char *host;
    tl_outage_fn *on_outage; /* may be NULL */
    void *context;
    tallis_error failure; /* what every later call gives, once its status is set */

    tallis_visits_totals totals;
    uint64_t examined;
    uint64_t ignored_forwarded; /* among those */
    char first_line[TL_SHOWN_LINE_MAX + 1];
    bool lacks_host;      /* the first unreadable line had all else */
    uint64_t lines_ended; /* as an editor would count them */

    bool has_looked_for_old_logs;
    tl_old_logs *old_logs;
    int64_t local_quarter; /* the latest time with no offset, and the offset that it has */
    int64_t local_offset_s;
    int64_t first_time_s;
    int64_t latest_time_s;
    uint32_t latest_micros;
    uint64_t ordered_from; /* the first line that is well past the latest jump back in time */
    tl_hour_span hour;     /* of the window's last run */

    size_t unplaced; /* lines since the latest plan */
    bool is_writing; /* the latest plan's writes are in flight */
    bool has_deferred_lines;
    tl_plan plan;

    struct recent_request {
        uint32_t hash;
        uint32_t line;   /* the low bits of its number */
        uint32_t time_s; /* and of the time when it first came */
    } recent[TL_RECENT_REQUESTS];

    tl_chunk_rules rules;
    tl_held_line rest; /* after the latest line end */
    tl_chunk chunk;
    tl_log_reader reader;
    tl_window window;
};

/* Takes the log's next lines, if it can do without their text. */
bool tl_import_can_take(const tallis_visits_import *import, const tl_chunk *chunk);
tallis_status tl_import_take(tallis_visits_import *import, const tl_chunk *chunk,
                             tallis_error *error);

tallis_status tl_import_write(tallis_visits_import *import, tl_slice text, tallis_error *error);
tallis_status tl_import_flush(tallis_visits_import *import, tallis_error *error);
tallis_status tl_import_finish(tallis_visits_import *import, tallis_error *error);

/* Refuses the log if it has had at least this many unreadable lines, and no other. */
tallis_status tl_import_check_format(const tallis_visits_import *import, uint64_t unreadable,
                                     tallis_error *error);

/* Finds whether the site has counted any of the lines so far, and counts none itself. Also gives
 * the time of the first line. */
tallis_status tl_import_probe(tallis_visits_import *import, bool *is_known, int64_t *start_s,
                              tallis_error *error);

/* Refuses to go on once the thread's cancel token has fired or the client is closing. */
tallis_status tl_import_check_cancel(const tallis_client *client, tallis_error *error);

#endif
