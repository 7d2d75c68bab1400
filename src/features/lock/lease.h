/* Keeping a lease alive, and noticing its loss. */
#ifndef TL_LOCK_LEASE_H
#define TL_LOCK_LEASE_H

#include "features/lock/table.h"

/* How long after it was asked for a lease is relied on. Needs no mutex. */
static inline tl_time tl_lease_usable(const tl_lock_terms *terms)
{
    return terms->lease - terms->notice;
}

/* Makes a waiter the holder of a lease that was asked for at `asked_at`, which was
 * `counted_from` on the lease clock. */
void tl_lease_start(tallis_lock *lock, int64_t fence, tl_time asked_at, tl_time counted_from);

/* For the handle's timer. */
void tl_lease_tick(tallis_lock *lock);

/* Whether the lock is held, after noticing a lease that has run out. */
bool tl_lease_stands(tallis_lock *lock);

/* Gives TALLIS_LOST and its reason unless the lock is held. Takes the mutex itself if need be. */
tallis_status tl_lease_check(tallis_lock *lock, tallis_error *error);

/* For the steps of an op on a lock, so they take the mutex themselves. The first has it renew the
 * lease, and the second takes that child back. Either fails the op unless the lock is held. */
void tl_lease_spawn_renewal(tl_lock_op *parent, tl_time lease);
bool tl_lease_end_renewal(tl_lock_op *parent, const tl_op *renewal);

#endif
