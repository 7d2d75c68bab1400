/* Issuing numbers from reserved blocks, and reserving the next block before it is needed. */
#ifndef TL_SEQ_BLOCKS_H
#define TL_SEQ_BLOCKS_H

#include "features/seq/sequence.h"

/* Takes a number without waiting for the server, if one is in stock. */
bool tl_seq_blocks_take(tl_sequence *sequence, int64_t block, int64_t *number);

/* Calls back with a number from stock, or from the server if there is none. */
tallis_status tl_seq_blocks_submit(tl_sequence *sequence, int64_t block, tallis_int_fn *callback,
                                   void *context, tallis_error *error);

#endif
