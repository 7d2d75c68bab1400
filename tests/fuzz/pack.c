/* The packed results of scripts. */
#include "engine/pack.h"
#include "fuzz/fuzz.h"

/* Takes one item without what it contains, and gives the number of values that it announces. */
static size_t take_item(tl_unpack *in, tl_slice input)
{
    switch (tl_unpack_peek(in)) {
    case TL_PACK_BOOL:
        tl_unpack_bool(in);
        return 0;
    case TL_PACK_INT:
        tl_unpack_int(in);
        return 0;
    case TL_PACK_BYTES:
        expect(fuzz_lies_within(tl_unpack_bytes(in), input));
        return 0;
    case TL_PACK_ARRAY:
        return tl_unpack_array(in);
    case TL_PACK_MAP:
        return 2 * tl_unpack_map(in);
    default:
        tl_unpack_value(in);
        return 0;
    }
}

static void fuzz(tl_slice input)
{
    tl_unpack skipped = {.rest = input}, read = skipped, number = skipped, failure = skipped;
    expect(fuzz_lies_within(tl_unpack_value(&skipped).rest, input));
    for (size_t left = 1; left > 0 && !read.failed; left--)
        left += take_item(&read, input);
    expect(read.failed == skipped.failed && read.rest.size == skipped.rest.size);

    tl_slice text;
    tl_unpack_int(&number);
    if (tl_unpack_error(&failure, &text))
        expect(fuzz_lies_within(text, input) || tl_slice_is(text, "unknown error"));
}
