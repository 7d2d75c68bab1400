/* Makes a loopback server seem distant: relay listen=PORT server=PORT delay_us=N.
 *
 * Requests wait for the whole delay and replies pass at once, which takes one timer a round trip.
 */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "support/bench.h"

enum {
    DESCRIPTORS = 4096,
    EVENTS = 128,
    READ_SIZE = 1 << 16
};

/* One with no bytes closes its descriptor. */
typedef struct parcel {
    struct parcel *next;
    int64_t due_ns;
    int to;
    size_t size;
    char bytes[];
} parcel;

typedef struct relay {
    int epoll;
    int listener;
    int64_t delay_ns;
    parcel *first;
    parcel *last;
    struct {
        int other;
        bool is_client;
        bool open;
    } ends[DESCRIPTORS];
} relay;

static struct sockaddr_in loopback(const char *setting)
{
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)bench_number(setting, 0)),
                                .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static void watch(relay *self, int fd, int other, bool is_client)
{
    const int on = 1;
    struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
    if (fd < 0 || fd >= DESCRIPTORS || epoll_ctl(self->epoll, EPOLL_CTL_ADD, fd, &event) != 0)
        bench_die("the relay cannot take another connection");
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    self->ends[fd].other = other;
    self->ends[fd].is_client = is_client;
    self->ends[fd].open = true;
}

static void admit(relay *self)
{
    struct sockaddr_in address = loopback("server");
    int client = accept(self->listener, NULL, NULL);
    int server = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(server, (struct sockaddr *)&address, sizeof address) != 0)
        bench_die("the relay cannot reach the server");
    watch(self, client, server, true);
    watch(self, server, client, false);
}

static void post(relay *self, int to, const char *bytes, size_t size)
{
    parcel *added = bench_alloc(1, sizeof *added + size);
    *added = (parcel){.due_ns = bench_now_ns() + self->delay_ns, .to = to, .size = size};
    memcpy(added->bytes, bytes, size);
    *(self->first ? &self->last->next : &self->first) = added;
    self->last = added;
}

static void take(relay *self, int fd)
{
    char bytes[READ_SIZE];
    int other = self->ends[fd].other;
    ssize_t size = read(fd, bytes, sizeof bytes);
    if (size <= 0) {
        for (int i = 0; i < 2; i++) {
            int end = i ? fd : other;
            epoll_ctl(self->epoll, EPOLL_CTL_DEL, end, NULL);
            self->ends[end].open = false;
            post(self, end, "", 0);
        }
    } else if (self->ends[fd].is_client) {
        post(self, other, bytes, (size_t)size);
    } else {
        send(other, bytes, (size_t)size, MSG_NOSIGNAL);
    }
}

/* Sends what is due, and gives the time until more will be. */
static struct timespec deliver(relay *self)
{
    while (self->first) {
        parcel *next = self->first;
        int64_t left_ns = next->due_ns - bench_now_ns();
        if (left_ns > 0)
            return (struct timespec){left_ns / 1000000000, left_ns % 1000000000};
        if (next->size)
            send(next->to, next->bytes, next->size, MSG_NOSIGNAL);
        else
            close(next->to);
        self->first = next->next;
        free(next);
    }
    return (struct timespec){.tv_sec = 60};
}

int main(int argc, char **argv)
{
    (void)argc;
    bench_init(argv);
    prctl(PR_SET_TIMERSLACK, 1);
    relay self = {.epoll = epoll_create1(0),
                  .listener = socket(AF_INET, SOCK_STREAM, 0),
                  .delay_ns = bench_number("delay_us", 1000) * 1000};
    struct sockaddr_in address = loopback("listen");
    if (bind(self.listener, (struct sockaddr *)&address, sizeof address) != 0 ||
        listen(self.listener, SOMAXCONN) != 0)
        bench_die("the relay cannot listen");
    watch(&self, self.listener, -1, false);

    for (;;) {
        /* epoll's own timeout is in whole milliseconds. */
        struct timespec timeout = deliver(&self);
        if (ppoll(&(struct pollfd){.fd = self.epoll, .events = POLLIN}, 1, &timeout, NULL) <= 0)
            continue;
        struct epoll_event events[EVENTS];
        int count = epoll_wait(self.epoll, events, EVENTS, 0);
        for (int i = 0; i < count; i++) {
            if (events[i].data.fd == self.listener)
                admit(&self);
            else if (self.ends[events[i].data.fd].open)
                take(&self, events[i].data.fd);
        }
    }
}
