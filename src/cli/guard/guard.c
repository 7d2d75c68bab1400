#include "guard/guard.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guard/job.h"
#include "guard/watchdog.h"
#include "message.h"
#include "stop.h"

enum {
    EXIT_LOST = 124,
    RESETS_PER_LEASE = 20,
    RESET_INTERVAL_MAX_MS = 1000
};

typedef struct guard {
    const cli_guard_plan *plan;
    sigset_t inherited_mask;
    sigset_t caught;
    int signals;
    int news; /* an eventfd that the library's callbacks write to */

    pthread_mutex_t mutex; /* makes the answer and its write to `news` one step */
    bool answered;
    tallis_error failure;
    tallis_lock *lock;

    cli_job job;
    cli_watchdog watchdog;
    bool lost;
    sigset_t received;
    bool typed;        /* the terminal sent one of those */
    bool had_terminal; /* the job did, when it ended */
    int ended_by;      /* the signal that ended the wait or the job, or 0 */
} guard;

/* A signal that was being ignored, as under nohup, stays so. */
static void catch_signals(guard *self, const int *numbers)
{
    for (; *numbers; numbers++) {
        struct sigaction action;
        if (sigaction(*numbers, NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&self->caught, *numbers);
    }
    pthread_sigmask(SIG_BLOCK, &self->caught, NULL);
    self->signals = signalfd(self->signals, &self->caught, SFD_CLOEXEC | SFD_NONBLOCK);
}

/* Waits for a signal, a callback or the time. Gives the signal, or 0. */
static int await_news(guard *self, int timeout_ms)
{
    struct pollfd sources[] = {{self->signals, POLLIN, 0}, {self->news, POLLIN, 0}};
    struct signalfd_siginfo info;
    eventfd_t count;
    poll(sources, CLI_COUNT(sources), timeout_ms);
    eventfd_read(self->news, &count);
    if (read(self->signals, &info, sizeof info) <= 0)
        return 0;
    sigaddset(&self->received, (int)info.ssi_signo);
    self->typed |= info.ssi_code == SI_KERNEL;
    return (int)info.ssi_signo;
}

static void on_answer(void *context, const tallis_error *error, tallis_lock *lock)
{
    guard *self = context;
    self->lock = lock;
    if (error)
        self->failure = *error;
    pthread_mutex_lock(&self->mutex);
    self->answered = true;
    eventfd_write(self->news, 1);
    pthread_mutex_unlock(&self->mutex);
}

static bool is_answered(guard *self)
{
    pthread_mutex_lock(&self->mutex);
    bool answered = self->answered;
    pthread_mutex_unlock(&self->mutex);
    return answered;
}

static void on_lost(void *context, const tallis_error *reason)
{
    (void)reason;
    eventfd_write(((const guard *)context)->news, 1);
}

/* A signal ends the wait properly, so that those behind do not wait for a dead process. */
static tallis_status acquire(guard *self, tallis_client *client, int *exit_code,
                             tallis_error *error)
{
    const cli_guard_plan *plan = self->plan;
    tallis_lock_options options = plan->options;
    options.on_lost = on_lost;
    options.context = self;
    tallis_status status = tallis_lock_acquire_many_async(
        client, plan->names, plan->name_count, plan->wait_ms, &options, on_answer, self, error);
    if (status != TALLIS_OK)
        return status;
    while (!is_answered(self)) {
        int number = await_news(self, CLI_FOREVER);
        if (number != 0) {
            self->ended_by = number;
            tallis_lock_cancel(client, plan->names[0], self, NULL);
        }
    }
    if (self->ended_by != 0) {
        *exit_code = CLI_EXIT_SIGNALLED + self->ended_by;
        return cli_fail(error, TALLIS_CANCELLED, "stopped waiting: %s", strsignal(self->ended_by));
    }
    *error = self->failure;
    return self->failure.status;
}

/* Moves the watchdog's alarm to the lease's end. Once that has passed it is too late, even if this
 * process was only stopped and the lock has survived. */
static void reset_watchdog(guard *self)
{
    int64_t now_ms = cli_watchdog_now_ms();
    int64_t left_ms = tallis_lock_remaining_ms(self->lock);
    if (!self->lost)
        self->lost = !cli_watchdog_set(&self->watchdog, now_ms + left_ms) || left_ms == 0;
}

static void supervise(guard *self)
{
    int64_t interval_ms = self->plan->options.ttl_ms / RESETS_PER_LEASE + 1;
    int timeout_ms = interval_ms < RESET_INTERVAL_MAX_MS ? (int)interval_ms : RESET_INTERVAL_MAX_MS;
    while (!self->job.ended) {
        int number = await_news(self, timeout_ms);
        reset_watchdog(self);
        if (number == SIGCHLD) {
            if (!cli_watchdog_is_alive(&self->watchdog))
                cli_job_signal(&self->job, SIGKILL);
            cli_job_update(&self->job);
        } else if (number != 0) {
            cli_job_signal(&self->job, number);
        }
    }
    reset_watchdog(self);
}

static tallis_status run_job(guard *self, int *exit_code, tallis_error *error)
{
    static const int while_running[] = {SIGCHLD, SIGCONT, SIGTSTP,  SIGUSR1,
                                        SIGUSR2, SIGALRM, SIGWINCH, 0};
    signal(SIGCHLD, SIG_DFL);
    signal(SIGCONT, SIG_DFL);
    catch_signals(self, while_running);
    tallis_status status =
        cli_job_prepare(&self->job, self->plan->command, self->plan->url,
                        tallis_lock_fence(self->lock), &self->inherited_mask, error);
    if (status != TALLIS_OK)
        return status;
    status = cli_watchdog_start(&self->watchdog, self->job.pid, self->plan->grace_ms, error);
    if (status == TALLIS_OK)
        reset_watchdog(self);
    if (status == TALLIS_OK && !self->lost)
        status = cli_job_start(&self->job, exit_code, error);
    else
        cli_job_signal(&self->job, SIGKILL);

    supervise(self);
    cli_watchdog_stop(&self->watchdog, self->lost);
    self->had_terminal = cli_job_finish(&self->job);
    int result = self->job.result;
    self->ended_by = WIFSIGNALED(result) ? WTERMSIG(result) : 0;
    if (status == TALLIS_OK)
        *exit_code = WIFEXITED(result) ? WEXITSTATUS(result) : CLI_EXIT_SIGNALLED + self->ended_by;
    return status;
}

/* A command that ran to its end under the lock keeps its exit code if only the release fails. */
static tallis_status release(guard *self, int *exit_code, tallis_error *error)
{
    bool is_done = self->plan->options.once_per_ms && *exit_code == 0 && !self->lost &&
                   tallis_lock_held(self->lock) &&
                   tallis_lock_mark_done(self->lock, NULL) == TALLIS_OK;
    tallis_status status = tallis_lock_release(self->lock, error);
    self->lock = NULL;
    if (status != TALLIS_LOST && self->lost)
        status = cli_fail(error, TALLIS_LOST, "the lease of the lock was not renewed in time");
    if (status == TALLIS_LOST) {
        *exit_code = EXIT_LOST;
        return status;
    }
    if (status != TALLIS_OK)
        cli_say("warning: %sthe lock may stay until its lease ends: %s",
                is_done ? "this run may not be on record, and " : "", error->message);
    return TALLIS_OK;
}

static void die_of_interrupt(void)
{
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, SIGINT);
    raise(SIGINT);
    pthread_sigmask(SIG_UNBLOCK, &one, NULL);
}

/* A script stops at Ctrl-C only if it gets the signal and its command dies of it. While the job has
 * the terminal, the keys' signals miss our group, which the script is in. */
static void share_interrupt(const guard *self)
{
    int number = self->ended_by;
    if (number != SIGINT && number != SIGQUIT)
        return;
    bool received = sigismember(&self->received, number);
    if (!received && self->had_terminal)
        kill(0, number);
    if (number == SIGINT && (received ? self->typed : self->had_terminal))
        (void)atexit(die_of_interrupt);
}

tallis_status cli_guard_run(tallis_client *client, const cli_guard_plan *plan, int *exit_code,
                            tallis_error *error)
{
    static const int while_waiting[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, 0};
    guard self = {.plan = plan,
                  .signals = -1,
                  .news = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                  .mutex = PTHREAD_MUTEX_INITIALIZER};
    pthread_sigmask(SIG_BLOCK, NULL, &self.inherited_mask);
    sigemptyset(&self.caught);
    sigemptyset(&self.received);
    catch_signals(&self, while_waiting);

    tallis_status status;
    if (self.news < 0 || self.signals < 0)
        status = cli_fail(error, TALLIS_NO_RESOURCES, "cannot watch signals: %s", strerror(errno));
    else
        status = acquire(&self, client, exit_code, error);
    if (status == TALLIS_OK)
        status = run_job(&self, exit_code, error);
    if (status == TALLIS_OK)
        status = release(&self, exit_code, error);
    tallis_lock_release(self.lock, NULL);
    share_interrupt(&self);
    close(self.signals);
    close(self.news);
    return status;
}
