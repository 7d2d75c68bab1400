/* Pieces that many kinds share. */
#ifndef TL_ENGINE_KINDS_H
#define TL_ENGINE_KINDS_H

#include "engine/op.h"

/* A `joins` for ops that need nothing in common but their key. */
bool tl_joins_always(const tl_group *group, const tl_op *op);

/* A `commutes` for compounds that only read. */
bool tl_commutes_always(const tl_op *earlier, const tl_op *later);

/* An `encode` for a script that needs only the key. */
void tl_encode_key(const tl_group *group, tl_request *request);

/* A `decode` for a script whose success says it all. */
void tl_decode_nothing(const tl_group *group, tl_unpack *result);

/* A `decode` for a script that gives one integer, which becomes the op's value. */
void tl_decode_int(const tl_group *group, tl_unpack *result);

/* A `notify` for a tallis_done_fn. */
void tl_notify_done(tl_op *op, const tallis_error *error);

/* An op of one plain command that keeps its reply, and its `read` and `release`. An error fails it.
 */
typedef struct tl_reply_op {
    tl_op op;
    tl_reply *reply;
} tl_reply_op;

void tl_read_and_keep(const tl_group *group, tl_reply **replies, size_t count);
void tl_release_reply(tl_op *op);

/* A `notify` for a tallis_int_fn, which gets the op's value. */
void tl_notify_int(tl_op *op, const tallis_error *error);

#endif
