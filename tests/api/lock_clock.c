/* Leases and hand-overs, with the clock that they are counted on under the test's control. */
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <tallis/lock.h>
#include <time.h>
#include <unistd.h>

#include "support/api.h"

#define OPTIONS(...) (&(tallis_lock_options){.size = sizeof(tallis_lock_options), __VA_ARGS__})

enum {
    HOUR_MS = 3600000,
    HANDOVERS_MAX = 256
};

/* Far from any real time since boot, and it moves only when a test says so. */
static _Atomic int64_t boot_ms = INT64_C(1) << 40;

/* Stands in for the C library's. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
__attribute__((visibility("default"))) int clock_gettime(clockid_t clock, struct timespec *now)
{
    if (clock != CLOCK_BOOTTIME)
        return (int)syscall(SYS_clock_gettime, clock, now);
    int64_t now_ms = boot_ms;
    *now = (struct timespec){.tv_sec = now_ms / 1000, .tv_nsec = now_ms % 1000 * 1000000};
    return 0;
}

static tallis_lock *take(tallis_client *client, const char *name,
                         const tallis_lock_options *options)
{
    tallis_lock *lock = NULL;
    assert_ok(tallis_lock_acquire(client, name, 0, options, &lock, &test_error));
    return lock;
}

static void a_lease_runs_on_while_the_host_is_suspended(void **state)
{
    tallis_lock *lock = take(*state, "asleep", OPTIONS(.ttl_ms = HOUR_MS, .fixed = true));
    boot_ms += HOUR_MS / 2;
    assert_int_equal(tallis_lock_remaining_ms(lock), HOUR_MS / 2 - 1000);
    boot_ms += HOUR_MS / 2;
    assert_false(tallis_lock_held(lock));
    assert_status(tallis_lock_release(lock, &test_error), TALLIS_LOST);
}

static void the_check_needs_no_timer_and_gives_notice(void **state)
{
    tallis_lock *lock = take(*state, "noticed", OPTIONS(.ttl_ms = HOUR_MS, .notice_ms = 2000));
    boot_ms += HOUR_MS - 1000;
    assert_false(tallis_lock_held(lock));
    assert_status(tallis_lock_extend(lock, 1, &test_error), TALLIS_LOST);
    assert_contains(test_error.message, "not renewed in time");
    assert_status(tallis_lock_release(lock, &test_error), TALLIS_LOST);
}

static void take_lock(void *latch, const tallis_error *error, tallis_lock *lock)
{
    test_latch_int(latch, error, (intptr_t)lock);
}

/* Releases *lock to a new waiter, and says whether that got it without the server. A grant from the
 * server has a new owner. */
static bool release_to_waiter(tallis_client *client, tallis_lock **lock,
                              const tallis_lock_options *options)
{
    char owner[256];
    snprintf(owner, sizeof owner, "%s", test_lock_value("relay"));
    int64_t token = tallis_lock_fence(*lock);
    test_latch granted = {0};
    assert_ok(tallis_lock_acquire_async(client, "relay", TALLIS_FOREVER, options, take_lock,
                                        &granted, &test_error));
    assert_ok(tallis_lock_release(*lock, &test_error));
    assert_ok(test_latch_wait(&granted, 1));
    *lock = (tallis_lock *)(intptr_t)granted.value;
    assert_true(tallis_lock_fence(*lock) > token);
    return strcmp(owner, test_lock_value("relay")) == 0;
}

/* A thread that is paused can miss a hand-over, so the test looks for the longest run of them. */
static void one_grant_is_handed_over_a_bounded_number_of_times(void **state)
{
    tallis_lock *lock = take(*state, "relay", NULL);
    for (int run = 0; run != HANDOVERS_MAX;) {
        int64_t left_ms = tallis_lock_remaining_ms(lock);
        for (run = 0; release_to_waiter(*state, &lock, NULL); run++) {
            assert_true(run < HANDOVERS_MAX);
            assert_int_equal(tallis_lock_remaining_ms(lock), left_ms);
        }
        boot_ms++;
    }
    assert_ok(tallis_lock_release(lock, &test_error));
}

static void a_grant_is_handed_over_only_soon_and_on_its_own_terms(void **state)
{
    const tallis_lock_options *others[] = {OPTIONS(.shared = true), OPTIONS(.fixed = true),
                                           OPTIONS(.ttl_ms = HOUR_MS), NULL};
    tallis_lock *lock = take(*state, "relay", NULL);
    for (size_t i = 0; i == 0 || others[i - 1]; i++) {
        assert_eventually(release_to_waiter(*state, &lock, NULL));
        if (!others[i])
            boot_ms += 10;
        assert_false(release_to_waiter(*state, &lock, others[i]));
    }
    assert_ok(tallis_lock_release(lock, &test_error));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        client_test(a_lease_runs_on_while_the_host_is_suspended),
        client_test(the_check_needs_no_timer_and_gives_notice),
        client_test(one_grant_is_handed_over_a_bounded_number_of_times),
        client_test(a_grant_is_handed_over_only_soon_and_on_its_own_terms),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
