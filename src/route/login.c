#include "route/login.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "net/resp.h"

/* How often a file is read, and how soon a failure is tried again. */
#define POLL_INTERVAL TL_SECOND

/* The limits on how long a callback's answer is trusted, and the time for one that does not say. */
#define SHORTEST_TRUST (100 * TL_MS)
#define LONGEST_TRUST (3600 * TL_SECOND)
#define DEFAULT_TRUST (60 * TL_SECOND)

void tl_auth_write(tl_buffer *out, const char *user, const char *password)
{
    if (user && *user)
        TL_RESP_COMMAND(out, "AUTH", user, password ? password : "");
    else if (password && *password)
        TL_RESP_COMMAND(out, "AUTH", password);
}

static void wipe(tl_buffer *command)
{
    if (command->data)
        explicit_bzero(command->data, command->size);
    tl_buffer_free(command);
}

tallis_status tl_login_init(tl_login *login, const tl_settings *settings, tallis_error *error)
{
    *login = (tl_login){.settings = settings,
                        .fetching = PTHREAD_MUTEX_INITIALIZER,
                        .mutex = PTHREAD_MUTEX_INITIALIZER};
    if (!tl_settings_fetch_password(settings))
        tl_auth_write(&login->command, settings->login.user, settings->login.password);
    return login->command.failed ? tl_fail_memory(error) : TALLIS_OK;
}

void tl_login_destroy(tl_login *login)
{
    wipe(&login->command);
    pthread_mutex_destroy(&login->fetching);
    pthread_mutex_destroy(&login->mutex);
}

static tallis_status read_file(const char *path, tallis_credentials *found, tallis_error *error)
{
    char *password = found->password;
    FILE *file = fopen(path, "re");
    size_t size = file ? fread(password, 1, sizeof found->password, file) : 0;
    int failure = !file || ferror(file) ? errno : 0;
    if (file)
        (void)fclose(file);
    if (failure)
        return tl_fail(error, TALLIS_DENIED, "cannot read the password file '%s': %s", path,
                       tl_errno_text(failure));
    if (size == sizeof found->password || memchr(password, 0, size))
        return tl_fail(error, TALLIS_DENIED, "the password file '%s' is too long, or is not text",
                       path);
    while (size > 0 && (password[size - 1] == '\n' || password[size - 1] == '\r'))
        password[--size] = '\0';

    /* It is empty for a moment while it is being rewritten. */
    if (size == 0)
        return tl_fail(error, TALLIS_UNAVAILABLE, "the password file '%s' is empty", path);
    return TALLIS_OK;
}

static tallis_status run_callback(const tl_settings *settings, tallis_credentials *found,
                                  tallis_error *error)
{
    tallis_error cause = {0};
    if (settings->credentials(settings->credentials_context, found, &cause) != TALLIS_OK)
        return tl_fail(error, TALLIS_UNAVAILABLE, "the credentials callback failed: %.400s",
                       cause.message);
    if (!memchr(found->user, 0, sizeof found->user) ||
        !memchr(found->password, 0, sizeof found->password) || found->password[0] == '\0')
        return tl_fail(error, TALLIS_DENIED,
                       "the credentials callback gave no password, or text that has no end");
    return TALLIS_OK;
}

static tl_time trust_in(const tl_settings *settings, const tallis_credentials *found)
{
    if (settings->password_file)
        return POLL_INTERVAL;
    if (found->valid_ms == 0)
        return DEFAULT_TRUST;
    int64_t half_ms = TL_MIN(found->valid_ms / 2, LONGEST_TRUST / TL_MS);
    return TL_MAX(half_ms, SHORTEST_TRUST / TL_MS) * TL_MS;
}

/* Writes an AUTH command with fresh credentials, and sets *due_at to when to fetch others. */
static tallis_status fetch(tl_login *login, tl_buffer *command, tl_time *due_at,
                           tallis_error *error)
{
    TL_DEFER_CANCELLATION();
    const tl_settings *settings = login->settings;
    tallis_credentials *found = calloc(1, sizeof *found);
    if (!found)
        return tl_fail_memory(error);
    pthread_mutex_lock(&login->fetching);
    tallis_status status = settings->password_file
                               ? read_file(settings->password_file, found, error)
                               : run_callback(settings, found, error);
    pthread_mutex_unlock(&login->fetching);
    if (status == TALLIS_OK) {
        tl_auth_write(command, *found->user ? found->user : settings->login.user, found->password);
        *due_at = tl_now() + trust_in(settings, found);
    }
    explicit_bzero(found, sizeof *found);
    free(found);
    return command->failed ? tl_fail_memory(error) : status;
}

/* Leaves in `command` whichever of the two is no longer needed. */
static void replace(tl_login *login, tl_buffer *command)
{
    pthread_mutex_lock(&login->mutex);
    if (!tl_slice_equal(tl_buffer_slice(command), tl_buffer_slice(&login->command))) {
        tl_buffer old = login->command;
        login->command = *command;
        *command = old;
        login->version++;
    }
    pthread_mutex_unlock(&login->mutex);
}

unsigned tl_login_write(tl_login *login, tl_buffer *out)
{
    pthread_mutex_lock(&login->mutex);
    tl_buffer_put(out, tl_buffer_slice(&login->command));
    unsigned version = login->version;
    pthread_mutex_unlock(&login->mutex);
    return version;
}

/* This makes no new version. A callback may give another token each time, and each connection would
 * then make all the others log in again. */
tallis_status tl_login_write_fresh(tl_login *login, tl_buffer *out, unsigned *version,
                                   tallis_error *error)
{
    if (!tl_settings_fetch_password(login->settings)) {
        *version = tl_login_write(login, out);
        return TALLIS_OK;
    }
    *version = login->version;
    tl_buffer command = {0};
    tl_time due_at = 0;
    tallis_status status = fetch(login, &command, &due_at, error);
    tl_buffer_put(out, tl_buffer_slice(&command));

    pthread_mutex_lock(&login->mutex);
    if (status == TALLIS_OK && login->command.size == 0) {
        login->command = command;
        login->due_at = due_at;
        command = (tl_buffer){0};
    }
    pthread_mutex_unlock(&login->mutex);
    wipe(&command);
    return status;
}

void tl_login_poll(tl_login *login)
{
    tl_buffer command = {0};
    tl_time due_at = 0;
    if (fetch(login, &command, &due_at, NULL) == TALLIS_OK)
        replace(login, &command);
    else
        due_at = tl_now() + POLL_INTERVAL;
    login->due_at = due_at;
    wipe(&command);
}

tallis_status tl_login_set(tl_login *login, const char *user, const char *password,
                           tallis_error *error)
{
    if (tl_settings_fetch_password(login->settings))
        return tl_fail(error, TALLIS_INVALID,
                       "this client gets its password from a file or a callback");
    if (!password || !*password)
        return tl_fail(error, TALLIS_INVALID, "the password is NULL or empty");
    tl_buffer command = {0};
    tl_auth_write(&command, user ? user : login->settings->login.user, password);
    bool failed = command.failed;
    if (!failed)
        replace(login, &command);
    wipe(&command);
    return failed ? tl_fail_memory(error) : TALLIS_OK;
}
