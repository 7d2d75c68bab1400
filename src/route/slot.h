/* Cluster hash slots. */
#ifndef TL_ROUTE_SLOT_H
#define TL_ROUTE_SLOT_H

#include "base/bytes.h"

enum {
    TL_SLOTS = 16384
};

/* The part of the key that is hashed: its hash tag, or else all of it. */
tl_slice tl_slot_hashed_part(tl_slice key);

uint16_t tl_slot_of(tl_slice key);

/* The smallest number whose decimal digits, as a hash tag, give `slot`. Stored keys depend on it.
 */
uint32_t tl_slot_tag(uint16_t slot);

#endif
