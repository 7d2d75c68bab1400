#include "input/stages.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "message.h"
#include "stop.h"

enum {
    PIPE_SIZE = 1 << 20
};

tallis_status cli_file_open(cli_file *file, const char *path, tallis_error *error)
{
    bool standard = strcmp(path, "-") == 0;
    /* Without O_NONBLOCK, opening a FIFO would wait for a writer, deaf to a request to stop. */
    *file = (cli_file){.name = standard ? "standard input" : path,
                       .descriptor =
                           standard ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    struct stat facts;
    if (file->descriptor < 0 || fstat(file->descriptor, &facts) != 0)
        return cli_fail(error, TALLIS_INVALID, "cannot open %s: %s", file->name, strerror(errno));
    if (S_ISDIR(facts.st_mode) && !standard)
        return cli_fail(error, TALLIS_INVALID, "%s is a directory", file->name);
    /* With a larger pipe, its writer and we take fewer turns. */
    if (S_ISFIFO(facts.st_mode))
        (void)fcntl(file->descriptor, F_SETPIPE_SZ, PIPE_SIZE);
    file->regular = S_ISREG(facts.st_mode);
    file->size = file->regular ? (uint64_t)facts.st_size : 0;
    return TALLIS_OK;
}

cli_read cli_file_read(cli_file *file, cli_request *request)
{
    while (!file->ended) {
        if (!file->regular && !cli_await(file->descriptor, POLLIN, request->deadline_ms))
            return CLI_READ_IDLE;
        if (cli_stopped())
            return CLI_READ_STOPPED;
        ssize_t size = read(file->descriptor, request->into, request->capacity);
        if (size > 0) {
            request->size = (size_t)size;
            file->position += request->size;
            return CLI_READ_DATA;
        }
        if (size < 0 && errno != EINTR && errno != EAGAIN) {
            cli_error_set(request->error, TALLIS_INVALID, "cannot read %s: %s", file->name,
                          strerror(errno));
            return CLI_READ_FAILED;
        }
        file->ended = size == 0;
    }
    return CLI_READ_END;
}

cli_read cli_file_refuse(const cli_file *file, const cli_request *request, const char *problem)
{
    cli_error_set(request->error, TALLIS_INVALID, "%s %s", file->name, problem);
    return CLI_READ_FAILED;
}

void cli_file_close(cli_file *file)
{
    if (file->descriptor > STDIN_FILENO)
        (void)close(file->descriptor);
}
