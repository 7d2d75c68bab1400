/* The sums of buffered adds, on more names than the processors' own tables take. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "features/counter/sums.h"
#include "support/check.h"

enum {
    NAMES = 60000,
    THREADS = 4,
    ROUNDS = 3
};

static tl_sums sums;
static int64_t totals[NAMES];
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* Gives how many sums there were. */
static size_t collect(void)
{
    size_t count = 0;
    pthread_mutex_lock(&mutex);
    for (tl_sum *sum = tl_sums_take(&sums), *next = NULL; sum; sum = next, count++) {
        next = sum->next;
        totals[strtol(sum->name, NULL, 10)] += sum->amount;
        free(sum);
    }
    pthread_mutex_unlock(&mutex);
    return count;
}

static void add_to_all(void *collects, size_t thread)
{
    for (size_t i = 0; i < (size_t)ROUNDS * NAMES; i++) {
        char text[16];
        snprintf(text, sizeof text, "%zu", (i + thread * NAMES / THREADS) % NAMES);
        if (!tl_sums_add(&sums, tl_text(text), 1)) {
            pthread_mutex_lock(&mutex);
            if (!tl_sums_add(&sums, tl_text(text), 1) &&
                !tl_sums_insert(&sums, tl_sum_new(tl_text(text), 1)))
                test_die("out of memory");
            pthread_mutex_unlock(&mutex);
        }
        if (collects && thread == 0 && i % NAMES == NAMES / 2)
            collect();
    }
}

static void assert_exact(void)
{
    for (size_t i = 0; i < NAMES; i++) {
        assert_int_equal(totals[i], THREADS * ROUNDS);
        totals[i] = 0;
    }
}

static void most_names_are_stored_once(void **state)
{
    (void)state;
    test_threads(THREADS, add_to_all, NULL);
    assert_in_range(collect(), NAMES, NAMES + NAMES / 2);
    assert_exact();
}

static void taking_the_sums_meanwhile_loses_no_add(void **state)
{
    test_threads(THREADS, add_to_all, state);
    collect();
    assert_exact();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(most_names_are_stored_once),
        cmocka_unit_test(taking_the_sums_meanwhile_loses_no_add),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
