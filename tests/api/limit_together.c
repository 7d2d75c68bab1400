/* Several limiters in one decision, and what else a policy can ask for. */
#include <stdio.h>
#include <tallis/tallis.h>

#include "support/api.h"

#define HOUR_MS INT64_C(3600000)

typedef struct limiter {
    tallis_limit_rule rule;
    tallis_limit_policy policy;
} limiter;

static tallis_limit_policy *hourly(limiter *made, int64_t limit, tallis_limit_algorithm algorithm)
{
    made->rule = (tallis_limit_rule){.limit = limit, .period_ms = 1000 * HOUR_MS};
    made->policy = (tallis_limit_policy){
        .size = sizeof made->policy, .rules = &made->rule, .rule_count = 1, .algorithm = algorithm};
    return &made->policy;
}

#define HOURLY(limit, algorithm)                                                                   \
    hourly(&(limiter){.policy.size = 0}, limit, TALLIS_LIMIT_##algorithm)

static tallis_limit_decision take(tallis_client *client, const char *name,
                                  const tallis_limit_policy *policy)
{
    tallis_limit_decision decision;
    assert_ok(tallis_limit_take(client, name, policy, 1, &decision, &test_error));
    return decision;
}

static tallis_limit_info status_of(tallis_client *client, const char *name)
{
    tallis_limit_info info = {.size = sizeof info};
    assert_ok(tallis_limit_status(client, name, &info, &test_error));
    return info;
}

static uint64_t operations_of(const tallis_client *client)
{
    tallis_stats stats = {.size = sizeof stats};
    tallis_stats_get(client, &stats);
    return stats.operations;
}

static void keep(void *context, const tallis_error *error,
                 const tallis_limit_joint_decision *decision)
{
    if (error)
        test_die("%s", error->message);
    *(tallis_limit_joint_decision *)context = *decision;
}

/* With a tag the limiters share a slot, and calls that are under way together are still exact.
 * Calls that are `alike` have the same terms, and so combine. */
static void check_against_model(tallis_client *client, const char *tag, size_t burst, bool alike)
{
    enum {
        LIMITERS = 12,
        CALLS = 240
    };
    static tallis_limit_joint_decision got[CALLS];
    int64_t left[CALLS][3];
    bool allowed[CALLS];
    limiter limiters[LIMITERS];
    char names[LIMITERS][32];
    int64_t room[LIMITERS];
    uint64_t seed = 16;
    for (size_t i = 0; i < LIMITERS; i++) {
        room[i] = i < 2 ? 100 : alike ? 40 : 10 + (int64_t)(test_random(&seed) % 40);
        hourly(&limiters[i], room[i], (tallis_limit_algorithm)(alike ? i < 2 : i % 4));
        snprintf(names[i], sizeof names[i], "%smodel:%d:%zu", tag, alike, i);
    }
    for (size_t call = 0; call < CALLS; call++) {
        size_t pair[] = {2 + test_random(&seed) % 6, 8 + test_random(&seed) % 4};
        bool swaps = test_random(&seed) % 16 == 0;
        const size_t chosen[] = {pair[swaps], pair[!swaps], test_random(&seed) % 2};
        int64_t cost = 1 + (int64_t)(alike ? call / 100 : test_random(&seed) % 3);
        tallis_limit_request requests[3];
        allowed[call] =
            room[chosen[0]] >= cost && room[chosen[1]] >= cost && room[chosen[2]] >= cost;
        for (size_t i = 0; i < 3; i++) {
            requests[i] = (tallis_limit_request){
                .name = names[chosen[i]], .policy = &limiters[chosen[i]].policy, .cost = cost};
            left[call][i] = room[chosen[i]] -= allowed[call] ? cost : 0;
        }
        assert_ok(
            tallis_limit_take_all_async(client, requests, 3, NULL, keep, &got[call], &test_error));
        if ((call + 1) % burst == 0)
            assert_ok(tallis_flush(client, &test_error));
    }
    for (size_t call = 0; call < CALLS; call++) {
        const tallis_limit_joint_decision *decision = &got[call];
        assert_int_equal(decision->overall.allowed, allowed[call]);
        assert_int_equal(decision->refused_by < 0, allowed[call]);
        assert_true(allowed[call] || decision->each[decision->refused_by].retry_after_ms > 0);
        for (size_t i = 0; i < 3; i++)
            assert_int_equal(decision->each[i].remaining, left[call][i]);
    }
}

static void joint_decisions_agree_with_a_model(void **state)
{
    check_against_model(*state, "{one}", 60, false);
    check_against_model(*state, "{one}", 60, true);
    check_against_model(*state, "", test_topology_is("cluster") ? 1 : 60, false);
}

/* Together they name more keys than one group of decisions can hold. */
static void many_of_the_widest_decisions_share_out_their_room(void **state)
{
    enum {
        WIDTH = TALLIS_LIMIT_JOINT_MAX,
        CALLS = 120,
        ROOM = 100
    };
    static tallis_limit_joint_decision got[CALLS];
    const tallis_limit_policy *policy = HOURLY(ROOM, FIXED);
    for (int call = 0; call < CALLS; call++) {
        char names[WIDTH][32];
        tallis_limit_request requests[WIDTH];
        for (int i = 0; i < WIDTH; i++) {
            snprintf(names[i], sizeof names[i], "{wide}:%d:%d", i, i == WIDTH - 1 ? 0 : call);
            requests[i] = (tallis_limit_request){.name = names[i], .policy = policy, .cost = 1};
        }
        assert_ok(tallis_limit_take_all_async(*state, requests, WIDTH, NULL, keep, &got[call],
                                              &test_error));
    }
    assert_ok(tallis_flush(*state, &test_error));
    for (int call = 0; call < CALLS; call++) {
        assert_int_equal(got[call].refused_by, call < ROOM ? -1 : WIDTH - 1);
        assert_int_equal(got[call].each[WIDTH - 2].remaining, ROOM - (call < ROOM));
    }
}

typedef struct race {
    tallis_client *clients[2];
    atomic_int others_allowed;
    atomic_int racers_allowed;
} race;

static bool take_pair(tallis_client *client, const char *user, int64_t user_limit, const char *all)
{
    const tallis_limit_request requests[] = {
        {.name = all, .policy = HOURLY(50, SLIDING), .cost = 1},
        {.name = user, .policy = HOURLY(user_limit, SLIDING), .cost = 1}};
    tallis_limit_joint_decision decision;
    tallis_error error;
    if (tallis_limit_take_all(client, requests, 2, NULL, &decision, &error) != TALLIS_OK)
        test_die("%s", error.message);
    return decision.overall.allowed;
}

static void run_race(void *context, size_t index)
{
    race *self = context;
    tallis_client *client = self->clients[index % 2];
    for (int i = 0; i < 49; i++) {
        if (index == 0)
            self->others_allowed += take_pair(client, "grace", 100, "org");
        else
            take_pair(client, "blocked", 1, "org");
        self->racers_allowed += take_pair(client, "racer", 20, "racers");
    }
}

static void a_blocked_caller_uses_none_of_the_others_room(void **state)
{
    race self = {.clients = {*state, test_open(NULL)}};
    assert_true(take_pair(*state, "blocked", 1, "org"));
    test_threads(8, run_race, &self);
    assert_int_equal(self.others_allowed, 49);
    assert_int_equal(self.racers_allowed, 20);
    assert_int_equal(status_of(*state, "racers").rules[0].used, 20);
    test_close(self.clients[1]);
}

static void a_key_of_another_type_charges_no_other(void **state)
{
    witness_int("LPUSH %s x", test_key("tallis:limit:{t}list"));
    const tallis_limit_request requests[] = {
        {.name = "{t}fine", .policy = HOURLY(5, FIXED), .cost = 1},
        {.name = "{t}list", .policy = HOURLY(5, FIXED), .cost = 1},
        {.name = "{t}fine", .policy = HOURLY(5, FIXED), .cost = 1}};
    assert_status(tallis_limit_take_all(*state, requests, 2, NULL, NULL, &test_error),
                  TALLIS_WRONG_TYPE);
    assert_status(tallis_limit_take_all(*state, requests, 3, NULL, NULL, &test_error),
                  TALLIS_INVALID);
    assert_int_equal(status_of(*state, "{t}fine").rule_count, 0);
}

static void a_refused_decision_leaves_the_other_limiters_as_they_were(void **state)
{
    const tallis_limit_request requests[] = {
        {.name = "{r}roomy", .policy = HOURLY(5, SLIDING), .cost = 1},
        {.name = "{r}full", .policy = HOURLY(1, FIXED), .cost = 1}};
    assert_true(take(*state, "{r}roomy", HOURLY(5, FIXED)).allowed);
    assert_true(take(*state, "{r}full", requests[1].policy).allowed);
    tallis_limit_joint_decision joint;
    assert_ok(tallis_limit_take_all(*state, requests, 2, NULL, &joint, &test_error));
    assert_int_equal(joint.refused_by, 1);
    assert_int_equal(status_of(*state, "{r}roomy").rule_count, 1);
}

static void note_outcome(void *outcome, const tallis_error *error,
                         const tallis_limit_joint_decision *decision)
{
    *(int *)outcome = error ? -(int)error->status : decision->overall.allowed;
}

/* Takes from each user's limiter and a shared one, in calls that are under way together. */
static void take_for_each(tallis_client *client, const char *const *users, size_t count,
                          const char *shared, int *outcomes)
{
    tallis_limit_policy *policy = HOURLY(2, FIXED);
    policy->lockout_ms = 2000 * HOUR_MS;
    for (size_t i = 0; i < count; i++) {
        const tallis_limit_request requests[] = {
            {.name = users[i], .policy = policy, .cost = 1},
            {.name = shared, .policy = HOURLY(1000, FIXED), .cost = 1}};
        assert_ok(tallis_limit_take_all_async(client, requests, 2, NULL, note_outcome, &outcomes[i],
                                              &test_error));
    }
    assert_ok(tallis_flush(client, &test_error));
}

static void decisions_that_combine_fail_and_lock_out_separately(void **state)
{
    const char *const users[] = {"{c}first", "{c}ada", "{c}list", "{c}ada",
                                 "{c}bob",   "{c}ada", "{c}list", "{c}bob"};
    const int expected[] = {1, 1, -TALLIS_WRONG_TYPE, 1, 1, 0, -TALLIS_WRONG_TYPE, 1};
    int outcomes[sizeof expected / sizeof *expected];
    witness_int("LPUSH %s x", test_key("tallis:limit:{c}list"));
    take_for_each(*state, users, sizeof users / sizeof *users, "{c}all", outcomes);
    assert_memory_equal(outcomes, expected, sizeof expected);
    assert_int_equal(status_of(*state, "{c}all").rules[0].used, 5);
    assert_true(status_of(*state, "{c}ada").lockout_ms > 0);
    assert_int_equal(status_of(*state, "{c}bob").lockout_ms, 0);
}

static void a_once_key_is_charged_once(void **state)
{
    bool replayed = true;
    tallis_once once = {.size = sizeof once, .key = "request-1", .replayed = &replayed};
    tallis_limit_options options = {.size = sizeof options, .once = &once};
    const tallis_limit_policy *policy = HOURLY(2, SLIDING);
    tallis_limit_decision decision;
    for (int i = 0; i < 3; i++) {
        assert_ok(
            tallis_limit_take_with(*state, "keyed", policy, 1, &options, &decision, &test_error));
        assert_true(decision.allowed && decision.remaining == 1 && replayed == (i > 0));
    }
    assert_status(tallis_limit_take_with(*state, "keyed", policy, 2, &options, NULL, &test_error),
                  TALLIS_INVALID);

    /* A refusal is repeated too, even when there is room again. */
    once.key = "request-2";
    for (int i = 0; i < 2; i++) {
        assert_ok(
            tallis_limit_take_with(*state, "keyed", policy, 2, &options, &decision, &test_error));
        assert_true(!decision.allowed && replayed == (i > 0));
        assert_ok(tallis_limit_reset(*state, "keyed", &test_error));
    }
}

static void a_lockout_outlasts_the_window_for_every_caller(void **state)
{
    tallis_limit_rule brief = {.limit = 1, .period_ms = 300};
    tallis_limit_policy plain = {.size = sizeof plain, .rules = &brief, .rule_count = 1};
    tallis_limit_policy strict = plain;
    strict.lockout_ms = HOUR_MS;
    tallis_limit_decision decision;
    assert_eventually(!(decision = take(*state, "login", &strict)).allowed);
    assert_int_equal(decision.retry_after_ms, HOUR_MS);

    assert_eventually(status_of(*state, "login").rule_count == 0);
    assert_true(status_of(*state, "login").blocked);
    assert_false(take(*state, "login", &plain).allowed);
    tallis_limit_decision later = take(*state, "login", &strict);
    assert_int_equal(later.retry_after_ms,
                     HOUR_MS - (later.decided_at_us - decision.decided_at_us) / 1000);
    assert_ok(tallis_limit_reset(*state, "login", &test_error));
    assert_true(take(*state, "login", &strict).allowed);
}

static void nothing_remains_once_a_refusal_starts_a_lockout(void **state)
{
    tallis_limit_policy *policy = HOURLY(3, FIXED);
    policy->lockout_ms = HOUR_MS;
    const int64_t remaining[] = {1, 0, 0};
    const tallis_limit_request requests[] = {
        {.name = "{n}ada", .policy = policy, .cost = 2},
        {.name = "{n}all", .policy = HOURLY(100, FIXED), .cost = 1}};
    tallis_limit_joint_decision joint[3];
    for (size_t i = 0; i < 3; i++)
        assert_ok(
            tallis_limit_take_all_async(*state, requests, 2, NULL, keep, &joint[i], &test_error));
    assert_ok(tallis_flush(*state, &test_error));
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(joint[i].each[0].remaining, remaining[i]);
}

static void a_remembered_refusal_asks_no_server(void **state)
{
    tallis_limit_policy *policy = HOURLY(1, FIXED);
    policy->remember_refusals_ms = HOUR_MS;
    assert_true(take(*state, "flood", policy).allowed);
    assert_false(take(*state, "flood", policy).remembered);

    uint64_t before = operations_of(*state);
    for (int i = 0; i < 1000; i++) {
        tallis_limit_decision decision = take(*state, "flood", policy);
        assert_true(!decision.allowed && decision.remembered && decision.retry_after_ms > HOUR_MS);
    }
    const tallis_limit_request both[] = {{.name = "other", .policy = policy, .cost = 1},
                                         {.name = "flood", .policy = policy, .cost = 1}};
    tallis_limit_joint_decision joint;
    assert_ok(tallis_limit_take_all(*state, both, 2, NULL, &joint, &test_error));
    assert_true(joint.refused_by == 1 && joint.overall.remembered);
    assert_int_equal(operations_of(*state), before);

    assert_ok(tallis_limit_reset(*state, "flood", &test_error));
    assert_true(take(*state, "flood", policy).allowed);
    policy->remember_refusals_ms = 20;
    assert_false(take(*state, "flood", policy).allowed);
    assert_eventually(!take(*state, "flood", policy).remembered);
}

static void the_longest_remembered_refusal_answers_a_joint_decision(void **state)
{
    tallis_limit_policy *brief = HOURLY(1, FIXED);
    tallis_limit_policy *strict = HOURLY(1, FIXED);
    brief->remember_refusals_ms = strict->remember_refusals_ms = HOUR_MS;
    strict->lockout_ms = 2000 * HOUR_MS;
    const tallis_limit_request both[] = {{.name = "brief", .policy = brief, .cost = 1},
                                         {.name = "strict", .policy = strict, .cost = 1}};
    for (int i = 0; i < 3; i++) {
        tallis_limit_joint_decision joint;
        assert_ok(tallis_limit_take_all(*state, both, 2, NULL, &joint, &test_error));
        assert_int_equal(joint.refused_by, i == 0 ? -1 : 1);
        assert_int_equal(joint.overall.remembered, i == 2);
    }
}

static void on_decision(void *latch, const tallis_error *error,
                        const tallis_limit_decision *decision)
{
    test_latch_int(latch, error, decision->allowed);
}

/* The cheap calls come from another client, and take each token as it comes. */
static void cheap_calls_do_not_starve_a_costly_wait(void **state)
{
    const tallis_limit_rule rule = {.limit = 10, .period_ms = 500};
    const tallis_limit_policy policy = {
        .size = sizeof policy, .rules = &rule, .rule_count = 1, .algorithm = TALLIS_LIMIT_BUCKET};
    tallis_client *other = test_open(NULL);
    test_latch costly = {0};
    assert_eventually(!take(other, "shared", &policy).allowed);
    assert_ok(tallis_limit_wait_async(*state, "shared", &policy, 10, 10000, on_decision, &costly,
                                      &test_error));
    while (costly.calls == 0)
        take(other, "shared", &policy);
    assert_ok(test_latch_wait(&costly, 1));
    assert_true(costly.value);
    assert_eventually(take(other, "shared", &policy).allowed);
    test_close(other);
}

static void a_status_needs_no_rule(void **state)
{
    for (int algorithm = 0; algorithm < 4; algorithm++) {
        char name[32];
        snprintf(name, sizeof name, "status:%d", algorithm);
        const tallis_limit_policy *policy =
            hourly(&(limiter){.policy.size = 0}, 3, (tallis_limit_algorithm)algorithm);
        for (int64_t used = 1; used <= 3; used++) {
            take(*state, name, policy);
            tallis_limit_info info = status_of(*state, name);
            assert_int_equal(info.rule_count, 1);
            assert_int_equal(info.rules[0].algorithm, algorithm);
            assert_int_equal(info.rules[0].used, used);
            assert_int_equal(info.blocked, used == 3);
            assert_true(used < 3 || (info.rules[0].limit == 3 && info.retry_after_ms > HOUR_MS));
        }
        assert_ok(tallis_limit_refund(*state, name, policy, 1, NULL, NULL, &test_error));
        assert_false(status_of(*state, name).blocked);
    }

    /* A limit that was lowered blocks without any take having filled it. */
    take(*state, "lowered", HOURLY(5, SLIDING));
    take(*state, "lowered", HOURLY(1, SLIDING));
    assert_true(status_of(*state, "lowered").blocked);
}

static void headers_name_each_limiter_and_cannot_be_split(void **state)
{
    (void)state;
    tallis_limit_joint_decision joint = {
        .count = 2,
        .each = {
            {.remaining = 4, .rule = {.limit = 5, .period_ms = 60000}, .rule_reset_after_ms = 1},
            {.retry_after_ms = 1500, .rule = {.limit = 9, .period_months = 1}}}};
    joint.overall = joint.each[1];
    tallis_limit_headers headers;
    tallis_limit_joint_headers_format(&joint, (const char *[]){"user", "a\"\r\nb"}, &headers);
    assert_string_equal(headers.rate_limit, "\"user\";r=4;t=1, \"a___b\";r=0;t=2");
    assert_string_equal(headers.rate_limit_policy, "\"user\";q=5;w=60, \"a___b\";q=9");
    assert_string_equal(headers.retry_after, "2");
    tallis_limit_joint_headers_format(&joint, NULL, &headers);
    assert_string_equal(headers.rate_limit_policy, "\"limit-1\";q=5;w=60, \"limit-2\";q=9");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        client_test(joint_decisions_agree_with_a_model),
        client_test(many_of_the_widest_decisions_share_out_their_room),
        client_test(a_blocked_caller_uses_none_of_the_others_room),
        client_test(a_key_of_another_type_charges_no_other),
        client_test(a_refused_decision_leaves_the_other_limiters_as_they_were),
        client_test(decisions_that_combine_fail_and_lock_out_separately),
        client_test(a_once_key_is_charged_once),
        client_test(a_lockout_outlasts_the_window_for_every_caller),
        client_test(nothing_remains_once_a_refusal_starts_a_lockout),
        client_test(a_remembered_refusal_asks_no_server),
        client_test(the_longest_remembered_refusal_answers_a_joint_decision),
        client_test(cheap_calls_do_not_starve_a_costly_wait),
        client_test(a_status_needs_no_rule),
        cmocka_unit_test(headers_name_each_limiter_and_cannot_be_split),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
