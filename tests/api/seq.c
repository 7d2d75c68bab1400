#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/api.h"

#define OPTIONS(...) (&(tallis_seq_options){.size = sizeof(tallis_seq_options), __VA_ARGS__})

typedef struct outcome {
    tallis_status status;
    int64_t number;
} outcome;

static void record(void *context, const tallis_error *error, int64_t number)
{
    *(outcome *)context = (outcome){error ? error->status : TALLIS_OK, number};
}

static void create(tallis_client *client, const char *name, int64_t start)
{
    assert_ok(tallis_seq_create(client, name, start, NULL, &test_error));
}

static int64_t next(tallis_client *client, const char *name, const tallis_seq_options *options)
{
    int64_t number = 0;
    assert_ok(tallis_seq_next_with(client, name, options, &number, &test_error));
    return number;
}

/* The caller frees the outcomes. */
static outcome *next_together(tallis_client *client, const char *name,
                              const tallis_seq_options *options, size_t count)
{
    outcome *outcomes = test_alloc(count, sizeof *outcomes);
    for (size_t i = 0; i < count; i++)
        assert_ok(tallis_seq_next_async(client, name, options, record, &outcomes[i], &test_error));
    assert_ok(tallis_flush(client, &test_error));
    return outcomes;
}

static void only_create_makes_a_sequence(void **state)
{
    assert_status(tallis_seq_next(*state, "{a", NULL, &test_error), TALLIS_NOT_FOUND);
    assert_status(tallis_seq_next_with(*state, "{a", OPTIONS(.block = 9), NULL, &test_error),
                  TALLIS_NOT_FOUND);
    assert_int_equal(witness_int("EXISTS %s", test_key("{a")), 0);

    bool created = false;
    assert_ok(tallis_seq_create(*state, "{a", -1, &created, &test_error));
    assert_true(created);
    assert_ok(tallis_seq_create(*state, "{a", 50, &created, &test_error));
    assert_false(created);
    assert_int_equal(next(*state, "{a", NULL), -1);
    assert_int_equal(witness_int("INCR %s", test_key("{a")), 0);

    int64_t first = 0;
    assert_ok(tallis_seq_reserve(*state, "{a", INT64_C(1) << 60, &first, &test_error));
    assert_int_equal(first, 1);
    assert_int_equal(next(*state, "{a", NULL), (INT64_C(1) << 60) + 1);
}

static void asynchronous_calls_get_numbers_in_order(void **state)
{
    create(*state, "order", 1);
    int64_t expected = 1;
    for (int64_t block = 0; block < 300; block = 3 * block + 1) {
        outcome *outcomes = next_together(*state, "order", OPTIONS(.block = block), 1000);
        for (size_t i = 0; i < 1000; i++)
            assert_int_equal(outcomes[i].number, expected++);
        free(outcomes);
    }
}

static void random_steps_cover_their_range(void **state)
{
    create(*state, "random", 1);
    outcome *outcomes = next_together(*state, "random", OPTIONS(.random_step = 4), 2000);
    int64_t seen[5] = {0};
    for (size_t i = 0; i < 2000; i++) {
        int64_t step = outcomes[i].number - (i > 0 ? outcomes[i - 1].number : 0);
        assert_in_range(step, 1, 4);
        seen[step]++;
    }
    for (size_t step = 1; step <= 4; step++)
        assert_in_range(seen[step], 350, 650);
    free(outcomes);
}

enum {
    THREADS = 8,
    EACH = 1000
};

typedef struct crowd {
    tallis_client *clients[2];
    int64_t numbers[THREADS * EACH];
} crowd;

static void take_many(void *context, size_t index)
{
    crowd *all = context;
    for (size_t i = 0; i < EACH; i++) {
        tallis_error error;
        int64_t *number = &all->numbers[index * EACH + i];
        int64_t block = i % 100 == 99 ? 0 : 64;
        if (tallis_seq_next_with(all->clients[index % 2], "crowd", OPTIONS(.block = block), number,
                                 &error) != TALLIS_OK)
            test_die("%s", error.message);
        if (i > 0 && number[0] <= number[-1])
            test_die("a thread's numbers fell");
    }
}

static int compare(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

static void blocks_are_unique_everywhere_and_rise_within_a_client(void **state)
{
    create(*state, "crowd", 1);
    crowd *all = test_alloc(1, sizeof *all);
    all->clients[0] = *state;
    all->clients[1] = test_open(NULL);
    test_threads(THREADS, take_many, all);
    test_close(all->clients[1]);
    qsort(all->numbers, THREADS * EACH, sizeof *all->numbers, compare);
    for (size_t i = 1; i < THREADS * EACH; i++)
        assert_true(all->numbers[i - 1] < all->numbers[i]);
    free(all);
}

static void the_next_block_is_reserved_ahead(void **state)
{
    create(*state, "ahead", 1);
    for (int64_t i = 1; i <= 60; i++)
        assert_int_equal(next(*state, "ahead", OPTIONS(.block = 100)), i);
    assert_eventually(witness_int("GET %s", test_key("ahead")) == 201);

    assert_ok(tallis_seq_raise(*state, "ahead", 500, NULL, &test_error));
    assert_int_equal(next(*state, "ahead", OPTIONS(.block = 100)), 501);
}

static void a_fallen_value_issues_nothing_until_it_is_raised(void **state)
{
    create(*state, "fell", 1);
    assert_ok(tallis_seq_reserve(*state, "fell", 10, NULL, &test_error));
    witness_run("SET %s 9", test_key("fell"));
    for (int64_t block = 0; block < 3; block++)
        assert_status(
            tallis_seq_next_with(*state, "fell", OPTIONS(.block = block), NULL, &test_error),
            TALLIS_LOST);
    assert_contains(test_error.message, "up to 10");
    assert_int_equal(witness_int("GET %s", test_key("fell")), 9);

    witness_run("DEL %s", test_key("fell"));
    assert_status(tallis_seq_next(*state, "fell", NULL, &test_error), TALLIS_LOST);

    /* As after a restore from a backup, only this client knows of the numbers. */
    tallis_client *other = test_open(NULL);
    assert_ok(tallis_seq_delete(other, "fell", NULL, &test_error));
    test_close(other);
    create(*state, "fell", 1);
    assert_status(tallis_seq_next(*state, "fell", NULL, &test_error), TALLIS_LOST);

    int64_t value = 0;
    assert_ok(tallis_seq_raise(*state, "fell", 10, &value, &test_error));
    assert_ok(tallis_seq_raise(*state, "fell", 3, &value, &test_error));
    assert_int_equal(value, 10);
    assert_int_equal(next(*state, "fell", NULL), 11);
}

static void a_deleted_sequence_starts_again_in_order(void **state)
{
    for (int round = 0; round < 3; round++) {
        assert_ok(tallis_seq_delete_async(*state, "again", NULL, NULL, &test_error));
        assert_ok(tallis_seq_create_async(*state, "again", 1, NULL, NULL, &test_error));
        outcome *outcomes = next_together(*state, "again", OPTIONS(.block = 8), 20);
        for (int64_t i = 0; i < 20; i++)
            assert_int_equal(outcomes[i].number, i + 1);
        free(outcomes);
    }
}

static void names_that_go_unused_are_forgotten(void **state)
{
    static char name[60000];
    memset(name, 'n', sizeof name - 1);
    create(*state, name, 1);
    assert_int_equal(next(*state, name, OPTIONS(.block = 100)), 1);
    for (int i = 0; i < 400; i++) {
        (void)snprintf(name, 12, "%03d", i);
        name[3] = 'n';
        assert_status(tallis_seq_next(*state, name, NULL, NULL), TALLIS_NOT_FOUND);
    }
    memset(name, 'n', 3);
    assert_true(next(*state, name, OPTIONS(.block = 100)) > 100);
}

static void lost_state_voids_the_numbers_in_stock(void **state)
{
    create(*state, "void", 1);
    next(*state, "void", OPTIONS(.block = 1000));
    witness_run("SET %s 0", test_key("void"));
    assert_status(tallis_seq_next(*state, "void", NULL, &test_error), TALLIS_LOST);
    assert_status(tallis_seq_next_with(*state, "void", OPTIONS(.block = 1000), NULL, &test_error),
                  TALLIS_LOST);
}

static void a_loss_that_only_a_prefetch_saw_is_reported(void **state)
{
    tallis_stats stats = {.size = sizeof stats};
    create(*state, "{ahead}", 1);
    create(*state, "{ahead}:other", 1);
    next(*state, "{ahead}", OPTIONS(.block = 100));
    witness_run("SET %s 0", test_key("{ahead}"));
    tallis_stats_get(*state, &stats);

    /* Past half of the block, a prefetch leaves. A later draw in the same slot is answered after
     * it. A read need not be, since it does not wait for a replica. */
    test_latch latch = {0};
    uint64_t operations = stats.operations;
    for (size_t calls = 1; stats.operations == operations; calls++) {
        assert_ok(tallis_seq_next_async(*state, "{ahead}", OPTIONS(.block = 100), test_latch_int,
                                        &latch, &test_error));
        assert_ok(test_latch_wait(&latch, calls));
        next(*state, "{ahead}:other", NULL);
        operations += 2;
        tallis_stats_get(*state, &stats);
    }
    witness_run("SET %s 5000", test_key("{ahead}"));
    assert_status(tallis_seq_next_with(*state, "{ahead}", OPTIONS(.block = 100), NULL, &test_error),
                  TALLIS_LOST);
}

static void an_asynchronous_call_does_not_pass_a_raise(void **state)
{
    test_latch latch = {0};
    create(*state, "raised", 1);
    next(*state, "raised", OPTIONS(.block = 100));
    assert_ok(tallis_seq_raise_async(*state, "raised", 5000, NULL, NULL, &test_error));
    assert_ok(tallis_seq_next_async(*state, "raised", OPTIONS(.block = 100), test_latch_int, &latch,
                                    &test_error));
    assert_ok(test_latch_wait(&latch, 1));
    assert_true(latch.value > 5000);
}

static void every_number_of_int64_can_be_issued(void **state)
{
    assert_status(tallis_seq_create(*state, "low", INT64_MIN, NULL, &test_error), TALLIS_INVALID);
    create(*state, "low", INT64_MIN + 1);
    assert_int_equal(next(*state, "low", OPTIONS(.block = 5)), INT64_MIN + 1);
    assert_int_equal(next(*state, "low", OPTIONS(.block = 5)), INT64_MIN + 2);

    for (int64_t block = 0; block <= 1000; block += 1000) {
        const char *name = block ? "high blocks" : "high";
        create(*state, name, INT64_MAX - 99);
        assert_status(tallis_seq_reserve(*state, name, 101, NULL, &test_error), TALLIS_OVERFLOW);
        assert_status(tallis_seq_reserve(*state, name, INT64_MAX, NULL, NULL), TALLIS_OVERFLOW);
        outcome *outcomes = next_together(*state, name, OPTIONS(.block = block), 200);
        for (int64_t i = 0; i < 200; i++) {
            assert_int_equal(outcomes[i].status, i < 100 ? TALLIS_OK : TALLIS_OVERFLOW);
            assert_int_equal(outcomes[i].number, i < 100 ? INT64_MAX - 99 + i : 0);
        }
        assert_int_equal(witness_int("GET %s", test_key(name)), INT64_MAX);
        free(outcomes);
    }
}

static void a_forked_child_gets_none_of_the_stock(void **state)
{
    create(*state, "fork", 1);
    const tallis_seq_options *options = OPTIONS(.block = 1000);
    next(*state, "fork", options);
    pid_t child = fork();
    if (child == 0)
        _exit(tallis_seq_next_with(*state, "fork", options, NULL, NULL) != TALLIS_FORKED);
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_int_equal(next(*state, "fork", options), 2);
}

static void other_values_and_bad_options_are_refused(void **state)
{
    witness_run("SET %s 1.5", test_key("text"));
    assert_status(tallis_seq_create(*state, "text", 1, NULL, &test_error), TALLIS_WRONG_TYPE);
    assert_status(tallis_seq_next(*state, "text", NULL, &test_error), TALLIS_WRONG_TYPE);
    assert_status(tallis_seq_raise(*state, "text", 9, NULL, &test_error), TALLIS_WRONG_TYPE);
    assert_string_equal(witness_text("GET %s", test_key("text")), "1.5");

    assert_status(tallis_seq_reserve(*state, "x", 0, NULL, NULL), TALLIS_INVALID);
    assert_status(tallis_seq_next_with(*state, "x", OPTIONS(.block = -1), NULL, NULL),
                  TALLIS_INVALID);
    assert_status(
        tallis_seq_next_with(*state, "x", OPTIONS(.block = 2, .random_step = 2), NULL, NULL),
        TALLIS_INVALID);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        client_test(only_create_makes_a_sequence),
        client_test(asynchronous_calls_get_numbers_in_order),
        client_test(random_steps_cover_their_range),
        client_test(blocks_are_unique_everywhere_and_rise_within_a_client),
        client_test(the_next_block_is_reserved_ahead),
        client_test(a_fallen_value_issues_nothing_until_it_is_raised),
        client_test(a_deleted_sequence_starts_again_in_order),
        client_test(names_that_go_unused_are_forgotten),
        client_test(lost_state_voids_the_numbers_in_stock),
        client_test(a_loss_that_only_a_prefetch_saw_is_reported),
        client_test(an_asynchronous_call_does_not_pass_a_raise),
        client_test(every_number_of_int64_can_be_issued),
        client_test(a_forked_child_gets_none_of_the_stock),
        client_test(other_values_and_bad_options_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
