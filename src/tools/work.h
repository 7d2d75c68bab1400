/* Work that takes long, such as an audit or a sweep: a handle whose task runs on the pool, and
 * which can be waited for and stopped.
 *
 * Stopping takes a moment, because replies that are due show what was changed. So a call whose wait
 * is cancelled stops the work, and returns or calls back only when the work has finished.
 *
 * A function here needs the client's mutex only if it says so.
 */
#ifndef TL_TOOLS_WORK_H
#define TL_TOOLS_WORK_H

#include "runtime/wait.h"

typedef struct tl_work tl_work;

typedef struct tl_work_type {
    tl_handle_type handle; /* from TL_WORK_HANDLE() */
    size_t size;           /* of the tool's struct */

    /* Does the work, without the mutex. It returns soon after tl_work_is_stopping() turns true. */
    tallis_status (*run)(tl_work *work, tallis_error *error);

    /* Both run without the mutex. The first tells the user of progress after tl_work_report(), and
     * may be NULL. The second calls work->callback when asynchronous work has finished. */
    void (*report)(tl_work *work);
    void (*complete)(tl_work *work, const tallis_error *error);

    /* Hands the result to a blocking caller, whose wait for the work has ended with `status`. */
    void (*give)(tl_work *work, tallis_status status, void *result);
    tl_time report_interval; /* if not 0, a blocking caller runs `report` itself, so often */

    /* Frees what the tool's struct owns. May be NULL. */
    void (*destroy)(tl_work *work);
} tl_work_type;

/* `thread` is the tl_delivery of the reports. */
#define TL_WORK_HANDLE(thread)                                                                     \
    {                                                                                              \
        .delivery = (thread), .deliver = tl_work_deliver, .stop = tl_work_cancel,                  \
        .destroy = tl_work_destroy                                                                 \
    }

/* Embedded at the start of the tool's struct. */
struct tl_work {
    tl_handle handle;
    tallis_cancel *token; /* fires when the work is to stop, and so ends its own waits */
    int abort;            /* an eventfd, readable a moment later: give up network calls */
    tl_callback *callback;
    void *context;

    /* Under the client's mutex. */
    bool has_finished;
    bool has_report;
    bool was_cancelled; /* before it had finished */
    bool completes;     /* nobody has the handle, and `complete` is still to be called */
    tallis_error result;
    tl_pool_task pool_task;
    tl_timer grace;
    tl_task completion;
    tl_waiters waiters;
};

/* Makes the tool's zeroed struct. Returns NULL, with *status set, for a client that cannot be used
 * or if there is no memory. */
void *tl_work_new(tallis_client *client, const tl_work_type *type, tallis_status *status,
                  tallis_error *error);

/* Both take over new work, as tl_perform() takes an op: `status` says whether it was made and
 * prepared, and if it was not, the work may be NULL and is only freed.
 *
 * The first runs it to its end in the caller's form, heeds the thread's cancel token, and frees it.
 * After the second, the work is the caller's to end with tl_work_join() or tl_work_hand_back(). */
tallis_status tl_work_perform(void *made, tallis_status status, const tl_form *form);
tallis_status tl_work_start(void *made, tallis_status status, tallis_error *error);

/* Each waits for the work to finish and gives its result, or TALLIS_TIMED_OUT or TALLIS_CANCELLED,
 * after which the work goes on. */
tallis_status tl_work_wait(tl_work *work, tl_time deadline, tallis_error *error);
tallis_status tl_work_wait_async(tl_work *work, tl_time deadline, tallis_done_fn *callback,
                                 void *context, tallis_error *error);

/* Stops the work, blocks until it has finished and gives its result. No report starts afterwards.
 * The caller reads what else it needs and then frees the handle. */
tallis_status tl_work_join(tl_work *work, tallis_error *error);

/* Stops the work without blocking. When it has finished, `complete` is called and it is freed. */
tallis_status tl_work_hand_back(tl_work *work, tl_callback *callback, void *context,
                                tallis_error *error);

/* These two need the mutex. The second has `report` run soon, unless it is due already. */
void tl_work_stop(tl_work *work);
void tl_work_report(tl_work *work);

static inline bool tl_work_is_stopping(const tl_work *work)
{
    return tallis_cancel_fired(work->token);
}

/* Returns false, early, if the work is stopping. */
bool tl_work_sleep(tl_work *work, tl_time until);

/* For TL_WORK_HANDLE(). */
bool tl_work_deliver(tl_handle *handle);
void tl_work_cancel(tl_handle *handle);
void tl_work_destroy(tl_handle *handle);

#endif
