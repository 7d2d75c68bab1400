/* A subscription's bounded queue, with each notice in its place among the messages. Thread-safe. */
#ifndef TL_PUBSUB_INBOX_H
#define TL_PUBSUB_INBOX_H

#include <tallis/pubsub.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/thread.h"

/* What was missed at one place in the queue. It needs no memory, so it is never itself dropped. */
typedef struct tl_loss {
    bool gap;
    uint64_t dropped;
} tl_loss;

typedef struct tl_inbox {
    size_t messages_max;
    size_t bytes_max;

    pthread_mutex_t mutex;
    pthread_cond_t changed;

    /* Messages are appended to one buffer and read from the other, so none needs an allocation and
     * one that is being handled does not move. */
    tl_buffer incoming;
    tl_buffer outgoing;
    size_t read;
    tl_loss trailing; /* after the last message */
    tallis_subscription_stats stats;
    size_t takers; /* the threads that are waiting for a message */
    bool closed;
    tallis_error refusal; /* whose status is TALLIS_OK if there is none */
} tl_inbox;

void tl_inbox_init(tl_inbox *inbox, size_t messages_max, size_t bytes_max);

/* Waits for takers to leave, so close it first. */
void tl_inbox_destroy(tl_inbox *inbox);

/* These four never block. The first wakes nobody, so follow a run of them with the second.
 * `pattern` is NULL or lasts until the inbox is closed and no message is borrowed. */
void tl_inbox_put(tl_inbox *inbox, tl_slice channel, const char *pattern, tl_slice payload);
void tl_inbox_wake(tl_inbox *inbox);
void tl_inbox_put_gap(tl_inbox *inbox);
void tl_inbox_refuse(tl_inbox *inbox, const tallis_error *cause);

/* From now on every take gives TALLIS_CANCELLED. */
void tl_inbox_close(tl_inbox *inbox);

/* As tallis_pubsub_receive(). */
tallis_status tl_inbox_take(tl_inbox *inbox, tl_time deadline, tallis_message **message,
                            tallis_error *error);

/* For an inbox with one reader. It waits without limit, and the message lasts until the next call.
 */
tallis_status tl_inbox_borrow(tl_inbox *inbox, tallis_message *message, tallis_error *error);

tallis_subscription_stats tl_inbox_stats(tl_inbox *inbox);

#endif
