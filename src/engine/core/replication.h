/* Whether a node's writes wait for a replica, and the waiting itself.
 *
 * One WAIT ends each round that has such writes. If it times out they are sent again, which finds
 * their receipts. A replica that has gone may have been promoted, so writes go on without one only
 * after a grace period, and after a fresh look has shown that the node is still the primary.
 *
 * Under Sentinel writes wait for every live replica. Sentinel promotes one while the others still
 * follow the old primary, so the word of those others proves nothing.
 */
#ifndef TL_ENGINE_CORE_REPLICATION_H
#define TL_ENGINE_CORE_REPLICATION_H

#include "engine/core/engine.h"

static inline bool tl_replication_applies(const tl_node *node, const tl_batch *batch)
{
    return node->required > 0 && batch->kind->flags & TL_REPLICATED;
}

/* Judges the facts of a new connection. */
void tl_replication_connected(tl_engine *engine, tl_node *node);

/* Judges the second connection that the node's errand has made. */
void tl_replication_revisited(tl_engine *engine, tl_node *node);

/* Asks for the node's facts again, if that is due. */
void tl_replication_inspect(tl_engine *engine, tl_node *node);

/* How long a WAIT may rightly keep the node silent. */
tl_time tl_replication_delay(const tl_engine *engine, const tl_node *node);

/* Writes the WAIT that ends a round. */
void tl_replication_ask(tl_engine *engine, tl_node *node);

/* These two take the replies. They return false if the node is no longer a primary. */
bool tl_replication_inspected(tl_engine *engine, tl_node *node, tl_reply *const *replies,
                              tl_time asked_at);
bool tl_replication_answered(tl_engine *engine, tl_node *node, const tl_reply *reply);

/* Keeps a batch that has run, and its reply, until a replica has it. */
void tl_replication_hold(tl_engine *engine, tl_node *node, tl_batch *batch, tl_reply **reply);

/* Makes a missing confirmation the cause that ops give when they time out. */
void tl_replication_note_trouble(tl_node *node);

/* Finishes the batches that are held, or parks them if they were not confirmed. */
void tl_replication_settle(tl_engine *engine, tl_node *node, bool confirmed);

#endif
