#include "base/number.h"

bool tl_int_parse(tl_slice text, int64_t *value)
{
    bool negative = tl_slice_skip(&text, "-");
    if (text.size == 0 || (text.data[0] == '0' && (negative || text.size > 1)))
        return false;

    int64_t sum = 0;
    for (size_t i = 0; i < text.size; i++) {
        int digit = text.data[i] - '0';
        if (digit < 0 || digit > 9 || __builtin_mul_overflow(sum, 10, &sum) ||
            __builtin_add_overflow(sum, negative ? -digit : digit, &sum))
            return false;
    }
    *value = sum;
    return true;
}
