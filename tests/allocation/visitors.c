/* Unique visitors and visits. A HyperLogLog is exact for so few ids. */
#include <string.h>

#include "allocation/trial.h"

enum {
    LOG_LINES = 3
};

static const char access_log[] =
    "10.0.0.1 - - [17/May/2015:10:05:03 +0000] \"GET / HTTP/1.1\" 200 1\n"
    "10.0.0.2 - - [17/May/2015:11:05:03 +0000] \"GET / HTTP/1.1\" 200 1\n"
    "10.0.0.1 - - [18/May/2015:10:05:03 +0000] \"GET / HTTP/1.1\" 200 1\n";

static void add_ids(trial *t)
{
    const tallis_bytes ids[] = {{"b", 1}, {"c", 1}};
    int64_t count = 0;
    added(t, 1, tallis_uv_add(t->client, t->name, "a", 1, NULL, &test_error));
    added(t, 2,
          awaited(t, tallis_uv_add_many_async(t->client, t->name, ids, 2, NULL, test_latch_done,
                                              next_latch(t), &test_error)));
    if (passed(tallis_uv_count_union(t->client, t->names, TRIAL_NAMES, &count, &test_error)))
        expect(within_bounds(t, count));
    if (passed(tallis_uv_merge(t->client, t->names[1], t->names, 1, NULL, &test_error)) &&
        passed(tallis_uv_count(t->client, t->names[1], &count, &test_error)))
        expect(within_bounds(t, count));

    tallis_uv_sketch *sketch = NULL;
    if (passed(tallis_uv_sketch_new(&sketch, &test_error))) {
        must(tallis_uv_sketch_add(sketch, &(tallis_bytes){"d", 1}, 1, &test_error));
        added(t, 1, tallis_uv_add_sketch(t->client, t->name, sketch, NULL, &test_error));
    }
    tallis_uv_sketch_free(sketch);
}

/* The last of the sources is reserved, and the count waits behind the merge. */
static void merge_in_order(trial *t)
{
    const char *sources[257];
    for (size_t i = 0; i < 257; i++)
        sources[i] = t->names[i < 256 ? 1 : 2];
    bool filled = passed(tallis_uv_add(t->client, t->names[2], "a", 1, NULL, &test_error));
    t->most = 1;
    test_latch *merged = next_latch(t);
    tallis_status status = started(t, tallis_uv_merge_async(t->client, t->name, sources, 257, NULL,
                                                            test_latch_done, merged, &test_error));
    int64_t count = 0;
    bool counted = passed(tallis_uv_count(t->client, t->name, &count, &test_error));
    if (passed(status) && test_latch_wait(merged, 1) == TALLIS_OK && filled) {
        t->least = 1;
        expect(!counted || count == 1);
    }
}

static void check_ids(trial *t)
{
    int64_t count = -1;
    must(tallis_uv_count(t->client, t->name, &count, &test_error));
    expect(within_bounds(t, count));
}

static bool views_are_right(trial *t, tallis_visits_period by)
{
    const tallis_visits_query query = {.size = sizeof query, .by = by};
    tallis_visits_report *report = NULL;
    if (!passed(tallis_visits_report_get(t->client, t->name, &query, &report, &test_error)))
        return false;
    expect(within_bounds(t, report->views));
    tallis_visits_report_free(report);
    return true;
}

static void visit(trial *t)
{
    const tallis_visits_options paris = {.size = sizeof paris, .zone = "Europe/Paris"};
    added(t, 1, tallis_visits_add(t->client, t->name, "a", 1, &paris, &test_error));
    added(t, 1,
          awaited(t, tallis_visits_add_async(t->client, t->name, "b", 1, &paris, test_latch_done,
                                             next_latch(t), &test_error)));
    views_are_right(t, TALLIS_VISITS_HOUR);
    passed(tallis_visits_delete(t->client, t->names[1], &test_error));
}

static void check_views(trial *t)
{
    expect(views_are_right(t, TALLIS_VISITS_DAY));
}

static void import_log(trial *t)
{
    tallis_visits_import *import = NULL;
    t->most = LOG_LINES;
    if (passed(tallis_visits_import_open(t->client, t->name, NULL, &import, &test_error)) &&
        passed(tallis_visits_import_write(import, access_log, strlen(access_log), &test_error)) &&
        passed(tallis_visits_import_finish(import, &test_error)))
        t->least = LOG_LINES;
    tallis_visits_import_close(import);
}

static void import_again(trial *t)
{
    check_views(t);
    t->least = 0;
    import_log(t);
    expect(t->least == LOG_LINES);
    check_views(t);
}

const path visitor_paths[] = {
    {"uv", add_ids, check_ids, NULL},
    {"uv-merge", merge_in_order, check_ids, NULL},
    {"visits-add", visit, check_views, NULL},
    {"visits-import", import_log, import_again, NULL},
    {0},
};
