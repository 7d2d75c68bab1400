/* Holding a lock: leases, loss and fenced writes. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <tallis/lock.h>
#include <tallis/seq.h>
#include <unistd.h>

#include "support/api.h"

#define OPTIONS(...) (&(tallis_lock_options){.size = sizeof(tallis_lock_options), __VA_ARGS__})

static tallis_lock *take(tallis_client *client, const char *name,
                         const tallis_lock_options *options)
{
    tallis_lock *lock = NULL;
    assert_ok(tallis_lock_acquire(client, name, TEST_PATIENCE_MS, options, &lock, &test_error));
    return lock;
}

static void only_the_owner_releases_or_extends(void **state)
{
    for (int64_t permits = 1; permits <= 2; permits++) {
        tallis_lock *first = take(*state, "owned", OPTIONS(.permits = permits));
        assert_ok(tallis_lock_break(*state, "owned", &test_error));
        tallis_lock *second = take(*state, "owned", OPTIONS(.permits = permits));
        if (test_server_may_evict())
            assert_ok(tallis_lock_break(*state, "owned", &test_error));
        else
            witness_run("DEL %s", test_key("lock:owned"));
        tallis_lock *third = take(*state, "owned", OPTIONS(.permits = permits));

        assert_status(tallis_lock_extend(first, 900000, &test_error), TALLIS_LOST);
        assert_false(tallis_lock_held(first));
        assert_status(tallis_lock_release(first, &test_error), TALLIS_LOST);
        assert_status(tallis_lock_release(second, &test_error), TALLIS_LOST);
        assert_in_range(test_lock_ttl("owned"), 1, 30000);

        assert_ok(tallis_lock_extend(third, 900000, &test_error));
        assert_ok(tallis_lock_extend(third, 1, &test_error));
        assert_true(test_lock_ttl("owned") > 800000);
        assert_true(tallis_lock_remaining_ms(third) > 800000);
        assert_ok(tallis_lock_release(third, &test_error));
    }
    assert_status(tallis_lock_break(*state, "owned", &test_error), TALLIS_NOT_FOUND);
}

static void a_holder_whose_key_is_gone_is_told(void **state)
{
    test_latch lost = {0};
    tallis_lock *lock =
        take(*state, "gone", OPTIONS(.ttl_ms = 1500, .on_lost = test_latch_done, .context = &lost));
    witness_run("SET %s intruder", test_key("lock:gone"));
    assert_status(test_latch_wait(&lost, 1), TALLIS_LOST);
    assert_contains(lost.error.message, "lock 'gone' was lost");
    assert_false(tallis_lock_held(lock));

    test_latch released = {0};
    assert_ok(tallis_lock_release_async(lock, test_latch_done, &released, &test_error));
    assert_status(test_latch_wait(&released, 1), TALLIS_LOST);
    assert_int_equal(lost.calls, 1);
    assert_string_equal(witness_text("GET %s", test_key("lock:gone")), "intruder");
    assert_int_equal(witness_int("PTTL %s", test_key("lock:gone")), -1);
}

static void occupy(void *gate, const tallis_error *error, int64_t value)
{
    (void)error;
    (void)value;
    test_latch_wait(gate, 1);
}

static void a_holder_is_told_even_while_callbacks_are_stuck(void **state)
{
    static test_latch gate;
    static test_latch lost;
    assert_ok(tallis_counter_get_async(*state, "any", occupy, &gate, &test_error));
    tallis_lock *lock =
        take(*state, "fixed",
             OPTIONS(.ttl_ms = 400, .fixed = true, .on_lost = test_latch_done, .context = &lost));
    tallis_lock *next = take(*state, "fixed", NULL);
    assert_false(tallis_lock_held(lock));
    assert_status(test_latch_wait(&lost, 1), TALLIS_LOST);
    assert_status(tallis_lock_write(lock, "late", "x", 1, &test_error), TALLIS_LOST);
    assert_status(tallis_lock_release(lock, &test_error), TALLIS_LOST);
    assert_ok(tallis_lock_release_async(next, NULL, NULL, &test_error));

    test_latch_done(&gate, NULL);
    assert_ok(tallis_flush(*state, &test_error));
    assert_int_equal(lost.calls, 1);
    assert_int_equal(witness_int("EXISTS %s", test_key("lock:fixed")), 0);
}

/* A holder whose on_lost waits at a gate, and then releases the lock if it still has one. */
typedef struct mourner {
    tallis_client *client;
    tallis_lock *lock;
    test_latch entered;
    test_latch gate;
    test_latch released;
    tallis_status closed;
} mourner;

static void mourn(void *context, const tallis_error *reason)
{
    mourner *self = context;
    self->closed = tallis_close(self->client, NULL);
    test_latch_done(&self->entered, reason);
    test_latch_wait(&self->gate, 1);
    if (self->lock)
        test_latch_int(&self->released, NULL, tallis_lock_release(self->lock, NULL));
}

static tallis_lock *lose(mourner *self)
{
    tallis_lock *lock = take(self->client, "mourned", OPTIONS(.on_lost = mourn, .context = self));
    assert_ok(tallis_lock_break(self->client, "mourned", &test_error));
    assert_status(tallis_lock_extend(lock, 1, &test_error), TALLIS_LOST);
    assert_status(test_latch_wait(&self->entered, 1), TALLIS_LOST);
    return lock;
}

static void on_lost_may_release_but_not_close(void **state)
{
    mourner self = {.client = *state};
    self.lock = lose(&self);
    test_latch_done(&self.gate, NULL);
    assert_ok(test_latch_wait(&self.released, 1));
    assert_int_equal(self.released.value, TALLIS_LOST);
    assert_int_equal(self.closed, TALLIS_INVALID);
}

static void a_release_calls_back_after_on_lost_has_returned(void **state)
{
    mourner self = {.client = *state};
    assert_ok(tallis_lock_release_async(lose(&self), test_latch_done, &self.released, &test_error));
    assert_ok(tallis_flush(*state, &test_error));
    assert_int_equal(self.released.calls, 0);
    test_latch_done(&self.gate, NULL);
    assert_status(test_latch_wait(&self.released, 1), TALLIS_LOST);
}

/* Uses a feature that is newer to the client than its locks, and so closes before them. */
typedef struct drawer {
    tallis_client *client;
    test_latch started;
    test_latch draws;
} drawer;

static void draw(void *context, const tallis_error *reason)
{
    (void)reason;
    drawer *self = context;
    for (int i = 0; i < 200; i++) {
        int64_t number;
        tallis_error error;
        bool failed = tallis_seq_next(self->client, "tickets", &number, &error) != TALLIS_OK;
        test_latch_done(&self->draws, failed ? &error : NULL);
        test_latch_done(&self->started, NULL);
    }
}

static void draw_when_granted(void *context, const tallis_error *error, tallis_lock *lock)
{
    draw(context, error);
    tallis_lock_release(lock, NULL);
}

static void closing_waits_for_callbacks_before_it_frees_anything(void **state)
{
    assert_ok(tallis_seq_create(*state, "tickets", 1, NULL, &test_error));
    for (int after_loss = 0; after_loss <= 1; after_loss++) {
        drawer self = {.client = test_open(NULL)};
        tallis_lock *lock = NULL;
        if (after_loss) {
            lock = take(self.client, "drawn", OPTIONS(.on_lost = draw, .context = &self));
            assert_ok(tallis_lock_break(*state, "drawn", &test_error));
            assert_status(tallis_lock_extend(lock, 1, &test_error), TALLIS_LOST);
        } else {
            assert_ok(tallis_lock_acquire_async(self.client, "drawn", 0, NULL, draw_when_granted,
                                                &self, &test_error));
        }
        test_latch_wait(&self.started, 1);
        test_close(self.client);
        assert_ok(test_latch_wait(&self.draws, 200));
        tallis_lock_release(lock, NULL);
    }
}

/* On a Cluster the first key is in another slot than the lock, and the second in the same. */
static void a_stale_holder_cannot_write(void **state)
{
    const char *keys[] = {"apart", "{doc}:near"};
    for (size_t i = 0; i < 2; i++) {
        tallis_lock *old = take(*state, "{doc}", NULL);
        int64_t old_fence = tallis_lock_fence(old);
        assert_ok(tallis_lock_write(old, keys[i], "old", 3, &test_error));
        assert_ok(tallis_lock_break(*state, "{doc}", &test_error));
        assert_status(tallis_lock_write(old, keys[i], "stale", 5, &test_error), TALLIS_LOST);
        assert_status(tallis_lock_release(old, &test_error), TALLIS_LOST);

        char *value = NULL;
        tallis_lock *lock = take(*state, "{doc}", NULL);
        assert_ok(tallis_lock_read(lock, keys[i], &value, NULL, &test_error));
        assert_string_equal(value, "old");
        free(value);
        assert_status(tallis_lock_write_fenced(*state, old_fence, keys[i], "stale", 5, &test_error),
                      TALLIS_LOST);
        assert_ok(tallis_lock_write_fenced(*state, tallis_lock_fence(lock), keys[i], "new", 3,
                                           &test_error));
        assert_string_equal(witness_text("GET %s", test_key(keys[i])), "new");
        assert_ok(tallis_lock_release(lock, &test_error));
    }
}

static void fenced_values_are_plain_strings(void **state)
{
    char *value = NULL;
    size_t size = 1;
    tallis_lock *lock = take(*state, "values", NULL);
    assert_ok(tallis_lock_read(lock, "blob", &value, &size, &test_error));
    assert_true(!value && size == 0);

    witness_run("SET %s x EX 1000", test_key("blob"));
    assert_ok(tallis_lock_write(lock, "blob", "a\0b", 3, &test_error));
    assert_ok(tallis_lock_read(lock, "blob", &value, &size, &test_error));
    assert_int_equal(size, 3);
    assert_memory_equal(value, "a\0b", 4);
    free(value);
    assert_true(witness_int("TTL %s", test_key("blob")) > 0);

    witness_run("RPUSH %s x", test_key("list"));
    assert_status(tallis_lock_write(lock, "list", "", 0, &test_error), TALLIS_WRONG_TYPE);
    assert_status(tallis_lock_write(lock, "blob", "", TALLIS_LOCK_VALUE_MAX + 1, &test_error),
                  TALLIS_INVALID);
    assert_ok(tallis_lock_release(lock, &test_error));

    lock = take(*state, "values", OPTIONS(.shared = true));
    assert_status(tallis_lock_write(lock, "blob", "", 0, &test_error), TALLIS_INVALID);
    assert_ok(tallis_lock_release(lock, &test_error));
}

static void a_forked_child_does_not_hold_its_parents_lock(void **state)
{
    tallis_lock *lock = take(*state, "parent", NULL);
    pid_t child = fork();
    if (child == 0)
        _exit(tallis_lock_held(lock) || tallis_lock_release(lock, NULL) != TALLIS_FORKED ||
              tallis_close(*state, NULL) != TALLIS_OK);
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_ok(tallis_lock_release(lock, &test_error));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        client_test(only_the_owner_releases_or_extends),
        client_test(a_holder_whose_key_is_gone_is_told),
        client_test(closing_waits_for_callbacks_before_it_frees_anything),
        client_test(a_holder_is_told_even_while_callbacks_are_stuck),
        client_test(on_lost_may_release_but_not_close),
        client_test(a_release_calls_back_after_on_lost_has_returned),
        client_test(a_stale_holder_cannot_write),
        client_test(fenced_values_are_plain_strings),
        client_test(a_forked_child_does_not_hold_its_parents_lock),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
