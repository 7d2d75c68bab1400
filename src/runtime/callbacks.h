/* The one path on which users' code is called: a queue of tasks that run in order. It is served by
 * a thread of its own or, if it has a descriptor, by the program's event loop. */
#ifndef TL_RUNTIME_CALLBACKS_H
#define TL_RUNTIME_CALLBACKS_H

#include "base/task.h"
#include "base/thread.h"

typedef struct tl_callbacks tl_callbacks;
struct tl_callbacks {
    const tallis_client *client;

    /* Runs on the thread before it sleeps, and may wait a moment for `busy`. May be NULL. */
    void (*linger)(tl_callbacks *callbacks);
    void (*collect)(tl_callbacks *callbacks); /* starts a dispatch, and may post; may be NULL */
    atomic_bool busy;                         /* a task is queued or running */
    tl_thread thread;
    int fd;      /* an epoll set for the event loop, or -1 */
    int eventfd; /* in that set, and readable while tasks are queued */

    pthread_mutex_t mutex;
    pthread_cond_t posted;
    tl_tasks waiting;
    bool readable;
    bool dispatching;
    bool stopping;

    size_t allowance; /* how many more callbacks the dispatch under way may run */
};

void tl_callbacks_init(tl_callbacks *callbacks, const tallis_client *client);
void tl_callbacks_destroy(tl_callbacks *callbacks);

/* Has an event loop serve the queue, in place of a thread. */
tallis_status tl_callbacks_open_fd(tl_callbacks *callbacks, tallis_error *error);

/* Starts the thread, unless it has been or there is a descriptor. */
tallis_status tl_callbacks_start(tl_callbacks *callbacks, tallis_error *error);

/* Queues one or more tasks, from any thread and under any lock. */
void tl_callbacks_post(tl_callbacks *callbacks, tl_tasks tasks);

/* Runs up to `most` of the callbacks that are queued now, and gives how many ran. It runs none if
 * another dispatch is under way. */
size_t tl_callbacks_dispatch(tl_callbacks *callbacks, size_t most);

/* Whether no task is queued or running. */
bool tl_callbacks_are_idle(tl_callbacks *callbacks);

/* Runs the tasks that are queued, and ends the thread. */
void tl_callbacks_stop(tl_callbacks *callbacks);

/* Whether this thread is running a task of the queue. */
bool tl_callbacks_are_serving(const tl_callbacks *callbacks);

/* Marks this thread as one that runs users' code for `client`, which that code may then not wait to
 * close. Gives the client that it served before. */
const tallis_client *tl_thread_serves(const tallis_client *client);

const tallis_client *tl_thread_served(void); /* NULL if it serves none */

#endif
