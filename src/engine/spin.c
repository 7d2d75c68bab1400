#include "engine/spin.h"

#include <sched.h>

/* A thread yields this often in any case, and for this long if the server is near. */
enum {
    LEAST_YIELDS = 4
};
#define NEAR_SPIN (200 * TL_US)
#define NEAR_ROUND_TRIP (300 * TL_US)

/* A yield to our own callers is short. One that is not went to a busy thread for a whole time
 * slice, from which only a sleeping thread is woken promptly. */
#define SLOW_YIELD TL_MS
#define TURN_PER_CALLER (5 * TL_US)
#define PAUSE (100 * TL_MS)

void tl_spin_policy_update(tl_spin_policy *policy, tl_time round_trip, size_t crowd)
{
    atomic_store_explicit(&policy->near, round_trip < NEAR_ROUND_TRIP, memory_order_relaxed);
    atomic_store_explicit(&policy->crowd, (unsigned)crowd, memory_order_relaxed);
}

tl_spin tl_spin_start(tl_spin_policy *policy)
{
    tl_time now = tl_now();
    if (now < policy->pause_ends)
        return (tl_spin){.policy = policy};
    return (tl_spin){policy, LEAST_YIELDS, policy->near ? now + NEAR_SPIN : now, now};
}

bool tl_spin_yield(tl_spin *spin)
{
    if (spin->yields_left <= 0 && spin->now >= spin->until)
        return false;
    spin->yields_left--;
    tl_time before = spin->now;
    sched_yield();
    spin->now = tl_now();
    if (spin->now - before > SLOW_YIELD + spin->policy->crowd * TURN_PER_CALLER) {
        spin->policy->pause_ends = spin->now + PAUSE;
        spin->yields_left = 0;
    }
    return true;
}
