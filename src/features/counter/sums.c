#include "features/counter/sums.h"

#include <sched.h>

void tl_sums_init(tl_sums *sums)
{
    for (size_t i = 0; i < TL_COUNT(sums->shards); i++)
        sums->shards[i] = (struct tl_sums_shard){.mutex = PTHREAD_MUTEX_INITIALIZER};
}

void tl_sums_destroy(tl_sums *sums)
{
    for (size_t i = 0; i < TL_COUNT(sums->shards); i++)
        pthread_mutex_destroy(&sums->shards[i].mutex);
}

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

static struct tl_sums_shard *lock_shard(tl_sums *sums)
{
    struct tl_sums_shard *shard = &sums->shards[(size_t)sched_getcpu() % TL_COUNT(sums->shards)];
    pthread_mutex_lock(&shard->mutex);
    return shard;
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
    pthread_mutex_unlock(&shard->mutex);
    return added;
}

/* A name may be in a table twice, as when its first sum is full. Both are written. */
bool tl_sums_insert(tl_sums *sums, tl_sum *sum)
{
    unsigned hash = tl_slice_hash((tl_slice){sum->name, sum->size});
    struct tl_sums_shard *shard = lock_shard(sums);
    HASH_ADD_KEYPTR_BYHASHVALUE(hh, shard->table, sum->name, (unsigned)sum->size, hash, sum);
    bool inserted = sum->hh.tbl != NULL;
    pthread_mutex_unlock(&shard->mutex);
    return inserted;
}

tl_sum *tl_sums_take(tl_sums *sums)
{
    tl_sum *first = NULL;
    tl_sum **end = &first;
    for (size_t i = 0; i < TL_COUNT(sums->shards); i++) {
        pthread_mutex_lock(&sums->shards[i].mutex);
        tl_sum *table = sums->shards[i].table;
        sums->shards[i].table = NULL;
        pthread_mutex_unlock(&sums->shards[i].mutex);
        for (tl_sum *sum = table; sum; sum = sum->hh.next) {
            *end = sum;
            end = &sum->next;
        }
        HASH_CLEAR(hh, table);
    }
    *end = NULL;
    return first;
}
