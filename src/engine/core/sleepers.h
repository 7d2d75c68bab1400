/* Blocked callers that have gone to sleep. A thread that is woken often preempts its waker, so to
 * wake a crowd one by one costs two more thread switches for each. Here 32 sleepers share a futex,
 * each under a bit of its own, and one system call wakes any of them. */
#ifndef TL_ENGINE_CORE_SLEEPERS_H
#define TL_ENGINE_CORE_SLEEPERS_H

#include "base/thread.h"

enum {
    TL_SLEEPER_ROWS = 32
};

/* A zeroed one is ready. */
typedef struct tl_sleepers {
    atomic_uint tickets;
    atomic_uint alarms[TL_SLEEPER_ROWS]; /* the futexes */
    /* The driver's own: who is due to be woken, and the rows that have any. */
    uint32_t due[TL_SLEEPER_ROWS];
    uint32_t due_rows;
} tl_sleepers;

/* A caller's `progress` starts as 0. Any value but these two is its place among the sleepers. */
enum {
    TL_PENDING,
    TL_FINISHED
};

/* Returns when *progress is TL_FINISHED. */
void tl_sleepers_join(tl_sleepers *sleepers, atomic_uint *progress);

/* For the driver. After the first the caller may free `progress`, but one that is asleep stays so
 * until the second. */
void tl_sleepers_finish(tl_sleepers *sleepers, atomic_uint *progress);
void tl_sleepers_wake(tl_sleepers *sleepers);

#endif
