/* What the import of logs needs of an input. */
#ifndef TL_TOOLS_INPUT_H
#define TL_TOOLS_INPUT_H

#include <tallis/input.h>

/* Has a read give TALLIS_LOST if the file no longer holds the bytes that were read before it, as
 * after a truncation. Only a regular file that was opened by its path is checked. */
void tl_input_detect_truncation(tallis_input *input);

/* Bytes of a file that were skipped, so that any thread can read them. */
typedef struct tl_input_span {
    uint64_t start;
    size_t size;
    char last[256]; /* as they were then */
} tl_input_span;

/* Skips `size` bytes, at least 256, if such a file has them and they need no unpacking or decoding.
 */
bool tl_input_skip(tallis_input *input, size_t size, tl_input_span *span);

/* Gives TALLIS_LOST if the file no longer holds them. */
tallis_status tl_input_read_span(const tallis_input *input, const tl_input_span *span, char *into,
                                 tallis_error *error);

/* Starts such a file again from its first byte. */
void tl_input_rewind(tallis_input *input);

#endif
