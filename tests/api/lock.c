/* Taking locks and waiting for them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tallis/lock.h>

#include "support/api.h"

#define OPTIONS(...) (&(tallis_lock_options){.size = sizeof(tallis_lock_options), __VA_ARGS__})

/* An asynchronous wait. */
typedef struct waiter {
    test_latch latch;
    tallis_lock *lock;
} waiter;

static void answered(void *context, const tallis_error *error, tallis_lock *lock)
{
    waiter *self = context;
    self->lock = lock;
    test_latch_done(&self->latch, error);
}

static tallis_lock *take(tallis_client *client, const char *name,
                         const tallis_lock_options *options)
{
    tallis_lock *lock = NULL;
    assert_ok(tallis_lock_acquire(client, name, 0, options, &lock, &test_error));
    return lock;
}

static void release(tallis_lock *lock)
{
    assert_ok(tallis_lock_release(lock, &test_error));
}

static bool is_refused(tallis_client *client, const char *name, const tallis_lock_options *options)
{
    tallis_lock *lock = NULL;
    tallis_status status = tallis_lock_acquire(client, name, 0, options, &lock, &test_error);
    release(lock);
    return status == TALLIS_CONFLICT;
}

static tallis_lock_info status_of(tallis_client *client, const char *name)
{
    tallis_lock_info info = {.size = sizeof info};
    assert_ok(tallis_lock_status(client, name, &info, &test_error));
    return info;
}

/* Returns once the server has queued it. */
static void queue(tallis_client *client, const char *name, const tallis_lock_options *options,
                  waiter *self)
{
    int64_t before = status_of(client, name).waiters;
    assert_ok(tallis_lock_acquire_async(client, name, TALLIS_FOREVER, options, answered, self,
                                        &test_error));
    assert_eventually(status_of(client, name).waiters > before);
}

static tallis_lock *granted(waiter *self)
{
    assert_ok(test_latch_wait(&self->latch, 1));
    return self->lock;
}

static void an_exclusive_lock_has_one_holder(void **state)
{
    const char *names[] = {"plain", "a}b", "a{}b", "a{b}c", "{", "two words\n"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        char key[32];
        snprintf(key, sizeof key, "lock:%s", names[i]);
        tallis_lock *lock = take(*state, names[i], NULL);
        assert_true(tallis_lock_held(lock));
        assert_in_range(test_lock_ttl(names[i]), 1, TALLIS_LOCK_TTL_DEFAULT_MS);
        assert_true(is_refused(*state, names[i], NULL));
        assert_true(is_refused(*state, names[i], OPTIONS(.shared = true)));
        assert_true(is_refused(*state, names[i], OPTIONS(.permits = 2)));
        release(lock);
        assert_int_equal(witness_int("EXISTS %s", test_key(key)), 0);
    }
}

static void permits_admit_that_many(void **state)
{
    tallis_lock *locks[3];
    for (size_t i = 0; i < 3; i++)
        locks[i] = take(*state, "pool", OPTIONS(.permits = 3));
    assert_true(tallis_lock_fence(locks[0]) < tallis_lock_fence(locks[1]));
    assert_true(is_refused(*state, "pool", OPTIONS(.permits = 3)));
    assert_string_equal(test_error.message, "lock 'pool' is taken");
    assert_true(is_refused(*state, "pool", OPTIONS(.shared = true)));

    waiter fourth = {0};
    queue(*state, "pool", OPTIONS(.permits = 3), &fourth);
    release(locks[1]);
    locks[1] = granted(&fourth);
    tallis_lock_info info = status_of(*state, "pool");
    assert_true(info.holders == 3 && info.permits == 3 && info.waiters == 0 && !info.foreign);
    assert_contains(info.holder, "@");
    for (size_t i = 0; i < 3; i++)
        release(locks[i]);
    assert_int_equal(status_of(*state, "pool").holders, 0);
}

static void a_refusal_names_the_number_of_permits_in_use(void **state)
{
    tallis_lock *lock = take(*state, "sized", OPTIONS(.permits = 3));
    tallis_lock *other = NULL;
    assert_status(
        tallis_lock_acquire(*state, "sized", 0, OPTIONS(.permits = 4), &other, &test_error),
        TALLIS_CONFLICT);
    assert_contains(test_error.message, "held with 3 permits, and this call asks for 4 permits");
    assert_status(tallis_lock_acquire(*state, "sized", 1, NULL, &other, &test_error),
                  TALLIS_TIMED_OUT);
    assert_contains(test_error.message, "held with 3 permits, and this call asks for 1 permit");
    release(lock);
}

static void a_shared_key_lasts_as_long_as_its_longest_lease(void **state)
{
    tallis_lock *longer = take(*state, "leases", OPTIONS(.shared = true, .ttl_ms = 900000));
    tallis_lock *shorter = take(*state, "leases", OPTIONS(.shared = true, .ttl_ms = 100000));
    assert_true(test_lock_ttl("leases") > 100000);
    release(longer);
    assert_in_range(test_lock_ttl("leases"), 1, 100000);
    release(shorter);
}

static void readers_do_not_pass_a_waiting_writer(void **state)
{
    enum {
        READERS = 80
    };
    static waiter readers[READERS];
    waiter writer = {0};
    tallis_lock *first = take(*state, "book", OPTIONS(.shared = true));
    queue(*state, "book", NULL, &writer);
    assert_true(is_refused(*state, "book", OPTIONS(.shared = true)));
    for (size_t i = 0; i < READERS; i++)
        queue(*state, "book", OPTIONS(.shared = true), &readers[i]);

    release(first);
    granted(&writer);
    assert_int_equal(status_of(*state, "book").waiters, READERS);
    release(writer.lock);
    for (size_t i = 0; i < READERS; i++)
        granted(&readers[i]);
    assert_int_equal(status_of(*state, "book").holders, READERS);
    for (size_t i = 0; i < READERS; i++)
        release(readers[i].lock);
}

static void waiters_of_many_clients_are_served_in_order(void **state)
{
    enum {
        CLIENTS = 5
    };
    tallis_client *clients[CLIENTS];
    waiter waiters[CLIENTS] = {0};
    tallis_lock *lock = take(*state, "turns", NULL);
    for (size_t i = 0; i < CLIENTS; i++) {
        clients[i] = test_open(NULL);
        queue(clients[i], "turns", NULL, &waiters[i]);
    }
    for (size_t i = 0; i < CLIENTS; i++) {
        int64_t fence = tallis_lock_fence(lock);
        release(lock);
        assert_true(is_refused(*state, "turns", NULL));
        lock = granted(&waiters[i]);
        assert_true(tallis_lock_fence(lock) > fence);
    }
    release(lock);
    for (size_t i = 0; i < CLIENTS; i++)
        test_close(clients[i]);
}

static void a_wait_that_ends_gives_up_its_place(void **state)
{
    tallis_lock *lock = take(*state, "busy", NULL);
    tallis_lock *late = NULL;
    int64_t started_ms = test_now_ms();
    assert_status(tallis_lock_acquire(*state, "busy", 50, NULL, &late, &test_error),
                  TALLIS_TIMED_OUT);
    assert_true(test_now_ms() - started_ms >= 50 && !late);

    /* If a try was under way, the wait leaves after its reply. Left alone, it lapses in 10 s. */
    assert_eventually(status_of(*state, "busy").waiters == 0);
    assert_in_range(test_now_ms() - started_ms, 50, 9000);

    waiter cancelled = {0};
    waiter patient = {0};
    queue(*state, "busy", NULL, &cancelled);
    queue(*state, "busy", NULL, &patient);
    assert_ok(tallis_lock_cancel(*state, "busy", &cancelled, &test_error));
    assert_status(test_latch_wait(&cancelled.latch, 1), TALLIS_CANCELLED);
    assert_status(tallis_lock_cancel(*state, "busy", &cancelled, &test_error), TALLIS_NOT_FOUND);
    assert_eventually(status_of(*state, "busy").waiters == 1);
    release(lock);
    release(granted(&patient));
}

static void block_or_cancel(void *client, size_t index)
{
    tallis_lock *lock = NULL;
    if (index == 0) {
        while (tallis_lock_cancel(client, "blocked", NULL, NULL) != TALLIS_OK)
            test_sleep_ms(1);
    } else if (tallis_lock_acquire(client, "blocked", TALLIS_FOREVER, NULL, &lock, NULL) !=
               TALLIS_CANCELLED) {
        test_die("the wait was not cancelled");
    }
}

static void a_blocking_wait_can_be_cancelled(void **state)
{
    tallis_lock *lock = take(*state, "blocked", NULL);
    test_threads(2, block_or_cancel, *state);
    release(lock);
}

/* The lease is far longer than the test's patience. */
static void a_cancel_that_races_with_a_grant_strands_nothing(void **state)
{
    for (size_t i = 0; i < test_size(50, 2000); i++) {
        waiter racer = {0};
        assert_ok(tallis_lock_acquire_async(*state, "race", TEST_PATIENCE_MS,
                                            OPTIONS(.ttl_ms = 3600000), answered, &racer,
                                            &test_error));
        tallis_lock_cancel(*state, "race", &racer, NULL);
        test_latch_wait(&racer.latch, 1);
        release(racer.lock);
        assert_eventually(!is_refused(*state, "race", NULL));
    }
}

typedef struct contest {
    tallis_client *clients[2];
    atomic_int inside;
    _Atomic int64_t fence;
} contest;

static void contend(void *context, size_t index)
{
    contest *shared = context;
    for (size_t i = 0; i < test_size(150, 5000); i++) {
        tallis_lock *lock = NULL;
        tallis_error error;
        if (tallis_lock_acquire(shared->clients[index % 2], "hot", TEST_PATIENCE_MS, NULL, &lock,
                                &error) != TALLIS_OK)
            test_die("%s", error.message);
        int64_t fence = tallis_lock_fence(lock);
        if (shared->inside++ != 0 || atomic_exchange(&shared->fence, fence) >= fence)
            test_die("two holders, or a token that did not rise");
        shared->inside--;
        if (tallis_lock_release(lock, &error) != TALLIS_OK)
            test_die("%s", error.message);
    }
}

static void threads_of_two_clients_take_turns(void **state)
{
    contest shared = {.clients = {*state, test_open(NULL)}};
    test_threads(8, contend, &shared);
    test_close(shared.clients[1]);
    tallis_lock_info info = status_of(*state, "hot");
    assert_true(info.holders == 0 && info.waiters == 0);
}

/* Each grant lines up the next before it is released, so only the bound lets a rival in. */
typedef struct relay {
    tallis_client *client;
    const waiter *rival;
    test_latch finished;
} relay;

static void run_leg(void *context, const tallis_error *error, tallis_lock *lock)
{
    relay *self = context;
    bool over = error || self->rival->latch.calls > 0;
    if (!over)
        tallis_lock_acquire_async(self->client, "relay", TEST_PATIENCE_MS, NULL, run_leg, self,
                                  NULL);
    tallis_lock_release(lock, NULL);
    if (over)
        test_latch_done(&self->finished, error);
}

static void threads_that_pass_the_lock_on_let_others_in(void **state)
{
    waiter rival = {0};
    relay team = {.client = test_open(NULL), .rival = &rival};
    assert_ok(
        tallis_lock_acquire_async(team.client, "relay", 0, NULL, run_leg, &team, &test_error));
    assert_eventually(status_of(*state, "relay").holders == 1);
    assert_ok(tallis_lock_acquire_async(*state, "relay", TEST_PATIENCE_MS, NULL, answered, &rival,
                                        &test_error));
    release(granted(&rival));
    assert_ok(test_latch_wait(&team.finished, 1));
    test_close(team.client);
}

/* The holder has a waiter in its own client, and does not know that a rival has come in. */
static void no_grant_after_a_break_or_a_del_is_below_a_rivals(void **state)
{
    tallis_client *rival = test_open(NULL);
    for (size_t round = 0; round < test_size(10, 200); round++) {
        waiter holder = {0};
        waiter next = {0};
        tallis_lock *lock = take(rival, "broken", NULL);
        queue(*state, "broken", NULL, &holder);
        queue(*state, "broken", NULL, &next);
        release(lock);
        granted(&holder);

        /* Whoever is first in the server's queue would get the lock, so the waiter is taken out. */
        assert_ok(tallis_lock_cancel(*state, "broken", &next, &test_error));
        assert_status(test_latch_wait(&next.latch, 1), TALLIS_CANCELLED);
        assert_eventually(status_of(*state, "broken").waiters == 0);
        if (round % 2 == 0 || test_server_may_evict())
            assert_ok(tallis_lock_break(rival, "broken", &test_error));
        else
            witness_run("DEL %s", test_key("lock:broken"));
        lock = take(rival, "broken", NULL);
        int64_t rivals = tallis_lock_fence(lock);

        waiter late = {0};
        assert_ok(tallis_lock_acquire_async(*state, "broken", TALLIS_FOREVER, NULL, answered, &late,
                                            &test_error));
        tallis_status released = tallis_lock_release(holder.lock, NULL);
        release(lock);
        assert_true(tallis_lock_fence(granted(&late)) > rivals);
        assert_status(released, TALLIS_LOST);
        release(late.lock);
    }
    test_close(rival);
}

static void closing_releases_locks_and_cancels_waits(void **state)
{
    tallis_client *client = test_open("queue=1");
    waiter first = {0};
    tallis_lock *lock = take(*state, "theirs", NULL);
    tallis_lock *mine = take(client, "mine", NULL);
    queue(client, "theirs", NULL, &first);
    assert_status(tallis_lock_acquire_async(client, "x", 0, NULL, answered, NULL, &test_error),
                  TALLIS_QUEUE_FULL);
    test_close(client);
    assert_int_equal(first.latch.error.status, TALLIS_CANCELLED);
    assert_int_equal(status_of(*state, "mine").holders, 0);
    assert_int_equal(status_of(*state, "theirs").waiters, 0);
    assert_status(tallis_lock_release(mine, &test_error), TALLIS_CANCELLED);
    release(lock);
}

static void bad_arguments_are_named(void **state)
{
    const struct {
        const tallis_lock_options *options;
        const char *cause;
    } cases[] = {
        {OPTIONS(.ttl_ms = -1), "ttl_ms"},
        {OPTIONS(.ttl_ms = 1), "lease"},
        {OPTIONS(.permits = -1), "permits"},
        {OPTIONS(.shared = true, .permits = 2), "shared"},
        {OPTIONS(.ttl_ms = 100, .notice_ms = 90), "notice_ms"},
    };
    tallis_lock *lock = NULL;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_status(tallis_lock_acquire(*state, "x", 0, cases[i].options, &lock, &test_error),
                      TALLIS_INVALID);
        assert_contains(test_error.message, cases[i].cause);
    }
    assert_status(tallis_lock_acquire(*state, "", 0, NULL, &lock, &test_error), TALLIS_INVALID);
    assert_status(tallis_lock_acquire(*state, "x", -2, NULL, &lock, &test_error), TALLIS_INVALID);
    assert_status(tallis_lock_acquire(NULL, "x", 0, NULL, &lock, &test_error), TALLIS_INVALID);

    witness_run("RPUSH %s x", test_key("lock:list"));
    assert_status(tallis_lock_acquire(*state, "list", 100, NULL, &lock, &test_error),
                  TALLIS_WRONG_TYPE);
    assert_status(tallis_lock_break(*state, "list", &test_error), TALLIS_WRONG_TYPE);
    assert_int_equal(witness_int("LLEN %s", test_key("lock:list")), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        client_test(an_exclusive_lock_has_one_holder),
        client_test(permits_admit_that_many),
        client_test(a_refusal_names_the_number_of_permits_in_use),
        client_test(a_shared_key_lasts_as_long_as_its_longest_lease),
        client_test(readers_do_not_pass_a_waiting_writer),
        client_test(waiters_of_many_clients_are_served_in_order),
        client_test(a_wait_that_ends_gives_up_its_place),
        client_test(a_blocking_wait_can_be_cancelled),
        client_test(a_cancel_that_races_with_a_grant_strands_nothing),
        client_test(threads_of_two_clients_take_turns),
        client_test(threads_that_pass_the_lock_on_let_others_in),
        client_test(no_grant_after_a_break_or_a_del_is_below_a_rivals),
        client_test(closing_releases_locks_and_cancels_waits),
        client_test(bad_arguments_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
