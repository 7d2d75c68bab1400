/* Publish and subscribe. A message reaches those who are subscribed at that moment, at most once.
 *
 * Channels and patterns are named without the URL's prefix, here and in messages.
 */
#ifndef TALLIS_PUBSUB_H
#define TALLIS_PUBSUB_H

#include <tallis/common.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The largest payload, in bytes. */
#define TALLIS_PUBSUB_PAYLOAD_MAX ((size_t)512 << 20)

/* The most names in one subscription. */
#define TALLIS_PUBSUB_NAMES_MAX 1000000

typedef struct tallis_subscription tallis_subscription;

typedef enum tallis_message_type {
    TALLIS_MESSAGE_PUBLISHED,
    TALLIS_MESSAGE_GAP,    /* the subscription was interrupted here, and may have missed messages */
    TALLIS_MESSAGE_DROPPED /* messages were dropped here, because the queue was full */
} tallis_message_type;

/* Each pointer's bytes are followed by a NUL. A notice has an empty channel and payload. */
typedef struct tallis_message {
    tallis_message_type type;
    const char *channel;
    size_t channel_size;
    const char *pattern; /* that matched the channel, or NULL */
    const void *payload;
    size_t payload_size;
    uint64_t dropped; /* how many, for TALLIS_MESSAGE_DROPPED */
    size_t waiting;   /* how many published messages were queued behind this one */
} tallis_message;

/* Gets one message at a time, borrowed until it returns, on a thread of the subscription's own. It
 * may block and may call the library, except to close the client. If the server ends the
 * subscription, there is one last call with `error` set and no message. */
typedef void tallis_message_fn(void *context, const tallis_error *error,
                               const tallis_message *message);

typedef enum tallis_subscription_kind {
    TALLIS_SUBSCRIBE_CHANNELS,
    TALLIS_SUBSCRIBE_PATTERNS, /* globs, as for PSUBSCRIBE */
    TALLIS_SUBSCRIBE_SHARDED   /* hears only sharded publishes; needs Redis 7 */
} tallis_subscription_kind;

typedef struct tallis_subscription_options {
    size_t size;
    tallis_subscription_kind kind;
    tallis_message_fn *handler; /* without one, pull with tallis_pubsub_receive() */
    void *context;
    /* A message that would take the queue past either limit is dropped, unless the queue is empty.
     * The defaults are 262,144 messages and 64 MiB of channel names and payloads. */
    size_t messages_max;
    size_t bytes_max;
} tallis_subscription_options;

typedef struct tallis_subscription_stats {
    size_t size;
    uint64_t delivered;
    uint64_t dropped;
    uint64_t gaps;
    size_t waiting;
    size_t waiting_bytes;
} tallis_subscription_stats;

/* Publishes, and gives the number of connections that the server passed the message to; on a
 * Cluster, only those of one node. A publish whose reply is lost is not sent again, and gives
 * TALLIS_OUTCOME_UNKNOWN. One thread's messages on a channel arrive in order. */
TALLIS_API tallis_status tallis_pubsub_publish(tallis_client *client, const char *channel,
                                               const void *payload, size_t size, int64_t *receivers,
                                               tallis_error *error);

TALLIS_API tallis_status tallis_pubsub_publish_async(tallis_client *client, const char *channel,
                                                     const void *payload, size_t size,
                                                     tallis_int_fn *callback, void *context,
                                                     tallis_error *error);

/* The same on a sharded channel, which a Cluster keeps within one shard. Needs Redis 7. */
TALLIS_API tallis_status tallis_pubsub_publish_sharded(tallis_client *client, const char *channel,
                                                       const void *payload, size_t size,
                                                       int64_t *receivers, tallis_error *error);

TALLIS_API tallis_status tallis_pubsub_publish_sharded_async(tallis_client *client,
                                                             const char *channel,
                                                             const void *payload, size_t size,
                                                             tallis_int_fn *callback, void *context,
                                                             tallis_error *error);

/* Blocks until the server has confirmed every name, so a publish that follows is received. From
 * then on the subscription outlasts faults by itself. It is yours to end, or else tallis_close()
 * ends it. *subscription is set before a handler first runs, and is NULL on failure. */
TALLIS_API tallis_status tallis_pubsub_subscribe(tallis_client *client, const char *const *names,
                                                 size_t count,
                                                 const tallis_subscription_options *options,
                                                 tallis_subscription **subscription,
                                                 tallis_error *error);

/* Takes the next message, which is yours to free, from a subscription with no handler. Gives
 * TALLIS_TIMED_OUT if none comes within `wait_ms`, which may be 0 or TALLIS_FOREVER. If the server
 * has ended the subscription, it gives the reason once the queue is empty. */
TALLIS_API tallis_status tallis_pubsub_receive(tallis_subscription *subscription, int64_t wait_ms,
                                               tallis_message **message, tallis_error *error);

TALLIS_API void tallis_message_free(tallis_message *message); /* accepts NULL */

/* Fills in the totals since subscribing. Set stats->size first. */
TALLIS_API void tallis_pubsub_stats_get(tallis_subscription *subscription,
                                        tallis_subscription_stats *stats);

/* Ends and frees the subscription, with what it has queued. Threads that are waiting to receive get
 * TALLIS_CANCELLED. It waits for a running handler, so none runs afterwards; a handler may end its
 * own subscription, but two must not end each other's. NULL is accepted, and in a forked child it
 * does nothing. */
TALLIS_API void tallis_pubsub_unsubscribe(tallis_subscription *subscription);

#ifdef __cplusplus
}
#endif

#endif
