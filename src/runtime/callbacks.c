#include "runtime/callbacks.h"

#include <errno.h>
#include <sys/epoll.h>

#include "base/error.h"

static _Thread_local const tl_callbacks *serving;
static _Thread_local const tallis_client *served;

const tallis_client *tl_thread_serves(const tallis_client *client)
{
    const tallis_client *before = served;
    served = client;
    return before;
}

const tallis_client *tl_thread_served(void)
{
    return served;
}

/* Waits for tasks, and takes them all. Gives NULL when it is time to stop. */
static tl_task *take_all(tl_callbacks *callbacks)
{
    pthread_mutex_lock(&callbacks->mutex);
    callbacks->busy = callbacks->waiting.first != NULL;
    if (!callbacks->busy && callbacks->linger && !callbacks->stopping) {
        pthread_mutex_unlock(&callbacks->mutex);
        callbacks->linger(callbacks);
        pthread_mutex_lock(&callbacks->mutex);
    }
    while (!callbacks->waiting.first && !callbacks->stopping)
        pthread_cond_wait(&callbacks->posted, &callbacks->mutex);
    tl_task *first = callbacks->waiting.first;
    callbacks->waiting = (tl_tasks){0};
    pthread_mutex_unlock(&callbacks->mutex);
    return first;
}

static void *run(void *argument)
{
    tl_callbacks *callbacks = argument;
    serving = callbacks;
    tl_thread_serves(callbacks->client);
    for (tl_task *task = take_all(callbacks); task;) {
        tl_task *next = task->next;
        task->run(task);
        task = next ? next : take_all(callbacks);
    }
    return NULL;
}

void tl_callbacks_init(tl_callbacks *callbacks, const tallis_client *client)
{
    *callbacks = (tl_callbacks){.client = client,
                                .fd = -1,
                                .eventfd = -1,
                                .mutex = PTHREAD_MUTEX_INITIALIZER,
                                .posted = PTHREAD_COND_INITIALIZER};
}

tallis_status tl_callbacks_open_fd(tl_callbacks *callbacks, tallis_error *error)
{
    tallis_status status = tl_eventfd_open(&callbacks->eventfd, error);
    if (status != TALLIS_OK)
        return status;
    struct epoll_event readable = {.events = EPOLLIN};
    callbacks->fd = epoll_create1(EPOLL_CLOEXEC);
    if (callbacks->fd < 0 ||
        epoll_ctl(callbacks->fd, EPOLL_CTL_ADD, callbacks->eventfd, &readable) < 0)
        return tl_fail(error, TALLIS_NO_RESOURCES, "cannot open a descriptor: %s",
                       tl_errno_text(errno));
    return TALLIS_OK;
}

void tl_callbacks_destroy(tl_callbacks *callbacks)
{
    tl_eventfd_close(callbacks->fd);
    tl_eventfd_close(callbacks->eventfd);
    pthread_mutex_destroy(&callbacks->mutex);
    pthread_cond_destroy(&callbacks->posted);
}

tallis_status tl_callbacks_start(tl_callbacks *callbacks, tallis_error *error)
{
    return callbacks->fd >= 0
               ? TALLIS_OK
               : tl_thread_ensure(&callbacks->thread, "tallis-callback", run, callbacks, error);
}

/* Makes the descriptor agree with the queue. Needs the mutex. */
static void update_fd(tl_callbacks *callbacks)
{
    bool wanted = callbacks->waiting.first != NULL;
    if (wanted != callbacks->readable)
        (wanted ? tl_eventfd_signal : tl_eventfd_clear)(callbacks->eventfd);
    callbacks->readable = wanted;
}

void tl_callbacks_post(tl_callbacks *callbacks, tl_tasks tasks)
{
    bool has_thread = callbacks->fd < 0;
    pthread_mutex_lock(&callbacks->mutex);
    tl_tasks_append(&callbacks->waiting, tasks);
    callbacks->busy = true;
    if (!has_thread && !callbacks->dispatching)
        update_fd(callbacks);
    pthread_mutex_unlock(&callbacks->mutex);
    if (has_thread)
        pthread_cond_signal(&callbacks->posted);
}

/* Returns false if another dispatch is under way. Until this one ends, posts signal nothing. */
static bool begin_dispatch(tl_callbacks *callbacks)
{
    pthread_mutex_lock(&callbacks->mutex);
    bool begun = !callbacks->dispatching;
    callbacks->dispatching = true;
    pthread_mutex_unlock(&callbacks->mutex);
    return begun;
}

/* The tasks that have not run go back before those that came meanwhile. If any are left the
 * descriptor is signalled anew, for a loop that hears only of changes. */
static void end_dispatch(tl_callbacks *callbacks, tl_tasks left)
{
    pthread_mutex_lock(&callbacks->mutex);
    if (left.first && callbacks->waiting.first)
        tl_tasks_append(&left, callbacks->waiting);
    if (left.first)
        callbacks->waiting = left;
    callbacks->busy = callbacks->waiting.first != NULL;
    callbacks->readable &= !callbacks->busy;
    callbacks->dispatching = false;
    update_fd(callbacks);
    pthread_mutex_unlock(&callbacks->mutex);
}

size_t tl_callbacks_dispatch(tl_callbacks *callbacks, size_t most)
{
    if (!begin_dispatch(callbacks))
        return 0;
    if (callbacks->collect)
        callbacks->collect(callbacks);
    pthread_mutex_lock(&callbacks->mutex);
    tl_tasks tasks = callbacks->waiting;
    callbacks->waiting = (tl_tasks){0};
    pthread_mutex_unlock(&callbacks->mutex);

    const tl_callbacks *outer = serving;
    const tallis_client *outer_client = tl_thread_serves(callbacks->client);
    serving = callbacks;
    callbacks->allowance = most;
    while (tasks.first && callbacks->allowance > 0) {
        tl_task *task = tasks.first;
        tasks.first = task->next;
        callbacks->allowance--;
        task->run(task);
    }
    size_t ran = most - callbacks->allowance;
    serving = outer;
    tl_thread_serves(outer_client);
    end_dispatch(callbacks, tasks);
    return ran;
}

bool tl_callbacks_are_idle(tl_callbacks *callbacks)
{
    pthread_mutex_lock(&callbacks->mutex);
    bool idle = !callbacks->busy;
    pthread_mutex_unlock(&callbacks->mutex);
    return idle;
}

void tl_callbacks_stop(tl_callbacks *callbacks)
{
    pthread_mutex_lock(&callbacks->mutex);
    callbacks->stopping = true;
    pthread_cond_signal(&callbacks->posted);
    pthread_mutex_unlock(&callbacks->mutex);
    tl_thread_join(&callbacks->thread);
}

bool tl_callbacks_are_serving(const tl_callbacks *callbacks)
{
    return serving == callbacks;
}
