#include "engine/driver.h"

#include <sys/epoll.h>

/* Sleeping. */

/* A blocked caller's `progress`. From FIRST_TICKET on, it is asleep with that ticket. */
enum {
    PENDING,
    FINISHED,
    FIRST_TICKET
};

enum {
    FUTEX_BITS = 32
};

/* Returns when the op has finished. Tickets are given out in order, so the callers of one batch
 * share few futexes. Two that come to share a ticket only wake each other in vain. */
static void sleep_until_finished(tl_sleepers *sleepers, atomic_uint *progress)
{
    unsigned ticket = sleepers->tickets++ % (TL_SLEEPER_FUTEXES * FUTEX_BITS);
    atomic_compare_exchange_strong(progress, &(unsigned){PENDING}, FIRST_TICKET + ticket);

    atomic_uint *futex = &sleepers->futexes[ticket / FUTEX_BITS];
    for (unsigned seen = *futex; *progress != FINISHED; seen = *futex)
        tl_futex_wait_as(futex, seen, 1U << ticket % FUTEX_BITS, TL_NEVER);
}

/* The caller may free its op from now on, but if it is asleep it stays so until wake_sleepers(). */
static void mark_finished(tl_sleepers *sleepers, atomic_uint *progress)
{
    unsigned before = atomic_exchange(progress, FINISHED);
    if (before == PENDING)
        return;
    unsigned ticket = before - FIRST_TICKET;
    sleepers->due[ticket / FUTEX_BITS] |= 1U << ticket % FUTEX_BITS;
    sleepers->due_futexes |= 1U << ticket / FUTEX_BITS;
}

static void wake_sleepers(tl_sleepers *sleepers)
{
    for (; sleepers->due_futexes != 0; sleepers->due_futexes &= sleepers->due_futexes - 1) {
        int index = __builtin_ctz(sleepers->due_futexes);
        sleepers->futexes[index]++;
        tl_futex_wake_among(&sleepers->futexes[index], sleepers->due[index]);
        sleepers->due[index] = 0;
    }
}

/* Driving. */

enum driver_role {
    NOBODY,
    LOOP, /* nobody, but the event loop watches for a reply */
    CALLER,
    IO_THREAD
};

enum {
    FEW_OPS = 12,        /* with more under way, the driver leaves the processor to their callers */
    OPS_PER_SPINNER = 4, /* a blocking call may have a few children */
    ROUND_OPS = 16,      /* costly ones that are worth the fixed cost of a round */
    SHARES = 3 /* of the spinners: the server works for one, the next waits, and the third calls */
};

/* How long the driver may ignore new ops while it has no room to send them. */
#define INBOX_DELAY (10 * TL_MS)

/* The I/O thread takes over from an event loop that has sent nothing for this long. That serves the
 * deadlines, and the ops of a loop that is stuck. */
#define LOOP_PATIENCE (2 * TL_MS)

/* Makes `socket`, or none for -1, the one that the event loop watches. Says whether that worked. */
static bool watch(tl_driver *driver, int socket)
{
    if (socket == driver->watched)
        return true;
    struct epoll_event readable = {.events = EPOLLIN};
    if (driver->watched >= 0)
        epoll_ctl(driver->loop, EPOLL_CTL_DEL, driver->watched, NULL);
    bool added = socket >= 0 && epoll_ctl(driver->loop, EPOLL_CTL_ADD, socket, &readable) == 0;
    driver->watched = added ? socket : -1;
    return socket == driver->watched;
}

/* Once a socket is closed, its number may be given to any other. */
static void stop_watching(tl_driver *driver)
{
    watch(driver, -1);
}

/* Gives the inbox's ops, oldest first. */
static tl_op *take_inbox(tl_driver *driver)
{
    tl_op *oldest = NULL;
    tl_op *op = driver->inbox ? atomic_exchange(&driver->inbox, NULL) : NULL;
    if (op)
        atomic_store_explicit(&driver->unsent, 0, memory_order_relaxed);
    while (op) {
        tl_op *older = op->next;
        op->next = oldest;
        oldest = op;
        op = older;
    }
    return oldest;
}

/* Ops finish only while the engine sends or receives, so their callers are woken after either. */
static void send_ops(tl_driver *driver, tl_op *arrivals)
{
    bool crowded = arrivals && (arrivals->next || !tl_engine_is_idle(driver->engine));
    if (arrivals && crowded != driver->crowded)
        driver->crowded = crowded;
    tl_engine_send(driver->engine, arrivals);
    if (driver->is_costly != driver->engine->is_costly)
        driver->is_costly = driver->engine->is_costly;
    wake_sleepers(&driver->sleepers);
}

static void send_inbox(tl_driver *driver)
{
    send_ops(driver, take_inbox(driver));
}

static bool receive(tl_driver *driver, tl_time until)
{
    bool happened = tl_engine_receive(driver->engine, until);
    wake_sleepers(&driver->sleepers);
    return happened;
}

/* Returns when the engine has something new: a reply, an op that it can send, or a time. */
static void await_work(tl_driver *driver)
{
    tl_engine *engine = driver->engine;
    bool has_room = tl_engine_has_room(engine);
    tl_spin_policy_update(&driver->spinning, engine->round_trip, engine->active);

    /* A caller that drives has done its spinning already. */
    if (engine->active <= FEW_OPS && driver->role == IO_THREAD) {
        for (tl_spin spin = tl_spin_for_reply(&driver->spinning); tl_spin_yield(&spin);) {
            if (receive(driver, 0) || (has_room && driver->inbox))
                return;
        }
    }
    if (!has_room && receive(driver, tl_now() + INBOX_DELAY))
        return;
    driver->listening = true;
    bool may_stop = driver->stopping && tl_engine_is_idle(engine);
    receive(driver, driver->inbox || may_stop ? 0 : TL_NEVER);
    driver->listening = false;
}

/* Makes the calling thread the driver, if there is none. */
static bool start_driving(tl_driver *driver)
{
    unsigned role = driver->role;
    return role <= LOOP && atomic_compare_exchange_strong(&driver->role, &role, CALLER);
}

static void drive_until_idle(tl_driver *driver);

/* Makes the I/O thread the driver in place of this one. Only blocking calls come here before
 * that thread has started, so if it cannot start, this caller does its work. */
static void wake_io_thread(tl_driver *driver)
{
    while (tl_driver_start(driver, NULL) != TALLIS_OK) {
        drive_until_idle(driver);
        driver->role = NOBODY;
        if (!driver->inbox || !start_driving(driver))
            return;
    }
    driver->role = IO_THREAD;
    tl_futex_wake(&driver->role);
}

/* If the driver is asleep and would send new ops, this wakes it. */
static void interrupt_driver(tl_driver *driver)
{
    if (driver->listening && atomic_exchange(&driver->listening, false))
        tl_eventfd_signal(driver->engine->wake);
}

/* Sees to it that some thread is driving, and will look in the inbox. */
static void wake_driver(tl_driver *driver)
{
    if (start_driving(driver))
        wake_io_thread(driver);
    else
        interrupt_driver(driver);
}

/* A server that is down is dialled even while no op waits, so that the next one finds it back. */
static bool keeps_dialling(const tl_driver *driver)
{
    return driver->engine->recovering && !driver->stopping;
}

/* An op that is pushed as the driver leaves is seen either here or by the thread that pushed it.
 * The same goes for new credentials, and for the last spinner's leaving. */
static void stop_driving(tl_driver *driver)
{
    bool busy = !tl_engine_is_idle(driver->engine) || keeps_dialling(driver);
    unsigned login_version = driver->engine->login_version;
    driver->role = NOBODY;
    if (driver->spinners == 0 &&
        (busy || driver->inbox || login_version != driver->engine->router->login.version))
        wake_driver(driver);
}

static void answer_caller(tl_op *op)
{
    mark_finished(&op->engine->driver->sleepers, &op->progress);
}

/* Whether callbacks may be about to add to the inbox. A caller that is blocked is not kept waiting
 * for them, since it may be one of them. */
static bool expects_callbacks(const tl_driver *driver)
{
    const tl_op *newest = driver->inbox;
    return driver->engine->hooks->expects_calls(driver->engine) &&
           !(newest && newest->finish == answer_caller);
}

/* Waits a moment for the callers that were just answered, who are about to call again. To send
 * without them would split the callers in two, and each half would wait for the other's round trip
 * as well as its own. */
static void gather(tl_driver *driver)
{
    /* An event loop gains by the split, since it serves one half while the server has the other. */
    const tl_op *newest = driver->inbox;
    if (driver->loop >= 0 && driver->spinning.near && newest && newest->finish != answer_caller)
        return;
    tl_spin spin = tl_spin_start(&driver->spinning);
    tl_time worth_it = spin.now + driver->engine->round_trip;
    bool many = driver->spinning.active > 1;
    bool waits = many || driver->inbox || expects_callbacks(driver);
    while (waits && tl_spin_yield(&spin))
        waits = (many && !driver->inbox) || (spin.now < worth_it && expects_callbacks(driver));
}

/* Whether the I/O thread should leave the work to the spinners, because most of it is theirs. */
static bool may_leave_to_spinners(const tl_driver *driver)
{
    size_t spinners = driver->spinners;
    return spinners > 1 && driver->engine->active <= OPS_PER_SPINNER * spinners &&
           driver->role == IO_THREAD && !driver->stopping && !keeps_dialling(driver);
}

static void drive_until_idle(tl_driver *driver)
{
    tl_engine *engine = driver->engine;
    watch(driver, -1);
    for (;;) {
        send_inbox(driver);
        if (tl_engine_is_idle(engine) || may_leave_to_spinners(driver))
            return;
        if (driver->loop >= 0)
            driver->loop_spins_until = tl_spin_for_reply(&driver->spinning).until;
        await_work(driver);
        if (tl_engine_is_idle(engine))
            gather(driver);
    }
}

/* Sleeps until the I/O thread is to drive. It looks in on an event loop by the clock, so that a
 * busy loop need not wake it. */
static void stand_by(tl_driver *driver)
{
    for (unsigned role = driver->role; role != IO_THREAD; role = driver->role) {
        if (role != LOOP) {
            tl_futex_wait(&driver->role, role, TL_NEVER);
            continue;
        }
        unsigned sends = driver->loop_sends;
        tl_time end = tl_now() + LOOP_PATIENCE;
        driver->standing_by = true;
        while ((role = driver->role) != IO_THREAD && tl_now() < end)
            tl_futex_wait(&driver->role, role, end);
        driver->standing_by = false;
        if (sends == driver->loop_sends)
            atomic_compare_exchange_strong(&driver->role, &(unsigned){LOOP}, IO_THREAD);
    }
}

static void *run_io_thread(void *argument)
{
    tl_driver *driver = argument;
    for (;;) {
        stand_by(driver);
        drive_until_idle(driver);
        while (keeps_dialling(driver)) {
            await_work(driver);
            drive_until_idle(driver);
        }
        if (driver->stopping && !driver->inbox)
            return NULL;
        stop_driving(driver);
        if (driver->stopping)
            wake_driver(driver);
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
    wake_driver(driver);
}

/* Stops driving, and leaves the next reply to the event loop if that is all there is to wait for.
 */
static void leave_to_loop(tl_driver *driver)
{
    tl_engine *engine = driver->engine;
    if (tl_engine_is_idle(engine))
        driver->loop_spins_until = 0;
    int socket = tl_engine_is_idle(engine) ? driver->watched : tl_engine_awaited_socket(engine);
    if (socket < 0 && tl_engine_is_idle(engine)) {
        stop_driving(driver);
        return;
    }
    if (socket < 0 || keeps_dialling(driver) || !watch(driver, socket)) {
        wake_io_thread(driver);
        return;
    }
    driver->role = LOOP;
    if (driver->inbox || driver->stopping)
        wake_driver(driver);
    else if (!driver->standing_by)
        tl_futex_wake(&driver->role);
}

void tl_driver_push_from_loop(tl_driver *driver, tl_op *op)
{
    TL_DEFER_CANCELLATION();
    put_in_inbox(driver, op);
    /* If ops have been coming together, more are about to follow, and they should go together. */
    if (driver->crowded || !start_driving(driver)) {
        wake_driver(driver);
        return;
    }
    driver->loop_sends++;
    send_inbox(driver);
    tl_spin_policy_update(&driver->spinning, driver->engine->round_trip, driver->engine->active);
    driver->loop_spins_until = tl_spin_for_reply(&driver->spinning).until;
    leave_to_loop(driver);
}

void tl_driver_receive_in_loop(tl_driver *driver)
{
    unsigned role = driver->role;
    if (role != LOOP || !atomic_compare_exchange_strong(&driver->role, &role, CALLER))
        return;
    if (receive(driver, 0) && !tl_engine_is_idle(driver->engine))
        send_inbox(driver);
    leave_to_loop(driver);
}

bool tl_driver_spin_in_loop(tl_driver *driver)
{
    unsigned role = driver->role;
    return (role == LOOP || (role == IO_THREAD && driver->crowded)) &&
           tl_spin_yield(&(tl_spin){
               .policy = &driver->spinning, .until = driver->loop_spins_until, .now = tl_now()});
}

static void drive_for(tl_driver *driver, const tl_op *op)
{
    watch(driver, -1);
    while (op->progress != FINISHED) {
        send_inbox(driver);
        if (op->progress != FINISHED)
            await_work(driver);
    }
    stop_driving(driver);
}

/* Drives for a moment, if no other thread is doing so. A thread that did nothing else would run
 * only once in each cycle through the spinners, and the server would be idle for most of that.
 *
 * Ops are sent once one of their callers has yielded, by when the other callers have had the chance
 * to add theirs. They go sooner if there is no other, or if they are costly and fill a round. While
 * the server has other work, costly ops wait for a share of the spinners, which saves it rounds. */
static void take_turn(tl_driver *driver, bool has_yielded)
{
    tl_engine *engine = driver->engine;
    unsigned spinners = driver->spinners;
    bool is_due = has_yielded || spinners == 1;
    bool have_share = driver->unsent >= spinners / SHARES;
    bool fill_round = have_share && driver->unsent >= ROUND_OPS;
    if (!(is_due || fill_round) || !start_driving(driver))
        return;
    watch(driver, -1);
    is_due &= tl_engine_is_idle(engine) ||
              ((have_share || !engine->is_costly) && tl_engine_has_room(engine));
    bool happened = has_yielded && !tl_engine_is_idle(engine) && receive(driver, 0);
    if (driver->inbox && (is_due || (fill_round && tl_engine_has_room(engine)))) {
        send_inbox(driver);
        if (fill_round)
            driver->spinning.kept_busy_at = engine->now;
    } else if (happened && !tl_engine_is_idle(engine)) {
        send_ops(driver, NULL);
    }
    if (happened)
        tl_spin_policy_update(&driver->spinning, engine->round_trip, spinners);
    driver->role = NOBODY;
}

/* Spins until the op has finished or it is time to sleep. Says whether other callers still spin. */
static bool spin_for(tl_driver *driver, const tl_op *op, tl_spin spin)
{
    tl_spin_share(&spin, ++driver->spinners);
    interrupt_driver(driver);
    take_turn(driver, false);
    while (op->progress == PENDING && tl_spin_yield(&spin)) {
        if (op->progress == PENDING)
            take_turn(driver, true);
    }
    return --driver->spinners > 0;
}

void tl_driver_run(tl_driver *driver, tl_op *op)
{
    op->finish = answer_caller;
    atomic_init(&op->progress, PENDING);
    if (driver->is_costly)
        driver->unsent++;
    put_in_inbox(driver, op);

    /* A caller that has its answer may leave the rest of the work to those that still spin. */
    tl_spin spin = tl_spin_for_reply(&driver->spinning);
    if (spin.yields_left > 0 && spin_for(driver, op, spin) && op->progress == FINISHED)
        return;
    if (start_driving(driver)) {
        drive_for(driver, op);
    } else if (op->progress != FINISHED) {
        interrupt_driver(driver);
        sleep_until_finished(&driver->sleepers, &op->progress);
    }
}

/* Idle connections must log in again too. */
static void wake_for_login(void *driver)
{
    if (tl_driver_start(driver, NULL) == TALLIS_OK)
        wake_driver(driver);
}

void tl_driver_init(tl_driver *driver, tl_engine *engine, int loop)
{
    driver->loop = loop;
    driver->watched = -1;
    engine->before_close = stop_watching;
    driver->engine = engine;
    engine->driver = driver;
    if (engine->router)
        tl_router_on_login(engine->router, wake_for_login, driver);
}

tallis_status tl_driver_start(tl_driver *driver, tallis_error *error)
{
    return tl_thread_ensure(&driver->thread, "tallis-io", run_io_thread, driver, error);
}

void tl_driver_stop(tl_driver *driver)
{
    if (driver->engine && driver->engine->router)
        tl_router_on_login(driver->engine->router, NULL, NULL);
    if (!driver->thread.started)
        return;
    driver->stopping = true;
    wake_driver(driver);
    tl_thread_join(&driver->thread);
}
