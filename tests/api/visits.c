#include "support/api.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    HOUR_S = 3600,
    DAY_S = 24 * HOUR_S,
    MAY_17_S = 1431820800
};

static tallis_status add_at(tallis_client *client, const char *site, const char *visitor,
                            const char *zone, const char *time)
{
    tallis_visits_options options = {.size = sizeof options, .zone = zone, .time = time};
    return tallis_visits_add(client, site, visitor, strlen(visitor), &options, &test_error);
}

/* Adds one visitor's views, `step_s` apart. */
static void add_series(tallis_client *client, const char *site, const char *zone, int64_t first_s,
                       int64_t step_s, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        tallis_visits_options options = {
            .size = sizeof options, .zone = zone, .time_s = first_s + i * step_s};
        assert_ok(tallis_visits_add_async(client, site, "x", 1, &options, NULL, NULL, &test_error));
    }
    assert_ok(tallis_flush(client, &test_error));
}

static tallis_visits_report *get(tallis_client *client, const char *site, tallis_visits_period by,
                                 const char *from, const char *to)
{
    tallis_visits_query query = {.size = sizeof query, .by = by, .from = from, .to = to};
    tallis_visits_report *report = NULL;
    assert_ok(tallis_visits_report_get(client, site, &query, &report, &test_error));
    return report;
}

/* Frees the report, and gives it as text that lasts until the next call. */
static const char *show(tallis_visits_report *report)
{
    static char text[4096];
    FILE *out = fmemopen(text, sizeof text, "w");
    for (size_t i = 0; i < report->count; i++)
        fprintf(out, "%s %" PRId64 "/%" PRId64 ", ", report->rows[i].period, report->rows[i].views,
                report->rows[i].visitors);
    fprintf(out, "%" PRId64 "/%" PRId64, report->views, report->visitors);
    fclose(out);
    tallis_visits_report_free(report);
    return text;
}

static const char *days(tallis_client *client, const char *site)
{
    return show(get(client, site, TALLIS_VISITS_DAY, NULL, NULL));
}

static void periods_and_totals_are_unions(void **state)
{
    const char *site = "a{b}c}";
    assert_ok(add_at(*state, site, "ada", NULL, "2015-05-31T10:00Z"));
    assert_ok(add_at(*state, site, "ada", NULL, "2015-05-31T10:59:59Z"));
    assert_ok(add_at(*state, site, "bob", NULL, "2015-05-31T23:59:59Z"));
    assert_ok(add_at(*state, site, "ada", NULL, "2015-06-01T00:00Z"));
    assert_ok(add_at(*state, site, "eve", NULL, "2015-05-01"));
    assert_string_equal(days(*state, site), "2015-05-01 1/1, 2015-05-31 3/2, 2015-06-01 1/1, 5/3");
    assert_string_equal(show(get(*state, site, TALLIS_VISITS_MONTH, NULL, "2015")),
                        "2015-05 4/3, 2015-06 1/1, 5/3");
    assert_string_equal(show(get(*state, site, TALLIS_VISITS_MONTH, "2015-05-02", "2015-05")),
                        "2015-05 3/2, 3/2");
    assert_string_equal(show(get(*state, site, TALLIS_VISITS_HOUR, "2015-05-31", "2015-05-31")),
                        "2015-05-31T10:00+00:00 2/1, 2015-05-31T23:00+00:00 1/1, 3/2");
    assert_string_equal(show(get(*state, site, TALLIS_VISITS_HOUR, "2016", NULL)), "0/0");
    assert_string_equal(days(*state, "missing"), "0/0");
}

static void days_follow_the_clocks(void **state)
{
    const char *zone = "America/New_York";
    add_series(*state, "spring", zone, 1425790800, HOUR_S, 24);
    assert_string_equal(days(*state, "spring"), "2015-03-08 23/1, 2015-03-09 1/1, 24/1");
    add_series(*state, "fall", zone, 2551320000, HOUR_S, 26);
    assert_string_equal(days(*state, "fall"), "2050-11-06 25/1, 2050-11-07 1/1, 26/1");
    assert_contains(show(get(*state, "fall", TALLIS_VISITS_HOUR, NULL, NULL)),
                    "2050-11-06T01:00-04:00 1/1, 2050-11-06T01:00-05:00 1/1, 2050-11-06T02:00");

    add_series(*state, "nepal", "Asia/Kathmandu", MAY_17_S + 18 * HOUR_S + 899, 1, 2);
    assert_string_equal(show(get(*state, "nepal", TALLIS_VISITS_HOUR, NULL, NULL)),
                        "2015-05-17T23:00+05:45 1/1, 2015-05-18T00:00+05:45 1/1, 2/1");
}

static void the_first_write_fixes_the_settings(void **state)
{
    assert_ok(add_at(*state, "paris", "ada", "Europe/Paris", "2015-05-17T22:00Z"));
    assert_status(add_at(*state, "paris", "ada", "UTC", NULL), TALLIS_INVALID);
    assert_contains(test_error.message, "Europe/Paris, not UTC");
    tallis_visits_options week = {.size = sizeof week, .retention_ms = 7000LL * DAY_S};
    assert_status(tallis_visits_add(*state, "paris", "x", 1, &week, &test_error), TALLIS_INVALID);
    assert_contains(test_error.message, "retention");

    tallis_client *other = test_open(NULL);
    assert_ok(add_at(other, "paris", "bob", NULL, "2015-05-18 23:59"));
    assert_string_equal(days(other, "paris"), "2015-05-18 2/2, 2/2");

    /* The first client still remembers Paris. */
    assert_ok(tallis_visits_delete(other, "paris", &test_error));
    assert_ok(add_at(other, "paris", "bob", NULL, "2015-05-17T22:00Z"));
    assert_ok(add_at(*state, "paris", "ada", NULL, "2015-05-17T22:00Z"));
    assert_ok(add_at(*state, "paris", "ada", "Etc/UTC", "2015-05-17T22:00Z"));
    assert_string_equal(days(other, "paris"), "2015-05-17 3/2, 3/2");
    test_close(other);
}

static void add_from_thread(void *context, size_t index)
{
    tallis_client *const *clients = context;
    for (int64_t i = 0; i < 100; i++) {
        tallis_visits_options options = {.size = sizeof options,
                                         .time_s = MAY_17_S + i % 2 * DAY_S};
        char visitor = (char)('a' + index);
        tallis_error error;
        if (tallis_visits_add(clients[index % 2], "busy", &visitor, 1, &options, &error))
            test_die("%s", error.message);
    }
}

static void many_hosts_feed_one_site(void **state)
{
    tallis_client *clients[] = {*state, test_open(NULL)};
    test_threads(8, add_from_thread, clients);
    assert_string_equal(days(*state, "busy"), "2015-05-17 400/8, 2015-05-18 400/8, 800/8");
    test_close(clients[1]);
}

static void check_year(void *context, const tallis_error *error, const tallis_visits_report *report)
{
    bool right = !error && report->count == 12 && report->rows[1].views == 28 &&
                 report->views == 365 && strcmp(report->zone, "UTC") == 0;
    test_latch_int(context, error, right);
}

static void long_ranges_are_read_and_deleted_in_waves(void **state)
{
    add_series(*state, "long", NULL, 1420070400, DAY_S, 384);
    tallis_visits_report *report = get(*state, "long", TALLIS_VISITS_HOUR, NULL, NULL);
    assert_int_equal(report->count, 384);
    for (size_t i = 0; i < report->count; i++)
        assert_int_equal(report->rows[i].visitors, 1);
    assert_string_equal(report->rows[383].period, "2016-01-19T00:00+00:00");
    tallis_visits_report_free(report);

    test_latch latch = {0};
    tallis_visits_query year = {.size = sizeof year, .by = TALLIS_VISITS_MONTH, .to = "2015"};
    assert_ok(
        tallis_visits_report_get_async(*state, "long", &year, check_year, &latch, &test_error));
    assert_ok(test_latch_wait(&latch, 1));
    assert_true(latch.value);
    assert_ok(tallis_visits_delete_async(*state, "long", test_latch_done, &latch, &test_error));
    assert_ok(test_latch_wait(&latch, 2));
    assert_string_equal(days(*state, "long"), "0/0");
}

static void a_visit_is_now_by_default(void **state)
{
    char from[16];
    struct tm utc;
    strftime(from, sizeof from, "%F", gmtime_r(&(time_t){time(NULL) - HOUR_S}, &utc));
    char to[16];
    strftime(to, sizeof to, "%F", gmtime_r(&(time_t){time(NULL) + HOUR_S}, &utc));
    assert_ok(tallis_visits_add(*state, "today", NULL, 0, NULL, &test_error));
    assert_contains(show(get(*state, "today", TALLIS_VISITS_DAY, from, to)), " 1/1, 1/1");
}

static void bad_arguments_create_no_site(void **state)
{
    assert_status(add_at(*state, "", "x", NULL, NULL), TALLIS_INVALID);
    assert_status(add_at(NULL, "bad", "x", NULL, NULL), TALLIS_INVALID);
    assert_status(add_at(*state, "bad", "x", "Mars/Olympus", NULL), TALLIS_INVALID);
    assert_status(add_at(*state, "bad", "x", NULL, "yesterday"), TALLIS_INVALID);
    assert_status(add_at(*state, "bad", "x", NULL, "@1431857103000"), TALLIS_INVALID);
    assert_status(add_at(*state, "bad", "x", "Europe/Paris", "2015-03-29 02:30"), TALLIS_INVALID);
    assert_status(tallis_visits_add(*state, "bad", NULL, 1, NULL, NULL), TALLIS_INVALID);
    tallis_visits_report *report = get(*state, "bad", TALLIS_VISITS_DAY, NULL, NULL);
    assert_null(report->zone);
    tallis_visits_report_free(report);

    tallis_visits_query query = {.size = sizeof query, .from = "2015-06", .to = "2015-05-31"};
    assert_status(tallis_visits_report_get(*state, "bad", &query, &report, NULL), TALLIS_INVALID);
    query.from = "2015-02-30";
    assert_status(tallis_visits_report_get(*state, "bad", &query, &report, NULL), TALLIS_INVALID);
    assert_null(report);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        client_test(periods_and_totals_are_unions),
        client_test(days_follow_the_clocks),
        client_test(the_first_write_fixes_the_settings),
        client_test(many_hosts_feed_one_site),
        client_test(long_ranges_are_read_and_deleted_in_waves),
        client_test(a_visit_is_now_by_default),
        client_test(bad_arguments_create_no_site),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
