/* What the libFuzzer targets share. Each file beside this one is a target. */
#ifndef TEST_FUZZ_H
#define TEST_FUZZ_H

#include <stdio.h>
#include <stdlib.h>
#include <tallis/tallis.h>

#include "base/bytes.h"
#include "net/reply.h"

#define expect(condition)                                                                          \
    ((condition) ? (void)0                                                                         \
                 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))

/* The target. */
static void fuzz(tl_slice input);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) // NOLINT(misc-definitions-in-headers)
{
    fuzz((tl_slice){(const char *)data, size});
    return 0;
}

/* A C string, yours to free, that is no longer than it must be. */
static inline char *fuzz_text(tl_slice input)
{
    char *text = strndup(input.data, input.size);
    expect(text);
    return text;
}

/* Whether a call succeeded. If not, it must have explained itself in one printable line. */
static inline bool fuzz_passed(tallis_status status, const tallis_error *error)
{
    if (status == TALLIS_OK)
        return true;
    expect(error->status == status && error->message[0]);
    for (const char *at = error->message; *at; at++)
        expect((unsigned char)*at >= ' ' && *at != '\x7f');
    return false;
}

static inline bool fuzz_lies_within(tl_slice part, tl_slice whole)
{
    return part.size == 0 ||
           (part.data >= whole.data && part.data + part.size <= whole.data + whole.size);
}

static inline void fuzz_write_value(FILE *resp, tl_slice *input, int depth)
{
    tl_slice line = tl_slice_cut(input, '\n');
    if (depth < 4 && line.size == 1 && line.data[0] >= 'A' && line.data[0] <= 'L') {
        fprintf(resp, "*%d\r\n", line.data[0] - 'A');
        for (int i = 'A'; i < line.data[0]; i++)
            fuzz_write_value(resp, input, depth + 1);
    } else {
        fprintf(resp, "$%zu\r\n", line.size);
        fwrite(line.data, 1, line.size, resp);
        fputs("\r\n", resp);
    }
}

/* A well-formed reply of any shape, since random bytes are seldom RESP. A line of the input is a
 * string, or if it is a letter from A to L, an array of the next 0 to 11 values. */
static inline tl_reply *fuzz_reply(tl_slice *input)
{
    char *bytes = NULL;
    size_t size = 0;
    FILE *resp = open_memstream(&bytes, &size);
    expect(resp);
    fuzz_write_value(resp, input, 0);
    fclose(resp);

    tl_reader *reader = tl_reader_new();
    tl_reply *reply = NULL;
    expect(tl_reader_feed(reader, (tl_slice){bytes, size}) && tl_reader_next(reader, &reply));
    tl_reader_free(reader);
    free(bytes);
    return reply;
}

#endif
