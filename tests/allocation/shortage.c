#include "allocation/shortage.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#include "support/common.h"

extern const char __executable_start[];

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct {
    bool active;
    int64_t granted;
    int64_t lasting_ms;
    int64_t until_ms;
    uintptr_t place;
} shortage;

void shortage_begin(int64_t granted, int64_t lasting_ms)
{
    pthread_mutex_lock(&mutex);
    shortage.active = true;
    shortage.granted = granted;
    shortage.lasting_ms = lasting_ms;
    shortage.place = 0;
    pthread_mutex_unlock(&mutex);
}

void shortage_end(void)
{
    pthread_mutex_lock(&mutex);
    shortage.active = false;
    pthread_mutex_unlock(&mutex);
}

uintptr_t shortage_place(void)
{
    pthread_mutex_lock(&mutex);
    uintptr_t place = shortage.place;
    pthread_mutex_unlock(&mutex);
    return place;
}

static bool refuses(const void *caller)
{
    pthread_mutex_lock(&mutex);
    bool refused = shortage.active && shortage.granted-- <= 0;
    if (refused && shortage.place) {
        refused = test_now_ms() < shortage.until_ms;
    } else if (refused) {
        shortage.place = (uintptr_t)caller - (uintptr_t)__executable_start - 1;
        shortage.until_ms = test_now_ms() + shortage.lasting_ms;
    }
    pthread_mutex_unlock(&mutex);
    if (refused)
        errno = ENOMEM;
    return refused;
}

/* tests/CMakeLists.txt names the same functions to the linker. */
#define WRAP(name, type, failure, parameters, arguments)                                           \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return refuses(__builtin_return_address(0)) ? (failure) : __real_##name arguments;         \
    }

WRAP(malloc, void *, NULL, (size_t size), (size))
WRAP(calloc, void *, NULL, (size_t count, size_t size), (count, size))
WRAP(realloc, void *, NULL, (void *old, size_t size), (old, size))
WRAP(reallocarray, void *, NULL, (void *old, size_t count, size_t size), (old, count, size))
WRAP(aligned_alloc, void *, NULL, (size_t unit, size_t size), (unit, size))
WRAP(posix_memalign, int, ENOMEM, (void **made, size_t unit, size_t size), (made, unit, size))
WRAP(strdup, char *, NULL, (const char *text), (text))
WRAP(strndup, char *, NULL, (const char *text, size_t size), (text, size))
WRAP(fopen, FILE *, NULL, (const char *path, const char *mode), (path, mode))
WRAP(fopen64, FILE *, NULL, (const char *path, const char *mode), (path, mode))
WRAP(eventfd, int, -1, (unsigned count, int flags), (count, flags))
WRAP(socket, int, -1, (int family, int type, int protocol), (family, type, protocol))
WRAP(pthread_create, int, EAGAIN,
     (pthread_t * thread, const pthread_attr_t *how, void *(*run)(void *), void *argument),
     (thread, how, run, argument))

__attribute__((format(printf, 2, 3))) int __wrap_asprintf(char **made, const char *format, ...);

int __wrap_asprintf(char **made, const char *format, ...)
{
    if (refuses(__builtin_return_address(0)))
        return -1;
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(made, format, arguments);
    va_end(arguments);
    return size;
}
