/* Where a limiter is stored. */
#ifndef TL_LIMIT_KEY_H
#define TL_LIMIT_KEY_H

#include "engine/op.h"

/* Like tl_op_new_at(), for the key of the limiter with this name. */
void *tl_limit_op_new(tallis_client *client, const tl_kind *kind, const char *name, size_t extra,
                      tallis_status *status, tallis_error *error);

#endif
