/* Which thread does the I/O. One thread at a time, the *driver*, runs the engine.
 *
 * Blocking callers do so themselves, which spares them thread switches. Those that are spinning
 * take turns, and one that is not drives until its own op has finished. A program's event loop
 * drives too while it makes one call at a time: it sends the call, watches the socket, and reads
 * the reply when it dispatches. Whatever is left falls to the client's I/O thread. */
#ifndef TL_ENGINE_DRIVER_H
#define TL_ENGINE_DRIVER_H

#include "base/thread.h"
#include "engine/engine.h"
#include "engine/spin.h"

enum {
    TL_SLEEPER_FUTEXES = 32
};

/* Blocked callers that have gone to sleep. A thread that is woken often preempts its waker, so to
 * wake many one by one costs two more thread switches for each. Here 32 sleepers share a futex,
 * each under a bit of its own, and one system call wakes any of them. */
typedef struct tl_sleepers {
    atomic_uint tickets;
    atomic_uint futexes[TL_SLEEPER_FUTEXES];

    /* The driver's own: the sleepers that are due to be woken, and the futexes that have any. */
    uint32_t due[TL_SLEEPER_FUTEXES];
    uint32_t due_futexes;
} tl_sleepers;

typedef struct tl_driver {
    tl_engine *engine;
    tl_thread thread;
    int loop;    /* the epoll set that the program's event loop watches, or -1 */
    int watched; /* the driver's own: the socket that is in that set, or -1 */

    alignas(TL_CACHE_LINE) _Atomic(tl_op *) inbox; /* newest first */
    atomic_uint spinners;  /* blocked callers that take turns; the last to stop finds a driver */
    atomic_uint unsent;    /* about how many blocking ops are in the inbox, while they are costly */
    atomic_bool is_costly; /* a copy of the engine's */

    alignas(TL_CACHE_LINE) atomic_uint role; /* who is driving */
    atomic_bool listening;                   /* the driver is asleep, and wants to hear of ops */
    atomic_bool stopping;
    atomic_bool crowded;     /* the latest ops came together, or while others were under way */
    atomic_uint loop_sends;  /* how many ops the event loop has sent */
    atomic_bool standing_by; /* the I/O thread is about to look whether it has sent more */
    _Atomic(tl_time) loop_spins_until; /* or 0 if it expects no reply soon */
    tl_spin_policy spinning;
    alignas(TL_CACHE_LINE) tl_sleepers sleepers;
} tl_driver;

void tl_driver_init(tl_driver *driver, tl_engine *engine, int loop); /* of a zeroed one */

/* Starts the I/O thread, unless it has been. This must succeed before any tl_driver_push(). */
tallis_status tl_driver_start(tl_driver *driver, tallis_error *error);

/* Finishes the ops that are left, and ends the thread. Accepts a driver that is zeroed. */
void tl_driver_stop(tl_driver *driver);

/* Hands over an op, whose `finish` is set, without blocking. */
void tl_driver_push(tl_driver *driver, tl_op *op);

/* The same for an event loop's only call, which this thread sends if it can. The caller must hold
 * no lock. */
void tl_driver_push_from_loop(tl_driver *driver, tl_op *op);

/* Reads the replies that were left to the event loop, without blocking. */
void tl_driver_receive_in_loop(tl_driver *driver);

/* Lets the event loop spin for a reply: yields once, or returns false if it should sleep. */
bool tl_driver_spin_in_loop(tl_driver *driver);

/* Hands over an op and returns when it has finished. */
void tl_driver_run(tl_driver *driver, tl_op *op);

#endif
