/* The client as a guest: callbacks, back-pressure, fork and descriptors. */
#include <fcntl.h>
#include <sched.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/api.h"

/* Keeps the callback thread busy until it is opened. */
typedef struct gate {
    sem_t reached;
    sem_t opened;
} gate;

static void wait_at_gate(void *context, const tallis_error *error, int64_t value)
{
    (void)error;
    (void)value;
    gate *door = context;
    sem_post(&door->reached);
    sem_wait(&door->opened);
}

static void block_callbacks(tallis_client *client, gate *door)
{
    sem_init(&door->reached, 0, 0);
    sem_init(&door->opened, 0, 0);
    assert_ok(tallis_counter_get_async(client, "gate", wait_at_gate, door, &test_error));
    sem_wait(&door->reached);
}

static void bad_arguments_are_refused(void **state)
{
    char *long_name = test_alloc(TALLIS_NAME_MAX + 2, 1);
    memset(long_name, 'n', TALLIS_NAME_MAX);
    assert_ok(tallis_counter_add(*state, long_name, 1, NULL, &test_error));
    long_name[TALLIS_NAME_MAX] = 'n';
    assert_status(tallis_counter_add(*state, long_name, 1, NULL, &test_error), TALLIS_INVALID);
    assert_contains(test_error.message, "65536 bytes");
    free(long_name);

    assert_status(tallis_counter_add(*state, "", 1, NULL, NULL), TALLIS_INVALID);
    assert_status(tallis_counter_add(*state, NULL, 1, NULL, NULL), TALLIS_INVALID);
    assert_status(tallis_counter_add(NULL, "a", 1, NULL, NULL), TALLIS_INVALID);
    assert_status(
        tallis_counter_add_with(*state, "a", 1, &(tallis_counter_options){0}, NULL, &test_error),
        TALLIS_INVALID);
    assert_contains(test_error.message, "size");
    assert_ok(tallis_close(NULL, NULL));
}

static void calls_that_wait_together_travel_together(void **state)
{
    test_latch latch = {0};
    for (int i = 0; i < 20000; i++)
        assert_ok(
            tallis_counter_add_async(*state, "n", 1, NULL, test_latch_int, &latch, &test_error));
    assert_ok(test_latch_wait(&latch, 20000));
    assert_int_equal(latch.value, 20000);

    tallis_stats stats = {.size = sizeof stats};
    tallis_stats_get(*state, &stats);
    assert_int_equal(stats.operations, 20000);
    assert_in_range(stats.batches, 1, 19999);
}

enum {
    RACES = 400
};

typedef struct race {
    tallis_client *client;
    atomic_size_t blocking_calls; /* that have begun */
    test_latch latch;
} race;

/* One thread makes a blocking call, and the other an asynchronous one at about the same time. */
static void run_races(void *context, size_t index)
{
    race *self = context;
    tallis_error error;
    for (size_t round = 1; round <= RACES; round++) {
        self->blocking_calls += index == 0;
        while (self->blocking_calls < round)
            sched_yield();
        if ((index == 0 ? tallis_counter_add(self->client, "race", 1, NULL, &error)
                        : tallis_counter_add_async(self->client, "race", 1, NULL, test_latch_int,
                                                   &self->latch, &error)) != TALLIS_OK)
            test_die("%s", error.message);
        test_latch_wait(&self->latch, round);
    }
}

/* A blocked caller does the I/O of other calls too, and must hand it on when it goes. */
static void a_call_finishes_after_a_blocking_caller_has_gone(void **state)
{
    race self = {.client = *state};
    test_threads(2, run_races, &self);
    assert_ok(test_latch_wait(&self.latch, RACES));
    assert_int_equal(witness_int("GET %s", test_key("race")), 2 * RACES);
}

typedef struct reentry {
    tallis_client *client;
    tallis_status statuses[3];
    test_latch latch;
} reentry;

static void call_again(void *context, const tallis_error *error, int64_t value)
{
    (void)error;
    reentry *inner = context;
    inner->statuses[0] = tallis_counter_add(inner->client, "again", value, NULL, NULL);
    inner->statuses[1] = tallis_flush(inner->client, NULL);
    inner->statuses[2] = tallis_close(inner->client, NULL);
    tallis_counter_get_async(inner->client, "again", test_latch_int, &inner->latch, NULL);
}

static void a_callback_may_call_the_library(void **state)
{
    reentry inner = {.client = *state};
    assert_ok(tallis_counter_add_async(*state, "again", 3, NULL, call_again, &inner, &test_error));
    assert_ok(test_latch_wait(&inner.latch, 1));
    assert_int_equal(inner.latch.value, 6);
    assert_ok(inner.statuses[0]);
    assert_ok(inner.statuses[1]);
    assert_status(inner.statuses[2], TALLIS_INVALID);
}

static void a_slow_callback_stalls_neither_calls_nor_flushes(void **state)
{
    (void)state;
    tallis_client *client = test_open("flush_interval=5ms");
    gate door;
    block_callbacks(client, &door);
    assert_ok(tallis_counter_add(client, "busy", 1, NULL, &test_error));
    assert_ok(tallis_counter_add_buffered(client, "busy", 1, &test_error));
    assert_eventually(witness_int("GET %s", test_key("busy")) == 2);
    sem_post(&door.opened);
    test_close(client);
}

static void a_full_queue_pushes_back_and_loses_nothing(void **state)
{
    (void)state;
    tallis_client *client = test_open("queue=8&timeout=2s");
    gate door;
    test_latch latch = {0};
    block_callbacks(client, &door);
    for (int i = 0; i < 7; i++)
        assert_ok(tallis_counter_add_async(client, "q", 1, NULL, test_latch_int, &latch, NULL));
    assert_status(
        tallis_counter_add_async(client, "q", 1, NULL, test_latch_int, &latch, &test_error),
        TALLIS_QUEUE_FULL);
    sem_post(&door.opened);
    for (int i = 0; i < 200; i++)
        assert_ok(tallis_counter_add_async(client, "q", 1, NULL, test_latch_int, &latch, NULL));
    test_close(client);
    assert_int_equal(latch.calls, 207);
    assert_string_equal(latch.error.message, "");
    assert_int_equal(witness_int("GET %s", test_key("q")), 207);
}

static void count_errors(void *context, tallis_log_level level, const char *message)
{
    if (level == TALLIS_LOG_ERROR && strstr(message, "unseen"))
        ++*(int *)context;
}

static void a_failure_with_no_callback_reaches_the_log_and_close(void **state)
{
    (void)state;
    int errors = 0;
    tallis_options options = {
        .size = sizeof options, .lazy = true, .log = count_errors, .log_context = &errors};
    tallis_client *client = NULL;
    assert_ok(tallis_open_with(&client, test_url(NULL), &options, &test_error));
    witness_run("SET %s text", test_key("unseen"));
    assert_ok(tallis_counter_add_async(client, "unseen", 1, NULL, NULL, NULL, &test_error));
    assert_status(tallis_close(client, &test_error), TALLIS_WRONG_TYPE);
    assert_int_equal(errors, 1);
}

static void a_forked_child_is_refused_and_leaves_the_parent_alone(void **state)
{
    assert_ok(tallis_counter_add_buffered(*state, "forked", 1, &test_error));
    pid_t child = fork();
    if (child == 0) {
        bool refused =
            tallis_counter_add(*state, "forked", 1, NULL, &test_error) == TALLIS_FORKED &&
            tallis_counter_add_buffered(*state, "forked", 1, NULL) == TALLIS_FORKED &&
            tallis_flush(*state, NULL) == TALLIS_FORKED;
        _exit(!refused || !strstr(test_error.message, "fork") || tallis_close(*state, NULL));
    }
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
    assert_ok(tallis_flush(*state, &test_error));
    assert_int_equal(witness_int("GET %s", test_key("forked")), 1);
}

enum {
    DESCRIPTORS = 256
};

static void descriptors_close_on_exec_and_with_the_client(void **state)
{
    (void)state;
    int before[DESCRIPTORS];
    for (int fd = 0; fd < DESCRIPTORS; fd++)
        before[fd] = fcntl(fd, F_GETFD);
    tallis_client *client = test_open(NULL);
    assert_ok(tallis_counter_add(client, "fd", 1, NULL, &test_error));
    int opened = 0;
    for (int fd = 0; fd < DESCRIPTORS; fd++) {
        int flags = fcntl(fd, F_GETFD);
        opened += flags != before[fd];
        assert_true(flags == before[fd] || flags == FD_CLOEXEC);
    }
    assert_true(opened > 0);
    test_close(client);
    for (int fd = 0; fd < DESCRIPTORS; fd++)
        assert_int_equal(fcntl(fd, F_GETFD), before[fd]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(descriptors_close_on_exec_and_with_the_client),
        client_test(bad_arguments_are_refused),
        client_test(calls_that_wait_together_travel_together),
        client_test(a_call_finishes_after_a_blocking_caller_has_gone),
        client_test(a_callback_may_call_the_library),
        client_test(a_slow_callback_stalls_neither_calls_nor_flushes),
        client_test(a_full_queue_pushes_back_and_loses_nothing),
        client_test(a_failure_with_no_callback_reaches_the_log_and_close),
        client_test(a_forked_child_is_refused_and_leaves_the_parent_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
