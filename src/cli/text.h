/* Making any bytes fit to show. */
#ifndef CLI_TEXT_H
#define CLI_TEXT_H

#include <stdio.h>
#include <tallis/common.h>

/* The size of the well-formed UTF-8 character that starts `text`, or 0. `size` is at least 1. */
size_t cli_character_size(const char *text, size_t size);

/* Writes the text with control characters and broken UTF-8 as \xNN. */
void cli_write_escaped(FILE *stream, const char *text, size_t size);

typedef struct cli_duration {
    char text[32];
} cli_duration;

/* A duration for people to read: "1.5s" below a minute, and otherwise rounded down to its two
 * largest units, as in "29d10h". */
cli_duration cli_duration_of(int64_t time_ms);

typedef struct cli_time {
    char text[sizeof "2000-01-01T00:00:00Z"];
} cli_time;

/* A Unix time in that form, or "?" if it does not fit. */
cli_time cli_time_of(int64_t time_ms);

/* Whether the descriptor is a terminal that understands escape sequences. */
bool cli_is_capable_terminal(int descriptor);

/* The terminal's width, or 80. */
size_t cli_columns(int descriptor);

#endif
