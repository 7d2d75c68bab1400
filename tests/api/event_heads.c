/* Event counters whose events are sent together with those of many others, and so go to heads. */
#include <stdio.h>
#include <time.h>

#include "api/events.h"

enum {
    OTHERS = 100
};

/* The hash tag puts all the counters in one batch, even on a Cluster. */
typedef struct counter {
    char name[64];
    char stream[128];
    char head[128];
} counter;

static counter counter_named(const char *word)
{
    counter made;
    snprintf(made.name, sizeof made.name, "{h}%s", word);
    snprintf(made.stream, sizeof made.stream, "tallis:events:{h}:%s", made.name);
    snprintf(made.head, sizeof made.head, "tallis:events:{h}.head:%s", made.name);
    return made;
}

static bool exists(const char *name)
{
    return witness_int("EXISTS %s", test_key(name)) == 1;
}

static void send_to_others(tallis_client *client)
{
    for (int i = 0; i < OTHERS; i++) {
        char name[32];
        snprintf(name, sizeof name, "{h}other%d", i);
        assert_ok(tallis_event_add_async(client, name, 1, NULL, NULL, &test_error));
    }
}

static tallis_status add_among_others(tallis_client *client, const char *name, int64_t delta)
{
    send_to_others(client);
    return tallis_event_add(client, name, delta, NULL, &test_error);
}

/* Makes a counter whose head has the one event +0. The sends that follow go on with that head. */
static counter with_head(tallis_client *client, const char *word)
{
    counter made = counter_named(word);
    while (!exists(made.head)) {
        assert_ok(tallis_event_delete(client, made.name, &test_error));
        assert_ok(add_among_others(client, made.name, 0));
    }
    return made;
}

static void drain(tallis_client *client, const char *name)
{
    tallis_event_workers *workers = NULL;
    assert_ok(tallis_event_workers_start(client, &name, 1, NULL, &workers, &test_error));
    assert_ok(tallis_event_workers_drain(workers, TEST_PATIENCE_MS, &test_error));
    tallis_event_workers_stop(workers, NULL);
}

/* Checks the value after each event in the log, and that their ids rise. */
static void assert_log(tallis_client *client, const char *name, const int64_t *values, size_t count)
{
    tallis_event_record records[16];
    size_t found = 0;
    assert_ok(tallis_event_log(client, name, records, 16, &found, &test_error));
    assert_int_equal(found, count);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(records[i].value, values[i]);
    for (size_t i = 1; i < count; i++) {
        tallis_event_id a = records[i - 1].id;
        tallis_event_id b = records[i].id;
        assert_true(a.time_ms != b.time_ms     ? a.time_ms < b.time_ms
                    : a.sequence != b.sequence ? a.sequence < b.sequence
                                               : a.index < b.index);
    }
}

static void a_bare_xadd_keeps_its_place_among_sends(void **state)
{
    tallis_client *client = *state;
    counter order = with_head(client, "order");
    tallis_event_id id = add(client, order.name, 5);
    assert_false(exists(order.stream));
    witness_run("XADD %s * event reset", test_key(order.stream));
    assert_ok(add_among_others(client, order.name, 7));
    assert_int_equal(status_of(client, order.name).backlog, 4);
    assert_in_range(status_of(client, order.name).backlog_age_ms, 1, TEST_PATIENCE_MS);
    assert_status(look(client, order.name, id), TALLIS_TIMED_OUT);

    drain(client, order.name);
    assert_ok(look(client, order.name, id));
    assert_log(client, order.name, (int64_t[]){0, 5, 0, 7}, 4);
    assert_int_equal(status_of(client, order.name).backlog, 0);
    assert_int_equal(status_of(client, "{h}other0").applied, 0);
}

static void a_send_does_not_pass_what_the_stream_holds(void **state)
{
    tallis_client *client = *state;
    counter old = counter_named("old");
    witness_run("XADD %s * event +9", test_key(old.stream));
    for (int i = 0; i < 3; i++)
        assert_ok(add_among_others(client, old.name, 1));
    drain(client, old.name);
    assert_log(client, old.name, (int64_t[]){9, 10, 11, 12}, 4);
}

static void entries_of_one_batch_keep_their_order_and_differ_in_id(void **state)
{
    tallis_client *client = *state;
    const tallis_event two[] = {{.delta = 1}, {.delta = 10}};
    const tallis_event_options to_stream = {.size = sizeof to_stream, .backlog_max = 100};
    const tallis_event_options *options[] = {NULL, NULL, &to_stream, NULL};
    counter twice = with_head(client, "twice");

    /* The adds keep the connection busy, so the sends leave together, in a batch of their own. */
    for (int i = 0; i < OTHERS; i++)
        assert_ok(tallis_counter_add_async(client, "{h}busy", 1, NULL, NULL, NULL, &test_error));
    for (size_t i = 0; i < 4; i++)
        assert_ok(tallis_event_send_async(client, twice.name, two, 2, options[i], NULL, NULL,
                                          &test_error));
    assert_ok(tallis_flush(client, &test_error));
    assert_int_equal(witness_int("XLEN %s", test_key(twice.stream)), 2);
    drain(client, twice.name);
    assert_log(client, twice.name, (int64_t[]){0, 1, 11, 12, 22, 23, 33, 34, 44}, 9);
}

static void a_head_stays_short_and_counts_towards_the_backlog(void **state)
{
    tallis_client *client = *state;
    static tallis_event ones[TALLIS_EVENT_SEND_MAX];
    for (size_t i = 0; i < TALLIS_EVENT_SEND_MAX; i++)
        ones[i].delta = 1;
    const tallis_event_options options = {.size = sizeof options, .backlog_max = 5001};
    counter full = with_head(client, "full");
    for (int i = 0; i < 5; i++)
        assert_ok(tallis_event_send(client, full.name, ones, 1000, &options, NULL, &test_error));
    assert_in_range(witness_int("STRLEN %s", test_key(full.head)), 4096, 8192);
    assert_status(tallis_event_send(client, full.name, ones, 1, &options, NULL, &test_error),
                  TALLIS_QUEUE_FULL);
    assert_int_equal(status_of(client, full.name).backlog, 5001);
    drain(client, full.name);
    assert_int_equal(status_of(client, full.name).value, 5000);
    assert_int_equal(status_of(client, full.name).backlog, 0);
}

static void an_overflow_in_a_head_is_rejected_alone(void **state)
{
    tallis_client *client = *state;
    counter edge = with_head(client, "edge");
    tallis_event_id before = add(client, edge.name, INT64_MAX);
    tallis_event_id rejected = add(client, edge.name, 1);
    tallis_event_id after = add(client, edge.name, -2);
    drain(client, edge.name);
    assert_ok(look(client, edge.name, before));
    assert_status(look(client, edge.name, rejected), TALLIS_OVERFLOW);
    assert_ok(look(client, edge.name, after));
    assert_log(client, edge.name, (int64_t[]){0, INT64_MAX, INT64_MAX - 2}, 3);
    assert_false(exists(edge.head));
}

static void a_clock_that_steps_back_hides_no_event(void **state)
{
    tallis_client *client = *state;
    counter back = with_head(client, "back");
    tallis_event_id first = add(client, back.name, 1);
    tallis_event_id second = {.time_ms = 1000000000000, .sequence = 1000000};
    witness_run("APPEND %s %s", test_key(back.head), "\n1000000000000-1000000 +2");
    drain(client, back.name);
    assert_ok(look(client, back.name, first));
    assert_ok(look(client, back.name, second));
    assert_int_equal(status_of(client, back.name).value, 3);
}

static void a_clock_that_steps_back_hides_no_rejection(void **state)
{
    tallis_client *client = *state;
    const char *const earlier_entry = "\n1000000000000-1000000 +2";
    for (int steps = 1; steps <= 2; steps++) {
        counter full = with_head(client, steps == 1 ? "one step" : "two steps");
        tallis_event_id applied = add(client, full.name, INT64_MAX);
        tallis_event_id rejected = add(client, full.name, 1);
        if (steps == 2)
            drain(client, full.name);
        witness_run("APPEND %s %s", test_key(full.head), earlier_entry);
        drain(client, full.name);
        assert_int_equal(status_of(client, full.name).rejected, 2);
        assert_ok(look(client, full.name, applied));
        assert_status(look(client, full.name, rejected), TALLIS_OVERFLOW);
    }
}

static void xadd_ahead(const counter *target, long long seconds)
{
    char id[32];
    snprintf(id, sizeof id, "%lld-0", (time(NULL) + seconds) * 1000);
    witness_run("XADD %s %s event +1", test_key(target->stream), id);
}

/* The first event was queued before the clock lost an hour. The second stands for one of the
 * present millisecond, whose id a new stream would give out again. */
static void a_stream_outlasts_its_last_id_after_the_clock_steps_back(void **state)
{
    tallis_client *client = *state;
    counter back = counter_named("hour");
    xadd_ahead(&back, 3600);
    drain(client, back.name);
    assert_false(exists(back.stream));
    xadd_ahead(&back, 55);
    for (int i = 0; i < 2; i++) {
        drain(client, back.name);
        assert_true(exists(back.stream));
    }
    assert_int_equal(status_of(client, back.name).value, 2);
}

static void a_counter_of_another_type_is_refused_among_others(void **state)
{
    tallis_client *client = *state;
    witness_run("RPUSH %s 1", test_key("{h}list"));
    witness_run("SET %s 1.5", test_key("{h}text"));
    witness_run("SET %s 9223372036854775808", test_key("{h}large"));
    for (int i = 0; i < 3; i++) {
        assert_status(add_among_others(client, "{h}list", 1), TALLIS_WRONG_TYPE);
        assert_status(add_among_others(client, "{h}text", 1), TALLIS_WRONG_TYPE);
        assert_status(add_among_others(client, "{h}large", 1), TALLIS_WRONG_TYPE);
    }
}

static void a_head_goes_with_its_counter(void **state)
{
    tallis_client *client = *state;
    counter deleted = with_head(client, "deleted");
    tallis_event_id id = add(client, deleted.name, 1);
    assert_ok(tallis_event_delete(client, deleted.name, &test_error));
    assert_false(exists(deleted.head));
    assert_status(look(client, deleted.name, id), TALLIS_LOST);
}

/* Workers look for themselves only once a minute, so the later rounds need the server's reports. */
static void a_head_wakes_the_workers_of_its_counter(void **state)
{
    tallis_client *client = *state;
    counter woken = counter_named("woken");
    const char *name = woken.name;
    tallis_event_workers *workers = NULL;
    assert_ok(tallis_event_workers_start(client, &name, 1, NULL, &workers, &test_error));
    for (int round = 0; round < 3; round++) {
        tallis_event_id id;
        assert_ok(tallis_event_workers_drain(workers, TEST_PATIENCE_MS, &test_error));
        assert_eventually(!exists(woken.stream));
        send_to_others(client);
        assert_ok(tallis_event_add(client, name, 1, &id, &test_error));
        assert_ok(tallis_event_wait(client, name, &id, 30000, NULL, &test_error));
    }
    tallis_event_workers_stop(workers, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        client_test(a_bare_xadd_keeps_its_place_among_sends),
        client_test(a_send_does_not_pass_what_the_stream_holds),
        client_test(entries_of_one_batch_keep_their_order_and_differ_in_id),
        client_test(a_head_stays_short_and_counts_towards_the_backlog),
        client_test(an_overflow_in_a_head_is_rejected_alone),
        client_test(a_clock_that_steps_back_hides_no_event),
        client_test(a_clock_that_steps_back_hides_no_rejection),
        client_test(a_stream_outlasts_its_last_id_after_the_clock_steps_back),
        client_test(a_counter_of_another_type_is_refused_among_others),
        client_test(a_head_goes_with_its_counter),
        client_test(a_head_wakes_the_workers_of_its_counter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
