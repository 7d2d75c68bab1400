/* Locks with cancel tokens, in an event loop, and after their client has closed. */
#include <poll.h>
#include <pthread.h>
#include <tallis/cancel.h>
#include <tallis/lock.h>

#include "support/api.h"

#define OPTIONS(...) (&(tallis_lock_options){.size = sizeof(tallis_lock_options), __VA_ARGS__})

typedef struct waiter {
    test_latch latch;
    tallis_lock *lock;
    pthread_t thread;
} waiter;

static void answered(void *context, const tallis_error *error, tallis_lock *lock)
{
    waiter *self = context;
    self->lock = lock;
    self->thread = pthread_self();
    test_latch_done(&self->latch, error);
}

static void told(void *context, const tallis_error *reason)
{
    answered(context, reason, NULL);
}

static tallis_lock *take(tallis_client *client, const char *name,
                         const tallis_lock_options *options)
{
    tallis_lock *lock = NULL;
    assert_ok(tallis_lock_acquire(client, name, TEST_PATIENCE_MS, options, &lock, &test_error));
    return lock;
}

static tallis_lock_info status_of(tallis_client *client, const char *name)
{
    tallis_lock_info info = {.size = sizeof info};
    if (tallis_lock_status(client, name, &info, NULL) != TALLIS_OK)
        test_die("the lock's status could not be read");
    return info;
}

static tallis_cancel *new_token(void)
{
    tallis_cancel *token = NULL;
    assert_ok(tallis_cancel_new(&token, &test_error));
    return token;
}

static void queue_with(tallis_cancel *token, tallis_client *client, const char *name, waiter *self)
{
    tallis_cancel *previous = tallis_cancel_use(token);
    assert_ok(
        tallis_lock_acquire_async(client, name, TALLIS_FOREVER, NULL, answered, self, &test_error));
    tallis_cancel_use(previous);
}

static void a_token_ends_only_its_own_waits(void **state)
{
    tallis_cancel *token = new_token();
    waiter cancelled = {0};
    waiter patient = {0};
    tallis_lock *lock = take(*state, "busy", NULL);
    queue_with(token, *state, "busy", &cancelled);
    queue_with(NULL, *state, "busy", &patient);
    assert_eventually(status_of(*state, "busy").waiters == 2);

    tallis_cancel_fire(token);
    assert_status(test_latch_wait(&cancelled.latch, 1), TALLIS_CANCELLED);
    assert_eventually(status_of(*state, "busy").waiters == 1);
    assert_ok(tallis_lock_release(lock, &test_error));
    assert_ok(test_latch_wait(&patient.latch, 1));
    assert_ok(tallis_lock_release(patient.lock, &test_error));
    tallis_cancel_free(token);
}

typedef struct blocked {
    tallis_client *client;
    tallis_cancel *token;
    tallis_status status;
} blocked;

static void block_or_fire(void *context, size_t index)
{
    blocked *self = context;
    if (index == 0) {
        while (status_of(self->client, "blocked").waiters == 0)
            test_sleep_ms(1);
        tallis_cancel_fire(self->token);
        return;
    }
    tallis_lock *lock = NULL;
    tallis_cancel_use(self->token);
    self->status = tallis_lock_acquire(self->client, "blocked", TALLIS_FOREVER, NULL, &lock, NULL);
    tallis_cancel_use(NULL);
}

static void a_token_ends_a_blocking_wait(void **state)
{
    blocked self = {.client = *state, .token = new_token()};
    tallis_lock *lock = take(*state, "blocked", NULL);
    test_threads(2, block_or_fire, &self);
    assert_status(self.status, TALLIS_CANCELLED);
    assert_eventually(status_of(*state, "blocked").waiters == 0);
    assert_ok(tallis_lock_release(lock, &test_error));
    tallis_cancel_free(self.token);
}

static void a_token_does_not_touch_a_lock_that_is_held(void **state)
{
    tallis_cancel *token = new_token();
    tallis_cancel_use(token);
    tallis_lock *lock = take(*state, "kept", NULL);
    tallis_cancel_fire(token);
    tallis_lock *other = NULL;
    tallis_status refused = tallis_lock_acquire(*state, "free", 0, NULL, &other, &test_error);
    tallis_status extended = tallis_lock_extend(lock, 1, &test_error);
    tallis_status released = tallis_lock_release(lock, &test_error);
    tallis_cancel_use(NULL);
    tallis_cancel_free(token);
    assert_status(refused, TALLIS_CANCELLED);
    assert_true(extended == TALLIS_OK && released == TALLIS_OK);
}

/* The lease is far longer than the test's patience. */
static void a_token_that_races_with_a_grant_strands_nothing(void **state)
{
    for (size_t i = 0; i < test_size(50, 2000); i++) {
        tallis_cancel *token = new_token();
        waiter racer = {0};
        tallis_cancel_use(token);
        tallis_status status = tallis_lock_acquire_async(
            *state, "race", TALLIS_FOREVER, OPTIONS(.ttl_ms = 3600000), answered, &racer, NULL);
        tallis_cancel_use(NULL);
        assert_ok(status);
        tallis_cancel_fire(token);
        tallis_cancel_free(token);
        test_latch_wait(&racer.latch, 1);
        assert_ok(tallis_lock_release(racer.lock, &test_error));
        assert_ok(tallis_lock_release(take(*state, "race", NULL), &test_error));
    }
}

static tallis_client *open_with_loop(const char *url_options)
{
    const tallis_options options = {.size = sizeof options, .event_loop = true};
    tallis_client *client = NULL;
    assert_ok(tallis_open_with(&client, test_url(url_options), &options, &test_error));
    return client;
}

static void await_readable(tallis_client *client)
{
    struct pollfd source = {.fd = tallis_fd(client), .events = POLLIN};
    assert_int_equal(poll(&source, 1, TEST_PATIENCE_MS), 1);
}

static tallis_status dispatch_until_called(tallis_client *client, waiter *self)
{
    while (self->latch.calls == 0) {
        await_readable(client);
        tallis_dispatch(client, SIZE_MAX);
    }
    assert_true(pthread_equal(self->thread, pthread_self()));
    return test_latch_wait(&self->latch, 1);
}

/* Nothing is dispatched for longer than the lease, which starts with the grant. */
static void a_lease_renews_while_the_loop_is_stuck(void **state)
{
    enum {
        LEASE_MS = 3000
    };
    tallis_client *client = open_with_loop(NULL);
    waiter holder = {0};
    assert_ok(tallis_lock_acquire_async(client, "stuck", TALLIS_FOREVER,
                                        OPTIONS(.ttl_ms = LEASE_MS), answered, &holder,
                                        &test_error));
    await_readable(client);
    tallis_lock *rival = NULL;
    assert_status(tallis_lock_acquire(*state, "stuck", LEASE_MS + 100, NULL, &rival, &test_error),
                  TALLIS_TIMED_OUT);
    assert_int_equal(holder.latch.calls, 0);
    assert_ok(dispatch_until_called(client, &holder));
    assert_true(tallis_lock_held(holder.lock));

    waiter released = {0};
    assert_ok(tallis_lock_release_async(holder.lock, told, &released, &test_error));
    assert_ok(dispatch_until_called(client, &released));
    test_close(client);
}

static void on_lost_runs_only_in_a_dispatch(void **state)
{
    tallis_client *client = open_with_loop(NULL);
    waiter lost = {0};
    tallis_lock *lock = take(client, "looped", OPTIONS(.on_lost = told, .context = &lost));
    assert_ok(tallis_lock_break(*state, "looped", &test_error));
    assert_status(tallis_lock_extend(lock, 1, &test_error), TALLIS_LOST);
    await_readable(client);
    assert_int_equal(lost.latch.calls, 0);
    assert_status(dispatch_until_called(client, &lost), TALLIS_LOST);
    assert_status(tallis_lock_release(lock, &test_error), TALLIS_LOST);

    /* A release before the dispatch leaves nothing to tell. */
    lock = take(client, "looped", OPTIONS(.on_lost = told, .context = &lost));
    assert_ok(tallis_lock_break(*state, "looped", &test_error));
    assert_status(tallis_lock_extend(lock, 1, &test_error), TALLIS_LOST);
    assert_status(tallis_lock_release(lock, &test_error), TALLIS_LOST);
    test_close(client);
    assert_int_equal(lost.latch.calls, 1);
}

static void a_release_that_finds_the_queue_full_still_frees_the_lock(void **state)
{
    tallis_client *client = open_with_loop("queue=1");
    tallis_lock *lock = take(client, "full", OPTIONS(.ttl_ms = 3600000));
    waiter extended = {0};
    assert_ok(tallis_lock_extend_async(lock, 1, told, &extended, &test_error));
    assert_status(tallis_lock_release_async(lock, NULL, NULL, &test_error), TALLIS_QUEUE_FULL);
    assert_eventually(status_of(*state, "full").holders == 0);
    test_close(client);
    assert_int_equal(extended.latch.calls, 1);
}

static void a_full_queue_drops_no_record_of_a_job(void **state)
{
    tallis_client *client = open_with_loop("queue=1");
    const tallis_lock_options *once = OPTIONS(.once_per_ms = INT64_C(10000) * 86400000);
    tallis_lock *lock = take(client, "full-job", once);
    waiter extended = {0};
    assert_ok(tallis_lock_extend_async(lock, 1, told, &extended, &test_error));
    assert_ok(tallis_lock_mark_done(lock, &test_error));
    assert_status(tallis_lock_release_async(lock, NULL, NULL, &test_error), TALLIS_QUEUE_FULL);
    assert_eventually(status_of(*state, "full-job").holders == 0);
    tallis_status again = tallis_lock_acquire(*state, "full-job", 0, once, &lock, &test_error);
    test_close(client);
    assert_status(again, TALLIS_NOT_FOUND);
}

static void a_lock_outlives_its_client(void **state)
{
    for (int has_loop = 0; has_loop <= 1; has_loop++) {
        tallis_client *client = has_loop ? open_with_loop(NULL) : test_open(NULL);
        waiter never = {0};
        tallis_lock *first = take(client, "first", OPTIONS(.on_lost = told, .context = &never));
        tallis_lock *second = take(client, "second", OPTIONS(.shared = true));
        int64_t token = tallis_lock_fence(first);
        test_close(client);
        assert_int_equal(status_of(*state, "first").holders + status_of(*state, "second").holders,
                         0);

        char *value = NULL;
        assert_false(tallis_lock_held(first));
        assert_int_equal(tallis_lock_fence(first), token);
        assert_status(tallis_lock_extend(first, 1, &test_error), TALLIS_CANCELLED);
        assert_status(tallis_lock_read(first, "key", &value, NULL, &test_error), TALLIS_CANCELLED);
        assert_status(tallis_lock_write_async(first, "key", "", 0, told, &never, &test_error),
                      TALLIS_CANCELLED);
        assert_status(tallis_lock_release(first, &test_error), TALLIS_CANCELLED);
        assert_status(tallis_lock_release_async(second, told, &never, &test_error),
                      TALLIS_CANCELLED);
        assert_int_equal(never.latch.calls, 0);
    }
}

typedef struct closing {
    tallis_client *client;
    tallis_lock *lock;
} closing;

static void close_or_release(void *context, size_t index)
{
    const closing *self = context;
    tallis_status status =
        index == 0 ? tallis_close(self->client, NULL) : tallis_lock_release(self->lock, NULL);
    if (status != TALLIS_OK && (index == 0 || status != TALLIS_CANCELLED))
        test_die("thread %zu got %s", index, tallis_status_name(status));
}

static void a_release_may_race_with_the_close(void **state)
{
    for (size_t i = 0; i < test_size(20, 1000); i++) {
        closing self = {.client = test_open(NULL)};
        self.lock = take(self.client, "raced", NULL);
        test_threads(2, close_or_release, &self);
        assert_int_equal(status_of(*state, "raced").holders, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        client_test(a_token_ends_only_its_own_waits),
        client_test(a_token_ends_a_blocking_wait),
        client_test(a_token_does_not_touch_a_lock_that_is_held),
        client_test(a_token_that_races_with_a_grant_strands_nothing),
        client_test(a_lease_renews_while_the_loop_is_stuck),
        client_test(on_lost_runs_only_in_a_dispatch),
        client_test(a_release_that_finds_the_queue_full_still_frees_the_lock),
        client_test(a_full_queue_drops_no_record_of_a_job),
        client_test(a_lock_outlives_its_client),
        client_test(a_release_may_race_with_the_close),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
