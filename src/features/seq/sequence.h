/* What a client remembers of each sequence that it has used, until it closes. */
#ifndef TL_SEQ_SEQUENCE_H
#define TL_SEQ_SEQUENCE_H

#include <uthash.h>

#include "features/seq/ledger.h"
#include "features/seq/stock.h"

typedef struct tl_sequence {
    tl_seq_stock stock;
    bool prefetching;          /* under the stock's mutex */
    pthread_cond_t prefetched; /* closing waits for this */

    atomic_size_t raising; /* raises under way, which asynchronous calls may not pass */

    /* The driver's own. */
    bool owes_report; /* only a prefetch has seen that state was lost */
    tl_seq_ledger ledger;
    size_t queued; /* asynchronous calls that found no stock, which later ones may not pass */

    alignas(TL_CACHE_LINE) UT_hash_handle hh;
    tallis_client *client;
    size_t name_size;
    char name[];
} tl_sequence;

/* Finds or makes the sequence, usually without a lock. Returns NULL, with *status set, for a bad
 * name, a NULL or inherited client, or no memory. */
tl_sequence *tl_sequence_named(tallis_client *client, const char *name, tallis_status *status,
                               tallis_error *error);

#endif
