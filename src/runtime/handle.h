/* Handles: whatever a client keeps going in the background, such as a held lock, a subscription or
 * a wait. The client has one registry of them, and closes each when it closes itself.
 *
 * Both the user and the library keep a handle alive. The user has it from tl_handle_open() to
 * tl_handle_free(), which may come after the client has closed. The library *retains* it while an
 * op, a callback or a pool task needs it, and closing waits until all those have been released. It
 * is destroyed when neither has it any more.
 *
 * Every function and hook here runs under the client's mutex, unless it says otherwise.
 */
#ifndef TL_RUNTIME_HANDLE_H
#define TL_RUNTIME_HANDLE_H

#include "runtime/call.h"
#include "runtime/client.h"

typedef struct tl_handle tl_handle;

/* Which thread runs a handle's callbacks. With an event loop they all run in tallis_dispatch(). */
typedef enum tl_delivery {
    TL_WITH_COMPLETIONS, /* the callback thread */
    TL_URGENTLY,         /* a second such thread, which no slow completion holds up */
    TL_SEPARATELY        /* one of the pool's, so that it holds up nothing else */
} tl_delivery;

/* Any hook may be NULL. All but `deliver` must not block. */
typedef struct tl_handle_type {
    tl_delivery delivery;

    /* After tl_handle_notify(), and without the mutex: runs one user's callback and returns true,
     * or returns false if none is due. It is called again until it does that, and never on two
     * threads at once. */
    bool (*deliver)(tl_handle *handle);

    /* The client has begun to close: end the background work, and whatever users' code may be
     * waiting for. */
    void (*stop)(tl_handle *handle);

    /* Later, when users' code has returned: give back what it may have needed until then, such as a
     * lock. Ops still work, and closing waits for those that retain the handle. */
    void (*close)(tl_handle *handle);

    /* Frees what the handle owns, and stops its timers. The runtime then calls free() on it. */
    void (*destroy)(tl_handle *handle);
} tl_handle_type;

/* Embedded at the start of the feature's struct, which is zeroed and comes from malloc(). */
struct tl_handle {
    const tl_handle_type *type;
    tallis_client *client;
    bool freed; /* by the user */

    /* The runtime's own. */
    tl_handle *subject; /* another handle, which this one retains until it is destroyed */
    bool has_news;
    bool is_posted;
    bool is_delivering;
    bool is_closed;
    unsigned retained;
    pthread_t deliverer;
    tl_task task;
    tl_handle *prev;
    tl_handle *next;
};

/* Registers the handle, and starts the threads that it needs. The client must have passed
 * tl_client_check(). A handle with a `stop` hook is refused once the client is closing. After a
 * failure the handle is still the caller's to free(). */
tallis_status tl_handle_open(tl_handle *handle, tallis_client *client, const tl_handle_type *type,
                             tallis_error *error);

/* The user lets go of the handle. Like tl_handle_release(), this may destroy the handle, so read
 * handle->client first in order to unlock. */
void tl_handle_free(tl_handle *handle);

void tl_handle_retain(tl_handle *handle);
void tl_handle_release(tl_handle *handle);

/* For a caller without the mutex. The second suits a subscription's `ended`. */
void tl_handle_lock_and_free(tl_handle *handle);
void tl_handle_lock_and_release(void *handle);

/* How a user's call on a handle begins; it is called without the mutex. It refuses NULL, a handle
 * that was inherited through fork() and one whose client has closed it. Otherwise it takes the
 * mutex. Retain the handle before you unlock in order to block, since another thread may be closing
 * the client. */
tallis_status tl_handle_lock(tl_handle *handle, tallis_error *error);

/* The same for a call that frees the handle, which works on a closed one too. After false there is
 * nothing to do: the handle is NULL or belongs to the parent process. */
bool tl_handle_lock_to_free(tl_handle *handle);

/* Launches an op, and retains the handle until `finish` has had it. The op is freed after that.
 * The watchdog watches it meanwhile if it `is_watched`. */
void tl_handle_launch(tl_handle *handle, tl_op *op, void (*finish)(tl_handle *handle, tl_op *op));

/* The same for an op that belongs to no handle. It gets one of its own, so that closing waits for
 * it. Returns false, and leaves the op to the caller, if there can be none. */
bool tl_handle_launch_alone(tl_op *op, void (*finish)(tl_handle *handle, tl_op *op));

/* Has `deliver` run soon. */
void tl_handle_notify(tl_handle *handle);

/* Waits until a `deliver` that is running on another thread has returned. The mutex is released
 * meanwhile. */
void tl_handle_await_delivery(tl_handle *handle);

/* A task that may block, and so runs on the pool. It is embedded in a larger struct. */
typedef struct tl_pool_task tl_pool_task;
struct tl_pool_task {
    tl_task task;
    tl_handle *handle;
    void (*run)(tl_pool_task *pool_task);
};

/* Calls `run` without the mutex on a thread of the pool, and retains the handle until it returns.
 * It may call users' code and make blocking calls, and must return soon after `stop`. */
tallis_status tl_pool_task_start(tl_pool_task *pool_task, tl_handle *handle,
                                 void (*run)(tl_pool_task *pool_task), tallis_error *error);

/* For closing: calls `stop`, or `close`, on each handle. The second says whether it found any that
 * was still open. */
void tl_handles_stop(tallis_client *client);
bool tl_handles_close(tallis_client *client);

#endif
