#include "features/event/schedule.h"

#include <stdlib.h>
#include <utlist.h>

#define REST (500 * TL_MS)

/* A step costs the server about as much for one event as for a hundred. A quiet counter is served
 * at once, but busy ones gather events for long enough to leave most of its time to producers. */
#define GATHERING_PER_COUNTER (200 * TL_US)
#define GATHERING_MIN TL_MS
#define GATHERING_MAX (250 * TL_MS)

tl_turn *tl_schedule_find(const tl_schedule *schedule, tl_slice key)
{
    tl_turn *turn = NULL;
    HASH_FIND(hh, schedule->table, key.data, (unsigned)key.size, turn);
    return turn;
}

tl_turn *tl_schedule_add(tl_schedule *schedule, tl_slice key)
{
    tl_turn *turn = tl_schedule_find(schedule, key);
    if (turn || !(turn = malloc(sizeof *turn + key.size)))
        return turn;
    *turn = (tl_turn){.key_size = key.size};
    memcpy(turn->key, key.data, key.size);
    HASH_ADD_KEYPTR(hh, schedule->table, turn->key, (unsigned)key.size, turn);
    if (turn->hh.tbl)
        return turn;
    free(turn);
    return NULL;
}

static void enter(tl_turn **list, tl_turn *turn, tl_turn_state state)
{
    turn->state = state;
    DL_APPEND(*list, turn);
}

void tl_schedule_mark(tl_schedule *schedule, tl_turn *turn)
{
    if (turn->state == TL_TURN_RESTING)
        DL_DELETE(schedule->resting, turn);
    if (turn->state == TL_TURN_IDLE || turn->state == TL_TURN_RESTING)
        enter(&schedule->ready, turn, TL_TURN_READY);
    else if (turn->state == TL_TURN_RUNNING)
        turn->state = TL_TURN_STALE;
}

tl_turn *tl_schedule_take(tl_schedule *schedule)
{
    tl_turn *turn = schedule->ready;
    if (turn) {
        DL_DELETE(schedule->ready, turn);
        turn->state = TL_TURN_RUNNING;
    }
    return turn;
}

static void gather(tl_schedule *schedule, tl_turn *turn)
{
    if (schedule->gathering_count++ == 0)
        schedule->gathering_since = tl_now();
    enter(&schedule->gathering, turn, TL_TURN_GATHERING);
}

static void rest(tl_schedule *schedule, tl_turn *turn)
{
    if (!schedule->resting)
        schedule->resting_since = tl_now();
    enter(&schedule->resting, turn, TL_TURN_RESTING);
}

void tl_schedule_put_back(tl_schedule *schedule, tl_turn *turn, const tl_event_step *step,
                          bool hurry)
{
    if (step && step->progress == TL_EVENT_SKIPPED) {
        /* It goes first, so that busy counters cannot starve it. */
        turn->state = TL_TURN_READY;
        DL_PREPEND(schedule->ready, turn);
    } else if (step && step->progress != TL_EVENT_MORE && step->applied > 0 && !hurry) {
        gather(schedule, turn);
    } else if (step && (step->progress == TL_EVENT_MORE || turn->state == TL_TURN_STALE)) {
        enter(&schedule->ready, turn, TL_TURN_READY);
    } else if (!step || step->progress == TL_EVENT_COOLING) {
        rest(schedule, turn);
    } else if (schedule->is_open) {
        HASH_DELETE(hh, schedule->table, turn);
        free(turn);
    } else {
        turn->state = TL_TURN_IDLE;
    }
}

static void release(tl_schedule *schedule, tl_turn **list)
{
    for (tl_turn *turn = *list; turn; turn = turn->next)
        turn->state = TL_TURN_READY;
    DL_CONCAT(schedule->ready, *list);
    *list = NULL;
}

tl_time tl_schedule_wake(tl_schedule *schedule, bool hurry)
{
    tl_time span = TL_MAX(GATHERING_MIN, schedule->gathering_count * GATHERING_PER_COUNTER);
    tl_time gathered = schedule->gathering_since + TL_MIN(span, GATHERING_MAX);
    tl_time rested = schedule->resting_since + REST;
    tl_time now = tl_now();
    if (hurry || now >= gathered) {
        release(schedule, &schedule->gathering);
        schedule->gathering_count = 0;
    }
    if (now >= rested)
        release(schedule, &schedule->resting);
    return TL_MIN(schedule->gathering ? gathered : TL_NEVER, schedule->resting ? rested : TL_NEVER);
}

void tl_schedule_free(tl_schedule *schedule)
{
    tl_turn *turn = schedule->table;
    HASH_CLEAR(hh, schedule->table);
    while (turn) {
        tl_turn *next = turn->hh.next;
        free(turn);
        turn = next;
    }
}
