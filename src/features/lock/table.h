/* The life of handles, and finding them by key. */
#ifndef TL_LOCK_TABLE_H
#define TL_LOCK_TABLE_H

#include "features/lock/state.h"

/* Makes a handle with one reference and an owner of its own. Needs no mutex. */
tallis_lock *tl_lock_new(tl_locks *locks, tl_slice key, const tl_lock_terms *terms);

/* Drops a reference. The last one frees the handle, so the mutex must not be held. */
void tl_lock_drop(tallis_lock *lock);

/* A user's call on a handle, which it keeps in memory even past a release. Neither function needs
 * the mutex, and the second is a kind's `release`. */
typedef struct tl_lock_op {
    tl_op op;
    tallis_lock *lock; /* or NULL */
} tl_lock_op;

void tl_lock_op_hold(tl_lock_op *user, tallis_lock *lock);
void tl_lock_op_release(tl_op *op);

/* Refuses a NULL or inherited handle. Needs no mutex. */
tallis_status tl_lock_check(const tallis_lock *lock, tallis_error *error);

tl_lock_site *tl_lock_site_find(tl_locks *locks, tl_slice key);

/* Puts a new handle last among the waiters. `site` is its key's, or NULL if there is none yet.
 * Returns false if there is no memory. */
bool tl_lock_add(tallis_lock *lock, tl_lock_site *site);

/* Moves a handle to its next state. Ending a site's last handle frees the site. */
void tl_lock_move(tallis_lock *lock, tl_lock_state state);

/* Runs one of the handle's tasks on the callback thread. It ends by counting down locks->tasks. */
void tl_lock_post(tallis_lock *lock, tl_task *task, void (*run)(tl_task *task));

/* Takes one from a count that another thread waits for, after which it may be gone. */
void tl_locks_count_down(atomic_uint *count);

#endif
