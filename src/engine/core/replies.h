/* Receiving: matching replies to what was sent, and deciding what each means for its batch. */
#ifndef TL_ENGINE_CORE_REPLIES_H
#define TL_ENGINE_CORE_REPLIES_H

#include "engine/core/engine.h"

/* Reads what the node's socket has. */
void tl_replies_receive(tl_engine *engine, tl_node *node);

#endif
