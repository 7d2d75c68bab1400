/* Work that blocks, such as dialling, done on a thread of its own while the engine goes on. */
#ifndef TL_ENGINE_CORE_ERRAND_H
#define TL_ENGINE_CORE_ERRAND_H

#include "base/thread.h"
#include "engine/core/batch.h"
#include "route/router.h"

typedef enum tl_purpose {
    TL_ERRAND_SURVEY, /* get a new map */
    TL_ERRAND_DIAL,   /* connect to a node */
    TL_ERRAND_REDIAL, /* get a new map, and connect if the node is still in it */
    TL_ERRAND_PROBE,  /* dial, just to learn the facts */
    TL_ERRAND_VERIFY  /* redial, and ask whether the node is sure to stay a primary */
} tl_purpose;

typedef struct tl_errand {
    bool wanted;
    bool running;
    unsigned failures;
    tl_time not_before;

    /* The thread's own until it sets `done`. */
    pthread_t thread;
    atomic_bool done;
    const tl_engine *engine;
    tl_purpose purpose;
    const tl_address *address;
    bool was_absent; /* the attempt before found no primary there */
    tl_link link;
    bool confirmed;
    tallis_error failure; /* whose status is TALLIS_OK if there was none */
    tl_time ended_at;
} tl_errand;

/* Starts the errand unless it is running or is backing off. `address` must outlive it. */
void tl_errand_start(tl_engine *engine, tl_errand *errand, tl_purpose purpose,
                     const tl_address *address);

/* Returns true once for each errand that has ended. The caller then owns its link. */
bool tl_errand_collect(tl_engine *engine, tl_errand *errand);

/* Puts off the next start, for longer after each failure in a row. */
void tl_errand_back_off(const tl_engine *engine, tl_errand *errand);

/* Whether the errand that was just collected met a failure that waiting ops should share. */
bool tl_errand_is_fatal(const tl_engine *engine, const tl_errand *errand);

/* Waits for a running errand, once the engine has cancelled it, and drops its result. */
void tl_errand_abandon(tl_errand *errand);

#endif
