/* The trail of a log: fingerprints by which it is known from its content alone.
 *
 * Only readable lines are part of it, and a *position* is a count of them. The *digest* at a
 * position covers every line up to it. Its high half leaves out what follows the time in the last
 * of those, so it is the same for a half-written line and for the whole one. A *mark* is a short
 * digest, kept for every early position and ever more thinly after that. All of these are stored.
 */
#ifndef TL_VISITS_TRAIL_H
#define TL_VISITS_TRAIL_H

#include "base/buffer.h"

enum {
    /* The most lines in the window, and so in one span. Marks are much closer together. */
    TL_WINDOW_LINES = 1 << 19,
    TL_MARK_SIZE = 4
};

typedef struct tl_point {
    int64_t position;
    uint64_t digest;
    bool open; /* the line had no end, and may yet grow */
} tl_point;

/* The *window* is the lines after `base`. Start with it zeroed. */
typedef struct tl_trail {
    uint64_t family; /* the same for all logs whose first lines have one client and time */
    uint64_t chain;
    tl_buffer marks;
    int64_t next_mark;
    bool open; /* of the last line */
    int64_t base;
    size_t count;                          /* of lines in the window */
    uint64_t digests[1 + TL_WINDOW_LINES]; /* from `base` on */
} tl_trail;

/* Adds a line to the window, which has room. */
void tl_trail_add(tl_trail *trail, tl_slice line, uint64_t client_hash, int64_t time_s);

/* Drops the window's first `count` lines. */
void tl_trail_advance(tl_trail *trail, size_t count);

static inline int64_t tl_trail_end(const tl_trail *trail)
{
    return trail->base + (int64_t)trail->count;
}

/* These take a position from the base to the end. */
tl_point tl_trail_point(const tl_trail *trail, int64_t position);
bool tl_trail_passes(const tl_trail *trail, tl_point point);
tl_slice tl_trail_marks(const tl_trail *trail, int64_t position);

/* Compares the trail with another log's marks, as far as `limit`, which is not past the end.
 * Returns the position of the last mark if they all agree, and otherwise -1. */
int64_t tl_trail_agrees(const tl_trail *trail, tl_slice marks, int64_t limit);

#endif
