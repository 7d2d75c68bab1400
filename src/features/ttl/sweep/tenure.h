/* Whether a server's idle times can be believed.
 *
 * A key looks idler than it is if it was read where this server did not see it: on the primary that
 * it replaced, or before a restart and after the last snapshot. So an idle time proves no more than
 * the server's *tenure*, the time for which it has been running as a primary.
 */
#ifndef TL_TTL_TENURE_H
#define TL_TTL_TENURE_H

#include "features/ttl/walk/walk.h"

/* Says whether the server has seen every use of its keys in the last `span_ms`. Gives
 * TALLIS_UNSAFE_SERVER if it keeps no idle times. */
tallis_status tl_tenure_check(const tallis_client *client, tl_venue *venue, int64_t span_ms,
                              bool *enough, tallis_error *error);

#endif
