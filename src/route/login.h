/* A client's credentials, which may change while it runs. Thread-safe. */
#ifndef TL_ROUTE_LOGIN_H
#define TL_ROUTE_LOGIN_H

#include "base/thread.h"
#include "route/settings.h"

typedef struct tl_login {
    const tl_settings *settings;

    /* Grows with each change. A connection that logged in under an earlier one does so again. */
    atomic_uint version;
    _Atomic(tl_time) due_at; /* when tl_login_poll() should next be called */

    pthread_mutex_t fetching; /* held while the file is read or the callback runs */
    pthread_mutex_t mutex;    /* guards `command`, and is never held for long */
    tl_buffer command;        /* the AUTH of this version; empty if there is no password yet */
} tl_login;

/* Destroy the login whether or not this succeeds. */
tallis_status tl_login_init(tl_login *login, const tl_settings *settings, tallis_error *error);
void tl_login_destroy(tl_login *login);

/* Appends an AUTH command, unless there is neither a user nor a password. */
void tl_auth_write(tl_buffer *out, const char *user, const char *password);

/* Appends the latest AUTH command, if there is one, and gives its version. Never blocks. */
unsigned tl_login_write(tl_login *login, tl_buffer *out);

/* The same for a new connection. It reads the file or runs the callback, so it may block. */
tallis_status tl_login_write_fresh(tl_login *login, tl_buffer *out, unsigned *version,
                                   tallis_error *error);

/* Reads the file or runs the callback, and makes a new version if the credentials have changed. */
void tl_login_poll(tl_login *login);

/* Makes a new version, if these differ. A NULL `user` stands for the one in the settings. */
tallis_status tl_login_set(tl_login *login, const char *user, const char *password,
                           tallis_error *error);

#endif
