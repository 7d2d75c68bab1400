#include "features/ttl/audit/segment.h"

/* Shorter runs of hexadecimal digits, such as "db1" and "e2e", are more often words. */
enum {
    HEX_ID_LEAST = 8
};

static bool is_among(char byte, const char *set)
{
    return byte != '\0' && strchr(set, byte) != NULL;
}

static bool is_id(tl_slice word)
{
    size_t digits = 0;
    size_t letters = 0;
    for (size_t i = 0; i < word.size; i++) {
        char byte = word.data[i];
        if (byte >= '0' && byte <= '9')
            digits++;
        else if (is_among(byte, "abcdefABCDEF"))
            letters++;
        else if (!is_among(byte, "-.{}"))
            return false;
    }
    return digits > 0 && (letters == 0 || word.size >= HEX_ID_LEAST);
}

static size_t find_separator(tl_slice name, size_t start, const char *separators)
{
    for (size_t i = start; i < TL_MIN(name.size, start + TL_SEGMENT_MAX); i++) {
        if (is_among(name.data[i], separators))
            return i + 1;
    }
    return 0;
}

/* A name such as "sess_4f1a" has a prefix too, but "rate_limit:7" has only "rate_limit:". */
size_t tl_segment_end(tl_slice name, size_t start)
{
    size_t end = find_separator(name, start, ":/|");
    if (end == 0 && start == 0)
        end = find_separator(name, start, "_-.#");
    return end > 0 && !is_id((tl_slice){name.data + start, end - start - 1}) ? end : 0;
}
