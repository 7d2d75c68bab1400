#include "engine/core/spin.h"

#include <sched.h>

#include "base/bytes.h"

/* A thread yields this often in any case, and for this long if the server is near. */
enum {
    LEAST_YIELDS = 4
};
#define NEAR_SPIN (200 * TL_US)
#define NEAR_ROUND_TRIP (300 * TL_US)

/* A yield to our own callers is short. One that is not went to a busy thread for a whole time
 * slice, from which only a sleeping thread is woken promptly. Any machine has one now and then, so
 * yielding pauses only when they recur, and for twice as long each time. */
#define SLOW_YIELD TL_MS
#define TURN_PER_CALLER (5 * TL_US)
#define RECURRENCE (3 * TL_MS)
#define FIRST_PAUSE (2 * TL_MS)
#define LONGEST_PAUSE (500 * TL_MS)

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

tl_spin tl_spin_for_reply(tl_spin_policy *policy)
{
    return policy->near ? tl_spin_start(policy) : (tl_spin){.policy = policy};
}

static void note_slow_yield(tl_spin_policy *policy, tl_time start, tl_time end)
{
    tl_time last_end = policy->pause_ends;
    if (start < last_end)
        return; /* another thread has seen the same one */
    tl_time doubled = 2 * policy->pause + FIRST_PAUSE;
    tl_time pause = start - last_end < RECURRENCE ? TL_MIN(doubled, LONGEST_PAUSE) : 0;
    if (atomic_compare_exchange_strong(&policy->pause_ends, &last_end, end + pause))
        policy->pause = pause;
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
        note_slow_yield(spin->policy, before, spin->now);
        spin->yields_left = 0;
    }
    return true;
}
