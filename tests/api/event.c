/* Event counters: queueing, applying and setting aside. */
#include <stdio.h>
#include <stdlib.h>

#include "api/events.h"

static tallis_event_totals drain(tallis_client *client, const char *name, int64_t history)
{
    tallis_event_workers_options options = {.size = sizeof options, .history = history};
    tallis_event_workers *workers = NULL;
    tallis_event_totals totals = {.size = sizeof totals};
    assert_ok(tallis_event_workers_start(client, &name, 1, &options, &workers, &test_error));
    assert_ok(tallis_event_workers_drain(workers, TALLIS_FOREVER, &test_error));
    tallis_event_workers_stop(workers, &totals);
    return totals;
}

static void on_queued(void *latch, const tallis_error *error, const tallis_event_id *id)
{
    test_latch_int(latch, error, id ? (int64_t)id->index : -1);
}

static void events_wait_for_a_worker_and_keep_their_order(void **state)
{
    tallis_client *client = *state;
    assert_ok(tallis_counter_set(client, "order", 7, NULL, NULL, &test_error));
    add(client, "order", 1000);
    assert_ok(tallis_event_reset(client, "order", NULL, &test_error));
    tallis_event_id last = add(client, "order", -500);
    assert_eventually(status_of(client, "order").backlog_age_ms > 0);
    assert_int_equal(status_of(client, "order").backlog, 3);
    assert_int_equal(status_of(client, "order").value, 7);
    assert_status(look(client, "order", last), TALLIS_TIMED_OUT);
    assert_status(tallis_event_wait(client, "order", &last, 80, NULL, &test_error),
                  TALLIS_TIMED_OUT);

    assert_int_equal(drain(client, "order", 0).applied, 3);
    assert_int_equal(witness_int("GET %s", test_key("order")), -500);
    assert_int_equal(status_of(client, "order").backlog, 0);
    assert_int_equal(status_of(client, "order").applied, 3);
    assert_ok(look(client, "order", last));

    tallis_event_record records[4];
    size_t count = 0;
    assert_ok(tallis_event_log(client, "order", records, 4, &count, &test_error));
    assert_int_equal(count, 3);
    assert_int_equal(records[0].value, 1007);
    assert_true(records[1].event.reset);
    assert_memory_equal(&records[2].id, &last, sizeof last);
}

static tallis_event random_event(uint64_t *seed, int64_t value)
{
    int64_t small = (int64_t)(test_random(seed) % 5) - 2;
    uint64_t end = value < 0 ? (uint64_t)INT64_MIN : INT64_MAX;
    switch (test_random(seed) % 8) {
    case 0:
        return (tallis_event){.reset = true};
    case 1:
        return (tallis_event){.delta = (int64_t)(end - (uint64_t)value + (uint64_t)small)};
    case 2:
        return (tallis_event){.delta = (int64_t)(0 - (uint64_t)value + (uint64_t)small)};
    case 3:
        return (tallis_event){.delta = small};
    case 4:
        return (tallis_event){.delta = small * 1000000000};
    default:
        return (tallis_event){.delta = (int64_t)test_random(seed) >> test_random(seed) % 64};
    }
}

/* Each step formats its result and the next parses it, so short steps test both. */
static void the_whole_range_is_exact(void **state)
{
    tallis_client *client = *state;
    const char *name = "range";
    tallis_event_workers *workers = NULL;
    assert_ok(tallis_event_workers_start(client, &name, 1, NULL, &workers, &test_error));
    uint64_t seed = 1;
    int64_t expected = 0;
    int64_t rejected = 0;
    for (size_t round = 0; round < test_size(150, 5000); round++) {
        tallis_event events[6];
        bool overflowed = false;
        for (size_t i = 0; i < 6; i++) {
            int64_t next = 0;
            events[i] = random_event(&seed, expected);
            overflowed =
                !events[i].reset && __builtin_add_overflow(expected, events[i].delta, &next);
            expected = overflowed ? expected : next;
            rejected += overflowed;
        }
        tallis_event_id id;
        assert_ok(tallis_event_send(client, name, events, 6, NULL, &id, &test_error));
        assert_status(tallis_event_wait(client, name, &id, TEST_PATIENCE_MS, NULL, &test_error),
                      overflowed ? TALLIS_OVERFLOW : TALLIS_OK);
        assert_int_equal(status_of(client, name).value, expected);
    }
    assert_true(rejected > 10);
    assert_int_equal(status_of(client, name).rejected, rejected);
    tallis_event_workers_stop(workers, NULL);
}

static void one_event_of_an_entry_is_rejected_alone(void **state)
{
    tallis_client *client = *state;
    const tallis_event events[] = {{.delta = INT64_MAX}, {.delta = 1}, {.delta = -2}};
    tallis_event_id id;
    assert_ok(tallis_event_send(client, "edge", events, 3, NULL, &id, &test_error));
    assert_int_equal(drain(client, "edge", 0).rejected, 1);
    assert_ok(look(client, "edge", id));
    id.index = 1;
    assert_status(look(client, "edge", id), TALLIS_OVERFLOW);

    tallis_event_rejection rejections[2];
    size_t count = 0;
    assert_ok(tallis_event_rejections(client, "edge", rejections, 2, &count, &test_error));
    assert_int_equal(count, 1);
    assert_memory_equal(&rejections[0].id, &id, sizeof id);
    assert_int_equal(rejections[0].reason, TALLIS_OVERFLOW);
    assert_string_equal(rejections[0].text, "+1");

    tallis_event_record records[3];
    assert_ok(tallis_event_log(client, "edge", records, 3, &count, &test_error));
    assert_int_equal(count, 2);
    assert_int_equal(records[1].id.index, 2);
    assert_int_equal(records[1].value, INT64_MAX - 2);
}

static void a_forgotten_rejection_does_not_pass_for_success(void **state)
{
    tallis_client *client = *state;
    static tallis_event ones[TALLIS_EVENT_SEND_MAX];
    for (size_t i = 0; i < TALLIS_EVENT_SEND_MAX; i++)
        ones[i].delta = 1;
    add(client, "forgotten", INT64_MAX);
    tallis_event_id id = add(client, "forgotten", 1);
    assert_ok(tallis_event_send(client, "forgotten", ones, 1000, NULL, NULL, &test_error));
    assert_int_equal(drain(client, "forgotten", 0).rejected, 1001);
    assert_status(look(client, "forgotten", id), TALLIS_OUTCOME_UNKNOWN);
}

static void a_long_run_is_exact_up_to_the_end_of_the_range(void **state)
{
    tallis_client *client = *state;
    static tallis_event run[TALLIS_EVENT_SEND_MAX];
    for (size_t i = 0; i < TALLIS_EVENT_SEND_MAX; i++)
        run[i].delta = i % 4 == 0 ? 999999999 : -999999999;
    assert_ok(tallis_event_send(client, "run", run, 1000, NULL, NULL, &test_error));
    assert_int_equal(drain(client, "run", 0).applied, 1000);
    assert_int_equal(status_of(client, "run").value, -500 * INT64_C(999999999));

    /* Their sum would fit, but the first of them does not. */
    assert_ok(tallis_counter_set(client, "run", INT64_MAX, NULL, NULL, &test_error));
    assert_ok(tallis_event_send(client, "run", run, 1000, NULL, NULL, &test_error));
    assert_int_equal(drain(client, "run", 0).rejected, 1);
    assert_int_equal(status_of(client, "run").value, INT64_MAX - 501 * INT64_C(999999999));
}

static void a_full_backlog_refuses_exactly_the_excess(void **state)
{
    tallis_client *client = *state;
    const tallis_event ones[] = {{.delta = 1}, {.delta = 1}, {.delta = 1}};
    tallis_event_options options = {.size = sizeof options, .backlog_max = 50};
    test_latch latch = {0};
    for (int i = 0; i < 200; i++)
        assert_ok(tallis_event_send_async(client, "full", ones, 1, &options, on_queued, &latch,
                                          &test_error));
    assert_int_equal(test_latch_wait(&latch, 200), TALLIS_QUEUE_FULL);
    assert_int_equal(latch.failures, 150);
    assert_contains(latch.error.message, "50 events are waiting");

    options.backlog_max = 52;
    assert_status(tallis_event_send(client, "full", ones, 3, &options, NULL, &test_error),
                  TALLIS_QUEUE_FULL);
    assert_int_equal(status_of(client, "full").backlog, 50);
    drain(client, "full", 1);
    assert_int_equal(status_of(client, "full").value, 50);
    assert_ok(tallis_event_send(client, "full", ones, 3, &options, NULL, &test_error));
}

static void history_is_trimmed_to_its_retention(void **state)
{
    tallis_client *client = *state;
    const char *name = "trimmed";
    tallis_event_workers_options options = {.size = sizeof options, .history = 5};
    tallis_event_workers *workers = NULL;
    assert_ok(tallis_event_workers_start(client, &name, 1, &options, &workers, &test_error));
    for (int i = 0; i < 12; i++) {
        tallis_event_id id = add(client, name, 1);
        assert_ok(tallis_event_wait(client, name, &id, TEST_PATIENCE_MS, NULL, &test_error));
    }
    tallis_event_record records[12];
    size_t count = 0;
    assert_ok(tallis_event_log(client, name, records, 12, &count, &test_error));
    assert_int_equal(count, 5);
    assert_int_equal(records[0].value, 8);
    assert_ok(tallis_event_log(client, name, records, 2, &count, &test_error));
    assert_int_equal(count, 2);
    assert_int_equal(records[1].value, 12);
    tallis_event_workers_stop(workers, NULL);
}

static void a_key_of_another_type_is_left_alone_and_its_events_wait(void **state)
{
    tallis_client *client = *state;
    const char *names[] = {"taken", "free"};
    add(client, "taken", 5);
    add(client, "free", 6);
    witness_run("SET %s 1.5", test_key("taken"));
    assert_status(tallis_event_reset(client, "taken", NULL, &test_error), TALLIS_WRONG_TYPE);
    assert_status(tallis_event_delete(client, "taken", &test_error), TALLIS_WRONG_TYPE);

    tallis_event_workers *workers = NULL;
    assert_ok(tallis_event_workers_start(client, names, 2, NULL, &workers, &test_error));
    assert_status(tallis_event_workers_drain(workers, TEST_PATIENCE_MS, &test_error),
                  TALLIS_WRONG_TYPE);
    assert_int_equal(status_of(client, "free").value, 6);
    assert_string_equal(witness_text("GET %s", test_key("taken")), "1.5");

    witness_run("SET %s 10 EX 1000", test_key("taken"));
    assert_eventually(witness_int("GET %s", test_key("taken")) == 15);
    assert_true(witness_int("TTL %s", test_key("taken")) > 0);
    tallis_event_workers_stop(workers, NULL);
}

static void a_deleted_event_is_lost_and_the_queue_starts_again(void **state)
{
    tallis_client *client = *state;
    tallis_event_id id = add(client, "deleted", 1);
    /* Within one millisecond, a new queue would repeat the id. */
    assert_eventually(status_of(client, "deleted").backlog_age_ms > 0);
    test_latch latch = {0};
    assert_ok(tallis_event_delete_async(client, "deleted", test_latch_done, &latch, &test_error));
    assert_ok(test_latch_wait(&latch, 1));
    assert_status(look(client, "deleted", id), TALLIS_LOST);
    add(client, "deleted", 2);
    drain(client, "deleted", 0);
    assert_int_equal(status_of(client, "deleted").value, 2);
    assert_status(look(client, "deleted", id), TALLIS_LOST);
}

static void any_name_is_found(void **state)
{
    (void)state;
    const char *names[] = {"a",   "{a}", "a}b",  "a{}b", "a{b}c",
                           "a{b", "}",   "*[\\", "a}:a", "\n\xff"};
    const char *prefixes[] = {"p:", "%7Btag%7D:", "%5B*%7D%5C"};
    for (size_t p = 0; p < sizeof prefixes / sizeof *prefixes; p++) {
        char option[128];
        snprintf(option, sizeof option, "prefix=%s%s", test_key(""), prefixes[p]);
        tallis_client *client = test_open(option);
        for (size_t i = 0; i < sizeof names / sizeof *names; i++)
            add(client, names[i], (int64_t)i + 1);
        tallis_event_workers *workers = NULL;
        assert_ok(tallis_event_workers_start_all(client, NULL, &workers, &test_error));
        assert_ok(tallis_event_workers_drain(workers, TEST_PATIENCE_MS, &test_error));
        for (size_t i = 0; i < sizeof names / sizeof *names; i++)
            assert_int_equal(status_of(client, names[i]).value, i + 1);
        test_close(client);
        tallis_event_workers_stop(workers, NULL);
    }
}

static void produce(void *client, size_t index)
{
    const char *name = "shared";
    tallis_event_workers *workers = NULL;
    tallis_status status = tallis_event_workers_start(client, &name, 1, NULL, &workers, NULL);
    for (int i = 0; i < 25 && status == TALLIS_OK; i++) {
        tallis_event_id id;
        status = tallis_event_add(client, name, (int64_t)index, &id, NULL);
        if (status == TALLIS_OK)
            status = tallis_event_wait(client, name, &id, TEST_PATIENCE_MS, NULL, NULL);
    }
    tallis_event_workers_stop(workers, NULL);
    if (status != TALLIS_OK)
        test_die("a producer failed: %s", tallis_status_name(status));
}

static void threads_produce_work_and_wait_at_once(void **state)
{
    test_threads(8, produce, *state);
    assert_int_equal(status_of(*state, "shared").value, 25 * 28);
}

typedef struct watching {
    tallis_event_watcher *watcher;
    _Atomic int64_t value;
    atomic_int failures;
} watching;

static void on_value(void *context, const tallis_error *error, int64_t value)
{
    watching *self = context;
    if (!error && value == 99)
        tallis_event_unwatch(self->watcher);
    if (error)
        self->failures++;
    else
        self->value = value;
}

static void a_watcher_follows_the_value(void **state)
{
    tallis_client *client = *state;
    watching self = {.value = -1};
    assert_ok(tallis_event_watch(client, "watched", on_value, &self, &self.watcher, &test_error));
    assert_eventually(self.value == 0);
    add(client, "watched", 5);
    drain(client, "watched", 0);
    assert_eventually(self.value == 5);
    witness_run("SET %s text", test_key("watched"));
    assert_eventually(self.failures == 1);
    witness_run("SET %s 99", test_key("watched"));
    assert_eventually(self.value == 99);
}

static void on_state(void *latch, const tallis_error *error, const tallis_event_info *state)
{
    test_latch_int(latch, error, state ? state->value : -1);
}

static void on_log(void *latch, const tallis_error *error, const tallis_event_record *records,
                   size_t count)
{
    test_latch_int(latch, error, count > 0 ? records[count - 1].event.delta : -1);
}

static void on_rejections(void *latch, const tallis_error *error,
                          const tallis_event_rejection *rejections, size_t count)
{
    test_latch_int(latch, error, count > 0 ? strtoll(rejections[0].text, NULL, 10) : -1);
}

static void expect_call(test_latch *latch, size_t calls, int64_t value)
{
    assert_ok(test_latch_wait(latch, calls));
    assert_int_equal(latch->value, value);
}

static void asynchronous_calls_call_back(void **state)
{
    tallis_client *client = *state;
    const char *name = "later";
    test_latch latch = {0};
    assert_ok(tallis_event_add_async(client, name, 9, NULL, NULL, &test_error));
    assert_ok(tallis_event_reset_async(client, name, NULL, NULL, &test_error));
    assert_ok(tallis_event_add_async(client, name, 3, NULL, NULL, &test_error));
    assert_ok(tallis_event_add_async(client, name, INT64_MAX, NULL, NULL, &test_error));
    tallis_event_id id = add(client, name, 4);
    assert_ok(tallis_event_wait_async(client, name, &id, TEST_PATIENCE_MS, test_latch_int, &latch,
                                      &test_error));
    drain(client, name, 0);
    expect_call(&latch, 1, 7);
    assert_ok(tallis_event_status_async(client, name, on_state, &latch, &test_error));
    expect_call(&latch, 2, 7);
    assert_ok(tallis_event_log_async(client, name, 10, on_log, &latch, &test_error));
    expect_call(&latch, 3, 4);
    assert_ok(tallis_event_rejections_async(client, name, 10, on_rejections, &latch, &test_error));
    expect_call(&latch, 4, INT64_MAX);
}

static void closing_the_client_ends_what_is_open(void **state)
{
    (void)state;
    tallis_client *client = test_open(NULL);
    const char *other = "other";
    tallis_event_id id = add(client, "unserved", 1);
    tallis_event_workers *workers = NULL;
    watching self = {0};
    test_latch waited = {0};
    test_latch drained = {0};
    assert_ok(tallis_event_watch(client, "unserved", on_value, &self, &self.watcher, &test_error));
    assert_ok(tallis_event_workers_start(client, &other, 1, NULL, &workers, &test_error));
    assert_ok(tallis_event_wait_async(client, "unserved", &id, TALLIS_FOREVER, test_latch_int,
                                      &waited, &test_error));
    assert_ok(tallis_event_workers_drain_async(workers, test_latch_done, &drained, &test_error));
    test_close(client);
    assert_int_equal(drained.calls, 1);
    assert_int_equal(waited.calls, 1);
    assert_int_equal(waited.error.status, TALLIS_CANCELLED);
    tallis_event_unwatch(self.watcher);
    tallis_event_workers_stop(workers, NULL);
}

static void bad_arguments_are_refused(void **state)
{
    tallis_client *client = *state;
    tallis_event event = {0};
    tallis_event_workers *workers = NULL;
    const char *names[] = {"good", NULL};
    assert_status(tallis_event_add(client, "", 1, NULL, &test_error), TALLIS_INVALID);
    assert_status(tallis_event_add(NULL, "a", 1, NULL, &test_error), TALLIS_INVALID);
    assert_status(tallis_event_send(client, "a", &event, 0, NULL, NULL, NULL), TALLIS_INVALID);
    assert_status(tallis_event_send(client, "a", &event, 1001, NULL, NULL, NULL), TALLIS_INVALID);
    assert_status(tallis_event_wait(client, "a", NULL, 0, NULL, NULL), TALLIS_INVALID);
    assert_status(tallis_event_workers_start(client, names, 0, NULL, &workers, NULL),
                  TALLIS_INVALID);
    assert_status(tallis_event_workers_start(client, names, 2, NULL, &workers, NULL),
                  TALLIS_INVALID);
    assert_null(workers);
    assert_status(tallis_event_parse("+9223372036854775808", 20, &event, NULL), TALLIS_INVALID);
    assert_status(tallis_event_parse("+-1", 3, &event, NULL), TALLIS_INVALID);
    assert_ok(tallis_event_parse("-9223372036854775808", 20, &event, &test_error));
    assert_int_equal(event.delta, INT64_MIN);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        client_test(events_wait_for_a_worker_and_keep_their_order),
        client_test(the_whole_range_is_exact),
        client_test(one_event_of_an_entry_is_rejected_alone),
        client_test(a_forgotten_rejection_does_not_pass_for_success),
        client_test(a_long_run_is_exact_up_to_the_end_of_the_range),
        client_test(a_full_backlog_refuses_exactly_the_excess),
        client_test(history_is_trimmed_to_its_retention),
        client_test(a_key_of_another_type_is_left_alone_and_its_events_wait),
        client_test(a_deleted_event_is_lost_and_the_queue_starts_again),
        cmocka_unit_test(any_name_is_found),
        client_test(threads_produce_work_and_wait_at_once),
        client_test(a_watcher_follows_the_value),
        client_test(asynchronous_calls_call_back),
        cmocka_unit_test(closing_the_client_ends_what_is_open),
        client_test(bad_arguments_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
