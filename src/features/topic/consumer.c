/* A consumer's dealings with the server. It has one step under way at a time, which reports on all
 * the messages that it holds and claims more. A last step ends its lease. */
#include <inttypes.h>
#include <utlist.h>

#include "features/topic/topic.h"

enum {
    RENEWALS_PER_LEASE = 3
};

/* Steps. */

/* The next step leaves these messages out, which gives them back to the group. */
static void drop_buffered(tallis_topic_consumer *consumer)
{
    tl_topic_deliveries_free(consumer->buffered);
    consumer->buffered = NULL;
    consumer->buffered_count = consumer->buffered_bytes = consumer->read_ahead = 0;
}

static void drop_held(tallis_topic_consumer *consumer)
{
    drop_buffered(consumer);
    for (tl_topic_delivery *each = consumer->taken; each; each = each->next)
        each->prev = NULL;
    consumer->taken = NULL;
}

/* A message that was claimed for a receiver that polls may wait for its next call. */
static tl_time stale_at(const tallis_topic_consumer *consumer)
{
    if (!consumer->buffered)
        return TL_NEVER;
    bool is_polled = consumer->is_hungry && consumer->read_ahead == 0;
    return consumer->buffered->arrived_at +
           (is_polled ? consumer->options.lease_ms * TL_MS : TL_TOPIC_STALE_TIME);
}

/* When the consumer needs a step for its own sake, or TL_NEVER. */
static tl_time own_due(const tallis_topic_consumer *consumer)
{
    return TL_MIN(stale_at(consumer), consumer->may_hold_lease ? consumer->renews_at : TL_NEVER);
}

static tl_time next_step(tl_consumer *base)
{
    tallis_topic_consumer *consumer = (tallis_topic_consumer *)base;
    if (tl_topic_is_running_low(consumer) &&
        (consumer->verdicts.size > 0 || tl_topic_wanted(consumer) > 0))
        return 0;
    consumer->is_dry = false;
    return own_due(consumer);
}

static void add_kept(tl_buffer *verdicts, const tl_topic_delivery *list)
{
    for (; list; list = list->next) {
        tl_topic_verdict kept = {list->offset, TL_TOPIC_KEEP};
        tl_buffer_append(verdicts, &kept, sizeof kept);
    }
}

tl_op *tl_topic_next_claim(tallis_topic_consumer *consumer, bool is_last)
{
    tl_buffer all = {0};
    tl_buffer_put(&all, tl_buffer_slice(&consumer->verdicts));
    add_kept(&all, consumer->taken);
    add_kept(&all, consumer->buffered);

    /* A verdict names no try. If a step that repeats it claimed its message again and then failed
     * too, the next step would apply it to a try that nobody has made. */
    size_t wanted = consumer->repeats_verdicts ? 0 : tl_topic_wanted(consumer);
    tl_topic_claim *claim =
        all.failed ? NULL
                   : tl_topic_claim_new(consumer->base.handle.client, &consumer->claimant,
                                        (tl_topic_verdict *)(void *)all.data,
                                        all.size / sizeof(tl_topic_verdict), wanted, is_last);
    tl_buffer_free(&all);
    return (tl_op *)claim;
}

static tl_op *begin_step(tl_consumer *base, tl_slice source)
{
    (void)source;
    tallis_topic_consumer *consumer = (tallis_topic_consumer *)base;
    tl_time now = tl_now();
    if (now >= stale_at(consumer)) {
        drop_buffered(consumer);
        consumer->is_hungry = false;
    }
    consumer->repeats_verdicts = consumer->verdicts_sent > 0;
    consumer->verdicts_sent = consumer->verdicts.size;
    consumer->may_hold_lease = true;
    consumer->renews_at = 0; /* until this step has succeeded */
    consumer->step_began_at = now;
    consumer->is_dry = true;
    return tl_topic_next_claim(consumer, false);
}

static void take_event(tallis_topic_consumer *consumer, const tl_topic_claim *claim)
{
    tallis_client *client = consumer->base.handle.client;
    tallis_error reason;
    if (claim->event >= TL_TOPIC_GROUP_DELETED) {
        tl_error_set(&reason, TALLIS_LOST, "the group of a consumer of '%.*s' was deleted",
                     TL_SHOW_NAME(consumer->claimant.key));
        if (consumer->end.status == TALLIS_OK)
            tl_log(client, TALLIS_LOG_ERROR, "%s", reason.message);
        tl_topic_end(consumer, &reason);
        return;
    }
    if (strcmp(claim->epoch, consumer->claimant.epoch) != 0)
        tl_log(client, TALLIS_LOG_WARNING,
               "'%.*s' was deleted or lost, and its consumer starts anew",
               TL_SHOW_NAME(consumer->claimant.key));
    else if (claim->kept < claim->holding)
        tl_log(client, TALLIS_LOG_WARNING,
               "a consumer of '%.*s' lost its lease, so its messages are delivered again",
               TL_SHOW_NAME(consumer->claimant.key));
    memcpy(consumer->claimant.epoch, claim->epoch, sizeof claim->epoch);
    if (claim->died > 0 && tl_consumer_may_log(&consumer->base))
        tl_log(client, TALLIS_LOG_WARNING, "'%.*s' has %" PRId64 " new dead letter%s",
               TL_SHOW_NAME(consumer->claimant.key), claim->died, claim->died == 1 ? "" : "s");
    if (claim->is_empty && consumer->options.drain)
        tl_topic_end(consumer, &(tallis_error){TALLIS_NOT_FOUND, "the group has nothing left"});
}

static void take_deliveries(tallis_topic_consumer *consumer, tl_topic_claim *claim)
{
    tl_time now = tl_now();
    for (tl_topic_delivery *each = claim->deliveries; each; each = each->next) {
        each->consumer = consumer;
        each->arrived_at = now;
        consumer->buffered_count++;
        consumer->buffered_bytes += each->message.payload_size;
    }
    if (claim->deliveries)
        consumer->quick_until = now + TL_TOPIC_QUICK_TIME;
    DL_CONCAT(consumer->buffered, claim->deliveries);
    claim->deliveries = NULL;
}

static tl_step_outcome judge_step(tl_consumer *base, const tl_op *op)
{
    tallis_topic_consumer *consumer = (tallis_topic_consumer *)base;
    tl_topic_claim *claim = (tl_topic_claim *)op;
    tl_buffer *verdicts = &consumer->verdicts;
    verdicts->size -= consumer->verdicts_sent;
    if (claim->kept < claim->holding) {
        drop_held(consumer);
        verdicts->size = 0;
    }
    if (verdicts->size > 0)
        memmove(verdicts->data, verdicts->data + consumer->verdicts_sent, verdicts->size);
    consumer->verdicts_sent = 0;

    bool has_claimed = claim->runs.size > 0;
    consumer->may_hold_lease = claim->kept > 0 || has_claimed;
    consumer->renews_at =
        consumer->step_began_at + consumer->options.lease_ms * TL_MS / RENEWALS_PER_LEASE;
    consumer->is_dry = !claim->has_more;
    take_event(consumer, claim);
    take_deliveries(consumer, claim);
    tl_topic_announce(consumer);

    tl_time due = TL_MIN(own_due(consumer), claim->next_due);
    return (tl_step_outcome){.did_work = has_claimed,
                             .is_prompt =
                                 claim->has_more || consumer->read_ahead < TL_TOPIC_READ_AHEAD_MAX,
                             .has_more = claim->has_more && tl_topic_is_running_low(consumer),
                             .due = due == TL_NEVER ? 0 : due};
}

static bool source_of(tl_buffer *source, const tallis_client *client, tl_slice watched)
{
    (void)client;
    tl_buffer_clear(source);
    tl_buffer_put(source, watched);
    return !source->failed;
}

/* Stopping. */

static void report_stop(tl_task *task)
{
    tallis_topic_consumer *consumer = TL_CONTAINER_OF(tallis_topic_consumer, stop_task, task);
    tallis_client *client = consumer->base.handle.client;
    const tallis_error *failure = tl_failure_in(&consumer->result);
    if (consumer->callback)
        ((tallis_done_fn *)consumer->callback)(consumer->context, failure);
    tl_client_lock(client);
    tl_handle_release(&consumer->base.handle);
    tl_client_unlock(client);
}

static void finish(tl_handle *handle, tl_op *last)
{
    tallis_topic_consumer *consumer = (tallis_topic_consumer *)handle;
    if (last)
        tl_op_result(last, &consumer->result);
    if (consumer->result.status != TALLIS_OK && !consumer->is_awaited)
        tl_client_report(handle->client, &consumer->result);
    consumer->has_finished = true;
    tl_client_signal(handle->client);
    if (consumer->stop_task.run)
        tl_task_post(handle->client, &consumer->stop_task);
}

static void take_last_step(tl_consumer *base)
{
    tallis_topic_consumer *consumer = (tallis_topic_consumer *)base;
    drop_held(consumer);
    tl_op *last = consumer->may_hold_lease ? tl_topic_next_claim(consumer, true) : NULL;
    if (last) {
        /* At close it may queue behind other last writes. Its verdicts count while the lease does.
         */
        last->is_watched = base->handle.is_closed;
        last->deadline += last->is_watched ? consumer->options.lease_ms * TL_MS : 0;
        tl_handle_launch(&base->handle, last, finish);
        return;
    }
    if (consumer->may_hold_lease)
        (void)tl_fail_memory(&consumer->result);
    finish(&base->handle, NULL);
}

static void stop_delivering(tl_handle *handle)
{
    tallis_topic_consumer *consumer = (tallis_topic_consumer *)handle;
    tl_topic_end(consumer, &(tallis_error){TALLIS_CANCELLED, "the consumer has stopped"});
}

/* A handler that is running keeps its lease renewed, and its verdict is part of the last step. */
static void stop_claiming(tl_handle *handle)
{
    tallis_topic_consumer *consumer = (tallis_topic_consumer *)handle;
    stop_delivering(handle);
    consumer->wants_last_step = true;
    if (!consumer->is_handling)
        tl_consumer_stop(&consumer->base);
}

static void destroy(tl_handle *handle)
{
    tallis_topic_consumer *consumer = (tallis_topic_consumer *)handle;
    tl_consumer_destroy(&consumer->base);
    tl_topic_deliveries_free(consumer->buffered);
    tl_buffer_free(&consumer->verdicts);
    tl_buffer_free(&consumer->claimant.key);
    tl_buffer_free(&consumer->claimant.state);
    tl_buffer_free(&consumer->claimant.group);
}

static void release_and_unlock(tallis_topic_consumer *consumer)
{
    tallis_client *client = consumer->base.handle.client;
    consumer->is_released = true;
    tl_topic_free_if_unused(consumer);
    tl_client_unlock(client);
}

tallis_status tallis_topic_stop(tallis_topic_consumer *consumer, tallis_error *error)
{
    if (!tl_handle_lock_to_free((tl_handle *)consumer))
        return TALLIS_OK;
    tl_handle *handle = &consumer->base.handle;
    consumer->is_awaited =
        !consumer->is_handling || !pthread_equal(handle->deliverer, pthread_self());
    stop_claiming(handle);
    while (consumer->is_awaited && !consumer->has_finished)
        tl_client_await(handle->client, TL_NEVER);
    tallis_status status =
        consumer->result.status == TALLIS_OK ? TALLIS_OK : tl_fail_as(error, &consumer->result);
    release_and_unlock(consumer);
    return status;
}

tallis_status tallis_topic_stop_async(tallis_topic_consumer *consumer, tallis_done_fn *callback,
                                      void *context, tallis_error *error)
{
    tallis_status status = tl_handle_lock((tl_handle *)consumer, error);
    if (status != TALLIS_OK) {
        if (tl_handle_lock_to_free((tl_handle *)consumer))
            release_and_unlock(consumer);
        return status;
    }
    consumer->callback = (tl_callback *)callback;
    consumer->context = context;
    consumer->is_awaited = callback != NULL;
    consumer->stop_task.run = report_stop;
    tl_handle_retain(&consumer->base.handle);
    stop_claiming(&consumer->base.handle);
    release_and_unlock(consumer);
    return TALLIS_OK;
}

const tl_consumer_type tl_topic_consumer_type = {
    .handle = {.delivery = TL_SEPARATELY,
               .deliver = tl_topic_deliver,
               .stop = stop_delivering,
               .close = stop_claiming,
               .destroy = destroy},
    .work = "messages",
    .next_step = next_step,
    .step = begin_step,
    .judge = judge_step,
    .source_of = source_of,
    .stopped = take_last_step,
};
