#include "allocation/trial.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "allocation/shortage.h"

/* Longer than any call's timeout. */
enum {
    HANG_SECONDS = 100
};

static char title[64];
static bool reported;

void trial_fail(const char *what, const char *file, int line)
{
    test_die("%s:%d: %s\nin trial %s, with a failure at 0x%" PRIxPTR "; the latest error: %s: %s",
             file, line, what, title, shortage_place(), tallis_status_name(test_error.status),
             test_error.message);
}

bool trial_passed(tallis_status status, const char *call, const char *file, int line)
{
    if (status == TALLIS_OK)
        return true;
    bool fitting = status == TALLIS_NO_RESOURCES || status == TALLIS_OUTCOME_UNKNOWN ||
                   status == TALLIS_UNAVAILABLE;
    if (!fitting || !shortage_place() || test_error.status != status || !test_error.message[0])
        trial_fail(call, file, line);
    reported = true;
    return false;
}

bool trial_saw_failure(void)
{
    return reported;
}

bool trial_added(trial *t, int64_t amount, tallis_status status, const char *call, const char *file,
                 int line)
{
    if (status == TALLIS_OK)
        t->least += amount;
    if (status == TALLIS_OK || status == TALLIS_OUTCOME_UNKNOWN)
        t->most += amount;
    return trial_passed(status, call, file, line);
}

tallis_status started(trial *t, tallis_status status)
{
    expect(t->latch_count + 1 < TRIAL_CALLBACKS);
    t->accepted[t->latch_count++] = status == TALLIS_OK;
    return status;
}

tallis_status awaited(trial *t, tallis_status status)
{
    test_latch *latch = next_latch(t);
    if (started(t, status) == TALLIS_OK && (status = test_latch_wait(latch, 1)) != TALLIS_OK)
        test_error = latch->error;
    return status;
}

static size_t count_descriptors(void)
{
    size_t count = 0;
    DIR *folder = opendir("/proc/self/fd");
    expect(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static void act_in_shortage(trial *t, const path *subject, int64_t granted, int64_t lasting_ms)
{
    shortage_begin(granted, lasting_ms);
    subject->act(t);
    if (!shortage_place()) {
        if (!passed(tallis_close(t->client, &test_error)))
            t->least = 0;
        t->client = NULL;
    }
    shortage_end();

    /* What was buffered is promised only by a flush or a close that succeeds. */
    if (!t->client)
        must(tallis_open(&t->client, test_url(NULL), &test_error));
    else if (!passed(tallis_flush(t->client, &test_error)))
        t->least = 0;
}

static void run_trial(const path *subject, int64_t granted, int64_t lasting_ms)
{
    trial t = {0};
    char names[TRIAL_NAMES][sizeof title + 16];
    snprintf(title, sizeof title, "%s-%" PRId64 "-%" PRId64, subject->name, lasting_ms, granted);
    for (int i = 0; i < TRIAL_NAMES; i++) {
        snprintf(names[i], sizeof names[i], "%s:%d", title, i);
        t.names[i] = names[i];
    }
    t.name = t.names[0];
    test_error = (tallis_error){0};
    reported = false;
    alarm(HANG_SECONDS);

    must(tallis_open(&t.client, test_url(NULL), &test_error));
    if (subject->prepare)
        subject->prepare(&t);
    act_in_shortage(&t, subject, granted, lasting_ms);
    subject->check(&t);
    must(tallis_close(t.client, &test_error));
    for (size_t i = 0; i < t.latch_count; i++)
        expect(t.latches[i].calls == t.accepted[i]);
}

int64_t trial_sweep(const path *subject, int64_t lasting_ms)
{
    size_t descriptors = count_descriptors();
    int64_t trials = 0;
    do {
        run_trial(subject, trials++, lasting_ms);
        /* The thread of an abandoned name lookup, or of an ended handler, leaves by itself. */
        int64_t give_up_ms = test_now_ms() + TEST_PATIENCE_MS;
        for (; count_descriptors() != descriptors; test_sleep_ms(1))
            expect(test_now_ms() < give_up_ms);
    } while (shortage_place());
    return trials;
}
