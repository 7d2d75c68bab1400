/* A benchmark program's settings and plumbing. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "support/bench.h"

static char **settings;

void bench_die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    _Exit(EXIT_FAILURE);
}

void *bench_alloc(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        bench_die("out of memory");
    return memory;
}

int64_t bench_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

void bench_init(char **argv)
{
    settings = argv + 1;
}

const char *bench_text(const char *name, const char *fallback)
{
    size_t length = strlen(name);
    for (char **word = settings; *word; word++) {
        if (strncmp(*word, name, length) == 0 && (*word)[length] == '=')
            return *word + length + 1;
    }
    return fallback;
}

int64_t bench_number(const char *name, int64_t fallback)
{
    const char *text = bench_text(name, NULL);
    return text ? strtoll(text, NULL, 10) : fallback;
}

bool bench_mode_is(const char *mode)
{
    return strcmp(bench_text("mode", "blocking"), mode) == 0;
}
