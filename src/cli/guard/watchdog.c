#include "guard/watchdog.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "message.h"
#include "stop.h"

enum {
    LOOK_INTERVAL_MS = 5
};

int64_t cli_watchdog_now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* It was forked from threads, so it makes only system calls. It keeps none of their sockets open,
 * and has a session and a name of its own, so that what is aimed at its parent misses it. */
_Noreturn static void watch(int leash, int alarm, pid_t group, int64_t grace_ms)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setsid();
    prctl(PR_SET_NAME, "lock-watchdog");
    dup2(leash, STDIN_FILENO);
    dup2(alarm, STDOUT_FILENO);
    closefrom(STDERR_FILENO);

    struct pollfd sources[] = {{STDIN_FILENO, POLLIN, 0}, {STDOUT_FILENO, POLLIN, 0}};
    while (poll(sources, CLI_COUNT(sources), CLI_FOREVER) <= 0)
        continue;
    if (sources[0].revents == 0) {
        int64_t end_ms = cli_watchdog_now_ms() + grace_ms;
        kill(-group, SIGTERM);
        kill(-group, SIGCONT);
        while (cli_watchdog_now_ms() < end_ms && poll(sources, 1, LOOK_INTERVAL_MS) == 0) {
            if (kill(-group, 0) < 0)
                _exit(0);
        }
    }
    kill(-group, SIGKILL);
    _exit(0);
}

tallis_status cli_watchdog_start(cli_watchdog *watchdog, pid_t group, int64_t grace_ms,
                                 tallis_error *error)
{
    int leash[2] = {-1, -1};
    int alarm = timerfd_create(CLOCK_BOOTTIME, TFD_CLOEXEC);
    pid_t pid = alarm >= 0 && pipe2(leash, O_CLOEXEC) == 0 ? fork() : -1;
    if (pid == 0)
        watch(leash[0], alarm, group, grace_ms);
    int cause = errno;
    close(leash[0]);
    *watchdog = (cli_watchdog){pid > 0 ? pid : 0, alarm, leash[1], INT64_MAX};
    if (pid < 0)
        return cli_fail(error, TALLIS_NO_RESOURCES, "cannot start a process: %s", strerror(cause));
    return TALLIS_OK;
}

static void ring_at(const cli_watchdog *watchdog, int64_t due_ms)
{
    const struct itimerspec when = {.it_value = {due_ms / 1000, due_ms % 1000 * 1000000}};
    timerfd_settime(watchdog->alarm, TFD_TIMER_ABSTIME, &when, NULL);
}

bool cli_watchdog_set(cli_watchdog *watchdog, int64_t due_ms)
{
    ring_at(watchdog, due_ms);
    bool in_time = cli_watchdog_now_ms() < watchdog->due_ms;
    if (in_time)
        watchdog->due_ms = due_ms;
    else
        ring_at(watchdog, watchdog->due_ms);
    return in_time;
}

bool cli_watchdog_is_alive(cli_watchdog *watchdog)
{
    if (watchdog->pid != 0 && waitpid(watchdog->pid, NULL, WNOHANG) != 0)
        watchdog->pid = 0;
    return watchdog->pid != 0;
}

void cli_watchdog_stop(cli_watchdog *watchdog, bool finishes)
{
    if (watchdog->pid != 0) {
        if (!finishes)
            kill(watchdog->pid, SIGKILL);
        waitpid(watchdog->pid, NULL, 0);
    }
    close(watchdog->alarm);
    close(watchdog->leash);
}
