/* Integers, durations and the text of errors. */
#include <inttypes.h>
#include <stdio.h>

#include "base/error.h"
#include "base/number.h"
#include "support/check.h"

static void integers_survive_a_round_trip(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (int i = 0; i < 20000; i++) {
        int64_t value = (int64_t)test_random(&seed) >> (i % 64);
        value = i < 2 ? (i ? INT64_MAX : INT64_MIN) : value;
        char expected[32];
        snprintf(expected, sizeof expected, "%" PRId64, value);
        tl_digits digits;
        tl_slice text = tl_int_format(value, &digits);
        assert_true(tl_slice_is(text, expected));
        int64_t parsed = 0;
        assert_true(tl_int_parse(text, &parsed));
        assert_int_equal(parsed, value);
    }
}

static void what_incrby_refuses_is_no_integer(void **state)
{
    (void)state;
    const char *bad[] = {"",
                         "-",
                         "-0",
                         "01",
                         "+1",
                         " 1",
                         "1 ",
                         "1.0",
                         "1e3",
                         "0x10",
                         "9223372036854775808",
                         "-9223372036854775809"};
    for (size_t i = 0; i < TL_COUNT(bad); i++)
        assert_false(tl_int_parse(tl_text(bad[i]), &(int64_t){0}));
}

static void durations_are_read(void **state)
{
    (void)state;
    const struct {
        const char *text;
        int64_t ms;
    } cases[] = {{"250ms", 250},    {"10s", 10000},     {"5m", 300000}, {"2h", 7200000},
                 {"7d", 604800000}, {"3", 3000},        {"0", 0},       {"0.5", 500},
                 {"1.5m", 90000},   {"1h30m", 5400000}, {".25s", 250}};
    for (size_t i = 0; i < TL_COUNT(cases); i++) {
        int64_t ms = -1;
        assert_ok(tallis_duration_parse(cases[i].text, &ms, &test_error));
        assert_int_equal(ms, cases[i].ms);
    }
}

static void a_bad_duration_is_named(void **state)
{
    (void)state;
    const char *bad[] = {"",      "s",    "-1s",  "1x",   "1M",     "1 s",
                         "1.5ms", "1m30", "1s1m", "1,5s", "36526d", "99999999999999999999999d"};
    for (size_t i = 0; i < TL_COUNT(bad); i++) {
        assert_status(tallis_duration_parse(bad[i], NULL, &test_error), TALLIS_INVALID);
        assert_contains(test_error.message, bad[i]);
    }
}

static void messages_hold_no_control_characters(void **state)
{
    (void)state;
    tallis_error error;
    tl_error_set(&error, TALLIS_INVALID, "%s", "a\033[2J\n\xc2\x9b \xc3\xa9");
    assert_string_equal(error.message, "a\\x1b[2J\\x0a\\xc2\\x9b \xc3\xa9");

    char bells[2000] = {0};
    memset(bells, '\a', sizeof bells - 1);
    tl_error_set(&error, TALLIS_INVALID, "%s", bells);
    assert_in_range(strlen(error.message), 500, sizeof error.message - 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integers_survive_a_round_trip),
        cmocka_unit_test(what_incrby_refuses_is_no_integer),
        cmocka_unit_test(durations_are_read),
        cmocka_unit_test(a_bad_duration_is_named),
        cmocka_unit_test(messages_hold_no_control_characters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
