/* Turning waiting ops into groups and batches. */
#ifndef TL_ENGINE_CORE_GROUPING_H
#define TL_ENGINE_CORE_GROUPING_H

#include "engine/core/engine.h"

struct tl_grouping *tl_grouping_new(void); /* free() it */

/* Moves one round's worth of ops, up to `most`, from the queue into new batches at the end of the
 * engine's list. Gives the first of those, or NULL. */
tl_batch *tl_grouping_build(tl_engine *engine, tl_queue *queue, size_t most);

#endif
