/* Giving up a lock. Usually the holder *leaves*, which is a request to the server. But if another
 * of the client's callers is waiting, the holder may hand over its grant with no round trip: the
 * same id and lease, with the next token. lua/lock_rules.lua says why that is safe. */
#include "features/lock/lock.h"

#include <utlist.h>

#include "engine/kinds.h"

/* Limits on how long and how often one grant is handed over, so that other clients' waiters get
 * their turn. A lock that is held for longer than this gains little from saving a round trip. */
#define HANDOVER_TIME (10 * TL_MS)
enum {
    HANDOVERS_MAX = 256
};

/* Until when the holder may hand its grant to the waiter, or 0. A grant is not handed over once
 * its renewal is due, since the result of that would go to the old holder's handle. */
static tl_time handover_until(const tallis_lock *holder, const tallis_lock *waiter)
{
    const tl_lock_terms *terms = &waiter->terms;
    if (holder->state != TL_LOCK_HELD || holder->lease.is_renewing ||
        holder->grant.handovers >= HANDOVERS_MAX || terms->permits != 1 || terms->fixed ||
        terms->lease != holder->terms.lease || terms->notice != holder->terms.notice)
        return 0;
    tl_time until = TL_MIN(holder->grant.handover_until, holder->lease.renews_at);
    until = TL_MIN(until, holder->grant.arrived_at + HANDOVER_TIME);
    return tl_lease_now() < until ? until : 0;
}

tl_time tl_lock_handover_until(const tallis_lock *waiter)
{
    const tallis_lock *holders = waiter->entry->holders;
    return holders ? handover_until(holders->prev, waiter) : 0;
}

/* Gives the grant to the first waiter if it may, and says whether it did. */
static bool hand_over(tallis_lock *holder)
{
    tallis_lock *next = holder->entry->waiters;
    if (!next || next->wait.is_trying || !handover_until(holder, next))
        return false;
    if (next->waiter.has_asked)
        tl_lock_leave(next);
    tl_lock_grant grant = holder->grant;
    grant.token++;
    grant.handovers++;
    next->id = holder->id;
    tl_lease_start(next, grant);
    return true;
}

/* The user's leave is freed without the mutex, after its call or its callback. */
static void on_leave_freed(tl_lock_request *leave)
{
    tl_handle *handle = &leave->lock->wait.handle;
    tallis_client *client = handle->client;
    tl_client_lock(client);
    tl_lock_see_through(leave->lock, leave);
    tl_handle_release(handle);
    tl_client_unlock(client);
}

/* Says whether the server must be told of a release whose lock is held. If not, the lock has been
 * handed over. */
static bool must_leave(tallis_lock *lock)
{
    if (hand_over(lock))
        return false;

    /* No hand-over will come now. Waking the last waiter makes all those who hoped for one ask the
     * server; see send_those_ahead(). */
    tallis_lock *waiters = lock->entry->waiters;
    if (waiters && !waiters->prev->waiter.has_asked)
        tl_wait_wake(&waiters->prev->wait);
    return true;
}

void tl_lock_abandon(tallis_lock *lock)
{
    if (!tl_lease_stands(lock) || must_leave(lock))
        tl_lock_leave(lock);
    tl_lease_stop(lock);
}

/* Ends an ordinary lock, and gives the leave whose result is the release's. If there is none, the
 * result is lock->failure. */
static tl_op *end_lease(tallis_lock *lock)
{
    tl_lock_request *leave = NULL;
    if (!tl_lease_stands(lock))
        tl_lock_leave(lock);
    else if (must_leave(lock))
        leave = tl_lock_prepare_leave(lock, &lock->failure);
    else
        lock->failure.status = TALLIS_OK;
    tl_lease_stop(lock);
    if (!leave)
        return NULL;
    leave->lock = lock;
    leave->on_free = on_leave_freed;
    tl_handle_retain(&lock->wait.handle);
    return &leave->op;
}

/* Takes the link off its member, and gives the member if that is now to be ended. */
static tallis_lock *unlink_member(tl_lock_link *link)
{
    if (!link->set)
        return NULL;
    tallis_lock *member = link->member;
    DL_DELETE(member->links, link);
    link->set = NULL;
    return member->links || member->state == TL_LOCK_ENDED ? NULL : member;
}

void tl_lock_drop_link(tl_lock_link *link)
{
    tallis_lock *member = unlink_member(link);
    if (member && member->state == TL_LOCK_WAITING)
        tl_wait_fail(&member->wait, TALLIS_CANCELLED, "the wait was cancelled");
    else if (member)
        tl_lock_abandon(member);
}

static void finish_record(tl_handle *handle, tl_op *record);

/* Lets go of an ended set's members in the background. A job that is done keeps them until its run
 * is on record, or else another host could take the lock and run it again. `failed` is the latest
 * op that was to record it, or NULL. */
static void wind_up(tallis_lock *lock, const tl_op *failed)
{
    tl_lock_job *job = &lock->as_set->job;
    if (job->needs_record) {
        tallis_error cause;
        tl_op *record = NULL;
        if (failed && !tl_lock_may_retry(lock, &job->retry, failed))
            tl_op_result(failed, &cause);
        else
            record = tl_lock_job_request(lock, true, &cause);
        if (record) {
            tl_lock_begin_try(lock, record, &job->retry, finish_record);
            return;
        }
        tl_error_set(&cause, cause.status,
                     "the job '%.*s' may run again, since its success could not be recorded: %s",
                     TL_SHOW_LOCK(lock), cause.message);
        tl_client_report(tl_lock_client(lock), &cause);
    }
    for (size_t i = 0; i < lock->as_set->count; i++)
        tl_lock_drop_link(&lock->as_set->links[i]);
}

static void finish_record(tl_handle *handle, tl_op *record)
{
    tallis_lock *lock = (tallis_lock *)handle;
    lock->as_set->job.needs_record = record->status != TALLIS_OK;
    wind_up(lock, record);
}

/* A job's record does good for as long as the period lasts, even once the lease has ended. */
static void mark_ended(tallis_lock *set)
{
    tl_lock_job *job = &set->as_set->job;
    job->retry.until = tl_now() + TL_MAX(job->period_ms * TL_MS, set->terms.lease);
    tl_lock_move(set, TL_LOCK_ENDED);
}

void tl_lock_abandon_set(tallis_lock *set)
{
    mark_ended(set);
    wind_up(set, NULL);
}

/* The user's release of a set. It records the job's run, if that is done, and only then leaves. */
typedef struct set_release {
    tl_op op;
    tallis_lock *lock;
    tl_key_list keys;
    size_t count;
    tl_op *leaves[TALLIS_LOCK_NAMES_MAX];
} set_release;

/* A member that ends with no leave puts any failure in the set. */
static void end_members(tallis_lock *lock, set_release *release)
{
    for (size_t i = 0; i < lock->as_set->count; i++) {
        tallis_lock *member = unlink_member(&lock->as_set->links[i]);
        tl_op *leave = member ? end_lease(member) : NULL;
        if (leave)
            release->leaves[release->count++] = leave;
        else if (member && member->failure.status != TALLIS_OK)
            lock->failure = member->failure;
    }
}

/* Runs the record if there is one, and then all the leaves at once. */
static void step_set_release(tl_op *op, tl_op *children)
{
    set_release *own = (set_release *)op;
    tallis_lock *lock = own->lock;
    tl_lock_job *job = &lock->as_set->job;
    if (tl_op_fail_as_any(op, children))
        return;
    if (job->needs_record && !children) {
        tl_op *record = tl_lock_job_request(lock, true, NULL);
        if (record)
            tl_op_adopt(op, record);
        else
            tl_op_fail_memory(op);
        return;
    }
    if (job->needs_record) {
        job->needs_record = false;
        tl_client_lock(tl_op_client(op));
        end_members(lock, own);
        tl_client_unlock(tl_op_client(op));
    }
    if (own->count == 0 && lock->failure.status != TALLIS_OK)
        tl_op_fail(op, lock->failure.status, "%s", lock->failure.message);
    for (; own->count > 0; own->count--)
        tl_op_adopt(op, own->leaves[own->count - 1]);
}

/* Whatever has not been done by the time the op is freed is done in the background. */
static void free_set_release(tl_op *op)
{
    set_release *own = (set_release *)op;
    tl_buffer_free(&own->keys.packed);
    for (size_t i = 0; i < own->count; i++)
        tl_op_free(own->leaves[i]);
    if (!own->lock)
        return;
    tl_client_lock(tl_op_client(op));
    wind_up(own->lock, op);
    tl_handle_release(&own->lock->wait.handle);
    tl_client_unlock(tl_op_client(op));
}

static const tl_kind set_release_kind = {
    .size = sizeof(set_release),
    .feature = TL_FEATURE_LOCK,
    .step = step_set_release,
    .notify = tl_notify_done,
    .release = free_set_release,
};

static set_release *new_set_release(tallis_lock *lock)
{
    tallis_status status;
    set_release *made =
        tl_op_new_at(tl_lock_client(lock), &set_release_kind, lock->key, 0, &status, NULL);
    if (!made)
        return NULL;
    for (size_t i = 0; i < lock->as_set->count; i++) {
        if (!tl_slice_equal(lock->as_set->links[i].key, lock->key))
            tl_key_list_add(&made->keys, lock->as_set->links[i].key);
    }
    made->op.other_keys = made->keys.count > 0 ? &made->keys : NULL;
    if (!made->keys.packed.failed)
        return made;
    tl_op_free(&made->op);
    return NULL;
}

/* Ends a set, and gives the op whose result is the release's. If there is none, the result is
 * lock->failure. A set that is lost, or has no memory, is given up in the background. */
static tl_op *end_set(tallis_lock *lock)
{
    set_release *release = NULL;
    if (tl_lease_stands(lock) && !(release = new_set_release(lock)))
        (void)tl_fail_memory(&lock->failure);
    if (!release) {
        tl_lock_abandon_set(lock);
        return NULL;
    }
    mark_ended(lock);
    if (!lock->as_set->job.needs_record) {
        end_members(lock, release);
        if (release->count == 0) {
            tl_op_free(&release->op);
            return NULL;
        }
    }
    release->lock = lock;
    tl_handle_retain(&lock->wait.handle);
    return &release->op;
}

/* Ends the handle, and gives the op whose result is the release's. If there is none, the result is
 * lock->failure. */
static tl_op *end_handle(tallis_lock *lock)
{
    return lock->as_set ? end_set(lock) : end_lease(lock);
}

/* A handle that the user has not released can have ended only because its client closed. */
static tallis_status check_open(const tallis_lock *lock, tallis_error *error)
{
    if (lock->state != TL_LOCK_ENDED)
        return TALLIS_OK;
    return tl_fail(error, TALLIS_CANCELLED, "the client has been closed, which released the lock");
}

tallis_status tallis_lock_release(tallis_lock *lock, tallis_error *error)
{
    if (!lock)
        return TALLIS_OK;
    tallis_client *client = tl_lock_client(lock);
    if (!tl_handle_lock_to_free(&lock->wait.handle))
        return tl_client_check(client, error);
    tallis_status status = check_open(lock, error);
    tl_op *leave = status == TALLIS_OK ? end_handle(lock) : NULL;
    if (status == TALLIS_OK && !leave && lock->failure.status != TALLIS_OK)
        status = tl_fail_as(error, &lock->failure);
    tl_handle_await_delivery(&lock->wait.handle);
    tl_handle_free(&lock->wait.handle);
    tl_client_unlock(client);
    return leave ? tl_call_done(leave, error) : status;
}

static void complete_release(tl_task *task)
{
    tallis_lock *lock = TL_CONTAINER_OF(tallis_lock, completion.task, task);
    lock->completion.callback(lock->completion.context, tl_failure_in(&lock->failure));
    tl_handle_lock_and_release(lock);
}

/* Calls back a release that needed no request, such as a hand-over. The callback comes soon enough
 * for its caller to wait again while the grant may still be handed over. If on_lost is running, the
 * callback is posted when that returns. */
static void post_result(tallis_lock *lock, tallis_done_fn *callback, void *context)
{
    if (!callback) {
        if (lock->failure.status != TALLIS_OK)
            tl_client_report(tl_lock_client(lock), &lock->failure);
        return;
    }
    lock->completion = (tl_lock_completion){{.run = complete_release}, callback, context};
    tl_handle_retain(&lock->wait.handle);
    if (!lock->lease.in_on_lost)
        tl_task_post(tl_lock_client(lock), &lock->completion.task);
}

tallis_status tallis_lock_release_async(tallis_lock *lock, tallis_done_fn *callback, void *context,
                                        tallis_error *error)
{
    if (!lock)
        return tl_fail(error, TALLIS_INVALID, "the lock is NULL");
    tallis_client *client = tl_lock_client(lock);
    if (!tl_handle_lock_to_free(&lock->wait.handle))
        return tl_client_check(client, error);
    tallis_status status = check_open(lock, error);
    tl_op *leave = status == TALLIS_OK ? end_handle(lock) : NULL;
    if (leave) {
        leave->is_retried = true;

        /* Retaining the handle keeps another thread's close from freeing the client meanwhile. */
        tl_handle_retain(&lock->wait.handle);
        tl_client_unlock(client);
        status = tl_submit(leave, (tl_callback *)callback, context, error);
        tl_client_lock(client);
        tl_handle_release(&lock->wait.handle);
    } else if (status == TALLIS_OK) {
        post_result(lock, callback, context);
    }
    tl_handle_free(&lock->wait.handle);
    tl_client_unlock(client);
    return status;
}
