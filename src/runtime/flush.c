/* Flushing a client. An asynchronous flush is a blocking one that runs on a thread of the pool. */
#include <stdlib.h>
#include <utlist.h>

#include "runtime/handle.h"
#include "runtime/state.h"

/* Afterwards the earlier calls have finished, and their callbacks are queued. */
static tallis_status flush(tallis_client *client, tallis_error *error)
{
    tallis_status status = tl_services_flush(&client->services, error);
    tl_backlog_drain(&client->backlog);
    return tl_reports_take(client, status, error);
}

tallis_status tallis_flush(tallis_client *client, tallis_error *error)
{
    tallis_status status = tl_client_check(client, error);
    if (status != TALLIS_OK)
        return status;
    status = flush(client, error);
    tl_tasks_await(client);
    return status;
}

typedef struct tl_flush {
    tl_handle handle;
    tl_pool_task pool_task;
    tallis_done_fn *callback;
    void *context;
    tallis_error result;
    struct tl_flush *prev;
    struct tl_flush *next;
} tl_flush;

static bool deliver(tl_handle *handle)
{
    tl_flush *request = (tl_flush *)handle;
    tallis_done_fn *callback = request->callback;
    request->callback = NULL;
    if (callback)
        callback(request->context, tl_failure_in(&request->result));
    return callback != NULL;
}

/* One flush serves all those that were asked for before it began. */
static void serve(tl_pool_task *pool_task)
{
    tallis_client *client = pool_task->handle->client;
    tl_client_lock(client);
    while (client->flushes) {
        tl_flush *requests = client->flushes;
        client->flushes = NULL;
        tl_client_unlock(client);
        tallis_error result;
        result.status = flush(client, &result);
        bool is_heard = false;
        tl_client_lock(client);
        for (tl_flush *request = requests, *next = NULL; request; request = next) {
            next = request->next;
            is_heard |= request->callback != NULL;
            request->result = result;
            if (request->callback)
                tl_handle_notify(&request->handle);
            tl_handle_free(&request->handle);
        }
        if (result.status != TALLIS_OK && !is_heard)
            tl_client_report(client, &result);
    }
    client->is_flushing = false;
    tl_client_unlock(client);
}

/* Needs the mutex, and takes over the request. */
static tallis_status enqueue(tallis_client *client, tl_flush *request, tallis_error *error)
{
    static const tl_handle_type type = {.deliver = deliver};
    tallis_status status = tl_client_is_closing(client)
                               ? tl_fail_closing(error)
                               : tl_handle_open(&request->handle, client, &type, error);
    if (status != TALLIS_OK) {
        free(request);
        return status;
    }
    if (!client->is_flushing)
        status = tl_pool_task_start(&request->pool_task, &request->handle, serve, error);
    if (status != TALLIS_OK) {
        tl_handle_free(&request->handle);
        return status;
    }
    client->is_flushing = true;
    DL_APPEND(client->flushes, request);
    return TALLIS_OK;
}

tallis_status tallis_flush_async(tallis_client *client, tallis_done_fn *callback, void *context,
                                 tallis_error *error)
{
    tallis_status status = tl_client_check(client, error);
    if (status != TALLIS_OK)
        return status;
    tl_flush *request = malloc(sizeof *request);
    if (!request)
        return tl_fail_memory(error);
    *request = (tl_flush){.callback = callback, .context = context};
    tl_client_lock(client);
    status = enqueue(client, request, error);
    tl_client_unlock(client);
    return status;
}
