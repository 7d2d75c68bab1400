#include "features/uv/image.h"

/* The header is "HYLL", the encoding, three zeros and a cached count whose top bit marks it stale.
 * A dense body has 6 bits for each register, low bits first. A sparse body is a series of runs:
 *
 *     00nnnnnn            n + 1 empty registers
 *     01nnnnnn nnnnnnnn   n + 1 empty registers
 *     1rrrrrnn            n + 1 registers of rank r + 1
 */
enum {
    ENCODING_AT = 4,
    DENSE = 0,
    SPARSE = 1,
    STALE = 0x80,

    LONG_GAP = 0x40,
    RANKS = 0x80,
    SHORT_GAP_MAX = 64,
    RUN_MAX = 4,
    SPARSE_RANK_MAX = 32
};

static const char magic[] = {'H', 'Y', 'L', 'L'};

static uint8_t *write_gap(uint8_t *out, size_t length)
{
    if (length > SHORT_GAP_MAX)
        *out++ = (uint8_t)(LONG_GAP | (length - 1) >> 8);
    if (length > 0)
        *out++ = (uint8_t)(length - 1);
    return out;
}

/* Returns the end of the body, or NULL if a rank is too high for it. A register takes at most three
 * bytes, so a listed sketch fits where a dense body would. */
static uint8_t *write_sparse(const tl_sketch *sketch, uint8_t *out)
{
    uint64_t used[TL_REGISTERS / 64] = {0};
    for (size_t i = 0; i < sketch->used; i++)
        used[sketch->listed[i] / 64] |= UINT64_C(1) << sketch->listed[i] % 64;

    size_t written = 0;
    for (size_t word = 0; word < TL_COUNT(used); word++) {
        for (uint64_t bits = used[word]; bits != 0; bits &= bits - 1) {
            size_t index = word * 64 + (size_t)__builtin_ctzll(bits);
            unsigned rank = sketch->ranks[index];
            if (rank > SPARSE_RANK_MAX)
                return NULL;
            bool repeats = index == written && index > 0 && sketch->ranks[index - 1] == rank;
            if (repeats && out[-1] % RUN_MAX < RUN_MAX - 1) {
                out[-1]++;
            } else {
                out = write_gap(out, index - written);
                *out++ = (uint8_t)(RANKS | (rank - 1) << 2);
            }
            written = index + 1;
        }
    }
    return write_gap(out, TL_REGISTERS - written);
}

static void write_dense(const tl_sketch *sketch, uint8_t *out)
{
    for (const uint8_t *in = sketch->ranks; in < sketch->ranks + TL_REGISTERS; in += 4) {
        *out++ = (uint8_t)(in[0] | in[1] << 6);
        *out++ = (uint8_t)(in[1] >> 2 | in[2] << 4);
        *out++ = (uint8_t)(in[2] >> 4 | in[3] << 2);
    }
}

size_t tl_image_write(const tl_sketch *sketch, char image[TL_IMAGE_DENSE])
{
    uint8_t *header = (uint8_t *)image;
    uint8_t *body = header + TL_IMAGE_HEADER;
    memset(header, 0, TL_IMAGE_HEADER);
    memcpy(header, magic, sizeof magic);
    header[TL_IMAGE_HEADER - 1] = STALE;

    const uint8_t *end = tl_sketch_is_listed(sketch) ? write_sparse(sketch, body) : NULL;
    if (end && end - header <= TL_IMAGE_SPARSE_MAX) {
        header[ENCODING_AT] = SPARSE;
        return (size_t)(end - header);
    }
    write_dense(sketch, body);
    return TL_IMAGE_DENSE;
}

static bool read_sparse(tl_sketch *sketch, const uint8_t *in, const uint8_t *end)
{
    size_t index = 0;
    while (in < end && index < TL_REGISTERS) {
        size_t code = *in++;
        if (code & RANKS) {
            uint8_t rank = (uint8_t)((code - RANKS) / RUN_MAX + 1);
            size_t stop = index + code % RUN_MAX + 1;
            if (stop > TL_REGISTERS)
                return false;
            for (; index < stop; index++)
                tl_sketch_add(sketch, (tl_cell){(uint16_t)index, rank});
        } else if (code & LONG_GAP) {
            if (in == end)
                return false;
            index += ((code - LONG_GAP) << 8 | *in++) + 1;
        } else {
            index += code + 1;
        }
    }
    return in == end && index == TL_REGISTERS;
}

static bool read_dense(tl_sketch *sketch, const uint8_t *in)
{
    for (unsigned index = 0; index < TL_REGISTERS; in += 3) {
        unsigned bits = in[0] | (unsigned)in[1] << 8 | (unsigned)in[2] << 16;
        for (unsigned i = 0; i < 4; i++, index++, bits >>= 6) {
            if (bits % 64 > TL_RANK_MAX)
                return false;
            tl_sketch_add(sketch, (tl_cell){(uint16_t)index, (uint8_t)(bits % 64)});
        }
    }
    return true;
}

bool tl_image_read(tl_sketch *sketch, tl_slice image)
{
    if (image.size < TL_IMAGE_HEADER || memcmp(image.data, magic, sizeof magic) != 0)
        return false;
    const uint8_t *header = (const uint8_t *)image.data;
    if (header[ENCODING_AT] == SPARSE)
        return read_sparse(sketch, header + TL_IMAGE_HEADER, header + image.size);
    return header[ENCODING_AT] == DENSE && image.size == TL_IMAGE_DENSE &&
           read_dense(sketch, header + TL_IMAGE_HEADER);
}
