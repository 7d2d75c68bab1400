/* An HTTP gateway on libuv that gives each client's address one rate limit across forked workers.
 *
 *     TALLIS_URL=redis://127.0.0.1 gateway 8080 100/1m 4
 *
 * It has no thread or queue of its own. Each worker's loop watches tallis_fd() and calls
 * tallis_dispatch(), so decisions arrive on the loop's thread like any other event. An admitted
 * request is answered with 200 here, where your gateway would forward it.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <tallis/tallis.h>
#include <unistd.h>
#include <uv.h>

enum {
    WORKERS_MAX = 64,
    HEAD_MAX = 8192,
    HEAD_TIMEOUT_MS = 10000,
    CALLBACKS_AT_ONCE = 256 /* so that a burst of decisions cannot starve the sockets */
};

/* It carries one request. */
typedef struct connection {
    uv_tcp_t socket;
    uv_timer_t head_timeout;
    uv_write_t write;
    size_t size;
    char text[HEAD_MAX]; /* the request's head, and later the response */
} connection;

static tallis_limit_rule rule;
static const tallis_limit_policy policy = {.size = sizeof policy, .rules = &rule, .rule_count = 1};

static struct {
    tallis_client *client;
    uv_tcp_t listener;
    uv_poll_t callbacks;
    uv_signal_t stop;
    size_t users; /* the listener and the connections, which may all still need the client */
} worker;

static _Noreturn void die(const char *reason)
{
    fprintf(stderr, "gateway: %s\n", reason);
    exit(EXIT_FAILURE);
}

static void must(int uv_result)
{
    if (uv_result < 0)
        die(uv_strerror(uv_result));
}

/* The loop ends when it no longer watches the client. */
static void on_socket_closed(uv_handle_t *socket)
{
    free(socket->data);
    if (--worker.users == 0)
        uv_close((uv_handle_t *)&worker.callbacks, NULL);
}

static void on_timer_closed(uv_handle_t *timer)
{
    connection *c = timer->data;
    uv_close((uv_handle_t *)&c->socket, on_socket_closed);
}

static void hang_up(connection *c)
{
    uv_read_stop((uv_stream_t *)&c->socket);
    uv_close((uv_handle_t *)&c->head_timeout, on_timer_closed);
}

static void on_written(uv_write_t *write, int result)
{
    (void)result;
    hang_up(write->handle->data);
}

static void add_header(connection *c, const char *name, const char *value)
{
    if (*value)
        c->size +=
            (size_t)snprintf(c->text + c->size, HEAD_MAX - c->size, "%s: %s\r\n", name, value);
}

static void on_decision(void *context, const tallis_error *error,
                        const tallis_limit_decision *decision)
{
    connection *c = context;
    tallis_limit_headers headers = {0};
    const char *status = "503 Service Unavailable";
    if (error) {
        fprintf(stderr, "gateway: %s\n", error->message);
    } else {
        status = decision->allowed ? "200 OK" : "429 Too Many Requests";
        tallis_limit_headers_format(decision, &headers);
    }
    c->size = (size_t)snprintf(c->text, HEAD_MAX, "HTTP/1.1 %s\r\n", status);
    add_header(c, "RateLimit", headers.rate_limit);
    add_header(c, "RateLimit-Policy", headers.rate_limit_policy);
    add_header(c, "Retry-After", headers.retry_after);

    static char end[] = "Content-Length: 0\r\nConnection: close\r\n\r\n";
    uv_buf_t parts[] = {{.base = c->text, .len = c->size}, {.base = end, .len = strlen(end)}};
    if (uv_write(&c->write, (uv_stream_t *)&c->socket, parts, 2, on_written) < 0)
        hang_up(c);
}

/* Nothing else happens to the connection until its decision comes. */
static void ask_for_decision(connection *c)
{
    uv_read_stop((uv_stream_t *)&c->socket);
    uv_timer_stop(&c->head_timeout);

    struct sockaddr_in peer;
    int size = sizeof peer;
    if (uv_tcp_getpeername(&c->socket, (struct sockaddr *)&peer, &size) < 0) {
        hang_up(c);
        return;
    }
    char name[64] = "gateway:";
    uv_ip4_name(&peer, name + strlen(name), sizeof name - strlen(name));

    tallis_error error;
    if (tallis_limit_take_async(worker.client, name, &policy, 1, on_decision, c, &error) !=
        TALLIS_OK)
        on_decision(c, &error, NULL);
}

/* A head that is too long leaves no room, which libuv reports as a failed read. */
static void on_room_needed(uv_handle_t *socket, size_t suggested, uv_buf_t *room)
{
    (void)suggested;
    connection *c = socket->data;
    *room = (uv_buf_t){.base = c->text + c->size, .len = HEAD_MAX - c->size};
}

static void on_read(uv_stream_t *socket, ssize_t count, const uv_buf_t *room)
{
    (void)room;
    connection *c = socket->data;
    if (count < 0) {
        hang_up(c);
        return;
    }
    c->size += (size_t)count;
    if (memmem(c->text, c->size, "\r\n\r\n", 4))
        ask_for_decision(c);
}

static void on_head_timeout(uv_timer_t *timer)
{
    hang_up(timer->data);
}

static void on_connection(uv_stream_t *listener, int result)
{
    if (result < 0)
        return;
    connection *c = calloc(1, sizeof *c);
    if (!c)
        die("out of memory");
    worker.users++;
    must(uv_tcp_init(listener->loop, &c->socket));
    must(uv_timer_init(listener->loop, &c->head_timeout));
    c->socket.data = c->head_timeout.data = c;
    must(uv_timer_start(&c->head_timeout, on_head_timeout, HEAD_TIMEOUT_MS, 0));
    if (uv_accept(listener, (uv_stream_t *)&c->socket) < 0 ||
        uv_read_start((uv_stream_t *)&c->socket, on_room_needed, on_read) < 0)
        hang_up(c);
}

static void on_callbacks_waiting(uv_poll_t *poll, int result, int events)
{
    (void)poll;
    (void)events;
    must(result);
    tallis_dispatch(worker.client, CALLBACKS_AT_ONCE);
}

/* Requests that have been accepted are still answered. */
static void on_stop(uv_signal_t *stop, int number)
{
    (void)number;
    uv_unref((uv_handle_t *)stop);
    if (!uv_is_closing((uv_handle_t *)&worker.listener))
        uv_close((uv_handle_t *)&worker.listener, on_socket_closed);
}

/* Each worker opens a client of its own, after the fork. */
static int serve(int listening)
{
    tallis_options options = {.size = sizeof options, .event_loop = true, .lazy = true};
    tallis_error error;
    if (tallis_open_with(&worker.client, getenv("TALLIS_URL"), &options, &error) != TALLIS_OK)
        die(error.message);

    uv_loop_t *loop = uv_default_loop();
    must(uv_poll_init(loop, &worker.callbacks, tallis_fd(worker.client)));
    must(uv_poll_start(&worker.callbacks, UV_READABLE, on_callbacks_waiting));
    must(uv_tcp_init(loop, &worker.listener));
    must(uv_tcp_open(&worker.listener, listening));
    must(uv_listen((uv_stream_t *)&worker.listener, SOMAXCONN, on_connection));
    worker.users = 1;
    must(uv_signal_init(loop, &worker.stop));
    must(uv_signal_start(&worker.stop, on_stop, SIGTERM));
    sigset_t term;
    sigemptyset(&term);
    sigaddset(&term, SIGTERM);
    pthread_sigmask(SIG_UNBLOCK, &term, NULL);

    uv_run(loop, UV_RUN_DEFAULT);
    if (tallis_close(worker.client, &error) != TALLIS_OK)
        die(error.message);
    return EXIT_SUCCESS;
}

static int number_within(const char *text, int least, int most)
{
    char *end;
    long number = strtol(text, &end, 10);
    if (end == text || *end || number < least || number > most)
        die("the port must be from 0 to 65535, and the workers from 1 to 64");
    return (int)number;
}

/* Port 0 asks for any free one. */
static int listen_on_loopback(int port)
{
    struct sockaddr_in address;
    socklen_t size = sizeof address;
    must(uv_ip4_addr("127.0.0.1", port, &address));
    int listening = socket(AF_INET, SOCK_STREAM, 0);
    if (listening < 0 ||
        setsockopt(listening, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(listening, (struct sockaddr *)&address, size) < 0 ||
        listen(listening, SOMAXCONN) < 0 ||
        getsockname(listening, (struct sockaddr *)&address, &size) < 0)
        die(strerror(errno));
    printf("http://127.0.0.1:%d\n", ntohs(address.sin_port));
    fflush(stdout);
    return listening;
}

int main(int argc, char **argv)
{
    tallis_error error;
    if (argc != 4)
        die("usage: gateway PORT RULE WORKERS");
    if (tallis_limit_rule_parse(argv[2], &rule, &error) != TALLIS_OK)
        die(error.message);
    int count = number_within(argv[3], 1, WORKERS_MAX);
    int listening = listen_on_loopback(number_within(argv[1], 0, UINT16_MAX));

    /* The gateway stops when it is told to, or when a worker has failed. A worker that is only
     * suspended has not failed. */
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL, .sa_flags = SA_NOCLDSTOP}, NULL);
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGCHLD);
    sigprocmask(SIG_BLOCK, &stops, NULL);
    signal(SIGPIPE, SIG_IGN);

    pid_t workers[WORKERS_MAX];
    int started = 0;
    for (; started < count && (workers[started] = fork()) >= 0; started++) {
        if (workers[started] == 0)
            return serve(listening);
    }
    close(listening);
    int cause;
    bool ok = started == count && sigwait(&stops, &cause) == 0 && cause != SIGCHLD;
    for (int i = 0; i < started; i++) {
        kill(workers[i], SIGCONT);
        kill(workers[i], SIGTERM);
    }
    for (int status; wait(&status) > 0;)
        ok = ok && status == 0;
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
