/* However imports of related logs are cut, interleaved and abandoned, a site ends up with each
 * distinct log counted once. */
#include "support/api.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    LOGS = 4,
    DAYS = 5,
    LINE_ROOM = 100,
    READERS = 3,
    MAY_17_S = 1431820800
};

typedef struct log_text {
    char *text;
    size_t size;
} log_text;

typedef struct reader {
    tallis_visits_import *import;
    const log_text *log;
    size_t at;
    size_t end;
} reader;

typedef struct trial {
    tallis_client *client;
    char site[32];
    uint64_t seed;
    log_text logs[LOGS];
    int64_t views[DAYS];
    uint64_t counted;
} trial;

static size_t below(trial *run, size_t limit)
{
    return (size_t)(test_random(&run->seed) >> 16) % limit;
}

static size_t write_line(char *out, size_t client, int64_t time_s)
{
    char stamp[32];
    struct tm utc;
    strftime(stamp, sizeof stamp, "%d/%b/%Y:%T", gmtime_r(&(time_t){time_s}, &utc));
    return (size_t)snprintf(out, LINE_ROOM, "10.0.0.%zu - - [%s +0000] \"GET / HTTP/1.1\" 200 5\n",
                            client, stamp);
}

/* Every log starts with some of one series of lines, and then goes its own way. */
static void make_log(trial *run, size_t index, size_t shared, size_t own)
{
    log_text *log = &run->logs[index];
    log->text = test_alloc(shared + own, LINE_ROOM);
    for (size_t i = 0; i < shared + own; i++) {
        size_t source = i < shared ? 0 : 1 + index;
        uint64_t seed = (i / 3 * 8 + source) * 7919 + 1;
        int64_t offset_s = (int64_t)(test_random(&seed) >> 16) % (DAYS * 86400);
        log->size += write_line(log->text + log->size, source, MAY_17_S + offset_s);
        run->views[offset_s / 86400]++;
    }
}

static void start(trial *run, reader *one, const log_text *log, size_t end)
{
    *one = (reader){.log = log, .end = end};
    assert_ok(tallis_visits_import_open(run->client, run->site, NULL, &one->import, &test_error));
}

static void stop(trial *run, reader *one)
{
    tallis_visits_totals totals = {.size = sizeof totals};
    tallis_visits_import_totals_get(one->import, &totals);
    run->counted += totals.counted;
    tallis_visits_import_close(one->import);
    one->import = NULL;
}

static void step(trial *run, reader *one)
{
    size_t size = 1 + below(run, one->log->size / 2);
    size = size < one->end - one->at ? size : one->end - one->at;
    assert_ok(tallis_visits_import_write(one->import, one->log->text + one->at, size, &test_error));
    one->at += size;
    if (one->at == one->end) {
        assert_ok(tallis_visits_import_finish(one->import, &test_error));
        stop(run, one);
    } else if (below(run, 2) == 0) {
        assert_ok(tallis_visits_import_flush(one->import, &test_error));
    }
}

static void read_at_random(trial *run)
{
    reader readers[READERS] = {0};
    for (size_t i = 0; i < 40; i++) {
        reader *one = &readers[below(run, READERS)];
        const log_text *log = &run->logs[below(run, LOGS)];
        if (!one->import)
            start(run, one, log, 1 + below(run, log->size));
        step(run, one);
    }
    for (size_t i = 0; i < LOGS; i++) {
        reader whole;
        for (start(run, &whole, &run->logs[i], run->logs[i].size); whole.import;)
            step(run, &whole);
    }
    for (size_t i = 0; i < READERS; i++) {
        while (readers[i].import)
            step(run, &readers[i]);
    }
}

static void each_log_counts_once(void **state)
{
    for (size_t i = 0; i < test_size(9, 300); i++) {
        trial run = {.client = *state, .seed = i + 1};
        snprintf(run.site, sizeof run.site, "trial}%zu", i);
        size_t most_shared = i % 3 == 0 ? 3 : i % 3 == 1 ? 60 : 3000;
        for (size_t j = 0; j < LOGS; j++)
            make_log(&run, j, below(&run, most_shared), 1 + most_shared / 100 + below(&run, 50));
        read_at_random(&run);

        tallis_visits_report *report = NULL;
        assert_ok(tallis_visits_report_get(*state, run.site, NULL, &report, &test_error));
        assert_int_equal(report->count, DAYS);
        for (size_t day = 0; day < report->count; day++)
            assert_int_equal(report->rows[day].views, run.views[day]);
        assert_int_equal(report->views, run.counted);
        assert_in_range(report->visitors, LOGS, LOGS + 1);
        tallis_visits_report_free(report);
        for (size_t j = 0; j < LOGS; j++)
            free(run.logs[j].text);
    }
}

/* Enough lines to start a commit in the background, over enough hours for many parts. */
static void closing_in_mid_commit_leaves_the_rest_for_later(void **state)
{
    enum {
        HOURS = 3000,
        REPEATS = 90
    };
    if (!test_topology_is("single"))
        skip();
    char *text = test_alloc(HOURS, LINE_ROOM);
    size_t size = 0;
    for (int64_t hour = 0; hour < HOURS; hour++)
        size += write_line(text + size, 1, MAY_17_S + hour * 3600);
    for (size_t round = 0; round < 2; round++) {
        tallis_visits_import *import = NULL;
        assert_ok(tallis_visits_import_open(*state, "closed", NULL, &import, &test_error));
        for (size_t i = 0; i < REPEATS; i++)
            assert_ok(tallis_visits_import_write(import, text, size, &test_error));
        if (round == 1)
            assert_ok(tallis_visits_import_finish(import, &test_error));
        tallis_visits_import_close(import);
    }
    tallis_visits_report *report = NULL;
    assert_ok(tallis_visits_report_get(*state, "closed", NULL, &report, &test_error));
    assert_int_equal(report->count, HOURS / 24);
    for (size_t day = 0; day < report->count; day++)
        assert_int_equal(report->rows[day].views, 24 * REPEATS);
    tallis_visits_report_free(report);
    free(text);
}

static void a_failure_or_the_end_is_final(void **state)
{
    static const char line[] = "1.2.3.4 - - [17/May/2015:10:05:03 +0000] \"GET /\" 200 5\n";
    tallis_visits_import *import = NULL;
    assert_ok(tallis_visits_import_open(*state, "doomed", NULL, &import, &test_error));
    assert_ok(tallis_visits_import_write(import, line, strlen(line), &test_error));
    assert_ok(tallis_visits_import_flush(import, &test_error));
    assert_ok(tallis_visits_delete(*state, "doomed", &test_error));
    assert_ok(tallis_visits_import_write(import, line, strlen(line), &test_error));
    assert_status(tallis_visits_import_flush(import, &test_error), TALLIS_LOST);
    assert_status(tallis_visits_import_write(import, line, 1, &test_error), TALLIS_LOST);
    tallis_visits_import_close(import);

    /* Closing the client frees this one. */
    assert_ok(tallis_visits_import_open(*state, "doomed", NULL, &import, &test_error));
    assert_ok(tallis_visits_import_finish(import, &test_error));
    assert_status(tallis_visits_import_write(import, line, 1, &test_error), TALLIS_INVALID);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        client_test(each_log_counts_once),
        client_test(closing_in_mid_commit_leaves_the_rest_for_later),
        client_test(a_failure_or_the_end_is_final),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
