/* A HyperLogLog in memory. */
#ifndef TL_UV_SKETCH_H
#define TL_UV_SKETCH_H

#include <tallis/uv.h>

#include "features/uv/cell.h"

/* More registers than a sparse value on the server has room for in practice. */
enum {
    TL_SKETCH_LISTED = 2048
};

/* A zeroed sketch is empty. While few registers are used they are listed too, so that a small
 * sketch is sent and cleared without a pass over them all. */
struct tallis_uv_sketch {
    size_t used;
    uint16_t listed[TL_SKETCH_LISTED];
    uint8_t ranks[TL_REGISTERS];
};
typedef struct tallis_uv_sketch tl_sketch;

static inline void tl_sketch_add(tl_sketch *sketch, tl_cell cell)
{
    uint8_t rank = sketch->ranks[cell.index];
    if (cell.rank <= rank)
        return;
    sketch->ranks[cell.index] = cell.rank;
    if (rank == 0 && sketch->used++ < TL_SKETCH_LISTED)
        sketch->listed[sketch->used - 1] = cell.index;
}

static inline bool tl_sketch_is_listed(const tl_sketch *sketch)
{
    return sketch->used <= TL_SKETCH_LISTED;
}

void tl_sketch_merge(tl_sketch *into, const tl_sketch *from);

void tl_sketch_clear(tl_sketch *sketch);

/* What PFCOUNT gives for these registers. */
int64_t tl_sketch_count(const tl_sketch *sketch);

#endif
