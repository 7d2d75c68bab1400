/* To wake a sleeping thread costs several times as much as a yield, so a thread that expects an
 * answer soon *spins*: it yields the processor a few times before it sleeps. */
#ifndef TL_ENGINE_SPIN_H
#define TL_ENGINE_SPIN_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/clock.h"

/* What a client's threads know of whether spinning pays. */
typedef struct tl_spin_policy {
    atomic_bool near;           /* an answer takes about as long as a wake-up */
    atomic_uint active;         /* ops that were under way when the driver last waited */
    _Atomic(tl_time) repaid_at; /* when the budget for slow yields will be whole again */

    /* When callers last had enough work to keep the server busy. A yield counts as slow only from
     * then on, since until then the client as a whole was not held up. */
    _Atomic(tl_time) kept_busy_at;
} tl_spin_policy;

void tl_spin_policy_update(tl_spin_policy *policy, tl_time round_trip, size_t active);

/* One stretch of spinning. */
typedef struct tl_spin {
    tl_spin_policy *policy;
    int yields_left; /* 0 from the start if it is not to spin at all */
    tl_time until;
    tl_time now;
    unsigned callers;
} tl_spin;

/* Starts to spin for other threads of the client. */
tl_spin tl_spin_start(tl_spin_policy *policy);

/* Starts to spin for a wait that lasts a round trip. There are no yields if the server is far. */
tl_spin tl_spin_for_reply(tl_spin_policy *policy);

/* Says that it is one of so many callers that spin. Their answers take longer, and a slow yield
 * holds up only its share of the work. */
void tl_spin_share(tl_spin *spin, unsigned callers);

/* Yields once. Returns false, without yielding, when it is time to sleep instead. */
bool tl_spin_yield(tl_spin *spin);

#endif
