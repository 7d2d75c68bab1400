/* A sweeper: work that makes one pass over the keys, or repeats passes under a lock. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <tallis/lock.h>

#include "base/arguments.h"
#include "tools/sweep/sweep.h"

enum {
    DEFAULT_TAKEOVER_MS = 10000
};

/* The longest rest after a pass that failed or lost its lock. */
#define RETRY_PAUSE (5 * TL_SECOND)

struct tallis_sweeper {
    tl_work work;
    tallis_sweep_options options; /* whose strings may have been freed */
    tl_rule rule;
    tl_scan_plan plan;

    /* Of a sweep that repeats. Only its pool task uses these. */
    char *lock_name;
    tallis_lock *lock;
    bool has_warned;

    /* Under the client's mutex. While a report is due, no new pass changes the last two. */
    tallis_sweep_progress progress;
    tallis_sweep_progress reported;
    tallis_error reported_result;
};

static tallis_client *client_of(const tallis_sweeper *sweeper)
{
    return sweeper->work.handle.client;
}

static void set_state(tallis_sweeper *sweeper, tallis_sweep_state state)
{
    tl_client_lock(client_of(sweeper));
    sweeper->progress.state = state;
    tl_client_unlock(client_of(sweeper));
}

/* Replaces the figures of the latest pass, and brings the totals up to date. Needs the mutex. */
static void publish(tallis_sweeper *sweeper, const tallis_sweep_progress *pass, bool is_new)
{
    tallis_sweep_progress *known = &sweeper->progress;
    uint64_t passes = known->passes + (is_new ? 0 : (uint64_t)pass->complete - known->complete);
    uint64_t freed = known->total_freed + (is_new ? 0 : pass->freed - known->freed);
    uint64_t changed = known->total_changed + (is_new ? 0 : pass->changed - known->changed);
    *known = *pass;
    known->size = sizeof *known;
    known->state = TALLIS_SWEEP_SCANNING;
    known->passes = passes;
    known->total_freed = freed;
    known->total_changed = changed;
    memcpy(known->undo_file, sweeper->rule.undo_file, sizeof known->undo_file);
}

static bool has_lost_lock(const tallis_sweeper *sweeper)
{
    return sweeper->lock && !tallis_lock_held(sweeper->lock);
}

static bool on_page(tl_work *work, const tallis_sweep_progress *pass)
{
    tallis_sweeper *sweeper = (tallis_sweeper *)work;
    tl_client_lock(client_of(sweeper));
    publish(sweeper, pass, false);
    tl_client_unlock(client_of(sweeper));
    return !has_lost_lock(sweeper);
}

static tallis_status make_pass(tallis_sweeper *sweeper, tallis_error *error)
{
    tallis_client *client = client_of(sweeper);
    tallis_sweep_progress pass = {0};
    tl_client_lock(client);
    publish(sweeper, &pass, true);
    tl_client_unlock(client);

    error->status = tl_scan_keys(&sweeper->work, &sweeper->plan, &pass, error);

    /* A script that named the file can count on it, even if there was nothing to change. */
    if (error->status == TALLIS_OK && pass.complete && sweeper->options.undo_file &&
        *sweeper->rule.undo_file) {
        tl_patience wait = tl_router_patience(tl_client_router(client), sweeper->work.abort);
        error->status = tl_undo_append(sweeper->rule.undo_file, client, tl_text(""), &wait, error);
    }

    tl_client_lock(client);
    publish(sweeper, &pass, false);
    if (sweeper->options.on_pass) {
        sweeper->reported = sweeper->progress;
        sweeper->reported_result = *error;
        tl_work_report(&sweeper->work);
    }
    tl_client_unlock(client);
    return error->status;
}

static void report(tl_work *work)
{
    const tallis_sweeper *sweeper = (const tallis_sweeper *)work;
    const tallis_error *result = &sweeper->reported_result;
    sweeper->options.on_pass(sweeper->options.context, result->status == TALLIS_OK ? NULL : result,
                             &sweeper->reported);
}

/* A release that fails only makes the next runner wait for the lease. */
static void ignore(void *context, const tallis_error *error)
{
    (void)context;
    (void)error;
}

static void release_lock(tallis_sweeper *sweeper)
{
    if (sweeper->lock)
        tallis_lock_release_async(sweeper->lock, ignore, NULL, NULL);
    sweeper->lock = NULL;
}

/* Keeps the lock, or stands by until it is free. Where the server refuses locks this succeeds
 * without one: it is safe for two to sweep, and such a server may need a sweep most. */
static tallis_status hold_lock(tallis_sweeper *sweeper, tallis_error *error)
{
    tallis_client *client = client_of(sweeper);
    if (has_lost_lock(sweeper))
        release_lock(sweeper);
    if (sweeper->lock)
        return TALLIS_OK;

    const char *name = sweeper->lock_name;
    tallis_lock_options options = {.size = sizeof options, .ttl_ms = sweeper->options.takeover_ms};
    tallis_status status = tallis_lock_acquire(client, name, 0, &options, &sweeper->lock, error);
    if (status == TALLIS_CONFLICT) {
        set_state(sweeper, TALLIS_SWEEP_STANDING_BY);
        status = tallis_lock_acquire(client, name, TALLIS_FOREVER, &options, &sweeper->lock, error);
    }
    if (status != TALLIS_UNSAFE_SERVER && status != TALLIS_SERVER_ERROR && status != TALLIS_DENIED)
        return status;
    if (!sweeper->has_warned)
        tl_log(client, TALLIS_LOG_WARNING,
               "sweeping without a lock, so others may run the same sweep: %s", error->message);
    sweeper->has_warned = true;
    return TALLIS_OK;
}

/* Waits for the last pass's report, and then until the next pass is due. Returns false, early, if
 * the sweeper is stopping. */
static bool rest(tallis_sweeper *sweeper, tl_time span)
{
    tl_work *work = &sweeper->work;
    tl_client_lock(client_of(sweeper));
    sweeper->progress.state = TALLIS_SWEEP_RESTING;
    while (work->has_report && !tl_work_is_stopping(work))
        tl_client_await(client_of(sweeper), TL_NEVER);
    tl_client_unlock(client_of(sweeper));
    return tl_work_sleep(work, tl_now() + span);
}

static tallis_status repeat(tallis_sweeper *sweeper, tallis_error *error)
{
    tl_time interval = sweeper->options.interval_ms * TL_MS;
    bool is_whole = false;
    do {
        tallis_status status = hold_lock(sweeper, error);
        if (status == TALLIS_OK)
            status = make_pass(sweeper, error);
        if (status == TALLIS_DENIED || status == TALLIS_UNSAFE_SERVER || status == TALLIS_INVALID) {
            tl_log(client_of(sweeper), TALLIS_LOG_ERROR, "a sweep has ended: %s", error->message);
            return status;
        }
        if (status != TALLIS_OK && status != TALLIS_CANCELLED)
            tl_log(client_of(sweeper), TALLIS_LOG_WARNING, "a sweep will try again: %s",
                   error->message);
        is_whole = status == TALLIS_OK && !has_lost_lock(sweeper);
    } while (rest(sweeper, is_whole ? interval : TL_MIN(interval, RETRY_PAUSE)));
    return TALLIS_OK;
}

static tallis_status run(tl_work *work, tallis_error *error)
{
    tallis_sweeper *sweeper = (tallis_sweeper *)work;
    tallis_status status = sweeper->lock_name ? repeat(sweeper, error) : make_pass(sweeper, error);
    release_lock(sweeper);
    set_state(sweeper, TALLIS_SWEEP_ENDED);
    return status;
}

static void complete(tl_work *work, const tallis_error *error)
{
    ((tallis_sweep_pass_fn *)work->callback)(work->context, error,
                                             &((const tallis_sweeper *)work)->progress);
}

static void give(tl_work *work, tallis_status status, void *progress)
{
    (void)status;
    tallis_sweep_progress_get((tallis_sweeper *)work, progress);
}

static void destroy(tl_work *work)
{
    tallis_sweeper *sweeper = (tallis_sweeper *)work;
    free(sweeper->lock_name);
    tl_buffer_free(&sweeper->plan.pattern);
}

static const tl_work_type sweeper_type = {.handle = TL_WORK_HANDLE(TL_SEPARATELY),
                                          .size = sizeof(tallis_sweeper),
                                          .run = run,
                                          .report = report,
                                          .complete = complete,
                                          .give = give,
                                          .destroy = destroy};

/* Sweeps share a lock if they do the same to the same keys, at whatever pace. */
static tallis_status name_lock(tallis_sweeper *sweeper, tallis_error *error)
{
    tallis_sweep_options *options = &sweeper->options;
    if (options->takeover_ms == 0)
        options->takeover_ms = DEFAULT_TAKEOVER_MS;
    if (options->takeover_ms < TALLIS_LOCK_TTL_MIN_MS || options->takeover_ms > TL_DURATION_MAX_MS)
        return tl_fail(error, TALLIS_INVALID,
                       "takeover_ms is %" PRId64 ", which is not from %d ms to 100 years",
                       options->takeover_ms, TALLIS_LOCK_TTL_MIN_MS);
    if (asprintf(&sweeper->lock_name, TL_OWN_KEYS "sweep:%s:%" PRId64 ":%d:%s",
                 tl_rule_name(&sweeper->rule), sweeper->rule.span_ms, options->apply,
                 options->match ? options->match : "*") >= 0)
        return TALLIS_OK;
    sweeper->lock_name = NULL;
    return tl_fail_memory(error);
}

static tallis_status prepare(tallis_sweeper *sweeper, tallis_client *client,
                             const tallis_sweep_options *options, bool may_repeat,
                             tallis_error *error)
{
    tallis_sweep_options *given = &sweeper->options;
    tl_scan_plan *plan = &sweeper->plan;
    tallis_status status = tl_options_read(given, sizeof *given, options, error);
    if (status == TALLIS_OK)
        status = tl_duration_check(given->interval_ms, "interval_ms", error);
    if (status == TALLIS_OK && given->interval_ms > 0 && !may_repeat)
        status = tl_fail(error, TALLIS_INVALID, "a sweep that repeats needs tallis_sweep_start()");
    if (status == TALLIS_OK)
        status = tl_rule_set(&sweeper->rule, client, given, plan, error);
    if (status == TALLIS_OK)
        status = tl_scan_plan_set(plan, client, given->match, given->threads,
                                  given->rate ? given->rate : TALLIS_SWEEP_RATE_DEFAULT, error);
    if (status == TALLIS_OK && given->interval_ms > 0)
        status = name_lock(sweeper, error);
    plan->on_page = on_page;
    memcpy(sweeper->progress.undo_file, sweeper->rule.undo_file, sizeof sweeper->rule.undo_file);
    return status;
}

tallis_status tallis_sweep_start(tallis_client *client, const tallis_sweep_options *options,
                                 tallis_sweeper **sweeper, tallis_error *error)
{
    if (!sweeper)
        return tl_fail(error, TALLIS_INVALID, "the pointer for the sweeper is NULL");
    tallis_status status;
    tallis_sweeper *made = tl_work_new(client, &sweeper_type, &status, error);
    if (made)
        status = prepare(made, client, options, true, error);
    status = tl_work_start(made, status, error);
    *sweeper = status == TALLIS_OK ? made : NULL;
    return status;
}

void tallis_sweep_progress_get(tallis_sweeper *sweeper, tallis_sweep_progress *progress)
{
    tallis_sweep_progress known = {.state = TALLIS_SWEEP_ENDED};
    if (sweeper && tl_handle_lock_to_free(&sweeper->work.handle)) {
        known = sweeper->progress;
        tl_client_unlock(client_of(sweeper));
    }
    if (progress)
        tl_sized_write(progress, &known, sizeof known);
}

/* Needs the mutex, and releases it. */
static tallis_status refuse_within_on_pass(tallis_sweeper *sweeper, tallis_error *error)
{
    const tl_handle *handle = &sweeper->work.handle;
    bool is_within = handle->is_delivering && pthread_equal(handle->deliverer, pthread_self());
    tl_client_unlock(handle->client);
    if (is_within)
        return tl_fail(error, TALLIS_INVALID,
                       "on_pass may stop its sweeper or wait for it only with the _async calls");
    return TALLIS_OK;
}

tallis_status tallis_sweep_wait(tallis_sweeper *sweeper, int64_t wait_ms, tallis_error *error)
{
    tl_time end = 0;
    tallis_status status = tl_wait_check(wait_ms, &end, error);
    if (status == TALLIS_OK)
        status = tl_handle_lock((tl_handle *)sweeper, error);
    if (status == TALLIS_OK)
        status = refuse_within_on_pass(sweeper, error);
    return status == TALLIS_OK ? tl_work_wait(&sweeper->work, end, error) : status;
}

tallis_status tallis_sweep_wait_async(tallis_sweeper *sweeper, int64_t wait_ms,
                                      tallis_done_fn *callback, void *context, tallis_error *error)
{
    tl_time end = 0;
    tallis_status status = tl_wait_check(wait_ms, &end, error);
    return status == TALLIS_OK
               ? tl_work_wait_async((tl_work *)sweeper, end, callback, context, error)
               : status;
}

tallis_status tallis_sweep_stop(tallis_sweeper *sweeper, tallis_sweep_progress *progress,
                                tallis_error *error)
{
    if (!sweeper || !tl_handle_lock_to_free(&sweeper->work.handle)) {
        tallis_sweep_progress_get(NULL, progress);
        return TALLIS_OK;
    }
    tallis_status status = refuse_within_on_pass(sweeper, error);
    if (status != TALLIS_OK)
        return status;
    status = tl_work_join(&sweeper->work, error);
    tallis_sweep_progress_get(sweeper, progress);
    tl_handle_lock_and_free(&sweeper->work.handle);
    return status;
}

tallis_status tallis_sweep_stop_async(tallis_sweeper *sweeper, tallis_sweep_pass_fn *callback,
                                      void *context, tallis_error *error)
{
    return tl_work_hand_back((tl_work *)sweeper, (tl_callback *)callback, context, error);
}

static tallis_status sweep_once(tallis_client *client, const tallis_sweep_options *options,
                                tl_form form)
{
    tallis_status status;
    tallis_sweeper *sweeper = tl_work_new(client, &sweeper_type, &status, form.error);
    if (sweeper)
        status = prepare(sweeper, client, options, false, form.error);
    return tl_work_perform(sweeper, status, &form);
}

tallis_status tallis_sweep_run(tallis_client *client, const tallis_sweep_options *options,
                               tallis_sweep_progress *progress, tallis_error *error)
{
    tallis_sweep_progress_get(NULL, progress); /* stands if the sweep does not start */
    return sweep_once(client, options, tl_blocking_with(NULL, progress, error));
}

tallis_status tallis_sweep_run_async(tallis_client *client, const tallis_sweep_options *options,
                                     tallis_sweep_pass_fn *callback, void *context,
                                     tallis_error *error)
{
    return sweep_once(client, options, tl_async(callback, context, error));
}
