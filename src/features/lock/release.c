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

/* A leave that times out is sent again until the lease ends. One that fails before its deadline
 * is tried only this many times. */
enum {
    EARLY_FAILURES_MAX = 3
};

/* Closing gives up this many held locks at a time. Each then has the whole timeout for itself, and
 * does not spend it waiting behind thousands of others. */
enum {
    CLOSING_LEAVES_MAX = 256
};

static void finish_leave(tl_handle *handle, tl_op *op);

static void launch_leave(tallis_lock *lock, tl_lock_request *leave)
{
    leave->op.deadline = TL_MIN(leave->op.deadline, leave->retry_until);
    tl_handle_launch(&lock->wait.handle, &leave->op, finish_leave);
}

/* Sends a leave again if the server has not answered it. A client that is closing tries once. */
static void finish_leave(tl_handle *handle, tl_op *op)
{
    const tl_lock_request *leave = (const tl_lock_request *)op;
    if (leave->is_answered || (tl_client_is_closing(handle->client) && op->status != TALLIS_OK))
        return;
    tl_time now = tl_now();
    unsigned early_failures = leave->early_failures + (now < op->deadline);
    if (now >= leave->retry_until || early_failures >= EARLY_FAILURES_MAX)
        return;
    tl_lock_request *again =
        tl_lock_request_new(handle->client, TL_LOCK_LEAVE, op->key, leave->id, NULL);
    if (!again)
        return;
    again->token = leave->token;
    again->retry_until = leave->retry_until;
    again->early_failures = early_failures;
    launch_leave((tallis_lock *)handle, again);
}

static tl_lock_request *new_leave(const tallis_lock *lock, tallis_error *error)
{
    tl_lock_request *leave = tl_lock_leave_new(lock, error);
    if (!leave)
        return NULL;

    /* The server knows nothing of the tokens that hand-overs gave out. */
    leave->token = lock->grant.handovers > 0 ? lock->grant.token : 0;

    /* A waiter's last request may have been granted just now, with its reply lost. */
    tl_time left = lock->grant.token ? lock->lease.ends_by - leave->made_at : lock->terms.lease;
    leave->retry_until = tl_now() + left;
    return leave;
}

void tl_lock_leave(tallis_lock *lock)
{
    tl_lock_request *leave = new_leave(lock, NULL);
    if (leave)
        launch_leave(lock, leave);
}

/* Reports a lock that closing could not give up, which makes the close fail. */
static void report_stranded(const tallis_lock *lock, tallis_error *cause)
{
    tl_error_set(cause, cause->status, "lock '%.*s' stays until its lease ends: %s",
                 TL_SHOW_LOCK(lock), cause->message);
    tl_client_report(tl_lock_client(lock), cause);
}

static void finish_abandoning(tl_handle *handle, tl_op *op);

/* Sends the leaves that closing has put off, until `most` are under way. They all get the client's
 * timeout, however soon their leases end, since only ops with about one deadline share a batch. */
static void send_closing_leaves(tl_lock_table *table, size_t most)
{
    for (; table->unsent_leaves && table->sent_leaves < most; table->sent_leaves++) {
        tl_op *op = table->unsent_leaves;
        tl_handle *handle = op->context;
        table->unsent_leaves = op->next;
        op->deadline = tl_now() + tl_client_settings(table->client)->timeout;
        tl_handle_launch(handle, op, finish_abandoning);
        tl_handle_release(handle);
    }
}

/* Once a server has failed to answer, the rest go together, so that closing takes only one more
 * timeout. */
static void finish_abandoning(tl_handle *handle, tl_op *op)
{
    tallis_lock *lock = (tallis_lock *)handle;
    tallis_error failure;
    tallis_status status = tl_op_result(op, &failure);
    if (status != TALLIS_OK && status != TALLIS_LOST)
        report_stranded(lock, &failure);
    bool timed_out = status == TALLIS_UNAVAILABLE || status == TALLIS_OUTCOME_UNKNOWN;
    lock->table->sent_leaves--;
    send_closing_leaves(lock->table, timed_out ? SIZE_MAX : CLOSING_LEAVES_MAX);
}

void tl_lock_abandon(tallis_lock *lock)
{
    tallis_error failure;
    tl_lock_request *leave = NULL;
    if (lock->state != TL_LOCK_HELD) {
        tl_lock_leave(lock);
    } else if ((leave = new_leave(lock, &failure))) {
        tl_handle_retain(&lock->wait.handle);
        leave->op.context = &lock->wait.handle;
        leave->op.next = lock->table->unsent_leaves;
        lock->table->unsent_leaves = &leave->op;
        send_closing_leaves(lock->table, CLOSING_LEAVES_MAX);
    } else {
        report_stranded(lock, &failure);
    }
    tl_lease_stop(lock);
}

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
    finish_leave(handle, &leave->op);
    tl_handle_release(handle);
    tl_client_unlock(client);
}

/* Ends an ordinary lock, and gives the leave whose result is the release's. If there is none, the
 * result is lock->failure. */
static tl_lock_request *end_lease(tallis_lock *lock)
{
    tl_lock_request *leave = NULL;
    if (!tl_lease_stands(lock)) {
        tl_lock_leave(lock);
    } else if (hand_over(lock)) {
        lock->failure.status = TALLIS_OK;
    } else {
        /* No hand-over will come now. Waking the last waiter makes all those who hoped for one ask
         * the server; see send_those_ahead(). */
        tallis_lock *waiters = lock->entry->waiters;
        if (waiters && !waiters->prev->waiter.has_asked)
            tl_wait_wake(&waiters->prev->wait);
        leave = new_leave(lock, &lock->failure);
    }
    tl_lease_stop(lock);
    return leave;
}

/* The same, for a leave that is part of the user's call. */
static tl_op *end_lease_for_user(tallis_lock *lock)
{
    tl_lock_request *leave = end_lease(lock);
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
    if (member && member->state == TL_LOCK_WAITING) {
        tl_wait_fail(&member->wait, TALLIS_CANCELLED, "the wait was cancelled");
        return;
    }
    tl_lock_request *leave = member ? end_lease(member) : NULL;
    if (leave)
        launch_leave(member, leave);
}

/* The release of a set. It records the job's run, if that is done, and only then leaves. */
typedef struct set_release {
    tl_op op;
    tallis_lock *lock;
    tl_key_list keys;
    tl_op *record;
    size_t count;
    tl_op *leaves[TALLIS_LOCK_NAMES_MAX];
} set_release;

/* Runs the record if there is one, and then all the leaves at once. A member that ended with no
 * leave has left any failure in the set, which is reported last. */
static void step_set_release(tl_op *op, tl_op *children)
{
    set_release *own = (set_release *)op;
    tl_op_fail_as_any(op, children);
    if (own->record) {
        tl_op_adopt(op, own->record);
        own->record = NULL;
        return;
    }
    if (own->count == 0 && own->lock->failure.status != TALLIS_OK)
        tl_op_fail(op, own->lock->failure.status, "%s", own->lock->failure.message);
    for (; own->count > 0; own->count--)
        tl_op_adopt(op, own->leaves[own->count - 1]);
}

/* Any leave that has not been sent by the time the op is freed is sent in the background. */
static void free_set_release(tl_op *op)
{
    set_release *own = (set_release *)op;
    tl_op_free(own->record);
    tl_buffer_free(&own->keys.packed);
    for (size_t i = 0; i < own->count; i++)
        tl_op_free(own->leaves[i]);
    if (own->lock)
        tl_handle_lock_and_release(own->lock);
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
    bool records = lock->as_set->job.is_done;
    made->record = records ? tl_lock_job_request(lock, true, NULL) : NULL;
    if (!made->keys.packed.failed && (made->record || !records))
        return made;
    tl_op_free(&made->op);
    return NULL;
}

/* Ends a set, and gives the op whose result is the release's. If there is none, the result is
 * lock->failure. A set that is lost, or has no memory, lets go of its members in the background. */
static tl_op *end_set(tallis_lock *lock)
{
    set_release *release = NULL;
    if (tl_lease_stands(lock) && !(release = new_set_release(lock)))
        (void)tl_fail_memory(&lock->failure);
    tl_lock_move(lock, TL_LOCK_ENDED);
    for (size_t i = 0; i < lock->as_set->count; i++) {
        tl_lock_link *link = &lock->as_set->links[i];
        if (!release) {
            tl_lock_drop_link(link);
            continue;
        }
        tallis_lock *member = unlink_member(link);
        tl_op *leave = member ? end_lease_for_user(member) : NULL;
        if (leave)
            release->leaves[release->count++] = leave;
        else if (member && member->failure.status != TALLIS_OK)
            lock->failure = member->failure;
    }
    if (release && (release->record || release->count > 0)) {
        release->lock = lock;
        tl_handle_retain(&lock->wait.handle);
        return &release->op;
    }
    tl_op_free((tl_op *)release);
    return NULL;
}

/* On the driver, and without the mutex, which freeing the op takes. */
static void finish_abandoning_job(tl_op *release)
{
    tallis_error failure;
    if (tl_op_result(release, &failure) != TALLIS_OK)
        tl_client_report(tl_op_client(release), &failure);
    tl_op_free(release);
}

void tl_lock_abandon_job(tallis_lock *set)
{
    if (set->state != TL_LOCK_HELD || !set->as_set->job.is_done)
        return;
    tl_op *release = end_set(set);
    if (release)
        tl_launch(release, finish_abandoning_job);
    else
        tl_client_report(tl_lock_client(set), &set->failure);
}

/* Ends the handle, and gives the op whose result is the release's. If there is none, the result is
 * lock->failure. */
static tl_op *end_handle(tallis_lock *lock)
{
    return lock->as_set ? end_set(lock) : end_lease_for_user(lock);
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
        /* Retaining the handle keeps another thread's close from freeing the client meanwhile.
         * The record of a job's run goes even if the queue is full, or the job would run twice. */
        bool records = lock->as_set && lock->as_set->job.is_done;
        tl_handle_retain(&lock->wait.handle);
        tl_client_unlock(client);
        status = records ? tl_submit_or_launch(leave, (tl_callback *)callback, context,
                                               finish_abandoning_job, error)
                         : tl_submit(leave, (tl_callback *)callback, context, error);
        tl_client_lock(client);
        tl_handle_release(&lock->wait.handle);
    } else if (status == TALLIS_OK) {
        post_result(lock, callback, context);
    }
    tl_handle_free(&lock->wait.handle);
    tl_client_unlock(client);
    return status;
}
