/* Opening a client. Its threads start later, each when it is first needed. */
#include <stdlib.h>

#include "base/arguments.h"
#include "base/random.h"
#include "runtime/state.h"
#include "runtime/subscriber.h"
#include "runtime/wait.h"

#define FIRST_PAUSE (10 * TL_MS)
#define LONGEST_PAUSE (250 * TL_MS)

static void count_fork(void)
{
    tl_forks++;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, count_fork);
}

/* Retries faults that may pass until the timeout, but fails at once if no server is listening. */
static tallis_status connect_first(tallis_client *client, tallis_error *error)
{
    tl_patience wait = tl_router_patience(&client->router, -1);
    tallis_error failure = {0};
    for (unsigned failures = 1;; failures++) {
        tl_link link;
        tallis_error latest;
        tallis_status status = tl_router_refresh(&client->router, NULL, &wait, &link, &latest);
        if (status == TALLIS_OK) {
            tl_engine_adopt(&client->engine, &link);
            return TALLIS_OK;
        }

        /* If the deadline cut this attempt short, the failure before it is the better
         * explanation. */
        if (failure.status == TALLIS_OK || tl_now() < wait.deadline)
            failure = latest;
        tl_time next = tl_now() + tl_backoff(failures, FIRST_PAUSE, LONGEST_PAUSE);
        if (status != TALLIS_UNAVAILABLE || next >= wait.deadline)
            return tl_fail(error, status == TALLIS_NOT_FOUND ? TALLIS_UNAVAILABLE : status, "%s",
                           failure.message);
        tl_sleep_until(next);
    }
}

static void log_for_engine(tl_engine *engine, tallis_log_level level, const char *message)
{
    tl_log((tallis_client *)engine, level, "%s", message);
}

static void receive_in_loop(tl_callbacks *callbacks)
{
    tl_driver_receive_in_loop(&TL_CONTAINER_OF(tallis_client, callbacks, callbacks)->driver);
}

static const tl_engine_hooks hooks = {log_for_engine, tl_calls_finished, tl_calls_expected};

static tallis_status start(tallis_client *client, const char *url, const tallis_options *options,
                           tallis_error *error)
{
    tallis_status status = tl_settings_read(&client->settings, url, options, error);
    client->backlog.limit = (size_t)client->settings.queue_limit;
    if (status == TALLIS_OK && options->event_loop)
        status = tl_callbacks_open_fd(&client->callbacks, error);
    if (status == TALLIS_OK)
        status = tl_router_init(&client->router, &client->settings, error);
    if (status == TALLIS_OK)
        status = tl_engine_init(&client->engine, &client->settings, &client->router, &hooks, error);
    tl_driver_init(&client->driver, &client->engine, client->callbacks.fd);
    if (status == TALLIS_OK && client->settings.sentinel_name)
        status = tl_subscriber_follow_sentinels(client, error);
    if (status == TALLIS_OK && !options->lazy)
        status = connect_first(client, error);
    return status;
}

tallis_status tallis_open_with(tallis_client **client, const char *url,
                               const tallis_options *options, tallis_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    if (!client)
        return tl_fail(error, TALLIS_INVALID, "the pointer for the client is NULL");
    *client = NULL;
    tallis_options given;
    tallis_status status = tl_options_read(&given, sizeof given, options, error);
    if (status != TALLIS_OK)
        return status;

    tallis_client *made = aligned_alloc(alignof(tallis_client), sizeof *made);
    if (!made)
        return tl_fail_memory(error);
    *made = (tallis_client){
        .forks = tl_forks,
        .event_loop = given.event_loop,
        .reports = {.hook = given.log,
                    .context = given.log_context,
                    .mutex = PTHREAD_MUTEX_INITIALIZER},
        .services.mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP,
        .backlog.draining = PTHREAD_MUTEX_INITIALIZER,
        .mutex = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
        .changed = PTHREAD_COND_INITIALIZER,
        .references = 1,
        .timers.on_alert = tl_waits_cancel,
    };
    tl_callbacks_init(&made->callbacks, made);
    tl_callbacks_init(&made->urgent, made);
    made->callbacks.linger = tl_calls_linger;
    made->callbacks.collect = receive_in_loop;

    status = start(made, url, &given, error);
    if (status == TALLIS_OK)
        *client = made;
    else
        tallis_close(made, NULL);
    return status;
}

tallis_status tallis_open(tallis_client **client, const char *url, tallis_error *error)
{
    return tallis_open_with(client, url, NULL, error);
}
