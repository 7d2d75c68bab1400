/* Lists and a client's metrics, through the library. tests/monitor has the commands. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/api.h"

static const tallis_limit_rule once_an_hour = {.limit = 1, .period_ms = 3600000};
static const tallis_limit_policy policy = {.size = sizeof policy,
                                           .rules = &once_an_hour,
                                           .rule_count = 1,
                                           .on_outage = TALLIS_LIMIT_ALLOW};

/* The value of a sample, or -1 if there is none. */
static int64_t metric(tallis_client *client, const char *sample)
{
    char start[200];
    char *text = NULL;
    snprintf(start, sizeof start, "\ntallis_client_%s ", sample);
    assert_ok(tallis_metrics_get(client, &text, &test_error));
    const char *found = strstr(text, start);
    int64_t value = found ? strtoll(found + strlen(start), NULL, 10) : -1;
    free(text);
    return value;
}

static void latch_list(void *latch, const tallis_error *error, const tallis_list *list)
{
    test_latch_int(latch, error, list ? (int64_t)list->count : -1);
}

static void objects_are_listed_once_and_in_order(void **state)
{
    tallis_lock *lock = NULL;
    tallis_list *list = NULL;
    assert_ok(tallis_lock_acquire(
        *state, "listed-z", 0,
        &(tallis_lock_options){.size = sizeof(tallis_lock_options), .shared = true}, &lock,
        &test_error));
    assert_ok(tallis_limit_take(*state, "listed-b", &policy, 1, NULL, &test_error));
    assert_ok(tallis_limit_take(*state, "listed-a", &policy, 1, NULL, &test_error));
    tallis_list_options options = {.size = sizeof options, .match = "listed-*"};
    assert_ok(tallis_list_get(*state, &options, &list, &test_error));
    assert_int_equal(list->count, 3);
    assert_int_equal(list->objects[0].kind, TALLIS_OBJECT_LOCK);
    assert_string_equal(list->objects[0].name, "listed-z");
    assert_string_equal(list->objects[1].name, "listed-a");
    tallis_list_free(list);
    assert_ok(tallis_lock_release(lock, &test_error));

    test_latch listed = {0};
    options.kinds = TALLIS_OBJECT_LIMITER;
    assert_ok(tallis_list_get_async(*state, &options, latch_list, &listed, &test_error));
    assert_ok(test_latch_wait(&listed, 1));
    assert_int_equal(listed.value, 2);
    options.kinds = 1000;
    assert_status(tallis_list_get(*state, &options, &list, &test_error), TALLIS_INVALID);
}

static void calls_are_counted_by_feature_and_status(void **state)
{
    for (int i = 0; i < 100; i++)
        assert_ok(tallis_counter_add_async(*state, "n", 1, NULL, NULL, NULL, &test_error));
    assert_ok(tallis_flush(*state, &test_error));
    assert_status(tallis_ttl_clear(*state, "absent", &test_error), TALLIS_NOT_FOUND);
    for (int i = 0; i < 3; i++)
        assert_ok(tallis_limit_take(*state, "ada", &policy, 1, NULL, &test_error));

    assert_int_equal(metric(*state, "calls_total{feature=\"counter\",status=\"ok\"}"), 100);
    assert_int_equal(metric(*state, "calls_total{feature=\"ttl\",status=\"not_found\"}"), 1);
    assert_int_equal(
        metric(*state, "call_duration_seconds_bucket{feature=\"counter\",le=\"+Inf\"}"), 100);
    assert_in_range(
        metric(*state, "call_duration_seconds_bucket{feature=\"counter\",le=\"0.00025\"}"), 0, 100);
    assert_int_equal(metric(*state, "limit_refusals_total"), 2);
    assert_int_equal(metric(*state, "limit_degraded_total"), 0);
    assert_int_equal(metric(*state, "queue_depth"), 0);
    assert_in_range(metric(*state, "connections"), 1, 3);
    assert_int_equal(metric(*state, "unreplicated_writes_total"),
                     test_topology_is("single") || test_service_is(NULL) ? 100 : 0);
}

static void reading_a_history_counts_as_a_call_on_events(void **state)
{
    tallis_event_record record;
    tallis_event_rejection rejection;
    size_t count = 0;
    assert_ok(tallis_event_log(*state, "n", &record, 1, &count, &test_error));
    assert_ok(tallis_event_rejections(*state, "n", &rejection, 1, &count, &test_error));
    assert_int_equal(metric(*state, "calls_total{feature=\"event\",status=\"ok\"}"), 2);
}

static void an_outage_shows(void **state)
{
    (void)state;
    const tallis_options options = {.size = sizeof options, .lazy = true, .timeout_ms = 100};
    tallis_client *client = NULL;
    char url[300];
    snprintf(url, sizeof url, "unix://%s/no-server", getenv("XDG_STATE_HOME"));
    assert_ok(tallis_open_with(&client, url, &options, &test_error));
    assert_status(tallis_counter_add(client, "n", 1, NULL, &test_error), TALLIS_UNAVAILABLE);
    assert_ok(tallis_limit_take(client, "ada", &policy, 1, NULL, &test_error));
    assert_int_equal(metric(client, "calls_total{feature=\"counter\",status=\"unavailable\"}"), 1);
    assert_int_equal(metric(client, "limit_degraded_total"), 1);
    assert_int_equal(metric(client, "connections"), 0);
    test_close(client);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        client_test(objects_are_listed_once_and_in_order),
        client_test(calls_are_counted_by_feature_and_status),
        client_test(reading_a_history_counts_as_a_call_on_events),
        client_test(an_outage_shows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
