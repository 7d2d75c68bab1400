/* Seeing a leave or a job's record through to the server, in the background. One that fails is sent
 * again, and a closing client waits for them all until its watchdog gives up. */
#include "features/lock/lock.h"

#include "runtime/watchdog.h"

/* On a slow link, requests time out behind one another. Each timeout therefore earns the next try
 * this much more time. First tries get none, since a distant deadline makes receipts last. */
#define TIME_PER_TIMEOUT (60 * TL_SECOND)

enum {
    EARLY_FAILURES_MAX = 3
};

/* Every try gets a whole timeout, and more only up to `until`. That is rounded up, since only ops
 * with about the same deadline share a batch. */
void tl_lock_begin_try(tallis_lock *lock, tl_op *op, const tl_lock_retry *retry,
                       void (*finish)(tl_handle *handle, tl_op *op))
{
    tl_time until = retry->until - retry->until % TL_SECOND + TL_SECOND;
    tl_time extended = TL_MIN(op->deadline + retry->timeouts * TIME_PER_TIMEOUT, until);
    op->deadline = TL_MAX(op->deadline, extended);
    op->is_watched = true;
    tl_handle_launch(&lock->wait.handle, op, finish);
}

bool tl_lock_may_retry(const tallis_lock *lock, tl_lock_retry *retry, const tl_op *failed)
{
    if (failed->status == TALLIS_OK)
        return true;
    tl_time now = tl_now();
    if (now < failed->deadline)
        retry->early_failures++;
    else
        retry->timeouts++;
    return now < retry->until && retry->early_failures < EARLY_FAILURES_MAX &&
           !tl_watchdog_has_given_up(tl_lock_client(lock));
}

/* Reports a lock that could not be given up, which makes the close fail. Before closing, that is
 * only for a leave that was refused after it had timed out, since a timeout fails no close. */
static void report_stranded(const tallis_lock *lock, tl_lock_retry retry, const tallis_error *cause)
{
    bool is_refused_late = retry.timeouts > 0 && retry.early_failures >= EARLY_FAILURES_MAX;
    if (!is_refused_late && !tl_client_is_closing(tl_lock_client(lock)))
        return;
    tallis_error failure;
    tl_error_set(&failure, cause->status, "lock '%.*s' stays until its lease ends: %s",
                 TL_SHOW_LOCK(lock), cause->message);
    tl_client_report(tl_lock_client(lock), &failure);
}

static void finish_leave(tl_handle *handle, tl_op *op)
{
    tl_lock_see_through((tallis_lock *)handle, (const tl_lock_request *)op);
}

void tl_lock_see_through(tallis_lock *lock, const tl_lock_request *leave)
{
    if (leave->is_answered)
        return;
    tallis_error cause;
    tl_op_result(&leave->op, &cause);
    tl_lock_retry retry = leave->retry;
    tl_lock_request *again = NULL;
    if (tl_lock_may_retry(lock, &retry, &leave->op))
        again = tl_lock_request_new(tl_lock_client(lock), TL_LOCK_LEAVE, leave->op.key, leave->id,
                                    &cause);
    if (again) {
        again->token = leave->token;
        again->was_held = leave->was_held;
        again->retry = retry;
        tl_lock_begin_try(lock, &again->op, &retry, finish_leave);
    } else if (leave->was_held) {
        report_stranded(lock, retry, &cause);
    }
}

tl_lock_request *tl_lock_prepare_leave(const tallis_lock *lock, tallis_error *error)
{
    tl_lock_request *leave = tl_lock_leave_new(lock, error);
    if (!leave)
        return NULL;
    leave->was_held = lock->state == TL_LOCK_HELD;

    /* The server knows nothing of the tokens that hand-overs gave out. */
    leave->token = lock->grant.handovers > 0 ? lock->grant.token : 0;

    /* A waiter's last request may have been granted just now, with its reply lost. */
    tl_time left = lock->grant.token ? lock->lease.ends_by - leave->made_at : lock->terms.lease;
    leave->retry.until = tl_now() + left;
    return leave;
}

void tl_lock_leave(tallis_lock *lock)
{
    tallis_error cause;
    tl_lock_request *leave = tl_lock_prepare_leave(lock, &cause);
    if (leave)
        tl_lock_begin_try(lock, &leave->op, &leave->retry, finish_leave);
    else if (lock->state == TL_LOCK_HELD)
        report_stranded(lock, (tl_lock_retry){0}, &cause);
}
