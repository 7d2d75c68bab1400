/* The local monotonic clock, on which every deadline is measured. */
#ifndef TL_BASE_CLOCK_H
#define TL_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

/* An instant or a span, in nanoseconds. */
typedef int64_t tl_time;

#define TL_US INT64_C(1000)
#define TL_MS (1000 * TL_US)
#define TL_SECOND (1000 * TL_MS)
#define TL_NEVER INT64_MAX

/* The longest duration that any call accepts: 100 years, which no tl_time overflows on. */
#define TL_DURATION_MAX_MS (INT64_C(36525) * 24 * 60 * 60 * 1000)

static inline tl_time tl_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * TL_SECOND + now.tv_nsec;
}

static inline struct timespec tl_timespec(tl_time time)
{
    return (struct timespec){.tv_sec = time / TL_SECOND, .tv_nsec = time % TL_SECOND};
}

#endif
