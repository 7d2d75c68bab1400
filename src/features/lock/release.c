/* Giving up a lock. */
#include "features/lock/lease.h"
#include "features/lock/leave.h"
#include "features/lock/pass.h"
#include "features/lock/table.h"
#include "features/lock/waiter.h"

/* Ends the handle and drops it. *leave is left NULL unless the result depends on the server. */
static tallis_status let_go(tallis_lock *lock, bool waits, tl_lock_request **leave,
                            tallis_error *error)
{
    tl_locks *locks = lock->locks;
    tallis_status status = TALLIS_OK;
    pthread_mutex_lock(&locks->mutex);
    bool held = tl_lease_stands(lock);
    if (!held || !tl_pass_on(lock)) {
        tl_waiter_enter_all(lock->site);
        if (!held) {
            status = tl_fail_as(error, &lock->failure);
            tl_lock_leave_later(lock, false);
        } else if (!(*leave = tl_lock_leave_new(lock))) {
            status = tl_fail_memory(error);
        }
    }
    tl_lock_move(lock, TL_LOCK_ENDED);
    while (lock->telling && waits && !tl_on_callback_thread(locks->client))
        pthread_cond_wait(&locks->told, &locks->mutex);
    pthread_mutex_unlock(&locks->mutex);
    tl_lock_drop(lock);
    return status;
}

tallis_status tallis_lock_release(tallis_lock *lock, tallis_error *error)
{
    if (!lock)
        return TALLIS_OK;
    tl_lock_request *leave = NULL;
    tallis_status status = tl_lock_check(lock, error);
    if (status == TALLIS_OK)
        status = let_go(lock, true, &leave, error);
    if (leave) {
        status = tl_call(&leave->op, error);
        tl_op_free(&leave->op);
    }
    return status;
}

static void step_nothing(tl_op *op, tl_op *children)
{
    (void)op;
    (void)children;
}

static void notify(tl_op *op, const tallis_error *error)
{
    ((tallis_done_fn *)op->callback)(op->context, error);
}

/* Carries a result that is known already to its callback. */
static const tl_kind known_kind = {.size = sizeof(tl_op), .step = step_nothing, .notify = notify};

tallis_status tallis_lock_release_async(tallis_lock *lock, tallis_done_fn *callback, void *context,
                                        tallis_error *error)
{
    tallis_status status = tl_lock_check(lock, error);
    if (status != TALLIS_OK)
        return status;
    tallis_client *client = lock->locks->client;
    tl_lock_request *leave = NULL;
    tallis_error failure;
    tallis_status result = let_go(lock, false, &leave, &failure);
    tl_op *op =
        leave ? &leave->op : tl_op_new_at(client, &known_kind, tl_text(""), 0, &status, error);
    if (!op)
        return status;
    if (result != TALLIS_OK)
        tl_op_fail(op, result, "%s", failure.message);
    return tl_submit(op, (tl_callback *)callback, context, error);
}
