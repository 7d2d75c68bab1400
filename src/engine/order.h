/* Keeping the order of ops on a key that a compound reaches only in a later step.
 *
 * In its first step the compound takes a *place* in the key's line. Ops that come to the key after
 * it wait until it has finished, or has called tl_op_leave_places(). A blocked caller can make no
 * later call, so its op takes a place only behind others. Without memory each of these fails the
 * op.
 */
#ifndef TL_ENGINE_ORDER_H
#define TL_ENGINE_ORDER_H

#include "engine/op.h"

/* For the op's own key, where its children wait their turn. With the second, ops of one kind that
 * come in a row run together, so they must commute. Both return false if they fail. */
bool tl_op_keep_place(tl_op *op);
bool tl_op_share_place(tl_op *op);

/* For any key. It may spawn an idle child, so that the next step comes in its turn. The second puts
 * the prefix before a name. */
void tl_op_reserve(tl_op *op, tl_slice key);
void tl_op_reserve_named(tl_op *op, tl_slice name);

/* After those, whether it did. */
static inline bool tl_op_is_held(const tl_op *op)
{
    return op->children != NULL;
}

/* From the step whose children are the last to need their order kept. */
static inline void tl_op_leave_places(tl_op *op)
{
    op->leaving = true;
}

/* How many of the `left` items of a list this step is to spawn: none if the op fails, or after its
 * last slice. A list may have too many keys for a place on each, so until its last slice it holds
 * up all of its own thread's later calls, and no other's. */
size_t tl_op_slice(tl_op *op, size_t left, size_t most);

/* Whether a place is kept on any key at all. */
bool tl_op_may_be_held(const tl_op *op);

/* A child that only waits its turn on its key. */
extern const tl_kind tl_idle_kind;

#endif
