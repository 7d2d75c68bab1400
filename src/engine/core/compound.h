/* Ops that are made of other ops. */
#ifndef TL_ENGINE_CORE_COMPOUND_H
#define TL_ENGINE_CORE_COMPOUND_H

#include "engine/core/engine.h"

/* Runs the op's next step, and routes its new children or else finishes it. */
void tl_compound_step(tl_engine *engine, tl_op *op);

#endif
