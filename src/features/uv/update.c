#include "features/uv/update.h"

#include "engine/pack.h"
#include "features/uv/image.h"

enum {
    PACKED_STAND_IN = 1 + sizeof(tl_stand_in),

    /* For so few cells, PFADD creates a set as quickly as an image does. */
    FEW_CELLS = 16
};

void tl_update_start(tl_buffer *out, size_t count)
{
    tl_pack_bytes_header(out, 0);
    tl_pack_bytes_header(out, count * PACKED_STAND_IN);
}

void tl_update_cell(tl_buffer *out, tl_cell cell)
{
    const unsigned short_string = 0xa0;
    char packed[PACKED_STAND_IN] = {(char)(short_string | sizeof(tl_stand_in))};
    memcpy(packed + 1, tl_cell_stand_in(cell).id, sizeof(tl_stand_in));
    tl_buffer_append(out, packed, sizeof packed);
}

bool tl_update_pack(tl_buffer *out, const tl_sketch *sketch, bool may_exist)
{
    char image[TL_IMAGE_DENSE];
    size_t size = sketch->used > FEW_CELLS ? tl_image_write(sketch, image) : 0;
    bool merges = size == TL_IMAGE_DENSE || (size > 0 && !may_exist);
    size_t cells = merges ? 0 : sketch->used;

    tl_pack_bytes(out, (tl_slice){size > 0 ? image : "", size});
    tl_pack_bytes_header(out, cells * PACKED_STAND_IN);
    for (size_t i = 0; i < cells; i++)
        tl_update_cell(out, (tl_cell){sketch->listed[i], sketch->ranks[sketch->listed[i]]});
    return merges;
}
