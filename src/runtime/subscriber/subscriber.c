/* The subscriber as features see it: its thread, and their requests to it. */
#include <stdlib.h>
#include <utlist.h>

#include "runtime/subscriber/state.h"

tallis_status tl_subscriber_fail_unconfirmed(tl_subscriber *subscriber, tallis_error *error)
{
    pthread_mutex_lock(&subscriber->mutex);
    bool known = subscriber->trouble.status != TALLIS_OK;
    tl_error_set(error, TALLIS_UNAVAILABLE, "no server confirmed the subscription in time%s%s",
                 known ? ": " : "", known ? subscriber->trouble.message : "");
    pthread_mutex_unlock(&subscriber->mutex);
    return TALLIS_UNAVAILABLE;
}

static void add_all(tl_subscriber *subscriber, tl_subscription *newest)
{
    tl_subscription *oldest = NULL;
    for (tl_subscription *each = newest, *next; each; each = next) {
        next = each->next_added;
        LL_PREPEND2(oldest, each, next_added);
    }
    for (tl_subscription *each = oldest; each; each = each->next_added) {
        if (!each->muted)
            tl_channel_add(subscriber, each);
    }
}

static void remove_all(tl_subscriber *subscriber, tl_subscription *newest)
{
    for (tl_subscription *each = newest, *next; each; each = next) {
        next = each->next_removed;
        tl_channel_remove(subscriber, each);
        if (each->type->ended)
            each->type->ended(each->context);
        free(each);
    }
}

/* Returns false when the client is closing and no request is left. */
static bool take_requests(tl_subscriber *subscriber)
{
    pthread_mutex_lock(&subscriber->mutex);
    tl_subscription *added = subscriber->added;
    tl_subscription *removed = subscriber->removed;
    subscriber->added = subscriber->removed = NULL;
    bool stopping = subscriber->stopping;
    pthread_mutex_unlock(&subscriber->mutex);

    add_all(subscriber, added);
    remove_all(subscriber, removed);
    if (stopping)
        tl_subscriber_wake_at(subscriber, 0);
    return !stopping || added || removed;
}

static void *run(void *argument)
{
    tl_subscriber *subscriber = argument;
    tl_router_listen(subscriber->dials.router, &subscriber->listener);
    subscriber->checked_at = tl_now();
    for (;;) {
        tl_receivers_listen(subscriber);
        if (!take_requests(subscriber))
            break;
        tl_receivers_tend(subscriber);
    }
    tl_router_unlisten(subscriber->dials.router, &subscriber->listener);
    tl_channels_free(subscriber);
    tl_receivers_free(subscriber);
    return NULL;
}

static void free_thread_resources(tl_subscriber *subscriber)
{
    tl_eventfd_close(subscriber->dials.wake);
    tl_eventfd_close(subscriber->dials.cancel);
    free(subscriber->polled);
}

/* Starts the thread, unless it has been. The caller holds the mutex. */
static tallis_status start(tl_subscriber *subscriber, tallis_error *error)
{
    if (subscriber->started)
        return TALLIS_OK;
    tl_dial_loop *dials = &subscriber->dials;
    *dials = (tl_dial_loop){tl_client_router(subscriber->client), -1, -1};
    subscriber->polled = malloc(sizeof *subscriber->polled);
    tallis_status status =
        subscriber->polled ? tl_eventfd_open(&dials->cancel, error) : tl_fail_memory(error);
    if (status == TALLIS_OK)
        status = tl_eventfd_open(&dials->wake, error);
    subscriber->listener.wake = dials->wake;
    if (status == TALLIS_OK)
        status = tl_thread_start(&subscriber->thread, "tallis-listen", run, subscriber, error);
    subscriber->started = status == TALLIS_OK;
    if (!subscriber->started)
        free_thread_resources(subscriber);
    return status;
}

/* The caller holds the mutex. The thread takes both lists at once, so one signal serves them all.
 */
static void wake_for_request(const tl_subscriber *subscriber)
{
    if (!subscriber->added && !subscriber->removed)
        tl_eventfd_signal(subscriber->dials.wake);
}

tallis_status tl_subscribe(tl_subscriber *subscriber, tl_channel_kind kind, tl_slice name,
                           const tl_subscription_type *type, void *context,
                           tl_subscription **subscription, tallis_error *error)
{
    *subscription = NULL;
    tl_subscription *made = malloc(sizeof *made + name.size);
    if (!made)
        return tl_fail_memory(error);
    *made = (tl_subscription){
        .subscriber = subscriber,
        .type = type,
        .context = context,
        .kind = kind,
        .name_size = name.size,
    };
    memcpy(made->name, name.data, name.size);

    pthread_mutex_lock(&subscriber->mutex);
    tallis_status status = start(subscriber, error);
    if (status == TALLIS_OK) {
        *subscription = made;
        wake_for_request(subscriber);
        LL_PREPEND2(subscriber->added, made, next_added);
    } else {
        free(made);
    }
    pthread_mutex_unlock(&subscriber->mutex);
    return status;
}

void tl_unsubscribe(tl_subscription *subscription)
{
    if (!subscription)
        return;
    subscription->muted = true;
    tl_subscriber *subscriber = subscription->subscriber;
    pthread_mutex_lock(&subscriber->mutex);
    wake_for_request(subscriber);
    LL_PREPEND2(subscriber->removed, subscription, next_removed);
    pthread_mutex_unlock(&subscriber->mutex);
}

/* The features that subscribe have closed by now, and so have unsubscribed. */
static tallis_status close_subscriber(tl_service *service, tallis_error *error)
{
    (void)error;
    tl_subscriber *subscriber = (tl_subscriber *)service;
    tl_router_on_map(tl_client_router(subscriber->client), NULL, NULL);
    pthread_mutex_lock(&subscriber->mutex);
    subscriber->stopping = true;
    bool started = subscriber->started;
    pthread_mutex_unlock(&subscriber->mutex);
    if (started) {
        tl_eventfd_signal(subscriber->dials.wake);
        tl_thread_await(subscriber->thread);
        free_thread_resources(subscriber);
    }
    pthread_mutex_destroy(&subscriber->mutex);
    free(subscriber);
    return TALLIS_OK;
}

tl_subscriber *tl_subscriber_of(tallis_client *client, tallis_status *status, tallis_error *error)
{
    static const tl_service_type type = {.size = sizeof(tl_subscriber), .close = close_subscriber};
    tl_subscriber *subscriber = tl_service_of(client, &type, status, error);
    if (subscriber)
        subscriber->client = client;
    return subscriber;
}

static tallis_status start_at_first_map(void *context, tallis_error *error)
{
    tl_subscriber *subscriber = context;
    pthread_mutex_lock(&subscriber->mutex);
    tallis_status status = start(subscriber, error);
    pthread_mutex_unlock(&subscriber->mutex);
    return status;
}

tallis_status tl_subscriber_follow_sentinels(tallis_client *client, tallis_error *error)
{
    tallis_status status;
    tl_subscriber *subscriber = tl_subscriber_of(client, &status, error);
    if (subscriber)
        tl_router_on_map(tl_client_router(client), start_at_first_map, subscriber);
    return status;
}
