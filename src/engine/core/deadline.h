/* Failing the ops whose time is up. */
#ifndef TL_ENGINE_CORE_DEADLINE_H
#define TL_ENGINE_CORE_DEADLINE_H

#include "engine/core/engine.h"

/* Fails every op whose deadline is `limit` or earlier, and works out when the next is due. */
void tl_deadline_sweep(tl_engine *engine, tl_time limit);

#endif
