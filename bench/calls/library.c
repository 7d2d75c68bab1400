/* Times the calls that have no workload, each by one blocking caller and in asynchronous waves.
 * Settings: name_size, value_size, items (in a list) and hours (of visits). A line of output is a
 * call's name and its microseconds each way. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/bench.h"

enum {
    RUN_NS = 60000000,
    WAVE_MAX = 256,
    LOG_SIZE = 1000,
    WAIT_MS = 10000,
    HOUR_S = 3600,
    DAY_MS = 86400000,
    YEAR_2020_S = 1577836800
};

static tallis_client *client;
static tallis_error error;
static const char *counter, *set, *site, *limiter, *sequence, *queue, *text, *lock_name, *held_name,
    *guarded, *fenced, *channel, *worked, *absent;
static const char **counters, **sets;
static tallis_bytes *keys;
static tallis_ttl_change *changes;
static size_t items;
static tallis_bytes value;
static tallis_script *script;
static tallis_event *events;
static tallis_uv_sketch *sketch;
static tallis_lock *held;
static tallis_subscription *subscription;

static const tallis_limit_rule rule = {.limit = 1000000000, .period_ms = 60000};
static const tallis_limit_policy policy = {.size = sizeof policy, .rules = &rule, .rule_count = 1};
static const tallis_limit_policy bucket = {
    .size = sizeof bucket, .rules = &rule, .rule_count = 1, .algorithm = TALLIS_LIMIT_BUCKET};
static const tallis_counter_options bounded = {.size = sizeof bounded, .has_min = true};
static const tallis_event_options deep = {.size = sizeof deep, .backlog_max = INT64_MAX};
static const tallis_seq_options stepped = {.size = sizeof stepped, .random_step = 100};

static size_t items_up_to(size_t limit)
{
    return items < limit ? items : limit;
}

/* Defines a function that makes tallis_CALL(client, ...) or its twin, and keeps no results. */
#define TWINS(name, call, ...)                                                                     \
    static tallis_status name(bool async)                                                          \
    {                                                                                              \
        return async ? tallis_##call##_async(client, __VA_ARGS__, NULL, NULL, &error)              \
                     : tallis_##call(client, __VA_ARGS__, NULL, &error);                           \
    }

/* The same for a call that has none, where the first argument need not be the client. */
#define VOID_TWINS(name, call, ...)                                                                \
    static tallis_status name(bool async)                                                          \
    {                                                                                              \
        return async ? tallis_##call##_async(__VA_ARGS__, NULL, NULL, &error)                      \
                     : tallis_##call(__VA_ARGS__, &error);                                         \
    }

#define tallis_counter_add_with_async tallis_counter_add_async
#define tallis_seq_next_with_async tallis_seq_next_async

TWINS(counter_add, counter_add_with, counter, 1, NULL)
TWINS(counter_add_bounded, counter_add_with, counter, 1, &bounded)
TWINS(counter_get, counter_get, counter)
TWINS(counter_get_many, counter_get_many, counters, items)
TWINS(counter_set, counter_set, counter, 7, NULL)
TWINS(counter_reset, counter_reset, counter)
TWINS(counter_compare_set, counter_compare_set, counter, 0, 0, NULL)
VOID_TWINS(uv_add, uv_add, client, set, value.data, value.size, NULL)
VOID_TWINS(uv_add_many, uv_add_many, client, set, keys, items, NULL)
VOID_TWINS(uv_add_sketch, uv_add_sketch, client, set, sketch, NULL)
TWINS(uv_count, uv_count, set)
TWINS(uv_count_union, uv_count_union, sets, items)
VOID_TWINS(uv_merge, uv_merge, client, set, sets, items, NULL)
VOID_TWINS(visits_add, visits_add, client, site, "visitor", 7, NULL)
VOID_TWINS(visits_delete, visits_delete, client, absent)
TWINS(limit_take_bucket, limit_take, limiter, &bucket, 1)
TWINS(limit_wait, limit_wait, limiter, &policy, 1, WAIT_MS)
TWINS(limit_peek, limit_peek, limiter, &policy, 1)
TWINS(limit_refund, limit_refund, limiter, &policy, 1, NULL)
VOID_TWINS(limit_reset, limit_reset, client, limiter)
VOID_TWINS(lock_extend, lock_extend, held, DAY_MS)
VOID_TWINS(lock_write, lock_write, held, guarded, value.data, value.size)
VOID_TWINS(lock_write_fenced, lock_write_fenced, client, 1, fenced, value.data, value.size)
TWINS(seq_create, seq_create, sequence, 1)
TWINS(seq_reserve, seq_reserve, sequence, (int64_t)items)
TWINS(seq_next_random, seq_next_with, sequence, &stepped)
TWINS(seq_raise, seq_raise, sequence, 1)
TWINS(event_add, event_add, queue, 1)
TWINS(event_send, event_send, queue, events, items_up_to(TALLIS_EVENT_SEND_MAX), &deep)
VOID_TWINS(event_delete, event_delete, client, absent)
TWINS(pubsub_publish, pubsub_publish, text, value.data, value.size)
VOID_TWINS(ttl_store, ttl_store, client, text, value.data, value.size, DAY_MS, NULL)
VOID_TWINS(ttl_set, ttl_set, client, text, DAY_MS, NULL)
VOID_TWINS(ttl_clear, ttl_clear, client, text)
TWINS(ttl_get, ttl_get, text)
TWINS(ttl_get_many, ttl_get_many, keys, items)
TWINS(ttl_change_many, ttl_change_many, changes, items)
VOID_TWINS(ttl_change_atomic, ttl_change_atomic, client, changes,
           items_up_to(TALLIS_TTL_ATOMIC_MAX))
TWINS(command_run, command_run, TALLIS_WORDS("GET", text), NULL)
TWINS(transaction_run, transaction_run, &TALLIS_WORDS("INCR", counter), 1, NULL)
TWINS(script_run, script_run, script, TALLIS_WORDS(text), TALLIS_NO_WORDS, NULL)

static tallis_status visits_report_get(bool async)
{
    const tallis_visits_query hourly = {.size = sizeof hourly, .by = TALLIS_VISITS_HOUR};
    if (async)
        return tallis_visits_report_get_async(client, site, &hourly, NULL, NULL, &error);
    tallis_visits_report *report = NULL;
    tallis_status status = tallis_visits_report_get(client, site, &hourly, &report, &error);
    tallis_visits_report_free(report);
    return status;
}

static tallis_status event_status(bool async)
{
    tallis_event_info info = {.size = sizeof info};
    return async ? tallis_event_status_async(client, queue, NULL, NULL, &error)
                 : tallis_event_status(client, queue, &info, &error);
}

static tallis_status ttl_load(bool async)
{
    if (async)
        return tallis_ttl_load_async(client, text, DAY_MS, NULL, NULL, &error);
    char *loaded = NULL;
    tallis_status status = tallis_ttl_load(client, text, DAY_MS, &loaded, NULL, &error);
    free(loaded);
    return status;
}

static bool replace(void *context, tallis_bytes old, tallis_bytes *next)
{
    (void)context;
    (void)old;
    *next = value;
    return true;
}

static tallis_status lock_update(bool async)
{
    (void)async;
    return tallis_lock_update(client, lock_name, 0, NULL, text, replace, NULL, &error);
}

static tallis_status lock_read(bool async)
{
    if (async)
        return tallis_lock_read_async(held, guarded, NULL, NULL, &error);
    char *loaded = NULL;
    tallis_status status = tallis_lock_read(held, guarded, &loaded, NULL, &error);
    free(loaded);
    return status;
}

static tallis_status lock_status(bool async)
{
    tallis_lock_info info = {.size = sizeof info};
    return async ? tallis_lock_status_async(client, held_name, NULL, NULL, &error)
                 : tallis_lock_status(client, held_name, &info, &error);
}

/* With the acquiring, and the release that finds the lock lost. */
static tallis_status lock_break(bool async)
{
    (void)async;
    tallis_lock *lock = NULL;
    bench_must(tallis_lock_acquire(client, lock_name, 0, NULL, &lock, &error), &error);
    tallis_status status = tallis_lock_break(client, lock_name, &error);
    tallis_lock_release(lock, NULL);
    return status;
}

/* From sending an event until a worker has applied it. */
static tallis_status event_wait(bool async)
{
    (void)async;
    tallis_event_id id;
    bench_must(tallis_event_add(client, worked, 1, &id, &error), &error);
    return tallis_event_wait(client, worked, &id, WAIT_MS, NULL, &error);
}

static tallis_status event_log(bool async)
{
    static tallis_event_record records[LOG_SIZE];
    size_t capacity = items_up_to(LOG_SIZE);
    size_t count = 0;
    return async ? tallis_event_log_async(client, worked, capacity, NULL, NULL, &error)
                 : tallis_event_log(client, worked, records, capacity, &count, &error);
}

/* With the publish that it receives. */
static tallis_status pubsub_receive(bool async)
{
    (void)async;
    bench_must(tallis_pubsub_publish(client, channel, value.data, value.size, NULL, &error),
               &error);
    tallis_message *message = NULL;
    tallis_status status = tallis_pubsub_receive(subscription, WAIT_MS, &message, &error);
    tallis_message_free(message);
    return status;
}

/* With the unsubscribing. */
static tallis_status pubsub_subscribe(bool async)
{
    (void)async;
    tallis_subscription *made = NULL;
    tallis_status status = tallis_pubsub_subscribe(client, sets, items, NULL, &made, &error);
    tallis_pubsub_unsubscribe(made);
    return status;
}

static const char *new_name(const char *role, size_t index)
{
    size_t size = (size_t)bench_number("name_size", 12);
    char *name = bench_alloc(size + 32, 1);
    size_t used = (size_t)sprintf(name, "%s:%zu:", role, index);
    memset(name + used, 'n', size > used ? size - used : 0);
    return name;
}

static void prepare_lists(void)
{
    items = (size_t)bench_number("items", 10);
    counters = bench_alloc(items, sizeof(char *));
    sets = bench_alloc(items, sizeof(char *));
    keys = bench_alloc(items, sizeof *keys);
    changes = bench_alloc(items, sizeof *changes);
    events = bench_alloc(items, sizeof *events);
    for (size_t i = 0; i < items; i++) {
        events[i].delta = 1;
        counters[i] = new_name("counters", i);
        sets[i] = new_name("sets", i);
        keys[i] = (tallis_bytes){counters[i], strlen(counters[i])};
        changes[i] = (tallis_ttl_change){.key = keys[i], .time_ms = DAY_MS};
        bench_must(tallis_counter_add_async(client, counters[i], 1, NULL, NULL, NULL, &error),
                   &error);
        bench_must(tallis_uv_add_async(client, sets[i], &i, sizeof i, NULL, NULL, NULL, &error),
                   &error);
    }
}

static void prepare_handles(void)
{
    const char source[] = "return redis.call('STRLEN', KEYS[1])";
    bench_must(tallis_script_new(&script, source, sizeof source - 1, &error), &error);
    bench_must(tallis_uv_sketch_new(&sketch, &error), &error);
    bench_must(tallis_uv_sketch_add(sketch, keys, items, &error), &error);
    bench_must(tallis_lock_acquire(client, held_name, 0, NULL, &held, &error), &error);
    bench_must(tallis_pubsub_subscribe(client, &channel, 1, NULL, &subscription, &error), &error);
    tallis_event_workers *workers = NULL;
    bench_must(tallis_event_workers_start(client, &worked, 1, NULL, &workers, &error), &error);
    bench_must(tallis_event_send(client, worked, events, items_up_to(TALLIS_EVENT_SEND_MAX), NULL,
                                 NULL, &error),
               &error);
}

static void prepare(void)
{
    const char **names[] = {&counter, &set,     &site,      &limiter,   &sequence,
                            &queue,   &text,    &lock_name, &held_name, &guarded,
                            &fenced,  &channel, &worked,    &absent};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        *names[i] = new_name("one", i);
    value.size = (size_t)bench_number("value_size", 64);
    value.data = bench_alloc(value.size, 1);
    prepare_lists();
    for (int64_t hour = bench_number("hours", 24); hour > 0; hour--) {
        tallis_visits_options at = {.size = sizeof at, .time_s = YEAR_2020_S + hour * HOUR_S};
        bench_must(
            tallis_visits_add_async(client, site, &hour, sizeof hour, &at, NULL, NULL, &error),
            &error);
    }
    prepare_handles();
    bench_must(tallis_seq_create(client, sequence, 1, NULL, &error), &error);
    bench_must(tallis_flush(client, &error), &error);
}

/* A wave doubles while there is time, so a slow call has few in flight. */
static double microseconds(tallis_status (*call)(bool), bool async)
{
    size_t made = 0;
    int64_t start = bench_now_ns();
    for (size_t wave = 1; bench_now_ns() - start < RUN_NS;
         wave *= async && wave < WAVE_MAX ? 2 : 1) {
        for (size_t i = 0; i < wave; i++, made++)
            bench_must(call(async), &error);
        if (async)
            bench_must(tallis_flush(client, &error), &error);
    }
    return (double)(bench_now_ns() - start) / 1e3 / (double)made;
}

static void time_call(const char *name, tallis_status (*call)(bool), bool has_twin)
{
    printf("%s %g", name, microseconds(call, false));
    if (has_twin)
        printf(" %g", microseconds(call, true));
    putchar('\n');
}

#define BOTH(call) time_call(#call, call, true)
#define BLOCKING(call) time_call(#call, call, false)

int main(int argc, char **argv)
{
    (void)argc;
    bench_init(argv);
    client = bench_open();
    prepare();
    BOTH(counter_add);
    BOTH(counter_add_bounded);
    BOTH(counter_get);
    BOTH(counter_get_many);
    BOTH(counter_set);
    BOTH(counter_reset);
    BOTH(counter_compare_set);
    BOTH(uv_add);
    BOTH(uv_add_many);
    BOTH(uv_add_sketch);
    BOTH(uv_count);
    BOTH(uv_count_union);
    BOTH(uv_merge);
    BOTH(visits_add);
    BOTH(visits_report_get);
    BOTH(visits_delete);
    BOTH(limit_take_bucket);
    BOTH(limit_wait);
    BOTH(limit_peek);
    BOTH(limit_refund);
    BOTH(limit_reset);
    BOTH(seq_create);
    BOTH(seq_next_random);
    BOTH(seq_reserve);
    BOTH(seq_raise);
    BOTH(event_add);
    BOTH(event_send);
    BOTH(event_status);
    BLOCKING(event_wait);
    BOTH(event_log);
    BOTH(event_delete);
    BOTH(pubsub_publish);
    BLOCKING(pubsub_receive);
    BLOCKING(pubsub_subscribe);
    BOTH(ttl_store);
    BOTH(ttl_load);
    BOTH(ttl_set);
    BOTH(ttl_clear);
    BOTH(ttl_get);
    BOTH(ttl_get_many);
    BOTH(ttl_change_many);
    BOTH(ttl_change_atomic);
    BOTH(command_run);
    BOTH(transaction_run);
    BOTH(script_run);
    BOTH(lock_extend);
    BOTH(lock_write);
    BOTH(lock_read);
    BOTH(lock_write_fenced);
    BLOCKING(lock_update);
    BOTH(lock_status);
    BLOCKING(lock_break);
    bench_must(tallis_close(client, &error), &error);
    return 0;
}
