/* The one way to wait: try, sleep until a push or a timer, and try again, until the wait succeeds,
 * reaches its deadline or is cancelled. A wait for a lock, a permit, an event, a message or a drain
 * differs only in its hooks, and a blocking one differs only in who is told of its end.
 *
 * A wait is a handle. Every function and hook here runs under the client's mutex, unless it says
 * otherwise, and no hook may block.
 */
#ifndef TL_RUNTIME_WAIT_H
#define TL_RUNTIME_WAIT_H

#include <tallis/cancel.h>

#include "runtime/handle.h"
#include "runtime/timer.h"

typedef struct tl_wait tl_wait;

/* The waits on one handle that have made their first try, oldest first and linked by `next_waiter`.
 */
typedef struct tl_waiters {
    tl_wait *first;
    size_t count;
} tl_waiters;

/* Unless `attempt` or `judge` ends the wait or calls tl_wait_sleep(), it sleeps until it is woken
 * or until its deadline. */
typedef struct tl_wait_type {
    tl_handle_type handle; /* needs no `stop`, since closing cancels every wait */
    size_t size;           /* for tl_wait_on(): of the feature's struct, if it has one */

    /* Tries once. It gives an op that asks the server, or NULL if it needs none or cannot make it.
     */
    tl_op *(*attempt)(tl_wait *wait);

    /* Takes that op when it has finished. It gets the op even if the wait has ended meanwhile, so
     * that it can give back what was granted too late. */
    void (*judge)(tl_wait *wait, tl_op *op);

    /* The deadline has passed, and the first try has been judged. It ends the wait, or sees to it
     * that the next `judge` does. If it is NULL, the wait fails with the text of `timeout`. */
    void (*expire)(tl_wait *wait);
    const char *timeout;

    /* The wait has ended, for whatever reason. May be NULL. */
    void (*ended)(tl_wait *wait);

    /* Calls the user back, on the callback thread and without the mutex. `error` is NULL on
     * success. NULL suits a tallis_done_fn. */
    void (*notify)(tl_wait *wait, const tallis_error *error);

    /* An asynchronous wait is freed after its callback, unless it has succeeded and this is set: it
     * is then a handle of the user's, as a lock is. */
    bool becomes_handle;
} tl_wait_type;

/* Embedded at the start of the feature's struct, which is zeroed and comes from malloc(). */
struct tl_wait {
    tl_handle handle;
    tl_time deadline; /* the feature sets this before it starts the wait */
    tl_callback *callback;
    void *context;
    bool is_trying; /* an op is under way */
    bool has_ended;
    atomic_bool ends_soon; /* set in the first try, so that a blocked caller spins at first */
    tallis_error result;   /* whose status is TALLIS_OK after a success */
    void *taken;           /* for tl_wait_on(): what the wait has taken for its caller */

    /* The runtime's own. */
    bool is_blocking;
    bool has_tried;
    bool was_woken; /* during the try under way */
    bool has_expired;
    tl_time wakes_at;
    tl_timer timer;
    struct tl_subscription *subscription;
    tallis_cancel *token;
    tl_latch over;
    tl_task completion;
    tl_wait *prev;
    tl_wait *next;
    tl_waiters *waiters;
    tl_wait *prev_waiter;
    tl_wait *next_waiter;
};

/* Each of these three is called without the mutex, and takes over a wait that has not been opened.
 *
 * tl_wait_block() makes the first try on this thread, and returns when the wait has ended. After
 * TALLIS_OK the caller reads its results and frees its handle; after a failure it is
 * gone. tl_wait_submit() calls `notify` later, unless it fails or `callback` is NULL. Both heed the
 * cancel token that this thread is using. tl_wait_follow() starts a wait that belongs to the user
 * and goes on until it is told to end, as a watcher does. */
tallis_status tl_wait_block(tl_wait *wait, tallis_client *client, const tl_wait_type *type,
                            tallis_error *error);
tallis_status tl_wait_submit(tl_wait *wait, tallis_client *client, const tl_wait_type *type,
                             tl_callback *callback, void *context, tallis_error *error);
tallis_status tl_wait_follow(tl_wait *wait, tallis_client *client, const tl_wait_type *type,
                             tallis_error *error);

/* How a user's call that waits on a handle begins: tl_handle_lock(), which also checks `wait_ms`
 * and gives the deadline. */
tallis_status tl_wait_lock(tl_handle *subject, int64_t wait_ms, tl_time *deadline,
                           tallis_error *error);

/* Waits for something to happen to a handle, in the caller's form. It needs the mutex, and releases
 * it. The wait retains the handle as its `subject`, and is among `waiters` from its first try to
 * its end. A blocking form's result, if it has one, is a pointer that gets `taken`. */
tallis_status tl_wait_on(tl_handle *subject, tl_waiters *waiters, const tl_wait_type *type,
                         tl_time deadline, tl_form form);

/* Opens a wait that is one step of another, which wakes it for its first try, ends it if need be
 * and frees it with tl_handle_free(). After a failure it is gone. */
tallis_status tl_wait_spawn(tl_wait *wait, const tl_wait *parent, const tl_wait_type *type,
                            tallis_error *error);

/* Has the next try come at `time` at the latest. */
void tl_wait_sleep(tl_wait *wait, tl_time time);

/* Tries again now, or as soon as the try under way has been judged. `attempt` may run inside this
 * call. Does nothing once the wait has ended. */
void tl_wait_wake(tl_wait *wait);

/* From now on wakes the wait at each message on `channel`, and whenever one may have been missed. A
 * second call does nothing. It may fail unseen, so keep a timer too. */
void tl_wait_listen(tl_wait *wait, tl_slice channel);

/* Each ends the wait, unless it has ended. `failure` is NULL for a success. */
void tl_wait_end(tl_wait *wait, const tallis_error *failure);
TL_PRINTF(3, 4) void tl_wait_fail(tl_wait *wait, tallis_status status, const char *format, ...);

/* Whether the wait has ended, or is about to because its token has fired. */
bool tl_wait_is_over(const tl_wait *wait);

/* For the runtime's other files: ends the waits whose tokens have fired or, in a client that is
 * closing, all of them. */
void tl_waits_cancel(tallis_client *client);

#endif
