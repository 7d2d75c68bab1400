#include "runtime/watchdog.h"

#include "runtime/state.h"

/* Giving up ends only the ops that are under way, so it is repeated this often. */
#define GIVE_UP_INTERVAL (10 * TL_MS)

static void check_progress(void *context)
{
    tallis_client *client = context;
    tl_watchdog *watchdog = &client->watchdog;
    tl_time due = client->engine.progressed_at + client->settings.timeout;
    tl_time now = tl_now();
    watchdog->has_given_up |= now >= due;
    if (watchdog->has_given_up) {
        client->engine.giving_up = true;
        tl_eventfd_signal(client->engine.wake);
        tl_client_signal(client);
        due = now + GIVE_UP_INTERVAL;
    }
    tl_timer_start(client, &watchdog->timer, due);
}

static void arm(tallis_client *client)
{
    tl_watchdog *watchdog = &client->watchdog;
    if (!watchdog->is_started || watchdog->watched == 0 || watchdog->timer.armed)
        return;
    watchdog->timer = (tl_timer){.fire = check_progress, .context = client};
    tl_timer_start(client, &watchdog->timer, tl_now() + client->settings.timeout);
}

void tl_watchdog_start(tallis_client *client)
{
    client->watchdog.is_started = true;
    arm(client);
}

void tl_watchdog_enter(tallis_client *client)
{
    client->watchdog.watched++;
    arm(client);
}

void tl_watchdog_leave(tallis_client *client)
{
    tl_watchdog *watchdog = &client->watchdog;
    if (--watchdog->watched > 0)
        return;
    tl_timer_stop(client, &watchdog->timer);

    /* An engine that has gone idle would otherwise keep the order for the next ops. */
    if (watchdog->has_given_up)
        client->engine.giving_up = watchdog->has_given_up = false;
}

bool tl_watchdog_has_given_up(const tallis_client *client)
{
    return client->watchdog.has_given_up;
}
