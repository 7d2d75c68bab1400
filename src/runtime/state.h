/* The client itself. Only the runtime's own files include this. */
#ifndef TL_RUNTIME_STATE_H
#define TL_RUNTIME_STATE_H

#include "engine/driver.h"
#include "runtime/backlog.h"
#include "runtime/callbacks.h"
#include "runtime/client.h"
#include "runtime/pool.h"
#include "runtime/service.h"
#include "runtime/watchdog.h"

/* How far closing has gone. */
typedef enum tl_stage {
    TL_OPEN,
    TL_CLOSING,  /* waits are cancelled and handles stopped; users' code is finishing */
    TL_DRAINING, /* asynchronous calls are refused too */
    TL_CLOSED    /* every call is refused */
} tl_stage;

/* The log hook, and the failures that no caller saw. It has a mutex of its own. */
typedef struct tl_reports {
    tallis_log_fn *hook;
    void *context;
    atomic_uint lines; /* that the hook has yet to get */

    pthread_mutex_t mutex;
    bool holds_lines; /* closing is taking apart what the hook might call */
    tl_tasks held;
    tallis_error gravest; /* of the failures since the last flush */
    size_t failures;
    tallis_error delay; /* why a call that is being retried has timed out since then, if one has */
} tl_reports;

/* The asynchronous calls that the driver has finished and has yet to pass on. */
typedef struct tl_finished {
    tl_tasks completions;
    size_t unheard; /* those with no callback */
    size_t by_epoch[2];
} tl_finished;

struct tallis_client {
    tl_engine engine;
    tl_finished finished;

    alignas(TL_CACHE_LINE) tl_settings settings;
    unsigned forks; /* the process's count when the client was opened */
    bool event_loop;
    _Atomic(tl_stage) stage;
    tl_services services;
    tl_router router;
    tl_reports reports;
    tl_callbacks callbacks;
    tl_callbacks urgent;
    tl_backlog backlog;
    tl_driver driver;

    /* Limiters' decisions, for the metrics. */
    alignas(TL_CACHE_LINE) _Atomic(uint64_t) refusals;
    _Atomic(uint64_t) degraded;

    alignas(TL_CACHE_LINE) pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t changed;
    size_t references; /* to this memory: the user's, and one for each handle */
    size_t retained;   /* the sum over all handles */
    size_t running;    /* waits, deliveries and pool tasks, which may all run users' code */
    size_t wait_count;
    struct tl_handle *handles;
    struct tl_wait *waits;
    struct tl_flush *flushes; /* asynchronous ones that have not begun */
    bool is_flushing;
    tl_timers timers;
    tl_watchdog watchdog;
    tl_pool pool;

    /* Of tallis_close_async(). */
    struct {
        pthread_t thread;
        tallis_done_fn *callback;
        void *context;
        tallis_error result;
        tl_task last;
    } closer;
};

/* Changes only in a new child, which has one thread. Comparing it is far cheaper than getpid(). */
extern unsigned tl_forks __attribute__((visibility("hidden")));

static inline bool tl_client_is_inherited(const tallis_client *client)
{
    return client->forks != tl_forks;
}

/* Lowers `retained` or `running`, which closing waits to see at zero. Needs the mutex. */
static inline void tl_client_count_down(tallis_client *client, size_t *count)
{
    if (--*count == 0 && client->stage != TL_OPEN)
        tl_client_signal(client);
}

/* client.c */

/* Whether this thread is running users' code for the client. */
bool tl_thread_is_serving(const tallis_client *client);

/* service.c */

/* Starts the threads that background work needs, unless they have been. */
tallis_status tl_client_start(tallis_client *client, tallis_error *error);

/* call.c: how the engine and the callback thread pass on completions. */

void tl_calls_finished(tl_engine *engine);
bool tl_calls_expected(tl_engine *engine);
void tl_calls_linger(tl_callbacks *callbacks);

/* log.c */

/* Logs that a call with no callback has timed out and is being retried. The next flush reports it,
 * but closing does not, since that waits for the retries. */
void tl_reports_note_delay(tallis_client *client, const tallis_error *failure);

/* Adds to `status` the failures that no caller saw, and forgets them. */
tallis_status tl_reports_take(tallis_client *client, tallis_status status, tallis_error *error);

/* Keeps lines from the hook, or lets it have those that were kept. */
void tl_log_hold(tallis_client *client, bool holds);

#endif
