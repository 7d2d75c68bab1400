/* What a driver needs: a program that loads the library while pytest causes faults.
 *
 * It takes NAME=VALUE arguments, reports in lines of JSON, and stops when its input closes.
 */
#ifndef TEST_SUPPORT_DRIVER_H
#define TEST_SUPPORT_DRIVER_H

#include <tallis/tallis.h>

#include "support/common.h"

/* Ends the process unless the call succeeds. The call reports into `error`. */
#define driver_must(call, error)                                                                   \
    ((call) == TALLIS_OK ? (void)0 : test_die("%s: %s", #call, (error)->message))

const char *driver_text(char **argv, const char *name, const char *fallback);
int64_t driver_number(char **argv, const char *name, int64_t fallback);

/* Opens a client at TALLIS_URL whose log goes to stderr. */
tallis_client *driver_open(void);
tallis_status driver_try_open(tallis_client **client, tallis_error *error);

/* False once the input has closed, or after five minutes. Cheap enough for every operation. */
bool driver_running(void);

/* Waits for a line of input and strips its newline. False once the input has closed. */
bool driver_read(char *line, int size);

/* Prints a line at once. Single quotes in `format` become double ones, so that JSON is legible. */
__attribute__((format(printf, 1, 2))) void driver_say(const char *format, ...);

#endif
