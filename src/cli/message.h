/* Errors, and lines for people on stderr. */
#ifndef CLI_MESSAGE_H
#define CLI_MESSAGE_H

#include <tallis/common.h>

#define CLI_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

/* Describes a failure. error->message may be among the arguments. */
CLI_PRINTF(3, 4)
void cli_error_set(tallis_error *error, tallis_status status, const char *format, ...);

/* Sets the error and evaluates to `status`. A macro lets the analyser see that it is a failure. */
#define cli_fail(error, status, ...) (cli_error_set(error, status, __VA_ARGS__), (status))

#define cli_fail_memory(error) cli_fail(error, TALLIS_NO_RESOURCES, "out of memory")

/* Writes "tallis: ", the text with its control characters escaped, and a newline. Any thread may
 * call it, also while a progress bar is showing. */
CLI_PRINTF(1, 2) void cli_say(const char *format, ...);

#endif
