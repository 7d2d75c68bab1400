/* HyperLogLogs as the server stores them. */
#include "features/uv/image.h"
#include "fuzz/fuzz.h"

enum {
    LONGEST_GAP = 1 << 14
};

static bool read_image(tl_slice image)
{
    static tl_sketch sketch, again;
    static char written[TL_IMAGE_DENSE];
    tl_sketch_clear(&sketch);
    if (!tl_image_read(&sketch, image))
        return false;
    expect(tl_sketch_count(&sketch) >= 0);
    tl_sketch_clear(&again);
    expect(tl_image_read(&again, (tl_slice){written, tl_image_write(&sketch, written)}));
    expect(memcmp(sketch.ranks, again.ranks, sizeof sketch.ranks) == 0);
    return true;
}

/* The registers that the runs of a sparse image cover. */
static size_t covered(tl_slice runs)
{
    size_t count = 0;
    for (size_t i = 0; i < runs.size; i++) {
        unsigned code = (unsigned char)runs.data[i];
        if (code >> 6 == 1 && ++i < runs.size)
            count += ((code & 63) << 8 | (unsigned char)runs.data[i]) + 1;
        else
            count += (code & (code >> 7 ? 3 : 63)) + 1;
    }
    return count;
}

/* An image must have exactly so many registers, so the input is also tried filled up to that. */
static void fuzz(tl_slice input)
{
    static char image[TL_IMAGE_DENSE] = "HYLL";
    char *body = image + TL_IMAGE_HEADER;
    if (read_image(input) || input.size == 0 || input.size > TL_IMAGE_SPARSE_MAX)
        return;
    image[4] = (char)(input.size % 8 != 0);
    if (!image[4]) {
        for (size_t i = 0; i < TL_IMAGE_DENSE - TL_IMAGE_HEADER; i++)
            body[i] = input.data[i % input.size];
        read_image((tl_slice){image, sizeof image});
        return;
    }
    size_t gap = (TL_REGISTERS - covered(input) - 1) % LONGEST_GAP;
    memcpy(body, input.data, input.size);
    body[input.size] = (char)(0x40 | gap >> 8);
    body[input.size + 1] = (char)gap;
    read_image((tl_slice){image, TL_IMAGE_HEADER + input.size + 2});
}
