#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/api.h"

#define HOUR_MS INT64_C(3600000)
#define YEAR_MS (HOUR_MS * 24 * 365)

/* A policy that lasts as long as the enclosing block. */
#define POLICY(kind, ...)                                                                          \
    (&(tallis_limit_policy){.size = sizeof(tallis_limit_policy),                                   \
                            .algorithm = TALLIS_LIMIT_##kind,                                      \
                            .rules = (tallis_limit_rule[]){__VA_ARGS__},                           \
                            .rule_count = sizeof((tallis_limit_rule[]){__VA_ARGS__}) /             \
                                          sizeof(tallis_limit_rule)})
#define RULE(n, period)                                                                            \
    {                                                                                              \
        .limit = (n), .period_ms = (period)                                                        \
    }

typedef struct outcome {
    atomic_bool called;
    tallis_status status;
    tallis_limit_decision decision;
} outcome;

static void record(void *context, const tallis_error *error, const tallis_limit_decision *decision)
{
    outcome *own = context;
    own->status = error ? error->status : TALLIS_OK;
    own->decision = *decision;
    own->called = true;
}

static tallis_limit_decision take(tallis_client *client, const char *name,
                                  const tallis_limit_policy *policy, int64_t cost)
{
    tallis_limit_decision decision;
    assert_ok(tallis_limit_take(client, name, policy, cost, &decision, &test_error));
    return decision;
}

static int64_t room(tallis_client *client, const char *name, const tallis_limit_policy *policy)
{
    tallis_limit_decision decision;
    assert_ok(tallis_limit_peek(client, name, policy, 1, &decision, &test_error));
    return decision.remaining;
}

/* The caller frees the outcomes. */
static outcome *take_together(tallis_client *client, const char *name,
                              const tallis_limit_policy *policy, size_t count)
{
    outcome *outcomes = test_alloc(count, sizeof *outcomes);
    for (size_t i = 0; i < count; i++)
        assert_ok(
            tallis_limit_take_async(client, name, policy, 1, record, &outcomes[i], &test_error));
    assert_ok(tallis_flush(client, &test_error));
    return outcomes;
}

static void a_refusal_by_one_rule_charges_none(void **state)
{
    const tallis_limit_policy *both = POLICY(SLIDING, RULE(10, YEAR_MS), RULE(4, HOUR_MS));
    tallis_limit_decision decision = take(*state, "both", both, 3);
    assert_true(decision.allowed);
    assert_int_equal(decision.remaining, 1);
    assert_int_equal(decision.rule.limit, 4);
    assert_int_equal(decision.rule_reset_after_ms, HOUR_MS);
    assert_int_equal(decision.reset_after_ms, YEAR_MS);

    decision = take(*state, "both", both, 2);
    assert_false(decision.allowed);
    assert_in_range(decision.retry_after_ms, HOUR_MS / 2, HOUR_MS);
    assert_int_equal(room(*state, "both", POLICY(SLIDING, RULE(10, YEAR_MS))), 7);

    decision = take(*state, "both", POLICY(SLIDING, RULE(3, HOUR_MS), RULE(3, YEAR_MS)), 1);
    assert_in_range(decision.retry_after_ms, YEAR_MS - HOUR_MS, YEAR_MS);
}

static void combined_calls_are_decided_in_order(void **state)
{
    tallis_stats stats = {.size = sizeof stats};
    outcome *outcomes = take_together(*state, "order", POLICY(FIXED, RULE(1000, HOUR_MS)), 3000);
    for (int64_t i = 0; i < 3000; i++) {
        const tallis_limit_decision *decision = &outcomes[i].decision;
        assert_int_equal(decision->allowed, i < 1000);
        assert_int_equal(decision->remaining, i < 1000 ? 999 - i : 0);
        assert_int_equal(decision->retry_after_ms, i < 1000 ? 0 : decision->reset_after_ms);
    }
    tallis_stats_get(*state, &stats);
    assert_true(stats.batches < stats.operations);
    free(outcomes);
}

/* The keys share a slot, and so a batch. */
static void keys_in_one_batch_get_their_own_decisions(void **state)
{
    enum {
        KEYS = 200,
        FOREIGN = 80
    };
    const tallis_limit_policy *policy = POLICY(SLIDING, RULE(TALLIS_LIMIT_MAX, HOUR_MS));
    witness_run("SET %s text", test_key("tallis:limit:{batch}80"));
    int64_t started_us = take(*state, "{batch}", policy, 1).decided_at_us;
    outcome seen[2 * KEYS] = {0};
    for (int64_t i = 0; i < 2 * KEYS; i++) {
        char name[32];
        snprintf(name, sizeof name, "{batch}%d", (int)(i % KEYS));
        int64_t cost = i < KEYS ? (INT64_C(1) << i % KEYS % 40) + 1 : 1;
        assert_ok(tallis_limit_take_async(*state, name, policy, cost, record, &seen[i], NULL));
    }
    assert_ok(tallis_flush(*state, &test_error));
    for (int64_t i = 0; i < 2 * KEYS; i++) {
        const tallis_limit_decision *decision = &seen[i].decision;
        assert_int_equal(seen[i].status, i % KEYS == FOREIGN ? TALLIS_WRONG_TYPE : TALLIS_OK);
        if (i % KEYS == FOREIGN)
            continue;
        assert_int_equal(TALLIS_LIMIT_MAX - decision->remaining,
                         (INT64_C(1) << i % KEYS % 40) + 1 + i / KEYS);
        assert_int_equal(decision->reset_after_ms, HOUR_MS);
        assert_in_range(decision->decided_at_us, started_us, started_us + HOUR_MS * 1000);
    }
}

static int64_t end_ms(const tallis_limit_decision *decision)
{
    return decision->decided_at_us / 1000 + decision->reset_after_ms;
}

static void each_combined_call_gets_its_own_reset_time(void **state)
{
    outcome *outcomes = take_together(*state, "bucket", POLICY(BUCKET, RULE(365, YEAR_MS)), 365);
    for (int64_t i = 0; i < 365; i++) {
        int64_t expected = end_ms(&outcomes[0].decision) + i * 24 * HOUR_MS;
        assert_in_range(end_ms(&outcomes[i].decision), expected - 1, expected + 1);
    }
    free(outcomes);

    const tallis_limit_policy *guard =
        POLICY(THRESHOLD, {.limit = 300, .period_ms = HOUR_MS, .threshold = 200});
    tallis_limit_decision first = take(*state, "guard", guard, 1);
    test_sleep_ms(5);
    outcomes = take_together(*state, "guard", guard, 299);
    for (int64_t i = 0; i < 299; i++) {
        if (i + 2 < 200)
            assert_in_range(end_ms(&outcomes[i].decision), end_ms(&first), end_ms(&first) + 1);
        else
            assert_int_equal(outcomes[i].decision.reset_after_ms, HOUR_MS);
    }
    free(outcomes);
}

static void different_calls_on_one_key_keep_their_order(void **state)
{
    enum {
        ROUNDS = 50
    };
    const tallis_limit_policy *policy = POLICY(SLIDING, RULE(10, HOUR_MS));
    outcome seen[ROUNDS][4] = {0};
    for (size_t i = 0; i < ROUNDS; i++) {
        assert_ok(tallis_limit_take_async(*state, "mix", policy, 7, record, &seen[i][0], NULL));
        assert_ok(tallis_limit_take_async(*state, "mix", policy, 4, record, &seen[i][1], NULL));
        assert_ok(tallis_limit_take_async(*state, "mix", policy, 2, record, &seen[i][2], NULL));
        assert_ok(
            tallis_limit_refund_async(*state, "mix", policy, 5, NULL, record, &seen[i][3], NULL));
        assert_ok(tallis_limit_reset_async(*state, "mix", NULL, NULL, NULL));
    }
    assert_ok(tallis_flush(*state, &test_error));
    for (size_t i = 0; i < ROUNDS; i++) {
        assert_int_equal(seen[i][0].decision.remaining, 3);
        assert_false(seen[i][1].decision.allowed);
        assert_int_equal(seen[i][2].decision.remaining, 1);
        assert_int_equal(seen[i][3].decision.remaining, 6);
    }
}

static void a_refund_gives_back_only_what_was_charged(void **state)
{
    const tallis_limit_policy *policy = POLICY(BUCKET, RULE(5, YEAR_MS));
    tallis_limit_decision passed = take(*state, "refund", policy, 4);
    tallis_limit_decision refused = take(*state, "refund", policy, 4);
    assert_ok(tallis_limit_refund(*state, "refund", policy, 4, &refused, &refused, &test_error));
    assert_int_equal(refused.remaining, 1);
    assert_ok(tallis_limit_refund(*state, "refund", policy, 3, &passed, &passed, &test_error));
    assert_int_equal(passed.remaining, 4);
    assert_ok(tallis_limit_refund(*state, "refund", policy, 5, NULL, &passed, &test_error));
    assert_int_equal(passed.remaining, 5);
}

static void the_largest_numbers_are_exact(void **state)
{
    const tallis_limit_policy *policy = POLICY(SLIDING, RULE(TALLIS_LIMIT_MAX, 100 * YEAR_MS));
    tallis_limit_decision decision = take(*state, "huge", policy, TALLIS_LIMIT_MAX - 1);
    assert_int_equal(decision.remaining, 1);
    assert_int_equal(decision.reset_after_ms, 100 * YEAR_MS);
    assert_true(take(*state, "huge", policy, 1).allowed);
    assert_false(take(*state, "huge", policy, 1).allowed);
}

static void waiters_pass_at_the_rate_without_a_stampede(void **state)
{
    enum {
        WAITERS = 100
    };
    const tallis_limit_policy *policy = POLICY(BUCKET, {.limit = 1, .period_ms = 3, .burst = 1});
    static outcome outcomes[WAITERS];
    for (size_t i = 0; i < WAITERS; i++)
        assert_ok(tallis_limit_wait_async(*state, "line", policy, 1, HOUR_MS, record, &outcomes[i],
                                          &test_error));
    tallis_limit_decision last;
    assert_ok(tallis_limit_wait(*state, "line", policy, 1, HOUR_MS, &last, &test_error));
    assert_ok(tallis_flush(*state, &test_error));
    assert_true(last.allowed);
    for (size_t i = 0; i < WAITERS; i++) {
        assert_true(outcomes[i].decision.allowed);
        const tallis_limit_decision *next = i + 1 < WAITERS ? &outcomes[i + 1].decision : &last;
        assert_true(next->decided_at_us - outcomes[i].decision.decided_at_us >= 3000);
    }
    tallis_stats stats = {.size = sizeof stats};
    tallis_stats_get(*state, &stats);
    assert_in_range(stats.operations, WAITERS, 6 * WAITERS);
}

/* Room comes free faster than the waits can look at it, so each look finds some. */
static void a_long_queue_on_a_quick_limiter_asks_little(void **state)
{
    enum {
        WAITERS = 2000
    };
    const tallis_limit_policy *policy = POLICY(BUCKET, {.limit = 2, .period_ms = 1, .burst = 10});
    static outcome outcomes[WAITERS];
    for (size_t i = 0; i < WAITERS; i++)
        assert_ok(tallis_limit_wait_async(*state, "quick", policy, 1, HOUR_MS, record, &outcomes[i],
                                          &test_error));
    for (size_t i = 0; i < WAITERS; i++) {
        assert_eventually(outcomes[i].called);
        assert_true(outcomes[i].decision.allowed);
    }
    tallis_stats stats = {.size = sizeof stats};
    tallis_stats_get(*state, &stats);
    assert_in_range(stats.operations, WAITERS, 10 * WAITERS);
}

static void a_new_wait_leaves_free_room_to_an_older_one(void **state)
{
    (void)state;
    tallis_client *client = test_open(NULL);
    const tallis_limit_policy *policy = POLICY(FIXED, RULE(1, HOUR_MS));
    static outcome older;
    static outcome newer;
    take(client, "freed", policy, 1);

    /* The reset follows the older wait's first try, which has been refused and sent to sleep. */
    assert_ok(tallis_limit_wait_async(client, "freed", policy, 1, YEAR_MS, record, &older, NULL));
    assert_ok(tallis_limit_reset(client, "freed", &test_error));
    assert_ok(tallis_limit_wait_async(client, "freed", policy, 1, YEAR_MS, record, &newer, NULL));
    assert_eventually(older.called || newer.called);
    test_close(client);
    assert_true(older.decision.allowed);
    assert_int_equal(newer.status, TALLIS_CANCELLED);
}

static void a_burst_of_waits_is_served_in_order(void **state)
{
    enum {
        WAITERS = 2000,
        ROOM = 500
    };
    const tallis_limit_policy *policy = POLICY(FIXED, RULE(ROOM, YEAR_MS));
    static outcome outcomes[WAITERS];
    for (size_t i = 0; i < WAITERS; i++)
        assert_ok(tallis_limit_wait_async(*state, "burst", policy, 1, HOUR_MS, record, &outcomes[i],
                                          &test_error));
    for (size_t i = 0; i < WAITERS; i++) {
        assert_eventually(outcomes[i].called);
        assert_int_equal(outcomes[i].status, TALLIS_OK);
        assert_int_equal(outcomes[i].decision.allowed, i < ROOM);
    }
    tallis_stats stats = {.size = sizeof stats};
    tallis_stats_get(*state, &stats);
    assert_in_range(stats.operations, WAITERS, 4 * WAITERS);
}

static void a_wait_that_is_refused_behind_others_starts_a_lockout(void **state)
{
    (void)state;
    tallis_client *client = test_open(NULL);
    const tallis_limit_policy *plain = POLICY(FIXED, RULE(1, HOUR_MS));
    tallis_limit_policy strict = *plain;
    strict.lockout_ms = YEAR_MS;
    static outcome patient;
    tallis_limit_decision decision;
    take(client, "strict", plain, 1);
    assert_ok(tallis_limit_wait_async(client, "strict", plain, 1, YEAR_MS, record, &patient, NULL));
    assert_ok(tallis_limit_wait(client, "strict", &strict, 1, 1000, &decision, &test_error));
    assert_false(decision.allowed);
    assert_int_equal(decision.retry_after_ms, YEAR_MS);
    test_close(client);
}

/* The last wait outlasts the first, and learns nothing of how long the second will take. */
static void a_wait_behind_others_ends_by_its_own_deadline(void **state)
{
    (void)state;
    tallis_client *client = test_open(NULL);
    const tallis_limit_policy *policy =
        POLICY(BUCKET, {.limit = 1, .period_ms = 50, .burst = 99999});
    static outcome brief;
    static outcome patient;
    take(client, "long", policy, 99999);
    assert_ok(tallis_limit_wait_async(client, "long", policy, 2, YEAR_MS, record, &brief, NULL));
    assert_ok(
        tallis_limit_wait_async(client, "long", policy, 99999, YEAR_MS, record, &patient, NULL));
    assert_ok(tallis_limit_wait(client, "long", policy, 2, 400, NULL, &test_error));
    test_close(client);
    assert_int_equal(patient.status, TALLIS_CANCELLED);
}

static void a_hopeless_wait_behind_others_is_refused_at_once(void **state)
{
    (void)state;
    tallis_client *client = test_open("queue=2");
    const tallis_limit_policy *policy =
        POLICY(BUCKET, {.limit = 1, .period_ms = 50, .burst = 99999});
    outcome patient = {0};
    tallis_limit_decision decision;
    take(client, "slow", policy, 99999);
    assert_ok(tallis_limit_wait_async(client, "slow", policy, 99999, YEAR_MS, record, &patient,
                                      &test_error));

    /* The room that comes free is kept for the first, which needs more than an hour. */
    assert_eventually(witness_int("GETBIT %s 0", test_key("tallis:limit:slow")) == 1);
    assert_ok(tallis_limit_wait(client, "slow", policy, 4, HOUR_MS, &decision, &test_error));
    assert_false(decision.allowed);
    assert_ok(tallis_limit_wait(client, "slow", policy, 99999, HOUR_MS, &decision, &test_error));
    assert_false(decision.allowed);

    outcome other = {0};
    assert_ok(tallis_limit_wait_async(client, "slow", policy, 99999, TALLIS_FOREVER, record, &other,
                                      NULL));
    assert_status(tallis_limit_wait_async(client, "slow", policy, 1, 1, NULL, NULL, &test_error),
                  TALLIS_QUEUE_FULL);
    test_close(client);
    assert_true(patient.called && other.called);
    assert_int_equal(patient.status, TALLIS_CANCELLED);
    assert_int_equal(other.status, TALLIS_CANCELLED);
}

typedef struct sleeper {
    tallis_client *client;
    const tallis_limit_policy *policy;
    atomic_bool woke;
} sleeper;

static void *wait_for_permit(void *context)
{
    sleeper *own = context;
    tallis_limit_wait(own->client, "rare", own->policy, 1, TALLIS_FOREVER, NULL, NULL);
    own->woke = true;
    return NULL;
}

static uint64_t operations_of(const tallis_client *client)
{
    tallis_stats stats = {.size = sizeof stats};
    tallis_stats_get(client, &stats);
    return stats.operations;
}

/* A blocking wait tries once, sleeps, and tries again only when its permit is due. */
static void a_flush_does_not_wait_for_a_blocked_thread(void **state)
{
    sleeper other = {.client = *state, .policy = POLICY(FIXED, RULE(1, 3000))};
    take(*state, "rare", other.policy, 1);
    uint64_t before = operations_of(*state);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, wait_for_permit, &other), 0);
    assert_eventually(other.woke || operations_of(*state) > before);
    uint64_t asleep = operations_of(*state);
    assert_ok(tallis_flush(*state, &test_error));
    uint64_t flushed = operations_of(*state);
    pthread_join(thread, NULL);
    assert_int_equal(flushed, asleep);
}

static void an_outage_follows_the_policy(void **state)
{
    (void)state;
    tallis_client *client = NULL;
    tallis_options options = {.size = sizeof options, .lazy = true, .timeout_ms = 30};
    assert_ok(tallis_open_with(&client, "unix:///nonexistent/socket", &options, &test_error));
    tallis_limit_policy *policy = POLICY(SLIDING, RULE(1, HOUR_MS));
    tallis_limit_decision decision = {.allowed = true};
    assert_status(tallis_limit_take(client, "x", policy, 1, &decision, &test_error),
                  TALLIS_UNAVAILABLE);
    assert_false(decision.allowed || decision.degraded);

    policy->on_outage = TALLIS_LIMIT_DENY;
    decision = take(client, "x", policy, 1);
    assert_true(!decision.allowed && decision.degraded);

    policy->on_outage = TALLIS_LIMIT_ALLOW;
    outcome *outcomes = take_together(client, "x", policy, 1);
    assert_int_equal(outcomes->status, TALLIS_OK);
    assert_true(outcomes->decision.allowed && outcomes->decision.degraded);
    assert_status(tallis_limit_refund(client, "x", policy, 1, NULL, NULL, &test_error),
                  TALLIS_UNAVAILABLE);
    free(outcomes);
    test_close(client);
}

static void bad_arguments_are_refused(void **state)
{
    tallis_limit_policy *policy = POLICY(FIXED, RULE(1, HOUR_MS));
    assert_status(tallis_limit_take(*state, "x", NULL, 1, NULL, &test_error), TALLIS_INVALID);
    assert_status(tallis_limit_take(*state, "", policy, 1, NULL, &test_error), TALLIS_INVALID);
    assert_status(tallis_limit_take(NULL, "x", policy, 1, NULL, &test_error), TALLIS_INVALID);
    assert_status(tallis_limit_take(*state, "x", policy, 0, NULL, &test_error), TALLIS_INVALID);
    assert_status(tallis_limit_wait(*state, "x", policy, 1, -2, NULL, &test_error), TALLIS_INVALID);
    assert_status(tallis_limit_wait_async(*state, "x", policy, 2, 1, NULL, NULL, &test_error),
                  TALLIS_INVALID);
    assert_status(tallis_limit_peek(*state, "x", POLICY(FIXED, RULE(1, 0)), 1, NULL, &test_error),
                  TALLIS_INVALID);
    assert_contains(test_error.message, "period is zero");

    pid_t child = fork();
    if (child == 0)
        _exit(tallis_limit_take(*state, "x", policy, 1, NULL, NULL) != TALLIS_FORKED);
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void headers_round_up(void **state)
{
    (void)state;
    tallis_limit_headers headers;
    tallis_limit_decision decision = {.retry_after_ms = 1001, .rule = RULE(5, 2500)};
    tallis_limit_headers_format(&decision, &headers);
    assert_string_equal(headers.rate_limit, "\"default\";r=0;t=2");
    assert_string_equal(headers.rate_limit_policy, "\"default\";q=5");
    assert_string_equal(headers.retry_after, "2");
    tallis_limit_headers_format(&(tallis_limit_decision){.degraded = true}, &headers);
    assert_string_equal(headers.rate_limit, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        client_test(a_refusal_by_one_rule_charges_none),
        client_test(combined_calls_are_decided_in_order),
        client_test(keys_in_one_batch_get_their_own_decisions),
        client_test(each_combined_call_gets_its_own_reset_time),
        client_test(different_calls_on_one_key_keep_their_order),
        client_test(a_refund_gives_back_only_what_was_charged),
        client_test(the_largest_numbers_are_exact),
        client_test(waiters_pass_at_the_rate_without_a_stampede),
        client_test(a_long_queue_on_a_quick_limiter_asks_little),
        cmocka_unit_test(a_new_wait_leaves_free_room_to_an_older_one),
        client_test(a_burst_of_waits_is_served_in_order),
        cmocka_unit_test(a_wait_that_is_refused_behind_others_starts_a_lockout),
        cmocka_unit_test(a_wait_behind_others_ends_by_its_own_deadline),
        cmocka_unit_test(a_hopeless_wait_behind_others_is_refused_at_once),
        client_test(a_flush_does_not_wait_for_a_blocked_thread),
        cmocka_unit_test(an_outage_follows_the_policy),
        client_test(bad_arguments_are_refused),
        cmocka_unit_test(headers_round_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
