#include "runtime/wait.h"

#include <stdlib.h>
#include <utlist.h>

#include "base/arguments.h"
#include "runtime/cancel.h"
#include "runtime/state.h"
#include "runtime/subscriber.h"

static const tl_wait_type *type_of(const tl_wait *wait)
{
    return (const tl_wait_type *)wait->handle.type;
}

/* Lets go of a wait that has ended, and whose user has been told or is being woken. */
static void retire(tl_wait *wait)
{
    tallis_client *client = wait->handle.client;
    client->wait_count--;
    tl_client_count_down(client, &client->running);
    tl_handle_release(&wait->handle);
}

static void complete(tl_task *task)
{
    tl_wait *wait = TL_CONTAINER_OF(tl_wait, completion, task);
    tallis_client *client = wait->handle.client;
    const tallis_error *failure = tl_failure_in(&wait->result);
    if (wait->callback && type_of(wait)->notify)
        type_of(wait)->notify(wait, failure);
    else if (wait->callback)
        ((tallis_done_fn *)wait->callback)(wait->context, failure);
    else if (failure)
        tl_client_report(client, failure);
    tl_client_lock(client);
    if (failure || !type_of(wait)->becomes_handle)
        tl_handle_free(&wait->handle);
    retire(wait);
    tl_client_unlock(client);
}

void tl_wait_end(tl_wait *wait, const tallis_error *failure)
{
    tallis_client *client = wait->handle.client;
    if (wait->has_ended)
        return;
    wait->has_ended = true;
    if (failure)
        wait->result = *failure;
    DL_DELETE(client->waits, wait);
    tl_timer_stop(client, &wait->timer);
    tallis_cancel_free(wait->token);
    if (wait->subscription)
        tl_unsubscribe(wait->subscription);
    if (wait->prev_waiter) {
        DL_DELETE2(wait->waiters->first, wait, prev_waiter, next_waiter);
        wait->waiters->count--;
    }
    if (type_of(wait)->ended)
        type_of(wait)->ended(wait);

    if (wait->completion.run) {
        tl_task_post(client, &wait->completion);
        return;
    }
    tl_latch_open(&wait->over);
    wait->ends_soon = false;
    retire(wait);
}

void tl_wait_fail(tl_wait *wait, tallis_status status, const char *format, ...)
{
    tallis_error failure;
    va_list arguments;
    va_start(arguments, format);
    tl_error_vset(&failure, status, format, arguments);
    va_end(arguments);
    tl_wait_end(wait, &failure);
}

bool tl_wait_is_over(const tl_wait *wait)
{
    return wait->has_ended || tallis_cancel_fired(wait->token);
}

/* While the client is closing, users' code that is finishing its work may still take a lock that is
 * free: a blocking wait gets its first try. */
static bool is_cancelled(const tl_wait *wait)
{
    return tallis_cancel_fired(wait->token) ||
           (tl_client_is_closing(wait->handle.client) && (wait->has_tried || !wait->is_blocking));
}

static void cancel_if_due(tl_wait *wait)
{
    if (!wait->has_ended && is_cancelled(wait))
        tl_wait_fail(wait, TALLIS_CANCELLED, "the wait was cancelled%s",
                     tallis_cancel_fired(wait->token) ? "" : ", since the client is closing");
}

static void set_timer(tl_wait *wait)
{
    if (wait->has_ended)
        return;
    bool can_expire = wait->has_tried && !wait->has_expired;
    tl_time due = TL_MIN(wait->wakes_at, can_expire ? wait->deadline : TL_NEVER);
    if (due == TL_NEVER)
        tl_timer_stop(wait->handle.client, &wait->timer);
    else
        tl_timer_start(wait->handle.client, &wait->timer, due);
}

/* Follows each step of a wait: ends it, tries again or lets it sleep. The caller keeps it alive. */
static void proceed(tl_wait *wait)
{
    cancel_if_due(wait);
    if (!wait->has_ended && wait->has_tried && !wait->has_expired && tl_now() >= wait->deadline) {
        wait->has_expired = true;
        if (type_of(wait)->expire)
            type_of(wait)->expire(wait);
        else
            tl_wait_fail(wait, TALLIS_TIMED_OUT, "%s", type_of(wait)->timeout);
    }
    if (!wait->has_ended && (wait->was_woken || tl_now() >= wait->wakes_at))
        tl_wait_wake(wait);
    set_timer(wait);
}

/* Makes one try, and gives its op if it has one. If the hook itself wakes the wait, another try
 * follows. */
static tl_op *attempt(tl_wait *wait)
{
    if (wait->waiters && !wait->prev_waiter) {
        DL_APPEND2(wait->waiters->first, wait, prev_waiter, next_waiter);
        wait->waiters->count++;
    }
    wait->wakes_at = TL_NEVER;
    wait->was_woken = false;
    wait->is_trying = true;
    tl_op *op = type_of(wait)->attempt(wait);
    wait->is_trying = op != NULL;
    wait->has_tried |= !op;
    if (!op && wait->was_woken)
        wait->wakes_at = 0;
    return op;
}

static void judge(tl_handle *handle, tl_op *op)
{
    tl_wait *wait = (tl_wait *)handle;
    wait->is_trying = false;
    wait->has_tried = true;
    type_of(wait)->judge(wait, op);
    proceed(wait);
}

/* A cancelled wait is left for tl_waits_cancel() to end. Ending it here could wake the next in its
 * queue, and so recurse once for each waiter. */
void tl_wait_wake(tl_wait *wait)
{
    wait->was_woken = true;
    wait->wakes_at = TL_NEVER;
    if (wait->has_ended || wait->is_trying || is_cancelled(wait))
        return;
    tl_handle_retain(&wait->handle);
    tl_op *op = attempt(wait);
    if (op)
        tl_handle_launch(&wait->handle, op, judge);
    set_timer(wait);
    tl_handle_release(&wait->handle);
}

void tl_wait_sleep(tl_wait *wait, tl_time time)
{
    wait->wakes_at = TL_MIN(wait->wakes_at, time);
    set_timer(wait);
}

static void on_timer(void *context)
{
    tl_wait *wait = context;
    tl_handle_retain(&wait->handle);
    proceed(wait);
    tl_handle_release(&wait->handle);
}

static void on_message(void *context, tl_slice channel, tl_slice payload)
{
    (void)channel;
    (void)payload;
    tl_wait *wait = context;
    tl_client_lock(wait->handle.client);
    tl_wait_wake(wait);
    tl_client_unlock(wait->handle.client);
}

static void on_notice(void *context, tl_notice notice, const tallis_error *cause)
{
    (void)cause;
    if (notice == TL_NOTICE_CONFIRMED || notice == TL_NOTICE_GAP)
        on_message(context, (tl_slice){0}, (tl_slice){0});
}

void tl_wait_listen(tl_wait *wait, tl_slice channel)
{
    static const tl_subscription_type type = {
        .message = on_message, .notice = on_notice, .ended = tl_handle_lock_and_release};
    if (wait->subscription || wait->has_ended)
        return;
    tallis_status status;
    tl_subscriber *subscriber = tl_subscriber_of(wait->handle.client, &status, NULL);
    if (subscriber && tl_subscribe(subscriber, TL_CHANNEL_PLAIN, channel, &type, wait,
                                   &wait->subscription, NULL) == TALLIS_OK)
        tl_handle_retain(&wait->handle);
}

/* Ending one wait may end the next too, and the search then starts again. */
void tl_waits_cancel(tallis_client *client)
{
    for (tl_wait *wait = client->waits, *next = NULL; wait; wait = next) {
        next = wait->next;
        if (!next) {
            cancel_if_due(wait);
            return;
        }
        tl_handle_retain(&next->handle);
        cancel_if_due(wait);
        tl_wait *kept = next;
        if (next->has_ended)
            next = client->waits;
        tl_handle_release(&kept->handle);
    }
}

static tallis_status admit(const tl_wait *wait, tallis_client *client, const tallis_cancel *token,
                           tallis_error *error)
{
    if (tallis_cancel_fired(token))
        return tl_fail(error, TALLIS_CANCELLED, "the wait was cancelled");
    if (wait->is_blocking)
        return TALLIS_OK;
    if (tl_client_is_closing(client))
        return tl_fail_closing(error);
    if (client->wait_count >= (size_t)client->settings.queue_limit)
        return tl_fail(error, TALLIS_QUEUE_FULL,
                       "%zu waits are already under way (the URL's `queue` sets the limit)",
                       client->wait_count);
    return TALLIS_OK;
}

/* After a failure the wait is gone. */
static tallis_status begin(tl_wait *wait, tallis_client *client, const tl_wait_type *type,
                           tallis_cancel *token, tallis_error *error)
{
    tallis_status status = admit(wait, client, token, error);
    if (status == TALLIS_OK)
        status = tl_handle_open(&wait->handle, client, &type->handle, error);
    if (status != TALLIS_OK) {
        wait->handle.client = client;
        if (type->handle.destroy)
            type->handle.destroy(&wait->handle);
        free(wait);
        return status;
    }
    if (wait->handle.subject)
        tl_handle_retain(wait->handle.subject);
    wait->token = tl_cancel_retain(token);
    wait->timer = (tl_timer){.fire = on_timer, .context = wait};
    client->wait_count++;
    client->running++;
    tl_handle_retain(&wait->handle);
    DL_APPEND(client->waits, wait);
    return TALLIS_OK;
}

static void await_end(tl_wait *wait, tallis_client *client)
{
    if (wait->ends_soon) {
        tl_spin spin = tl_spin_for_reply(&client->driver.spinning);
        while (wait->ends_soon && tl_spin_yield(&spin))
            continue;
    }
    tl_latch_await(&wait->over);
}

static tallis_status unlock_and_block(tl_wait *wait, tallis_client *client,
                                      const tl_wait_type *type, tallis_error *error)
{
    wait->is_blocking = true;
    tallis_status status = begin(wait, client, type, tl_cancel_in_use(), error);
    if (status != TALLIS_OK) {
        tl_client_unlock(client);
        return status;
    }
    tl_op *op = attempt(wait);

    /* Running the first try on this thread is quicker. A wait with a cancel token cannot, since the
     * token must be able to end it before the reply comes. */
    if (op && !wait->token) {
        tl_handle_retain(&wait->handle);
        tl_client_unlock(client);
        tl_call(op, NULL);
        tl_client_lock(client);
        judge(&wait->handle, op);
        tl_op_free(op);
        tl_handle_release(&wait->handle);
    } else {
        if (op)
            tl_handle_launch(&wait->handle, op, judge);
        proceed(wait);
    }
    tl_client_unlock(client);

    await_end(wait, client);
    status = wait->result.status == TALLIS_OK ? TALLIS_OK : tl_fail_as(error, &wait->result);
    if (status != TALLIS_OK)
        tl_handle_lock_and_free(&wait->handle);
    return status;
}

tallis_status tl_wait_block(tl_wait *wait, tallis_client *client, const tl_wait_type *type,
                            tallis_error *error)
{
    tl_client_lock(client);
    return unlock_and_block(wait, client, type, error);
}

static tallis_status start_and_unlock(tl_wait *wait, tallis_client *client,
                                      const tl_wait_type *type, tallis_cancel *token,
                                      tallis_error *error)
{
    tallis_status status = begin(wait, client, type, token, error);
    if (status == TALLIS_OK)
        tl_wait_wake(wait);
    tl_client_unlock(client);
    return status;
}

tallis_status tl_wait_spawn(tl_wait *wait, const tl_wait *parent, const tl_wait_type *type,
                            tallis_error *error)
{
    wait->is_blocking = parent->is_blocking;
    return begin(wait, parent->handle.client, type, NULL, error);
}

tallis_status tl_wait_submit(tl_wait *wait, tallis_client *client, const tl_wait_type *type,
                             tl_callback *callback, void *context, tallis_error *error)
{
    wait->callback = callback;
    wait->context = context;
    wait->completion.run = complete;
    tl_client_lock(client);
    return start_and_unlock(wait, client, type, tl_cancel_in_use(), error);
}

tallis_status tl_wait_follow(tl_wait *wait, tallis_client *client, const tl_wait_type *type,
                             tallis_error *error)
{
    tl_client_lock(client);
    return start_and_unlock(wait, client, type, NULL, error);
}

tallis_status tl_wait_lock(tl_handle *subject, int64_t wait_ms, tl_time *deadline,
                           tallis_error *error)
{
    tallis_status status = tl_wait_check(wait_ms, deadline, error);
    return status == TALLIS_OK ? tl_handle_lock(subject, error) : status;
}

tallis_status tl_wait_on(tl_handle *subject, tl_waiters *waiters, const tl_wait_type *type,
                         tl_time deadline, tl_form form)
{
    tallis_client *client = subject->client;
    tl_wait *wait = calloc(1, TL_MAX(type->size, sizeof *wait));
    if (!wait) {
        tl_client_unlock(client);
        return tl_fail_memory(form.error);
    }
    *wait = (tl_wait){.handle.subject = subject,
                      .deadline = deadline,
                      .callback = form.callback,
                      .context = form.context,
                      .waiters = waiters};
    if (!form.blocks) {
        wait->completion.run = complete;
        return start_and_unlock(wait, client, type, tl_cancel_in_use(), form.error);
    }
    tallis_status status = unlock_and_block(wait, client, type, form.error);
    if (status != TALLIS_OK)
        return status;
    if (form.result)
        memcpy(form.result, &wait->taken, sizeof wait->taken);
    tl_handle_lock_and_free(&wait->handle);
    return TALLIS_OK;
}
