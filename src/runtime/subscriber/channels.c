/* The state machine: where each channel is bound, and what its subscriptions are told. */
#include <stdlib.h>
#include <utlist.h>

#include "runtime/subscriber/state.h"

void tl_subscription_deliver(tl_subscription *subscription, tl_slice channel, tl_slice payload)
{
    if (!subscription->muted && subscription->type->message)
        subscription->type->message(subscription->context, channel, payload);
    if (subscription->type->burst_end && !subscription->in_burst) {
        subscription->in_burst = true;
        LL_PREPEND2(subscription->subscriber->in_burst, subscription, next_in_burst);
    }
}

void tl_subscriber_end_burst(tl_subscriber *subscriber)
{
    for (tl_subscription *each = subscriber->in_burst; each; each = each->next_in_burst) {
        each->in_burst = false;
        if (!each->muted)
            each->type->burst_end(each->context);
    }
    subscriber->in_burst = NULL;
}

static void notify(tl_subscription *subscription, tl_notice notice, const tallis_error *cause)
{
    if (!subscription->muted && subscription->type->notice)
        subscription->type->notice(subscription->context, notice, cause);
}

void tl_subscriber_note(tl_subscriber *subscriber, const tallis_error *trouble)
{
    pthread_mutex_lock(&subscriber->mutex);
    subscriber->trouble = *trouble;
    pthread_mutex_unlock(&subscriber->mutex);
}

tl_channel *tl_channel_find(const tl_subscriber *subscriber, tl_channel_kind kind, tl_slice name)
{
    tl_channel *channel = NULL;
    HASH_FIND_BYHASHVALUE(hh, subscriber->channels[kind], name.data, name.size, tl_slice_hash(name),
                          channel);
    return channel;
}

bool tl_channel_has_key_events(tl_channel_kind kind, tl_slice name)
{
    bool is_pattern = kind == TL_CHANNEL_PATTERN;
    return (is_pattern || kind == TL_CHANNEL_PLAIN) &&
           (tl_slice_skip(&name, TL_KEYSPACE) || tl_slice_skip(&name, TL_KEYEVENT)) &&
           (tl_slice_skip(&name, "@") || (is_pattern && tl_slice_skip(&name, "*")));
}

static tl_channel *channel_new(tl_subscriber *subscriber, tl_channel_kind kind, tl_slice name)
{
    tl_channel *channel = malloc(sizeof *channel + name.size);
    if (!channel)
        return NULL;
    *channel = (tl_channel){
        .kind = kind,
        .name = {memcpy(channel + 1, name.data, name.size), name.size},
        .on_every_primary = kind == TL_CHANNEL_KEYS || tl_channel_has_key_events(kind, name),
    };
    HASH_ADD_KEYPTR_BYHASHVALUE(hh, subscriber->channels[kind], channel->name.data, name.size,
                                tl_slice_hash(name), channel);
    if (!channel->hh.tbl) {
        free(channel);
        return NULL;
    }
    subscriber->on_every_primary += channel->on_every_primary;
    return channel;
}

static void set_deferred(tl_subscriber *subscriber, tl_channel *channel, bool deferred)
{
    if (deferred && !channel->deferred)
        DL_APPEND(subscriber->deferred, channel);
    else if (!deferred && channel->deferred)
        DL_DELETE(subscriber->deferred, channel);
    channel->deferred = deferred;
}

static void notify_confirmed(const tl_channel *channel, tl_notice notice, const tallis_error *cause)
{
    for (tl_subscription *each = channel->subscriptions; each != channel->unconfirmed;
         each = each->next)
        notify(each, notice, cause);
}

void tl_channel_announce_gap(const tl_channel *channel)
{
    notify_confirmed(channel, TL_NOTICE_GAP, NULL);
}

static void interrupt(tl_channel *channel, const tallis_error *cause)
{
    if (channel->live)
        notify_confirmed(channel, TL_NOTICE_INTERRUPTED, cause);
    channel->live = false;
}

static void unlink_subscription(tl_channel *channel, tl_subscription *subscription)
{
    if (channel->unconfirmed == subscription)
        channel->unconfirmed = subscription->next;
    DL_DELETE(channel->subscriptions, subscription);
    subscription->channel = NULL;
}

/* Ends the subscriptions from `first` on. */
static void refuse(tl_channel *channel, tl_subscription *first, const tallis_error *cause)
{
    for (tl_subscription *each = first, *next; each; each = next) {
        next = each->next;
        unlink_subscription(channel, each);
        notify(each, TL_NOTICE_REFUSED, cause);
    }
}

void tl_binding_set_phase(tl_binding *binding, tl_binding_phase phase)
{
    DL_DELETE(binding->receiver->bindings[binding->phase], binding);
    DL_APPEND(binding->receiver->bindings[phase], binding);
    binding->phase = phase;
}

static void unbind(tl_binding *binding)
{
    DL_DELETE(binding->receiver->bindings[binding->phase], binding);
    binding->receiver->binding_count--;
    LL_DELETE2(binding->channel->bindings, binding, sibling);
    free(binding);
}

static bool bind_to(tl_channel *channel, tl_receiver *receiver)
{
    if (!receiver || tl_channel_binding(channel, receiver))
        return receiver != NULL;
    tl_binding *binding = malloc(sizeof *binding);
    if (!binding)
        return false;
    *binding = (tl_binding){.channel = channel, .receiver = receiver, .phase = TL_BINDING_QUEUED};
    LL_PREPEND2(channel->bindings, binding, sibling);
    DL_APPEND(receiver->bindings[TL_BINDING_QUEUED], binding);
    receiver->binding_count++;
    return true;
}

static const tl_address *primary_of(const tl_subscriber *subscriber, const tl_channel *channel)
{
    return &tl_map_shard_of(subscriber->map, tl_slot_of(channel->name))->address;
}

static bool is_primary(const tl_subscriber *subscriber, uint32_t id)
{
    const tl_receiver *receiver = subscriber->receivers;
    while (receiver && receiver->id != id)
        receiver = receiver->next;
    return receiver && tl_map_find(subscriber->map, &receiver->address);
}

/* A message that was heard at one node of a Cluster may yet reach another, and would be heard again
 * there. A sharded message reaches no second primary. */
static bool may_echo(const tl_subscriber *subscriber, const tl_channel *channel,
                     const tl_receiver *receiver)
{
    return subscriber->map->topology == TL_CLUSTER && subscriber->now < channel->echoes_until &&
           channel->heard_from != receiver->id &&
           !(channel->kind == TL_CHANNEL_SHARDED && is_primary(subscriber, channel->heard_from));
}

static bool bind_to_primary(tl_subscriber *subscriber, tl_channel *channel)
{
    tl_receiver *receiver = tl_receiver_for(subscriber, channel, primary_of(subscriber, channel));
    if (!receiver || !may_echo(subscriber, channel, receiver))
        return bind_to(channel, receiver);
    subscriber->refresh.not_before = TL_MIN(subscriber->refresh.not_before, channel->echoes_until);
    return false;
}

/* Makes the bindings that the channel lacks. Returns false if some have to wait. */
static bool bind_all(tl_subscriber *subscriber, tl_channel *channel)
{
    const tl_map *map = subscriber->map;
    if (!map)
        return false;
    if (!channel->on_every_primary)
        return channel->bindings || bind_to_primary(subscriber, channel);
    bool bound = true;
    for (size_t i = 0; i < map->shard_count && bound; i++)
        bound = bind_to(channel, tl_receiver_for(subscriber, channel, &map->shards[i].address));
    return bound;
}

/* Unsubscribes a channel that nobody wants, and frees it once the servers have answered. */
static void withdraw(tl_subscriber *subscriber, tl_channel *channel)
{
    set_deferred(subscriber, channel, false);
    channel->live = false;
    for (tl_binding *binding = channel->bindings, *next; binding; binding = next) {
        next = binding->sibling;
        if (binding->phase == TL_BINDING_ASKED)
            continue;
        if (binding->subscribed)
            tl_binding_set_phase(binding, TL_BINDING_QUEUED);
        else
            unbind(binding);
    }
    if (channel->bindings)
        return;
    subscriber->on_every_primary -= channel->on_every_primary;
    HASH_DELETE(hh, subscriber->channels[channel->kind], channel);
    free(channel);
}

/* Once all its bindings are heard, a channel is live and can confirm subscriptions. */
static void announce_progress(tl_channel *channel)
{
    uint64_t confirms = UINT64_MAX;
    for (const tl_binding *binding = channel->bindings; binding; binding = binding->sibling) {
        if (!binding->heard)
            return;
        confirms = TL_MIN(confirms, binding->confirms);
    }
    if (!channel->live)
        tl_channel_announce_gap(channel);
    channel->live = true;
    while (channel->unconfirmed && channel->unconfirmed->serial <= confirms) {
        notify(channel->unconfirmed, TL_NOTICE_CONFIRMED, NULL);
        channel->unconfirmed = channel->unconfirmed->next;
    }
}

/* Does whatever the channel needs next. Every change to a channel ends here. */
static void advance(tl_subscriber *subscriber, tl_channel *channel)
{
    if (!channel->subscriptions) {
        withdraw(subscriber, channel);
        return;
    }
    if (channel->deferred || !bind_all(subscriber, channel)) {
        set_deferred(subscriber, channel, true);
        return;
    }
    announce_progress(channel);
    uint64_t newest = channel->subscriptions->prev->serial;
    for (tl_binding *binding = channel->bindings; binding; binding = binding->sibling) {
        if (binding->phase == TL_BINDING_SETTLED && channel->unconfirmed &&
            binding->confirms < newest)
            tl_binding_set_phase(binding, TL_BINDING_QUEUED);
    }
}

void tl_channel_add(tl_subscriber *subscriber, tl_subscription *subscription)
{
    tl_slice name = {subscription->name, subscription->name_size};
    tl_channel *channel = tl_channel_find(subscriber, subscription->kind, name);
    if (!channel)
        channel = channel_new(subscriber, subscription->kind, name);
    if (!channel) {
        notify(subscription, TL_NOTICE_REFUSED,
               &(tallis_error){TALLIS_NO_RESOURCES, "out of memory"});
        return;
    }
    subscription->channel = channel;
    subscription->serial = ++subscriber->last_serial;
    DL_APPEND(channel->subscriptions, subscription);
    if (!channel->unconfirmed)
        channel->unconfirmed = subscription;
    advance(subscriber, channel);
}

void tl_channel_remove(tl_subscriber *subscriber, tl_subscription *subscription)
{
    tl_channel *channel = subscription->channel;
    if (!channel)
        return;
    unlink_subscription(channel, subscription);
    advance(subscriber, channel);
}

void tl_binding_verified(tl_subscriber *subscriber, tl_binding *binding)
{
    /* With nothing left to restore, the fault is over. */
    if (!binding->heard && !subscriber->deferred) {
        subscriber->refresh.failures = 0;
        tl_subscriber_note(subscriber, &(tallis_error){0});
    }
    binding->heard = true;
    tl_binding_set_phase(binding, TL_BINDING_SETTLED);
    advance(subscriber, binding->channel);
}

void tl_binding_answered(tl_subscriber *subscriber, tl_binding *binding)
{
    tl_channel *channel = binding->channel;
    if (binding->leaving) {
        unbind(binding);
        advance(subscriber, channel);
        return;
    }
    binding->subscribed = true;
    binding->confirms = binding->asked_for;
    if (!binding->heard && channel->kind == TL_CHANNEL_SHARDED &&
        subscriber->map->topology == TL_CLUSTER)
        tl_binding_set_phase(binding, TL_BINDING_UNVERIFIED);
    else
        tl_binding_verified(subscriber, binding);
}

void tl_binding_failed(tl_subscriber *subscriber, tl_binding *binding, const tallis_error *cause)
{
    tl_channel *channel = binding->channel;
    if (cause->status == TALLIS_UNAVAILABLE || binding->leaving) {
        tl_subscriber_note(subscriber, cause);
        set_deferred(subscriber, channel, true);
    } else {
        refuse(channel, binding->heard ? channel->unconfirmed : channel->subscriptions, cause);
    }
    if (binding->subscribed)
        tl_binding_set_phase(binding, binding->heard ? TL_BINDING_SETTLED : TL_BINDING_UNVERIFIED);
    else
        unbind(binding);
    advance(subscriber, channel);
}

static void unbind_and_defer(tl_subscriber *subscriber, tl_binding *binding)
{
    tl_channel *channel = binding->channel;
    unbind(binding);
    set_deferred(subscriber, channel, true);
    advance(subscriber, channel);
}

void tl_binding_evicted(tl_subscriber *subscriber, tl_binding *binding)
{
    interrupt(binding->channel,
              &(tallis_error){TALLIS_UNAVAILABLE, "the channel's slot has moved"});
    binding->subscribed = binding->heard = false;
    if (binding->phase != TL_BINDING_ASKED)
        unbind_and_defer(subscriber, binding);
}

/* A confirmed subscription outlasts any failure to connect, such as a password that is changing. */
void tl_binding_lost(tl_subscriber *subscriber, tl_binding *binding, const tallis_error *cause)
{
    tl_channel *channel = binding->channel;
    interrupt(channel, cause);
    if (!tl_dial_may_recover(cause->status))
        refuse(channel,
               binding->receiver->tracking_refused ? channel->subscriptions : channel->unconfirmed,
               cause);
    unbind_and_defer(subscriber, binding);
}

/* Even after a refresh that failed, the last map may still be right. */
void tl_channels_retry(tl_subscriber *subscriber, const tallis_error *failure)
{
    bool hopeless = !subscriber->map && !tl_dial_may_recover(failure->status);

    /* A channel that is deferred again goes to the end of the list. */
    const tl_channel *last = subscriber->deferred ? subscriber->deferred->prev : NULL;
    for (bool more = last != NULL; more;) {
        tl_channel *channel = subscriber->deferred;
        more = channel != last;
        set_deferred(subscriber, channel, false);
        if (hopeless)
            refuse(channel, channel->unconfirmed, failure);
        advance(subscriber, channel);
    }
}

static bool has_primary_that_other_lacks(const tl_map *map, const tl_map *other)
{
    for (size_t i = 0; i < map->shard_count; i++) {
        if (!tl_map_find(other, &map->shards[i].address))
            return true;
    }
    return false;
}

/* Whether the channel is heard at a primary that remains, but gets its messages from other nodes.
 * What a node was passing on may be lost with it, and only the map shows that. */
static bool relies_on_relay(const tl_subscriber *subscriber, const tl_channel *channel)
{
    if (!channel->live || channel->on_every_primary || channel->kind == TL_CHANNEL_SHARDED)
        return false;
    const tl_address *address = &channel->bindings->receiver->address;
    return tl_map_find(subscriber->map, address) &&
           (channel->kind == TL_CHANNEL_PATTERN ||
            !tl_address_equal(address, primary_of(subscriber, channel)));
}

void tl_channels_remap(tl_subscriber *subscriber, const tl_map *old)
{
    bool lost = has_primary_that_other_lacks(old, subscriber->map);
    bool gained = has_primary_that_other_lacks(subscriber->map, old);
    for (size_t kind = 0; kind < TL_CHANNEL_KINDS && (lost || gained); kind++) {
        for (tl_channel *each = subscriber->channels[kind], *next; each; each = next) {
            next = each->hh.next;
            if (lost && relies_on_relay(subscriber, each))
                tl_channel_announce_gap(each);
            if (gained && each->on_every_primary) {
                interrupt(each, &(tallis_error){TALLIS_UNAVAILABLE, "there is a new primary"});
                advance(subscriber, each);
            }
        }
    }
}

void tl_channels_free(tl_subscriber *subscriber)
{
    for (size_t kind = 0; kind < TL_CHANNEL_KINDS; kind++) {
        tl_channel *channel = subscriber->channels[kind];
        HASH_CLEAR(hh, subscriber->channels[kind]);
        while (channel) {
            tl_channel *next = channel->hh.next;
            for (tl_binding *each = channel->bindings, *sibling; each; each = sibling) {
                sibling = each->sibling;
                unbind(each);
            }
            free(channel);
            channel = next;
        }
    }
}
