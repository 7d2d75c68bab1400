/* cmocka, and assertions about statuses. They may be used only on the test's own thread. */
#ifndef TEST_SUPPORT_CHECK_H
#define TEST_SUPPORT_CHECK_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <tallis/tallis.h>

#include "support/common.h"

/* Pass &test_error to a call, and a failed assertion shows its message. */
extern _Thread_local tallis_error test_error;

#define assert_ok(call) assert_status(call, TALLIS_OK)
#define assert_status(call, expected) test_check_status(call, expected, __FILE__, __LINE__)
#define assert_contains(text, part) test_check_contains(text, part, __FILE__, __LINE__)

/* Polls until the condition holds. */
#define assert_eventually(condition)                                                               \
    for (int64_t give_up_ms = test_now_ms() + TEST_PATIENCE_MS; !(condition);)                     \
    test_keep_waiting(give_up_ms, #condition, __FILE__, __LINE__)

void test_check_status(tallis_status actual, tallis_status expected, const char *file, int line);
void test_check_contains(const char *text, const char *part, const char *file, int line);
void test_keep_waiting(int64_t give_up_ms, const char *condition, const char *file, int line);

#endif
