/* The locks as a part of their client. */
#ifndef TL_LOCK_LOCKS_H
#define TL_LOCK_LOCKS_H

#include <tallis/common.h>

/* As tl_part_shared(). A part that holds locks calls this before it is attached itself, so that it
 * closes while its handles are still valid. */
struct tl_locks *tl_locks_of(tallis_client *client, tallis_status *status, tallis_error *error);

#endif
