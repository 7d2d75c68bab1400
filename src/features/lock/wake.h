/* The pushes that wake waiters. A client hears them all on one channel of its own. */
#ifndef TL_LOCK_WAKE_H
#define TL_LOCK_WAKE_H

#include "features/lock/state.h"

/* Subscribes at the first need, and says whether pushes are getting through. */
bool tl_wake_listen(tl_locks *locks);

#endif
