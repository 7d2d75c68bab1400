/* A thread that finds a pool its work. It keeps a lookout on each primary, and sweeps over all
 * queues whenever something may have been missed. */
#ifndef TL_EVENT_SCOUT_H
#define TL_EVENT_SCOUT_H

#include "features/event/lookout.h"
#include "route/router.h"

typedef struct tl_scout {
    tl_lookout_post post;
    tl_router *router;
    int stop; /* a bell */
    bool started;
    pthread_t thread;

    /* The thread's own. */
    tl_lookout *lookouts;
    tl_time surveyed_at;
    tl_time swept_at;
    tl_time sweep_cost;
    bool sweep_failed;
} tl_scout;

/* The names are the pool's. The client must have reached a server, so that it has a map. */
tallis_status tl_scout_start(tl_scout *scout, tl_pool *pool, const char *const *names, size_t count,
                             tallis_error *error);

void tl_scout_stop(tl_scout *scout);

#endif
