#include "text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

size_t cli_character_size(const char *text, size_t size)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    if (bytes[0] < 0x80)
        return 1;
    size_t length = 2 + (size_t)(bytes[0] >= 0xe0) + (size_t)(bytes[0] >= 0xf0);
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4 || length > size)
        return 0;
    uint32_t point = bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (bytes[i] & 0x3fU);
    }
    bool surrogate = point >= 0xd800 && point <= 0xdfff;
    return point < smallest[length] || point > 0x10ffff || surrogate ? 0 : length;
}

/* The size of the first character if it is printable, or 0. The C1 controls are C2 80 to C2 9F. */
static size_t printable_size(const char *text, size_t size)
{
    const unsigned char *bytes = (const unsigned char *)text;
    size_t length = cli_character_size(text, size);
    bool c1_control = length == 2 && bytes[0] == 0xc2 && bytes[1] < 0xa0;
    return bytes[0] < ' ' || bytes[0] == 0x7f || c1_control ? 0 : length;
}

void cli_write_escaped(FILE *stream, const char *text, size_t size)
{
    size_t written = 0;
    for (size_t at = 0; at < size;) {
        size_t length = printable_size(text + at, size - at);
        at += length;
        if (length == 0) {
            (void)fwrite(text + written, 1, at - written, stream);
            (void)fprintf(stream, "\\x%02x", (unsigned char)text[at]);
            written = ++at;
        }
    }
    if (written < size)
        (void)fwrite(text + written, 1, size - written, stream);
}

cli_duration cli_duration_of(int64_t time_ms)
{
    static const int64_t unit_ms[] = {86400000, 3600000, 60000, 1000};
    static const char letters[] = "dhms";
    cli_duration shown;
    for (size_t i = 0; letters[i + 1]; i++) {
        int64_t large = time_ms / unit_ms[i];
        int64_t small = time_ms % unit_ms[i] / unit_ms[i + 1];
        if (large == 0)
            continue;
        if (small == 0)
            (void)snprintf(shown.text, sizeof shown.text, "%" PRId64 "%c", large, letters[i]);
        else
            (void)snprintf(shown.text, sizeof shown.text, "%" PRId64 "%c%d%c", large, letters[i],
                           (int)small, letters[i + 1]);
        return shown;
    }
    (void)snprintf(shown.text, sizeof shown.text, "%gs", (double)time_ms / 1000);
    return shown;
}

cli_time cli_time_of(int64_t time_ms)
{
    cli_time shown;
    struct tm utc;
    time_t seconds = (time_t)(time_ms / 1000);
    bool fits = gmtime_r(&seconds, &utc) && strftime(shown.text, sizeof shown.text, "%FT%TZ", &utc);
    return fits ? shown : (cli_time){"?"};
}

bool cli_is_capable_terminal(int descriptor)
{
    const char *kind = getenv("TERM");
    return isatty(descriptor) && !(kind && strcmp(kind, "dumb") == 0);
}

size_t cli_columns(int descriptor)
{
    struct winsize window;
    return ioctl(descriptor, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : 80;
}
