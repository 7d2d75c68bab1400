/* A sweeper: the handle (sweeper.c), and the thread that makes its passes (passes.c). */
#ifndef TL_TTL_SWEEPER_H
#define TL_TTL_SWEEPER_H

#include "base/thread.h"
#include "engine/client.h"
#include "engine/part.h"
#include "features/ttl/sweep/rule.h"
#include "features/ttl/sweep/turn.h"

struct tallis_sweeper {
    tl_part part;
    tallis_client *client;
    tallis_sweep_options options; /* whose `match` is not to be used */
    tl_rule rule;
    tl_turn turn;
    tl_walk_plan plan;
    pthread_t thread;

    pthread_mutex_t mutex;
    pthread_cond_t changed; /* `stopping`, or the state to TALLIS_SWEEP_ENDED */
    bool stopping;
    tallis_sweep_progress progress;
    tallis_error result;
};

/* The thread's function, which takes the sweeper. */
void *tl_sweeper_run(void *context);

#endif
