/* Holding a lock: renewing its lease, extending it, and noticing that it is lost. Renewals run on
 * the client's timer, so they go on however slow the callbacks or the event loop are. */
#include "features/lock/lock.h"

#include "base/arguments.h"
#include "engine/kinds.h"

/* However long its lease, a holder learns this soon that its key is gone. */
#define RENEWAL_INTERVAL_MAX (3 * TL_SECOND)

enum {
    RENEWALS_PER_LEASE = 3,
    TICKS_PER_INTERVAL = 8
};

/* Gives the time left of the lease, and needs no mutex. A thread that finds it has run out sets
 * `valid_until` to 0, so that a renewal whose reply comes later cannot revive the lock. */
static tl_time remaining(tallis_lock *lock)
{
    tl_time until = lock->lease.valid_until;
    for (;;) {
        tl_time now = tl_lease_now();
        if (now < until)
            return until - now;
        if (atomic_compare_exchange_strong(&lock->lease.valid_until, &until, 0))
            return 0;
    }
}

static void mark_lost(tallis_lock *lock)
{
    lock->lease.valid_until = 0;
    tl_lock_move(lock, TL_LOCK_LOST);
    if (lock->lease.on_lost)
        tl_handle_notify(&lock->wait.handle);
}

/* Marks a lock as lost, and tells its sets. Its key stays on the server until the release, since
 * the holder may still be stopping its work. A set that holds the lock is lost too, and a set that
 * is still waiting starts again. */
static void lose(tallis_lock *lock)
{
    mark_lost(lock);
    for (const tl_lock_link *link = lock->links; link; link = link->next) {
        if (link->set->state == TL_LOCK_WAITING) {
            tl_lock_wake_set(link->set);
        } else if (link->set->state == TL_LOCK_HELD) {
            link->set->failure = lock->failure;
            mark_lost(link->set);
        }
    }
}

static void lose_if_expired(tallis_lock *lock)
{
    if (lock->state != TL_LOCK_HELD || remaining(lock) > 0)
        return;
    bool failed = !lock->terms.fixed && lock->failure.status != TALLIS_OK;
    tl_error_set(&lock->failure, TALLIS_LOST, "lock '%.*s' was lost: its lease %s%s%s",
                 TL_SHOW_LOCK(lock), lock->terms.fixed ? "ran out" : "was not renewed in time",
                 failed ? ": " : "", failed ? lock->failure.message : "");
    lose(lock);
}

bool tl_lease_stands(tallis_lock *lock)
{
    for (size_t i = 0; i < tl_lock_count(lock); i++)
        lose_if_expired(tl_lock_at(lock, i));
    return lock->state == TL_LOCK_HELD;
}

bool tl_lease_deliver_loss(tl_handle *handle)
{
    tallis_lock *lock = (tallis_lock *)handle;
    tl_client_lock(handle->client);
    tallis_lock_lost_fn *on_lost = lock->state == TL_LOCK_LOST ? lock->lease.on_lost : NULL;
    lock->lease.on_lost = NULL;
    lock->lease.in_on_lost = on_lost != NULL;
    tl_client_unlock(handle->client);
    if (!on_lost)
        return false;

    on_lost(lock->lease.context, &lock->failure);

    /* An asynchronous release that came meanwhile has left its callback until now. */
    tl_client_lock(handle->client);
    lock->lease.in_on_lost = false;
    if (lock->completion.task.run)
        tl_task_post(handle->client, &lock->completion.task);
    tl_client_unlock(handle->client);
    return true;
}

static tl_time interval_of(const tallis_lock *lock)
{
    return TL_MIN(tl_lease_usable(&lock->terms) / RENEWALS_PER_LEASE, RENEWAL_INTERVAL_MAX);
}

/* The time of a renewal is rounded down to an eighth of its interval, so that the renewals of many
 * locks share a batch. */
static void plan_renewal(tallis_lock *lock, tl_time asked_at)
{
    tl_time interval = interval_of(lock);
    tl_time due = asked_at + interval;
    lock->lease.renews_at = due - due % (interval / TICKS_PER_INTERVAL);
}

static void set_timer(tallis_lock *lock)
{
    tl_lock_lease *lease = &lock->lease;
    tl_time until = lease->valid_until;
    tl_time due = lease->is_renewing ? until : TL_MIN(until, lease->renews_at);
    tl_timer_start(tl_lock_client(lock), &lease->timer, tl_lease_deadline(due));
}

tl_lock_request *tl_lease_new_renewal(tallis_lock *lock, tl_time span, tallis_error *error)
{
    tl_lock_request *renewal = tl_lock_request_new(tl_lock_client(lock), TL_LOCK_RENEW, lock->key,
                                                   tl_lock_id_of(lock), error);
    if (renewal) {
        renewal->lock = lock;
        renewal->lease_ms = span / TL_MS;
        lock->lease.ends_by = TL_MAX(lock->lease.ends_by, renewal->made_at + span);
    }
    return renewal;
}

void tl_lease_judge_renewal(const tl_lock_request *renewal)
{
    tallis_lock *lock = renewal->lock;
    if (lock->state != TL_LOCK_HELD)
        return;
    lock->failure.status = tl_op_result(&renewal->op, &lock->failure);
    if (lock->failure.status == TALLIS_LOST) {
        lose(lock);
    } else if (tl_lease_stands(lock) && renewal->op.status == TALLIS_OK) {
        tl_time until = lock->lease.valid_until;
        tl_time renewed = renewal->made_at + renewal->lease_ms * TL_MS - lock->terms.notice;
        if (until != 0 && renewed > until)
            atomic_compare_exchange_strong(&lock->lease.valid_until, &until, renewed);
    }
}

static void finish_renewal(tl_handle *handle, tl_op *op)
{
    tallis_lock *lock = (tallis_lock *)handle;
    const tl_lock_request *renewal = (const tl_lock_request *)op;
    lock->lease.is_renewing = false;
    tl_lease_judge_renewal(renewal);
    if (lock->state != TL_LOCK_HELD)
        return;
    if (op->status == TALLIS_OK)
        plan_renewal(lock, renewal->made_at);
    set_timer(lock);
}

/* A fixed lease is renewed for 0 ms, which only checks that it is still ours. If a renewal fails,
 * the next try comes an eighth of the interval later. */
static void renew(tallis_lock *lock)
{
    tl_time span = lock->terms.lease;
    lock->lease.renews_at = tl_lease_now() + interval_of(lock) / TICKS_PER_INTERVAL;
    if (tl_lock_awaits_record(lock))
        return;
    tl_lock_request *renewal =
        tl_lease_new_renewal(lock, lock->terms.fixed ? 0 : span, &lock->failure);
    if (!renewal)
        return;
    renewal->op.deadline = TL_MIN(renewal->op.deadline, tl_now() + span);
    renewal->op.goes_first = true;
    lock->lease.is_renewing = true;
    tl_handle_launch(&lock->wait.handle, &renewal->op, finish_renewal);
}

static void on_timer(void *context)
{
    tallis_lock *lock = context;
    if (!tl_lease_stands(lock))
        return;
    if (!lock->lease.is_renewing && tl_lease_now() >= lock->lease.renews_at)
        renew(lock);
    set_timer(lock);
}

void tl_lease_start(tallis_lock *lock, tl_lock_grant grant)
{
    tl_lock_move(lock, TL_LOCK_HELD);
    lock->failure.status = TALLIS_OK;
    lock->grant = grant;
    lock->lease.ends_by = grant.asked_at + lock->terms.lease;
    lock->lease.valid_until = grant.asked_at + tl_lease_usable(&lock->terms);
    lock->lease.timer = (tl_timer){.fire = on_timer, .context = lock};
    plan_renewal(lock, grant.asked_at);
    set_timer(lock);
    tl_wait_end(&lock->wait, NULL);
}

void tl_lease_stop(tallis_lock *lock)
{
    lock->lease.valid_until = 0;
    tl_timer_stop(tl_lock_client(lock), &lock->lease.timer);
    tl_lock_move(lock, TL_LOCK_ENDED);
}

static tallis_status check_held(tallis_lock *lock, tallis_error *error)
{
    if (tl_lease_stands(lock))
        return TALLIS_OK;
    if (lock->state == TL_LOCK_LOST)
        return tl_fail_as(error, &lock->failure);
    return tl_fail(error, TALLIS_LOST, "lock '%.*s' has been released", TL_SHOW_LOCK(lock));
}

tallis_status tl_lock_ref_if_held(tallis_lock *lock, tallis_error *error)
{
    if (!lock)
        return tl_fail(error, TALLIS_INVALID, "the lock is NULL");
    tallis_status status = tl_handle_lock(&lock->wait.handle, error);
    if (status != TALLIS_OK)
        return status;
    status = check_held(lock, error);
    if (status == TALLIS_OK)
        tl_handle_retain(&lock->wait.handle);
    tl_client_unlock(tl_lock_client(lock));
    return status;
}

void tl_lock_op_unref(tl_op *op)
{
    tallis_lock *lock = ((tl_lock_op *)op)->lock;
    if (lock)
        tl_handle_lock_and_release(lock);
}

static bool require_held(tl_lock_op *call)
{
    tallis_error failure;
    tallis_status status = check_held(call->lock, &failure);
    if (status != TALLIS_OK)
        tl_op_fail(&call->op, status, "%s", failure.message);
    return status == TALLIS_OK;
}

void tl_lease_spawn_renewals(tl_lock_op *parent, tl_time lease)
{
    tallis_lock *lock = parent->lock;
    tl_client_lock(tl_lock_client(lock));
    size_t count = require_held(parent) ? tl_lock_count(lock) : 0;
    for (size_t i = 0; i < count; i++) {
        tl_lock_request *renewal = tl_lease_new_renewal(tl_lock_at(lock, i), lease, NULL);
        if (renewal)
            tl_op_adopt(&parent->op, &renewal->op);
        else
            tl_op_fail_memory(&parent->op);
    }
    tl_client_unlock(tl_lock_client(lock));
}

bool tl_lease_end_renewals(tl_lock_op *parent, const tl_op *renewals)
{
    tallis_client *client = tl_lock_client(parent->lock);
    tl_client_lock(client);
    for (const tl_op *renewal = renewals; renewal; renewal = renewal->sibling)
        tl_lease_judge_renewal((const tl_lock_request *)renewal);
    bool held = !tl_op_fail_as_any(&parent->op, renewals) && require_held(parent);
    tl_client_unlock(client);
    return held;
}

typedef struct extension {
    tl_lock_op base;
    tl_time lease;
} extension;

static void step_extension(tl_op *op, tl_op *renewals)
{
    extension *own = (extension *)op;
    if (renewals)
        tl_lease_end_renewals(&own->base, renewals);
    else
        tl_lease_spawn_renewals(&own->base, own->lease);
}

static const tl_kind extension_kind = {
    .size = sizeof(extension),
    .feature = TL_FEATURE_LOCK,
    .step = step_extension,
    .notify = tl_notify_done,
    .release = tl_lock_op_unref,
};

static tallis_status run_extension(tallis_lock *lock, int64_t ttl_ms, tl_form form)
{
    tallis_status status = tl_duration_check(ttl_ms, "ttl_ms", form.error);
    if (status == TALLIS_OK)
        status = tl_lock_ref_if_held(lock, form.error);
    if (status != TALLIS_OK)
        return status;
    extension *made =
        tl_op_new_at(tl_lock_client(lock), &extension_kind, lock->key, 0, &status, form.error);
    if (!made) {
        tl_handle_lock_and_release(lock);
        return status;
    }
    made->base.lock = lock;
    made->lease = ttl_ms * TL_MS;
    return tl_perform(made, status, &form);
}

tallis_status tallis_lock_extend(tallis_lock *lock, int64_t ttl_ms, tallis_error *error)
{
    return run_extension(lock, ttl_ms, tl_blocking(error));
}

tallis_status tallis_lock_extend_async(tallis_lock *lock, int64_t ttl_ms, tallis_done_fn *callback,
                                       void *context, tallis_error *error)
{
    return run_extension(lock, ttl_ms, tl_async(callback, context, error));
}

int64_t tallis_lock_remaining_ms(tallis_lock *lock)
{
    if (!lock || tl_client_check(tl_lock_client(lock), NULL) != TALLIS_OK)
        return 0;
    tl_time least = remaining(tl_lock_at(lock, 0));
    for (size_t i = 1; i < tl_lock_count(lock); i++) {
        tl_time left = remaining(tl_lock_at(lock, i));
        least = TL_MIN(least, left);
    }
    return (least + TL_MS - 1) / TL_MS;
}

bool tallis_lock_held(tallis_lock *lock)
{
    return tallis_lock_remaining_ms(lock) > 0;
}

int64_t tallis_lock_fence(const tallis_lock *lock)
{
    return lock ? lock->grant.token : 0;
}
