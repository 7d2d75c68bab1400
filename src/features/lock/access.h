/* A read or a write that a stale token cannot make, as an op. */
#ifndef TL_LOCK_ACCESS_H
#define TL_LOCK_ACCESS_H

#include "features/lock/lease.h"

typedef struct tl_lock_value {
    tl_slice bytes;
    bool outlasts_op; /* so it need not be copied */
} tl_lock_value;

/* Its maker sets the token, and the lock unless the token is all that it has. Its callback is a
 * tallis_lock_read_fn, or for a write a tallis_done_fn. */
typedef struct tl_lock_access {
    tl_lock_op base;
    int64_t fence;
    tl_slice next; /* its data is NULL for a read */
    char *found;   /* which the op owns */
    size_t found_size;
} tl_lock_access;

/* `next` is NULL for a read. Fails as tl_op_new() does. */
tl_lock_access *tl_lock_access_new(tallis_client *client, const char *key,
                                   const tl_lock_value *next, tallis_status *status,
                                   tallis_error *error);

#endif
