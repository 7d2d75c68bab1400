#include "engine/pack.h"

#include "base/number.h"

/* First bytes. Those marked "wide" are followed by forms whose length field doubles each time. */
enum {
    SMALL_MAP = 0x80,
    SMALL_ARRAY = 0x90,
    SMALL_STRING = 0xa0,
    NIL = 0xc0,
    FALSE = 0xc2,
    TRUE = 0xc3,
    UINT_8 = 0xcc, /* wide */
    INT_8 = 0xd0,  /* wide */
    INT_64 = 0xd3,
    STRING_8 = 0xd9, /* wide */
    STRING_32 = 0xdb,
    ARRAY_16 = 0xdc, /* wide */
    ARRAY_32 = 0xdd,
    MAP_16 = 0xde, /* wide */
    SMALL_NEGATIVE = 0xe0
};

static void put(tl_buffer *out, unsigned first, uint64_t field, size_t width)
{
    unsigned char *at = (unsigned char *)tl_buffer_reserve(out, 1 + width);
    if (!at)
        return;
    at[0] = (unsigned char)first;
    for (size_t i = width; i > 0; i--, field >>= 8)
        at[i] = (unsigned char)field;
    out->size += 1 + width;
}

void tl_pack_int(tl_buffer *out, int64_t value)
{
    if (value >= 0 && value < SMALL_MAP)
        put(out, (unsigned)value, 0, 0);
    else
        put(out, INT_64, (uint64_t)value, 8);
}

void tl_pack_decimal(tl_buffer *out, int64_t value)
{
    tl_digits digits;
    tl_pack_bytes(out, tl_int_format(value, &digits));
}

void tl_pack_bool(tl_buffer *out, bool value)
{
    put(out, value ? TRUE : FALSE, 0, 0);
}

void tl_pack_bytes_header(tl_buffer *out, size_t size)
{
    if (size < NIL - SMALL_STRING)
        put(out, SMALL_STRING + (unsigned)size, 0, 0);
    else
        put(out, STRING_32, size, 4);
}

void tl_pack_bytes(tl_buffer *out, tl_slice bytes)
{
    tl_pack_bytes_header(out, bytes.size);
    tl_buffer_put(out, bytes);
}

void tl_pack_array(tl_buffer *out, size_t count)
{
    if (count < SMALL_STRING - SMALL_ARRAY)
        put(out, SMALL_ARRAY + (unsigned)count, 0, 0);
    else
        put(out, ARRAY_32, count, 4);
}

/* The start of a value. `field` is the number itself, or the length of what follows. */
typedef struct head {
    tl_pack_type type;
    uint64_t field;
    size_t size;
} head;

static head wide(tl_slice in, tl_pack_type type, unsigned log_width, bool is_signed)
{
    size_t width = (size_t)1 << log_width;
    if (in.size <= width)
        return (head){TL_PACK_BAD, 0, 0};
    uint64_t field = is_signed && (unsigned char)in.data[1] >= 0x80 ? UINT64_MAX : 0;
    for (size_t i = 1; i <= width; i++)
        field = field << 8 | (unsigned char)in.data[i];
    return (head){type, field, 1 + width};
}

static head read_head(tl_slice in)
{
    if (in.size == 0)
        return (head){TL_PACK_BAD, 0, 0};
    unsigned first = (unsigned char)in.data[0];
    if (first < SMALL_MAP)
        return (head){TL_PACK_INT, first, 1};
    if (first >= SMALL_NEGATIVE)
        return (head){TL_PACK_INT, (uint64_t)first - 0x100, 1};
    if (first < SMALL_ARRAY)
        return (head){TL_PACK_MAP, first - SMALL_MAP, 1};
    if (first < SMALL_STRING)
        return (head){TL_PACK_ARRAY, first - SMALL_ARRAY, 1};
    if (first < NIL)
        return (head){TL_PACK_BYTES, first - SMALL_STRING, 1};
    if (first == NIL || first == FALSE || first == TRUE)
        return (head){first == NIL ? TL_PACK_NIL : TL_PACK_BOOL, first == TRUE, 1};
    if (first >= MAP_16)
        return wide(in, TL_PACK_MAP, first - MAP_16 + 1, false);
    if (first >= ARRAY_16)
        return wide(in, TL_PACK_ARRAY, first - ARRAY_16 + 1, false);
    if (first >= STRING_8)
        return wide(in, TL_PACK_BYTES, first - STRING_8, false);
    if (first >= UINT_8 && first <= INT_64)
        return wide(in, TL_PACK_INT, (first - UINT_8) % 4, first >= INT_8);
    return (head){TL_PACK_BAD, 0, 0};
}

static void advance(tl_unpack *in, size_t size)
{
    in->rest = (tl_slice){in->rest.data + size, in->rest.size - size};
}

/* Every value takes a byte, so no honest length exceeds what is left. */
static uint64_t take(tl_unpack *in, head next, tl_pack_type type)
{
    bool has_length = type == TL_PACK_BYTES || type == TL_PACK_ARRAY || type == TL_PACK_MAP;
    if (next.type != type || type == TL_PACK_BAD ||
        (has_length && next.field > in->rest.size - next.size)) {
        in->failed = true;
        in->rest.size = 0;
        return 0;
    }
    advance(in, next.size);
    return next.field;
}

tl_pack_type tl_unpack_peek(const tl_unpack *in)
{
    return read_head(in->rest).type;
}

int64_t tl_unpack_int(tl_unpack *in)
{
    head next = read_head(in->rest);
    if (next.type != TL_PACK_BYTES)
        return (int64_t)take(in, next, TL_PACK_INT);
    int64_t value = 0;
    if (!tl_int_parse(tl_unpack_bytes(in), &value))
        in->failed = true;
    return value;
}

bool tl_unpack_bool(tl_unpack *in)
{
    return take(in, read_head(in->rest), TL_PACK_BOOL) != 0;
}

tl_slice tl_unpack_bytes(tl_unpack *in)
{
    size_t size = take(in, read_head(in->rest), TL_PACK_BYTES);
    tl_slice bytes = {in->rest.data, size};
    advance(in, size);
    return bytes;
}

size_t tl_unpack_array(tl_unpack *in)
{
    return take(in, read_head(in->rest), TL_PACK_ARRAY);
}

size_t tl_unpack_map(tl_unpack *in)
{
    return take(in, read_head(in->rest), TL_PACK_MAP);
}

tl_unpack tl_unpack_value(tl_unpack *in)
{
    const char *start = in->rest.data;
    for (size_t left = 1; left > 0 && !in->failed; left--) {
        head next = read_head(in->rest);
        size_t field = take(in, next, next.type);
        if (next.type == TL_PACK_BYTES)
            advance(in, field);
        else if (next.type == TL_PACK_ARRAY)
            left += field;
        else if (next.type == TL_PACK_MAP)
            left += 2 * field;
    }
    return (tl_unpack){{start, (size_t)(in->rest.data - start)}, in->failed};
}

bool tl_unpack_error(tl_unpack *in, tl_slice *text)
{
    if (tl_unpack_peek(in) != TL_PACK_MAP)
        return false;
    *text = tl_text("unknown error");
    for (size_t pairs = tl_unpack_map(in); pairs > 0; pairs--) {
        tl_slice name = tl_unpack_bytes(in);
        tl_unpack value = tl_unpack_value(in);
        if (tl_slice_is(name, "err"))
            *text = tl_unpack_bytes(&value);
    }
    return true;
}
