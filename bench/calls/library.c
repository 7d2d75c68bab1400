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
    HOUR_S = 3600,
    DAY_MS = 86400000,
    YEAR_2020_S = 1577836800
};

static tallis_client *client;
static tallis_error error;
static const char *counter, *set, *site, *limiter, *sequence, *queue, *text, *lock_name;
static const char **counters, **sets;
static tallis_bytes *keys;
static tallis_ttl_change *changes;
static size_t items;
static tallis_bytes value;
static tallis_script *script;

static const tallis_limit_rule rule = {.limit = 1000000000, .period_ms = 60000};
static const tallis_limit_policy policy = {.size = sizeof policy, .rules = &rule, .rule_count = 1};
static const tallis_limit_policy bucket = {
    .size = sizeof bucket, .rules = &rule, .rule_count = 1, .algorithm = TALLIS_LIMIT_BUCKET};
static const tallis_counter_options bounded = {.size = sizeof bounded, .has_min = true};
static const tallis_seq_options stepped = {.size = sizeof stepped, .random_step = 100};

/* Defines a function that makes tallis_CALL(client, ...) or its twin, and keeps no results. */
#define TWINS(name, call, ...)                                                                     \
    static tallis_status name(bool async)                                                          \
    {                                                                                              \
        return async ? tallis_##call##_async(client, __VA_ARGS__, NULL, NULL, &error)              \
                     : tallis_##call(client, __VA_ARGS__, NULL, &error);                           \
    }

/* The same for a call that has none. */
#define VOID_TWINS(name, call, ...)                                                                \
    static tallis_status name(bool async)                                                          \
    {                                                                                              \
        return async ? tallis_##call##_async(client, __VA_ARGS__, NULL, NULL, &error)              \
                     : tallis_##call(client, __VA_ARGS__, &error);                                 \
    }

#define tallis_counter_add_with_async tallis_counter_add_async
#define tallis_seq_next_with_async tallis_seq_next_async

TWINS(counter_add, counter_add_with, counter, 1, NULL)
TWINS(counter_add_bounded, counter_add_with, counter, 1, &bounded)
TWINS(counter_get, counter_get, counter)
TWINS(counter_get_many, counter_get_many, counters, items)
TWINS(counter_set, counter_set, counter, 7, NULL)
TWINS(counter_compare_set, counter_compare_set, counter, 7, 7, NULL)
VOID_TWINS(uv_add, uv_add, set, value.data, value.size, NULL)
TWINS(uv_count, uv_count, set)
TWINS(uv_count_union, uv_count_union, sets, items)
VOID_TWINS(uv_merge, uv_merge, set, sets, items, NULL)
VOID_TWINS(visits_add, visits_add, site, "visitor", 7, NULL)
TWINS(limit_take_bucket, limit_take, limiter, &bucket, 1)
TWINS(limit_peek, limit_peek, limiter, &policy, 1)
TWINS(limit_refund, limit_refund, limiter, &policy, 1, NULL)
VOID_TWINS(limit_reset, limit_reset, limiter)
TWINS(seq_next_random, seq_next_with, sequence, &stepped)
TWINS(seq_raise, seq_raise, sequence, 1)
TWINS(event_add, event_add, queue, 1)
TWINS(pubsub_publish, pubsub_publish, text, value.data, value.size)
VOID_TWINS(ttl_store, ttl_store, text, value.data, value.size, DAY_MS, NULL)
VOID_TWINS(ttl_set, ttl_set, text, DAY_MS, NULL)
TWINS(ttl_get, ttl_get, text)
TWINS(ttl_get_many, ttl_get_many, keys, items)
TWINS(ttl_change_many, ttl_change_many, changes, items)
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

/* These two only block. */
static tallis_status lock_update(bool async)
{
    (void)async;
    return tallis_lock_update(client, lock_name, 0, NULL, text, replace, NULL, &error);
}

static tallis_status lock_status(bool async)
{
    (void)async;
    tallis_lock_info info = {.size = sizeof info};
    return tallis_lock_status(client, lock_name, &info, &error);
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
    for (size_t i = 0; i < items; i++) {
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

static void prepare(void)
{
    const char **names[] = {&counter, &set, &site, &limiter, &sequence, &queue, &text, &lock_name};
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
    const char source[] = "return redis.call('STRLEN', KEYS[1])";
    bench_must(tallis_script_new(&script, source, sizeof source - 1, &error), &error);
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

int main(int argc, char **argv)
{
#define BOTH(call)                                                                                 \
    {                                                                                              \
#call, call, true                                                                          \
    }
    static const struct {
        const char *name;
        tallis_status (*call)(bool);
        bool has_twin;
    } calls[] = {
        BOTH(counter_add),
        BOTH(counter_add_bounded),
        BOTH(counter_get),
        BOTH(counter_get_many),
        BOTH(counter_set),
        BOTH(counter_compare_set),
        BOTH(uv_add),
        BOTH(uv_count),
        BOTH(uv_count_union),
        BOTH(uv_merge),
        BOTH(visits_add),
        BOTH(visits_report_get),
        BOTH(limit_take_bucket),
        BOTH(limit_peek),
        BOTH(limit_refund),
        BOTH(limit_reset),
        BOTH(seq_next_random),
        BOTH(seq_raise),
        BOTH(event_add),
        BOTH(event_status),
        BOTH(pubsub_publish),
        BOTH(ttl_store),
        BOTH(ttl_load),
        BOTH(ttl_set),
        BOTH(ttl_get),
        BOTH(ttl_get_many),
        BOTH(ttl_change_many),
        BOTH(command_run),
        BOTH(transaction_run),
        BOTH(script_run),
        {"lock_update", lock_update, false},
        {"lock_status", lock_status, false},
    };
    (void)argc;
    bench_init(argv);
    client = bench_open();
    prepare();
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        printf("%s %g", calls[i].name, microseconds(calls[i].call, false));
        printf(calls[i].has_twin ? " %g\n" : "\n",
               calls[i].has_twin ? microseconds(calls[i].call, true) : 0);
    }
    bench_must(tallis_close(client, &error), &error);
    return 0;
}
