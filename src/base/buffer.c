#include "base/buffer.h"

#include <stdlib.h>

enum {
    FIRST_CAPACITY = 128,
    KEPT_CAPACITY = 256 * 1024
};

bool tl_buffer_grow(tl_buffer *buffer, size_t extra)
{
    size_t capacity = TL_MAX(buffer->capacity * 2, (size_t)FIRST_CAPACITY);
    capacity = TL_MAX(capacity, buffer->size + extra + 1);
    char *data = extra < SIZE_MAX / 4 ? realloc(buffer->data, capacity) : NULL;
    if (!data) {
        buffer->failed = true;
        return false;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

char *tl_slice_copy(tl_slice slice)
{
    char *copy = malloc(slice.size + 1);
    if (copy)
        *(char *)mempcpy(copy, slice.data, slice.size) = '\0';
    return copy;
}

void tl_buffer_clear(tl_buffer *buffer)
{
    if (buffer->capacity > KEPT_CAPACITY)
        tl_buffer_free(buffer);
    buffer->size = 0;
    buffer->failed = false;
}

void tl_buffer_free(tl_buffer *buffer)
{
    free(buffer->data);
    *buffer = (tl_buffer){0};
}
