#include "runtime/client.h"

#include <stdlib.h>

#include "base/arguments.h"
#include "runtime/state.h"

unsigned tl_forks;

tallis_status tl_client_check(const tallis_client *client, tallis_error *error)
{
    if (!client)
        return tl_fail(error, TALLIS_INVALID, "the client is NULL");
    if (tl_client_is_inherited(client))
        return tl_fail(error, TALLIS_FORKED,
                       "the client was opened before fork(): open another in this process");
    if (client->stage == TL_CLOSED)
        return tl_fail(error, TALLIS_CANCELLED, "the client has been closed");
    return TALLIS_OK;
}

const tl_settings *tl_client_settings(const tallis_client *client)
{
    return &client->settings;
}

tl_router *tl_client_router(const tallis_client *client)
{
    return client->engine.router;
}

tl_slice tl_client_id(const tallis_client *client)
{
    return tl_text(client->engine.id);
}

bool tl_client_is_cluster(const tallis_client *client)
{
    return client->engine.cluster;
}

bool tl_client_is_closing(const tallis_client *client)
{
    return client->stage != TL_OPEN;
}

bool tl_client_has_event_loop(const tallis_client *client)
{
    return client->event_loop;
}

void tl_client_lock(tallis_client *client)
{
    pthread_mutex_lock(&client->mutex);
}

void tl_client_unlock(tallis_client *client)
{
    bool is_unused = client->references == 0;
    bool owes_wake = client->pool.owes_wake;
    client->pool.owes_wake = false;
    pthread_mutex_unlock(&client->mutex);

    /* Another thread may have freed the client by now. A wake-up uses only the futex's address, so
     * it is still safe. */
    if (owes_wake)
        tl_futex_wake_one(&client->pool.posts);
    if (!is_unused)
        return;
    tl_settings_free(&client->settings);
    pthread_mutex_destroy(&client->reports.mutex);
    pthread_cond_destroy(&client->changed);
    pthread_mutex_destroy(&client->mutex);
    free(client);
}

bool tl_client_await(tallis_client *client, tl_time deadline)
{
    if (client->pool.owes_wake)
        tl_futex_wake_one(&client->pool.posts);
    client->pool.owes_wake = false;
    return tl_cond_wait(&client->changed, &client->mutex, deadline);
}

void tl_client_signal(tallis_client *client)
{
    pthread_cond_broadcast(&client->changed);
}

void tl_task_post(tallis_client *client, tl_task *task)
{
    tl_callbacks_post(&client->callbacks, (tl_tasks){task, task});
}

typedef struct marker {
    tl_task task;
    tl_latch reached;
} marker;

static void reach(tl_task *task)
{
    tl_latch_open(&((marker *)task)->reached);
}

void tl_tasks_await(tallis_client *client)
{
    if (!client->callbacks.thread.started || tl_on_callback_thread(client))
        return;
    marker last = {.task.run = reach};
    tl_task_post(client, &last.task);
    tl_latch_await(&last.reached);
}

bool tl_on_callback_thread(const tallis_client *client)
{
    return tl_callbacks_are_serving(&client->callbacks);
}

bool tl_thread_is_serving(const tallis_client *client)
{
    return tl_thread_served() == client || tl_on_callback_thread(client);
}

tallis_status tallis_credentials_set(tallis_client *client, const char *user, const char *password,
                                     tallis_error *error)
{
    tallis_status status = tl_client_check(client, error);
    return status == TALLIS_OK ? tl_router_set_login(&client->router, user, password, error)
                               : status;
}

int tallis_fd(tallis_client *client)
{
    return client && !tl_client_is_inherited(client) ? client->callbacks.fd : -1;
}

bool tallis_dispatch_soon(tallis_client *client)
{
    return tallis_fd(client) >= 0 && tl_driver_spin_in_loop(&client->driver);
}

void tallis_stats_get(const tallis_client *client, tallis_stats *stats)
{
    tallis_stats totals = {0};
    if (client) {
        const tl_totals *counted = &client->engine.totals;
        totals.operations = counted->operations;
        totals.batches = counted->batches;
        totals.retries = counted->retries;
        totals.reconnects = counted->reconnects;
    }
    if (stats)
        tl_sized_write(stats, &totals, sizeof totals);
}
