/* Following Sentinel's announcements. An old primary goes on taking writes for seconds after a
 * manual failover, so nothing on its own connection would tell of the switch. */
#ifndef TL_ROUTE_WATCH_H
#define TL_ROUTE_WATCH_H

#include "route/router.h"

typedef struct tl_watch {
    tl_router *router; /* NULL unless it is running */
    pthread_t thread;
    int stop;
} tl_watch;

/* Starts a thread that refreshes the router's map at each switch. */
tallis_status tl_watch_start(tl_watch *watch, tl_router *router, tallis_error *error);

void tl_watch_stop(tl_watch *watch); /* accepts one that is zeroed */

#endif
