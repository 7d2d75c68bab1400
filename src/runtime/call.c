#include "runtime/call.h"

#include "base/arguments.h"
#include "runtime/state.h"

enum {
    BYTES_PER_CALL = 1024, /* a large call counts as several */
    OVERFILL = 2,
    OVERFILL_LEAST = 65536
};

static const tl_slice nothing = {"", 0};

void *tl_op_new(tallis_client *client, const tl_kind *kind, const char *name, tallis_status *status,
                tallis_error *error)
{
    return tl_op_new_with(client, kind, "", name, 0, status, error);
}

void *tl_op_new_with(tallis_client *client, const tl_kind *kind, const char *stem, const char *name,
                     size_t extra, tallis_status *status, tallis_error *error)
{
    tl_slice checked;
    *status = tl_client_check(client, error);
    if (*status == TALLIS_OK)
        *status = tl_name_check(name, &checked, error);
    if (*status != TALLIS_OK)
        return NULL;
    tl_op *op = tl_op_make(&client->engine, kind, tl_settings_prefix(&client->settings),
                           tl_text(stem), checked, extra);
    if (!op)
        *status = tl_fail_memory(error);
    return op;
}

void *tl_op_new_at(tallis_client *client, const tl_kind *kind, tl_slice key, size_t extra,
                   tallis_status *status, tallis_error *error)
{
    *status = tl_client_check(client, error);
    if (*status != TALLIS_OK)
        return NULL;
    tl_op *op = tl_op_make(&client->engine, kind, nothing, nothing, key, extra);
    if (!op)
        *status = tl_fail_memory(error);
    return op;
}

tallis_status tl_call(tl_op *op, tallis_error *error)
{
    op->caller = pthread_self();
    tl_driver_run(&tl_op_client(op)->driver, op);
    return tl_op_result(op, error);
}

static void deliver(tl_task *task)
{
    tl_op *op = TL_CONTAINER_OF(tl_op, delivery, task);
    tallis_error error;
    op->kind->notify(op, tl_op_result(op, &error) == TALLIS_OK ? NULL : &error);
    tl_backlog_remove(&tl_op_client(op)->backlog, op->load);
    tl_op_free(op);
}

static void report_unheard(const tl_op *op)
{
    tallis_error failure;
    tl_op_result(op, &failure);
    if (op->is_retried && tl_now() >= op->deadline)
        tl_reports_note_delay(tl_op_client(op), &failure);
    else
        tl_client_report(tl_op_client(op), &failure);
}

/* On the driver. A call with no callback needs no other thread. */
static void finish_submitted(tl_op *op)
{
    tallis_client *client = tl_op_client(op);
    tl_finished *finished = &client->finished;
    finished->by_epoch[op->epoch] += op->load;
    if (op->callback) {
        op->delivery.run = deliver;
        tl_tasks_append(&finished->completions, (tl_tasks){&op->delivery, &op->delivery});
        return;
    }
    if (op->status != TALLIS_OK)
        report_unheard(op);
    finished->unheard += op->load;
    tl_op_free(op);
}

/* The completions are queued before the calls count as finished, since a flush relies on that. */
void tl_calls_finished(tl_engine *engine)
{
    tallis_client *client = (tallis_client *)engine;
    tl_finished *finished = &client->finished;
    if (finished->by_epoch[0] + finished->by_epoch[1] == 0)
        return;
    if (finished->completions.first)
        tl_callbacks_post(&client->callbacks, finished->completions);
    if (finished->unheard > 0)
        tl_backlog_remove(&client->backlog, finished->unheard);
    tl_backlog_finish(&client->backlog, finished->by_epoch);
    *finished = (tl_finished){0};
}

/* Whether the asynchronous calls are few enough to go in one round. The engine sends a larger
 * number in two halves on purpose, so nothing should wait to gather those. */
static bool calls_travel_together(const tallis_client *client)
{
    size_t size = client->backlog.size;
    return size > 0 && size <= TL_BULK;
}

bool tl_calls_expected(tl_engine *engine)
{
    const tallis_client *client = (tallis_client *)engine;
    return client->callbacks.busy && calls_travel_together(client);
}

/* The callback thread waits for a near server as a blocked caller does. */
void tl_calls_linger(tl_callbacks *callbacks)
{
    tallis_client *client = TL_CONTAINER_OF(tallis_client, callbacks, callbacks);
    tl_spin spin = tl_spin_for_reply(&client->driver.spinning);
    while (calls_travel_together(client) && !callbacks->busy && tl_spin_yield(&spin))
        continue;
}

/* Room is made by running callbacks, so the callback thread cannot wait for it. That thread may
 * overfill the queue instead. */
static bool find_room(tallis_client *client, const tl_op *op)
{
    tl_backlog *backlog = &client->backlog;
    if (tl_backlog_has_room(backlog, op->load, backlog->limit))
        return true;
    if (client->event_loop)
        return false;
    return tl_on_callback_thread(client)
               ? tl_backlog_has_room(backlog, op->load, OVERFILL * backlog->limit)
               : tl_backlog_await_room(backlog, op->load, op->deadline);
}

/* Queues the op unless this fails, and frees it in neither case. */
static tallis_status enqueue(tl_op *op, tl_callback *callback, void *context, tallis_error *error)
{
    tallis_client *client = tl_op_client(op);
    op->submitted = true;
    op->callback = callback;
    op->context = context;
    op->load = (uint32_t)(1 + op->payload / BYTES_PER_CALL);
    tallis_status status = client->stage >= TL_DRAINING ? tl_fail_closing(error)
                                                        : tl_driver_start(&client->driver, error);
    if (status == TALLIS_OK && callback)
        status = tl_callbacks_start(&client->callbacks, error);
    if (status != TALLIS_OK)
        return status;
    if (!find_room(client, op))
        return tl_fail(error, TALLIS_QUEUE_FULL,
                       "the queue of %zu asynchronous calls is full (the URL's `queue` sets it)",
                       client->backlog.limit);
    op->epoch = (uint8_t)tl_backlog_add(&client->backlog, op->load);
    op->caller = pthread_self();
    op->finish = finish_submitted;
    if (client->event_loop && callback && client->backlog.size <= 2)
        tl_driver_push_from_loop(&client->driver, op);
    else
        tl_driver_push(&client->driver, op);
    return TALLIS_OK;
}

tallis_status tl_submit(tl_op *op, tl_callback *callback, void *context, tallis_error *error)
{
    tallis_status status = enqueue(op, callback, context, error);
    if (status != TALLIS_OK)
        tl_op_free(op);
    return status;
}

tallis_status tl_submit_or_notify(tl_op *op, tl_callback *callback, void *context,
                                  tallis_error *error)
{
    tallis_client *client = tl_op_client(op);
    tl_backlog *backlog = &client->backlog;
    tallis_error failure;
    tallis_status status = enqueue(op, callback, context, &failure);
    if (status == TALLIS_QUEUE_FULL && callback &&
        tl_backlog_has_room(backlog, op->load, OVERFILL * backlog->limit + OVERFILL_LEAST)) {
        tl_op_fail(op, status, "%s", failure.message);
        backlog->size += op->load;
        op->delivery.run = deliver;
        tl_task_post(client, &op->delivery);
        return TALLIS_OK;
    }
    if (status == TALLIS_OK)
        return TALLIS_OK;
    tl_op_free(op);
    return tl_fail_as(error, &failure);
}

void tl_launch(tl_op *op, void (*finish)(tl_op *op))
{
    op->finish = finish;
    tl_driver_push(&tl_op_client(op)->driver, op);
}

tallis_status tl_call_done(tl_op *op, tallis_error *error)
{
    tallis_status status = tl_call(op, error);
    tl_op_free(op);
    return status;
}

void tl_give_int(tl_op *op, const tl_form *form)
{
    if (op->status == TALLIS_OK)
        *(int64_t *)form->result = op->value;
}

void tl_give_bool(tl_op *op, const tl_form *form)
{
    if (op->status == TALLIS_OK)
        *(bool *)form->result = op->value != 0;
}

tallis_status tl_perform(void *op, tallis_status status, const tl_form *form)
{
    if (status == TALLIS_OK && !form->blocks)
        return tl_submit(op, form->callback, form->context, form->error);
    if (status == TALLIS_OK) {
        tl_call(op, NULL);
        if (form->result)
            form->give(op, form);
        status = tl_op_result(op, form->error);
    }
    tl_op_free(op);
    return status;
}

tallis_status tl_perform_named(tallis_client *client, const tl_kind *kind, const char *name,
                               tl_form form)
{
    tallis_status status;
    tl_op *op = tl_op_new(client, kind, name, &status, form.error);
    return tl_perform(op, status, &form);
}
