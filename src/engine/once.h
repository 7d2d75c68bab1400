/* Once keys. The server records a keyed op's result in the step that applies it, and gives a repeat
 * that result without running it (lua/once.lua). The op's own script knows nothing of this.
 *
 * A keyed op has a kind with TL_TAKES_ONCE. It is alone in its group, and its batch has only keyed
 * ops. Repeats are dropped from the batch together with their keys, so its argument and its result
 * must not depend on the groups beside it. A result is not recorded if it is an error, false, or an
 * array that starts with false: use those when the write could not even be considered.
 */
#ifndef TL_ENGINE_ONCE_H
#define TL_ENGINE_ONCE_H

#include <tallis/once.h>

#include "engine/op.h"

/* Gives the op a caller's once key, unless `given` is NULL. `call` names the type of call, and is
 * stored as part of the fingerprint by which a repeat is known. */
tallis_status tl_once_attach(tl_op *op, const tallis_once *given, const char *call,
                             tallis_error *error);

/* Each adds an argument to that fingerprint, or does nothing for an op with no once key. */
void tl_once_cover_int(tl_op *op, int64_t argument);
void tl_once_cover_bytes(tl_op *op, tl_slice argument);

/* Moves a compound's once key, if it has one, to the child that makes the write. */
void tl_once_pass(tl_op *parent, tl_op *child);

/* What to add to the message of an op whose outcome is unknown. */
const char *tl_once_advice(const tl_op *op);

/* For the engine's other files. */

/* Whether an op may join a batch's groups. Either all have once keys or none has. Those of one
 * batch last equally long, and none repeats another. */
bool tl_once_fits(const tl_group *groups, size_t count, const tl_op *op);

/* Has the kind encode a batch's keyed groups, and adds what lua/once.lua needs. */
void tl_once_encode(const tl_group *groups, size_t count, tl_request *request);

/* Replaces a repeat's result with the recorded one. Returns false if it failed the op instead. */
bool tl_once_decode(tl_op *op, tl_unpack *result);

#endif
