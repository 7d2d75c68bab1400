#include "engine/core/driver.h"

enum seat {
    NOBODY,
    CALLER,
    IO_THREAD
};

enum progress {
    PENDING,
    PARKED,
    FINISHED
};

/* With more ops under way than this, the driver leaves the processor to their callers. */
enum {
    SMALL_CROWD = 12
};

/* How long the driver may ignore new ops while it has no room to send them. */
#define DEAF_TIME (10 * TL_MS)

/* Gives the inbox's ops, oldest first. */
static tl_op *take_inbox(tl_driver *driver)
{
    tl_op *oldest = NULL;
    tl_op *op = driver->inbox ? atomic_exchange(&driver->inbox, NULL) : NULL;
    while (op) {
        tl_op *older = op->next;
        op->next = oldest;
        oldest = op;
        op = older;
    }
    return oldest;
}

/* Returns when the engine has something new: a reply, an op that it can send, or a time. */
static void await_news(tl_driver *driver)
{
    tl_engine *engine = driver->engine;
    bool has_room = tl_engine_has_room(engine);
    tl_spin_policy_update(&driver->spinning, engine->round_trip, engine->active);
    if (engine->active <= SMALL_CROWD && driver->spinning.near) {
        for (tl_spin spin = tl_spin_start(&driver->spinning); tl_spin_yield(&spin);) {
            if (tl_engine_receive(engine, 0) || (has_room && driver->inbox))
                return;
        }
    }
    if (!has_room && tl_engine_receive(engine, tl_now() + DEAF_TIME))
        return;
    driver->listening = true;
    tl_engine_receive(engine, driver->inbox ? 0 : TL_NEVER);
    driver->listening = false;
}

static bool take_seat(tl_driver *driver, enum seat taker)
{
    unsigned seat = driver->seat;
    return seat == NOBODY && atomic_compare_exchange_strong(&driver->seat, &seat, taker);
}

static void summon_driver(tl_driver *driver)
{
    if (take_seat(driver, IO_THREAD))
        tl_futex_wake(&driver->seat);
    else if (driver->listening && atomic_exchange(&driver->listening, false))
        tl_bell_ring(driver->engine->bell);
}

/* An op that is pushed as the seat empties is seen either here or by the thread that pushed it. */
static void leave_seat(tl_driver *driver)
{
    bool busy = !tl_engine_is_idle(driver->engine);
    driver->seat = NOBODY;
    if (busy || driver->inbox)
        summon_driver(driver);
}

/* Callers that were just answered are about to call again. Leaving without them would split the
 * crowd in two, each half waiting for the other's round trip as well as its own. */
static void gather(tl_driver *driver)
{
    tl_spin spin = tl_spin_start(&driver->spinning);
    while (tl_spin_yield(&spin) && !driver->inbox)
        continue;
}

static void drive_until_idle(tl_driver *driver)
{
    tl_engine *engine = driver->engine;
    for (;;) {
        tl_engine_send(engine, take_inbox(driver));
        if (tl_engine_is_idle(engine))
            return;
        await_news(driver);
        if (tl_engine_is_idle(engine) && (driver->spinning.crowd > 1 || driver->inbox))
            gather(driver);
    }
}

static void *run_io_thread(void *argument)
{
    tl_driver *driver = argument;
    for (;;) {
        unsigned seat = driver->seat;
        if (seat != IO_THREAD) {
            tl_futex_wait(&driver->seat, seat, TL_NEVER);
            continue;
        }
        drive_until_idle(driver);
        if (driver->stopping && !driver->inbox)
            return NULL;
        leave_seat(driver);
        if (driver->stopping)
            summon_driver(driver);
    }
}

static void put_in_inbox(tl_driver *driver, tl_op *op)
{
    op->next = atomic_load_explicit(&driver->inbox, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(&driver->inbox, &op->next, op))
        continue;
}

void tl_driver_push(tl_driver *driver, tl_op *op)
{
    put_in_inbox(driver, op);
    summon_driver(driver);
}

/* The caller may free the op before it is woken. A futex is only an address, so that is harmless.
 */
static void wake_caller(tl_op *op)
{
    atomic_uint *progress = &op->progress;
    if (atomic_exchange(progress, FINISHED) == PARKED)
        tl_futex_wake(progress);
}

static void drive_for(tl_driver *driver, const tl_op *op)
{
    while (op->progress != FINISHED) {
        tl_engine_send(driver->engine, take_inbox(driver));
        if (op->progress != FINISHED)
            await_news(driver);
    }
    leave_seat(driver);
}

static void wait_for(tl_driver *driver, tl_op *op)
{
    tl_spin spin = tl_spin_start(&driver->spinning);
    while (op->progress == PENDING && tl_spin_yield(&spin))
        continue;
    unsigned progress = PENDING;
    if (op->progress == PENDING &&
        atomic_compare_exchange_strong(&op->progress, &progress, PARKED)) {
        while (op->progress == PARKED)
            tl_futex_wait(&op->progress, PARKED, TL_NEVER);
    }
}

void tl_driver_run(tl_driver *driver, tl_op *op)
{
    op->finish = wake_caller;
    atomic_init(&op->progress, PENDING);
    put_in_inbox(driver, op);
    if (take_seat(driver, CALLER)) {
        drive_for(driver, op);
    } else {
        summon_driver(driver);
        wait_for(driver, op);
    }
}

tallis_status tl_driver_start(tl_driver *driver, tl_engine *engine, tallis_error *error)
{
    driver->engine = engine;
    tallis_status status =
        tl_thread_start(&driver->thread, "tallis-io", run_io_thread, driver, error);
    if (status != TALLIS_OK)
        driver->engine = NULL;
    return status;
}

void tl_driver_stop(tl_driver *driver)
{
    if (!driver->engine)
        return;
    driver->stopping = true;
    summon_driver(driver);
    pthread_join(driver->thread, NULL);
}
