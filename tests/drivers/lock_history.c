/* Threads add 1 to a number under a lock, and say what they did, on the machine's monotonic clock.
 *
 * The value is "COUNT FENCE". Writes use the bare token, so only the server can stop a stale one.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <tallis/lock.h>
#include <time.h>

#include "support/driver.h"

static tallis_lock_options options = {.size = sizeof options};

static int64_t now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* The span in which the library says that the lock is held, unless it is released first. */
static void claim(tallis_lock *lock)
{
    int64_t from_us = now_us();
    int64_t left_ms = tallis_lock_remaining_ms(lock);
    if (left_ms > 0)
        driver_say("{'event': 'held', 'fence': %" PRId64 ", 'from': %" PRId64 ", 'until': %" PRId64
                   "}",
                   tallis_lock_fence(lock), from_us, from_us + (left_ms - 1) * 1000);
}

static void add_one(tallis_client *client, tallis_lock *lock, int64_t pause_ms)
{
    int64_t fence = tallis_lock_fence(lock);
    char *value = NULL;
    if (tallis_lock_read(lock, "total", &value, NULL, NULL) != TALLIS_OK)
        return;
    char *rest = NULL;
    long long count = value ? strtoll(value, &rest, 10) : 0;
    long long writer = value ? strtoll(rest, NULL, 10) : 0;
    free(value);
    driver_say("{'event': 'read', 'fence': %" PRId64 ", 'count': %lld, 'writer': %lld}", fence,
               count, writer);

    test_sleep_ms(pause_ms);
    char next[48];
    int size = snprintf(next, sizeof next, "%lld %" PRId64, count + 1, fence);
    tallis_status status =
        tallis_lock_write_fenced(client, fence, "total", next, (size_t)size, NULL);
    driver_say("{'event': 'write', 'fence': %" PRId64 ", 'status': '%s'}", fence,
               tallis_status_name(status));
}

static void work(void *client, size_t index)
{
    uint64_t seed = (uint64_t)now_us() + index;
    while (driver_running()) {
        tallis_lock *lock = NULL;
        tallis_error error;
        if (tallis_lock_acquire(client, "job", 2000, &options, &lock, &error) != TALLIS_OK) {
            fprintf(stderr, "%s\n", error.message);
            continue;
        }
        claim(lock);
        add_one(client, lock, test_random(&seed) % 4 == 0 ? 15 : 0);
        claim(lock);
        driver_say("{'event': 'release', 'fence': %" PRId64 ", 'at': %" PRId64 "}",
                   tallis_lock_fence(lock), now_us());
        tallis_lock_release(lock, NULL);
    }
}

int main(int argc, char **argv)
{
    (void)argc;
    tallis_client *client = driver_open();
    options.ttl_ms = driver_number(argv, "ttl_ms", 0);
    test_threads((size_t)driver_number(argv, "threads", 2), work, client);
    tallis_close(client, NULL);
    return 0;
}
