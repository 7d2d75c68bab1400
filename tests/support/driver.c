#include "support/driver.h"

#include <poll.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    LIFETIME_MS = 5 * 60 * 1000
};

const char *driver_text(char **argv, const char *name, const char *fallback)
{
    size_t length = strlen(name);
    for (char **word = argv + 1; *word; word++) {
        if (strncmp(*word, name, length) == 0 && (*word)[length] == '=')
            return *word + length + 1;
    }
    return fallback;
}

int64_t driver_number(char **argv, const char *name, int64_t fallback)
{
    const char *text = driver_text(argv, name, NULL);
    if (!text)
        return fallback;
    char *end = NULL;
    int64_t number = strtoll(text, &end, 10);
    if (*end || end == text)
        test_die("%s=%s is not a number", name, text);
    return number;
}

static void print_log(void *context, tallis_log_level level, const char *message)
{
    static const char *const levels[] = {"info", "warning", "error"};
    (void)context;
    fprintf(stderr, "%s: %s\n", levels[level], message);
}

tallis_status driver_try_open(tallis_client **client, tallis_error *error)
{
    const tallis_options options = {.size = sizeof options, .log = print_log};
    return tallis_open_with(client, test_setting("TALLIS_URL"), &options, error);
}

tallis_client *driver_open(void)
{
    tallis_client *client = NULL;
    tallis_error error;
    driver_must(driver_try_open(&client, &error), &error);
    return client;
}

/* The accesses are relaxed, since ordering the callers would hide their races from TSan. */
bool driver_running(void)
{
    static _Atomic int64_t started_ms;
    static _Atomic int64_t checked_ms;
    static atomic_bool stopped;

    int64_t now_ms = test_now_ms();
    if (atomic_exchange_explicit(&checked_ms, now_ms, memory_order_relaxed) != now_ms) {
        int64_t since_ms = 0;
        if (atomic_compare_exchange_strong_explicit(&started_ms, &since_ms, now_ms,
                                                    memory_order_relaxed, memory_order_relaxed))
            since_ms = now_ms;
        struct pollfd input = {.fd = STDIN_FILENO};
        if (poll(&input, 1, 0) > 0 || now_ms - since_ms > LIFETIME_MS)
            atomic_store_explicit(&stopped, true, memory_order_relaxed);
    }
    return !atomic_load_explicit(&stopped, memory_order_relaxed);
}

bool driver_read(char *line, int size)
{
    if (!fgets(line, size, stdin))
        return false;
    line[strcspn(line, "\n")] = '\0';
    return true;
}

void driver_say(const char *format, ...)
{
    char *json = test_alloc(strlen(format) + 2, 1);
    char *out = json;
    for (const char *in = format; *in; in++)
        *out++ = (char)(*in == '\'' ? '"' : *in);
    *out = '\n';

    va_list arguments;
    va_start(arguments, format);
    vprintf(json, arguments);
    va_end(arguments);
    fflush(stdout);
    free(json);
}
