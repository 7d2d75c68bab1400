/* The features whose acknowledged writes outlive any fault. Each keeps one object throughout. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "soak/chore.h"
#include "support/latch.h"

enum {
    IN_FLIGHT = 20,
    WAIT_MS = 10000
};

static bool added(shift *s, int64_t amount, tallis_status status)
{
    if (status == TALLIS_OK)
        s->least += amount;
    if (status == TALLIS_OK || status == TALLIS_OUTCOME_UNKNOWN)
        s->most += amount;
    return passed(s, status);
}

/* An add's result settles whether those before it were applied. */
static void add_and_settle(shift *s, const char *name)
{
    int64_t value = 0;
    if (added(s, 1, tallis_counter_add(s->client, name, 1, &value, &s->error))) {
        expect(s, s->least <= value && value <= s->most);
        s->least = s->most = value;
    }
}

static void count(shift *s)
{
    test_latch latches[IN_FLIGHT] = {0};
    for (size_t i = 0; i < IN_FLIGHT; i++)
        expect(s, tallis_counter_add_async(s->other, "counter", 1, NULL, test_latch_int,
                                           &latches[i], &s->error) == TALLIS_OK);
    int64_t previous = s->least;
    for (size_t i = 0; i < IN_FLIGHT; i++) {
        tallis_status status = test_latch_wait(&latches[i], 1);
        s->error = latches[i].error;
        if (added(s, 1, status)) {
            expect(s, latches[i].value > previous);
            previous = latches[i].value;
        }
    }
    add_and_settle(s, "counter");
}

/* Also the churn of clients: each round has one of its own. */
static void count_buffered(shift *s)
{
    tallis_client *client = NULL;
    if (s->round % 8 == 1 && passed(s, tallis_open(&client, getenv("TALLIS_URL"), &s->error))) {
        for (int i = 0; i < IN_FLIGHT; i++)
            expect(s, tallis_counter_add_buffered(client, "buffered", 1, &s->error) == TALLIS_OK);
        added(s, IN_FLIGHT, tallis_close(client, &s->error));
    }
    add_and_settle(s, "buffered");
}

/* `most` is the latest number, and `least` says that the sequence exists. */
static void draw(shift *s, tallis_client *client, const char *name, int64_t block)
{
    const tallis_seq_options options = {.size = sizeof options, .block = block};
    int64_t number = 0;
    if (!s->least)
        s->least = passed(s, tallis_seq_create(client, name, 1, NULL, &s->error));
    if (s->least && passed(s, tallis_seq_next_with(client, name, &options, &number, &s->error))) {
        expect(s, number > s->most);
        s->most = number;
    }
}

static void draw_strictly(shift *s)
{
    draw(s, s->client, "strict", 0);
}

static void draw_from_blocks(shift *s)
{
    draw(s, s->round % 2 ? s->client : s->other, "blocks", 5);
}

static void send_events(shift *s)
{
    const tallis_event events[] = {{.delta = 5}, {.delta = -2}};
    tallis_event_id id;
    int64_t value = 0;
    if (added(s, 3, tallis_event_send(s->client, "events", events, 2, NULL, &id, &s->error)) &&
        passed(s, tallis_event_wait(s->other, "events", &id, WAIT_MS, &value, &s->error)))
        expect(s, s->least <= value && value <= s->most);
}

/* A lease may run out during a fault. */
static bool passed_or_lost(shift *s, tallis_status status)
{
    return passed(s, status == TALLIS_LOST ? TALLIS_UNAVAILABLE : status);
}

/* Several chores increment one number under one lock, and none may undo another's work. */
static void increment_under_lock(shift *s)
{
    static _Atomic int64_t confirmed, attempted, latest_fence;
    const tallis_lock_options options = {.size = sizeof options, .ttl_ms = 3000};
    int64_t least = confirmed, earlier_fence = latest_fence;
    tallis_lock *lock = NULL;
    char *text = NULL;
    if (!passed(s, tallis_lock_acquire(s->client, "lock", WAIT_MS, &options, &lock, &s->error)))
        return;
    expect(s, tallis_lock_fence(lock) > earlier_fence);
    latest_fence = tallis_lock_fence(lock);
    if (passed_or_lost(s, tallis_lock_read(lock, "guarded", &text, NULL, &s->error))) {
        int64_t value = text ? strtoll(text, NULL, 10) : 0;
        expect(s, least <= value && value <= attempted);
        char next[24];
        size_t size = (size_t)snprintf(next, sizeof next, "%" PRId64, value + 1);
        attempted++;
        confirmed += passed_or_lost(s, tallis_lock_write(lock, "guarded", next, size, &s->error));
    }
    free(text);
    passed_or_lost(s, tallis_lock_release(lock, &s->error));
}

static bool read_balance(shift *s, tallis_lock *lock, const char *key, int64_t *balance)
{
    char *text = NULL;
    bool found = passed_or_lost(s, tallis_lock_read(lock, key, &text, NULL, &s->error));
    *balance = text ? strtoll(text, NULL, 10) : 0;
    free(text);
    return found;
}

/* Chores move money between two accounts under a re-entrant lock on both, and the sum stays 0. */
static void transfer_under_locks(shift *s)
{
    static const char *const keys[] = {"{bank}one", "{bank}other"};
    const char *const names[] = {s->round % 2 ? "one" : "other", s->round % 2 ? "other" : "one"};
    const tallis_lock_options options = {
        .size = sizeof options, .ttl_ms = 3000, .owner = (uintptr_t)s};
    tallis_lock *both = NULL;
    tallis_lock *again = NULL;
    int64_t one = 0, other = 0;
    if (passed_or_lost(s, tallis_lock_acquire_many(s->client, names, 2, WAIT_MS, &options, &both,
                                                   &s->error)) &&
        passed_or_lost(s, tallis_lock_acquire(s->client, "one", 0, &options, &again, &s->error)) &&
        read_balance(s, again, keys[0], &one) && read_balance(s, both, keys[1], &other)) {
        expect(s, one + other == 0);
        char texts[2][24];
        const tallis_bytes values[] = {
            {texts[0], (size_t)snprintf(texts[0], sizeof texts[0], "%" PRId64, one + 1)},
            {texts[1], (size_t)snprintf(texts[1], sizeof texts[1], "%" PRId64, other - 1)}};
        passed_or_lost(s, tallis_lock_write_many(both, keys, values, 2, &s->error));
    }
    passed_or_lost(s, tallis_lock_release(again, &s->error));
    passed_or_lost(s, tallis_lock_release(both, &s->error));
}

static int64_t wall_clock_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Chores race for one job. Whoever gets it finds every confirmed run recorded, and the last of them
 * in an earlier period. The servers have this host's clock. */
static void run_once_per_period(shift *s)
{
    static _Atomic int64_t confirmed_ms;
    const tallis_lock_options options = {
        .size = sizeof options, .ttl_ms = 3000, .once_per_ms = 500};
    tallis_lock_info info = {.size = sizeof info};
    tallis_lock *lock = NULL;
    int64_t least_ms = confirmed_ms, asked_ms = wall_clock_ms();
    tallis_status status =
        tallis_lock_acquire(s->client, "job", WAIT_MS, &options, &lock, &s->error);
    if (status == TALLIS_NOT_FOUND || !passed_or_lost(s, status))
        return;
    int64_t period = wall_clock_ms() / options.once_per_ms;
    if (passed(s, tallis_lock_status(s->client, "job", &info, &s->error)) && tallis_lock_held(lock))
        expect(s, info.last_run_ms >= least_ms && info.last_run_ms / options.once_per_ms < period);
    bool marked = tallis_lock_held(lock) && passed(s, tallis_lock_mark_done(lock, &s->error));
    if (passed_or_lost(s, tallis_lock_release(lock, &s->error)) && marked)
        confirmed_ms = asked_ms;
}

/* A semaphore admits its two holders, and one more once it has been resized. Its names share a
 * slot, since each slot that has had a lock keeps its latest token for a day. */
static void resize_permits(shift *s)
{
    const tallis_lock_options options = {.size = sizeof options, .permits = 2};
    const bool admits[] = {true, true, false, true, false};
    tallis_lock *locks[5] = {0};
    char name[sizeof s->name + sizeof "{permits}"];
    stpcpy(stpcpy(name, "{permits}"), s->name);
    for (size_t i = 0; i < 5 && s->failures == 0; i++) {
        if (i == 3 && !passed(s, tallis_lock_resize(s->client, name, 3, &s->error)))
            break;
        tallis_status status = tallis_lock_acquire(i % 2 ? s->client : s->other, name, 0, &options,
                                                   &locks[i], &s->error);
        if (status == TALLIS_CONFLICT || passed(s, status))
            expect(s, (status == TALLIS_OK) == admits[i]);
    }
    for (size_t i = 0; i < 5; i++)
        passed_or_lost(s, tallis_lock_release(locks[i], &s->error));
}

const chore durable_chores[] = {
    {"counter", count},
    {"buffered", count_buffered},
    {"strict", draw_strictly},
    {"blocks", draw_from_blocks},
    {"events", send_events},
    {"lock-a", increment_under_lock},
    {"lock-b", increment_under_lock},
    {"lock-c", increment_under_lock},
    {"lock-set-a", transfer_under_locks},
    {"lock-set-b", transfer_under_locks},
    {"lock-job-a", run_once_per_period},
    {"lock-job-b", run_once_per_period},
    {"lock-permits", resize_permits},
    {0},
};
