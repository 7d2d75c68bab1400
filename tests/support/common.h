/* Helpers for every kind of test program. Any thread may call them; a failure ends the process. */
#ifndef TEST_SUPPORT_COMMON_H
#define TEST_SUPPORT_COMMON_H

#include <stddef.h>
#include <stdint.h>

/* Long enough for a loaded machine; only a failing test ever waits this long. */
#define TEST_PATIENCE_MS 60000

__attribute__((format(printf, 1, 2))) _Noreturn void test_die(const char *format, ...);

/* Zeroed memory, to be released with free(). */
void *test_alloc(size_t count, size_t size);

/* A variable of the environment, which must be set. */
const char *test_setting(const char *name);

/* Picks one by the --full option of scripts/test. */
size_t test_size(size_t usual, size_t full);

int64_t test_now_ms(void); /* monotonic */
void test_sleep_ms(int64_t duration_ms);

/* The next of a repeatable series, which *seed determines. */
uint64_t test_random(uint64_t *seed);

/* Runs work(context, 0) to work(context, count - 1), each on a thread, and waits for them all. */
void test_threads(size_t count, void (*work)(void *context, size_t index), void *context);

#endif
