/* Closing a client: the one shutdown of all that it runs. It lets users' code finish first, since
 * that may use anything, and only then takes the rest apart. */
#include "base/thread.h"
#include "runtime/state.h"
#include "runtime/wait.h"

/* Nothing announces that the callback queue has emptied, so closing checks it this often. */
#define QUEUE_CHECK TL_MS

/* Waits until the callbacks that are queued, and those that they cause, have run. If no event loop
 * will run them, `dispatches` is set and this thread does. */
static void await_callbacks(tallis_client *client, bool dispatches)
{
    tl_tasks_await(client);
    while (!tl_callbacks_are_idle(&client->callbacks)) {
        if (!dispatches || tl_callbacks_dispatch(&client->callbacks, SIZE_MAX) == 0)
            tl_sleep_until(tl_now() + (client->event_loop ? QUEUE_CHECK : 20 * TL_US));
    }
}

/* Waits until `running` or `retained` is zero. Needs the mutex. */
static void await_zero(tallis_client *client, const size_t *count, bool dispatches)
{
    while (*count > 0) {
        if (dispatches) {
            tl_client_unlock(client);
            await_callbacks(client, true);
            tl_client_lock(client);
        }
        if (*count > 0)
            tl_client_await(client, dispatches ? tl_now() + QUEUE_CHECK : TL_NEVER);
    }
}

/* Ends what users' code may be waiting for, and waits until it has returned. */
static void stop_users(tallis_client *client, bool dispatches)
{
    tl_client_lock(client);
    tl_waits_cancel(client);
    tl_handles_stop(client);
    await_zero(client, &client->running, dispatches);
    client->stage = TL_DRAINING;
    tl_client_unlock(client);

    /* A callback that was already running may still have submitted a call, but no later one can. */
    await_callbacks(client, dispatches);
    tl_backlog_drain(&client->backlog);
    tl_log_hold(client, true);
    await_callbacks(client, dispatches);
}

/* A late callback may take another lock, so this goes on until nothing is left. */
static void close_handles(tallis_client *client, bool dispatches)
{
    tl_client_lock(client);
    tl_watchdog_start(client);
    while (tl_handles_close(client) || client->retained > 0) {
        await_zero(client, &client->retained, dispatches);
        tl_client_unlock(client);
        tl_backlog_drain(&client->backlog);
        await_callbacks(client, dispatches);
        tl_client_lock(client);
    }
    tl_client_unlock(client);
}

/* Takes a client in any state of being opened. What is left afterwards is its memory and its
 * descriptor. */
static tallis_status shut_down(tallis_client *client, bool dispatches, tallis_error *error)
{
    stop_users(client, dispatches);
    close_handles(client, dispatches);
    tl_callbacks_stop(&client->urgent);
    tl_pool_stop(client);
    tallis_status status = tl_services_close(&client->services, error);

    client->stage = TL_CLOSED;
    tl_timers_stop(client);
    tl_driver_stop(&client->driver);
    tl_engine_destroy(&client->engine);
    tl_router_destroy(&client->router);

    /* Whatever the log hook calls from here on is refused. */
    tl_log_hold(client, false);
    await_callbacks(client, dispatches);
    tl_callbacks_stop(&client->callbacks);
    return tl_reports_take(client, status, error);
}

/* Gives up the user's reference. Handles that are left keep the client's memory. */
static void release(tallis_client *client)
{
    tl_callbacks_destroy(&client->callbacks);
    tl_callbacks_destroy(&client->urgent);
    tl_client_lock(client);
    client->references--;
    tl_client_unlock(client);
}

static bool begin_closing(tallis_client *client)
{
    tl_stage open = TL_OPEN;
    return atomic_compare_exchange_strong(&client->stage, &open, TL_CLOSING);
}

tallis_status tallis_close(tallis_client *client, tallis_error *error)
{
    TL_DEFER_CANCELLATION();
    /* After fork(), the child's copy may have been caught in the middle of another thread's change,
     * so none of it is safe to touch or to free. */
    if (!client || tl_client_is_inherited(client))
        return TALLIS_OK;
    if (tl_thread_is_serving(client))
        return tl_fail(error, TALLIS_INVALID,
                       "a callback or handler may close its client only with tallis_close_async()");
    if (!begin_closing(client))
        return tl_fail_closing(error);
    tallis_status status = shut_down(client, client->event_loop, error);
    release(client);
    return status;
}

/* Releases the client, and gives the result of closing it to the callback. */
static void conclude(tallis_client *client, bool releases_first)
{
    tallis_done_fn *callback = client->closer.callback;
    void *context = client->closer.context;
    tallis_error result = client->closer.result;
    if (releases_first)
        release(client);
    if (callback)
        callback(context, tl_failure_in(&result));
}

/* The client whose last callback has run in this thread's dispatch, which then releases it. */
static _Thread_local const tallis_client *concluded;

/* The descriptor stays open until the callback has taken it out of the loop. */
static void conclude_in_dispatch(tl_task *task)
{
    tallis_client *client = TL_CONTAINER_OF(tallis_client, closer.last, task);
    pthread_join(client->closer.thread, NULL);
    conclude(client, false);
    concluded = client;
}

static void *run_closer(void *argument)
{
    tallis_client *client = argument;
    tl_client_lock(client); /* until tallis_close_async() has finished with the client */
    tl_client_unlock(client);
    bool has_loop = client->event_loop && client->closer.callback;
    tallis_error *result = &client->closer.result;
    result->status = shut_down(client, client->event_loop && !has_loop, result);
    if (has_loop) {
        client->closer.last.run = conclude_in_dispatch;
        tl_task_post(client, &client->closer.last);
    } else {
        pthread_detach(pthread_self());
        conclude(client, true);
    }
    return NULL;
}

tallis_status tallis_close_async(tallis_client *client, tallis_done_fn *callback, void *context,
                                 tallis_error *error)
{
    tallis_status status = tl_client_check(client, error);
    if (status != TALLIS_OK)
        return status;
    tl_client_lock(client);
    if (tl_client_is_closing(client)) {
        status = tl_fail_closing(error);
    } else {
        client->closer.callback = callback;
        client->closer.context = context;
        status = tl_thread_start(&client->closer.thread, "tallis-close", run_closer, client, error);
    }
    if (status == TALLIS_OK)
        begin_closing(client);
    tl_client_unlock(client);
    return status;
}

size_t tallis_dispatch(tallis_client *client, size_t most)
{
    TL_DEFER_CANCELLATION();
    if (!client || tl_client_is_inherited(client) || !client->event_loop)
        return 0;
    size_t ran = tl_callbacks_dispatch(&client->callbacks, most);

    /* The client is not touched unless this dispatch ran its last callback, since another thread
     * may have freed it by now. */
    if (concluded == client) {
        concluded = NULL;
        release(client);
    }
    return ran;
}
