/* Telling holders of a loss, on a thread that no other callback can hold up. */
#ifndef TL_LOCK_LOSS_H
#define TL_LOCK_LOSS_H

#include "features/lock/state.h"

/* Starts the thread unless it is running, so that telling cannot fail. */
tallis_status tl_loss_prepare(tl_locks *locks, tallis_error *error);

/* Has the handle's on_lost run, unless the handle has ended by then. */
void tl_loss_tell(tallis_lock *lock);

/* Waits for the handle's on_lost to return, unless that is the caller. */
void tl_loss_await(tallis_lock *lock);

#endif
