/* Where the local server keeps its files, and the URL that reaches it. */
#include "server/local.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "message.h"

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value != '\0' ? value : NULL;
}

static const char *home_directory(void)
{
    const struct passwd *user = variable("HOME") ? NULL : getpwuid(geteuid());
    return user ? user->pw_dir : variable("HOME");
}

tallis_status cli_local_locate(cli_local *local, tallis_error *error)
{
    const char *state = variable("XDG_STATE_HOME");
    const char *base = state ? state : home_directory();
    if (!base)
        return cli_fail(error, TALLIS_UNAVAILABLE,
                        "the local server has nowhere to keep its data; set XDG_STATE_HOME");
    int size = snprintf(local->directory, sizeof local->directory, "%s%s/tallis", base,
                        state ? "" : "/.local/state");
    if (size >= PATH_MAX)
        return cli_fail(error, TALLIS_INVALID, "the path in XDG_STATE_HOME is too long");
    return TALLIS_OK;
}

static tallis_status cannot_use(const char *path, const char *reason, tallis_error *error)
{
    return cli_fail(error, TALLIS_UNAVAILABLE, "the local server cannot use %.300s: %s", path,
                    reason);
}

static bool make_directories(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        (void)mkdir(path, S_IRWXU); /* if this matters, the last one fails too */
        *slash = '/';
    }
    return mkdir(path, S_IRWXU) == 0 || errno == EEXIST;
}

/* Whoever else could write to the directory could put a socket of their own in it. */
static tallis_status make_private(const char *path, tallis_error *error)
{
    struct stat facts;
    if (lstat(path, &facts) != 0)
        return cannot_use(path, strerror(errno), error);
    if (!S_ISDIR(facts.st_mode))
        return cannot_use(path, "it is not a directory", error);
    if (facts.st_uid != geteuid())
        return cannot_use(path, "it belongs to another user", error);
    if ((facts.st_mode & (S_IRWXG | S_IRWXO)) && chmod(path, S_IRWXU) != 0)
        return cannot_use(path, strerror(errno), error);
    return TALLIS_OK;
}

static bool set_address(cli_local *local, const char *directory)
{
    local->address = (struct sockaddr_un){.sun_family = AF_UNIX};
    size_t room = sizeof local->address.sun_path;
    return (size_t)snprintf(local->address.sun_path, room, "%s/" CLI_LOCAL_SOCKET, directory) <
           room;
}

/* A socket's address holds only 107 bytes, so a deep directory is reached through a short link. It
 * is in /tmp, since that is the one place on which a login and a cron job agree. */
static tallis_status link_from_tmp(cli_local *local, tallis_error *error)
{
    char link[sizeof local->address.sun_path - sizeof CLI_LOCAL_SOCKET];
    int size = snprintf(link, sizeof link, "/tmp/tallis-%u", geteuid());
    if (!make_directories(link))
        return cannot_use(link, strerror(errno), error);
    tallis_status status = make_private(link, error);
    if (status != TALLIS_OK)
        return status;

    unsigned long long hash = 0xcbf29ce484222325; /* FNV-1a */
    for (const char *at = local->directory; *at; at++)
        hash = (hash ^ (unsigned char)*at) * 0x100000001b3;
    (void)snprintf(link + size, sizeof link - (size_t)size, "/%016llx", hash);
    if (symlink(local->directory, link) != 0 && errno != EEXIST)
        return cannot_use(link, strerror(errno), error);
    (void)set_address(local, link);
    return TALLIS_OK;
}

static void set_url(cli_local *local)
{
    char *end = stpcpy(local->url, "unix://");
    for (const unsigned char *at = (unsigned char *)local->address.sun_path; *at; at++)
        end += snprintf(end, sizeof "%00", isalnum(*at) || strchr("/-._~", *at) ? "%c" : "%%%02X",
                        *at);
}

tallis_status cli_local_prepare(cli_local *local, tallis_error *error)
{
    char real[PATH_MAX];
    if (!realpath(local->directory, real) &&
        (!make_directories(local->directory) || !realpath(local->directory, real)))
        return cannot_use(local->directory, strerror(errno), error);
    memcpy(local->directory, real, strlen(real) + 1);
    tallis_status status = make_private(local->directory, error);
    if (status == TALLIS_OK && !set_address(local, local->directory))
        status = link_from_tmp(local, error);
    if (status == TALLIS_OK)
        set_url(local);
    return status;
}

int cli_local_open(const cli_local *local, const char *name)
{
    int directory = open(local->directory, O_PATH | O_CLOEXEC);
    if (directory < 0)
        return -1;
    int file = openat(directory, name, O_RDONLY | O_CLOEXEC);
    (void)close(directory);
    return file;
}
