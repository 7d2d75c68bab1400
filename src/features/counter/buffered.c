/* Buffered adds. The sums leave in passes, and those that were not applied go back. */
#include <inttypes.h>
#include <stdlib.h>
#include <tallis/counter.h>
#include <utlist.h>

#include "base/arguments.h"
#include "features/counter/sums.h"
#include "features/counter/write.h"
#include "runtime/client.h"
#include "runtime/service.h"
#include "runtime/watchdog.h"

/* Of the sums that are waiting or being written. A pass starts early at half of this. */
#define MEMORY_LIMIT ((size_t)32 * 1024 * 1024)

/* No caller is waiting, so a sum that is in doubt keeps trying for its receipt this long. */
#define WRITE_TIME (120 * TL_SECOND)

/* A few stuck writes hold up no others. With more, the server is away and sums are best kept. */
#define STRAGGLERS_MAX 4096

/* A pass starts its writes so many at a time, and lets go of the client's mutex between. */
#define WRITES_PER_STEP 2048
#define STEP_PAUSE (20 * TL_US)

/* The client's mutex guards all but the sums, which have locks of their own. */
typedef struct buffer {
    tl_service service;
    tallis_client *client;
    tl_timer timer;      /* starts the next pass */
    tl_timer step_timer; /* goes on with the present one */
    size_t memory;
    tl_sum *written;       /* the sums that are being written, oldest first */
    tl_sum *unstarted;     /* the first of those that has no op yet */
    size_t writing;        /* how many those are */
    uint64_t passes;       /* that have started */
    bool scheduled;        /* the timer is set */
    bool hurried;          /* the next pass is wanted at once */
    bool closed;           /* nothing goes back, and no pass starts */
    tallis_error setback;  /* why a sum last went back */
    uint64_t setback_pass; /* the latest pass at that time */

    tl_sums sums;
} buffer;

static size_t cost(size_t name_size)
{
    return sizeof(tl_sum) + name_size + 64; /* its entries in a table */
}

/* These need the mutex, down to end_write(). */

static bool is_set_back(const buffer *state)
{
    return state->passes > 0 && state->setback_pass == state->passes;
}

/* Closing has no later pass to keep sums for. Nor does it send refused ones again and again, since
 * the watchdog would take each answer for progress. */
static bool may_start_pass(const buffer *state)
{
    if (tl_client_is_closing(state->client))
        return !state->closed && (state->hurried || !is_set_back(state));
    return state->writing <= STRAGGLERS_MAX;
}

static void schedule(buffer *state)
{
    if (state->scheduled || !may_start_pass(state))
        return;
    tl_time interval = state->hurried ? 0 : tl_client_settings(state->client)->flush_interval;
    state->scheduled = true;
    tl_timer_start(state->client, &state->timer, tl_now() + interval);
}

static void hurry(buffer *state)
{
    state->scheduled &= state->hurried;
    state->hurried = true;
    schedule(state);
}

static void discard(buffer *state, tl_sum *sum)
{
    state->memory -= cost(sum->size);
    free(sum);
}

static void lose(buffer *state, tl_sum *sum, const tallis_error *cause)
{
    tallis_error failure;
    tl_error_set(&failure, cause->status, "a buffered add of %" PRId64 " to '%.160s' failed: %s",
                 sum->amount, sum->name, cause->message);
    tl_client_report(state->client, &failure);
    discard(state, sum);
}

static void put_back(buffer *state, tl_sum *sum, const tallis_error *cause)
{
    bool hopeless = cause->status == TALLIS_OUTCOME_UNKNOWN || cause->status == TALLIS_WRONG_TYPE ||
                    cause->status == TALLIS_OVERFLOW || cause->status == TALLIS_LOST ||
                    state->closed;
    if (!hopeless) {
        state->setback = *cause;
        state->setback_pass = state->passes;
        schedule(state);
    }
    if (!hopeless && tl_sums_add(&state->sums, (tl_slice){sum->name, sum->size}, sum->amount))
        discard(state, sum);
    else if (hopeless || !tl_sums_insert(&state->sums, sum))
        lose(state, sum, cause);
}

/* `failure` is NULL if the sum was written. */
static void end_write(buffer *state, tl_sum *sum, const tallis_error *failure)
{
    DL_DELETE(state->written, sum);
    if (state->writing-- == STRAGGLERS_MAX + 1)
        schedule(state);
    if (!state->written || state->written->pass > sum->pass)
        tl_client_signal(state->client);
    if (failure)
        put_back(state, sum, failure);
    else
        discard(state, sum);
}

static void finish_write(tl_op *op)
{
    tl_sum *sum = op->context;
    tallis_client *client = tl_op_client(op);
    tallis_error failure;
    tl_client_lock(client);
    end_write(sum->buffer, sum, tl_op_result(op, &failure) == TALLIS_OK ? NULL : &failure);
    tl_client_unlock(client);
    tl_op_free(op);
}

/* Needs the mutex. */
static void start_write(buffer *state, tl_sum *sum)
{
    tallis_status status;
    tallis_error failure;
    tl_counter_write *write =
        tl_op_new(state->client, &tl_counter_write_kind, sum->name, &status, &failure);
    if (!write) {
        end_write(state, sum, &failure);
        return;
    }
    write->op.takes_no_once = true;
    write->form = TL_COUNTER_ADD;
    write->operand = sum->amount;
    write->op.deadline += WRITE_TIME;
    write->op.context = sum;
    tl_launch(&write->op, finish_write);
}

static void start_writes(void *context)
{
    buffer *state = context;
    for (int i = 0; i < WRITES_PER_STEP && state->unstarted; i++) {
        tl_sum *sum = state->unstarted;
        state->unstarted = sum->next;
        start_write(state, sum);
    }
    if (state->unstarted)
        tl_timer_start(state->client, &state->step_timer, tl_now() + STEP_PAUSE);
}

static void start_pass(void *context)
{
    buffer *state = context;
    state->scheduled = false;
    if (!may_start_pass(state))
        return;
    state->hurried = false;
    state->passes++;
    tl_sum *taken = tl_sums_take(&state->sums);
    if (!state->unstarted)
        state->unstarted = taken;
    while (taken) {
        tl_sum *sum = taken;
        taken = sum->next;
        sum->buffer = state;
        sum->pass = state->passes;
        DL_APPEND(state->written, sum);
        state->writing++;
    }
    start_writes(state);
    tl_client_signal(state->client);
}

/* Waits for every pass up to the next. Needs the mutex. */
static bool await_pass(buffer *state, tl_time deadline)
{
    uint64_t wanted = state->passes + 1;
    hurry(state);
    while (state->passes < wanted || (state->written && state->written->pass <= wanted)) {
        if (tl_watchdog_has_given_up(state->client) || !tl_client_await(state->client, deadline))
            return false;
    }
    return true;
}

static tallis_status flush(tl_service *service, tallis_error *error)
{
    buffer *state = (buffer *)service;
    tallis_status status = TALLIS_OK;
    tl_client_lock(state->client);
    uint64_t passes = state->passes;
    tl_time deadline = tl_now() + tl_client_settings(state->client)->timeout;
    if (state->memory > 0 && !await_pass(state, deadline))
        status =
            tl_fail(error, TALLIS_OUTCOME_UNKNOWN,
                    "timed out before the buffered adds were written; the client keeps trying");
    else if (state->memory > 0 && state->setback_pass > passes)
        status = tl_fail(error, state->setback.status, "buffered adds are kept for later: %s",
                         state->setback.message);
    tl_client_unlock(state->client);
    return status;
}

/* What could not be written is reported to the client, which makes its close fail. */
static tallis_status close_buffer(tl_service *service, tallis_error *error)
{
    (void)error;
    buffer *state = (buffer *)service;
    tl_client_lock(state->client);
    tl_watchdog_enter(state->client);
    await_pass(state, TL_NEVER);
    state->closed = true;
    while (state->writing > 0)
        tl_client_await(state->client, TL_NEVER);
    tl_watchdog_leave(state->client);
    if (!is_set_back(state))
        tl_error_set(&state->setback, TALLIS_UNAVAILABLE, "timed out");
    for (tl_sum *sum = tl_sums_take(&state->sums); sum;) {
        tl_sum *next = sum->next;
        lose(state, sum, &state->setback);
        sum = next;
    }
    tl_timer_stop(state->client, &state->timer);
    tl_timer_stop(state->client, &state->step_timer);
    tl_client_unlock(state->client);
    free(state);
    return TALLIS_OK;
}

static tallis_status create(tallis_client *client, tl_service **service, tallis_error *error)
{
    buffer *state = aligned_alloc(alignof(buffer), sizeof *state);
    if (!state)
        return tl_fail_memory(error);
    *state = (buffer){
        .client = client,
        .timer = {.fire = start_pass, .context = state},
        .step_timer = {.fire = start_writes, .context = state},
    };
    *service = &state->service;
    return TALLIS_OK;
}

static const tl_service_type buffer_type = {
    .create = create, .flush = flush, .close = close_buffer};

/* Needs the mutex. */
static tallis_status add_sum(buffer *state, tl_slice name, int64_t delta, bool may_block,
                             tallis_error *error)
{
    tl_time deadline = tl_now() + tl_client_settings(state->client)->timeout;
    for (;;) {
        if (state->memory > MEMORY_LIMIT / 2 && state->writing == 0 && !is_set_back(state))
            hurry(state);
        if (state->memory <= MEMORY_LIMIT)
            break;
        if (!may_block || tl_client_has_event_loop(state->client) ||
            !tl_client_await(state->client, deadline))
            return tl_fail(error, TALLIS_QUEUE_FULL,
                           "the buffer of adds is full, and the server is not taking them");
    }
    tl_sum *sum = tl_sum_new(name, delta);
    if (!sum || !tl_sums_insert(&state->sums, sum)) {
        free(sum);
        return tl_fail_memory(error);
    }
    state->memory += cost(name.size);
    schedule(state);
    return TALLIS_OK;
}

static inline tallis_status add(tallis_client *client, const char *name, int64_t delta,
                                bool may_block, tallis_error *error)
{
    tl_slice checked;
    tallis_status status = tl_name_check(name, &checked, error);
    buffer *state =
        status == TALLIS_OK ? tl_service_of(client, &buffer_type, &status, error) : NULL;
    if (!state || tl_sums_add(&state->sums, checked, delta))
        return status;
    tl_client_lock(state->client);
    /* Threads that go through new names in step would otherwise each make a sum for every one. */
    if (!tl_sums_add(&state->sums, checked, delta))
        status = add_sum(state, checked, delta, may_block, error);
    tl_client_unlock(state->client);
    return status;
}

tallis_status tallis_counter_add_buffered(tallis_client *client, const char *name, int64_t delta,
                                          tallis_error *error)
{
    return add(client, name, delta, true, error);
}

tallis_status tallis_counter_try_add_buffered(tallis_client *client, const char *name,
                                              int64_t delta, tallis_error *error)
{
    return add(client, name, delta, false, error);
}
