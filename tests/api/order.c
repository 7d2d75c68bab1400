/* One thread's asynchronous calls keep their order, even those that take several round trips. */
#include <stdio.h>
#include <tallis/tallis.h>

#include "support/api.h"

enum {
    ROUNDS = 20,
    SETS = 300 /* more than a merge reads at once */
};

static void add_id(tallis_client *client, const char *set, int id)
{
    assert_ok(tallis_uv_add_async(client, set, &id, sizeof id, NULL, NULL, NULL, &test_error));
}

static void merge(tallis_client *client, const char *into, const char *const *sets, size_t count)
{
    assert_ok(tallis_uv_merge_async(client, into, sets, count, NULL, NULL, NULL, &test_error));
}

static void remove_key(tallis_client *client, const char *name)
{
    tallis_command_options one_key = {.size = sizeof one_key, .first_key = 1, .key_count = 1};
    assert_ok(tallis_command_run_async(client, TALLIS_WORDS("DEL", name), &one_key, NULL, NULL,
                                       &test_error));
}

static int64_t count_next(tallis_client *client, const char *set)
{
    test_latch latch = {0};
    assert_ok(tallis_uv_count_async(client, set, test_latch_int, &latch, &test_error));
    assert_ok(test_latch_wait(&latch, 1));
    return latch.value;
}

static void merges_roll_up(void **state)
{
    add_id(*state, "hour", 1);
    add_id(*state, "hour", 2);
    merge(*state, "day", &(const char *){"hour"}, 1);
    merge(*state, "month", &(const char *){"day"}, 1);
    remove_key(*state, "day");
    assert_int_equal(count_next(*state, "month"), 2);
    assert_int_equal(count_next(*state, "day"), 0);
}

static void a_late_source_has_its_earlier_merges(void **state)
{
    const char *sets[SETS];
    for (size_t i = 0; i < SETS; i++)
        sets[i] = i + 1 < SETS ? "empty" : "third";
    add_id(*state, "first", 1);
    merge(*state, "second", &(const char *){"first"}, 1);
    merge(*state, "third", &(const char *){"second"}, 1);
    merge(*state, "all", sets, SETS);
    assert_int_equal(count_next(*state, "all"), 1);
}

/* Each set is a bit mask here. Ids this few are counted exactly. */
static void random_merges_give_what_a_serial_model_gives(void **state)
{
    static const char *const names[] = {"m0", "m1", "m2", "m3"};
    static test_latch counts[2000];
    int expected[2000];
    unsigned model[4] = {0};
    size_t reads = 0;
    uint64_t seed = 7;
    for (int step = 0; step < 2000; step++) {
        uint64_t draw = test_random(&seed);
        size_t to = draw % 4, from = draw / 4 % 4;
        unsigned choice = draw / 16 % 8, id = draw / 128 % 8;
        if (choice < 3) {
            merge(*state, names[to], &names[from], 1);
            model[to] |= model[from];
        } else if (choice < 5) {
            add_id(*state, names[to], (int)id);
            model[to] |= 1U << id;
        } else if (choice < 6) {
            remove_key(*state, names[to]);
            model[to] = 0;
        } else {
            expected[reads] = __builtin_popcount(model[to]);
            assert_ok(tallis_uv_count_async(*state, names[to], test_latch_int, &counts[reads++],
                                            &test_error));
        }
    }
    for (size_t i = 0; i < reads; i++) {
        assert_ok(test_latch_wait(&counts[i], 1));
        assert_int_equal(counts[i].value, expected[i]);
    }
}

static void take_views(void *latch, const tallis_error *error, const tallis_visits_report *report)
{
    test_latch_int(latch, error, report ? report->views : 0);
}

static void a_site_is_reported_and_deleted_between_its_visits(void **state)
{
    test_latch reports[ROUNDS] = {0};
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i <= round; i++)
            assert_ok(
                tallis_visits_add_async(*state, "site", "x", 1, NULL, NULL, NULL, &test_error));
        assert_ok(tallis_visits_report_get_async(*state, "site", NULL, take_views, &reports[round],
                                                 &test_error));
        assert_ok(tallis_visits_delete_async(*state, "site", NULL, NULL, &test_error));
    }
    for (int round = 0; round < ROUNDS; round++) {
        assert_ok(test_latch_wait(&reports[round], 1));
        assert_int_equal(reports[round].value, round + 1);
    }
}

/* On a Cluster the key is not in the lock's slot, so the first write checks the lock first. */
static void a_write_under_a_lock_is_not_overtaken(void **state)
{
    tallis_lock *lock = NULL;
    assert_ok(tallis_lock_acquire(*state, "{a}", 0, NULL, &lock, &test_error));
    test_latch read = {0};
    assert_ok(tallis_lock_write_async(lock, "{b}", "1", 1, NULL, NULL, &test_error));
    assert_ok(tallis_counter_get_async(*state, "{b}", test_latch_int, &read, &test_error));
    assert_ok(tallis_lock_write_fenced_async(*state, tallis_lock_fence(lock), "{b}", "2", 1, NULL,
                                             NULL, &test_error));
    assert_ok(tallis_flush(*state, &test_error));
    assert_int_equal(read.value, 1);
    assert_int_equal(witness_int("GET %s", test_key("{b}")), 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        client_test(merges_roll_up),
        client_test(a_late_source_has_its_earlier_merges),
        client_test(random_merges_give_what_a_serial_model_gives),
        client_test(a_site_is_reported_and_deleted_between_its_visits),
        client_test(a_write_under_a_lock_is_not_overtaken),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
