/* Which counter a pool serves next. All of this is under the pool's mutex. */
#ifndef TL_EVENT_SCHEDULE_H
#define TL_EVENT_SCHEDULE_H

#include <uthash.h>

#include "features/event/apply.h"

typedef enum tl_turn_state {
    TL_TURN_IDLE,
    TL_TURN_READY,
    TL_TURN_RUNNING,
    TL_TURN_STALE,     /* running, and its queue has changed since the step began */
    TL_TURN_GATHERING, /* just drained, and left alone for a moment so that events add up */
    TL_TURN_RESTING    /* to be tried again later, or as soon as its queue changes */
} tl_turn_state;

/* A counter's place in the schedule. */
typedef struct tl_turn tl_turn;
struct tl_turn {
    UT_hash_handle hh;
    void *owner;
    tl_turn_state state;
    bool reported; /* its present run of failures is in the log */
    tl_turn *prev;
    tl_turn *next;
    size_t key_size;
    char key[];
};

/* Starts zeroed. */
typedef struct tl_schedule {
    bool is_open; /* it takes any counter, and keeps one only while that needs attention */
    tl_turn *table;
    tl_turn *ready;
    tl_turn *gathering;
    tl_turn *resting;
    int64_t gathering_count;
    tl_time gathering_since;
    tl_time resting_since;
} tl_schedule;

tl_turn *tl_schedule_find(const tl_schedule *schedule, tl_slice key);

/* Finds the counter or adds it. NULL if there is no memory. */
tl_turn *tl_schedule_add(tl_schedule *schedule, tl_slice key);

/* Says that the counter's queue may have changed. */
void tl_schedule_mark(tl_schedule *schedule, tl_turn *turn);

/* The next that is ready, which is then running until it is put back. May be NULL. */
tl_turn *tl_schedule_take(tl_schedule *schedule);

/* `step` is NULL if it failed. In a hurry, nothing gathers. This may free the turn. */
void tl_schedule_put_back(tl_schedule *schedule, tl_turn *turn, const tl_event_step *step,
                          bool hurry);

/* Makes ready those whose wait is over, and says when the next will be. */
tl_time tl_schedule_wake(tl_schedule *schedule, bool hurry);

void tl_schedule_free(tl_schedule *schedule);

#endif
