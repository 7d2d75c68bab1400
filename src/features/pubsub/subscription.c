/* Subscribing and unsubscribing, and taking in what the subscriber hears. */
#include <stdlib.h>
#include <utlist.h>

#include "base/arguments.h"
#include "features/pubsub/state.h"
#include "runtime/keys.h"

typedef struct tl_pubsub_entry entry;

enum {
    DEFAULT_MESSAGES_MAX = 1 << 18,
    DEFAULT_BYTES_MAX = 64 << 20
};

/* One channel or pattern of a subscription. */
struct tl_pubsub_entry {
    entry *next;
    tallis_subscription *subscription;
    tl_subscription *registration; /* with the subscriber */
    bool has_key_events;
    char name[]; /* as the user gave it */
};

/* Cuts a keyspace event's channel after its "__:". Gives an empty head if it has none. */
static tl_slice cut_event_head(tl_slice *channel)
{
    const char *mark = memmem(channel->data, channel->size, "__:", 3);
    tl_slice head = {channel->data, mark ? (size_t)(mark - channel->data) + 3 : 0};
    *channel = (tl_slice){channel->data + head.size, channel->size - head.size};
    return head;
}

static bool starts_with(tl_slice text, const char *start)
{
    return tl_slice_skip(&text, start);
}

static void on_message(void *context, tl_slice channel, tl_slice payload)
{
    const entry *from = context;
    tallis_subscription *subscription = from->subscription;
    tl_slice head = {"", 0};
    if (from->has_key_events)
        head = cut_event_head(&channel);

    /* An event's key is the rest of its channel, or else its payload. */
    tl_slice *prefixed =
        from->has_key_events && starts_with(head, TL_KEYEVENT) ? &payload : &channel;
    if (tl_slice_skip(prefixed, subscription->prefix))
        tl_inbox_put(&subscription->inbox, head, channel,
                     subscription->kind == TL_CHANNEL_PATTERN ? from->name : NULL, payload);
}

static void on_burst_end(void *context)
{
    tallis_subscription *subscription = ((const entry *)context)->subscription;
    tl_client_lock(subscription->handle.client);
    tl_pubsub_announce(subscription);
    tl_client_unlock(subscription->handle.client);
}

static void on_notice(void *context, tl_notice notice, const tallis_error *cause)
{
    tallis_subscription *subscription = ((const entry *)context)->subscription;
    if (notice == TL_NOTICE_INTERRUPTED ||
        (notice == TL_NOTICE_CONFIRMED && --subscription->unconfirmed > 0))
        return;
    tl_client_lock(subscription->handle.client);
    if (notice == TL_NOTICE_GAP)
        tl_inbox_put_gap(&subscription->inbox);
    if (notice == TL_NOTICE_REFUSED && subscription->refusal.status == TALLIS_OK) {
        subscription->refusal = *cause;
        tl_inbox_refuse(&subscription->inbox, cause);
    }
    tl_pubsub_announce(subscription);
    tl_client_unlock(subscription->handle.client);
}

static void on_unsubscribed(void *context)
{
    tallis_subscription *subscription = ((const entry *)context)->subscription;
    tallis_client *client = subscription->handle.client;
    tl_client_lock(client);
    if (--subscription->listening == 0)
        tl_handle_release(&subscription->handle);
    tl_client_unlock(client);
}

static bool deliver(tl_handle *handle)
{
    tallis_subscription *subscription = (tallis_subscription *)handle;
    tallis_message message;
    tallis_error error;
    tallis_status status = tl_inbox_borrow(&subscription->inbox, &message, &error);
    if (status == TALLIS_TIMED_OUT || status == TALLIS_CANCELLED)
        return false;
    if (status == TALLIS_OK) {
        subscription->handler(subscription->context, NULL, &message);
    } else {
        tl_inbox_close(&subscription->inbox);
        subscription->handler(subscription->context, &error, NULL);
    }
    return true;
}

static void stop_listening(const tallis_subscription *subscription)
{
    for (const entry *each = subscription->entries; each; each = each->next)
        tl_unsubscribe(each->registration);
}

static void stop(tl_handle *handle)
{
    tallis_subscription *subscription = (tallis_subscription *)handle;
    if (subscription->has_stopped)
        return;
    subscription->has_stopped = true;
    tl_inbox_close(&subscription->inbox);
    stop_listening(subscription);
    while (subscription->waiters.first)
        tl_wait_fail(subscription->waiters.first, TALLIS_CANCELLED, "the subscription has ended");
}

static void destroy(tl_handle *handle)
{
    tallis_subscription *subscription = (tallis_subscription *)handle;
    for (entry *each = subscription->entries, *next; each; each = next) {
        next = each->next;
        free(each);
    }
    tl_inbox_destroy(&subscription->inbox);
}

void tallis_pubsub_unsubscribe(tallis_subscription *subscription)
{
    if (!tl_handle_lock_to_free((tl_handle *)subscription))
        return;
    tallis_client *client = subscription->handle.client;
    stop(&subscription->handle);
    tl_handle_await_delivery(&subscription->handle);
    tl_handle_free(&subscription->handle);
    tl_client_unlock(client);
}

static tl_op *try_to_confirm(tl_wait *wait)
{
    const tallis_subscription *subscription = tl_pubsub_subject_of(wait);
    if (subscription->has_stopped)
        return tl_pubsub_try_to_see(wait);
    if (subscription->refusal.status != TALLIS_OK)
        tl_wait_end(wait, &subscription->refusal);
    else if (subscription->unconfirmed == 0)
        tl_wait_end(wait, NULL);
    return NULL;
}

static void fail_unconfirmed(tl_wait *wait)
{
    tallis_error failure;
    tl_subscriber_fail_unconfirmed(tl_pubsub_subject_of(wait)->subscriber, &failure);
    tl_wait_end(wait, &failure);
}

static void notify_confirmed(tl_wait *wait, const tallis_error *error)
{
    tallis_subscription *subscription = tl_pubsub_subject_of(wait);
    if (error)
        tallis_pubsub_unsubscribe(subscription);
    ((tallis_subscription_fn *)wait->callback)(wait->context, error, error ? NULL : subscription);
    if (!error)
        tl_pubsub_hand_over(subscription);
}

/* Releases the mutex, and waits until the server has confirmed every entry. An asynchronous wait
 * hands the subscription to the callback, or frees it. */
static tallis_status unlock_and_confirm(tallis_subscription *subscription, tl_time deadline,
                                        tl_form form)
{
    static const tl_wait_type type = {
        .attempt = try_to_confirm, .expire = fail_unconfirmed, .notify = notify_confirmed};
    return tl_wait_on(&subscription->handle, &subscription->waiters, &type, deadline, form);
}

/* The entries of a subscription that is being made, which only its maker can see. */
typedef struct draft {
    tallis_subscription *subscription;
    entry *entries;
    size_t count;
} draft;

/* In a pattern the prefix stands for itself, whatever characters it has. */
static void put_prefix(tl_buffer *out, const tallis_subscription *subscription)
{
    if (subscription->kind == TL_CHANNEL_PATTERN)
        tl_glob_put_literal(out, tl_text(subscription->prefix));
    else
        tl_buffer_put(out, tl_text(subscription->prefix));
}

/* Subscribes to `stem` followed by `rest`, with the client's prefix where it belongs. */
static tallis_status add_entry(draft *made, const char *name, const char *stem, tl_slice rest,
                               tallis_error *error)
{
    static const tl_subscription_type type = {.message = on_message,
                                              .burst_end = on_burst_end,
                                              .notice = on_notice,
                                              .ended = on_unsubscribed};
    tallis_subscription *subscription = made->subscription;
    size_t size = strlen(name) + 1;
    entry *added = malloc(sizeof *added + size);
    if (!added)
        return tl_fail_memory(error);
    *added = (entry){.subscription = subscription, .has_key_events = *stem != '\0'};
    memcpy(added->name, name, size);

    tl_buffer whole = {0};
    tl_slice head = strcmp(stem, TL_KEYSPACE) == 0 ? cut_event_head(&rest) : tl_text("");
    tl_buffer_put(&whole, tl_text(stem));
    tl_buffer_put(&whole, head);
    if (!added->has_key_events || head.size > 0)
        put_prefix(&whole, subscription);
    tl_buffer_put(&whole, rest);

    subscription->unconfirmed++;
    tallis_status status = whole.failed ? tl_fail_memory(error)
                                        : tl_subscribe(subscription->subscriber, subscription->kind,
                                                       tl_buffer_slice(&whole), &type, added,
                                                       &added->registration, error);
    tl_buffer_free(&whole);
    if (status != TALLIS_OK) {
        free(added);
        return status;
    }
    LL_PREPEND(made->entries, added);
    made->count++;
    return TALLIS_OK;
}

/* The two families of keyspace events have the key in different places, so a pattern that covers
 * both takes an entry for each. */
static tallis_status add_name(draft *made, const char *name, tallis_error *error)
{
    tl_channel_kind kind = made->subscription->kind;
    tl_slice rest = tl_text(name);
    if (kind == TL_CHANNEL_PATTERN && starts_with(rest, "__key*")) {
        tl_slice_skip(&rest, "__key");
        tallis_status status = add_entry(made, name, TL_KEYSPACE, rest, error);
        return status == TALLIS_OK ? add_entry(made, name, TL_KEYEVENT, rest, error) : status;
    }
    const char *stem = "";
    if (tl_channel_has_key_events(kind, rest))
        stem = starts_with(rest, TL_KEYSPACE) ? TL_KEYSPACE : TL_KEYEVENT;
    tl_slice_skip(&rest, stem);
    return add_entry(made, name, stem, rest, error);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* A name that is given twice is subscribed once, or its messages would come twice. */
static tallis_status add_names(draft *made, const char *const *names, size_t count,
                               tallis_error *error)
{
    const char **sorted = calloc(count, sizeof *sorted);
    if (!sorted)
        return tl_fail_memory(error);
    memcpy(sorted, names, count * sizeof *sorted);
    qsort(sorted, count, sizeof *sorted, compare_names);
    tallis_status status = TALLIS_OK;
    for (size_t i = 0; i < count && status == TALLIS_OK; i++) {
        if (i == 0 || strcmp(sorted[i], sorted[i - 1]) != 0)
            status = add_name(made, sorted[i], error);
    }
    free(sorted);
    return status;
}

/* Subscribes to the names and waits for the server. A long list takes a while, so it is added
 * without the mutex, and the client may begin to close meanwhile. */
static tallis_status confirm(tallis_subscription *subscription, const char *const *names,
                             size_t count, tl_form form)
{
    tallis_error *error = form.error;
    tallis_client *client = subscription->handle.client;
    tl_time deadline = tl_now() + tl_client_settings(client)->timeout;
    draft made = {.subscription = subscription};
    tallis_status status = TALLIS_OK;
    subscription->subscriber = tl_subscriber_of(client, &status, error);
    if (subscription->subscriber)
        status = add_names(&made, names, count, error);
    subscription->unconfirmed--;

    tl_client_lock(client);
    subscription->entries = made.entries;
    subscription->listening = made.count;
    if (made.count == 0)
        tl_handle_release(&subscription->handle);
    if (subscription->has_stopped)
        stop_listening(subscription);
    if (status == TALLIS_OK)
        return unlock_and_confirm(subscription, deadline, form);
    tl_client_unlock(client);
    return status;
}

static tallis_status check_names(const char *const *names, size_t count, tallis_error *error)
{
    if (!names || count == 0 || count > TALLIS_PUBSUB_NAMES_MAX)
        return tl_fail(error, TALLIS_INVALID, "a subscription takes 1 to %d names",
                       TALLIS_PUBSUB_NAMES_MAX);
    tallis_status status = TALLIS_OK;
    for (size_t i = 0; i < count && status == TALLIS_OK; i++)
        status = tl_name_check(names[i], &(tl_slice){0}, error);
    return status;
}

/* Opens a subscription with no entries yet, and retains it on their behalf. */
static tallis_status open_subscription(tallis_client *client,
                                       const tallis_subscription_options *options,
                                       tallis_subscription **subscription, tallis_error *error)
{
    static const tl_channel_kind kinds[] = {
        [TALLIS_SUBSCRIBE_CHANNELS] = TL_CHANNEL_PLAIN,
        [TALLIS_SUBSCRIBE_PATTERNS] = TL_CHANNEL_PATTERN,
        [TALLIS_SUBSCRIBE_SHARDED] = TL_CHANNEL_SHARDED,
    };
    static const tl_handle_type with_handler = {
        .delivery = TL_SEPARATELY, .deliver = deliver, .stop = stop, .destroy = destroy};
    static const tl_handle_type without_handler = {.stop = stop, .destroy = destroy};
    if ((size_t)options->kind >= TL_COUNT(kinds))
        return tl_fail(error, TALLIS_INVALID, "%d is no kind of subscription", (int)options->kind);
    tallis_subscription *made = malloc(sizeof *made);
    if (!made)
        return tl_fail_memory(error);
    *made = (tallis_subscription){
        .prefix = tl_client_settings(client)->prefix,
        .kind = kinds[options->kind],
        .handler = options->handler,
        .context = options->context,
        .unconfirmed = 1,
    };
    tl_inbox_init(&made->inbox,
                  options->messages_max ? options->messages_max : DEFAULT_MESSAGES_MAX,
                  options->bytes_max ? options->bytes_max : DEFAULT_BYTES_MAX);

    tl_client_lock(client);
    tallis_status status = tl_handle_open(&made->handle, client,
                                          made->handler ? &with_handler : &without_handler, error);
    if (status == TALLIS_OK) {
        tl_handle_retain(&made->handle);
        *subscription = made;
    } else {
        destroy(&made->handle);
        free(made);
    }
    tl_client_unlock(client);
    return status;
}

static tallis_status subscribe(tallis_client *client, const char *const *names, size_t count,
                               const tallis_subscription_options *options,
                               tallis_subscription **subscription, tl_form form)
{
    tallis_error *error = form.error;
    tallis_subscription_options given;
    tallis_subscription *made = NULL;
    tallis_status status = tl_client_check(client, error);
    if (status == TALLIS_OK)
        status = tl_options_read(&given, sizeof given, options, error);
    if (status == TALLIS_OK)
        status = check_names(names, count, error);
    if (status == TALLIS_OK)
        status = open_subscription(client, &given, &made, error);
    if (status != TALLIS_OK)
        return status;

    status = confirm(made, names, count, form);
    if (status != TALLIS_OK) {
        tallis_pubsub_unsubscribe(made);
    } else if (subscription) {
        *subscription = made;
        tl_pubsub_hand_over(made);
    }
    return status;
}

tallis_status tallis_pubsub_subscribe(tallis_client *client, const char *const *names, size_t count,
                                      const tallis_subscription_options *options,
                                      tallis_subscription **subscription, tallis_error *error)
{
    if (!subscription)
        return tl_fail(error, TALLIS_INVALID, "the pointer for the subscription is NULL");
    *subscription = NULL;
    return subscribe(client, names, count, options, subscription, tl_blocking(error));
}

tallis_status tallis_pubsub_subscribe_async(tallis_client *client, const char *const *names,
                                            size_t count,
                                            const tallis_subscription_options *options,
                                            tallis_subscription_fn *callback, void *context,
                                            tallis_error *error)
{
    if (!callback)
        return tl_fail(error, TALLIS_INVALID, "the callback is NULL");
    return subscribe(client, names, count, options, NULL, tl_async(callback, context, error));
}

void tallis_pubsub_stats_get(tallis_subscription *subscription, tallis_subscription_stats *stats)
{
    tallis_subscription_stats totals = {0};
    if (tl_handle_lock_to_free((tl_handle *)subscription)) {
        totals = tl_inbox_stats(&subscription->inbox);
        tl_client_unlock(subscription->handle.client);
    }
    if (stats)
        tl_sized_write(stats, &totals, sizeof totals);
}
