/* However imports of related logs are cut, interleaved and abandoned, a site ends up with each
 * distinct log counted once. */
#include "support/api.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    LOGS = 4,
    MANY_LOGS = 80,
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
    return (size_t)snprintf(out, LINE_ROOM,
                            "10.%zu.%zu.%zu - - [%s +0000] \"GET / HTTP/1.1\" 200 5\n",
                            client >> 16, client >> 8 & 255, client & 255, stamp);
}

/* Every log starts with some of one series of lines, and then goes its own way. */
static log_text make_log(trial *run, size_t index, size_t shared, size_t own)
{
    log_text log = {test_alloc(shared + own, LINE_ROOM), 0};
    for (size_t i = 0; i < shared + own; i++) {
        size_t source = i < shared ? 0 : 1 + index;
        uint64_t seed = (i / 3 * 8 + source) * 7919 + 1;
        int64_t offset_s = (int64_t)(test_random(&seed) >> 16) % (DAYS * 86400);
        log.size += write_line(log.text + log.size, source, MAY_17_S + offset_s);
        run->views[offset_s / 86400]++;
    }
    return log;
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

static void read_whole(trial *run, const log_text *log)
{
    reader whole;
    for (start(run, &whole, log, log->size); whole.import;)
        step(run, &whole);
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
    for (size_t i = 0; i < LOGS; i++)
        read_whole(run, &run->logs[i]);
    for (size_t i = 0; i < READERS; i++) {
        while (readers[i].import)
            step(run, &readers[i]);
    }
}

/* Each log has a visitor of its own, and the lines that they share have one more. */
static void assert_each_line_counted(const trial *run, size_t logs)
{
    tallis_visits_report *report = NULL;
    assert_ok(tallis_visits_report_get(run->client, run->site, NULL, &report, &test_error));
    assert_int_equal(report->count, DAYS);
    for (size_t day = 0; day < report->count; day++)
        assert_int_equal(report->rows[day].views, run->views[day]);
    assert_int_equal(report->views, run->counted);
    assert_in_range(report->visitors, logs, logs + 1);
    tallis_visits_report_free(report);
}

static void each_log_counts_once(void **state)
{
    for (size_t i = 0; i < test_size(9, 300); i++) {
        trial run = {.client = *state, .seed = i + 1};
        snprintf(run.site, sizeof run.site, "trial}%zu", i);
        size_t most_shared = i % 3 == 0 ? 3 : i % 3 == 1 ? 60 : 3000;
        for (size_t j = 0; j < LOGS; j++)
            run.logs[j] = make_log(&run, j, below(&run, most_shared),
                                   1 + most_shared / 100 + below(&run, 50));
        read_at_random(&run);
        assert_each_line_counted(&run, LOGS);
        for (size_t j = 0; j < LOGS; j++)
            free(run.logs[j].text);
    }
}

/* An import weighs each of the logs that start as its input does, however many they are. */
static void many_logs_that_start_alike_count_once_each(void **state)
{
    trial run = {.client = *state, .site = "alike", .seed = 1};
    log_text logs[MANY_LOGS];
    for (size_t i = 0; i < MANY_LOGS; i++)
        logs[i] = make_log(&run, i, below(&run, 60), 1 + below(&run, 50));
    for (size_t round = 0; round < 2; round++) {
        for (size_t i = 0; i < MANY_LOGS; i++)
            read_whole(&run, &logs[i]);
    }
    assert_each_line_counted(&run, MANY_LOGS);
    for (size_t i = 0; i < MANY_LOGS; i++)
        free(logs[i].text);
}

static void a_half_written_line_starts_no_match_among_shared_lines(void **state)
{
    trial run = {.client = *state, .site = "half", .seed = 1};
    log_text first = make_log(&run, 0, 28, 20);
    log_text second = make_log(&run, 1, 28, 2);
    size_t line_size = strcspn(first.text, "\n") + 1;
    read_whole(&run, &(log_text){first.text, 7 * line_size - 2});
    read_whole(&run, &first);
    read_whole(&run, &second);
    assert_each_line_counted(&run, 2);
    free(first.text);
    free(second.text);
}

/* Hosts whose logs have lines in the same seconds, and a little out of order. */
typedef struct host_log {
    log_text log;
    size_t *starts; /* of each line, and of the end */
    size_t lines;
    bool *was_given;
} host_log;

static void make_host_log(trial *run, host_log *host, size_t number, size_t lines, int64_t span_s)
{
    *host = (host_log){{test_alloc(lines, LINE_ROOM), 0},
                       test_alloc(lines + 1, sizeof(size_t)),
                       lines,
                       test_alloc(lines, 1)};
    for (size_t i = 0; i < lines; i++) {
        int64_t time_s = MAY_17_S + span_s * (int64_t)i / (int64_t)lines + (int64_t)below(run, 40);
        host->starts[i] = host->log.size;
        host->log.size += write_line(host->log.text + host->log.size, number * 100000 + i, time_s);
    }
    host->starts[lines] = host->log.size;
}

/* Joins up to three pieces, from different hosts or from different thirds of one's log. They
 * are cut between pairs of lines, since a single shared line may be a coincidence. */
static log_text join_pieces(trial *run, host_log *hosts)
{
    log_text joined = {test_alloc(hosts[0].lines + hosts[1].lines, LINE_ROOM), 0};
    size_t first = below(run, 6);
    size_t pieces = 1 + below(run, 3);
    for (size_t i = 0; i < pieces; i++) {
        size_t slot = (first + 5 * i) % 6;
        host_log *host = &hosts[slot % 2];
        size_t room = host->lines / 6;
        size_t count = 1 + below(run, room);
        size_t start = 2 * (slot / 2 * room + below(run, room - count + 1));
        count *= 2;
        size_t size = host->starts[start + count] - host->starts[start];
        memcpy(joined.text + joined.size, host->log.text + host->starts[start], size);
        joined.size += size;
        memset(host->was_given + start, true, count);
    }
    return joined;
}

static uint64_t given_lines(const host_log *hosts)
{
    uint64_t given = 0;
    for (size_t i = 0; i < hosts[0].lines + hosts[1].lines; i++)
        given +=
            i < hosts[0].lines ? hosts[0].was_given[i] : hosts[1].was_given[i - hosts[0].lines];
    return given;
}

/* Readers take turns, so that each writes in the midst of the others. */
static void import_at_once(trial *run, host_log *hosts)
{
    log_text inputs[READERS];
    reader readers[READERS];
    for (size_t i = 0; i < READERS; i++) {
        inputs[i] = join_pieces(run, hosts);
        start(run, &readers[i], &inputs[i], inputs[i].size);
    }
    for (size_t left = READERS; left > 0;) {
        reader *one = &readers[below(run, READERS)];
        if (one->import) {
            step(run, one);
            left -= !one->import;
        }
    }
    for (size_t i = 0; i < READERS; i++)
        free(inputs[i].text);
}

static void each_line_counts_once_whatever_pieces_it_comes_in(void **state)
{
    for (size_t i = 0; i < test_size(12, 300); i++) {
        trial run = {.client = *state, .seed = i + 1};
        snprintf(run.site, sizeof run.site, "pieces%zu", i);
        host_log hosts[2];
        for (size_t j = 0; j < 2; j++)
            make_host_log(&run, &hosts[j], j, 30 + below(&run, i % 2 ? 60 : 1500),
                          i % 3 ? 9000 : 200000);
        for (size_t round = 0; round < 4; round++) {
            import_at_once(&run, hosts);
            if (run.counted != given_lines(hosts))
                fail_msg("seed %zu, round %zu: %zu views of %zu lines", i + 1, round,
                         (size_t)run.counted, (size_t)given_lines(hosts));
        }
        for (size_t j = 0; j < 2; j++) {
            read_whole(&run, &hosts[j].log);
            free(hosts[j].log.text);
            free(hosts[j].starts);
            free(hosts[j].was_given);
        }
        tallis_visits_report *report = NULL;
        assert_ok(tallis_visits_report_get(*state, run.site, NULL, &report, &test_error));
        assert_int_equal(report->views, hosts[0].lines + hosts[1].lines);
        tallis_visits_report_free(report);
    }
}

/* Enough lines to start writing in the background, over enough hours for many requests. */
static void closing_in_mid_write_leaves_the_rest_for_later(void **state)
{
    enum {
        HOURS = 3000,
        REPEATS = 90
    };
    if (!test_topology_is("single") && !test_service_is(NULL))
        skip();
    char *text = test_alloc(HOURS * REPEATS, LINE_ROOM);
    size_t size = 0;
    for (int64_t i = 0; i < HOURS * REPEATS; i++)
        size += write_line(text + size, 1, MAY_17_S + i % HOURS * 3600 + i / HOURS);
    for (size_t round = 0; round < 2; round++) {
        tallis_visits_import *import = NULL;
        assert_ok(tallis_visits_import_open(*state, "closed", NULL, &import, &test_error));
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

    assert_ok(tallis_visits_import_open(*state, "doomed", NULL, &import, &test_error));
    assert_ok(tallis_visits_import_finish(import, &test_error));
    assert_status(tallis_visits_import_write(import, line, 1, &test_error), TALLIS_INVALID);
    tallis_visits_import_close(import);
}

static void an_import_outlives_its_client(void **state)
{
    (void)state;
    tallis_client *client = test_open("");
    tallis_visits_import *import = NULL;
    assert_ok(tallis_visits_import_open(client, "orphan", NULL, &import, &test_error));
    assert_ok(tallis_close(client, &test_error));
    assert_status(tallis_visits_import_write(import, "x\n", 2, &test_error), TALLIS_CANCELLED);
    tallis_visits_import_close(import);
}

typedef struct follower {
    tallis_client *client;
    tallis_cancel *token;
    char path[32];
    atomic_bool has_counted;
    tallis_visits_totals totals;
    tallis_status status;
} follower;

static void note_progress(void *context, const tallis_visits_progress *progress)
{
    ((follower *)context)->has_counted = progress->totals->counted > 0;
}

static void *run_follower(void *context)
{
    follower *one = context;
    const tallis_visits_options options = {
        .size = sizeof options, .follow = true, .on_progress = note_progress, .context = one};
    tallis_cancel_use(one->token);
    one->status = tallis_visits_import_files(one->client, one->path, &(const char *){one->path}, 1,
                                             &options, &one->totals, NULL);
    return NULL;
}

static void a_token_or_closing_ends_a_follower(void **state)
{
    (void)state;
    for (int by_closing = 0; by_closing < 2; by_closing++) {
        char line[LINE_ROOM];
        follower one = {.client = test_open(""),
                        .path = "/tmp/tallis-log-XXXXXX",
                        .totals.size = sizeof one.totals};
        int file = mkstemp(one.path);
        assert_true(write(file, line, write_line(line, 1, MAY_17_S)) > 0);
        assert_ok(tallis_cancel_new(&one.token, &test_error));
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, run_follower, &one), 0);
        assert_eventually(one.has_counted);
        if (by_closing)
            assert_ok(tallis_close(one.client, &test_error));
        else
            tallis_cancel_fire(one.token);
        pthread_join(thread, NULL);
        assert_int_equal(one.status, TALLIS_CANCELLED);
        assert_int_equal(one.totals.counted, 1);
        tallis_close(by_closing ? NULL : one.client, NULL);
        tallis_cancel_free(one.token);
        close(file);
        unlink(one.path);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        client_test(each_log_counts_once),
        client_test(many_logs_that_start_alike_count_once_each),
        client_test(a_half_written_line_starts_no_match_among_shared_lines),
        client_test(closing_in_mid_write_leaves_the_rest_for_later),
        client_test(each_line_counts_once_whatever_pieces_it_comes_in),
        client_test(an_import_outlives_its_client),
        client_test(a_token_or_closing_ends_a_follower),
        client_test(a_failure_or_the_end_is_final),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
