/* Listing the queues that exist. */
#ifndef TL_EVENT_SCAN_H
#define TL_EVENT_SCAN_H

#include "features/event/pool.h"

/* Tells the pool of each queue on a primary whose name starts with `stem`. Blocks, unless the bell
 * `cancel` is rung. */
tallis_status tl_event_scan(tl_pool *pool, const tl_address *primary, tl_slice stem, int cancel,
                            tallis_error *error);

#endif
