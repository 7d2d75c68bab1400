#include "route/percent.h"

#include <ctype.h>
#include <stdlib.h>

tallis_status tl_percent_decode(char **field, tl_slice text, const char *what, tallis_error *error)
{
    free(*field);
    *field = NULL;
    if (text.size == 0)
        return TALLIS_OK;
    char *out = *field = calloc(text.size + 1, 1);
    if (!out)
        return tl_fail_memory(error);
    for (size_t i = 0; i < text.size; i++, out++) {
        *out = text.data[i];
        if (*out != '%')
            continue;
        char hex[3] = {0};
        memcpy(hex, text.data + i + 1, TL_MIN(text.size - i - 1, (size_t)2));
        *out = (char)strtol(hex, NULL, 16);
        if (!isxdigit((unsigned char)hex[0]) || !isxdigit((unsigned char)hex[1]) || *out == '\0')
            return tl_fail(error, TALLIS_INVALID,
                           "the URL's %s has a bad %% escape (write a %% as %%25)", what);
        i += 2;
    }
    return TALLIS_OK;
}
