/* The lines of places that engine/order.h describes. An op that has a place only ever waits for
 * compounds that arrived before it, and those that wait for a list have none, so there is no
 * deadlock. */
#ifndef TL_ENGINE_CORE_PLACES_H
#define TL_ENGINE_CORE_PLACES_H

#include "engine/core/engine.h"
#include "engine/order.h"

struct tl_place {
    tl_place_line *line;
    const void *owner; /* an op, or the kind of those that share it */
    size_t keepers;
    tl_queue behind;
    tl_place *before; /* in its line */
    tl_place *after;
    tl_place *prev; /* among all the engine's */
    tl_place *next;
    tl_place *also; /* among those that its owner has reserved */
};

/* Has a new op wait for its caller's long list, and says whether there is one. */
bool tl_places_detain(tl_op *op);

/* Routes an op that is no compound, once the places before it are gone. `parent` may be NULL. Only
 * an op that `is_new`, having just arrived or come from a first step or a list, can be held up on
 * another key than its parent's. */
void tl_places_route(tl_engine *engine, tl_op *op, const tl_op *parent, bool is_new);

/* Gives up all of a compound's places. */
void tl_places_leave(tl_engine *engine, tl_op *op);

#endif
