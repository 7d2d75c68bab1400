/* Waiting for a subscription's messages. */
#include "features/pubsub/state.h"
#include "runtime/cancel.h"

#define NO_MESSAGE "no message came in time"

void tl_pubsub_announce(tallis_subscription *subscription)
{
    if (subscription->handler && subscription->is_handed_over)
        tl_handle_notify(&subscription->handle);
    for (tl_wait *each = subscription->waiters.first, *next; each; each = next) {
        next = each->next_waiter;
        tl_wait_wake(each);
        if (next && tl_inbox_check(&subscription->inbox, NULL) == TALLIS_TIMED_OUT)
            break;
    }
}

void tl_pubsub_hand_over(tallis_subscription *subscription)
{
    tallis_client *client = subscription->handle.client;
    tl_client_lock(client);
    subscription->is_handed_over = true;
    if (!subscription->has_stopped &&
        tl_inbox_check(&subscription->inbox, NULL) != TALLIS_TIMED_OUT)
        tl_pubsub_announce(subscription);
    tl_client_unlock(client);
}

/* TALLIS_TIMED_OUT means that the wait goes on. */
static tl_op *end_unless_timed_out(tl_wait *wait, tallis_status status, const tallis_error *failure)
{
    if (status != TALLIS_TIMED_OUT)
        tl_wait_end(wait, status == TALLIS_OK ? NULL : failure);
    return NULL;
}

tl_op *tl_pubsub_try_to_see(tl_wait *wait)
{
    tallis_error failure;
    tallis_status status = tl_inbox_check(&tl_pubsub_subject_of(wait)->inbox, &failure);
    return end_unless_timed_out(wait, status, &failure);
}

static tl_op *try_to_take(tl_wait *wait)
{
    tallis_error failure;
    tallis_message *message = NULL;
    tallis_status status = tl_inbox_take(&tl_pubsub_subject_of(wait)->inbox, &message, &failure);
    wait->taken = message;
    return end_unless_timed_out(wait, status, &failure);
}

static void notify_taken(tl_wait *wait, const tallis_error *error)
{
    ((tallis_received_fn *)wait->callback)(wait->context, error, wait->taken);
}

static const tl_wait_type seeing = {.attempt = tl_pubsub_try_to_see, .timeout = NO_MESSAGE};
static const tl_wait_type taking = {
    .attempt = try_to_take, .timeout = NO_MESSAGE, .notify = notify_taken};

/* Checks a wait for a message, and after a success holds the mutex. */
static tallis_status lock_to_receive(tallis_subscription *subscription, int64_t wait_ms,
                                     tl_time *deadline, tallis_error *error)
{
    if (subscription && subscription->handler)
        return tl_fail(error, TALLIS_INVALID, "the subscription's messages go to its handler");
    return tl_wait_lock((tl_handle *)subscription, wait_ms, deadline, error);
}

tallis_status tallis_pubsub_receive(tallis_subscription *subscription, int64_t wait_ms,
                                    tallis_message **message, tallis_error *error)
{
    if (!message)
        return tl_fail(error, TALLIS_INVALID, "the pointer for the message is NULL");
    *message = NULL;
    tl_time deadline = 0;
    tallis_status status = lock_to_receive(subscription, wait_ms, &deadline, error);
    if (status != TALLIS_OK)
        return status;

    /* A message that is already there needs no wait. But a fired cancel token must fail the call
     * even then, or a reader that always finds one could never be stopped. */
    bool cancelled = tallis_cancel_fired(tl_cancel_in_use());
    if (!cancelled)
        status = tl_inbox_take(&subscription->inbox, message, error);
    if (cancelled || (status == TALLIS_TIMED_OUT && wait_ms != 0))
        return tl_wait_on(&subscription->handle, &subscription->waiters, &taking, deadline,
                          tl_blocking_with(NULL, message, error));
    tl_client_unlock(subscription->handle.client);
    return status == TALLIS_TIMED_OUT ? tl_fail(error, TALLIS_TIMED_OUT, NO_MESSAGE) : status;
}

static tallis_status submit_wait(tallis_subscription *subscription, const tl_wait_type *type,
                                 int64_t wait_ms, tl_form form)
{
    if (!form.callback)
        return tl_fail(form.error, TALLIS_INVALID, "the callback is NULL");
    tl_time deadline = 0;
    tallis_status status = lock_to_receive(subscription, wait_ms, &deadline, form.error);
    return status == TALLIS_OK
               ? tl_wait_on(&subscription->handle, &subscription->waiters, type, deadline, form)
               : status;
}

tallis_status tallis_pubsub_receive_async(tallis_subscription *subscription, int64_t wait_ms,
                                          tallis_received_fn *callback, void *context,
                                          tallis_error *error)
{
    return submit_wait(subscription, &taking, wait_ms, tl_async(callback, context, error));
}

tallis_status tallis_pubsub_wait_async(tallis_subscription *subscription, int64_t wait_ms,
                                       tallis_done_fn *callback, void *context, tallis_error *error)
{
    return submit_wait(subscription, &seeing, wait_ms, tl_async(callback, context, error));
}
