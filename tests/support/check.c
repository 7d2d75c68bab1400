#include "support/check.h"

#include <string.h>

_Thread_local tallis_error test_error;

void test_check_status(tallis_status actual, tallis_status expected, const char *file, int line)
{
    if (actual == expected)
        return;
    print_error("expected %s but got %s: %s\n", tallis_status_name(expected),
                tallis_status_name(actual),
                actual != TALLIS_OK && actual == test_error.status ? test_error.message : "");
    _fail(file, line);
}

void test_check_contains(const char *text, const char *part, const char *file, int line)
{
    if (text && strstr(text, part))
        return;
    print_error("\"%s\" is not in \"%s\"\n", part, text ? text : "(null)");
    _fail(file, line);
}

void test_keep_waiting(int64_t give_up_ms, const char *condition, const char *file, int line)
{
    if (test_now_ms() > give_up_ms) {
        print_error("gave up waiting for %s\n", condition);
        _fail(file, line);
    }
    test_sleep_ms(2);
}
