/* Sending. What leaves for a node in one write is a round. */
#ifndef TL_ENGINE_CORE_DISPATCH_H
#define TL_ENGINE_CORE_DISPATCH_H

#include "engine/core/engine.h"

/* More ops than this go in halves, so that the server has one while we have the other. */
enum {
    TL_BULK = 128
};

/* Sends the parked batches that can go, and new ones to each node that has room. */
void tl_dispatch(tl_engine *engine);

bool tl_dispatch_has_room(const tl_engine *engine, const tl_node *node);

#endif
