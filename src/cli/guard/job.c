#include "guard/job.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "call.h"
#include "message.h"

/* The URL goes here because it may have a password, and other users can read a command line. */
static char **new_environment(const char *url, int64_t fence)
{
    char digits[sizeof "-9223372036854775808"];
    snprintf(digits, sizeof digits, "%" PRId64, fence);
    const cli_variable own[] = {{"TALLIS_FENCE=", digits}, {"TALLIS_URL=", url}};
    return cli_environment_with(own, url ? 2 : 1);
}

/* The death signal covers the case in which the watchdog is killed together with its parent. */
_Noreturn static void become(char **command, char **settings, const sigset_t *mask, int gate)
{
    char go = 0;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (read(gate, &go, 1) == 1) {
        sigprocmask(SIG_SETMASK, mask, NULL);
        execvpe(command[0], command, settings);
        int cause = errno;
        send(gate, &cause, sizeof cause, MSG_NOSIGNAL);
    }
    _exit(CLI_EXIT_NO_PROGRAM);
}

tallis_status cli_job_prepare(cli_job *job, char **command, const char *url, int64_t fence,
                              const sigset_t *mask, tallis_error *error)
{
    char **settings = new_environment(url, fence);
    int gate[2] = {-1, -1};
    bool ready = settings && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, gate) == 0;
    pid_t pid = ready ? fork() : -1;
    if (pid == 0) {
        close(gate[0]);
        become(command, settings, mask, gate[1]);
    }
    int cause = errno;
    free(settings);
    close(gate[1]);
    if (pid < 0) {
        close(gate[0]);
        return cli_fail(error, TALLIS_NO_RESOURCES, "cannot start a process: %s", strerror(cause));
    }
    setpgid(pid, pid);

    /* In a pipeline the terminal may be another member's, so the job gets it only by asking. */
    *job = (cli_job){.program = command[0],
                     .pid = pid,
                     .gate = gate[0],
                     .terminal = open("/dev/tty", O_RDWR | O_CLOEXEC),
                     .interactive = isatty(STDIN_FILENO) && isatty(STDOUT_FILENO)};
    return TALLIS_OK;
}

/* Says whether `from` had it. A process in the background may do this only with SIGTTOU blocked. */
static bool move_terminal(const cli_job *job, pid_t from, pid_t to)
{
    if (job->terminal < 0 || tcgetpgrp(job->terminal) != from)
        return false;
    sigset_t held;
    sigset_t before;
    sigemptyset(&held);
    sigaddset(&held, SIGTTOU);
    pthread_sigmask(SIG_BLOCK, &held, &before);
    tcsetpgrp(job->terminal, to);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return true;
}

static bool lend_terminal(const cli_job *job)
{
    return job->interactive && move_terminal(job, getpgrp(), job->pid);
}

tallis_status cli_job_start(cli_job *job, int *exit_code, tallis_error *error)
{
    int cause = 0;
    lend_terminal(job);
    send(job->gate, "", 1, MSG_NOSIGNAL);
    if (read(job->gate, &cause, sizeof cause) <= 0)
        return TALLIS_OK;
    *exit_code = cause == ENOENT ? CLI_EXIT_NO_PROGRAM : CLI_EXIT_CANNOT_RUN;
    return cli_fail(error, TALLIS_INVALID, "cannot run '%.200s': %s", job->program,
                    strerror(cause));
}

/* A stopped job could not act on a request to end. */
void cli_job_signal(const cli_job *job, int number)
{
    if (number == SIGCONT)
        lend_terminal(job);
    kill(-job->pid, number);
    if (number == SIGTERM || number == SIGHUP)
        kill(-job->pid, SIGCONT);
}

/* Returns true when we are continued, or false at once if no shell is there to do that. */
static bool stop_with(int number, bool whole_group)
{
    sigset_t one;
    sigset_t before;
    sigemptyset(&one);
    sigaddset(&one, number);
    pthread_sigmask(SIG_UNBLOCK, &one, &before);
    kill(whole_group ? 0 : getpid(), number);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    sigset_t pending;
    return sigpending(&pending) == 0 && sigismember(&pending, SIGCONT);
}

/* Nobody will give the job the terminal, and it must not keep the lock for ever. */
static void hang_up(cli_job *job)
{
    if (!job->hung_up)
        cli_say("ending '%.200s': it needs the terminal, and no shell is left to give it that",
                job->program);
    cli_job_signal(job, job->hung_up ? SIGKILL : SIGHUP);
    job->hung_up = true;
}

/* The shell sees only our group, which the terminal would have stopped along with the job. */
static void follow_stop(cli_job *job, int number)
{
    if (number == SIGTSTP) {
        stop_with(number, move_terminal(job, job->pid, getpgrp()));
        cli_job_signal(job, SIGCONT);
    } else if (number == SIGTTIN || number == SIGTTOU) {
        job->interactive = true;
        if (lend_terminal(job))
            cli_job_signal(job, SIGCONT);
        else if (!stop_with(number, job->terminal >= 0))
            hang_up(job);
    }
}

void cli_job_update(cli_job *job)
{
    if (waitpid(job->pid, &job->result, WNOHANG | WUNTRACED) != job->pid)
        return;
    if (WIFSTOPPED(job->result))
        follow_stop(job, WSTOPSIG(job->result));
    else
        job->ended = true;
}

bool cli_job_finish(cli_job *job)
{
    bool had_terminal = move_terminal(job, job->pid, getpgrp());
    close(job->terminal);
    close(job->gate);
    return had_terminal;
}
