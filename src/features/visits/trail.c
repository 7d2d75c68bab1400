#include "features/visits/trail.h"

#include "features/uv/cell.h"

/* Each doubling of the position has this many marks, until they are GAP_MAX apart. */
enum {
    MARKS_PER_DOUBLING = 512,
    GAP_MAX = 1 << 15
};

#define HIGH_HALF UINT64_C(0xffffffff00000000)

/* The distance from a mark at `position` to the next. */
static int64_t gap_after(int64_t position)
{
    int64_t gap = 1;
    while (gap < GAP_MAX && position >= 2 * gap * MARKS_PER_DOUBLING)
        gap *= 2;
    return gap;
}

/* The number of marks up to and including `position`. */
static size_t marks_until(int64_t position)
{
    int64_t gap = gap_after(position);
    int doublings = __builtin_ctzll((uint64_t)gap);
    return (size_t)((int64_t)doublings * MARKS_PER_DOUBLING + position / gap);
}

static inline uint64_t mix(uint64_t state, uint64_t word)
{
    state = (state ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return state ^ state >> 32;
}

/* Four lanes, so that the multiplications overlap. This is most of an import's work. */
static uint64_t hash_line(tl_slice line)
{
    uint64_t first = line.size;
    uint64_t second = 1;
    uint64_t third = 2;
    uint64_t fourth = 3;
    if (line.size < 32)
        return tl_id_hash(line);
    const char *last = line.data + line.size - 32;
    for (const char *at = line.data;; at = TL_MIN(at + 32, last)) {
        first = mix(first, tl_load_le64(at));
        second = mix(second, tl_load_le64(at + 8));
        third = mix(third, tl_load_le64(at + 16));
        fourth = mix(fourth, tl_load_le64(at + 24));
        if (at == last)
            return mix(mix(mix(mix(first, 0), second), third), fourth);
    }
}

void tl_trail_add(tl_trail *trail, tl_slice line, uint64_t client_hash, int64_t time_s)
{
    uint64_t head = mix(mix(trail->chain, client_hash), (uint64_t)time_s);
    trail->chain = mix(head, hash_line(line));
    uint64_t digest = (head & HIGH_HALF) | (trail->chain & ~HIGH_HALF);
    trail->digests[++trail->count] = digest;

    int64_t position = tl_trail_end(trail);
    if (position < trail->next_mark)
        return;
    if (position == 1)
        trail->family = head;
    const uint8_t mark[TL_MARK_SIZE] = {(uint8_t)(digest >> 56), (uint8_t)(digest >> 48),
                                        (uint8_t)(digest >> 24), (uint8_t)(digest >> 16)};
    tl_buffer_append(&trail->marks, mark, sizeof mark);
    trail->next_mark = position + gap_after(position);
}

void tl_trail_advance(tl_trail *trail, size_t count)
{
    trail->base += (int64_t)count;
    trail->count -= count;
    memmove(trail->digests, trail->digests + count, (1 + trail->count) * sizeof *trail->digests);
}

tl_point tl_trail_point(const tl_trail *trail, int64_t position)
{
    return (tl_point){.position = position,
                      .digest = trail->digests[position - trail->base],
                      .open = trail->open && position == tl_trail_end(trail)};
}

bool tl_trail_passes(const tl_trail *trail, tl_point point)
{
    tl_point own = tl_trail_point(trail, point.position);
    uint64_t compared = own.open || point.open ? HIGH_HALF : UINT64_MAX;
    return ((own.digest ^ point.digest) & compared) == 0;
}

tl_slice tl_trail_marks(const tl_trail *trail, int64_t position)
{
    return (tl_slice){trail->marks.data, marks_until(position) * TL_MARK_SIZE};
}

int64_t tl_trail_agrees(const tl_trail *trail, tl_slice marks, int64_t limit)
{
    int64_t last = limit - limit % gap_after(limit);
    size_t size = marks_until(last) * TL_MARK_SIZE;
    if (trail->open && last == tl_trail_end(trail))
        size -= TL_MARK_SIZE / 2;
    bool same =
        size <= marks.size && (size == 0 || memcmp(trail->marks.data, marks.data, size) == 0);
    return same ? last : -1;
}
