#include "runtime/handle.h"

#include <assert.h>
#include <stdlib.h>
#include <utlist.h>

#include "runtime/state.h"

/* The most callbacks that one handle runs before other handles' callbacks get to run. */
enum {
    CALLBACKS_IN_A_ROW = 1024
};

tallis_status tl_handle_open(tl_handle *handle, tallis_client *client, const tl_handle_type *type,
                             tallis_error *error)
{
    if (client->stage >= (type->stop ? TL_CLOSING : TL_CLOSED))
        return tl_fail_closing(error);
    tallis_status status = tl_client_start(client, error);
    if (status == TALLIS_OK && type->deliver && type->delivery == TL_SEPARATELY &&
        !client->event_loop && client->pool.threads.size == 0)
        status = tl_pool_reserve(client, error);
    if (status != TALLIS_OK)
        return status;
    handle->type = type;
    handle->client = client;
    client->references++;
    DL_APPEND(client->handles, handle);
    return TALLIS_OK;
}

static void destroy_if_unused(tl_handle *handle)
{
    if (!handle->freed || handle->retained > 0)
        return;
    tallis_client *client = handle->client;
    if (handle->type->destroy)
        handle->type->destroy(handle);
    assert(handle->next || handle != client->handles || handle->prev == handle);
    DL_DELETE(client->handles, handle);
    client->references--;
    if (handle->subject)
        tl_handle_release(handle->subject);
    free(handle);
}

void tl_handle_free(tl_handle *handle)
{
    handle->freed = true;
    destroy_if_unused(handle);
}

void tl_handle_retain(tl_handle *handle)
{
    handle->retained++;
    handle->client->retained++;
}

void tl_handle_release(tl_handle *handle)
{
    tl_client_count_down(handle->client, &handle->client->retained);
    handle->retained--;
    destroy_if_unused(handle);
}

void tl_handle_lock_and_free(tl_handle *handle)
{
    tallis_client *client = handle->client;
    tl_client_lock(client);
    tl_handle_free(handle);
    tl_client_unlock(client);
}

void tl_handle_lock_and_release(void *handle)
{
    tallis_client *client = ((tl_handle *)handle)->client;
    tl_client_lock(client);
    tl_handle_release(handle);
    tl_client_unlock(client);
}

bool tl_handle_lock_to_free(tl_handle *handle)
{
    if (!handle || tl_client_is_inherited(handle->client))
        return false;
    tl_client_lock(handle->client);
    return true;
}

tallis_status tl_handle_lock(tl_handle *handle, tallis_error *error)
{
    if (!handle)
        return tl_fail(error, TALLIS_INVALID, "the handle is NULL");
    if (!tl_handle_lock_to_free(handle))
        return tl_client_check(handle->client, error);
    if (!handle->is_closed)
        return TALLIS_OK;
    tl_client_unlock(handle->client);
    return tl_fail(error, TALLIS_CANCELLED, "the client has been closed");
}

static void finish_op(tl_op *op)
{
    tl_handle *handle = op->context;
    tallis_client *client = handle->client;
    tl_client_lock(client);
    ((void (*)(tl_handle *, tl_op *))op->callback)(handle, op);
    if (op->is_watched)
        tl_watchdog_leave(client);
    tl_op_free(op);
    tl_handle_release(handle);
    tl_client_unlock(client);
}

void tl_handle_launch(tl_handle *handle, tl_op *op, void (*finish)(tl_handle *handle, tl_op *op))
{
    tl_handle_retain(handle);
    if (op->is_watched)
        tl_watchdog_enter(handle->client);
    op->context = handle;
    op->callback = (tl_callback *)finish;
    tl_launch(op, finish_op);
}

bool tl_handle_launch_alone(tl_op *op, void (*finish)(tl_handle *handle, tl_op *op))
{
    static const tl_handle_type type = {0};
    tl_handle *handle = calloc(1, sizeof *handle);
    if (!handle || tl_handle_open(handle, tl_op_client(op), &type, NULL) != TALLIS_OK) {
        free(handle);
        return false;
    }
    tl_handle_launch(handle, op, finish);
    tl_handle_free(handle);
    return true;
}

static void post(tl_handle *handle)
{
    tallis_client *client = handle->client;
    tl_delivery delivery = client->event_loop ? TL_WITH_COMPLETIONS : handle->type->delivery;
    tl_tasks tasks = {&handle->task, &handle->task};
    if (delivery == TL_SEPARATELY)
        tl_pool_post(client, &handle->task);
    else if (delivery == TL_URGENTLY && tl_callbacks_start(&client->urgent, NULL) == TALLIS_OK)
        tl_callbacks_post(&client->urgent, tasks);
    else
        tl_callbacks_post(&client->callbacks, tasks);
}

/* Runs the handle's callbacks without the mutex, and returns whether more may be due.
 * tallis_dispatch() has charged its allowance for one callback, so that is corrected to the number
 * that ran. */
static bool run_callbacks(tl_handle *handle)
{
    size_t unlimited = SIZE_MAX - 1;
    tallis_client *client = handle->client;
    size_t *allowance = client->event_loop ? &client->callbacks.allowance : &unlimited;
    size_t most = TL_MIN(*allowance + 1, (size_t)CALLBACKS_IN_A_ROW);
    size_t ran = 0;
    while (ran < most && handle->type->deliver(handle))
        ran++;
    *allowance = *allowance + 1 - ran;
    return ran == most;
}

static void deliver(tl_task *task)
{
    tl_handle *handle = TL_CONTAINER_OF(tl_handle, task, task);
    tallis_client *client = handle->client;
    tl_client_lock(client);
    handle->is_delivering = true;
    handle->deliverer = pthread_self();

    /* No other callback waits for a thread of the pool, so that thread keeps serving this handle
     * until nothing is due. */
    bool stays = handle->type->delivery == TL_SEPARATELY && !client->event_loop;
    bool has_more = false;
    do {
        handle->has_news = false;
        tl_client_unlock(client);
        has_more = run_callbacks(handle);
        tl_client_lock(client);
    } while (stays && (has_more || handle->has_news));
    handle->is_delivering = false;
    tl_client_signal(client);
    handle->is_posted = has_more || handle->has_news;
    if (handle->is_posted) {
        post(handle);
    } else {
        tl_client_count_down(client, &client->running);
        tl_handle_release(handle);
    }
    tl_client_unlock(client);
}

void tl_handle_notify(tl_handle *handle)
{
    handle->has_news = true;
    if (handle->is_posted)
        return;
    handle->is_posted = true;
    handle->task.run = deliver;
    handle->client->running++;
    tl_handle_retain(handle);
    post(handle);
}

void tl_handle_await_delivery(tl_handle *handle)
{
    while (handle->is_delivering && !pthread_equal(handle->deliverer, pthread_self()))
        tl_client_await(handle->client, TL_NEVER);
}

static void run_pool_task(tl_task *task)
{
    tl_pool_task *pool_task = (tl_pool_task *)task;
    tl_handle *handle = pool_task->handle;
    tallis_client *client = handle->client;
    pool_task->run(pool_task);
    tl_client_lock(client);
    tl_client_count_down(client, &client->running);
    tl_handle_release(handle);
    tl_client_unlock(client);
}

tallis_status tl_pool_task_start(tl_pool_task *pool_task, tl_handle *handle,
                                 void (*run)(tl_pool_task *pool_task), tallis_error *error)
{
    tallis_client *client = handle->client;
    tallis_status status =
        client->stage >= TL_CLOSING ? tl_fail_closing(error) : tl_pool_reserve(client, error);
    if (status != TALLIS_OK)
        return status;
    *pool_task = (tl_pool_task){.task.run = run_pool_task, .handle = handle, .run = run};
    client->running++;
    tl_handle_retain(handle);
    tl_pool_post(client, &pool_task->task);
    return TALLIS_OK;
}

/* A hook may destroy any handle. So the present one is retained while its hook runs, and the next
 * is retained before it is released. */
static bool visit_all(tallis_client *client, bool closes)
{
    bool found = false;
    if (client->handles)
        tl_handle_retain(client->handles);
    for (tl_handle *handle = client->handles, *next = NULL; handle; handle = next) {
        void (*hook)(tl_handle *) = closes ? handle->type->close : handle->type->stop;
        bool was_open = !handle->is_closed;
        found |= was_open;
        handle->is_closed |= closes;
        if (was_open && hook)
            hook(handle);
        next = handle->next;
        if (next)
            tl_handle_retain(next);
        tl_handle_release(handle);
    }
    return found;
}

void tl_handles_stop(tallis_client *client)
{
    visit_all(client, false);
}

bool tl_handles_close(tallis_client *client)
{
    return visit_all(client, true);
}
