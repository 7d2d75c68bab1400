/* Waiting by yielding the processor. To wake a sleeping thread costs several times as much as a
 * yield, so threads that expect an answer soon yield a few times before they sleep. */
#ifndef TL_ENGINE_CORE_SPIN_H
#define TL_ENGINE_CORE_SPIN_H

#include <stdatomic.h>
#include <stdbool.h>

#include "base/clock.h"

/* What a client's threads know of whether yielding pays. */
typedef struct tl_spin_policy {
    atomic_bool near;            /* an answer takes about as long as a wake-up */
    atomic_uint crowd;           /* ops that were under way when the driver last waited */
    _Atomic(tl_time) pause_ends; /* until then, other work needs the processor */
    _Atomic(tl_time) pause;      /* the length of that pause */
} tl_spin_policy;

/* One stretch of waiting. */
typedef struct tl_spin {
    tl_spin_policy *policy;
    int yields_left;
    tl_time until;
    tl_time now;
} tl_spin;

/* For the driver, before it waits. */
void tl_spin_policy_update(tl_spin_policy *policy, tl_time round_trip, size_t crowd);

tl_spin tl_spin_start(tl_spin_policy *policy);

/* The same for a wait that lasts a round trip. It has no yields if the server is far. */
tl_spin tl_spin_for_reply(tl_spin_policy *policy);

/* Yields once. Returns false, without yielding, when it is time to sleep instead. */
bool tl_spin_yield(tl_spin *spin);

#endif
