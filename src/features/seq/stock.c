#include "features/seq/stock.h"

typedef struct run {
    int64_t before; /* its numbers are above this */
    int64_t last;
} run;

static run *runs_of(const tl_seq_stock *stock)
{
    return (run *)(void *)stock->runs.data;
}

static int64_t half_of(int64_t block)
{
    return (block + 1) / 2;
}

void tl_seq_stock_init(tl_seq_stock *stock)
{
    *stock =
        (tl_seq_stock){.issued = INT64_MIN, .end = INT64_MIN, .mutex = PTHREAD_MUTEX_INITIALIZER};
}

void tl_seq_stock_destroy(tl_seq_stock *stock)
{
    tl_buffer_free(&stock->runs);
    pthread_mutex_destroy(&stock->mutex);
}

/* Takes the lowest number. If the tray is empty, up to `count` - 1 more move into it. */
static bool take(tl_seq_stock *stock, int64_t count, int64_t *number)
{
    if (tl_seq_stock_try(stock, number))
        return true;
    if (stock->behind == 0)
        return false;
    run *lowest = runs_of(stock);
    count = TL_MIN(count, lowest->last - lowest->before);
    *number = lowest->before + 1;
    lowest->before += count;
    stock->behind -= count;

    /* In this order, no thread sees the gap between two runs as part of the tray. */
    stock->issued = *number;
    stock->end = lowest->before;

    if (lowest->before == lowest->last) {
        stock->runs.size -= sizeof(run);
        memmove(lowest, lowest + 1, stock->runs.size);
    }
    return true;
}

bool tl_seq_stock_take(tl_seq_stock *stock, int64_t block, int64_t *number)
{
    return take(stock, half_of(block), number);
}

bool tl_seq_stock_take_one(tl_seq_stock *stock, int64_t *number)
{
    return take(stock, 1, number);
}

bool tl_seq_stock_is_low(const tl_seq_stock *stock, int64_t block, int64_t expected)
{
    return stock->behind + expected < half_of(block);
}

bool tl_seq_stock_add(tl_seq_stock *stock, int64_t before, int64_t after)
{
    run *highest = stock->behind > 0 ? runs_of(stock) + stock->runs.size / sizeof(run) - 1 : NULL;
    stock->runs.failed = false;
    if (highest && highest->last == before)
        highest->last = after;
    else if (after > before)
        tl_buffer_append(&stock->runs, &(run){before, after}, sizeof(run));
    if (!stock->runs.failed)
        stock->behind += after - before;
    return !stock->runs.failed;
}

void tl_seq_stock_discard(tl_seq_stock *stock)
{
    pthread_mutex_lock(&stock->mutex);
    stock->issued = stock->end;
    stock->runs.size = 0;
    stock->behind = 0;
    pthread_mutex_unlock(&stock->mutex);
}
