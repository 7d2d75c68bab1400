#include "net/connection.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <utlist.h>

#include "base/thread.h"

enum {
    /* hiredis's reader shifts what is unread as it goes, so it is fed no more than this at once. */
    CHUNK_SIZE = 16 * 1024,

    /* A frozen server's host takes in small requests too, so those show no life. */
    LARGE_AMOUNT = 4096
};

/* Every connection that has a socket. The mutex is held while one is made or closed, and across a
 * fork, so a child sees the list as it truly is. */
static tl_connection *open_connections;
static pthread_mutex_t open_mutex = PTHREAD_MUTEX_INITIALIZER;

static void lock_open(void)
{
    pthread_mutex_lock(&open_mutex);
}

static void unlock_open(void)
{
    pthread_mutex_unlock(&open_mutex);
}

/* Otherwise the server would not see the parent die, and would keep its subscriptions. */
static void close_in_child(void)
{
    TL_DEFER_CANCELLATION();
    for (; open_connections; open_connections = open_connections->next) {
        close(open_connections->fd);
        open_connections->fd = -1;
    }
    unlock_open();
}

/* It runs when the library is loaded. At the first socket it could race another thread's fork,
 * whose child would then find the mutex held, or register the handlers a second time. */
__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(lock_open, unlock_open, close_in_child);
}

/* Returns 0 or an errno value. */
static int open_socket(tl_connection *connection, int family)
{
    lock_open();
    connection->fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int failure = connection->fd < 0 ? errno : 0;
    if (!failure)
        DL_APPEND(open_connections, connection);
    unlock_open();
    return failure;
}

/* How many bytes the socket holds that its peer has not acknowledged. */
static int count_unsent(const tl_connection *connection)
{
    int unsent = 0;
    return ioctl(connection->fd, SIOCOUTQ, &unsent) == 0 ? unsent : 0;
}

static void close_socket(tl_connection *connection)
{
    TL_DEFER_CANCELLATION();

    /* The kernel would go on sending for minutes, and deliver requests long after they failed. */
    if (count_unsent(connection) > 0)
        setsockopt(connection->fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                   sizeof(struct linger));

    /* A child that was spawned without fork() has a copy until it execs, which keeps the link up.
     */
    shutdown(connection->fd, SHUT_RDWR);
    lock_open();
    DL_DELETE(open_connections, connection);
    close(connection->fd);
    unlock_open();
}

static tallis_status fail_socket(int number, tallis_error *error)
{
    bool absent = number == ECONNREFUSED || number == ENOENT;
    tallis_status status = absent ? TALLIS_NOT_FOUND : TALLIS_UNAVAILABLE;
    return tl_fail(error, number == EACCES ? TALLIS_DENIED : status, "%s", tl_errno_text(number));
}

static void tune_tcp(int fd)
{
    static const struct {
        int level;
        int name;
        int value;
    } options[] = {
        {IPPROTO_TCP, TCP_NODELAY, 1},   {SOL_SOCKET, SO_KEEPALIVE, 1},
        {IPPROTO_TCP, TCP_KEEPIDLE, 15}, {IPPROTO_TCP, TCP_KEEPINTVL, 5},
        {IPPROTO_TCP, TCP_KEEPCNT, 3},
    };
    for (size_t i = 0; i < TL_COUNT(options); i++)
        setsockopt(fd, options[i].level, options[i].name, &options[i].value, sizeof(int));
}

static tallis_status connect_socket(tl_connection *connection, const tl_endpoint *endpoint,
                                    const tl_patience *patience, tallis_error *error)
{
    TL_DEFER_CANCELLATION();
    int family = endpoint->address.ss_family;
    int failure = open_socket(connection, family);
    if (failure)
        return fail_socket(failure, error);
    if (family != AF_UNIX)
        tune_tcp(connection->fd);
    if (connect(connection->fd, (const struct sockaddr *)&endpoint->address, endpoint->size) == 0)
        return TALLIS_OK;
    if (errno != EINPROGRESS)
        return fail_socket(errno, error);

    tallis_status status = tl_await_events(patience, connection->fd, POLLOUT, error);
    if (status != TALLIS_OK)
        return status;
    getsockopt(connection->fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof failure});
    return failure ? fail_socket(failure, error) : TALLIS_OK;
}

/* Sets *size to what was read into `chunk`, which is 0 if nothing has come. */
static tallis_status read_chunk(tl_connection *connection, char chunk[CHUNK_SIZE], size_t *size,
                                tallis_error *error)
{
    TL_DEFER_CANCELLATION();
    ssize_t got = recv(connection->fd, chunk, CHUNK_SIZE, 0);
    *size = (size_t)TL_MAX(got, 0);
    connection->hung_up = got == 0 || (got < 0 && errno == ECONNRESET);
    if (got == 0)
        return tl_fail(error, TALLIS_UNAVAILABLE, "the server closed the connection");
    if (got < 0)
        return errno == EAGAIN || errno == EINTR ? TALLIS_OK : fail_socket(errno, error);
    connection->activity++;
    if (connection->tls && !tl_tls_feed(connection->tls, (tl_slice){chunk, *size}))
        return tl_fail_memory(error);
    return TALLIS_OK;
}

static tallis_status flush_and_wait(tl_connection *connection, const tl_patience *patience,
                                    tallis_error *error)
{
    tallis_status status = tl_connection_flush(connection, error);
    if (status != TALLIS_OK)
        return status;
    return tl_await_events(patience, connection->fd, tl_connection_events(connection), error);
}

static tallis_status start_tls(tl_connection *connection, const tl_tls_peer *peer,
                               const tl_patience *patience, tallis_error *error)
{
    connection->tls = tl_tls_new(peer);
    if (!connection->tls)
        return tl_fail_memory(error);
    for (;;) {
        bool done = false;
        tallis_status status = tl_tls_handshake(connection->tls, peer, &done, error);
        if (status != TALLIS_OK || done)
            return status;

        char chunk[CHUNK_SIZE];
        size_t size = 0;
        status = flush_and_wait(connection, patience, error);
        if (status == TALLIS_OK)
            status = read_chunk(connection, chunk, &size, error);
        if (status != TALLIS_OK)
            return tl_fail(error, status,
                           "%s during the TLS handshake (it is stalled, or does not speak TLS)",
                           error ? error->message : "");
    }
}

tallis_status tl_connection_open(tl_connection **connection, const tl_endpoint *endpoint,
                                 const tl_tls_peer *peer, const tl_patience *patience,
                                 tallis_error *error)
{
    tl_connection *made = malloc(sizeof *made);
    if (!made)
        return tl_fail_memory(error);
    *made = (tl_connection){.fd = -1, .reader = tl_reader_new()};
    tallis_status status =
        made->reader ? connect_socket(made, endpoint, patience, error) : tl_fail_memory(error);
    if (status == TALLIS_OK && peer)
        status = start_tls(made, peer, patience, error);
    if (status == TALLIS_OK)
        *connection = made;
    else
        tl_connection_close(made);
    return status;
}

void tl_connection_close(tl_connection *connection)
{
    if (!connection)
        return;
    if (connection->fd >= 0)
        close_socket(connection);
    tl_tls_free(connection->tls);
    tl_reader_free(connection->reader);
    tl_buffer_free(&connection->out);
    tl_buffer_free(&connection->encrypted);
    free(connection);
}

short tl_connection_events(const tl_connection *connection)
{
    return connection->out.size > 0 || connection->encrypted.size > 0 ? POLLIN | POLLOUT : POLLIN;
}

/* A dead link gets data and gives no acknowledgement. A peer with no room acknowledges probes and
 * gets no data. So both must be recent. */
tl_time tl_connection_sending_at(const tl_connection *connection)
{
    struct tcp_info tcp;
    if (count_unsent(connection) < LARGE_AMOUNT ||
        getsockopt(connection->fd, IPPROTO_TCP, TCP_INFO, &tcp, &(socklen_t){sizeof tcp}) != 0)
        return 0;
    return tl_now() - TL_MAX(tcp.tcpi_last_data_sent, tcp.tcpi_last_ack_recv) * TL_MS;
}

static tallis_status send_wire(tl_connection *connection, tl_buffer *wire, tallis_error *error)
{
    TL_DEFER_CANCELLATION();
    if (wire->size == 0)
        return TALLIS_OK;
    ssize_t sent = send(connection->fd, wire->data + connection->sent,
                        wire->size - connection->sent, MSG_NOSIGNAL);
    if (sent < 0)
        return errno == EAGAIN || errno == EINTR ? TALLIS_OK : fail_socket(errno, error);

    /* The socket of a dead link takes bytes too, until it is full. So a send shows life only if an
     * earlier one had to leave some bytes. */
    connection->activity += connection->sent > 0;
    connection->sent += (size_t)sent;
    size_t left = wire->size - connection->sent;
    if (left == 0) {
        tl_buffer_clear(wire);
        connection->sent = 0;
    } else if (left < connection->sent) {
        memmove(wire->data, wire->data + connection->sent, left);
        wire->size = left;
        connection->sent = 0;
    }
    return TALLIS_OK;
}

tallis_status tl_connection_flush(tl_connection *connection, tallis_error *error)
{
    if (connection->out.failed)
        return tl_fail_memory(error);
    if (!connection->tls)
        return send_wire(connection, &connection->out, error);

    tallis_status status = tl_tls_encrypt(connection->tls, tl_buffer_slice(&connection->out),
                                          &connection->encrypted, error);
    tl_buffer_clear(&connection->out);
    return status == TALLIS_OK ? send_wire(connection, &connection->encrypted, error) : status;
}

static tallis_status fail_reader(const tl_connection *connection, tallis_error *error)
{
    if (tl_reader_lacks_memory(connection->reader))
        return tl_fail(error, TALLIS_NO_RESOURCES, "there is not enough memory for its reply");
    return tl_fail(error, TALLIS_SERVER_ERROR,
                   "its answer is not in the Redis protocol, or is nested too deeply for hiredis");
}

tallis_status tl_connection_receive(tl_connection *connection, tallis_error *error)
{
    char chunk[CHUNK_SIZE];
    size_t size = 0;
    tallis_status status = read_chunk(connection, chunk, &size, error);
    while (status == TALLIS_OK && size > 0) {
        if (connection->tls) {
            size = sizeof chunk;
            status = tl_tls_decrypt(connection->tls, chunk, &size, error);
        }
        if (connection->may_get_resp3)
            tl_resp3_rewrite(&connection->resp3, chunk, size);
        if (size > 0 && !tl_reader_feed(connection->reader, (tl_slice){chunk, size}))
            return fail_reader(connection, error);
        if (!connection->tls)
            break;
    }
    return status;
}

tallis_status tl_connection_next(tl_connection *connection, tl_reply **reply, tallis_error *error)
{
    return tl_reader_next(connection->reader, reply) ? TALLIS_OK : fail_reader(connection, error);
}

tallis_status tl_connection_exchange(tl_connection *connection, tl_reply **replies, size_t count,
                                     const tl_patience *patience, tallis_error *error)
{
    for (size_t i = 0; i < count; i++)
        replies[i] = NULL;
    tallis_status status = TALLIS_OK;
    for (size_t got = 0; status == TALLIS_OK && got < count;) {
        status = tl_connection_next(connection, &replies[got], error);
        if (replies[got]) {
            got++;
        } else if (status == TALLIS_OK) {
            status = flush_and_wait(connection, patience, error);
            if (status == TALLIS_OK)
                status = tl_connection_receive(connection, error);
        }
    }
    return status;
}
