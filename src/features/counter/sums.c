#include "features/counter/sums.h"

#include <sched.h>

/* uthash lets chains reach 10 before it adds buckets, and walking them doubles the cost of an add.
 */
#undef HASH_BKT_CAPACITY_THRESH
#define HASH_BKT_CAPACITY_THRESH 4U

#define TAKE_PAUSE (20 * TL_US)

tl_sum *tl_sum_new(tl_slice name, int64_t amount)
{
    tl_sum *sum = malloc(sizeof *sum + name.size + 1);
    if (!sum)
        return NULL;
    *sum = (tl_sum){.amount = amount, .size = name.size};
    memcpy(sum->name, name.data, name.size);
    sum->name[name.size] = '\0';
    return sum;
}

static bool try_lock(struct tl_sums_shard *shard)
{
    return !atomic_exchange_explicit(&shard->locked, true, memory_order_acquire);
}

static void unlock(struct tl_sums_shard *shard)
{
    atomic_store_explicit(&shard->locked, false, memory_order_release);
}

/* Any table will do, so an adder never waits for one, and a flag can stand in for a mutex. */
static inline struct tl_sums_shard *lock_shard(tl_sums *sums)
{
    size_t first = (size_t)sched_getcpu();
    for (size_t tried = 0;; tried++) {
        struct tl_sums_shard *shard = &sums->shards[(first + tried) % TL_COUNT(sums->shards)];
        if (try_lock(shard))
            return shard;
        if (tried >= TL_COUNT(sums->shards))
            sched_yield();
    }
}

bool tl_sums_add(tl_sums *sums, tl_slice name, int64_t amount)
{
    unsigned hash = tl_slice_hash(name);
    struct tl_sums_shard *shard = lock_shard(sums);
    tl_sum *sum = NULL;
    HASH_FIND_BYHASHVALUE(hh, shard->table, name.data, name.size, hash, sum);
    int64_t total = 0;
    bool added = sum && !__builtin_add_overflow(sum->amount, amount, &total);
    if (added)
        sum->amount = total;
    unlock(shard);
    return added;
}

/* A name may be in a table twice, as when its first sum is full. Both are written. */
bool tl_sums_insert(tl_sums *sums, tl_sum *sum)
{
    unsigned hash = tl_slice_hash((tl_slice){sum->name, sum->size});
    struct tl_sums_shard *shard = lock_shard(sums);
    HASH_ADD_KEYPTR_BYHASHVALUE(hh, shard->table, sum->name, (unsigned)sum->size, hash, sum);
    bool inserted = sum->hh.tbl != NULL;
    unlock(shard);
    return inserted;
}

tl_sum *tl_sums_take(tl_sums *sums)
{
    tl_sum *first = NULL;
    tl_sum **end = &first;
    for (size_t i = 0; i < TL_COUNT(sums->shards); i++) {
        while (!try_lock(&sums->shards[i]))
            tl_bell_wait(-1, tl_now() + TAKE_PAUSE);
        tl_sum *table = sums->shards[i].table;
        sums->shards[i].table = NULL;
        unlock(&sums->shards[i]);
        for (tl_sum *sum = table; sum; sum = sum->hh.next) {
            *end = sum;
            end = &sum->next;
        }
        HASH_CLEAR(hh, table);
    }
    *end = NULL;
    return first;
}
