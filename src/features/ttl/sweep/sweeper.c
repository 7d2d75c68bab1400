#include "features/ttl/sweep/sweeper.h"

#include <stdlib.h>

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

static tallis_status halt(tallis_sweeper *sweeper, tallis_error *error)
{
    pthread_mutex_lock(&sweeper->mutex);
    sweeper->stopping = true;
    pthread_cond_broadcast(&sweeper->changed);
    pthread_mutex_unlock(&sweeper->mutex);

    /* A wait for the lock may begin just after an interruption. */
    while (!await_end(sweeper, tl_now() + INTERRUPT_INTERVAL))
        tl_turn_interrupt(&sweeper->turn);
    pthread_join(sweeper->thread, NULL);
    return result_of(sweeper, error);
}

static tallis_status close_part(tl_part *part, tallis_error *error)
{
    tallis_sweeper *sweeper = (tallis_sweeper *)part;
    tallis_status status = halt(sweeper, error);
    destroy(sweeper);
    return status;
}

static const tl_part_type sweeper_type = {.close = close_part};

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
        return tl_fail(error, TALLIS_INVALID, "the pointer for the sweeper is NULL");
    tallis_sweeper *made = malloc(sizeof *made);
    *sweeper = NULL;
    if (!made)
        return tl_fail_memory(error);
    *made = (tallis_sweeper){
        .client = client, .mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    tallis_status status = prepare(made, options, error);
    if (status == TALLIS_OK)
        status = tl_thread_start(&made->thread, "tallis-sweep", tl_sweeper_run, made, error);
    if (status != TALLIS_OK) {
        destroy(made);
        return status;
    }
    tl_part_attach(client, &made->part, &sweeper_type);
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
    if (status == TALLIS_OK && pthread_equal(pthread_self(), sweeper->thread))
        return tl_fail(error, TALLIS_INVALID, "on_pass may not stop its sweeper or wait for it");
    return status;
}

tallis_status tallis_sweep_wait(tallis_sweeper *sweeper, int64_t wait_ms, tallis_error *error)
{
    bool forever = wait_ms == TALLIS_SWEEP_FOREVER;
    tallis_status status = check_caller(sweeper, error);
    if (status == TALLIS_OK && !forever)
        status = tl_duration_check(wait_ms, "wait_ms", error);
    if (status != TALLIS_OK)
        return status;

    if (!await_end(sweeper, forever ? TL_NEVER : tl_now() + wait_ms * TL_MS))
        return tl_fail(error, TALLIS_TIMED_OUT, "the sweep is still running");
    return result_of(sweeper, error);
}

tallis_status tallis_sweep_stop(tallis_sweeper *sweeper, tallis_sweep_progress *progress,
                                tallis_error *error)
{
    if (!sweeper || tl_client_check(sweeper->client, NULL) != TALLIS_OK) {
        tallis_sweep_progress_get(NULL, progress);
        return TALLIS_OK;
    }
    tallis_status status = check_caller(sweeper, error);
    if (status != TALLIS_OK)
        return status;
    tl_part_detach(sweeper->client, &sweeper->part);
    status = halt(sweeper, error);
    tl_turn_give_up(&sweeper->turn);
    tallis_sweep_progress_get(sweeper, progress);
    destroy(sweeper);
    return status;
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
        status = tallis_sweep_wait(sweeper, TALLIS_SWEEP_FOREVER, error);
    tallis_sweep_stop(sweeper, progress, NULL);
    return status;
}
