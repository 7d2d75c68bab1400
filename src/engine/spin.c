#include "engine/spin.h"

#include <sched.h>

#include "base/bytes.h"

/* A thread yields this often in any case, and for this long if the server is near. */
enum {
    LEAST_YIELDS = 4
};
#define NEAR_SPIN (200 * TL_US)
#define NEAR_ROUND_TRIP (300 * TL_US)

/* A yield to another of the client's callers is short. A slow yield means that some busy thread got
 * a whole time slice. Under such load it is better to sleep, since the kernel runs a woken thread
 * promptly. So slow yields may take only one part in TIME_PER_CHARGE of the time, and ADVANCE on
 * top of that, since any machine has one now and then. Beyond that, no thread spins. */
#define SLOW_YIELD TL_MS
#define TIME_PER_CALLER (5 * TL_US)
#define LONGEST_CHARGE (30 * TL_MS) /* a longer yield may mean that the process was stopped */
#define ADVANCE (8 * TL_MS)
#define LONGEST_DEBT (2 * TL_SECOND)
enum {
    TIME_PER_CHARGE = 64
};

void tl_spin_policy_update(tl_spin_policy *policy, tl_time round_trip, size_t active)
{
    atomic_store_explicit(&policy->near, round_trip < NEAR_ROUND_TRIP, memory_order_relaxed);
    atomic_store_explicit(&policy->active, (unsigned)active, memory_order_relaxed);
}

tl_spin tl_spin_start(tl_spin_policy *policy)
{
    tl_time now = tl_now();
    if (policy->repaid_at - now > ADVANCE * TIME_PER_CHARGE)
        return (tl_spin){.policy = policy};
    return (tl_spin){.policy = policy,
                     .yields_left = LEAST_YIELDS,
                     .until = policy->near ? now + NEAR_SPIN : now,
                     .now = now};
}

tl_spin tl_spin_for_reply(tl_spin_policy *policy)
{
    return policy->near ? tl_spin_start(policy) : (tl_spin){.policy = policy};
}

void tl_spin_share(tl_spin *spin, unsigned callers)
{
    spin->callers = callers;
    spin->until += callers * TIME_PER_CALLER;
}

static void charge_slow_yield(const tl_spin *spin, tl_time length)
{
    tl_time charge = TL_MIN(length, LONGEST_CHARGE) / TL_MAX(spin->callers, 1U);
    tl_time repaid_at = TL_MAX(spin->policy->repaid_at, spin->now) + charge * TIME_PER_CHARGE;
    spin->policy->repaid_at = TL_MIN(repaid_at, spin->now + LONGEST_DEBT);
}

bool tl_spin_yield(tl_spin *spin)
{
    if (spin->yields_left <= 0 && spin->now >= spin->until)
        return false;
    spin->yields_left--;
    sched_yield();
    tl_time now = tl_now();
    tl_time length = now - TL_MAX(spin->now, spin->policy->kept_busy_at);
    spin->now = now;
    if (length > SLOW_YIELD + spin->policy->active * TIME_PER_CALLER) {
        charge_slow_yield(spin, length);
        spin->yields_left = 0;
    }
    return true;
}
