/* Locks with several names, re-entrant locks, jobs that run once, and changing permits. */
#include <stdio.h>
#include <stdlib.h>
#include <tallis/lock.h>
#include <time.h>

#include "support/api.h"

#define OPTIONS(...) (&(tallis_lock_options){.size = sizeof(tallis_lock_options), __VA_ARGS__})
#define NAMES(...)                                                                                 \
    (const char *[]){__VA_ARGS__}, sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *)

/* Longer than any test can run, and its boundaries are decades apart. */
#define ONCE OPTIONS(.once_per_ms = INT64_C(10000) * 86400000)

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

static tallis_lock *take(tallis_client *client, const char *const *names, size_t count,
                         const tallis_lock_options *options)
{
    tallis_lock *lock = NULL;
    assert_ok(tallis_lock_acquire_many(client, names, count, 0, options, &lock, &test_error));
    return lock;
}

static void release(tallis_lock *lock)
{
    assert_ok(tallis_lock_release(lock, &test_error));
}

static tallis_status try(tallis_client *client, const char *const *names, size_t count,
                         const tallis_lock_options *options)
{
    tallis_lock *lock = NULL;
    tallis_status status =
        tallis_lock_acquire_many(client, names, count, 0, options, &lock, &test_error);
    release(lock);
    return status;
}

static tallis_lock_info status_of(tallis_client *client, const char *name)
{
    tallis_lock_info info = {.size = sizeof info};
    assert_ok(tallis_lock_status(client, name, &info, &test_error));
    return info;
}

/* Returns once the server has queued it for the last of the names. */
static void queue(tallis_client *client, const char *const *names, size_t count,
                  const tallis_lock_options *options, waiter *self)
{
    int64_t before = status_of(client, names[count - 1]).waiters;
    assert_ok(tallis_lock_acquire_many_async(client, names, count, TALLIS_FOREVER, options,
                                             answered, self, &test_error));
    assert_eventually(status_of(client, names[count - 1]).waiters > before);
}

static tallis_lock *granted(waiter *self)
{
    assert_ok(test_latch_wait(&self->latch, 1));
    return self->lock;
}

static void a_set_holds_all_its_names_or_none(void **state)
{
    tallis_lock *lock = take(*state, NAMES("c", "a", "b", "a"), NULL);
    assert_ok(tallis_lock_extend(lock, 900000, &test_error));
    assert_true(tallis_lock_remaining_ms(lock) > 800000);
    for (const char *name = "a\0b\0c\0"; *name; name += 2)
        assert_true(status_of(*state, name).ttl_ms > 800000);
    assert_status(try(*state, NAMES("0", "b"), NULL), TALLIS_CONFLICT);
    assert_contains(test_error.message, "lock 'b' is taken");
    assert_eventually(status_of(*state, "0").holders == 0);
    release(lock);
    assert_ok(try(*state, NAMES("a", "b", "c"), OPTIONS(.shared = true)));

    assert_status(try(*state, NAMES("a", ""), NULL), TALLIS_INVALID);
    assert_status(try(*state, (const char *[]){"a"}, 0, NULL), TALLIS_INVALID);
}

static void a_set_is_lost_with_any_of_its_names(void **state)
{
    test_latch lost = {0};
    tallis_lock *lock =
        take(*state, NAMES("kept", "taken"), OPTIONS(.on_lost = test_latch_done, .context = &lost));
    assert_ok(tallis_lock_break(*state, "taken", &test_error));
    assert_status(tallis_lock_write(lock, "unwritten", "1", 1, &test_error), TALLIS_LOST);
    assert_status(tallis_lock_extend(lock, 1, &test_error), TALLIS_LOST);
    assert_status(test_latch_wait(&lost, 1), TALLIS_LOST);
    assert_contains(lost.error.message, "lock 'taken' was lost");
    assert_false(tallis_lock_held(lock));
    assert_int_equal(status_of(*state, "kept").holders, 1);
    assert_status(tallis_lock_release(lock, &test_error), TALLIS_LOST);
    assert_eventually(status_of(*state, "kept").holders == 0);
    assert_int_equal(witness_int("EXISTS %s", test_key("unwritten")), 0);
}

static void a_set_that_loses_a_name_while_it_waits_starts_again(void **state)
{
    waiter both = {0};
    tallis_lock *second = take(*state, NAMES("2nd"), NULL);
    queue(*state, NAMES("1st", "2nd"), NULL, &both);
    assert_ok(tallis_lock_break(*state, "1st", &test_error));
    tallis_lock *rival = take(*state, NAMES("1st"), NULL);
    int64_t rivals = tallis_lock_fence(rival);
    release(second);
    assert_eventually(status_of(*state, "1st").waiters == 1);
    assert_int_equal(both.latch.calls, 0);
    release(rival);
    assert_true(tallis_lock_fence(granted(&both)) > rivals);
    release(both.lock);
}

static void a_set_that_is_cancelled_or_closed_leaves_nothing(void **state)
{
    tallis_client *client = test_open(NULL);
    tallis_lock *busy = take(*state, NAMES("z"), NULL);
    waiter cancelled = {0};
    queue(client, NAMES("x", "z"), NULL, &cancelled);
    assert_ok(tallis_lock_cancel(client, "x", &cancelled, &test_error));
    assert_status(test_latch_wait(&cancelled.latch, 1), TALLIS_CANCELLED);
    assert_eventually(status_of(*state, "x").holders + status_of(*state, "z").waiters == 0);

    waiter closed = {0};
    tallis_lock *left = take(client, NAMES("v", "w"), NULL);
    queue(client, NAMES("x", "z"), NULL, &closed);
    test_close(client);
    assert_status(test_latch_wait(&closed.latch, 1), TALLIS_CANCELLED);
    assert_false(tallis_lock_held(left));
    assert_status(tallis_lock_release(left, &test_error), TALLIS_CANCELLED);
    assert_ok(try(*state, NAMES("v", "w", "x"), NULL));
    release(busy);
}

enum {
    ACCOUNTS = 4
};

typedef struct bank {
    tallis_client *clients[2];
    atomic_int inside[ACCOUNTS];
    _Atomic int64_t tokens[ACCOUNTS];
} bank;

static void visit_accounts(void *context, size_t index)
{
    static const char *const accounts[ACCOUNTS] = {"p", "q", "r", "s"};
    bank *shared = context;
    uint64_t seed = index + 1;
    for (size_t round = 0; round < test_size(40, 2000); round++) {
        size_t first = test_random(&seed) % ACCOUNTS;
        size_t count = 1 + test_random(&seed) % 3;
        const char *names[ACCOUNTS];
        for (size_t i = 0; i < count; i++)
            names[i] = accounts[(first + i) % ACCOUNTS];
        tallis_lock *lock = NULL;
        tallis_error error;
        if (tallis_lock_acquire_many(shared->clients[index % 2], names, count, TEST_PATIENCE_MS,
                                     NULL, &lock, &error) != TALLIS_OK)
            test_die("%s", error.message);
        int64_t token = tallis_lock_fence(lock);
        for (size_t i = first; i < first + count; i++) {
            if (shared->inside[i % ACCOUNTS]++ != 0 ||
                atomic_exchange(&shared->tokens[i % ACCOUNTS], token) >= token)
                test_die("two holders, or a token that did not rise");
        }
        for (size_t i = first; i < first + count; i++)
            shared->inside[i % ACCOUNTS]--;
        if (tallis_lock_release(lock, &error) != TALLIS_OK)
            test_die("%s", error.message);
    }
}

static void sets_in_any_order_do_not_deadlock(void **state)
{
    bank shared = {.clients = {*state, test_open(NULL)}};
    test_threads(6, visit_accounts, &shared);
    test_close(shared.clients[1]);
}

static void several_keys_are_written_together_or_not_at_all(void **state)
{
    const char *const keys[] = {"{k}from", "{k}to"};
    const tallis_bytes old[] = {{"10", 2}, {"", 0}};
    const tallis_bytes next[] = {{"7", 1}, {"3", 1}};
    tallis_lock *lock = take(*state, NAMES("from", "to"), NULL);
    int64_t token = tallis_lock_fence(lock);
    test_latch written = {0};
    assert_ok(
        tallis_lock_write_many_async(lock, keys, old, 2, test_latch_done, &written, &test_error));
    assert_ok(test_latch_wait(&written, 1));

    /* Only the second key has seen a later token, and only the second of these is no string. */
    assert_ok(tallis_lock_write_fenced(*state, token + 1, keys[1], "0", 1, &test_error));
    assert_status(tallis_lock_write_many(lock, keys, next, 2, &test_error), TALLIS_LOST);
    witness_run("RPUSH %s x", test_key("{k}list"));
    assert_status(tallis_lock_write_many(lock, (const char *[]){keys[0], "{k}list"}, next, 2, NULL),
                  TALLIS_WRONG_TYPE);
    assert_int_equal(witness_int("GET %s", test_key(keys[0])), 10);

    assert_ok(tallis_lock_write_fenced_many(*state, token + 1, keys, next, 2, &test_error));
    assert_int_equal(witness_int("GET %s", test_key(keys[0])), 7);
    assert_int_equal(witness_int("GET %s", test_key(keys[1])), 3);
    assert_status(tallis_lock_write_many(lock, keys, NULL, 2, &test_error), TALLIS_INVALID);
    if (test_topology_is("cluster")) {
        assert_status(
            tallis_lock_write_many(lock, (const char *[]){"a", "b"}, next, 2, &test_error),
            TALLIS_INVALID);
        assert_contains(test_error.message, "hash tag");
    }
    release(lock);
}

static void an_owner_may_take_its_lock_again(void **state)
{
    tallis_lock *outer = take(*state, NAMES("again", "other"), OPTIONS(.owner = 7));
    waiter stranger = {0};
    queue(*state, NAMES("again"), OPTIONS(.owner = 8), &stranger);
    tallis_lock *inner = take(*state, NAMES("again"), OPTIONS(.owner = 7));
    assert_int_equal(tallis_lock_fence(inner), tallis_lock_fence(outer));
    assert_status(try(*state, NAMES("again"), NULL), TALLIS_CONFLICT);
    assert_status(try(*state, NAMES("again"), OPTIONS(.owner = 7, .shared = true)), TALLIS_INVALID);

    release(outer);
    assert_int_equal(status_of(*state, "other").holders, 0);
    assert_ok(tallis_lock_write(inner, "inner", "1", 1, &test_error));
    assert_int_equal(stranger.latch.calls, 0);
    release(inner);
    release(granted(&stranger));
}

static void every_handle_of_an_owner_is_told_of_a_loss(void **state)
{
    test_latch lost = {0};
    const tallis_lock_options *options =
        OPTIONS(.owner = 1, .on_lost = test_latch_done, .context = &lost);
    tallis_lock *outer = take(*state, NAMES("nested"), options);
    tallis_lock *inner = take(*state, NAMES("nested"), options);
    assert_ok(tallis_lock_break(*state, "nested", &test_error));
    assert_status(tallis_lock_extend(inner, 1, &test_error), TALLIS_LOST);
    assert_status(test_latch_wait(&lost, 2), TALLIS_LOST);
    assert_status(try(*state, NAMES("nested"), options), TALLIS_LOST);
    assert_status(tallis_lock_release(inner, &test_error), TALLIS_LOST);
    assert_status(tallis_lock_release(outer, &test_error), TALLIS_LOST);
    assert_ok(try(*state, NAMES("nested"), options));
}

static void a_job_is_due_until_it_has_succeeded(void **state)
{
    release(take(*state, NAMES("job"), ONCE));
    assert_int_equal(status_of(*state, "job").last_run_ms, 0);

    waiter late = {0};
    tallis_lock *lock = take(*state, NAMES("job"), ONCE);
    assert_status(try(*state, NAMES("job"), ONCE), TALLIS_CONFLICT);
    queue(*state, NAMES("job"), ONCE, &late);
    assert_ok(tallis_lock_mark_done(lock, &test_error));
    release(lock);
    assert_status(test_latch_wait(&late.latch, 1), TALLIS_NOT_FOUND);
    assert_in_range(status_of(*state, "job").last_run_ms / 1000, time(NULL) - 3600, time(NULL) + 1);
    assert_contains(status_of(*state, "job").last_runner, "@");

    /* A job that is done needs no lock, so it does not matter who has that. */
    assert_eventually(status_of(*state, "job").holders == 0);
    lock = take(*state, NAMES("job"), NULL);
    assert_status(try(*state, NAMES("job"), ONCE), TALLIS_NOT_FOUND);
    assert_status(tallis_lock_mark_done(lock, &test_error), TALLIS_INVALID);
    release(lock);

    test_latch forgotten = {0};
    assert_ok(tallis_lock_forget_async(*state, "job", test_latch_done, &forgotten, &test_error));
    assert_ok(test_latch_wait(&forgotten, 1));
    assert_status(tallis_lock_forget(*state, "job", &test_error), TALLIS_NOT_FOUND);
    assert_ok(try(*state, NAMES("job"), ONCE));
    assert_status(try(*state, NAMES("job"), OPTIONS(.once_per_ms = 1, .zone = "Mars/Olympus")),
                  TALLIS_INVALID);
}

static void closing_records_a_job_that_is_done(void **state)
{
    tallis_client *client = test_open(NULL);
    tallis_lock *lock = take(client, NAMES("closed-job", "closed-too"), ONCE);
    assert_ok(tallis_lock_mark_done(lock, &test_error));
    test_close(client);
    assert_status(tallis_lock_release(lock, &test_error), TALLIS_CANCELLED);
    assert_status(try(*state, NAMES("closed-job"), ONCE), TALLIS_NOT_FOUND);
    assert_int_equal(status_of(*state, "closed-too").holders, 0);
}

static void run_job(void *latch, const tallis_error *error, tallis_lock *lock)
{
    if (lock && (tallis_lock_mark_done(lock, NULL) != TALLIS_OK ||
                 tallis_lock_release_async(lock, NULL, NULL, NULL) != TALLIS_OK))
        test_die("a job could not be recorded");
    test_latch_done(latch, error);
}

/* A job this short ends while its grant could still be handed to the next caller. */
static void one_of_a_clients_callers_runs_a_short_job(void **state)
{
    const size_t callers = 4;
    for (int i = 0; i < 300; i++) {
        char name[32];
        snprintf(name, sizeof name, "short-job-%d", i);
        test_latch ended = {0};
        tallis_lock *before = take(*state, NAMES(name), NULL);
        for (size_t j = 0; j < callers; j++)
            assert_ok(tallis_lock_acquire_async(*state, name, TALLIS_FOREVER, ONCE, run_job, &ended,
                                                &test_error));
        assert_eventually(status_of(*state, name).waiters == (int64_t)callers);
        release(before);
        assert_status(test_latch_wait(&ended, callers), TALLIS_NOT_FOUND);
        assert_int_equal(callers - ended.failures, 1);
    }
}

static void an_owner_still_writes_after_a_wider_lock(void **state)
{
    tallis_lock *outer = take(*state, NAMES("narrow"), OPTIONS(.owner = 1));
    tallis_lock *inner = take(*state, NAMES("narrow", "wide"), OPTIONS(.owner = 1));
    assert_ok(tallis_lock_write(inner, "nested", "1", 1, &test_error));
    release(inner);
    assert_ok(tallis_lock_write(outer, "nested", "2", 1, &test_error));
    assert_string_equal(witness_text("GET %s", test_key("nested")), "2");
    release(outer);
}

/* The last lock shares no name with the first, and is tied to it only by the second. */
static void an_owner_still_writes_after_an_overlapping_lock(void **state)
{
    tallis_lock *locks[] = {take(*state, NAMES("ring-a", "ring-b"), OPTIONS(.owner = 1)),
                            take(*state, NAMES("ring-b", "ring-c"), OPTIONS(.owner = 1)),
                            take(*state, NAMES("ring-c", "ring-d"), OPTIONS(.owner = 1))};
    for (size_t i = 3; i > 0; i--) {
        assert_ok(tallis_lock_write(locks[i - 1], "overlapped", "1", 1, &test_error));
        release(locks[i - 1]);
    }
}

static void closing_records_a_job_inside_its_owners_lock(void **state)
{
    tallis_client *client = test_open(NULL);
    tallis_lock_options nested = *ONCE;
    nested.owner = 1;
    tallis_lock *outer = take(client, NAMES("nested-job"), OPTIONS(.owner = 1));
    tallis_lock *job = take(client, NAMES("nested-job"), &nested);
    assert_ok(tallis_lock_mark_done(job, &test_error));
    test_close(client);
    assert_status(tallis_lock_release(job, &test_error), TALLIS_CANCELLED);
    assert_status(tallis_lock_release(outer, &test_error), TALLIS_CANCELLED);
    assert_status(try(*state, NAMES("nested-job"), ONCE), TALLIS_NOT_FOUND);
}

/* The inner run's success would be recorded even if the outer one then failed. */
static void a_job_does_not_run_inside_itself(void **state)
{
    tallis_lock_options owned = *ONCE;
    owned.owner = 1;
    tallis_lock *job = take(*state, NAMES("recursive"), &owned);
    assert_status(try(*state, NAMES("recursive"), &owned), TALLIS_INVALID);
    assert_contains(test_error.message, "already running the job 'recursive'");
    assert_ok(try(*state, NAMES("recursive"), OPTIONS(.owner = 1)));
    assert_ok(try(*state, NAMES("another-job", "recursive"), &owned));
    release(job);
}

static bool write_one(void *context, tallis_bytes value, tallis_bytes *next)
{
    (void)context;
    (void)value;
    *next = (tallis_bytes){"1", 1};
    return true;
}

static tallis_status update_once(tallis_client *client, const char *key)
{
    return tallis_lock_update(client, "updating", 0, ONCE, key, write_one, NULL, &test_error);
}

static void an_update_that_succeeds_is_its_jobs_run(void **state)
{
    witness_run("RPUSH %s x", test_key("updated-list"));
    assert_status(update_once(*state, "updated-list"), TALLIS_WRONG_TYPE);
    assert_ok(update_once(*state, "updated"));
    assert_status(update_once(*state, "updated"), TALLIS_NOT_FOUND);
}

static void permits_change_while_they_are_held(void **state)
{
    assert_status(tallis_lock_resize(*state, "pool", 3, &test_error), TALLIS_NOT_FOUND);
    tallis_lock *first = take(*state, NAMES("pool"), OPTIONS(.permits = 2));
    tallis_lock *second = take(*state, NAMES("pool"), OPTIONS(.permits = 2));
    waiter third = {0};
    queue(*state, NAMES("pool"), OPTIONS(.permits = 2), &third);
    assert_ok(tallis_lock_resize(*state, "pool", 4, &test_error));
    granted(&third);
    tallis_lock *fourth = take(*state, NAMES("pool"), OPTIONS(.permits = 4));
    assert_status(try(*state, NAMES("pool"), OPTIONS(.permits = 9)), TALLIS_CONFLICT);
    assert_int_equal(status_of(*state, "pool").permits, 4);

    waiter last = {0};
    assert_ok(tallis_lock_resize(*state, "pool", 1, &test_error));
    queue(*state, NAMES("pool"), OPTIONS(.permits = 2), &last);
    release(first);
    release(second);
    release(third.lock);
    assert_int_equal(status_of(*state, "pool").waiters, 1);
    release(fourth);
    granted(&last);
    assert_status(try(*state, NAMES("pool"), OPTIONS(.permits = 2)), TALLIS_CONFLICT);
    release(last.lock);

    first = take(*state, NAMES("pool"), OPTIONS(.permits = 2));
    assert_int_equal(status_of(*state, "pool").permits, 2);
    release(first);
    first = take(*state, NAMES("pool"), NULL);
    assert_status(tallis_lock_resize(*state, "pool", 3, &test_error), TALLIS_CONFLICT);
    assert_status(tallis_lock_resize(*state, "pool", 0, &test_error), TALLIS_INVALID);
    release(first);
}

static void holders_and_waiters_are_listed(void **state)
{
    tallis_lock *holders[] = {take(*state, NAMES("seen"), OPTIONS(.shared = true)),
                              take(*state, NAMES("seen"), OPTIONS(.shared = true))};
    waiter waiters[2] = {0};
    queue(*state, NAMES("seen"), OPTIONS(.permits = 5), &waiters[0]);
    queue(*state, NAMES("seen"), NULL, &waiters[1]);

    tallis_lock_user *users = NULL;
    size_t count = 0;
    assert_ok(tallis_lock_users(*state, "seen", &users, &count, &test_error));
    assert_int_equal(count, 4);
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(users[i].waiting, i >= 2);
        assert_int_equal(users[i].permits, ((int[]){0, 0, 5, 1})[i % 4]);
        assert_in_range(users[i].ttl_ms, 1, TALLIS_LOCK_TTL_DEFAULT_MS);
        assert_contains(users[i].process, "@");
    }
    free(users);
    release(holders[0]);
    release(holders[1]);
    release(granted(&waiters[0]));
    release(granted(&waiters[1]));
    assert_ok(tallis_lock_users(*state, "seen", &users, &count, &test_error));
    assert_true(!users && count == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        client_test(a_set_holds_all_its_names_or_none),
        client_test(a_set_is_lost_with_any_of_its_names),
        client_test(a_set_that_loses_a_name_while_it_waits_starts_again),
        client_test(a_set_that_is_cancelled_or_closed_leaves_nothing),
        client_test(sets_in_any_order_do_not_deadlock),
        client_test(several_keys_are_written_together_or_not_at_all),
        client_test(an_owner_may_take_its_lock_again),
        client_test(every_handle_of_an_owner_is_told_of_a_loss),
        client_test(a_job_is_due_until_it_has_succeeded),
        client_test(closing_records_a_job_that_is_done),
        client_test(one_of_a_clients_callers_runs_a_short_job),
        client_test(an_owner_still_writes_after_a_wider_lock),
        client_test(an_owner_still_writes_after_an_overlapping_lock),
        client_test(closing_records_a_job_inside_its_owners_lock),
        client_test(a_job_does_not_run_inside_itself),
        client_test(an_update_that_succeeds_is_its_jobs_run),
        client_test(permits_change_while_they_are_held),
        client_test(holders_and_waiters_are_listed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
