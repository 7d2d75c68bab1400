#include "tools/work.h"

#include <stdlib.h>

#include "runtime/cancel.h"

/* How long a stop waits for replies that are due. */
#define GRACE (250 * TL_MS)

static const tl_work_type *type_of(const tl_work *work)
{
    return (const tl_work_type *)work->handle.type;
}

/* Work is over when its last report has been made too. A blocking caller cannot wait for that on a
 * client with an event loop, since it may be the thread that has to dispatch. */
static bool is_over(const tl_work *work, bool blocking)
{
    return work->has_finished &&
           (!work->has_report || (blocking && tl_client_has_event_loop(work->handle.client)));
}

static void complete(tl_task *task)
{
    tl_work *work = TL_CONTAINER_OF(tl_work, completion, task);
    tallis_client *client = work->handle.client;
    if (work->result.status == TALLIS_OK && work->was_cancelled)
        tl_error_set(&work->result, TALLIS_CANCELLED, "the call was cancelled");
    const tallis_error *failure = tl_failure_in(&work->result);
    if (work->callback)
        type_of(work)->complete(work, failure);
    else if (failure)
        tl_client_report(client, failure);
    tl_client_lock(client);
    tl_handle_free(&work->handle);
    tl_handle_release(&work->handle);
    tl_client_unlock(client);
}

/* Tells whoever is waiting that the work's state has changed. */
static void announce(tl_work *work)
{
    tallis_client *client = work->handle.client;
    tl_client_signal(client);
    for (tl_wait *one = work->waiters.first, *next = NULL; one; one = next) {
        next = one->next_waiter;
        tl_wait_wake(one);
    }
    if (work->completes && is_over(work, false)) {
        work->completes = false;
        work->completion.run = complete;
        tl_handle_retain(&work->handle);
        tl_task_post(client, &work->completion);
    }
}

static void run_pool_task(tl_pool_task *pool_task)
{
    tl_work *work = TL_CONTAINER_OF(tl_work, pool_task, pool_task);
    tallis_error result = {0};
    tallis_cancel *previous = tallis_cancel_use(work->token);
    result.status = type_of(work)->run(work, &result);
    tallis_cancel_use(previous);

    tl_client_lock(work->handle.client);
    work->result = result;
    work->has_finished = true;
    tl_timer_stop(work->handle.client, &work->grace);
    announce(work);
    tl_client_unlock(work->handle.client);
}

static void end_grace(void *context)
{
    tl_eventfd_signal(((const tl_work *)context)->abort);
}

void tl_work_stop(tl_work *work)
{
    if (work->has_finished || tl_work_is_stopping(work))
        return;
    tallis_cancel_fire(work->token);
    tl_timer_start(work->handle.client, &work->grace, tl_now() + GRACE);
    tl_client_signal(work->handle.client);
}

void tl_work_cancel(tl_handle *handle)
{
    tl_work *work = (tl_work *)handle;
    work->was_cancelled |= !work->has_finished && !tl_work_is_stopping(work);
    tl_work_stop(work);
}

bool tl_work_sleep(tl_work *work, tl_time until)
{
    tallis_client *client = work->handle.client;
    tl_client_lock(client);
    while (!tl_work_is_stopping(work) && tl_now() < until)
        tl_client_await(client, until);
    tl_client_unlock(client);
    return !tl_work_is_stopping(work);
}

void tl_work_report(tl_work *work)
{
    work->has_report = !work->handle.freed;
    tl_handle_notify(&work->handle);
}

bool tl_work_deliver(tl_handle *handle)
{
    tl_work *work = (tl_work *)handle;
    tl_client_lock(handle->client);
    bool is_due = work->has_report;
    tl_client_unlock(handle->client);
    if (!is_due)
        return false;
    type_of(work)->report(work);
    tl_client_lock(handle->client);
    work->has_report = false;
    announce(work);
    tl_client_unlock(handle->client);
    return true;
}

void tl_work_destroy(tl_handle *handle)
{
    tl_work *work = (tl_work *)handle;
    if (type_of(work)->destroy)
        type_of(work)->destroy(work);
    tl_timer_stop(handle->client, &work->grace);
    tallis_cancel_free(work->token);
    tl_eventfd_close(work->abort);
}

void *tl_work_new(tallis_client *client, const tl_work_type *type, tallis_status *status,
                  tallis_error *error)
{
    *status = tl_client_check(client, error);
    if (*status != TALLIS_OK)
        return NULL;
    tl_work *work = calloc(1, type->size);
    if (!work) {
        *status = tl_fail_memory(error);
        return NULL;
    }
    work->handle = (tl_handle){.type = &type->handle, .client = client};
    work->abort = -1;
    work->grace = (tl_timer){.fire = end_grace, .context = work};
    return work;
}

/* Registers the work if `status` is TALLIS_OK, and frees it if the result is not. */
static tallis_status open_work(tl_work *work, tallis_status status, tallis_error *error)
{
    if (!work)
        return status;
    tallis_client *client = work->handle.client;
    if (status == TALLIS_OK)
        status = tallis_cancel_new(&work->token, error);
    if (status == TALLIS_OK)
        status = tl_eventfd_open(&work->abort, error);
    tl_client_lock(client);
    if (status == TALLIS_OK)
        status = tl_handle_open(&work->handle, client, work->handle.type, error);
    if (status != TALLIS_OK) {
        tl_work_destroy(&work->handle);
        free(work);
    }
    tl_client_unlock(client);
    return status;
}

/* Starts the pool task if `status` is TALLIS_OK, and frees the work if the result is not. */
static tallis_status launch(tl_work *work, bool completes, tallis_status status,
                            tallis_error *error)
{
    tallis_client *client = work->handle.client;
    tl_client_lock(client);
    if (status == TALLIS_OK)
        status = tl_pool_task_start(&work->pool_task, &work->handle, run_pool_task, error);
    work->completes = completes && status == TALLIS_OK;
    if (status != TALLIS_OK) {
        work->has_finished = true;
        announce(work);
        tl_handle_free(&work->handle);
    }
    tl_client_unlock(client);
    return status;
}

tallis_status tl_work_start(void *made, tallis_status status, tallis_error *error)
{
    status = open_work(made, status, error);
    return status == TALLIS_OK ? launch(made, false, status, error) : status;
}

static tl_op *end_if_over(tl_wait *wait)
{
    const tl_work *work = (const tl_work *)wait->handle.subject;
    if (is_over(work, wait->is_blocking))
        tl_wait_end(wait, tl_failure_in(&work->result));
    return NULL;
}

static tl_op *end_if_over_or_cancelled(tl_wait *wait)
{
    if (!((const tl_work *)wait->handle.subject)->was_cancelled)
        return end_if_over(wait);
    tl_wait_fail(wait, TALLIS_CANCELLED, "the client is closing");
    return NULL;
}

static void cancel_work(tl_wait *wait)
{
    tl_work_cancel(wait->handle.subject);
}

static const tl_wait_type watching = {.attempt = end_if_over_or_cancelled,
                                      .timeout = "the work is still under way"};

/* It passes its caller's cancel token on to the work. */
static const tl_wait_type cancelling = {.attempt = end_if_over, .ended = cancel_work};

static tallis_status wait_for(tl_work *work, const tl_wait_type *type, tl_time deadline,
                              tl_form form)
{
    tallis_status status = tl_handle_lock((tl_handle *)work, form.error);
    return status == TALLIS_OK ? tl_wait_on(&work->handle, &work->waiters, type, deadline, form)
                               : status;
}

tallis_status tl_work_wait(tl_work *work, tl_time deadline, tallis_error *error)
{
    return wait_for(work, &watching, deadline, tl_blocking(error));
}

tallis_status tl_work_wait_async(tl_work *work, tl_time deadline, tallis_done_fn *callback,
                                 void *context, tallis_error *error)
{
    return wait_for(work, &watching, deadline, tl_async(callback, context, error));
}

static void ignore(void *context, const tallis_error *error)
{
    (void)context;
    (void)error;
}

static tallis_status submit(tl_work *work, const tl_form *form)
{
    work->callback = form->callback;
    work->context = form->context;
    tallis_status status =
        wait_for(work, &cancelling, TL_NEVER, tl_async(ignore, NULL, form->error));
    return launch(work, true, status, form->error);
}

static tallis_status wait_and_report(tl_work *work, tallis_error *error)
{
    tl_time interval = type_of(work)->report_interval;
    if (interval == 0)
        return tl_work_wait(work, TL_NEVER, error);
    tallis_error result = {0};
    tallis_status status;
    while ((status = tl_work_wait(work, tl_now() + interval, &result)) == TALLIS_TIMED_OUT)
        type_of(work)->report(work);
    return status == TALLIS_OK ? TALLIS_OK : tl_fail_as(error, &result);
}

static tallis_status block(tl_work *work, const tl_form *form)
{
    tallis_status status = TALLIS_OK;
    if (tallis_cancel_fired(tl_cancel_in_use()))
        status = tl_fail(form->error, TALLIS_CANCELLED, "the call was cancelled");
    status = launch(work, false, status, form->error);
    if (status != TALLIS_OK)
        return status;
    status = wait_and_report(work, form->error);
    tl_work_join(work, NULL);
    if (form->result)
        type_of(work)->give(work, status, form->result);
    tl_handle_lock_and_free(&work->handle);
    return status;
}

tallis_status tl_work_perform(void *made, tallis_status status, const tl_form *form)
{
    status = open_work(made, status, form->error);
    if (status != TALLIS_OK)
        return status;
    return form->blocks ? block(made, form) : submit(made, form);
}

tallis_status tl_work_join(tl_work *work, tallis_error *error)
{
    tallis_client *client = work->handle.client;
    tl_client_lock(client);
    tl_work_stop(work);
    while (!is_over(work, true))
        tl_client_await(client, TL_NEVER);
    work->has_report = false;
    tl_handle_await_delivery(&work->handle);
    announce(work);
    tl_client_unlock(client);
    return work->result.status == TALLIS_OK ? TALLIS_OK : tl_fail_as(error, &work->result);
}

tallis_status tl_work_hand_back(tl_work *work, tl_callback *callback, void *context,
                                tallis_error *error)
{
    if (!work)
        return tl_fail(error, TALLIS_INVALID, "the handle is NULL");
    tallis_client *client = work->handle.client;
    if (!tl_handle_lock_to_free(&work->handle))
        return tl_client_check(client, error);
    tallis_status status = TALLIS_OK;
    tl_work_stop(work);
    if (tl_client_is_closing(client)) {
        status = tl_fail_closing(error);
        work->has_report = false;
        tl_handle_free(&work->handle);
    } else {
        work->callback = callback;
        work->context = context;
        work->completes = true;
        announce(work);
    }
    tl_client_unlock(client);
    return status;
}
