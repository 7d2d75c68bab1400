/* Buffered adds. The sums leave in passes, one at a time, and those that were not applied go back.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <tallis/counter.h>

#include "base/arguments.h"
#include "engine/client.h"
#include "engine/part.h"
#include "engine/timer.h"
#include "features/counter/sums.h"
#include "features/counter/write.h"

/* Of the sums that are waiting or being written. A pass starts early at half of this. */
#define MEMORY_LIMIT ((size_t)32 * 1024 * 1024)

/* No caller is waiting, so a sum that is in doubt keeps trying for its receipt this long. */
#define WRITE_TIME (120 * TL_SECOND)

#define GIVE_UP_INTERVAL (10 * TL_MS)

typedef struct buffer {
    tl_part part;
    tallis_client *client;
    tl_timer timer;

    pthread_mutex_t mutex;
    pthread_cond_t progress;
    size_t memory;
    size_t writing;       /* ops of the current pass */
    uint64_t passes;      /* that have ended */
    bool scheduled;       /* the timer is set */
    bool hurried;         /* the next pass is wanted as soon as this one ends */
    bool closed;          /* nothing goes back, and no pass starts */
    tallis_error setback; /* why the latest pass put sums back */

    tl_sums sums;
} buffer;

static size_t cost(size_t name_size)
{
    return sizeof(tl_sum) + name_size;
}

/* These need the mutex, down to finish_write(). */

static void schedule(buffer *state)
{
    if (state->closed || state->writing > 0 || (state->scheduled && !state->hurried))
        return;
    tl_time interval = state->hurried ? 0 : tl_client_settings(state->client)->flush_interval;
    state->scheduled = true;
    tl_timer_set(state->client, &state->timer, tl_now() + interval);
}

static void hurry(buffer *state)
{
    if (!state->hurried) {
        state->hurried = true;
        schedule(state);
    }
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
                    cause->status == TALLIS_OVERFLOW || state->closed;
    if (!hopeless)
        state->setback = *cause;
    if (!hopeless && tl_sums_add(&state->sums, (tl_slice){sum->name, sum->size}, sum->amount))
        discard(state, sum);
    else if (hopeless || !tl_sums_insert(&state->sums, sum))
        lose(state, sum, cause);
}

static void end_pass(buffer *state)
{
    state->passes++;
    if (state->memory > 0 || state->hurried)
        schedule(state);
    pthread_cond_broadcast(&state->progress);
}

static void finish_write(tl_op *op)
{
    tl_sum *sum = op->context;
    buffer *state = sum->owner;
    tallis_error failure;
    pthread_mutex_lock(&state->mutex);
    if (tl_op_result(op, &failure) == TALLIS_OK)
        discard(state, sum);
    else
        put_back(state, sum, &failure);
    if (--state->writing == 0)
        end_pass(state);
    pthread_mutex_unlock(&state->mutex);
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
        put_back(state, sum, &failure);
        return;
    }
    write->form = TL_COUNTER_ADD;
    write->operand = sum->amount;
    write->op.deadline += WRITE_TIME;
    write->op.context = sum;
    sum->owner = state;
    state->writing++;
    tl_launch(&write->op, finish_write);
}

static void start_pass(void *context)
{
    buffer *state = context;
    pthread_mutex_lock(&state->mutex);
    state->scheduled = false;
    if (state->writing == 0 && !state->closed) {
        state->hurried = false;
        state->setback.status = TALLIS_OK;
        for (tl_sum *sum = tl_sums_take(&state->sums); sum;) {
            tl_sum *next = sum->next;
            start_write(state, sum);
            sum = next;
        }
        if (state->writing == 0)
            end_pass(state);
    }
    pthread_mutex_unlock(&state->mutex);
}

/* Waits for a pass that starts after now. Needs the mutex. */
static bool await_pass(buffer *state)
{
    tl_time deadline = tl_now() + tl_client_settings(state->client)->timeout;
    uint64_t wanted = state->passes + (state->writing > 0 ? 2 : 1);
    hurry(state);
    while (state->passes < wanted && state->memory > 0) {
        if (!tl_cond_wait(&state->progress, &state->mutex, deadline))
            return false;
    }
    return true;
}

static tallis_status flush(tl_part *part, tallis_error *error)
{
    buffer *state = (buffer *)part;
    tallis_status status = TALLIS_OK;
    pthread_mutex_lock(&state->mutex);
    if (!await_pass(state))
        status =
            tl_fail(error, TALLIS_OUTCOME_UNKNOWN,
                    "timed out before the buffered adds were written; the client keeps trying");
    else if (state->memory > 0 && state->setback.status != TALLIS_OK)
        status = tl_fail(error, state->setback.status, "buffered adds are kept for later: %s",
                         state->setback.message);
    pthread_mutex_unlock(&state->mutex);
    return status;
}

/* What could not be written is reported to the client, which makes its close fail. */
static tallis_status close_buffer(tl_part *part, tallis_error *error)
{
    (void)error;
    buffer *state = (buffer *)part;
    pthread_mutex_lock(&state->mutex);
    await_pass(state);
    state->closed = true;
    while (state->writing > 0) {
        tl_client_give_up(state->client);
        tl_cond_wait(&state->progress, &state->mutex, tl_now() + GIVE_UP_INTERVAL);
    }
    if (state->setback.status == TALLIS_OK)
        tl_error_set(&state->setback, TALLIS_UNAVAILABLE, "timed out");
    for (tl_sum *sum = tl_sums_take(&state->sums); sum;) {
        tl_sum *next = sum->next;
        lose(state, sum, &state->setback);
        sum = next;
    }
    pthread_mutex_unlock(&state->mutex);

    tl_timer_cancel(state->client, &state->timer);
    pthread_cond_destroy(&state->progress);
    pthread_mutex_destroy(&state->mutex);
    free(state);
    return TALLIS_OK;
}

static tallis_status create(tallis_client *client, tl_part **part, tallis_error *error)
{
    buffer *state = aligned_alloc(alignof(buffer), sizeof *state);
    if (!state)
        return tl_fail_memory(error);
    *state = (buffer){
        .client = client,
        .timer = {.fire = start_pass, .context = state},
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .progress = PTHREAD_COND_INITIALIZER,
    };
    *part = &state->part;
    return TALLIS_OK;
}

static const tl_part_type buffer_type = {.create = create, .flush = flush, .close = close_buffer};

/* Needs the mutex. */
static tallis_status add_sum(buffer *state, tl_slice name, int64_t delta, tallis_error *error)
{
    if (state->memory > MEMORY_LIMIT / 2 && state->setback.status == TALLIS_OK)
        hurry(state);
    tl_time deadline = tl_now() + tl_client_settings(state->client)->timeout;
    while (state->memory > MEMORY_LIMIT) {
        if (!tl_cond_wait(&state->progress, &state->mutex, deadline))
            return tl_fail(error, TALLIS_QUEUE_FULL,
                           "the buffer of adds is full, and the server is not taking them");
    }
    tl_sum *sum = tl_sum_new(name, delta);
    if (!sum || !tl_sums_insert(&state->sums, sum)) {
        free(sum);
        return tl_fail_memory(error);
    }
    state->memory += cost(name.size);
    if (!state->scheduled)
        schedule(state);
    return TALLIS_OK;
}

tallis_status tallis_counter_add_buffered(tallis_client *client, const char *name, int64_t delta,
                                          tallis_error *error)
{
    tl_slice checked;
    tallis_status status = tl_name_check(name, &checked, error);
    buffer *state =
        status == TALLIS_OK ? tl_part_shared(client, &buffer_type, &status, error) : NULL;
    if (!state || tl_sums_add(&state->sums, checked, delta))
        return status;
    pthread_mutex_lock(&state->mutex);
    status = add_sum(state, checked, delta, error);
    pthread_mutex_unlock(&state->mutex);
    return status;
}
