#include "features/event/pool.h"

#include <inttypes.h>
#include <stdlib.h>
#include <uthash.h>
#include <utlist.h>

#include "base/arguments.h"
#include "engine/client.h"
#include "engine/keys.h"
#include "features/event/layout.h"

#define REST (500 * TL_MS)
#define LOG_INTERVAL TL_SECOND

typedef enum counter_state {
    IDLE,
    READY,
    RUNNING,
    RUNNING_STALE, /* its queue has changed since the step began */
    RESTING
} counter_state;

struct tl_pool_counter {
    UT_hash_handle hh;
    tl_pool *pool;
    counter_state state;
    bool reported; /* its present run of failures is in the log */
    tl_pool_counter *prev;
    tl_pool_counter *next;
    size_t key_size;
    char key[];
};

static tl_pool_counter *find(const tl_pool *pool, tl_slice key)
{
    tl_pool_counter *counter = NULL;
    HASH_FIND(hh, pool->counters, key.data, (unsigned)key.size, counter);
    return counter;
}

static tl_pool_counter *add(tl_pool *pool, tl_slice key)
{
    tl_pool_counter *counter = malloc(sizeof *counter + key.size);
    if (!counter)
        return NULL;
    *counter = (tl_pool_counter){.pool = pool, .key_size = key.size};
    memcpy(counter->key, key.data, key.size);
    HASH_ADD_KEYPTR(hh, pool->counters, counter->key, (unsigned)key.size, counter);
    if (counter->hh.tbl)
        return counter;
    free(counter);
    return NULL;
}

/* One fault may fail thousands of counters at once, and the log needs only a sample. */
static bool may_log(tl_pool *pool)
{
    tl_time now = tl_now();
    if (now < pool->quiet_until)
        return false;
    pool->quiet_until = now + LOG_INTERVAL;
    return true;
}

static bool report(tl_pool *pool, const tallis_error *failure)
{
    tl_drains_fail(&pool->drains, failure);
    bool logs = may_log(pool);
    if (logs)
        tl_log(pool->client, TALLIS_LOG_WARNING, "events are left waiting: %s", failure->message);
    return logs;
}

static void report_memory(tl_pool *pool)
{
    report(pool, &(tallis_error){TALLIS_NO_RESOURCES, "out of memory"});
}

static void rest(tl_pool *pool, tl_pool_counter *counter)
{
    if (!pool->resting && !pool->stopping)
        tl_timer_set(pool->client, &pool->timer, tl_now() + REST);
    counter->state = RESTING;
    DL_APPEND(pool->resting, counter);
}

static void mark(tl_pool *pool, tl_pool_counter *counter)
{
    if (counter->state == RESTING)
        DL_DELETE(pool->resting, counter);
    if (counter->state == IDLE || counter->state == RESTING) {
        counter->state = READY;
        DL_APPEND(pool->ready, counter);
    } else if (counter->state == RUNNING) {
        counter->state = RUNNING_STALE;
    }
}

static void finish_step(tl_op *op);

/* Starts what steps there is room for. Every change to the pool ends with this. */
static void proceed_and_unlock(tl_pool *pool)
{
    while (pool->ready && pool->steps < pool->steps_max && !pool->stopping) {
        tl_pool_counter *counter = pool->ready;
        DL_DELETE(pool->ready, counter);
        tl_slice key = {counter->key, counter->key_size};
        tl_event_step *step = tl_event_step_new(pool->client, key, pool->retention);
        if (!step) {
            report_memory(pool);
            rest(pool, counter);
            continue;
        }
        counter->state = RUNNING;
        step->op.context = counter;
        pool->steps++;
        tl_launch(&step->op, finish_step);
    }
    if (pool->steps == 0 && pool->stopping)
        pthread_cond_broadcast(&pool->changed);
    else if (pool->steps == 0)
        tl_drains_advance(&pool->drains, TL_DRAIN_SWEPT);
    pthread_mutex_unlock(&pool->mutex);
}

static void account(tl_pool *pool, tl_pool_counter *counter, const tl_event_step *step)
{
    tallis_error failure;
    pool->totals.applied += step->applied;
    pool->totals.rejected += step->rejected;
    if (tl_op_result(&step->op, &failure) == TALLIS_OK)
        counter->reported = false;
    else if (counter->reported)
        tl_drains_fail(&pool->drains, &failure);
    else
        counter->reported = report(pool, &failure);
    if (step->rejected > 0 && may_log(pool))
        tl_log(pool->client, TALLIS_LOG_WARNING,
               "'%.*s': set aside %" PRIu64 " malformed or overflowing event%s",
               TL_SHOW_NAME(step->op.key), step->rejected, step->rejected == 1 ? "" : "s");
}

/* A skipped counter goes first, so that busy ones cannot starve it. */
static void reschedule(tl_pool *pool, tl_pool_counter *counter, const tl_event_step *step)
{
    bool failed = step->op.status != TALLIS_OK;
    bool stale = counter->state == RUNNING_STALE;
    counter->state = IDLE;
    if (!failed && step->progress == TL_EVENT_SKIPPED) {
        counter->state = READY;
        DL_PREPEND(pool->ready, counter);
    } else if (!failed && (stale || step->progress == TL_EVENT_MORE)) {
        mark(pool, counter);
    } else if (failed || step->progress == TL_EVENT_COOLING) {
        rest(pool, counter);
    } else if (pool->serves_all) {
        HASH_DELETE(hh, pool->counters, counter);
        free(counter);
    }
}

static void finish_step(tl_op *op)
{
    tl_pool_counter *counter = op->context;
    tl_pool *pool = counter->pool;
    pthread_mutex_lock(&pool->mutex);
    pool->steps--;
    account(pool, counter, (tl_event_step *)op);
    reschedule(pool, counter, (tl_event_step *)op);
    tl_op_free(op);
    proceed_and_unlock(pool);
}

static void end_rest(void *context)
{
    tl_pool *pool = context;
    pthread_mutex_lock(&pool->mutex);
    while (pool->resting)
        mark(pool, pool->resting);
    proceed_and_unlock(pool);
}

void tl_pool_notice(tl_pool *pool, tl_slice queue)
{
    tl_buffer key = {0};
    bool is_queue = tl_event_counter_of(&key, pool->client, queue);
    pthread_mutex_lock(&pool->mutex);
    tl_pool_counter *counter = is_queue ? find(pool, tl_buffer_slice(&key)) : NULL;
    if (is_queue && !counter && pool->serves_all) {
        counter = add(pool, tl_buffer_slice(&key));
        key.failed = !counter;
    }
    if (counter)
        mark(pool, counter);
    if (key.failed)
        report_memory(pool);
    proceed_and_unlock(pool);
    tl_buffer_free(&key);
}

void tl_pool_notice_named(tl_pool *pool)
{
    pthread_mutex_lock(&pool->mutex);
    for (tl_pool_counter *counter = pool->counters; counter; counter = counter->hh.next)
        mark(pool, counter);
    proceed_and_unlock(pool);
}

void tl_pool_sweep_begin(tl_pool *pool)
{
    pthread_mutex_lock(&pool->mutex);
    tl_drains_advance(&pool->drains, TL_DRAIN_NEW);
    pthread_mutex_unlock(&pool->mutex);
}

void tl_pool_sweep_end(tl_pool *pool, const tallis_error *failure)
{
    pthread_mutex_lock(&pool->mutex);
    if (failure)
        report(pool, failure);
    tl_drains_advance(&pool->drains, TL_DRAIN_SWEEPING);
    proceed_and_unlock(pool);
}

void tl_pool_add_drain(tl_pool *pool, tl_drain *drain, int bell)
{
    pthread_mutex_lock(&pool->mutex);
    LL_PREPEND(pool->drains, drain);
    pool->blocked += drain->over != NULL;
    pool->sweep_wanted = true;
    tl_bell_ring(bell);
    pthread_mutex_unlock(&pool->mutex);
}

tallis_status tl_pool_await(tl_pool *pool, tl_drain *drain, tl_time deadline, tallis_error *error)
{
    pthread_mutex_lock(&pool->mutex);
    while (drain->stage != TL_DRAIN_OVER && tl_cond_wait(&pool->changed, &pool->mutex, deadline))
        continue;
    if (drain->stage != TL_DRAIN_OVER) {
        LL_DELETE(pool->drains, drain);
        tl_error_set(&drain->failure, TALLIS_TIMED_OUT, "the workers have not finished yet");
    }
    pool->blocked--;
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->mutex);
    return drain->failure.status == TALLIS_OK ? TALLIS_OK : tl_fail_as(error, &drain->failure);
}

static tallis_status add_named(tl_pool *pool, const char *name, tallis_error *error)
{
    tl_slice checked;
    tallis_status status = tl_name_check(name, &checked, error);
    if (status != TALLIS_OK)
        return status;
    tl_buffer key = {0};
    tl_key_named(&key, pool->client, checked);
    if (key.failed || !(find(pool, tl_buffer_slice(&key)) || add(pool, tl_buffer_slice(&key))))
        status = tl_fail_memory(error);
    tl_buffer_free(&key);
    return status;
}

tallis_status tl_pool_init(tl_pool *pool, tallis_client *client, const char *const *names,
                           size_t count, tallis_error *error)
{
    *pool = (tl_pool){
        .client = client,
        .serves_all = count == 0,
        .named_count = count,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .timer = {.fire = end_rest, .context = pool},
    };
    tallis_status status = TALLIS_OK;
    for (size_t i = 0; i < count && status == TALLIS_OK; i++)
        status = add_named(pool, names[i], error);
    return status;
}

void tl_pool_destroy(tl_pool *pool)
{
    pthread_mutex_lock(&pool->mutex);
    pool->stopping = true;
    tl_drains_fail(&pool->drains, &(tallis_error){TALLIS_CANCELLED, "the workers were stopped"});
    while (pool->steps > 0 || pool->blocked > 0)
        pthread_cond_wait(&pool->changed, &pool->mutex);
    pthread_mutex_unlock(&pool->mutex);
    tl_timer_cancel(pool->client, &pool->timer);

    tl_pool_counter *counter = pool->counters;
    HASH_CLEAR(hh, pool->counters);
    while (counter) {
        tl_pool_counter *next = counter->hh.next;
        free(counter);
        counter = next;
    }
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->mutex);
}
