/* Keeping a connection to each primary that a channel needs, as faults come and the map changes. */
#include <stdlib.h>
#include <utlist.h>

#include "base/random.h"
#include "runtime/subscriber/state.h"

/* A primary that was replaced while it was cut off still answers pings, and a primary that joins a
 * Cluster tells nobody. So the topology is checked at intervals of this many times the patience. */
enum {
    CHECK_PATIENCES = 10
};
#define CHECK_INTERVAL_FOR_EVERY_PRIMARY (5 * TL_SECOND)

/* Between attempts to listen to a Sentinel. */
#define FIRST_PAUSE (80 * TL_MS)
#define LONGEST_PAUSE (5 * TL_SECOND)

static void receiver_free(tl_subscriber *subscriber, tl_receiver *receiver)
{
    LL_DELETE(subscriber->receivers, receiver);
    subscriber->receiver_count--;
    if (receiver == subscriber->sentinel)
        subscriber->sentinel = NULL;
    tl_dial_abandon(&receiver->dial);
    tl_link_close(&receiver->link);
    free(receiver);
}

static void close_receiver(tl_subscriber *subscriber, tl_receiver *receiver,
                           const tallis_error *cause)
{
    if (receiver != subscriber->sentinel) {
        tl_subscriber_note(subscriber, cause);
        subscriber->suspect = receiver->address;
    }
    receiver->closed = true;
    tl_link_close(&receiver->link);
    for (size_t phase = 0; phase < TL_BINDING_PHASES; phase++) {
        while (receiver->bindings[phase])
            tl_binding_lost(subscriber, receiver->bindings[phase], cause);
    }
}

static void drop(tl_subscriber *subscriber, tl_receiver *receiver, const char *why)
{
    tallis_error cause;
    tl_error_set(&cause, TALLIS_UNAVAILABLE, "lost the subscriptions on %s: %s",
                 tl_address_show(&receiver->address).text, why);
    if (receiver->binding_count > 0 && receiver->link.connection)
        tl_log(subscriber->client, TALLIS_LOG_WARNING, "%s", cause.message);
    close_receiver(subscriber, receiver, &cause);
}

static void take_connection(tl_subscriber *subscriber, tl_receiver *receiver)
{
    if (!receiver->dial.link.connection) {
        close_receiver(subscriber, receiver, &receiver->dial.failure);
        return;
    }
    receiver->link = receiver->dial.link;
    receiver->dial.link.connection = NULL;
    receiver->dial.prepare = NULL;
    receiver->silent_since = subscriber->now;
    subscriber->has_seen_replica |= receiver->link.facts.replicas > 0;
}

static void move_bindings(tl_receiver *receiver, tl_binding_phase from, tl_binding_phase to)
{
    while (receiver->bindings[from])
        tl_binding_set_phase(receiver->bindings[from], to);
}

/* On a Cluster, a probe asks whether the receiver is still a primary. */
static void take_role(tl_subscriber *subscriber, tl_receiver *receiver)
{
    const tallis_error *failure = &receiver->dial.failure;
    if (failure->status == TALLIS_OK) {
        receiver->dial.failures = 0;
        while (receiver->bindings[TL_BINDING_VERIFYING])
            tl_binding_verified(subscriber, receiver->bindings[TL_BINDING_VERIFYING]);
    } else if (failure->status == TALLIS_NOT_FOUND) {
        drop(subscriber, receiver, failure->message);
    } else {
        tl_subscriber_note(subscriber, failure);
        move_bindings(receiver, TL_BINDING_VERIFYING, TL_BINDING_UNVERIFIED);
    }
}

/* Behind a single address, a probe asks whether a new connection reaches the same server. */
static void take_identity(tl_subscriber *subscriber, tl_receiver *receiver)
{
    const tl_link *probe = &receiver->dial.link;
    if (probe->connection && probe->facts.allows_info && receiver->link.facts.allows_info &&
        strcmp(probe->facts.history, receiver->link.facts.history) != 0)
        drop(subscriber, receiver, "another server has taken over");
}

static void collect(tl_subscriber *subscriber, tl_receiver *receiver)
{
    if (!tl_dial_collect(&receiver->dial, subscriber->now))
        return;
    if (receiver->link.connection && subscriber->map->topology == TL_CLUSTER)
        take_role(subscriber, receiver);
    else if (receiver->link.connection)
        take_identity(subscriber, receiver);
    else if (!receiver->closed)
        take_connection(subscriber, receiver);
    tl_link_close(&receiver->dial.link);
}

static void probe_if_wanted(tl_subscriber *subscriber, tl_receiver *receiver)
{
    if (receiver->dial.running ||
        !(receiver->dial.wanted || receiver->bindings[TL_BINDING_UNVERIFIED]))
        return;
    tl_subscriber_dial(subscriber, &receiver->dial, TL_DIAL_PROBE, &receiver->address);
    if (receiver->dial.running)
        move_bindings(receiver, TL_BINDING_UNVERIFIED, TL_BINDING_VERIFYING);
}

static void tend(tl_subscriber *subscriber, tl_receiver *receiver)
{
    tallis_error cause;
    if (receiver != subscriber->sentinel && !tl_map_find(subscriber->map, &receiver->address)) {
        drop(subscriber, receiver, "it is no longer a primary");
    } else if (receiver->tracked.data && receiver->binding_count == 0) {
        receiver->closed = true;
        tl_link_close(&receiver->link);
    } else if (receiver->link.connection) {
        if (tl_receiver_send(subscriber, receiver, &cause) == TALLIS_OK)
            probe_if_wanted(subscriber, receiver);
        else
            drop(subscriber, receiver, cause.message);
    }
}

/* Sentinels announce their failovers, and a server that never had a replica has none. */
static bool needs_checks(const tl_subscriber *subscriber)
{
    const tl_receiver *receiver = subscriber->receivers;
    while (receiver && receiver->binding_count == 0)
        receiver = receiver->next;
    return receiver && (subscriber->map->topology == TL_CLUSTER ||
                        (subscriber->map->topology == TL_SINGLE && subscriber->has_seen_replica));
}

static void check_topology_if_due(tl_subscriber *subscriber)
{
    if (!needs_checks(subscriber))
        return;
    bool cluster = subscriber->map->topology == TL_CLUSTER;
    tl_time interval = CHECK_PATIENCES * tl_client_settings(subscriber->client)->patience;
    if (cluster && subscriber->on_every_primary > 0)
        interval = TL_MIN(interval, CHECK_INTERVAL_FOR_EVERY_PRIMARY);
    if (subscriber->now >= subscriber->checked_at + interval) {
        subscriber->checked_at = subscriber->now;
        subscriber->refresh.wanted = cluster;
        for (tl_receiver *receiver = subscriber->receivers; receiver && !cluster;
             receiver = receiver->next)
            receiver->dial.wanted = true;
    }
    tl_subscriber_wake_at(subscriber, subscriber->checked_at + interval);
}

/* An old primary goes on taking writes for seconds after a manual failover, so nothing on its own
 * connections would tell of the switch. The map's first peer is the one that a refresh will ask. */
static void listen_to_sentinel(tl_subscriber *subscriber)
{
    const tl_map *map = subscriber->map;
    if (subscriber->sentinel || !map || map->topology != TL_SENTINEL)
        return;
    if (subscriber->now >= subscriber->sentinel_at) {
        const tl_settings *settings = tl_client_settings(subscriber->client);
        size_t known = map->peer_count;
        size_t index = subscriber->sentinel_tries++ % (known + settings->seed_count);
        subscriber->sentinel = tl_receiver_new(
            subscriber, NULL, index < known ? &map->peers[index] : &settings->seeds[index - known]);
        subscriber->sentinel_at =
            subscriber->now + tl_backoff(subscriber->sentinel_tries, FIRST_PAUSE, LONGEST_PAUSE);
    }
    if (!subscriber->sentinel)
        tl_subscriber_wake_at(subscriber, subscriber->sentinel_at);
}

void tl_receivers_tend(tl_subscriber *subscriber)
{
    check_topology_if_due(subscriber);
    for (tl_receiver *receiver = subscriber->receivers, *next; receiver; receiver = next) {
        next = receiver->next;
        if (!receiver->closed)
            tend(subscriber, receiver);
        if (receiver->closed && !receiver->dial.running)
            receiver_free(subscriber, receiver);
    }
    listen_to_sentinel(subscriber);
    if (subscriber->deferred || subscriber->refresh.wanted)
        tl_subscriber_dial(subscriber, &subscriber->refresh, TL_DIAL_REFRESH,
                           subscriber->deferred ? &subscriber->suspect : NULL);

    /* A fault on one receiver may have queued a command on another that was already tended. */
    for (const tl_receiver *receiver = subscriber->receivers; receiver; receiver = receiver->next) {
        if (receiver->link.connection && receiver->bindings[TL_BINDING_QUEUED])
            tl_subscriber_wake_at(subscriber, subscriber->now);
    }
}

static void follow_map(tl_subscriber *subscriber)
{
    tl_router *router = subscriber->dials.router;
    unsigned version = router->version;
    if (version == subscriber->map_version)
        return;
    tl_map *old = subscriber->map;
    subscriber->map = tl_router_map(router);
    subscriber->map_version = version;
    if (old)
        tl_channels_remap(subscriber, old);
    tl_map_release(old);
}

static void follow_topology(tl_subscriber *subscriber)
{
    tl_dial_job *refresh = &subscriber->refresh;
    bool refreshed = tl_dial_collect(refresh, subscriber->now);
    follow_map(subscriber);
    if (!refreshed)
        return;
    tl_link_close(&refresh->link);
    if (refresh->failure.status != TALLIS_OK)
        tl_subscriber_note(subscriber, &refresh->failure);
    else if (subscriber->deferred)
        tl_dial_back_off(refresh, subscriber->now); /* the new map may be no better */
    tl_channels_retry(subscriber, &refresh->failure);
}

void tl_receivers_listen(tl_subscriber *subscriber)
{
    size_t count = 0;
    for (const tl_receiver *receiver = subscriber->receivers; receiver; receiver = receiver->next)
        subscriber->polled[count++] = tl_connection_pollfd(receiver->link.connection);
    subscriber->polled[count] = (struct pollfd){.fd = subscriber->dials.wake, .events = POLLIN};
    tl_poll(subscriber->polled, count + 1, subscriber->wakes_at);
    subscriber->now = tl_now();
    subscriber->wakes_at = TL_NEVER;
    if (subscriber->polled[count].revents)
        tl_eventfd_clear(subscriber->dials.wake);

    /* A receiver that is made meanwhile goes before these in the list. */
    size_t index = 0;
    for (tl_receiver *receiver = subscriber->receivers; receiver; receiver = receiver->next) {
        tallis_error cause;
        if (subscriber->polled[index++].revents & ~POLLOUT &&
            tl_receiver_receive(subscriber, receiver, &cause) != TALLIS_OK)
            drop(subscriber, receiver, cause.message);
        collect(subscriber, receiver);
    }
    follow_topology(subscriber);
}

void tl_receivers_free(tl_subscriber *subscriber)
{
    tl_eventfd_signal(subscriber->dials.cancel);
    tl_dial_abandon(&subscriber->refresh);
    while (subscriber->receivers)
        receiver_free(subscriber, subscriber->receivers);
    tl_map_release(subscriber->map);
}
