/* Jobs that are to succeed once in each period. The server keeps the time at which the last one
 * that succeeded began, and a job is due if that was in an earlier period than the server's time
 * now. */
#include "features/lock/lock.h"

#include "base/arguments.h"
#include "engine/expiring.h"
#include "engine/kinds.h"
#include "scripts.h"

#define SECOND_MS INT64_C(1000)
#define HOUR_MS (TL_HOUR_S * SECOND_MS)
#define DAY_MS (TL_DAY_S * SECOND_MS)
#define WEEK_MS (7 * DAY_MS)
#define FIRST_MONDAY_MS (4 * DAY_MS)

/* A record is kept for two periods and this much more, so that the status can show it. */
#define RECORD_LIFE_MS (30 * DAY_MS)

/* A host whose clock is further ahead than this is not waited for. */
#define EARLINESS_MAX_MS (60 * SECOND_MS)

enum {
    WEIGHT = 8,
    FORGET = -1
};

typedef struct run_request {
    tl_op op;
    int64_t began_ms; /* to store, or 0 only to read, or FORGET */
    int64_t life_ms;
    tl_slice process;

    int64_t now_ms;
    int64_t last_ms;
} run_request;

tallis_status tl_lock_job_init(tl_lock_job *job, tallis_client *client,
                               const tallis_lock_options *options, tallis_error *error)
{
    if (options->once_per_ms == 0)
        return options->zone
                   ? tl_fail(error, TALLIS_INVALID, "a zone needs a period to run once in")
                   : TALLIS_OK;
    tallis_status status = tl_duration_check(options->once_per_ms, "once_per_ms", error);
    if (status != TALLIS_OK)
        return status;
    if (options->shared || options->permits > 1)
        return tl_fail(error, TALLIS_INVALID, "a job that runs once needs an exclusive lock");
    job->period_ms = options->once_per_ms;
    return tl_client_zone(client, options->zone, &job->zone, error);
}

void tl_lock_declare_runs(tl_request *request, const tl_op *op)
{
    tl_records_declare(request, op, "lock-runs");
}

static void encode(const tl_group *group, tl_request *request)
{
    const run_request *asked = (const run_request *)group->first;
    tl_buffer *args = &request->args;
    tl_lock_declare_runs(request, &asked->op);
    tl_pack_array(args, asked->began_ms ? 4 : 1);
    tl_pack_bytes(args, asked->op.key);
    if (asked->began_ms) {
        tl_pack_int(args, asked->began_ms);
        tl_pack_int(args, asked->life_ms);
        tl_pack_bytes(args, asked->process);
    }
}

static void decode(const tl_group *group, tl_unpack *result)
{
    run_request *asked = (run_request *)group->first;
    tl_unpack_array(result);
    asked->now_ms = tl_unpack_int(result);
    asked->last_ms = tl_unpack_int(result);
    result->failed |= !tl_time_is_valid(asked->now_ms / SECOND_MS) ||
                      !tl_time_is_valid(asked->last_ms / SECOND_MS);
    if (asked->began_ms == FORGET && asked->last_ms == 0 && !result->failed)
        tl_op_fail(&asked->op, TALLIS_NOT_FOUND, "no run of the job '%.*s' is on record",
                   TL_SHOW_LOCK_KEY(tl_op_client(&asked->op), asked->op.key));
}

static const tl_kind run_kind = {
    .size = sizeof(run_request),
    .feature = TL_FEATURE_LOCK,
    .flags = TL_ONCE | TL_REPLICATED | TL_KEEPS_PERSISTENT,
    .script = &tl_script_lock_run,
    .encode = encode,
    .decode = decode,
    .notify = tl_notify_done,
};

tl_op *tl_lock_job_request(const tallis_lock *set, bool records, tallis_error *error)
{
    tallis_status status;
    run_request *made = tl_op_new_at(tl_lock_client(set), &run_kind, set->key, 0, &status, error);
    if (!made)
        return NULL;
    const tl_lock_job *job = &set->as_set->job;
    made->op.weight = WEIGHT;
    made->began_ms = records ? job->began_ms : 0;
    made->life_ms = 2 * job->period_ms + RECORD_LIFE_MS;
    made->process = tl_text(set->table->process);
    return &made->op;
}

/* A time on the zone's clocks, counted from a moment at which a period began: a midnight, and for
 * whole weeks a Monday's. Periods of up to an hour run straight through a change of the clocks,
 * which would otherwise repeat or skip some. */
static int64_t local_ms(const tl_lock_job *job, int64_t time_ms, int64_t now_ms)
{
    int64_t offset_at_ms = job->period_ms <= HOUR_MS ? now_ms : time_ms;
    int64_t offset_ms = tl_zone_stretch(job->zone, offset_at_ms / SECOND_MS).offset_s * SECOND_MS;
    return time_ms + offset_ms - (job->period_ms % WEEK_MS == 0 ? FIRST_MONDAY_MS : 0);
}

void tl_lock_job_begin(tl_lock_job *job, const tl_op *read)
{
    job->began_ms = ((const run_request *)read)->now_ms;
}

bool tl_lock_job_is_due(const tl_lock_job *job, const tl_op *read)
{
    const run_request *seen = (const run_request *)read;
    return seen->last_ms == 0 || local_ms(job, seen->last_ms, seen->now_ms) / job->period_ms <
                                     local_ms(job, seen->now_ms, seen->now_ms) / job->period_ms;
}

/* A host whose clock is ahead starts a midnight job while the server is still in the old day. If it
 * asked at once it would skip the new day's run, or make a second one for the old day. */
tl_time tl_lock_job_earliness(const tl_lock_job *job, const tl_op *read)
{
    const run_request *seen = (const run_request *)read;
    struct timespec here;
    clock_gettime(CLOCK_REALTIME, &here);
    int64_t ahead_ms = here.tv_sec * SECOND_MS + here.tv_nsec / TL_MS - seen->now_ms;
    int64_t left_ms = job->period_ms - local_ms(job, seen->now_ms, seen->now_ms) % job->period_ms;
    return left_ms <= TL_MIN(ahead_ms, EARLINESS_MAX_MS) ? (left_ms + 1) * TL_MS : 0;
}

tallis_status tallis_lock_mark_done(tallis_lock *lock, tallis_error *error)
{
    if (!lock)
        return tl_fail(error, TALLIS_INVALID, "the lock is NULL");
    if (!lock->as_set || lock->as_set->job.period_ms == 0)
        return tl_fail(error, TALLIS_INVALID,
                       "the lock was not taken with a period to run once in");
    tallis_status status = tl_handle_lock(&lock->wait.handle, error);
    if (status == TALLIS_OK) {
        lock->as_set->job.needs_record = true;
        tl_client_unlock(tl_lock_client(lock));
    }
    return status;
}

static tallis_status run_forget(tallis_client *client, const char *name, tl_form form)
{
    tallis_status status;
    run_request *made =
        tl_op_new_with(client, &run_kind, TL_LOCK_STEM, name, 0, &status, form.error);
    if (made) {
        made->op.weight = WEIGHT;
        made->began_ms = FORGET;
        made->process = tl_text("");
    }
    return tl_perform(made, status, &form);
}

tallis_status tallis_lock_forget(tallis_client *client, const char *name, tallis_error *error)
{
    return run_forget(client, name, tl_blocking(error));
}

tallis_status tallis_lock_forget_async(tallis_client *client, const char *name,
                                       tallis_done_fn *callback, void *context, tallis_error *error)
{
    return run_forget(client, name, tl_async(callback, context, error));
}
