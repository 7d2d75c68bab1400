/* The order of ops on a key while a compound has yet to reach it. The compound keeps a *place* in
 * the key's line until it finishes, and ops that come later wait behind that. An op only ever waits
 * for compounds that arrived before it, so there is no deadlock. */
#ifndef TL_ENGINE_CORE_PLACES_H
#define TL_ENGINE_CORE_PLACES_H

#include "engine/core/engine.h"

struct tl_place {
    tl_place_line *line;
    const void *company; /* of the compounds that share it */
    size_t keepers;
    tl_queue behind;
    tl_place *prev; /* in its line */
    tl_place *next;
    tl_place *earlier; /* among all the engine's */
    tl_place *later;
};

/* Routes an op that is no compound, once the places before it are gone. `own` is its parent's
 * place, if any. Only an op that `is_new`, having just arrived or come from a first step, looks at
 * other places than that. */
void tl_places_route(tl_engine *engine, tl_op *op, const tl_place *own, bool is_new);

/* For a compound that has finished. */
void tl_places_leave(tl_engine *engine, tl_op *op);

#endif
