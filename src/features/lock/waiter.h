/* Waiting for a lock: asking the server, keeping a place in its queue, and ending the wait. */
#ifndef TL_LOCK_WAITER_H
#define TL_LOCK_WAITER_H

#include "features/lock/state.h"

/* Starts the wait of a new handle. Unless this fails, the caller is answered once. If `own` is set,
 * the first request may be left there for the caller to pass to tl_waiter_block(). */
tallis_status tl_waiter_start(tallis_lock *lock, tl_lock_request **own, tallis_error *error);

/* Runs `own`, if it is not NULL, and blocks until the wait ends. The mutex must not be held. */
tallis_status tl_waiter_block(tallis_lock *lock, tl_lock_request *own, tallis_error *error);

/* Has a waiter ask the server again now, or as soon as its op is back. */
void tl_waiter_nudge(tallis_lock *lock);

/* Sends to the server's queue the waiters who were hoping for the lock to be passed to them. */
void tl_waiter_enter_all(tl_lock_site *site);

/* Ends a wait with the lease that has just been started for it. */
void tl_waiter_grant(tallis_lock *lock);

/* Ends a wait with TALLIS_CANCELLED. This may free the site. */
void tl_waiter_cancel(tallis_lock *lock);

#endif
