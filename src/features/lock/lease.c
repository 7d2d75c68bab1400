#include "features/lock/lease.h"

#include "features/lock/loss.h"
#include "features/lock/table.h"

/* However long its lease, a holder learns this soon that its key is gone. */
#define RENEWAL_INTERVAL_MAX (3 * TL_SECOND)

enum {
    RENEWALS_PER_LEASE = 3,
    STEPS_PER_INTERVAL = 8
};

static tl_time interval_of(const tallis_lock *lock)
{
    return TL_MIN(tl_lease_usable(&lock->terms) / RENEWALS_PER_LEASE, RENEWAL_INTERVAL_MAX);
}

static void arm(tallis_lock *lock)
{
    tl_time due = lock->valid_until - tl_lease_now() + tl_now();
    tl_timer_set(lock->locks->client, &lock->timer, lock->busy ? due : TL_MIN(due, lock->next_at));
}

/* Renewals are brought forward to whole steps, so that those of many locks leave together. */
static void plan_renewal(tallis_lock *lock, tl_time asked_at)
{
    tl_time interval = interval_of(lock);
    tl_time due = asked_at + interval;
    lock->next_at = due - due % (interval / STEPS_PER_INTERVAL);
}

void tl_lease_start(tallis_lock *lock, int64_t fence, tl_time asked_at, tl_time counted_from)
{
    tl_lock_move(lock, TL_LOCK_HELD);
    lock->failure.status = TALLIS_OK;
    lock->fence = fence;
    lock->granted_at = asked_at;
    lock->counted_from = counted_from;
    lock->lease_end = asked_at + lock->terms.lease;
    lock->valid_until = counted_from + tl_lease_usable(&lock->terms);
    plan_renewal(lock, asked_at);
    arm(lock);
}

/* Needs no mutex. Whoever sees the end pass marks it, so no late renewal can revive the lock. */
static tl_time remaining(tallis_lock *lock)
{
    tl_time until = lock->valid_until;
    for (;;) {
        tl_time now = tl_lease_now();
        if (now < until)
            return until - now;
        if (atomic_compare_exchange_strong(&lock->valid_until, &until, 0))
            return 0;
    }
}

/* The key is left alone until the release, since the holder may need its notice to stop. */
static void lose(tallis_lock *lock)
{
    lock->valid_until = 0;
    tl_lock_move(lock, TL_LOCK_LOST);
    tl_loss_tell(lock);
}

bool tl_lease_stands(tallis_lock *lock)
{
    if (lock->state == TL_LOCK_HELD && remaining(lock) == 0) {
        bool failed = !lock->terms.fixed && lock->failure.status != TALLIS_OK;
        tl_error_set(&lock->failure, TALLIS_LOST, "lock '%.*s' was lost: its lease %s%s%s",
                     TL_SHOW_HANDLE(lock),
                     lock->terms.fixed ? "ran out" : "was not renewed in time", failed ? ": " : "",
                     failed ? lock->failure.message : "");
        lose(lock);
    }
    return lock->state == TL_LOCK_HELD;
}

static tl_lock_request *new_renewal(tallis_lock *lock, tl_time lease, tallis_error *error)
{
    tl_lock_request *request = tl_lock_request_new(lock->locks->client, TL_LOCK_RENEW, lock->key,
                                                   tl_lock_owner_of(lock), error);
    if (request) {
        request->lease_ms = lease / TL_MS;
        lock->lease_end = TL_MAX(lock->lease_end, request->made_at + lease);
    }
    return request;
}

static void take_in(tallis_lock *lock, const tl_lock_request *renewal)
{
    if (lock->state != TL_LOCK_HELD)
        return;
    lock->failure.status = tl_op_result(&renewal->op, &lock->failure);
    if (lock->failure.status == TALLIS_LOST) {
        lose(lock);
    } else if (tl_lease_stands(lock) && renewal->op.status == TALLIS_OK) {
        tl_time until = lock->valid_until;
        tl_time renewed = renewal->counted_from + renewal->lease_ms * TL_MS - lock->terms.notice;
        if (until != 0 && renewed > until)
            atomic_compare_exchange_strong(&lock->valid_until, &until, renewed);
    }
}

static void finish_renewal(tl_op *op)
{
    const tl_lock_request *renewal = (const tl_lock_request *)op;
    tallis_lock *lock = op->context;
    pthread_mutex_lock(&lock->locks->mutex);
    lock->busy = false;
    take_in(lock, renewal);
    if (lock->state == TL_LOCK_HELD) {
        if (op->status == TALLIS_OK)
            plan_renewal(lock, renewal->made_at);
        arm(lock);
    }
    pthread_mutex_unlock(&lock->locks->mutex);
    tl_op_free(op);
    tl_lock_drop(lock);
}

/* It is queued under the mutex, so it reaches the server before any release. A fixed lease is
 * renewed by nothing, which checks it. */
static void renew(tallis_lock *lock, tl_time now)
{
    lock->next_at = now + interval_of(lock) / STEPS_PER_INTERVAL;
    tl_lock_request *renewal =
        new_renewal(lock, lock->terms.fixed ? 0 : lock->terms.lease, &lock->failure);
    if (!renewal)
        return;
    renewal->op.deadline = TL_MIN(renewal->op.deadline, now + lock->terms.lease);
    renewal->op.context = lock;
    lock->busy = true;
    lock->references++;
    tl_launch(&renewal->op, finish_renewal);
}

void tl_lease_tick(tallis_lock *lock)
{
    if (!tl_lease_stands(lock))
        return;
    tl_time now = tl_now();
    if (!lock->busy && now >= lock->next_at)
        renew(lock, now);
    arm(lock);
}

tallis_status tl_lease_check(tallis_lock *lock, tallis_error *error)
{
    tallis_status status = tl_lock_check(lock, error);
    if (status != TALLIS_OK || remaining(lock) > 0)
        return status;
    pthread_mutex_lock(&lock->locks->mutex);
    tl_lease_stands(lock);
    status = tl_fail_as(error, &lock->failure);
    pthread_mutex_unlock(&lock->locks->mutex);
    return status;
}

/* Fails the op unless its lock is held. */
static bool vouch(tl_lock_op *user)
{
    tallis_lock *lock = user->lock;
    if (tl_lease_stands(lock))
        return true;
    if (lock->state == TL_LOCK_LOST)
        tl_op_fail(&user->op, TALLIS_LOST, "%s", lock->failure.message);
    else
        tl_op_fail(&user->op, TALLIS_LOST, "lock '%.*s' has been released", TL_SHOW_HANDLE(lock));
    return false;
}

void tl_lease_spawn_renewal(tl_lock_op *parent, tl_time lease)
{
    tallis_lock *lock = parent->lock;
    pthread_mutex_lock(&lock->locks->mutex);
    tl_lock_request *renewal = vouch(parent) ? new_renewal(lock, lease, NULL) : NULL;
    pthread_mutex_unlock(&lock->locks->mutex);
    if (renewal)
        tl_op_adopt(&parent->op, &renewal->op);
    else
        tl_op_fail_memory(&parent->op);
}

bool tl_lease_end_renewal(tl_lock_op *parent, const tl_op *renewal)
{
    tallis_lock *lock = parent->lock;
    pthread_mutex_lock(&lock->locks->mutex);
    take_in(lock, (const tl_lock_request *)renewal);
    bool held = !tl_op_fail_as(&parent->op, renewal) && vouch(parent);
    pthread_mutex_unlock(&lock->locks->mutex);
    return held;
}

int64_t tallis_lock_remaining_ms(tallis_lock *lock)
{
    return tl_lock_check(lock, NULL) == TALLIS_OK ? (remaining(lock) + TL_MS - 1) / TL_MS : 0;
}

bool tallis_lock_held(tallis_lock *lock)
{
    return tallis_lock_remaining_ms(lock) > 0;
}

int64_t tallis_lock_fence(const tallis_lock *lock)
{
    return lock ? lock->fence : 0;
}
