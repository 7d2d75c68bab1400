#include "message.h"

#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include "progress.h"
#include "text.h"

enum {
    SAY_MAX = 2048
};

void cli_error_set(tallis_error *error, tallis_status status, const char *format, ...)
{
    tallis_error described = {.status = status};
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(described.message, sizeof described.message, format, arguments);
    va_end(arguments);
    *error = described;
}

void cli_say(const char *format, ...)
{
    char text[SAY_MAX];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    flockfile(stderr);
    cli_progress_erase();
    (void)fputs("tallis: ", stderr);
    cli_write_escaped(stderr, text, strlen(text));
    (void)fputc('\n', stderr);
    funlockfile(stderr);
}
