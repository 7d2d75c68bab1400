/* A process that ends the command's group when its time is up. It is apart from this one, so it
 * acts even if this one is stopped, and kills the group at once if this one dies. */
#ifndef CLI_GUARD_WATCHDOG_H
#define CLI_GUARD_WATCHDOG_H

#include <sys/types.h>
#include <tallis/common.h>

typedef struct cli_watchdog {
    pid_t pid; /* 0 unless it is running */
    int alarm;
    int leash;
    int64_t due_ms;
} cli_watchdog;

/* At the alarm, `group` gets TERM, and KILL after `grace_ms`. Stop it even if this fails. */
tallis_status cli_watchdog_start(cli_watchdog *watchdog, pid_t group, int64_t grace_ms,
                                 tallis_error *error);

/* The alarm's clock, which like a lease runs on while this host is suspended. */
int64_t cli_watchdog_now_ms(void);

/* Sets the alarm. Returns false if it may have gone off before. */
bool cli_watchdog_set(cli_watchdog *watchdog, int64_t due_ms);

bool cli_watchdog_is_alive(cli_watchdog *watchdog);

/* If the alarm has gone off, `finishes` lets it see the rest of the group out. */
void cli_watchdog_stop(cli_watchdog *watchdog, bool finishes);

#endif
