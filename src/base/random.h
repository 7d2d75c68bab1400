/* Randomness from the system's secure generator. */
#ifndef TL_BASE_RANDOM_H
#define TL_BASE_RANDOM_H

#include <stddef.h>

#include "base/clock.h"

void tl_random_fill(void *data, size_t size);

/* Uniform from 0 to limit - 1. `limit` is positive. */
uint64_t tl_random_below(uint64_t limit);

/* How long to pause after `failures` failures in a row: not at all after the first, and then for a
 * span that doubles from `first` to `longest`, less a random part of up to half. */
tl_time tl_backoff(unsigned failures, tl_time first, tl_time longest);

#endif
