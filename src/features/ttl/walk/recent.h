/* The keys that a scan has met lately: at least the last few thousand, unless they are very long.
 *
 * SCAN repeats keys when the server's table shrinks, and then only those of the one bucket that its
 * cursor has partly passed. These are the latest that it gave, so a window catches them.
 */
#ifndef TL_TTL_RECENT_H
#define TL_TTL_RECENT_H

#include "base/buffer.h"

enum {
    TL_RECENT_PLACES = 8192
};

typedef struct tl_recent_key {
    uint32_t hash;
    uint32_t size; /* plus 1, so that 0 marks a free place */
    size_t offset;
} tl_recent_key;

typedef struct tl_recent_half {
    tl_recent_key places[TL_RECENT_PLACES];
    size_t count;
    tl_buffer bytes;
} tl_recent_half;

/* Starts zeroed. When the newer half is full, the older is emptied and takes its place. */
typedef struct tl_recent {
    tl_recent_half halves[2];
    size_t newer;
} tl_recent;

bool tl_recent_has(const tl_recent *recent, tl_slice key);

/* Returns false if there is no memory. */
bool tl_recent_add(tl_recent *recent, tl_slice key);

void tl_recent_free(tl_recent *recent);

#endif
