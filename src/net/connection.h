/* One connection to a server, used by one thread at a time. After any failure, close it. A forked
 * child keeps none of them open. */
#ifndef TL_NET_CONNECTION_H
#define TL_NET_CONNECTION_H

#include "base/buffer.h"
#include "net/reply.h"
#include "net/resolve.h"
#include "net/tls.h"

#include <poll.h>

typedef struct tl_connection {
    tl_buffer out; /* commands are appended here, and sent by tl_connection_flush() */
    int fd;

    tl_reader *reader;
    bool may_get_resp3; /* its user sets this between replies */
    tl_resp3_position resp3;
    tl_tls *tls;
    tl_buffer encrypted;
    size_t sent;       /* of the buffer that holds the wire's bytes */
    uint64_t activity; /* grows whenever the server shows life, by sending or by making room */
    bool hung_up;      /* the server has closed or reset it */

    struct tl_connection *prev; /* among all that the process has open */
    struct tl_connection *next;
} tl_connection;

/* Blocks. `peer` is NULL for a connection without TLS. Gives TALLIS_NOT_FOUND if nothing listens.
 */
tallis_status tl_connection_open(tl_connection **connection, const tl_endpoint *endpoint,
                                 const tl_tls_peer *peer, const tl_patience *patience,
                                 tallis_error *error);

void tl_connection_close(tl_connection *connection); /* accepts NULL */

/* When the peer last took some of a large amount that the socket is still sending, or else 0. It
 * costs system calls. */
tl_time tl_connection_sending_at(const tl_connection *connection);

/* The poll() events to wait for. */
short tl_connection_events(const tl_connection *connection);

/* The connection's entry for poll(). For NULL it is one that poll() ignores. */
static inline struct pollfd tl_connection_pollfd(const tl_connection *connection)
{
    return connection ? (struct pollfd){connection->fd, tl_connection_events(connection), 0}
                      : (struct pollfd){.fd = -1};
}

/* These three never block. The first sends what the socket will take. The second takes in one
 * modest chunk, so call the third until it leaves *reply NULL before polling again. */
tallis_status tl_connection_flush(tl_connection *connection, tallis_error *error);
tallis_status tl_connection_receive(tl_connection *connection, tallis_error *error);
tallis_status tl_connection_next(tl_connection *connection, tl_reply **reply, tallis_error *error);

/* Sends what is in `out` and blocks for `count` replies, which the caller frees even on failure:
 * those that did not come are NULL. */
tallis_status tl_connection_exchange(tl_connection *connection, tl_reply **replies, size_t count,
                                     const tl_patience *patience, tallis_error *error);

#endif
