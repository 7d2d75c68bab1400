/* Telling the server that a holder or a waiter has gone. No function here needs the mutex, but the
 * handle must be the caller's alone or the mutex held. */
#ifndef TL_LOCK_LEAVE_H
#define TL_LOCK_LEAVE_H

#include "features/lock/state.h"

/* Makes the request, or gives NULL if there is no memory. If it is freed unanswered, the client
 * goes on trying in the background for as long as the server may remember the owner. */
tl_lock_request *tl_lock_leave_new(const tallis_lock *lock);

/* Leaves in the background. With `reports`, a failure is kept for the client's flush or close. */
void tl_lock_leave_later(const tallis_lock *lock, bool reports);

#endif
