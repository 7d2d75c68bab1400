/* Workers: a consumer whose sources are counters, and whose step applies some of their events. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/arguments.h"
#include "engine/expiring.h"
#include "features/counter/watch.h"
#include "features/event/event.h"
#include "runtime/client.h"
#include "runtime/consumer.h"
#include "runtime/keys.h"
#include "scripts.h"

enum {
    DEFAULT_WORKERS = 4,
    DEFAULT_HISTORY = 1000,
    DEFAULT_HISTORY_MS = 7 * 24 * 60 * 60 * 1000,
    STEPS_PER_WORKER = 64,
    STEP_WEIGHT = 1024 / STEPS_PER_WORKER /* so one worker's steps make one batch */
};

#define COOLING_TIME (500 * TL_MS)

struct tallis_event_workers {
    tl_consumer consumer;
    tallis_event_workers_options options;
    tallis_event_totals totals;

    /* Of an asynchronous start, and later of an asynchronous stop. */
    tallis_event_workers_fn *on_start;
    tallis_event_totals_fn *on_stop;
    void *context;
};

/* One step. */

/* The numbers are those of event_apply.lua. */
typedef enum progress {
    DRAINED,
    MORE,    /* some events are left */
    SKIPPED, /* others in the batch used up its time */
    COOLING  /* drained, but it is too soon to delete the empty queue */
} progress;

typedef struct step_op {
    tl_op op;
    const tallis_event_workers_options *options;
    progress progress;
    uint64_t applied;
    uint64_t rejected;
} step_op;

static void encode(const tl_group *group, tl_request *request)
{
    const step_op *step = (const step_op *)group->first;
    bool may_evict = tl_request_may_evict(request) &&
                     !tl_client_settings(tl_op_client(&step->op))->allows_eviction;
    if (may_evict && request->keys == 0)
        tl_clean_up_soon(&step->op);
    tl_counter_watch(request, group->first);
    tl_event_declare(request, &step->op, TL_EVENT_COUNTER, TL_EVENT_REJECTIONS);
    tl_schedule_declare(request, &step->op);
    tl_pack_array(&request->args, 3);
    tl_pack_int(&request->args, step->options->history);
    tl_pack_decimal(&request->args, step->options->history_ms);
    tl_pack_bool(&request->args, may_evict);
}

static void decode(const tl_group *group, tl_unpack *result)
{
    step_op *step = (step_op *)group->first;
    if (tl_counter_fail_if_lost(group, result))
        return;
    tl_unpack_array(result);
    step->progress = (progress)tl_unpack_int(result);
    step->applied = (uint64_t)tl_unpack_int(result);
    step->rejected = (uint64_t)tl_unpack_int(result);
}

/* A step that ran twice would apply no event twice. It has a receipt so that the workers' totals
 * are exact, and is replicated so that a drain ends only when a replica has the result. */
static const tl_kind step_kind = {
    .size = sizeof(step_op),
    .feature = TL_FEATURE_EVENT,
    .flags = TL_ONCE | TL_REPLICATED | TL_KEEPS_PERSISTENT,
    .script = &tl_script_event_apply,
    .encode = encode,
    .decode = decode,
};

static tl_op *new_step(tl_consumer *consumer, tl_slice counter)
{
    tallis_status status;
    step_op *step = tl_op_new_at(consumer->handle.client, &step_kind, counter, 0, &status, NULL);
    if (step) {
        step->options = &((tallis_event_workers *)consumer)->options;
        step->op.weight = STEP_WEIGHT;
    }
    return (tl_op *)step;
}

static tl_step_outcome judge_step(tl_consumer *consumer, const tl_op *op)
{
    tallis_event_totals *totals = &((tallis_event_workers *)consumer)->totals;
    const step_op *step = (const step_op *)op;
    totals->applied += step->applied;
    totals->rejected += step->rejected;
    if (step->rejected > 0 && tl_consumer_may_log(consumer))
        tl_log(consumer->handle.client, TALLIS_LOG_WARNING,
               "'%.*s': set aside %" PRIu64 " malformed or overflowing event%s",
               TL_SHOW_NAME(op->key), step->rejected, step->rejected == 1 ? "" : "s");
    return (tl_step_outcome){.did_work = step->applied > 0,
                             .has_more = step->progress == MORE,
                             .was_skipped = step->progress == SKIPPED,
                             .due = step->progress == COOLING ? tl_now() + COOLING_TIME : 0};
}

/* Stopping. */

static void on_stopped(tl_consumer *consumer)
{
    tl_client_signal(consumer->handle.client);
    if (((tallis_event_workers *)consumer)->on_stop)
        tl_handle_notify(&consumer->handle);
}

static bool deliver_totals(tl_handle *handle)
{
    tallis_event_workers *workers = (tallis_event_workers *)handle;
    tallis_event_totals_fn *callback = workers->on_stop;
    workers->on_stop = NULL;
    if (callback)
        callback(workers->context, NULL, &workers->totals);
    return callback != NULL;
}

static void stop(tl_handle *handle)
{
    tl_consumer_stop((tl_consumer *)handle);
}

static void destroy(tl_handle *handle)
{
    tl_consumer_destroy((tl_consumer *)handle);
}

void tallis_event_workers_stop(tallis_event_workers *workers, tallis_event_totals *totals)
{
    if (!tl_handle_lock_to_free((tl_handle *)workers))
        return;
    tallis_client *client = workers->consumer.handle.client;
    tl_consumer_stop(&workers->consumer);
    while (workers->consumer.steps > 0)
        tl_client_await(client, TL_NEVER);
    if (totals)
        tl_sized_write(totals, &workers->totals, sizeof workers->totals);
    tl_handle_free(&workers->consumer.handle);
    tl_client_unlock(client);
}

tallis_status tallis_event_workers_stop_async(tallis_event_workers *workers,
                                              tallis_event_totals_fn *callback, void *context,
                                              tallis_error *error)
{
    tallis_status status = tl_handle_lock((tl_handle *)workers, error);
    if (status != TALLIS_OK) {
        tallis_event_workers_stop(workers, NULL);
        return status;
    }
    tl_consumer *consumer = &workers->consumer;
    tallis_client *client = consumer->handle.client;
    tl_consumer_stop(consumer);
    workers->on_stop = callback;
    workers->context = context;
    if (consumer->steps == 0)
        on_stopped(consumer);
    tl_handle_free(&consumer->handle);
    tl_client_unlock(client);
    return TALLIS_OK;
}

/* Starting. */

static tallis_status read_options(tallis_event_workers_options *given,
                                  const tallis_event_workers_options *options, tallis_error *error)
{
    tallis_status status = tl_options_read(given, sizeof *given, options, error);
    if (status != TALLIS_OK)
        return status;
    if (given->workers < 0 || given->workers > TALLIS_EVENT_WORKERS_MAX)
        return tl_fail(error, TALLIS_INVALID, "workers must be from 1 to %d",
                       TALLIS_EVENT_WORKERS_MAX);
    if (given->history < 0 || given->history > TALLIS_EVENT_HISTORY_MAX)
        return tl_fail(error, TALLIS_INVALID, "history must be from 1 to %d events",
                       TALLIS_EVENT_HISTORY_MAX);
    given->workers = given->workers ? given->workers : DEFAULT_WORKERS;
    given->history = given->history ? given->history : DEFAULT_HISTORY;
    given->history_ms = given->history_ms ? given->history_ms : DEFAULT_HISTORY_MS;
    return tl_duration_check(given->history_ms, "history_ms", error);
}

/* The server reports changes to all keys that start with the consumer's stem. This makes the stem
 * the longest prefix that all the keys given so far share, so that few other queues match it. */
static void fit_stem_to(tl_consumer *consumer, tl_event_role role, tl_slice counter)
{
    tl_buffer *stem = &consumer->stem;
    tl_buffer watched = {0};
    tl_event_key(&watched, consumer->handle.client, role, counter);
    if (stem->size == 0)
        tl_buffer_put(stem, tl_buffer_slice(&watched));
    size_t shared = 0;
    while (shared < TL_MIN(stem->size, watched.size) && stem->data[shared] == watched.data[shared])
        shared++;
    stem->size = shared;
    stem->failed |= watched.failed;
    tl_buffer_free(&watched);
}

static tallis_status add_counter(tl_consumer *consumer, const char *name, tallis_error *error)
{
    tl_slice checked;
    tallis_status status = tl_name_check(name, &checked, error);
    if (status != TALLIS_OK)
        return status;
    tl_buffer key = {0};
    tl_key_named(&key, consumer->handle.client, checked);
    fit_stem_to(consumer, TL_EVENT_STREAM, tl_buffer_slice(&key));
    fit_stem_to(consumer, TL_EVENT_HEAD, tl_buffer_slice(&key));
    if (key.failed || !tl_consumer_add(consumer, tl_buffer_slice(&key)))
        status = tl_fail_memory(error);
    tl_buffer_free(&key);
    return status;
}

/* Frees workers that have not started. */
static void discard(tallis_event_workers *workers)
{
    tl_consumer_destroy(&workers->consumer);
    free(workers);
}

/* With NULL for `names`, the workers serve every counter. */
static tallis_event_workers *prepare(tallis_client *client, const char *const *names, size_t count,
                                     const tallis_event_workers_options *options,
                                     tallis_status *status, tallis_error *error)
{
    *status = names && count == 0 ? tl_fail(error, TALLIS_INVALID, "the list of names is empty")
                                  : tl_client_check(client, error);
    if (*status != TALLIS_OK)
        return NULL;
    tallis_event_workers *workers = calloc(1, sizeof *workers);
    if (!workers) {
        *status = tl_fail_memory(error);
        return NULL;
    }
    tl_consumer *consumer = &workers->consumer;
    *status = read_options(&workers->options, options, error);
    consumer->handle.client = client;
    consumer->steps_max = (size_t)workers->options.workers * STEPS_PER_WORKER;
    workers->totals.size = sizeof workers->totals;
    for (size_t i = 0; names && i < count && *status == TALLIS_OK; i++)
        *status = add_counter(consumer, names[i], error);
    if (!names)
        tl_event_queue_stem(&consumer->stem, client);
    if (*status == TALLIS_OK && consumer->stem.failed)
        *status = tl_fail_memory(error);
    if (*status == TALLIS_OK)
        return workers;
    discard(workers);
    return NULL;
}

/* A start first reads one counter, so that a server that is unfit or out of reach fails the start
 * rather than every step from then on. */
static const char *counter_to_probe(const char *const *names)
{
    return names ? names[0] : TL_OWN_KEYS "events";
}

/* Starts or discards the workers. `probe` is the failure of that read, or NULL. A fault of that one
 * counter does not fail the start, since the others can still be served. */
static tallis_status launch(tallis_event_workers *workers, const tallis_error *probe,
                            tallis_error *error)
{
    static const tl_consumer_type type = {
        .handle = {.deliver = deliver_totals, .stop = stop, .destroy = destroy},
        .work = "events",
        .step = new_step,
        .judge = judge_step,
        .source_of = tl_event_counter_of,
        .stopped = on_stopped,
    };
    tallis_client *client = workers->consumer.handle.client;
    tl_client_lock(client);
    tallis_status status =
        probe && probe->status != TALLIS_WRONG_TYPE && probe->status != TALLIS_LOST
            ? tl_fail_as(error, probe)
            : tl_consumer_start(&workers->consumer, client, &type, error);
    tl_client_unlock(client);
    if (status != TALLIS_OK)
        discard(workers);
    return status;
}

static tallis_status start(tallis_client *client, const char *const *names, size_t count,
                           const tallis_event_workers_options *options,
                           tallis_event_workers **workers, tallis_error *error)
{
    if (!workers)
        return tl_fail(error, TALLIS_INVALID, "the pointer for the workers is NULL");
    *workers = NULL;
    tallis_status status;
    tallis_event_workers *made = prepare(client, names, count, options, &status, error);
    if (!made)
        return status;
    tallis_error probe;
    status = tallis_event_status(client, counter_to_probe(names), NULL, &probe);
    status = launch(made, status == TALLIS_OK ? NULL : &probe, error);
    if (status == TALLIS_OK)
        *workers = made;
    return status;
}

tallis_status tallis_event_workers_start(tallis_client *client, const char *const *names,
                                         size_t count, const tallis_event_workers_options *options,
                                         tallis_event_workers **workers, tallis_error *error)
{
    /* To start(), NULL means every counter. Here it is refused, as an empty list is. */
    static const char *const none[1];
    return start(client, names ? names : none, names ? count : 0, options, workers, error);
}

tallis_status tallis_event_workers_start_all(tallis_client *client,
                                             const tallis_event_workers_options *options,
                                             tallis_event_workers **workers, tallis_error *error)
{
    return start(client, NULL, 0, options, workers, error);
}

static void on_probe(void *context, const tallis_error *probe, const tallis_event_info *info)
{
    (void)info;
    tallis_event_workers *workers = context;
    tallis_event_workers_fn *callback = workers->on_start;
    void *user_context = workers->context;
    tallis_error failure;
    bool started = launch(workers, probe, &failure) == TALLIS_OK;
    callback(user_context, started ? NULL : &failure, started ? workers : NULL);
}

tallis_status tallis_event_workers_start_async(tallis_client *client, const char *const *names,
                                               size_t count,
                                               const tallis_event_workers_options *options,
                                               tallis_event_workers_fn *callback, void *context,
                                               tallis_error *error)
{
    if (!callback)
        return tl_fail(error, TALLIS_INVALID,
                       "the callback is NULL, so nobody could stop the workers");
    tallis_status status;
    tallis_event_workers *made = prepare(client, names, count, options, &status, error);
    if (!made)
        return status;
    made->on_start = callback;
    made->context = context;
    status = tallis_event_status_async(client, counter_to_probe(names), on_probe, made, error);
    if (status != TALLIS_OK)
        discard(made);
    return status;
}

/* Draining. */

tallis_status tallis_event_workers_drain(tallis_event_workers *workers, int64_t wait_ms,
                                         tallis_error *error)
{
    return tl_consumer_drain((tl_consumer *)workers, wait_ms, tl_blocking(error));
}

tallis_status tallis_event_workers_drain_within_async(tallis_event_workers *workers,
                                                      int64_t wait_ms, tallis_done_fn *callback,
                                                      void *context, tallis_error *error)
{
    return tl_consumer_drain((tl_consumer *)workers, wait_ms, tl_async(callback, context, error));
}

tallis_status tallis_event_workers_drain_async(tallis_event_workers *workers,
                                               tallis_done_fn *callback, void *context,
                                               tallis_error *error)
{
    return tallis_event_workers_drain_within_async(workers, TALLIS_FOREVER, callback, context,
                                                   error);
}
