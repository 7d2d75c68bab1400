/* Images: HyperLogLogs as the server stores them in a string. */
#ifndef TL_UV_IMAGE_H
#define TL_UV_IMAGE_H

#include "features/uv/sketch.h"

enum {
    TL_IMAGE_HEADER = 16,
    TL_IMAGE_SPARSE_MAX = 3000, /* the size past which a stock server turns a set dense */
    TL_IMAGE_DENSE = TL_IMAGE_HEADER + TL_REGISTERS * 6 / 8
};

/* Writes the sketch to `image`, sparse if the server would keep it so, and returns the size. */
size_t tl_image_write(const tl_sketch *sketch, char image[TL_IMAGE_DENSE]);

/* Adds an image's registers to the sketch. Returns false if it is not a sound image, and the sketch
 * may then have some of them. */
bool tl_image_read(tl_sketch *sketch, tl_slice image);

#endif
