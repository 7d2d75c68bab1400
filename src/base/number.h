/* Integers as Redis writes them. */
#ifndef TL_BASE_NUMBER_H
#define TL_BASE_NUMBER_H

#include "base/bytes.h"

typedef struct tl_digits {
    char text[20];
} tl_digits;

/* The decimal form of `value`, which lives in *digits. */
static inline tl_slice tl_int_format(int64_t value, tl_digits *digits)
{
    char *end = digits->text + sizeof digits->text;
    char *start = end;
    uint64_t rest = value < 0 ? 0 - (uint64_t)value : (uint64_t)value;
    do {
        *--start = (char)('0' + rest % 10);
        rest /= 10;
    } while (rest > 0);
    if (value < 0)
        *--start = '-';
    return (tl_slice){start, (size_t)(end - start)};
}

/* Accepts exactly what INCRBY does: no plus sign, spaces or leading zeros. */
bool tl_int_parse(tl_slice text, int64_t *value);

#endif
