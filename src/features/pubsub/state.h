/* A user's subscription. The subscriber fills its inbox, and its handler or its waiters empty it.
 */
#ifndef TL_PUBSUB_STATE_H
#define TL_PUBSUB_STATE_H

#include <tallis/pubsub.h>

#include "base/thread.h"
#include "runtime/subscriber.h"
#include "runtime/wait.h"

/* What was missed at one point in the queue. It needs no memory, so it is never itself dropped. */
typedef struct tl_loss {
    bool gap;
    uint64_t dropped;
} tl_loss;

/* A bounded queue, with each notice in order among the messages. */
typedef struct tl_inbox {
    size_t messages_max;
    size_t bytes_max;

    pthread_mutex_t mutex;

    /* Messages are appended to one buffer and read from the other, so none needs an allocation and
     * one that is being handled does not move. */
    tl_buffer incoming;
    tl_buffer outgoing;
    size_t read;
    tl_loss trailing; /* after the last message */
    tallis_subscription_stats stats;
    bool closed;
    tallis_error refusal; /* whose status is TALLIS_OK if there is none */
} tl_inbox;

struct tallis_subscription {
    tl_handle handle;
    tl_subscriber *subscriber;
    const char *prefix;
    tl_channel_kind kind;
    tallis_message_fn *handler;
    void *context;
    tl_inbox inbox;
    atomic_size_t unconfirmed; /* entries, and one more while they are being added */

    /* Under the client's mutex. */
    struct tl_pubsub_entry *entries;
    size_t listening; /* the entries that the subscriber may yet call; they retain the handle */
    tl_waiters waiters;
    tallis_error refusal; /* whose status is TALLIS_OK if there is none */
    bool is_handed_over;
    bool has_stopped;
};

/* inbox.c. These are thread-safe, and none blocks. */

void tl_inbox_init(tl_inbox *inbox, size_t messages_max, size_t bytes_max);
void tl_inbox_destroy(tl_inbox *inbox);

/* The message's channel is `head` followed by `tail`. `pattern` is NULL, or lasts as long as the
 * inbox. */
void tl_inbox_put(tl_inbox *inbox, tl_slice head, tl_slice tail, const char *pattern,
                  tl_slice payload);
void tl_inbox_put_gap(tl_inbox *inbox);
void tl_inbox_refuse(tl_inbox *inbox, const tallis_error *cause);

/* From now on every read gives TALLIS_CANCELLED. */
void tl_inbox_close(tl_inbox *inbox);

/* The next three give TALLIS_TIMED_OUT, without setting `error`, if there is nothing to read yet.
 * The first only checks, and the second gives a message that is yours to free. The third is for an
 * inbox with one reader, and its message lasts until the next call. */
tallis_status tl_inbox_check(tl_inbox *inbox, tallis_error *error);
tallis_status tl_inbox_take(tl_inbox *inbox, tallis_message **message, tallis_error *error);
tallis_status tl_inbox_borrow(tl_inbox *inbox, tallis_message *message, tallis_error *error);

tallis_subscription_stats tl_inbox_stats(tl_inbox *inbox);

/* receive.c. All but the last need the client's mutex. */

/* Has the handler or the waiters look at the inbox. */
void tl_pubsub_announce(tallis_subscription *subscription);

static inline tallis_subscription *tl_pubsub_subject_of(const tl_wait *wait)
{
    return (tallis_subscription *)wait->handle.subject;
}

/* Ends a wait if its subscription has a message, or a failure to report. */
tl_op *tl_pubsub_try_to_see(tl_wait *wait);

/* The user has the subscription now, so its handler may run. */
void tl_pubsub_hand_over(tallis_subscription *subscription);

#endif
