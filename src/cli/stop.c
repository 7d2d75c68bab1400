#include "stop.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "message.h"

/* timeout(1) signals its command and then its whole group, and sudo passes on a Ctrl-C that the
 * command has already had. Signals that come this close together are one request. */
enum {
    ECHO_MS = 500
};

/* A signal handler can reach nothing but static storage. */
static atomic_int wake_descriptor = -1;
static atomic_int caught_signal;
static atomic_llong caught_at_ms;
static atomic_bool requested;

void cli_stop_request(void)
{
    requested = true;
    (void)eventfd_write(wake_descriptor, 1);
}

static void on_signal(int signal_number)
{
    int saved = errno;
    if (caught_signal == 0) {
        caught_at_ms = cli_now_ms();
        caught_signal = signal_number;
        cli_stop_request();
    } else if (cli_now_ms() - caught_at_ms >= ECHO_MS) {
        (void)signal(signal_number, SIG_DFL);
        (void)raise(signal_number);
    }
    errno = saved;
}

tallis_status cli_stop_catch(tallis_error *error)
{
    if (wake_descriptor < 0)
        wake_descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wake_descriptor < 0)
        return cli_fail(error, TALLIS_NO_RESOURCES, "cannot watch for signals: %s",
                        strerror(errno));
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    (void)sigaction(SIGINT, &action, NULL);
    (void)sigaction(SIGTERM, &action, NULL);
    return TALLIS_OK;
}

bool cli_stopped(void)
{
    return requested;
}

int cli_stop_signal(void)
{
    return caught_signal;
}

void cli_stop_set_exit(cli_call *call)
{
    if (caught_signal != 0)
        call->exit_code = CLI_EXIT_SIGNALLED + caught_signal;
}

int64_t cli_deadline_after(int64_t wait_ms)
{
    return wait_ms == CLI_FOREVER ? INT64_MAX : cli_now_ms() + wait_ms;
}

bool cli_await(int descriptor, short events, int64_t deadline_ms)
{
    struct pollfd watched[] = {{.fd = descriptor, .events = events},
                               {.fd = wake_descriptor, .events = POLLIN}};
    for (;;) {
        int64_t left = deadline_ms - cli_now_ms();
        left = left < 0 ? 0 : left;
        int ready = poll(watched, CLI_COUNT(watched), left > INT_MAX ? INT_MAX : (int)left);
        if (ready > 0 || left == 0)
            return ready > 0;
    }
}

bool cli_stop_wait(int64_t wait_ms)
{
    /* Asked for no events, poll() still reports a pipe that has no reader. */
    return cli_await(STDOUT_FILENO, 0, cli_deadline_after(wait_ms));
}
