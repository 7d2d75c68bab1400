#include "base/thread.h"

#include <errno.h>
#include <linux/futex.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/error.h"

/* How many more bytes `ulimit -v` lets the process map. It is 0 if that cannot be found out. */
static rlim_t address_space_left(void)
{
    struct rlimit space;
    if (getrlimit(RLIMIT_AS, &space) != 0 || space.rlim_cur == RLIM_INFINITY)
        return RLIM_INFINITY;
    FILE *sizes = fopen("/proc/self/statm", "re");
    if (!sizes)
        return 0;
    char pages[32];
    rlim_t used = fgets(pages, sizeof pages, sizes)
                      ? strtoul(pages, NULL, 10) * (rlim_t)getpagesize()
                      : space.rlim_cur;
    (void)fclose(sizes);
    return space.rlim_cur - TL_MIN(used, space.rlim_cur);
}

/* glibc reserves 64 MiB of address space for each thread's malloc arena. Under a tight `ulimit -v`,
 * a thread that gets one may leave no room for the next thread's stack. One that gets none tries
 * again at every malloc(), and then maps pages for that one block. So threads get arenas of their
 * own only while there is room for several. */
static void share_arenas_if_space_is_short(void)
{
    enum {
        AMPLE_ROOM = 512 * 1024 * 1024
    };
    if (address_space_left() < AMPLE_ROOM)
        (void)mallopt(M_ARENA_MAX, 1);
}

tallis_status tl_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                              void *argument, tallis_error *error)
{
    TL_DEFER_CANCELLATION();
    share_arenas_if_space_is_short();
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure)
        return tl_fail(error, TALLIS_NO_RESOURCES, "cannot start a thread: %s",
                       tl_errno_text(failure));
    pthread_setname_np(*thread, name);
    return TALLIS_OK;
}

void tl_thread_await(pthread_t thread)
{
    TL_DEFER_CANCELLATION();
    pthread_join(thread, NULL);
}

tallis_status tl_thread_start_once(tl_thread *thread, const char *name, void *(*run)(void *),
                                   void *argument, tallis_error *error)
{
    tallis_status status = TALLIS_OK;
    pthread_mutex_lock(&thread->starting);
    if (!thread->started)
        status = tl_thread_start(&thread->id, name, run, argument, error);
    thread->started = status == TALLIS_OK;
    pthread_mutex_unlock(&thread->starting);
    return status;
}

void tl_thread_join(tl_thread *thread)
{
    pthread_mutex_lock(&thread->starting);
    bool started = thread->started;
    pthread_mutex_unlock(&thread->starting);
    if (started)
        tl_thread_await(thread->id);
}

bool tl_cond_wait(pthread_cond_t *cond, pthread_mutex_t *mutex, tl_time deadline)
{
    TL_DEFER_CANCELLATION();
    if (deadline == TL_NEVER)
        return pthread_cond_wait(cond, mutex) == 0;
    struct timespec until = tl_timespec(deadline);
    return pthread_cond_clockwait(cond, mutex, CLOCK_MONOTONIC, &until) == 0;
}

void tl_futex_wait_as(atomic_uint *word, unsigned value, uint32_t bits, tl_time deadline)
{
    struct timespec until = tl_timespec(deadline);
    syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, value, deadline == TL_NEVER ? NULL : &until,
            NULL, bits);
}

void tl_futex_wake_among(atomic_uint *word, uint32_t bits)
{
    syscall(SYS_futex, word, FUTEX_WAKE_BITSET_PRIVATE, INT32_MAX, NULL, NULL, bits);
}

void tl_futex_wake_one(atomic_uint *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

enum latch_state {
    SHUT,
    AWAITED,
    OPEN
};

/* The waiter may already have freed the latch when the wake-up is sent. That is harmless, since the
 * kernel uses only the address. */
void tl_latch_open(tl_latch *latch)
{
    if (atomic_exchange(&latch->state, OPEN) == AWAITED)
        tl_futex_wake(&latch->state);
}

void tl_latch_await(tl_latch *latch)
{
    atomic_compare_exchange_strong(&latch->state, &(unsigned){SHUT}, AWAITED);
    while (latch->state != OPEN)
        tl_futex_wait(&latch->state, AWAITED, TL_NEVER);
}

int tl_poll(struct pollfd *fds, size_t count, tl_time deadline)
{
    TL_DEFER_CANCELLATION();
    tl_time left = deadline > 0 ? deadline - tl_now() : 0;
    struct timespec timeout = tl_timespec(TL_MAX(left, 0));
    int ready = ppoll(fds, count, deadline == TL_NEVER ? NULL : &timeout, NULL);
    return TL_MAX(ready, 0);
}

void tl_sleep_until(tl_time deadline)
{
    while (tl_now() < deadline)
        tl_poll(NULL, 0, deadline);
}

tallis_status tl_eventfd_open(int *fd, tallis_error *error)
{
    *fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (*fd < 0)
        return tl_fail(error, TALLIS_NO_RESOURCES, "cannot open a descriptor: %s",
                       tl_errno_text(errno));
    return TALLIS_OK;
}

void tl_eventfd_signal(int fd)
{
    TL_DEFER_CANCELLATION();
    eventfd_write(fd, 1);
}

void tl_eventfd_clear(int fd)
{
    TL_DEFER_CANCELLATION();
    eventfd_t count;
    eventfd_read(fd, &count);
}

void tl_eventfd_close(int fd)
{
    TL_DEFER_CANCELLATION();
    if (fd >= 0)
        close(fd);
}

bool tl_eventfd_await(int fd, tl_time deadline)
{
    struct pollfd watched = {.fd = fd, .events = POLLIN};
    while (tl_poll(&watched, 1, deadline) == 0) {
        if (tl_now() >= deadline)
            return false;
    }
    return true;
}
