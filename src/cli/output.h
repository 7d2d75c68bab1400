/* Results on stdout. Output is buffered, and a failed write is remembered and reported when the
 * command ends, so only a command that prints without end needs cli_output_ok(). A reader that has
 * closed the pipe is no failure. One thread may print at a time. */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include <jansson.h>

#include "call.h"
#include "message.h"

/* For the command's own words and numbers, never for text from a user or a server. */
CLI_PRINTF(2, 3) void cli_printf(cli_call *call, const char *format, ...);

/* Prints a number and a newline. */
void cli_print_int(cli_call *call, int64_t number);

/* Prints the bare number, or {"name": NAME, FIELD: NUMBER} under --json. */
void cli_print_named(cli_call *call, const char *name, const char *field, int64_t number);

/* Prints nothing, or {"name": NAME, FIELD: ANSWER} under --json. */
void cli_print_outcome(cli_call *call, const char *name, const char *field, bool answer);

/* Prints a payload and a newline: byte for byte into a pipe or a file, and escaped on a terminal.
 */
void cli_print_payload(cli_call *call, const void *data, size_t size);

/* Prints a name with control characters and broken UTF-8 as \xNN, so that it stays on its line. */
void cli_print_escaped(cli_call *call, const void *data, size_t size);

/* Prints one line and releases `value`. NULL, as from a failed json_pack(), is out of memory. */
void cli_print_json(cli_call *call, json_t *value);

/* A JSON string, with U+FFFD for each byte that is not UTF-8. Suits json_pack()'s "o". */
json_t *cli_json_bytes(const void *data, size_t size);
json_t *cli_json_text(const char *text);

/* Sets object[field] to that string and, if it lost anything, object[field + "_hex"] to the exact
 * bytes. Returns `object`, or releases it and returns NULL. Accepts NULL. */
json_t *cli_json_with_bytes(json_t *object, const char *field, const void *data, size_t size);

/* Appends `item`, which it takes over. Returns `array`, or releases it and returns NULL. Accepts
 * NULL for either. */
json_t *cli_json_with_item(json_t *array, json_t *item);

/* False once a write has failed or the reader has gone. */
bool cli_output_ok(const cli_call *call);

/* Writes what is buffered, and returns cli_output_ok(). */
bool cli_flush(cli_call *call);

#endif
