/* Calls on the lock `name`, one for each line of input. Each is answered with a line of JSON.
 *
 *   acquire WAIT_MS   release   held   lost (waits for the callback)
 *   queue COUNT       starts waits that never end
 *   hand COUNT        acquires, and releases that many times to a waiter of this client
 *   write VALUE       writes the number to the key "value" under the lock
 *   extend TTL_MS
 *   buffer COUNT      makes a buffered add to each of that many counters
 *   many COUNT        takes that many other locks, which `held` counts too
 *   vary MS           makes the leases of `many` longer by 0 to 15 times this, in turn
 *   done              marks the jobs of `many` as done
 *   drop              releases those locks, and does not wait
 *   shed PAUSE_MS     the same with no callbacks, and that pause after each
 *   flush
 *   dropped COUNT     waits for that many of their callbacks
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tallis/counter.h>
#include <tallis/lock.h>

#include "support/driver.h"
#include "support/latch.h"

enum {
    MANY_MAX = 100000
};

static struct {
    tallis_client *client;
    const char *name;
    tallis_lock_options options;
    tallis_lock *lock;
    test_latch lost;
    int64_t lost_at_ms;
    test_latch granted;
    test_latch dropped;
    int64_t vary_ms;
    tallis_lock *many[MANY_MAX];
} self;

static void on_lost(void *context, const tallis_error *reason)
{
    self.lost_at_ms = test_now_ms();
    test_latch_done(context, reason);
}

static void on_answer(void *place, const tallis_error *error, tallis_lock *lock)
{
    if (place)
        *(tallis_lock **)place = lock;
    test_latch_done(&self.granted, error);
}

static tallis_status start(long count, bool on_many, tallis_error *error)
{
    for (long i = 0; i < count && i < MANY_MAX; i++) {
        char name[32];
        snprintf(name, sizeof name, "many:%ld", i);
        tallis_lock_options options = self.options;
        options.ttl_ms += i % 16 * self.vary_ms;
        driver_must(tallis_lock_acquire_async(self.client, on_many ? name : self.name,
                                              TALLIS_FOREVER, &options, on_answer,
                                              on_many ? &self.many[i] : NULL, error),
                    error);
    }
    return on_many ? test_latch_wait(&self.granted, (size_t)count) : TALLIS_OK;
}

/* The first release is to the server, which lets the next holder hand the lock over. */
static tallis_status hand_over(long count, tallis_error *error)
{
    tallis_status status =
        tallis_lock_acquire(self.client, self.name, 0, &self.options, &self.lock, error);
    for (long i = 0; i <= count && status == TALLIS_OK; i++) {
        tallis_lock *holder = self.lock;
        size_t grants = self.granted.calls;
        driver_must(tallis_lock_acquire_async(self.client, self.name, TALLIS_FOREVER, &self.options,
                                              on_answer, &self.lock, error),
                    error);
        driver_must(tallis_lock_release(holder, error), error);
        status = test_latch_wait(&self.granted, grants + 1);
    }
    return status;
}

static tallis_status buffer(long count, tallis_error *error)
{
    for (long i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "sum:%ld", i);
        driver_must(tallis_counter_add_buffered(self.client, name, 1, error), error);
    }
    return TALLIS_OK;
}

static void mark_many_done(tallis_error *error)
{
    for (size_t i = 0; i < MANY_MAX && self.many[i]; i++)
        driver_must(tallis_lock_mark_done(self.many[i], error), error);
}

/* A release that is refused or times out is still made, so its result is of no interest. */
static void drop_many(tallis_done_fn *callback, long pause_ms)
{
    for (size_t i = 0; i < MANY_MAX && self.many[i]; i++) {
        tallis_lock_release_async(self.many[i], callback, &self.dropped, NULL);
        self.many[i] = NULL;
        if (pause_ms > 0)
            test_sleep_ms(pause_ms);
    }
}

static tallis_status obey(const char *word, long number, tallis_error *error)
{
    if (strcmp(word, "acquire") == 0)
        return tallis_lock_acquire(self.client, self.name, number, &self.options, &self.lock,
                                   error);
    if (strcmp(word, "queue") == 0 || strcmp(word, "many") == 0)
        return start(number, word[0] == 'm', error);
    if (strcmp(word, "buffer") == 0)
        return buffer(number, error);
    if (strcmp(word, "flush") == 0)
        return tallis_flush(self.client, error);
    if (strcmp(word, "hand") == 0)
        return hand_over(number, error);
    if (strcmp(word, "extend") == 0)
        return tallis_lock_extend(self.lock, number, error);
    if (strcmp(word, "write") == 0) {
        char text[24];
        int size = snprintf(text, sizeof text, "%ld", number);
        return tallis_lock_write(self.lock, "value", text, (size_t)size, error);
    }
    if (strcmp(word, "lost") == 0)
        return test_latch_wait(&self.lost, 1);
    if (strcmp(word, "dropped") == 0)
        return test_latch_wait(&self.dropped, (size_t)number);
    if (strcmp(word, "vary") == 0)
        self.vary_ms = number;
    if (strcmp(word, "done") == 0)
        mark_many_done(error);
    if (strcmp(word, "drop") == 0)
        drop_many(test_latch_done, 0);
    if (strcmp(word, "shed") == 0)
        drop_many(NULL, number);
    if (strcmp(word, "release") != 0)
        return TALLIS_OK;
    tallis_lock *lock = self.lock;
    self.lock = NULL;
    return tallis_lock_release(lock, error);
}

static void report(tallis_status status)
{
    int held = tallis_lock_held(self.lock);
    for (size_t i = 0; i < MANY_MAX && self.many[i]; i++)
        held += tallis_lock_held(self.many[i]);
    driver_say("{'status': '%s', 'held': %d, 'fence': %" PRId64 ", 'at_ms': %" PRId64 "}",
               tallis_status_name(status), held, tallis_lock_fence(self.lock),
               status == TALLIS_LOST && self.lost.calls > 0 ? self.lost_at_ms : test_now_ms());
}

int main(int argc, char **argv)
{
    (void)argc;
    self.client = driver_open();
    self.name = driver_text(argv, "lock", "job");
    self.options = (tallis_lock_options){.size = sizeof self.options,
                                         .shared = driver_number(argv, "shared", 0),
                                         .permits = driver_number(argv, "permits", 0),
                                         .ttl_ms = driver_number(argv, "ttl_ms", 0),
                                         .notice_ms = driver_number(argv, "notice_ms", 0),
                                         .once_per_ms = driver_number(argv, "once_per_ms", 0),
                                         .on_lost = on_lost,
                                         .context = &self.lost};
    char line[64];
    tallis_error error;
    while (driver_read(line, sizeof line)) {
        char *number = line + strcspn(line, " ");
        long value = strtol(number, NULL, 10);
        *number = '\0';
        error.status = TALLIS_OK;
        tallis_status status = obey(line, value, &error);
        if (error.status != TALLIS_OK)
            fprintf(stderr, "%s\n", error.message);
        report(status);
    }
    driver_must(tallis_close(self.client, &error), &error);
    tallis_lock_release(self.lock, NULL);
    for (size_t i = 0; i < MANY_MAX && self.many[i]; i++)
        tallis_lock_release(self.many[i], NULL);
    return 0;
}
