/* Ops that read one set. */
#ifndef TL_UV_READ_H
#define TL_UV_READ_H

#include "engine/kinds.h"
#include "features/uv/sketch.h"

/* Asks the server for a set's count, which is the op's value. */
extern const tl_kind tl_uv_count_kind;

/* Adds a set's registers to a sketch in memory, which lets a union span the slots of a Cluster. */
typedef struct tl_uv_fetch {
    tl_op op;
    tl_sketch *into;
} tl_uv_fetch;

extern const tl_kind tl_uv_fetch_kind;

/* Adds the reply to a GET of the set at `key` to the sketch, or fails the op. */
void tl_uv_take_reply(tl_op *op, tl_slice key, const tl_reply *reply, tl_sketch *sketch);

#endif
