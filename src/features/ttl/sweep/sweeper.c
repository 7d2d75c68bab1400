#include "features/ttl/sweep/sweeper.h"

#include <stdlib.h>
#include <utlist.h>

#include "base/arguments.h"

#define INTERRUPT_INTERVAL (10 * TL_MS)

static void destroy(tallis_sweeper *sweeper)
{
    tl_turn_destroy(&sweeper->turn);
    tl_buffer_free(&sweeper->plan.pattern);
    pthread_cond_destroy(&sweeper->changed);
    pthread_mutex_destroy(&sweeper->mutex);
    free(sweeper);
}

static tallis_status result_of(const tallis_sweeper *sweeper, tallis_error *error)
{
    return sweeper->result.status == TALLIS_OK ? TALLIS_OK : tl_fail_as(error, &sweeper->result);
}

/* Returns false if the deadline comes first. */
static bool await_end(tallis_sweeper *sweeper, tl_time deadline)
{
    pthread_mutex_lock(&sweeper->mutex);
    while (sweeper->progress.state != TALLIS_SWEEP_ENDED && tl_now() < deadline)
        tl_cond_wait(&sweeper->changed, &sweeper->mutex, deadline);
    bool ended = sweeper->progress.state == TALLIS_SWEEP_ENDED;
    pthread_mutex_unlock(&sweeper->mutex);
    return ended;
}

/* A wait for the lock may begin just after this, so it is repeated until the sweeper has ended. */
static void interrupt(tallis_sweeper *sweeper)
{
    pthread_mutex_lock(&sweeper->mutex);
    bool lingers = sweeper->stopping;
    sweeper->stopping = true;
    pthread_cond_broadcast(&sweeper->changed);
    pthread_mutex_unlock(&sweeper->mutex);
    if (lingers)
        tl_turn_interrupt(&sweeper->turn);
}

static tallis_status finish(tallis_sweeper *sweeper, tallis_sweep_progress *progress,
                            tallis_error *error)
{
    for (tl_time until = 0; !await_end(sweeper, until); until = tl_now() + INTERRUPT_INTERVAL)
        interrupt(sweeper);
    pthread_join(sweeper->thread, NULL);
    pthread_mutex_lock(&sweeper->crew->mutex);
    DL_DELETE(sweeper->crew->first, sweeper);
    pthread_mutex_unlock(&sweeper->crew->mutex);

    tallis_sweep_progress_get(sweeper, progress);
    tallis_status status = result_of(sweeper, error);
    destroy(sweeper);
    return status;
}

static tallis_status create_crew(tallis_client *client, tl_part **part, tallis_error *error)
{
    (void)client;
    tl_sweepers *crew = malloc(sizeof *crew);
    if (!crew)
        return tl_fail_memory(error);
    *crew = (tl_sweepers){.mutex = PTHREAD_MUTEX_INITIALIZER};
    *part = &crew->part;
    return TALLIS_OK;
}

static bool is_own_thread(const tallis_sweeper *sweeper)
{
    return pthread_equal(pthread_self(), sweeper->thread);
}

/* Returns whether any is still running. */
static bool interrupt_all(tl_sweepers *crew)
{
    bool running = false;
    pthread_mutex_lock(&crew->mutex);
    for (tallis_sweeper *one = crew->first; one; one = one->next) {
        interrupt(one);
        running = running || !await_end(one, 0);
    }
    pthread_mutex_unlock(&crew->mutex);
    return running;
}

static void interrupt_crew(tl_part *part)
{
    interrupt_all((tl_sweepers *)part);
}

/* It waits without the mutex, since users' code may start and stop sweepers meanwhile. */
static void stop_crew(tl_part *part)
{
    while (interrupt_all((tl_sweepers *)part))
        tl_sleep_until(tl_now() + INTERRUPT_INTERVAL);
}

static tallis_status close_crew(tl_part *part, tallis_error *error)
{
    tl_sweepers *crew = (tl_sweepers *)part;
    tallis_status first = TALLIS_OK;
    for (tallis_sweeper *one = crew->first, *next = NULL; one; one = next) {
        next = one->next;
        tallis_status status = finish(one, NULL, first == TALLIS_OK ? error : NULL);
        first = first == TALLIS_OK ? status : first;
    }
    pthread_mutex_destroy(&crew->mutex);
    free(crew);
    return first;
}

static const tl_part_type crew_type = {
    .create = create_crew, .interrupt = interrupt_crew, .stop = stop_crew, .close = close_crew};

static tallis_status launch(tallis_sweeper *sweeper, tallis_error *error)
{
    tallis_status status;
    tl_sweepers *crew = tl_part_shared(sweeper->client, &crew_type, &status, error);
    if (!crew)
        return status;
    sweeper->crew = crew;
    pthread_mutex_lock(&crew->mutex);
    status =
        tl_client_is_closing(sweeper->client)
            ? tl_fail(error, TALLIS_CANCELLED, "the client is closing")
            : tl_thread_start(&sweeper->thread, "tallis-sweep", tl_sweeper_run, sweeper, error);
    if (status == TALLIS_OK)
        DL_PREPEND(crew->first, sweeper);
    pthread_mutex_unlock(&crew->mutex);
    return status;
}

static tallis_status prepare(tallis_sweeper *sweeper, const tallis_sweep_options *options,
                             tallis_error *error)
{
    tallis_sweep_options *given = &sweeper->options;
    tl_walk_plan *plan = &sweeper->plan;
    tallis_status status = tl_options_read(given, sizeof *given, options, error);
    if (status == TALLIS_OK)
        status = tl_duration_check(given->interval_ms, "interval_ms", error);
    if (status == TALLIS_OK)
        status = tl_rule_set(&sweeper->rule, sweeper->client, given, plan, error);
    if (status == TALLIS_OK)
        status = tl_walk_plan_set(plan, sweeper->client, given->match, given->threads,
                                  given->rate ? given->rate : TALLIS_SWEEP_RATE_DEFAULT, error);
    if (status == TALLIS_OK && given->interval_ms > 0)
        status = tl_turn_init(&sweeper->turn, sweeper->client, given, error);
    return status;
}

tallis_status tallis_sweep_start(tallis_client *client, const tallis_sweep_options *options,
                                 tallis_sweeper **sweeper, tallis_error *error)
{
    if (!sweeper)
        return tl_fail(error, TALLIS_INVALID, "the place for the sweeper is NULL");
    tallis_sweeper *made = malloc(sizeof *made);
    *sweeper = NULL;
    if (!made)
        return tl_fail_memory(error);
    *made = (tallis_sweeper){
        .client = client, .mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    tallis_status status = prepare(made, options, error);
    if (status == TALLIS_OK)
        status = launch(made, error);
    if (status != TALLIS_OK) {
        destroy(made);
        return status;
    }
    *sweeper = made;
    return TALLIS_OK;
}

void tallis_sweep_progress_get(tallis_sweeper *sweeper, tallis_sweep_progress *progress)
{
    tallis_sweep_progress known = {.state = TALLIS_SWEEP_ENDED};
    if (sweeper && tl_client_check(sweeper->client, NULL) == TALLIS_OK) {
        pthread_mutex_lock(&sweeper->mutex);
        known = sweeper->progress;
        pthread_mutex_unlock(&sweeper->mutex);
    }
    if (progress)
        tl_sized_write(progress, &known, sizeof known);
}

static tallis_status check_caller(const tallis_sweeper *sweeper, tallis_error *error)
{
    if (!sweeper)
        return tl_fail(error, TALLIS_INVALID, "the sweeper is NULL");
    tallis_status status = tl_client_check(sweeper->client, error);
    if (status == TALLIS_OK && is_own_thread(sweeper))
        return tl_fail(error, TALLIS_INVALID, "on_pass may not stop its sweeper or wait for it");
    return status;
}

tallis_status tallis_sweep_wait(tallis_sweeper *sweeper, int64_t wait_ms, tallis_error *error)
{
    tl_time end = 0;
    tallis_status status = check_caller(sweeper, error);
    if (status == TALLIS_OK)
        status = tl_wait_check(wait_ms, &end, error);
    if (status != TALLIS_OK)
        return status;

    if (!await_end(sweeper, end))
        return tl_fail(error, TALLIS_TIMED_OUT, "the sweep is still running");
    status = result_of(sweeper, error);
    bool finished = sweeper->options.interval_ms == 0 && sweeper->progress.complete;
    if (status == TALLIS_OK && !finished && tl_client_is_closing(sweeper->client))
        return tl_fail(error, TALLIS_CANCELLED, "the client is closing");
    return status;
}

tallis_status tallis_sweep_stop(tallis_sweeper *sweeper, tallis_sweep_progress *progress,
                                tallis_error *error)
{
    if (!sweeper || tl_client_check(sweeper->client, NULL) != TALLIS_OK) {
        tallis_sweep_progress_get(NULL, progress);
        return TALLIS_OK;
    }
    tallis_status status = check_caller(sweeper, error);
    return status == TALLIS_OK ? finish(sweeper, progress, error) : status;
}

tallis_status tallis_sweep_run(tallis_client *client, const tallis_sweep_options *options,
                               tallis_sweep_progress *progress, tallis_error *error)
{
    tallis_sweep_options given;
    tallis_sweeper *sweeper = NULL;
    tallis_status status = tl_options_read(&given, sizeof given, options, error);
    if (status == TALLIS_OK && given.interval_ms != 0)
        status = tl_fail(error, TALLIS_INVALID, "a sweep that repeats needs tallis_sweep_start()");
    if (status == TALLIS_OK)
        status = tallis_sweep_start(client, options, &sweeper, error);
    if (status == TALLIS_OK)
        status = tallis_sweep_wait(sweeper, TALLIS_FOREVER, error);
    tallis_sweep_stop(sweeper, progress, NULL);
    return status;
}
