/* The calls that start the wait for a lock or a set of locks, and the call that cancels it. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/arguments.h"
#include "features/lock/lock.h"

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
        .owner = given->owner,
    };
    return TALLIS_OK;
}

static tallis_status check_names(const char *const *names, size_t count, tallis_error *error)
{
    if (names && count > 0 && count <= TALLIS_LOCK_NAMES_MAX)
        return TALLIS_OK;
    return tl_fail(error, TALLIS_INVALID, "a lock has from 1 to %d names", TALLIS_LOCK_NAMES_MAX);
}

static tallis_lock *new_lock(tallis_client *client, const char *const *names, size_t count,
                             int64_t wait_ms, const tallis_lock_options *options,
                             tallis_status *status, tallis_error *error)
{
    tallis_lock_options given;
    tl_lock_terms terms;
    tl_time deadline = 0;
    tl_buffer key = {0};
    *status = check_names(names, count, error);
    if (*status == TALLIS_OK)
        *status = tl_lock_key(&key, client, names[0], error);
    if (*status == TALLIS_OK)
        *status = tl_wait_check(wait_ms, &deadline, error);
    if (*status == TALLIS_OK)
        *status = tl_options_read(&given, sizeof given, options, error);
    if (*status == TALLIS_OK)
        *status = read_terms(&given, &terms, error);
    tl_lock_table *table = *status == TALLIS_OK ? tl_lock_table_of(client, status, error) : NULL;
    tallis_lock *lock = table ? tl_lock_new(table, tl_buffer_slice(&key), &terms) : NULL;
    tl_buffer_free(&key);
    if (table && !lock)
        *status = tl_fail_memory(error);
    if (!lock)
        return NULL;

    lock->wait.handle.client = client;
    lock->wait.deadline = deadline;
    lock->waiter.queues = wait_ms != 0;
    lock->lease.on_lost = given.on_lost;
    lock->lease.context = given.context;
    if (count > 1 || given.owner || given.once_per_ms || given.zone)
        *status = tl_lock_set_init(lock, names, count, &given, error);
    if (*status == TALLIS_OK)
        return lock;
    free(lock);
    return NULL;
}

static const tl_wait_type *type_of(const tallis_lock *lock)
{
    return lock->as_set ? &tl_lock_set_type : &tl_lock_type;
}

tallis_status tallis_lock_acquire_many(tallis_client *client, const char *const *names,
                                       size_t count, int64_t wait_ms,
                                       const tallis_lock_options *options, tallis_lock **lock,
                                       tallis_error *error)
{
    if (!lock)
        return tl_fail(error, TALLIS_INVALID, "the pointer for the lock is NULL");
    tallis_status status;
    tallis_lock *made = new_lock(client, names, count, wait_ms, options, &status, error);
    if (made)
        status = tl_wait_block(&made->wait, client, type_of(made), error);
    *lock = status == TALLIS_OK ? made : NULL;
    return status;
}

tallis_status tallis_lock_acquire_many_async(tallis_client *client, const char *const *names,
                                             size_t count, int64_t wait_ms,
                                             const tallis_lock_options *options,
                                             tallis_lock_fn *callback, void *context,
                                             tallis_error *error)
{
    if (!callback)
        return tl_fail(error, TALLIS_INVALID, "the callback is NULL, so nobody could release");
    tallis_status status;
    tallis_lock *made = new_lock(client, names, count, wait_ms, options, &status, error);
    if (!made)
        return status;
    return tl_wait_submit(&made->wait, client, type_of(made), (tl_callback *)callback, context,
                          error);
}

tallis_status tallis_lock_acquire(tallis_client *client, const char *name, int64_t wait_ms,
                                  const tallis_lock_options *options, tallis_lock **lock,
                                  tallis_error *error)
{
    return tallis_lock_acquire_many(client, &name, 1, wait_ms, options, lock, error);
}

tallis_status tallis_lock_acquire_async(tallis_client *client, const char *name, int64_t wait_ms,
                                        const tallis_lock_options *options,
                                        tallis_lock_fn *callback, void *context,
                                        tallis_error *error)
{
    return tallis_lock_acquire_many_async(client, &name, 1, wait_ms, options, callback, context,
                                          error);
}

/* Says whether the list had any such wait. A member's wait ends with its set's. */
static bool cancel_waits(tallis_lock *waiters, tl_slice key, const void *context)
{
    bool any = false;
    for (tallis_lock *lock = waiters, *next = NULL; lock; lock = next) {
        next = lock->next;
        bool is_named = lock->as_set ? tl_lock_set_has(lock, key) : !lock->links;
        if (is_named && (!context || lock->wait.context == context)) {
            tl_wait_fail(&lock->wait, TALLIS_CANCELLED, "the wait for lock '%.*s' was cancelled",
                         TL_SHOW_LOCK(lock));
            any = true;
        }
    }
    return any;
}

static bool cancel(tl_lock_table *table, tl_slice key, const void *context)
{
    const tl_lock_entry *entry = tl_lock_table_find(table, key);
    bool any = entry && cancel_waits(entry->waiters, key, context);
    return cancel_waits(table->waiting_sets, key, context) || any;
}

tallis_status tallis_lock_cancel(tallis_client *client, const char *name, const void *context,
                                 tallis_error *error)
{
    tl_buffer key;
    tallis_status status = tl_lock_key(&key, client, name, error);
    tl_lock_table *table = status == TALLIS_OK ? tl_lock_table_of(client, &status, error) : NULL;
    if (table) {
        tl_client_lock(client);
        if (!cancel(table, tl_buffer_slice(&key), context))
            status = tl_fail(error, TALLIS_NOT_FOUND, "no such wait for lock '%.160s'", name);
        tl_client_unlock(client);
    }
    tl_buffer_free(&key);
    return status;
}
