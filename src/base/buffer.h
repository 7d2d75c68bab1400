/* A growing run of bytes. A failed allocation is remembered, so a writer appends freely and checks
 * `failed` once. A zeroed buffer is empty and ready. */
#ifndef TL_BASE_BUFFER_H
#define TL_BASE_BUFFER_H

#include "base/bytes.h"

typedef struct tl_buffer {
    char *data;
    size_t size;
    size_t capacity;
    bool failed;
} tl_buffer;

bool tl_buffer_grow(tl_buffer *buffer, size_t extra);

/* Room for `extra` bytes at the end, or NULL. The caller adds what it wrote to `size`. */
static inline char *tl_buffer_reserve(tl_buffer *buffer, size_t extra)
{
    if (buffer->capacity - buffer->size <= extra && !tl_buffer_grow(buffer, extra))
        return NULL;
    return buffer->data + buffer->size;
}

static inline void tl_buffer_append(tl_buffer *buffer, const void *data, size_t size)
{
    char *end = tl_buffer_reserve(buffer, size);
    if (end && size > 0) {
        memcpy(end, data, size);
        buffer->size += size;
    }
}

static inline void tl_buffer_put(tl_buffer *buffer, tl_slice slice)
{
    tl_buffer_append(buffer, slice.data, slice.size);
}

static inline tl_slice tl_buffer_slice(const tl_buffer *buffer)
{
    return (tl_slice){buffer->data ? buffer->data : "", buffer->size};
}

/* The bytes and a NUL, yours to free(). NULL if there is no memory. */
char *tl_slice_copy(tl_slice slice);

/* Empties the buffer and forgets a failure. It keeps its memory unless that is large. */
void tl_buffer_clear(tl_buffer *buffer);

void tl_buffer_free(tl_buffer *buffer);

#endif
