/* Dialling: from an address to a connection that is verified, logged in and ready for commands. */
#ifndef TL_ROUTE_LINK_H
#define TL_ROUTE_LINK_H

#include "net/connection.h"
#include "route/facts.h"
#include "route/login.h"

typedef struct tl_link {
    tl_connection *connection; /* NULL if there is none */
    tl_address address;
    tl_facts facts;

    tl_login *login;        /* the client's; NULL on a link to a Sentinel */
    unsigned login_version; /* of the credentials that it has */
    tl_time log_in_at;      /* when it may be sent others, after refusing some */
} tl_link;

typedef struct tl_dialer {
    const tl_settings *settings;
    tl_tls_context *tls; /* NULL without TLS */
    tl_login *login;
} tl_dialer;

typedef enum tl_role {
    TL_ROLE_PRIMARY,
    TL_ROLE_SEED,       /* a primary, or any node of a Cluster */
    TL_ROLE_FIRST_SEED, /* the same, which is also asked whether it is sharded */
    TL_ROLE_DATA,       /* a primary or a replica */
    TL_ROLE_SENTINEL
} tl_role;

/* Blocks, and tries each of the host's addresses until one has the role. It fails with:
 * - TALLIS_UNAVAILABLE for a fault that may pass at any moment, such as a cut or a loading server;
 * - TALLIS_NOT_FOUND if no server with the role is there, which may change in a failover;
 * - another status if trying again would not help. */
tallis_status tl_link_open(tl_link *link, const tl_dialer *dialer, const tl_address *address,
                           tl_role role, const tl_patience *patience, tallis_error *error);

void tl_link_close(tl_link *link); /* accepts one that has no connection */

/* tl_connection_exchange(), with the server named in a failure. */
tallis_status tl_link_exchange(tl_link *link, tl_reply **replies, size_t count,
                               const tl_patience *patience, tallis_error *error);

/* Logging in again. Every lasting connection is given new credentials before those that it has can
 * expire. The first function says when that is due, or gives TL_NEVER. */
tl_time tl_link_login_due(const tl_link *link);

/* The first appends the command. The second takes in its reply, and returns false for a refusal,
 * after which the connection keeps its old credentials and tries again later. */
void tl_link_write_login(tl_link *link);
bool tl_link_read_login(tl_link *link, const tl_reply *reply);

/* Does both if it is due, and blocks. The connection must be owed no reply. */
tallis_status tl_link_renew_login(tl_link *link, const tl_patience *patience, tallis_error *error);

/* A subscribed connection takes AUTH only in RESP3, so call this before subscribing. It blocks.
 * If the server refuses, the connection stays in RESP2. */
tallis_status tl_link_prepare_to_subscribe(tl_link *link, const tl_patience *patience,
                                           tallis_error *error);

/* Describes an error reply to a command that set-up needs, with a status as for tl_link_open(). */
tallis_status tl_link_refusal(const tl_reply *reply, const char *command, tallis_error *error);

/* Of the failures of several attempts, keeps in *kept the one that tells the user most. It starts
 * zeroed. */
void tl_keep_failure(tallis_error *kept, const tallis_error *failure);

static inline bool tl_dial_may_recover(tallis_status status)
{
    return status == TALLIS_UNAVAILABLE || status == TALLIS_NOT_FOUND ||
           status == TALLIS_NO_RESOURCES;
}

#endif
