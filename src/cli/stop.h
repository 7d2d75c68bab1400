/* Waiting, and stopping cleanly on SIGINT or SIGTERM. */
#ifndef CLI_STOP_H
#define CLI_STOP_H

#include <time.h>

#include "call.h"

enum {
    CLI_FOREVER = -1
};

/* From now on those signals ask the command to stop, and a later one ends the process. */
tallis_status cli_stop_catch(tallis_error *error);

/* Asks the command to stop as a signal would. Any thread may call it, after cli_stop_catch(). */
void cli_stop_request(void);

/* Cheap enough for an inner loop. */
bool cli_stopped(void);

/* The signal that asked, or 0. */
int cli_stop_signal(void);

/* For a command that left its work unfinished: if a signal asked, the exit code tells which. */
void cli_stop_set_exit(cli_call *call);

/* Waits up to `wait_ms`, which may be 0 or CLI_FOREVER. Returns true, early, if a stop is asked for
 * or the reader of stdout has gone. */
bool cli_stop_wait(int64_t wait_ms);

/* The monotonic clock. */
static inline int64_t cli_now_ms(void)
{
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* The time on that clock at which a wait, which may be CLI_FOREVER, ends. */
int64_t cli_deadline_after(int64_t wait_ms);

/* Waits for poll() events on a descriptor, or for a stop. Returns false at the deadline. */
bool cli_await(int descriptor, short events, int64_t deadline_ms);

#endif
