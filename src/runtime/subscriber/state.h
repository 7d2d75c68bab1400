/* The subscriber's state. Only its own files include this.
 *
 * A *channel* is a name that one or more subscriptions want. A *receiver* is a connection to a
 * primary. A *binding* is a channel on one receiver, so it stands for a subscription on the server.
 *
 *     QUEUED -> ASKED -----------------------------> SETTLED
 *                     \-> UNVERIFIED -> VERIFYING -/
 *
 * A settled binding is queued again to confirm a new subscription, or to unsubscribe. At any fault
 * the binding is freed and its channel is *deferred*: after a pause and a topology refresh, it is
 * bound again.
 *
 * Everything belongs to the subscriber's thread, unless marked.
 */
#ifndef TL_RUNTIME_SUBSCRIBER_STATE_H
#define TL_RUNTIME_SUBSCRIBER_STATE_H

#include <uthash.h>

#include "route/dial.h"
#include "runtime/client.h"
#include "runtime/service.h"
#include "runtime/subscriber.h"

typedef struct tl_channel tl_channel;
typedef struct tl_binding tl_binding;
typedef struct tl_receiver tl_receiver;

typedef enum tl_binding_phase {
    TL_BINDING_QUEUED, /* its command has yet to be sent */
    TL_BINDING_ASKED,  /* the server has yet to answer */

    /* A demoted primary accepts SSUBSCRIBE as a replica, but its successor passes no message on
     * until it has heard of the demotion. A subscribed connection cannot ask for the server's role,
     * so a dial job asks, after the answer. A later demotion is announced by the server. */
    TL_BINDING_UNVERIFIED,
    TL_BINDING_VERIFYING,

    TL_BINDING_SETTLED
} tl_binding_phase;

enum {
    TL_CHANNEL_KINDS = TL_CHANNEL_KEYS + 1,
    TL_BINDING_PHASES = TL_BINDING_SETTLED + 1
};

struct tl_subscription {
    tl_subscriber *subscriber;
    const tl_subscription_type *type;
    void *context;

    atomic_bool muted;

    /* Under the subscriber's mutex. */
    tl_subscription *next_added;
    tl_subscription *next_removed;

    tl_channel *channel; /* NULL once refused */
    tl_subscription *prev;
    tl_subscription *next;
    uint64_t serial;
    bool in_burst;
    tl_subscription *next_in_burst;

    tl_channel_kind kind;
    size_t name_size;
    char name[];
};

struct tl_channel {
    UT_hash_handle hh;
    tl_channel_kind kind;
    tl_slice name;
    bool on_every_primary;
    tl_binding *bindings;
    bool live; /* all the bindings that it needs are heard */

    /* A connection may be dead without our knowing, so even on a live channel a new subscription
     * is confirmed only by the answer to a command that was sent after it came. */
    tl_subscription *subscriptions; /* oldest first */
    tl_subscription *unconfirmed;   /* the first of them that is not confirmed */

    bool deferred;
    tl_channel *prev; /* among the deferred */
    tl_channel *next;

    /* Where its latest message came from, and until when another node may still repeat it. */
    uint32_t heard_from;
    tl_time echoes_until;
};

struct tl_binding {
    tl_channel *channel;
    tl_binding *sibling; /* the channel's next binding */
    tl_receiver *receiver;
    tl_binding_phase phase;
    tl_binding *prev; /* in the receiver's list for that phase */
    tl_binding *next;

    bool leaving;       /* its latest command unsubscribes */
    bool subscribed;    /* on the server */
    bool heard;         /* subscribed, and verified if it has to be */
    uint64_t asked_for; /* the newest subscription's serial when its latest command was sent */
    uint64_t confirms;  /* the same for the latest command that succeeded */
};

/* A receiver connects once, and is closed at any fault. */
struct tl_receiver {
    tl_receiver *next;
    tl_address address;
    uint32_t id; /* a hash of the address */
    tl_dial_job dial;
    tl_link link;
    bool closed; /* it is freed when its dial job has ended */

    tl_binding *bindings[TL_BINDING_PHASES]; /* those asked are in the order of their replies */
    size_t binding_count;
    bool pinged;     /* the pong comes before those replies */
    bool logging_in; /* that ping is an AUTH */
    tl_time silent_since;

    /* A subscribed connection cannot change what it tracks, so a receiver serves either one prefix
     * of keys or else channels, in which case `tracked.data` is NULL. */
    tl_slice tracked;
    bool tracking_refused; /* set by the dial job */
};

struct tl_subscriber {
    tl_service service;
    tallis_client *_Atomic client; /* stored by whoever asks for the subscriber */

    pthread_mutex_t mutex; /* guards this paragraph, and is never held during a callback */
    bool started;
    bool stopping;
    tl_subscription *added; /* newest first, as are the removed */
    tl_subscription *removed;
    tallis_error trouble; /* the latest fault, to explain a wait that runs out */

    /* These are set when the thread starts. One eventfd tells of requests, maps and dial jobs. */
    pthread_t thread;
    tl_dial_loop dials;
    tl_listener listener;

    tl_time now;
    tl_time wakes_at;
    uint64_t last_serial;
    tl_channel *channels[TL_CHANNEL_KINDS];
    size_t on_every_primary; /* how many channels are */
    tl_channel *deferred;
    tl_subscription *in_burst;
    tl_receiver *receivers;
    size_t receiver_count;
    struct pollfd *polled; /* one for each receiver, and the eventfd */

    tl_map *map;
    unsigned map_version;
    tl_address suspect; /* the node that failed last */
    tl_dial_job refresh;
    tl_time checked_at; /* when the topology was last checked as a precaution */
    bool has_seen_replica;

    /* Under Sentinel, one of the receivers has no bindings, and hears a Sentinel's failovers. */
    tl_receiver *sentinel;
    unsigned sentinel_tries; /* since one was last heard */
    tl_time sentinel_at;     /* when the next may start */
};

static inline void tl_subscriber_wake_at(tl_subscriber *subscriber, tl_time time)
{
    subscriber->wakes_at = TL_MIN(subscriber->wakes_at, time);
}

static inline tl_binding *tl_channel_binding(const tl_channel *channel, const tl_receiver *receiver)
{
    tl_binding *binding = channel ? channel->bindings : NULL;
    while (binding && binding->receiver != receiver)
        binding = binding->sibling;
    return binding;
}

/* The files follow from the lowest up, and each calls only those before it. */

/* connect.c: making receivers. */

static inline void tl_subscriber_dial(tl_subscriber *subscriber, tl_dial_job *job,
                                      tl_dial_purpose purpose, const tl_address *address)
{
    tl_subscriber_wake_at(
        subscriber, tl_dial_start(job, &subscriber->dials, purpose, address, subscriber->now));
}

/* Makes a receiver and starts to connect it. `channel` is NULL for a Sentinel. NULL without memory.
 */
tl_receiver *tl_receiver_new(tl_subscriber *subscriber, const tl_channel *channel,
                             const tl_address *address);

/* The receiver at the address that can serve the channel, made if need be. NULL without memory. */
tl_receiver *tl_receiver_for(tl_subscriber *subscriber, const tl_channel *channel,
                             const tl_address *address);

/* channels.c: calling subscriptions back, and the state machine. */

void tl_subscription_deliver(tl_subscription *subscription, tl_slice channel, tl_slice payload);
void tl_subscriber_end_burst(tl_subscriber *subscriber);

/* Keeps the cause of a fault that is being worked around. */
void tl_subscriber_note(tl_subscriber *subscriber, const tallis_error *trouble);

/* Any of the following calls may free the channel and its bindings. */

tl_channel *tl_channel_find(const tl_subscriber *subscriber, tl_channel_kind kind, tl_slice name);
void tl_channel_add(tl_subscriber *subscriber, tl_subscription *subscription);
void tl_channel_remove(tl_subscriber *subscriber, tl_subscription *subscription);
void tl_channel_announce_gap(const tl_channel *channel);

void tl_binding_set_phase(tl_binding *binding, tl_binding_phase phase);

/* Its command has succeeded, or its receiver has proved to be a primary. */
void tl_binding_answered(tl_subscriber *subscriber, tl_binding *binding);
void tl_binding_verified(tl_subscriber *subscriber, tl_binding *binding);

/* Its command has failed. Unless the cause may pass, that ends the subscriptions that needed it. */
void tl_binding_failed(tl_subscriber *subscriber, tl_binding *binding, const tallis_error *cause);

/* The server has unsubscribed it unasked. */
void tl_binding_evicted(tl_subscriber *subscriber, tl_binding *binding);

/* Its receiver is closing. */
void tl_binding_lost(tl_subscriber *subscriber, tl_binding *binding, const tallis_error *cause);

/* Binds the deferred channels again, after a refresh that ended with `failure` or with none. */
void tl_channels_retry(tl_subscriber *subscriber, const tallis_error *failure);

/* The subscriber has a new map in place of `old`. */
void tl_channels_remap(tl_subscriber *subscriber, const tl_map *old);

void tl_channels_free(tl_subscriber *subscriber);

/* wire.c: what is said on a receiver. After a failure, close the receiver. */

tallis_status tl_receiver_send(tl_subscriber *subscriber, tl_receiver *receiver,
                               tallis_error *error);
tallis_status tl_receiver_receive(tl_subscriber *subscriber, tl_receiver *receiver,
                                  tallis_error *error);

/* receivers.c: keeping the connections that are needed. */

/* Waits until the eventfd is signalled or something is due, and takes in what has come. */
void tl_receivers_listen(tl_subscriber *subscriber);

/* Sends what is queued, closes the receivers that are of no more use, and starts dial jobs. */
void tl_receivers_tend(tl_subscriber *subscriber);

void tl_receivers_free(tl_subscriber *subscriber);

#endif
