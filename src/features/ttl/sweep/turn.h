/* The lock by which one of the processes that repeat the same sweep runs it. */
#ifndef TL_TTL_TURN_H
#define TL_TTL_TURN_H

#include <tallis/lock.h>
#include <tallis/sweep.h>

/* Starts zeroed. One thread uses it at a time, except for tl_turn_interrupt(). */
typedef struct tl_turn {
    tallis_client *client;
    char *name;
    int64_t lease_ms;
    tallis_lock *lock;
    bool warned;
} tl_turn;

tallis_status tl_turn_init(tl_turn *turn, tallis_client *client,
                           const tallis_sweep_options *options, tallis_error *error);
void tl_turn_destroy(tl_turn *turn);

/* Keeps or takes the turn, waiting as tallis_lock_acquire() does. Where the server refuses locks it
 * succeeds without one: it is safe for two to sweep, and such a server may need it most. */
tallis_status tl_turn_take(tl_turn *turn, int64_t wait_ms, tallis_error *error);

bool tl_turn_is_lost(const tl_turn *turn);

/* Ends a wait that has begun, from any thread. */
void tl_turn_interrupt(const tl_turn *turn);

/* Does not wait for the server. */
void tl_turn_give_up(tl_turn *turn);

#endif
