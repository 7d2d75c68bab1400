/* The numbers that a client has reserved from one sequence and not yet issued. They leave in
 * increasing order, through a *tray* that threads share without a lock. It holds half a block at
 * most, so that refilling it is the moment to see whether the rest is running low. */
#ifndef TL_SEQ_STOCK_H
#define TL_SEQ_STOCK_H

#include "base/buffer.h"
#include "base/thread.h"

typedef struct tl_seq_stock {
    alignas(TL_CACHE_LINE) _Atomic int64_t issued; /* the tray has the numbers above this */
    _Atomic int64_t end;                           /* up to this; neither ever falls */

    alignas(TL_CACHE_LINE) pthread_mutex_t mutex; /* for the rest, and for any change to `end` */
    tl_buffer runs;                               /* behind the tray, lowest first */
    int64_t behind;                               /* how many numbers they have */
} tl_seq_stock;

void tl_seq_stock_init(tl_seq_stock *stock);
void tl_seq_stock_destroy(tl_seq_stock *stock);

/* Takes a number from the tray, if it has one. */
static inline bool tl_seq_stock_try(tl_seq_stock *stock, int64_t *number)
{
    int64_t issued = stock->issued;
    while (issued < stock->end) {
        if (atomic_compare_exchange_weak(&stock->issued, &issued, issued + 1)) {
            *number = issued + 1;
            return true;
        }
    }
    return false;
}

/* The rest need the mutex. */

/* Takes the lowest number, if there is one, and refills the tray if that is empty. */
bool tl_seq_stock_take(tl_seq_stock *stock, int64_t block, int64_t *number);

/* The same without refilling, so that no other thread gets what is behind the tray. */
bool tl_seq_stock_take_one(tl_seq_stock *stock, int64_t *number);

/* Whether another block is due, if `expected` numbers are already on their way. */
bool tl_seq_stock_is_low(const tl_seq_stock *stock, int64_t block, int64_t expected);

/* Adds the numbers above `before` up to `after`, which are above all that it has ever had. Returns
 * false if there is no memory. */
bool tl_seq_stock_add(tl_seq_stock *stock, int64_t before, int64_t after);

/* Gives up all of its numbers. This one takes the mutex itself. */
void tl_seq_stock_discard(tl_seq_stock *stock);

#endif
