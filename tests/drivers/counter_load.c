/* Threads add 1 to the counters load:0, load:1 and so on, and account for every answer.
 *
 * Settings: threads; keys; count, the adds in all, or 0 to go on until stopped; buffered; and
 * pause_ms after every `burst` adds of a thread.
 */
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/driver.h"

enum {
    VALUE_MAX = 1 << 24
};

typedef struct tally {
    int64_t ok;
    int64_t unknown;
    int64_t failed;
    int64_t repeated;
} tally;

typedef struct load {
    tallis_client *client;
    int64_t keys;
    int64_t each;
    int64_t burst;
    int64_t pause_ms;
    bool buffered;
    atomic_uchar *seen; /* a bit for each value of each key */
    tally *tallies;     /* one for each thread */
} load;

static bool seen_before(load *self, int64_t key, int64_t value)
{
    if (value < 1 || value >= VALUE_MAX)
        test_die("an add gave %" PRId64, value);
    int64_t index = key * VALUE_MAX + value;
    unsigned char bit = (unsigned char)(1U << (index % 8));
    return atomic_fetch_or_explicit(&self->seen[index / 8], bit, memory_order_relaxed) & bit;
}

static void add(load *self, int64_t key, tally *mine)
{
    char name[32];
    snprintf(name, sizeof name, "load:%" PRId64, key);
    tallis_error error;
    int64_t value = 0;
    tallis_status status = self->buffered
                               ? tallis_counter_add_buffered(self->client, name, 1, &error)
                               : tallis_counter_add(self->client, name, 1, &value, &error);
    if (status == TALLIS_OK) {
        mine->ok++;
        mine->repeated += !self->buffered && seen_before(self, key, value);
    } else if (++*(status == TALLIS_OUTCOME_UNKNOWN ? &mine->unknown : &mine->failed) == 1) {
        fprintf(stderr, "%s: %s\n", tallis_status_name(status), error.message);
    }
}

static void work(void *context, size_t index)
{
    load *self = context;
    for (int64_t i = 1; self->each ? i <= self->each : driver_running(); i++) {
        add(self, (i + (int64_t)index) % self->keys, &self->tallies[index]);
        if (i % self->burst == 0)
            test_sleep_ms(self->pause_ms);
    }
}

int main(int argc, char **argv)
{
    (void)argc;
    int64_t threads = driver_number(argv, "threads", 32);
    load self = {.client = driver_open(),
                 .keys = driver_number(argv, "keys", 1),
                 .each = driver_number(argv, "count", 0) / threads,
                 .burst = driver_number(argv, "burst", 1),
                 .pause_ms = driver_number(argv, "pause_ms", 0),
                 .buffered = driver_number(argv, "buffered", 0),
                 .tallies = test_alloc((size_t)threads, sizeof(tally))};
    self.seen = test_alloc((size_t)self.keys, VALUE_MAX / 8);
    test_threads((size_t)threads, work, &self);

    tallis_stats stats = {.size = sizeof stats};
    tallis_stats_get(self.client, &stats);
    tallis_error error;
    driver_must(tallis_close(self.client, &error), &error);

    tally all = {0};
    for (const tally *one = self.tallies; one < self.tallies + threads; one++)
        all = (tally){all.ok + one->ok, all.unknown + one->unknown, all.failed + one->failed,
                      all.repeated + one->repeated};
    driver_say("{'ok': %" PRId64 ", 'unknown': %" PRId64 ", 'failed': %" PRId64
               ", 'repeated': %" PRId64 ", 'retries': %" PRIu64 ", 'reconnects': %" PRIu64 "}",
               all.ok, all.unknown, all.failed, all.repeated, stats.retries, stats.reconnects);
    free(self.seen);
    free(self.tallies);
    return 0;
}
