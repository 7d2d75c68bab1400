/* Updates: what uv_update.lua needs to raise the registers of a set on the server.
 *
 * An update is two packed strings, either of which may be empty: an image, which becomes the set if
 * there is none, and packed stand-in ids for PFADD. With no ids, the image is merged in.
 */
#ifndef TL_UV_UPDATE_H
#define TL_UV_UPDATE_H

#include "base/buffer.h"
#include "features/uv/sketch.h"

/* The most cells that ops combine into one update. Each walks a sparse set on the server. */
enum {
    TL_UPDATE_CELLS_MAX = 512
};

/* Starts an update of `count` cells, for each of which the caller calls tl_update_cell(). */
void tl_update_start(tl_buffer *out, size_t count);
void tl_update_cell(tl_buffer *out, tl_cell cell);

/* Packs a whole update. Returns whether it may be merged in, which takes a scratch key. Without
 * `may_exist` the update is shorter, and is slower if the set does exist. */
bool tl_update_pack(tl_buffer *out, const tl_sketch *sketch, bool may_exist);

#endif
