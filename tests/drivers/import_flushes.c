/* Imports parts of some logs, joined end to end, into two sites that have counted the same. One
 * import is flushed here and there, and above all near the joins. Reports each seed's outcomes. */
#include "support/driver.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    LOGS = 3,
    PARTS_MAX = 100,
    PART_LINES_MIN = 150, /* has a few samples in the busiest of these hours */
    LINE_SIZE = 76,
    MAY_17_S = 1431820800
};

typedef struct log_lines {
    char *text;
    size_t count;
    bool *is_given; /* for each line */
} log_lines;

typedef struct part {
    const log_lines *log;
    size_t start;
    size_t count;
} part;

static tallis_client *client;
static uint64_t state;
static uint64_t doubtful; /* in the latest import */
static size_t requests;   /* different ones in a log, or 0 for many */

static size_t below(size_t limit)
{
    return (size_t)(test_random(&state) >> 16) % limit;
}

/* Clients are few, so a busy second has some lines twice. A few lines are written late. */
static log_lines make_log(size_t number, size_t count, size_t span_s)
{
    log_lines log = {test_alloc(count + 1, LINE_SIZE), count, test_alloc(count, sizeof(bool))};
    size_t start_s = MAY_17_S + below(7200);
    size_t late_every = below(2) ? 20 : SIZE_MAX;
    for (size_t i = 0; i < count; i++) {
        time_t at = (time_t)(start_s + i * span_s / count - (below(late_every) ? 0 : below(4)));
        char stamp[32];
        strftime(stamp, sizeof stamp, "%d/%b/%Y:%T", gmtime_r(&at, &(struct tm){0}));
        size_t path = requests > 0 ? 0 : below(count < 1000 ? 900 : 3);
        size_t visitor = below(requests > 0 ? requests : 40);
        snprintf(log.text + i * LINE_SIZE, LINE_SIZE + 1,
                 "10.0.0.%zu - - [%.20s +0000] \"GET /host%zu/%zu HTTP/1.1\" 200 5\n",
                 100 + visitor % 900, stamp, number % 10, 100 + path % 900);
    }
    return log;
}

static part pick_part(const log_lines *log)
{
    size_t start = below(2) ? 0 : below(log->count - PART_LINES_MIN);
    size_t spare = below(2) ? 0 : below(log->count - start - PART_LINES_MIN);
    return (part){log, start, log->count - start - spare};
}

/* Gives how many of the part's lines have not been given before. */
static size_t give(part one)
{
    size_t count = 0;
    for (size_t i = one.start; i < one.start + one.count; i++) {
        count += !one.log->is_given[i];
        one.log->is_given[i] = true;
    }
    return count;
}

static size_t lines_to_next_flush(size_t done, size_t left)
{
    const size_t near = 40;
    if (done < near || left <= near)
        return 1 + below(12);
    return 1 + below(below(2) ? left - near : left / 8);
}

/* Gives the lines that were counted, or -1 after a refusal. */
static int64_t run_import(const char *site, const part *parts, size_t count, bool flushes)
{
    tallis_error error;
    tallis_visits_import *import;
    driver_must(tallis_visits_import_open(client, site, NULL, &import, &error), &error);
    for (const part *one = parts; one < parts + count; one++) {
        for (size_t done = 0, lines; done < one->count; done += lines) {
            size_t left = one->count - done;
            lines = flushes ? lines_to_next_flush(done, left) : left;
            lines = lines < left ? lines : left;
            (void)tallis_visits_import_write(
                import, one->log->text + (one->start + done) * LINE_SIZE, lines * LINE_SIZE, NULL);
            if (flushes)
                (void)tallis_visits_import_flush(import, NULL);
        }
    }
    tallis_status status = tallis_visits_import_finish(import, &error);
    if (status != TALLIS_OK && status != TALLIS_INVALID)
        test_die("%s", error.message);
    tallis_visits_totals totals = {.size = sizeof totals};
    tallis_visits_import_totals_get(import, &totals);
    tallis_visits_import_close(import);
    doubtful = totals.doubtful;
    return status == TALLIS_OK ? (int64_t)totals.counted : -1;
}

/* Each of these picks an input's parts, and gives their number. */

static size_t pick_parts(const log_lines *logs, part *parts)
{
    size_t count = 1 + below(5);
    for (size_t i = 0; i < count; i++)
        parts[i] = pick_part(&logs[below(2) ? 0 : below(LOGS)]);
    return count;
}

static size_t pick_once(const log_lines *logs, part *parts)
{
    parts[0] = (part){logs, 0, logs->count};
    return 1;
}

static size_t pick_twice(const log_lines *logs, part *parts)
{
    pick_once(logs, parts);
    for (size_t i = 1, size = logs->count / (PARTS_MAX - 1); i < PARTS_MAX; i++)
        parts[i] = (part){logs, (i - 1) * size, size};
    return PARTS_MAX;
}

static size_t pick_filtered(const log_lines *logs, part *parts)
{
    size_t count = 0;
    for (size_t line = below(50); line < logs->count && count < PARTS_MAX; line += 2 + below(4))
        parts[count++] = (part){logs, line, 1};
    return count;
}

static void try_seed(int64_t seed, const char *kind, size_t longest)
{
    bool is_filtered = strcmp(kind, "filtered") == 0;
    state = (uint64_t)seed;
    log_lines logs[LOGS] = {make_log(0, longest, 3600 + below(longest / 3)),
                            make_log(1, 6000, 600 + below(3600)), make_log(2, 600, 20000)};
    char sites[2][32];
    snprintf(sites[0], sizeof sites[0], "whole%" PRId64, seed);
    snprintf(sites[1], sizeof sites[1], "flushed%" PRId64, seed);
    for (size_t i = 0; i < LOGS; i++) {
        part earlier = is_filtered ? (part){&logs[i], 0, logs[i].count} : pick_part(&logs[i]);
        if ((below(3) == 0 || is_filtered) && give(earlier) > 0) {
            run_import(sites[0], &earlier, 1, false);
            run_import(sites[1], &earlier, 1, false);
        }
    }

    part parts[PARTS_MAX];
    size_t count = (is_filtered                  ? pick_filtered
                    : strcmp(kind, "once") == 0  ? pick_once
                    : strcmp(kind, "twice") == 0 ? pick_twice
                                                 : pick_parts)(logs, parts);
    size_t new_lines = 0;
    for (size_t i = 0; i < count; i++)
        new_lines += give(parts[i]);
    int64_t whole = run_import(sites[0], parts, count, false);
    uint64_t doubted = doubtful;
    int64_t flushed = run_import(sites[1], parts, count, true);
    driver_say("{'seed': %" PRId64 ", 'new': %zu, 'whole': %" PRId64 ", 'flushed': %" PRId64
               ", 'doubtful': %" PRIu64 "}",
               seed, new_lines, whole, flushed, doubted);
    for (size_t i = 0; i < LOGS; i++) {
        free(logs[i].text);
        free(logs[i].is_given);
    }
}

int main(int argc, char **argv)
{
    (void)argc;
    client = driver_open();
    requests = (size_t)driver_number(argv, "requests", 0);
    int64_t first = driver_number(argv, "first", 1);
    for (int64_t seed = first; seed < first + driver_number(argv, "seeds", 1); seed++)
        try_seed(seed, driver_text(argv, "kind", "parts"),
                 (size_t)driver_number(argv, "lines", 15000));
    return tallis_close(client, NULL) != TALLIS_OK;
}
