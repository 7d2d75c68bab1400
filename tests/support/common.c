#include "support/common.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

typedef struct worker {
    pthread_t thread;
    void (*work)(void *context, size_t index);
    void *context;
    size_t index;
} worker;

void test_die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    fflush(stdout);
    _Exit(EXIT_FAILURE);
}

void *test_alloc(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        test_die("out of memory");
    return memory;
}

const char *test_setting(const char *name)
{
    const char *value = getenv(name);
    if (!value)
        test_die("%s is not set; run this program through scripts/test", name);
    return value;
}

size_t test_size(size_t usual, size_t full)
{
    return getenv("TALLIS_TEST_FULL") ? full : usual;
}

int64_t test_now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void test_sleep_ms(int64_t duration_ms)
{
    struct timespec left = {.tv_sec = duration_ms / 1000, .tv_nsec = duration_ms % 1000 * 1000000};
    while (duration_ms > 0 && nanosleep(&left, &left) != 0)
        continue;
}

/* SplitMix64. */
uint64_t test_random(uint64_t *seed)
{
    uint64_t bits = *seed += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
    return bits ^ (bits >> 31);
}

static void *run_worker(void *argument)
{
    const worker *self = argument;
    self->work(self->context, self->index);
    return NULL;
}

void test_threads(size_t count, void (*work)(void *context, size_t index), void *context)
{
    worker *workers = test_alloc(count, sizeof *workers);
    for (size_t i = 0; i < count; i++) {
        workers[i] = (worker){.work = work, .context = context, .index = i};
        if (pthread_create(&workers[i].thread, NULL, run_worker, &workers[i]) != 0)
            test_die("cannot start a thread");
    }
    for (size_t i = 0; i < count; i++)
        pthread_join(workers[i].thread, NULL);
    free(workers);
}
