/* The three ways to run an op. They differ only in who learns that it has finished. */
#include <stddef.h>

#include "engine/state.h"

tallis_status tl_call(tl_op *op, tallis_error *error)
{
    op->caller = pthread_self();
    tl_driver_run(&op->client->driver, op);
    return tl_op_result(op, error);
}

static void deliver(tl_task *task)
{
    tl_op *op = TL_OWNER(tl_op, delivery, task);
    tallis_client *client = op->client;
    tallis_error error;
    bool failed = tl_op_result(op, &error) != TALLIS_OK;
    if (op->callback)
        op->kind->notify(op, failed ? &error : NULL);
    else if (failed)
        tl_client_report(client, &error);
    tl_load_release(&client->load, op);
    tl_op_free(op);
}

static void queue_delivery(tl_op *op)
{
    op->delivery.run = deliver;
    tl_tasks_append(&op->client->engine.deliveries, (tl_tasks){&op->delivery, &op->delivery});
}

tallis_status tl_submit(tl_op *op, tl_callback *callback, void *context, tallis_error *error)
{
    tallis_client *client = op->client;
    tallis_status status = client->draining
                               ? tl_fail(error, TALLIS_CANCELLED, "the client is closing")
                               : tl_load_admit(&client->load, op, error);
    if (status != TALLIS_OK) {
        tl_op_free(op);
        return status;
    }
    op->submitted = true;
    op->callback = callback;
    op->context = context;
    tl_launch_for_caller(op, queue_delivery);
    return TALLIS_OK;
}

static void launch(tl_op *op, void (*finish)(tl_op *op), pthread_t caller)
{
    op->finish = finish;
    op->caller = caller;
    tl_driver_push(&op->client->driver, op);
}

void tl_launch(tl_op *op, void (*finish)(tl_op *op))
{
    launch(op, finish, 0);
}

void tl_launch_for_caller(tl_op *op, void (*finish)(tl_op *op))
{
    launch(op, finish, pthread_self());
}
