/* The calls that start a wait for a lock, and the one that cancels it. */
#include <inttypes.h>

#include "base/arguments.h"
#include "features/lock/locks.h"
#include "features/lock/table.h"
#include "features/lock/waiter.h"

#define DEFAULT_NOTICE_MAX TL_SECOND

static tallis_status read_terms(const tallis_lock_options *given, tl_lock_terms *terms,
                                tallis_error *error)
{
    int64_t ttl_ms = given->ttl_ms ? given->ttl_ms : TALLIS_LOCK_TTL_DEFAULT_MS;
    tallis_status status = tl_duration_check(ttl_ms, "ttl_ms", error);
    if (status != TALLIS_OK)
        return status;
    if (ttl_ms < TALLIS_LOCK_TTL_MIN_MS)
        return tl_fail(error, TALLIS_INVALID, "a lease of %" PRId64 " ms is below the least, %d ms",
                       ttl_ms, TALLIS_LOCK_TTL_MIN_MS);
    if (given->notice_ms < 0 || given->notice_ms > ttl_ms * 3 / 4)
        return tl_fail(error, TALLIS_INVALID, "notice_ms must be from 0 to 3/4 of the lease");
    if (given->permits < 0 || given->permits > TALLIS_LOCK_PERMITS_MAX)
        return tl_fail(error, TALLIS_INVALID, "permits must be from 1 to %d",
                       TALLIS_LOCK_PERMITS_MAX);
    if (given->shared && given->permits)
        return tl_fail(error, TALLIS_INVALID, "a lock is either shared or has permits");

    *terms = (tl_lock_terms){
        .permits = given->shared ? 0 : TL_MAX(given->permits, 1),
        .lease = ttl_ms * TL_MS,
        .notice = given->notice_ms ? given->notice_ms * TL_MS
                                   : TL_MIN(ttl_ms * TL_MS / 10, DEFAULT_NOTICE_MAX),
        .fixed = given->fixed,
    };
    return TALLIS_OK;
}

static tallis_lock *new_waiter(tallis_client *client, const char *name, int64_t wait_ms,
                               const tallis_lock_options *options, tallis_status *status,
                               tallis_error *error)
{
    tallis_lock_options given;
    tl_lock_terms terms;
    tl_time deadline = 0;
    tl_buffer key;
    *status = tl_lock_key(&key, client, name, error);
    if (*status == TALLIS_OK)
        *status = tl_wait_check(wait_ms, &deadline, error);
    if (*status == TALLIS_OK)
        *status = tl_options_read(&given, sizeof given, options, error);
    if (*status == TALLIS_OK)
        *status = read_terms(&given, &terms, error);
    tl_locks *locks = *status == TALLIS_OK ? tl_locks_of(client, status, error) : NULL;
    tallis_lock *lock = locks ? tl_lock_new(locks, tl_buffer_slice(&key), &terms) : NULL;
    tl_buffer_free(&key);
    if (locks && !lock)
        *status = tl_fail_memory(error);
    if (!lock)
        return NULL;
    lock->deadline = wait_ms != 0 ? deadline : 0;
    lock->on_lost = given.on_lost;
    lock->lost_context = given.context;
    return lock;
}

static tallis_status start(tallis_lock *lock, tl_lock_request **own, tallis_error *error)
{
    pthread_mutex_t *mutex = &lock->locks->mutex;
    pthread_mutex_lock(mutex);
    tallis_status status = tl_waiter_start(lock, own, error);
    pthread_mutex_unlock(mutex);
    return status;
}

tallis_status tallis_lock_acquire(tallis_client *client, const char *name, int64_t wait_ms,
                                  const tallis_lock_options *options, tallis_lock **lock,
                                  tallis_error *error)
{
    if (!lock)
        return tl_fail(error, TALLIS_INVALID, "the place for the lock is NULL");
    *lock = NULL;
    tallis_status status;
    tallis_lock *waiter = new_waiter(client, name, wait_ms, options, &status, error);
    if (!waiter)
        return status;
    tl_lock_request *own = NULL;
    status = start(waiter, &own, error);
    if (status == TALLIS_OK)
        status = tl_waiter_block(waiter, own, error);
    if (status == TALLIS_OK)
        *lock = waiter;
    else
        tl_lock_drop(waiter);
    return status;
}

tallis_status tallis_lock_acquire_async(tallis_client *client, const char *name, int64_t wait_ms,
                                        const tallis_lock_options *options,
                                        tallis_lock_fn *callback, void *context,
                                        tallis_error *error)
{
    if (!callback)
        return tl_fail(error, TALLIS_INVALID, "the callback is NULL, so nobody could release");
    tallis_status status;
    tallis_lock *waiter = new_waiter(client, name, wait_ms, options, &status, error);
    if (!waiter)
        return status;
    waiter->callback = callback;
    waiter->context = context;
    status = start(waiter, NULL, error);
    if (status != TALLIS_OK)
        tl_lock_drop(waiter);
    return status;
}

static bool cancel(tl_locks *locks, tl_slice key, const void *context)
{
    bool any = false;
    pthread_mutex_lock(&locks->mutex);
    const tl_lock_site *site = tl_lock_site_find(locks, key);
    for (tallis_lock *lock = site ? site->waiters : NULL, *behind = NULL; lock; lock = behind) {
        behind = lock->next;
        if (!context || lock->context == context) {
            tl_waiter_cancel(lock);
            any = true;
        }
    }
    pthread_mutex_unlock(&locks->mutex);
    return any;
}

tallis_status tallis_lock_cancel(tallis_client *client, const char *name, const void *context,
                                 tallis_error *error)
{
    tl_buffer key;
    tallis_status status = tl_lock_key(&key, client, name, error);
    tl_locks *locks = status == TALLIS_OK ? tl_locks_of(client, &status, error) : NULL;
    if (locks && !cancel(locks, tl_buffer_slice(&key), context))
        status = tl_fail(error, TALLIS_NOT_FOUND, "no such wait for lock '%.160s'", name);
    tl_buffer_free(&key);
    return status;
}
