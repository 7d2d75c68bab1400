/* Turning a child process into the local server. */
#include "server/local.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "command.h"
#include "message.h"

/* The child reports one of these, or an errno value. A successful exec closes the pipe instead. */
enum {
    ALREADY_RUNNING = -1,
    NOT_INSTALLED = -2
};

enum {
    REPORT_DESCRIPTOR = STDERR_FILENO + 1
};

/* Every path is relative, so the directory's name needs no quoting and may be of any length. */
static int exec_server(void)
{
    static char *const programs[] = {"redis-server", "valkey-server"};
    /* clang-format off */
    char *words[] = {NULL,
                     "--port", "0",
                     "--unixsocket", CLI_LOCAL_SOCKET,
                     "--unixsocketperm", "600",
                     "--appendonly", "yes",
                     "--appendfsync", "always",
                     "--save", "",
                     "--maxmemory-policy", "noeviction",
                     "--loglevel", "warning",
                     NULL};
    /* clang-format on */
    int failure = NOT_INSTALLED;
    for (size_t i = 0; i < CLI_COUNT(programs); i++) {
        words[0] = programs[i];
        (void)execvp(words[0], words);
        /* EACCES comes from any directory in PATH that cannot be searched. */
        if (errno != ENOENT && errno != ENOTDIR && errno != EACCES)
            failure = errno;
    }
    return failure;
}

static bool redirect(int descriptor, const char *path, int flags)
{
    int opened = open(path, flags | O_CLOEXEC, S_IRUSR | S_IWUSR);
    return opened >= 0 && dup2(opened, descriptor) >= 0;
}

/* Returns only on failure. */
static int become_server(const cli_local *local)
{
    sigset_t none;
    (void)sigemptyset(&none);
    (void)sigprocmask(SIG_SETMASK, &none, NULL);
    (void)umask(S_IRWXG | S_IRWXO);
    /* Newer servers refuse to start under a locale that is not installed. */
    if (setenv("LC_ALL", "C", 1) != 0 || chdir(local->directory) != 0)
        return errno;

    /* The server inherits this descriptor, and the lock with it. */
    int lock = open(CLI_LOCAL_LOCK, O_RDWR | O_CREAT, S_IRUSR | S_IWUSR);
    if (lock < 0)
        return errno;
    if (fcntl(lock, F_SETLK, &(struct flock){.l_type = F_WRLCK}) != 0)
        return errno == EAGAIN || errno == EACCES ? ALREADY_RUNNING : errno;

    if (!redirect(STDIN_FILENO, "/dev/null", O_RDONLY) ||
        !redirect(STDOUT_FILENO, CLI_LOCAL_LOG, O_WRONLY | O_CREAT | O_APPEND) ||
        dup2(STDOUT_FILENO, STDERR_FILENO) < 0)
        return errno;
    return exec_server();
}

/* The server is a grandchild in a session of its own, with none of the caller's descriptors: it
 * gets no Ctrl-C, keeps no pipe open, and is no child for `lock run` to reap. */
static _Noreturn void detach(const cli_local *local, int report)
{
    (void)dup2(report, REPORT_DESCRIPTOR);
    (void)fcntl(REPORT_DESCRIPTOR, F_SETFD, FD_CLOEXEC);
    closefrom(REPORT_DESCRIPTOR + 1);
    (void)setsid();
    pid_t server = fork();
    if (server > 0)
        _exit(EXIT_SUCCESS);
    int failure = server < 0 ? errno : become_server(local);
    _exit(write(REPORT_DESCRIPTOR, &failure, sizeof failure) < 0);
}

static int run_detached(const cli_local *local)
{
    int report[2];
    if (pipe2(report, O_CLOEXEC) != 0)
        return errno;
    pid_t child = fork();
    if (child == 0)
        detach(local, report[1]);
    int failure = child < 0 ? errno : 0;
    (void)close(report[1]);
    if (child > 0) {
        (void)TEMP_FAILURE_RETRY(read(report[0], &failure, sizeof failure));
        (void)TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    }
    (void)close(report[0]);
    return failure;
}

tallis_status cli_local_launch(const cli_local *local, bool *launched, tallis_error *error)
{
    int failure = run_detached(local);
    *launched = failure == 0;
    if (failure == NOT_INSTALLED)
        return cli_fail(error, TALLIS_UNAVAILABLE,
                        "no server is named, and neither redis-server nor valkey-server is "
                        "installed to run a local one; set TALLIS_URL, or install one, as with "
                        "'sudo apt install redis-server'");
    if (failure > 0)
        return cli_fail(error, TALLIS_UNAVAILABLE, "cannot start the local server in %.300s: %s",
                        local->directory, strerror(failure));
    return TALLIS_OK;
}
