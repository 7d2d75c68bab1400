/* Sending. What leaves for a node in one write is a round. */
#ifndef TL_ENGINE_CORE_DISPATCH_H
#define TL_ENGINE_CORE_DISPATCH_H

#include "engine/core/engine.h"

/* Sends the parked batches that can go, and new ones to each node that has room. */
void tl_dispatch(tl_engine *engine);

bool tl_dispatch_has_room(const tl_engine *engine, const tl_node *node);

#endif
