#include "runtime/timer.h"

#include <errno.h>

#include "runtime/state.h"

/* A signal handler can take no lock, and so cannot look for the clients that it has to wake. All
 * timer threads therefore sleep on this one futex, each under the bit of its client. */
static atomic_uint wake_ups;
static atomic_uint alerts;

/* In the heap, `prev` is the sibling before a timer or, for a first child, its parent. */
static tl_timer *meld(tl_timer *a, tl_timer *b)
{
    if (!a || !b)
        return a ? a : b;
    tl_timer *root = b->due < a->due ? b : a;
    tl_timer *child = root == a ? b : a;
    child->prev = root;
    child->next = root->child;
    if (root->child)
        root->child->prev = child;
    root->child = child;
    return root;
}

/* Melds siblings in pairs, and then the pairs from last to first, which keeps the heap shallow. */
static tl_timer *meld_siblings(tl_timer *first)
{
    tl_timer *pairs = NULL;
    while (first) {
        tl_timer *second = first->next;
        tl_timer *rest = second ? second->next : NULL;
        tl_timer *pair = meld(first, second);
        pair->next = pairs;
        pairs = pair;
        first = rest;
    }
    tl_timer *root = NULL;
    while (pairs) {
        tl_timer *rest = pairs->next;
        root = meld(root, pairs);
        pairs = rest;
    }
    return root;
}

static void disarm(tl_timers *timers, tl_timer *timer)
{
    if (!timer->armed)
        return;
    if (timer == timers->soonest) {
        timers->soonest = NULL;
    } else {
        *(timer->prev->child == timer ? &timer->prev->child : &timer->prev->next) = timer->next;
        if (timer->next)
            timer->next->prev = timer->prev;
    }
    timers->soonest = meld(timers->soonest, meld_siblings(timer->child));
    timer->child = NULL;
    timer->armed = false;
}

static uint32_t bit_of(const tallis_client *client)
{
    return UINT32_C(1) << (unsigned char)client->engine.id[0] % 32;
}

static void wake(uint32_t bits)
{
    wake_ups++;
    tl_futex_wake_among(&wake_ups, bits);
}

static void *run(void *argument)
{
    tallis_client *client = argument;
    tl_timers *timers = &client->timers;
    unsigned alerts_seen = 0;
    for (;;) {
        unsigned wake_ups_seen = wake_ups;
        tl_client_lock(client);

        /* It keeps to the time that it was woken for, even if that timer has been stopped since.
         * Otherwise each of a series of brief timers would have to wake it. */
        tl_time planned = timers->wakes_at > tl_now() ? timers->wakes_at : TL_NEVER;
        timers->wakes_at = 0;
        if (alerts_seen != alerts) {
            alerts_seen = alerts;
            timers->on_alert(client);
        }
        tl_timer *timer = timers->soonest;
        if (timer && timer->due <= tl_now()) {
            disarm(timers, timer);
            timer->fire(timer->context);
        }
        tl_time due = timers->wakes_at =
            timers->soonest ? TL_MIN(timers->soonest->due, planned) : planned;
        bool stopping = timers->stopping;
        tl_client_unlock(client);
        if (stopping)
            return NULL;
        if (due > tl_now())
            tl_futex_wait_as(&wake_ups, wake_ups_seen, bit_of(client), due);
    }
}

void tl_timer_start(tallis_client *client, tl_timer *timer, tl_time due)
{
    tl_timers *timers = &client->timers;
    disarm(timers, timer);
    timer->due = due;
    timer->armed = true;
    timers->soonest = meld(timers->soonest, timer);

    /* Most timers are stopped long before they are due, and never wake the thread. */
    if (due < timers->wakes_at) {
        timers->wakes_at = due;
        wake(bit_of(client));
    }
}

void tl_timer_stop(tallis_client *client, tl_timer *timer)
{
    disarm(&client->timers, timer);
}

tallis_status tl_timers_start(tallis_client *client, tallis_error *error)
{
    return tl_thread_ensure(&client->timers.thread, "tallis-timer", run, client, error);
}

void tl_timers_stop(tallis_client *client)
{
    tl_client_lock(client);
    client->timers.stopping = true;
    tl_client_unlock(client);
    wake(bit_of(client));
    tl_thread_join(&client->timers.thread);
}

void tl_timers_alert(void)
{
    int saved = errno;
    alerts++;
    wake(UINT32_MAX);
    errno = saved;
}
