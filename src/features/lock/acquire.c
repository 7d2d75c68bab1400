/* Waiting for a lock. Each try asks the server, which grants the lock or keeps the waiter in its
 * queue. The waiter asks again when a push wakes it, and often enough to stay in the queue. */
#include "features/lock/lock.h"

#include <inttypes.h>
#include <stdlib.h>

/* The server drops a waiter that has been silent for a lease, or for this long if that is less. */
#define SILENCE_MAX (10 * TL_SECOND)

/* How often a waiter asks while it can hear no push, or after a failure. */
#define POLL_INTERVAL (100 * TL_MS)

enum {
    ASKS_PER_SILENCE = 3,
    STALE_GRANTS_MAX = 2,
    DELAYS_MAX = 8
};

/* How long the server keeps this waiter in its queue after each take. A single try is not queued.
 */
static tl_time allowed_silence(const tallis_lock *lock)
{
    return lock->waiter.queues ? TL_MIN(lock->terms.lease, SILENCE_MAX) : 0;
}

/* Waiters that are sleeping in the hope of a hand-over are not yet in the server's queue. They are
 * always the last in the client's list. This makes those ahead of `lock` ask the server now, so
 * that it queues them in the order in which they came. */
static void send_those_ahead(tallis_lock *lock)
{
    tallis_lock *first = lock;
    while (first != lock->entry->waiters && !first->prev->waiter.has_asked)
        first = first->prev;
    for (; first != lock; first = first->next)
        tl_wait_wake(&first->wait);
}

/* A grant that allows hand-overs costs the server more. So it is asked for only if another of this
 * client's callers wants the same lock. */
static tl_lock_verb verb_of(const tallis_lock *lock)
{
    if (lock->terms.permits != 1)
        return TL_LOCK_TAKE_JOINTLY;
    return lock->waiter.is_contended && !lock->terms.fixed ? TL_LOCK_TAKE_TO_HAND_OVER
                                                           : TL_LOCK_TAKE;
}

static tl_op *ask_server(tallis_lock *lock)
{
    if (!lock->waiter.has_asked)
        send_those_ahead(lock);
    lock->waiter.has_asked = true;
    lock->waiter.is_delayed = false;
    bool has_other_waiter = lock->entry->waiters->next != NULL;
    lock->waiter.is_contended |= lock->entry->holders || has_other_waiter;
    tl_lock_request *take = tl_lock_request_new(tl_lock_client(lock), verb_of(lock), lock->key,
                                                tl_lock_id_of(lock), &lock->failure);
    if (!take) {
        tl_wait_sleep(&lock->wait, tl_now() + POLL_INTERVAL);
        return NULL;
    }
    take->lease_ms = lock->terms.lease / TL_MS;
    take->queue_ms = allowed_silence(lock) / TL_MS;
    return &take->op;
}

/* The first try enters the lock in the client's table. If a holder there may hand over, the waiter
 * sleeps for that before it asks the server. */
static tl_op *attempt(tl_wait *wait)
{
    tallis_lock *lock = (tallis_lock *)wait;
    if (lock->entry)
        return ask_server(lock);
    if (!tl_lock_table_add(lock)) {
        (void)tl_fail_memory(&lock->failure);
        tl_wait_end(wait, &lock->failure);
        return NULL;
    }
    tl_time handover_until = lock->waiter.queues ? tl_lock_handover_until(lock) : 0;
    if (handover_until == 0)
        return ask_server(lock);
    wait->ends_soon = true;
    tl_wait_sleep(wait, tl_lease_deadline(handover_until));
    return NULL;
}

static const char *plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

/* If the latest request failed, that says more than the end of the wait does. */
static void time_out(tallis_lock *lock)
{
    tallis_error *failure = &lock->failure;
    int64_t in_use = failure->status == TALLIS_OK ? lock->waiter.permits_in_use : 0;
    int64_t wanted = lock->terms.permits;
    if (failure->status == TALLIS_OK && lock->waiter.queues)
        tl_error_set(failure, TALLIS_TIMED_OUT, "timed out waiting for lock '%.*s'",
                     TL_SHOW_LOCK(lock));
    else if (failure->status == TALLIS_OK)
        tl_error_set(failure, TALLIS_CONFLICT, "lock '%.*s' is taken", TL_SHOW_LOCK(lock));
    if (in_use > 0 && wanted > 0 && in_use != wanted)
        tl_error_set(failure, failure->status,
                     "%s: it is held with %" PRId64 " permit%s, and this call asks for %" PRId64
                     " permit%s",
                     failure->message, in_use, plural(in_use), wanted, plural(wanted));
    tl_wait_end(&lock->wait, failure);
}

/* A grant that took half of its lease to arrive is asked for again, which starts the lease anew. */
static void judge_grant(tallis_lock *lock, const tl_lock_request *take)
{
    tl_time usable = tl_lease_usable(&lock->terms);
    tl_lock_grant grant = {.token = take->token,
                           .asked_at = take->made_at,
                           .arrived_at = tl_lease_now(),
                           .has_no_replica = take->has_no_replica};
    tl_time age = grant.arrived_at - grant.asked_at;
    if (take->answer == TL_LOCK_MAY_HAND_OVER)
        grant.handover_until = take->made_at + take->answer_ms * TL_MS;

    if (age > usable / 2 && lock->waiter.stale_grants++ < STALE_GRANTS_MAX)
        tl_wait_wake(&lock->wait);
    else if (age >= usable)
        tl_wait_fail(&lock->wait, TALLIS_LOST,
                     "the lease of lock '%.*s' is shorter than the server takes to answer",
                     TL_SHOW_LOCK(lock));
    else
        tl_lease_start(lock, grant);
}

/* Times out, or sleeps until the next ask. A waiter that is only delayed goes on past its deadline,
 * since nobody else has the lock. */
static void judge_refusal(tallis_lock *lock, const tl_lock_request *take)
{
    tl_lock_waiter *waiter = &lock->waiter;
    tl_time now = tl_now();
    tl_time pause = TL_MIN(take->answer_ms, SILENCE_MAX / TL_MS) * TL_MS;
    waiter->permits_in_use = take->permits_in_use;
    waiter->is_delayed =
        take->answer == TL_LOCK_ASK_AGAIN && !waiter->is_queued && waiter->delays++ < DELAYS_MAX;
    if (!waiter->is_delayed && now >= lock->wait.deadline) {
        waiter->has_asked = waiter->queues; /* a single try leaves nothing on the server */
        time_out(lock);
        return;
    }
    if (waiter->queues) {
        waiter->is_queued |= !waiter->is_delayed;
        tl_time next_ask = take->made_at + allowed_silence(lock) / ASKS_PER_SILENCE;
        pause = TL_MIN(pause, next_ask - tl_lease_now());
        if (!tl_lock_table_listen(lock->table))
            pause = TL_MIN(pause, POLL_INTERVAL);
    }
    tl_wait_sleep(&lock->wait, now + pause);
}

/* A waiter that the server has queued keeps trying through faults. Any other fails with them. */
static void judge_failure(tallis_lock *lock, const tl_lock_request *take)
{
    tl_lock_waiter *waiter = &lock->waiter;
    tallis_status status = take->op.status;
    bool is_transient = status == TALLIS_UNAVAILABLE || status == TALLIS_OUTCOME_UNKNOWN;
    if (waiter->is_queued && is_transient && tl_now() < lock->wait.deadline) {
        tl_wait_sleep(&lock->wait, tl_now() + POLL_INTERVAL);
        return;
    }

    /* A first request that did not run has left nothing on the server. */
    bool is_first = !waiter->is_queued && waiter->stale_grants + waiter->delays == 0;
    waiter->has_asked = !is_first || status == TALLIS_OUTCOME_UNKNOWN;
    tl_wait_end(&lock->wait, &lock->failure);
}

static void judge(tl_wait *wait, tl_op *op)
{
    tallis_lock *lock = (tallis_lock *)wait;
    const tl_lock_request *take = (const tl_lock_request *)op;
    if (wait->has_ended) {
        tl_lock_leave(lock);
        return;
    }
    lock->failure.status = tl_op_result(op, &lock->failure);
    if (op->status != TALLIS_OK)
        judge_failure(lock, take);
    else if (take->token > 0)
        judge_grant(lock, take);
    else
        judge_refusal(lock, take);
}

/* However short a wait is, it goes on until the server has granted the lock or refused it. */
static void expire(tl_wait *wait)
{
    tallis_lock *lock = (tallis_lock *)wait;
    if (lock->waiter.is_queued || !(wait->is_trying || lock->waiter.is_delayed))
        time_out(lock);
}

/* A member wakes its set. A waiter that has given up leaves the server's queue, but if its request
 * is under way, judge() does that when the request is back. */
static void ended(tl_wait *wait)
{
    tallis_lock *lock = (tallis_lock *)wait;
    if (lock->links)
        tl_lock_wake_set(lock->links->set);
    if (lock->state != TL_LOCK_WAITING || !lock->entry)
        return;
    tl_lock_move(lock, TL_LOCK_ENDED);
    if (lock->waiter.has_asked && !wait->is_trying)
        tl_lock_leave(lock);
}

void tl_lock_notify(tl_wait *wait, const tallis_error *error)
{
    ((tallis_lock_fn *)wait->callback)(wait->context, error, error ? NULL : (tallis_lock *)wait);
}

/* Closing has cancelled every wait by now, except one whose first try began during the close. A
 * member is given up by its sets. */
static void close_lock(tl_handle *handle)
{
    tallis_lock *lock = (tallis_lock *)handle;
    if (!lock->wait.has_ended)
        tl_wait_fail(&lock->wait, TALLIS_CANCELLED, "the client is closing");
    else if (!lock->links && (lock->state == TL_LOCK_HELD || lock->state == TL_LOCK_LOST))
        tl_lock_abandon(lock);
}

const tl_wait_type tl_lock_type = {
    .handle = {.delivery = TL_URGENTLY, .deliver = tl_lease_deliver_loss, .close = close_lock},
    .attempt = attempt,
    .judge = judge,
    .expire = expire,
    .ended = ended,
    .notify = tl_lock_notify,
    .becomes_handle = true,
};

tallis_lock *tl_lock_new(tl_lock_table *table, tl_slice key, const tl_lock_terms *terms)
{
    tallis_lock *lock = malloc(sizeof *lock + key.size);
    if (lock)
        *lock = (tallis_lock){.key = {memcpy(lock + 1, key.data, key.size), key.size},
                              .terms = *terms,
                              .table = table};
    return lock;
}

tallis_lock *tl_lock_spawn_member(tallis_lock *set, tl_slice key, tallis_error *error)
{
    tallis_lock *member = tl_lock_new(set->table, key, &set->terms);
    if (!member) {
        (void)tl_fail_memory(error);
        return NULL;
    }
    member->wait.deadline = set->wait.deadline;
    member->waiter.queues = set->waiter.queues;
    return tl_wait_spawn(&member->wait, &set->wait, &tl_lock_type, error) == TALLIS_OK ? member
                                                                                       : NULL;
}
