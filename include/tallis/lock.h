/* Locks: exclusive, shared, or with a number of permits. The lock NAME is the key lock:NAME, and it
 * and a plain SET NX PX lock on that key exclude each other.
 *
 * Each grant is a handle with a lease, which renews itself until the handle is released, even
 * while callbacks or the event loop are stuck. Waiters are served in order. A second acquire waits
 * for the first's release, unless both name the same `owner`.
 */
#ifndef TALLIS_LOCK_H
#define TALLIS_LOCK_H

#include <tallis/common.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TALLIS_LOCK_TTL_DEFAULT_MS 30000
#define TALLIS_LOCK_TTL_MIN_MS 10
#define TALLIS_LOCK_PERMITS_MAX 1000000

/* The most names that one lock may have, and the most keys in one fenced write. */
#define TALLIS_LOCK_NAMES_MAX 100

/* The most holders, and the most waiters, that tallis_lock_users() lists. */
#define TALLIS_LOCK_USERS_MAX 1000

/* The most bytes that the values of one fenced write may have. */
#define TALLIS_LOCK_VALUE_MAX 16777216

typedef struct tallis_lock tallis_lock;

/* Says why a lock was lost, at most once. It may call the library and release the lock, but may not
 * wait for a thread that releases it.
 *
 * With an event loop it runs inside tallis_dispatch(). Otherwise it has a thread that no completion
 * can hold up, so it may run at any time from the grant on, even before or during the callback that
 * hands you the lock. Keep it short: a client's on_lost calls run one at a time. */
typedef void tallis_lock_lost_fn(void *context, const tallis_error *reason);

typedef struct tallis_lock_options {
    size_t size;
    /* Holders that all ask for `shared`, or all for the same number of permits, hold the lock
     * together. With neither, it has one holder. */
    bool shared;
    bool fixed; /* the lease does not renew itself */
    int64_t permits;
    int64_t ttl_ms; /* the lease, which is how long a crashed holder keeps others out */
    /* A lease that has not been renewed counts as lost this long before it ends: at most three
     * quarters of it, and by default a tenth, up to a second. */
    int64_t notice_ms;
    tallis_lock_lost_fn *on_lost;
    void *context; /* for on_lost */

    /* Any number but 0 makes the lock re-entrant. If this client holds it for the same owner and in
     * the same form, the call gives another handle at once, which shares that lease and token. The
     * lock is given up when all those handles have been released, in any order. */
    uint64_t owner;

    /* For a job that is to succeed once in each period of this length, by the server's clock. If it
     * has, the call gives TALLIS_NOT_FOUND and takes nothing. The holder reports success with
     * tallis_lock_mark_done(). The lock must be exclusive, and an owner that is running the job
     * cannot start it again. */
    int64_t once_per_ms;
    const char *zone; /* whose midnights start those periods, such as "Europe/Oslo"; NULL is UTC */
} tallis_lock_options;

typedef struct tallis_lock_info {
    size_t size;
    int64_t holders; /* 0 if the lock is free */
    int64_t waiters;
    int64_t permits; /* that it is held with: 1 if exclusive, and 0 if shared or free */
    int64_t ttl_ms;  /* until the last lease ends; -1 if another program set the key for ever */
    bool foreign;    /* another program's lock holds the key */
    /* "PID@HOST" of the holder with the longest lease, or the start of a foreign lock's value. */
    char holder[128];

    /* When the last job that was marked as done began, in ms since 1970, or 0; and its PID@HOST. */
    int64_t last_run_ms;
    char last_runner[128];
} tallis_lock_info;

/* A holder of a lock, or a waiter for it. */
typedef struct tallis_lock_user {
    bool waiting;
    int64_t permits;   /* that it asked for: 1 if exclusive, and 0 if shared */
    int64_t ttl_ms;    /* until it is dropped if it falls silent; -1 if a foreign key never ends */
    char process[128]; /* "PID@HOST", or the start of a foreign lock's value */
    uint64_t reserved[4];
} tallis_lock_user;

/* `lock` is yours to release, and NULL after a failure. */
typedef void tallis_lock_fn(void *context, const tallis_error *error, tallis_lock *lock);

/* `value` is NULL if there is no such key, and after a failure. */
typedef void tallis_lock_read_fn(void *context, const tallis_error *error, const void *value,
                                 size_t size);
typedef void tallis_lock_info_fn(void *context, const tallis_error *error,
                                 const tallis_lock_info *info);
typedef void tallis_lock_users_fn(void *context, const tallis_error *error,
                                  const tallis_lock_user *users, size_t count);

/* Gets a key's value, as tallis_lock_read() gives it, and points *next at a new one,
 * which must stay valid until tallis_lock_update() returns. Returns false to write nothing. */
typedef bool tallis_lock_update_fn(void *context, tallis_bytes value, tallis_bytes *next);

/* Takes the lock, waiting for up to `wait_ms` or TALLIS_FOREVER. With 0 it tries once, and gives
 * TALLIS_CONFLICT if the lock is taken or others are waiting; a wait that runs out gives
 * TALLIS_TIMED_OUT. The first request may take the client's timeout. After that a wait outlasts
 * faults of the server. A cancel token (<tallis/cancel.h>) ends it with TALLIS_CANCELLED.
 *
 * *lock is yours to release. After any failure it is NULL, and the client gives back whatever the
 * server may have granted. */
TALLIS_API tallis_status tallis_lock_acquire(tallis_client *client, const char *name,
                                             int64_t wait_ms, const tallis_lock_options *options,
                                             tallis_lock **lock, tallis_error *error);

/* The callback may not be NULL. tallis_flush() does not wait for it, and tallis_close() cancels. */
TALLIS_API tallis_status tallis_lock_acquire_async(tallis_client *client, const char *name,
                                                   int64_t wait_ms,
                                                   const tallis_lock_options *options,
                                                   tallis_lock_fn *callback, void *context,
                                                   tallis_error *error);

/* Takes the locks with all these names, or none, and gives one handle with one token. It is lost as
 * soon as any of them is. The names are taken in sorted order, whatever order they are given in, so
 * such calls cannot deadlock. A record of runs is kept under names[0]. */
TALLIS_API tallis_status tallis_lock_acquire_many(tallis_client *client, const char *const *names,
                                                  size_t count, int64_t wait_ms,
                                                  const tallis_lock_options *options,
                                                  tallis_lock **lock, tallis_error *error);
TALLIS_API tallis_status tallis_lock_acquire_many_async(tallis_client *client,
                                                        const char *const *names, size_t count,
                                                        int64_t wait_ms,
                                                        const tallis_lock_options *options,
                                                        tallis_lock_fn *callback, void *context,
                                                        tallis_error *error);

/* Says that the job of a lock with `once_per_ms` has succeeded. It does not block: the release,
 * or else tallis_close(), records that before it lets anyone else in, and fails if it cannot. After
 * a release that fails, even with TALLIS_LOST, the client keeps trying to record it. If it gives
 * up, the next tallis_flush() or tallis_close() fails. A lock that is lost can be marked too, so
 * ask tallis_lock_held() first if such a run must not count. */
TALLIS_API tallis_status tallis_lock_mark_done(tallis_lock *lock, tallis_error *error);

/* Removes the record of the job's last success, so that the job is due again in this period. It
 * takes no lock, and a run that is under way is still recorded. Gives TALLIS_NOT_FOUND if there was
 * no record. */
TALLIS_API tallis_status tallis_lock_forget(tallis_client *client, const char *name,
                                            tallis_error *error);
TALLIS_API tallis_status tallis_lock_forget_async(tallis_client *client, const char *name,
                                                  tallis_done_fn *callback, void *context,
                                                  tallis_error *error);

/* Ends with TALLIS_CANCELLED this client's waits for `name` that were started with `context`, or
 * with NULL all of them, blocking ones too. Gives TALLIS_NOT_FOUND if none was waiting. */
TALLIS_API tallis_status tallis_lock_cancel(tallis_client *client, const char *name,
                                            const void *context, tallis_error *error);

/* Gives up the lock and frees the handle, whatever the result. TALLIS_LOST means that it had been
 * lost. If the server cannot be reached, the client keeps trying until the lease ends. Closing
 * waits for that while servers answer, and fails after a whole timeout with no answer.
 *
 * This waits for a running `on_lost` to return, and none starts afterwards. NULL is accepted.
 * Asynchronous calls on the handle that have yet to call back may fail with TALLIS_LOST.
 *
 * tallis_close() gives up the locks that are still held, but does not free their handles. This call
 * then only frees the handle, and gives TALLIS_CANCELLED, as the other calls on it do. */
TALLIS_API tallis_status tallis_lock_release(tallis_lock *lock, tallis_error *error);

/* Takes the handle even if it fails. The callback comes after a running `on_lost` has returned, and
 * none starts afterwards. */
TALLIS_API tallis_status tallis_lock_release_async(tallis_lock *lock, tallis_done_fn *callback,
                                                   void *context, tallis_error *error);

/* Makes the lease last at least `ttl_ms` from now, or gives TALLIS_LOST. */
TALLIS_API tallis_status tallis_lock_extend(tallis_lock *lock, int64_t ttl_ms, tallis_error *error);
TALLIS_API tallis_status tallis_lock_extend_async(tallis_lock *lock, int64_t ttl_ms,
                                                  tallis_done_fn *callback, void *context,
                                                  tallis_error *error);

/* Whether the lock is still held. It reads only the clock, and once false stays false. It turns
 * false before a lease can end, even if this host was suspended, and within three seconds of the
 * key's removal. */
TALLIS_API bool tallis_lock_held(tallis_lock *lock);

/* How long tallis_lock_held() can stay true without a renewal; 0 once the lock is lost. */
TALLIS_API int64_t tallis_lock_remaining_ms(tallis_lock *lock);

/* The fencing token: above that of every earlier grant of this lock, and below 2^53. */
TALLIS_API int64_t tallis_lock_fence(const tallis_lock *lock);

/* Reads the string at `key`, which from then on no earlier holder can write. *value is yours to
 * free(), has a terminator after its *size bytes, and is NULL if there is no such key. The lock
 * must be exclusive. */
TALLIS_API tallis_status tallis_lock_read(tallis_lock *lock, const char *key, char **value,
                                          size_t *size, tallis_error *error);
TALLIS_API tallis_status tallis_lock_read_async(tallis_lock *lock, const char *key,
                                                tallis_lock_read_fn *callback, void *context,
                                                tallis_error *error);

/* Stores a string at `key`, which keeps its expiry. Gives TALLIS_LOST and changes nothing if the
 * lock is lost or a later holder has read or written the key. A release that overtakes the
 * asynchronous form has the same effect, so release after its callback. */
TALLIS_API tallis_status tallis_lock_write(tallis_lock *lock, const char *key, const void *value,
                                           size_t size, tallis_error *error);
TALLIS_API tallis_status tallis_lock_write_async(tallis_lock *lock, const char *key,
                                                 const void *value, size_t size,
                                                 tallis_done_fn *callback, void *context,
                                                 tallis_error *error);

/* The same for several keys, which are all written or none. On a Cluster they must share a slot. */
TALLIS_API tallis_status tallis_lock_write_many(tallis_lock *lock, const char *const *keys,
                                                const tallis_bytes *values, size_t count,
                                                tallis_error *error);
TALLIS_API tallis_status tallis_lock_write_many_async(tallis_lock *lock, const char *const *keys,
                                                      const tallis_bytes *values, size_t count,
                                                      tallis_done_fn *callback, void *context,
                                                      tallis_error *error);

/* Both writes for a program that was handed only the token: it is stale once the key has been read
 * or written with a greater one. */
TALLIS_API tallis_status tallis_lock_write_fenced(tallis_client *client, int64_t fence,
                                                  const char *key, const void *value, size_t size,
                                                  tallis_error *error);
TALLIS_API tallis_status tallis_lock_write_fenced_async(tallis_client *client, int64_t fence,
                                                        const char *key, const void *value,
                                                        size_t size, tallis_done_fn *callback,
                                                        void *context, tallis_error *error);
TALLIS_API tallis_status tallis_lock_write_fenced_many(tallis_client *client, int64_t fence,
                                                       const char *const *keys,
                                                       const tallis_bytes *values, size_t count,
                                                       tallis_error *error);
TALLIS_API tallis_status tallis_lock_write_fenced_many_async(tallis_client *client, int64_t fence,
                                                             const char *const *keys,
                                                             const tallis_bytes *values,
                                                             size_t count, tallis_done_fn *callback,
                                                             void *context, tallis_error *error);

/* Acquires the lock, reads `key`, calls `update` on this thread, writes its result and releases.
 * TALLIS_OK means that no other holder wrote in between, and with `once_per_ms` that the job is
 * done. */
TALLIS_API tallis_status tallis_lock_update(tallis_client *client, const char *name,
                                            int64_t wait_ms, const tallis_lock_options *options,
                                            const char *key, tallis_lock_update_fn *update,
                                            void *context, tallis_error *error);

/* Describes the lock as it is on the server. Set info->size first. */
TALLIS_API tallis_status tallis_lock_status(tallis_client *client, const char *name,
                                            tallis_lock_info *info, tallis_error *error);
TALLIS_API tallis_status tallis_lock_status_async(tallis_client *client, const char *name,
                                                  tallis_lock_info_fn *callback, void *context,
                                                  tallis_error *error);

/* Lists the holders, and then the waiters in their order. *users is yours to free(), and NULL if
 * there are none. The callback's list is borrowed. */
TALLIS_API tallis_status tallis_lock_users(tallis_client *client, const char *name,
                                           tallis_lock_user **users, size_t *count,
                                           tallis_error *error);
TALLIS_API tallis_status tallis_lock_users_async(tallis_client *client, const char *name,
                                                 tallis_lock_users_fn *callback, void *context,
                                                 tallis_error *error);

/* Changes the number of permits of a lock that is held with two or more. Until nobody holds it or
 * waits for it, this number replaces whatever number of two or more a caller asks for. Lowering it
 * takes the lock from nobody. Gives TALLIS_NOT_FOUND if the lock is free, and TALLIS_CONFLICT if it
 * is held in another form. */
TALLIS_API tallis_status tallis_lock_resize(tallis_client *client, const char *name,
                                            int64_t permits, tallis_error *error);
TALLIS_API tallis_status tallis_lock_resize_async(tallis_client *client, const char *name,
                                                  int64_t permits, tallis_done_fn *callback,
                                                  void *context, tallis_error *error);

/* Takes the lock from its holders, who learn of it at their next renewal, and lets the first waiter
 * in. Gives TALLIS_NOT_FOUND if it was free. */
TALLIS_API tallis_status tallis_lock_break(tallis_client *client, const char *name,
                                           tallis_error *error);
TALLIS_API tallis_status tallis_lock_break_async(tallis_client *client, const char *name,
                                                 tallis_done_fn *callback, void *context,
                                                 tallis_error *error);

#ifdef __cplusplus
}
#endif

#endif
