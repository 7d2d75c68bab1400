/* Where the prefixes of a key's name end. */
#ifndef TL_TTL_SEGMENT_H
#define TL_TTL_SEGMENT_H

#include "base/bytes.h"

enum {
    TL_SEGMENT_MAX = 64 /* bytes, with its separator */
};

/* The end of the segment that starts at `start`, past its separator. 0 if there is no such segment,
 * or if it looks like the id of one thing, such as a number or a UUID. */
size_t tl_segment_end(tl_slice name, size_t start);

#endif
