/* The calls that take numbers: from the server, or from blocks that are reserved ahead of need. */
#include <inttypes.h>
#include <tallis/seq.h>

#include "base/arguments.h"
#include "base/random.h"
#include "engine/kinds.h"
#include "engine/once.h"
#include "features/seq/seq.h"
#include "runtime/call.h"
#include "runtime/handle.h"

static void end_prefetch(tl_sequence *sequence)
{
    pthread_mutex_lock(&sequence->ranges.mutex);
    sequence->prefetching = false;
    pthread_mutex_unlock(&sequence->ranges.mutex);
}

/* A failure needs no report here. The next caller that finds no number reserved asks the server
 * itself, and so meets any failure that lasts. Lost state is kept for it in `owes_report`. */
static void finish_prefetch(tl_handle *handle, tl_op *op)
{
    (void)handle;
    end_prefetch(((tl_seq_draw *)op)->sequence);
}

static void prefetch(tl_sequence *sequence, int64_t block)
{
    tallis_status status;
    tl_seq_draw *draw = tl_seq_draw_new(sequence, &status, NULL);
    if (draw) {
        draw->step = 0;
        draw->block = block;
    }
    tallis_client *client = sequence->client;
    tl_client_lock(client);
    bool is_launched = draw && tl_handle_launch_alone(&draw->op, finish_prefetch);
    tl_client_unlock(client);
    if (!is_launched) {
        end_prefetch(sequence);
        tl_op_free((tl_op *)draw);
    }
}

/* Takes a number without waiting for the server, if one is reserved. */
static bool take_reserved(tl_sequence *sequence, int64_t block, int64_t *number)
{
    tl_seq_ranges *ranges = &sequence->ranges;
    if (tl_seq_ranges_try(ranges, number))
        return true;

    pthread_mutex_lock(&ranges->mutex);
    bool taken = tl_seq_ranges_take(ranges, block, number);
    bool due = taken && !sequence->prefetching && tl_seq_ranges_is_low(ranges, block, 0);
    sequence->prefetching |= due;
    pthread_mutex_unlock(&ranges->mutex);
    if (due)
        prefetch(sequence, block);
    return taken;
}

/* An asynchronous call. It takes its number on the driver, so that calls get theirs in order. */
typedef struct block_op {
    tl_op op;
    tl_sequence *sequence;
    int64_t block;
} block_op;

static void step(tl_op *op, tl_op *children)
{
    block_op *own = (block_op *)op;
    tl_sequence *sequence = own->sequence;
    if (children) {
        sequence->queued--;
        if (!tl_op_fail_as(op, children))
            op->value = children->value;
        return;
    }
    if (sequence->queued == 0 && sequence->raising == 0 &&
        take_reserved(sequence, own->block, &op->value))
        return;

    tallis_status status;
    tl_seq_draw *draw = tl_seq_draw_new(sequence, &status, NULL);
    if (!draw) {
        tl_op_fail_memory(op);
        return;
    }
    draw->block = own->block;
    sequence->queued++;
    tl_op_adopt(op, &draw->op);
}

static void release(tl_op *op)
{
    tl_sequence_release(((block_op *)op)->sequence);
}

static const tl_kind block_kind = {.size = sizeof(block_op),
                                   .feature = TL_FEATURE_SEQ,
                                   .step = step,
                                   .notify = tl_notify_int,
                                   .release = release};

static tallis_status submit_for_block(tl_sequence *sequence, int64_t block, const tl_form *form)
{
    tallis_status status;
    block_op *made = tl_op_new(sequence->client, &block_kind, sequence->name, &status, form->error);
    if (made) {
        made->sequence = tl_sequence_retain(sequence);
        made->block = block;
    }
    return tl_perform(made, status, form);
}

static tallis_status check_options(const tallis_seq_options *given, tallis_error *error)
{
    if (given->block < 0 || given->block > TALLIS_SEQ_BLOCK_MAX)
        return tl_fail(error, TALLIS_INVALID, "a block has 1 to %d numbers, not %" PRId64,
                       TALLIS_SEQ_BLOCK_MAX, given->block);
    if (given->random_step < 0)
        return tl_fail(error, TALLIS_INVALID, "the random step of %" PRId64 " is negative",
                       given->random_step);
    if (given->block > 0 && given->random_step > 0)
        return tl_fail(error, TALLIS_INVALID, "a random step cannot be used with blocks");
    return TALLIS_OK;
}

static tallis_status run_draw(tl_seq_draw *draw, const tallis_once *once, int64_t random_step,
                              const tl_form *form)
{
    tallis_status status = tl_once_attach(&draw->op, once, "seq", form->error);
    tl_once_cover_int(&draw->op, draw->run);
    tl_once_cover_int(&draw->op, random_step);
    return tl_perform(draw, status, form);
}

static tallis_status draw_next(tl_sequence *sequence, const tallis_seq_options *given,
                               const tl_form *form)
{
    tallis_status status;
    tl_seq_draw *draw = tl_seq_draw_new(sequence, &status, form->error);
    if (!draw)
        return status;
    if (given->random_step > 0)
        draw->step += (int64_t)tl_random_below((uint64_t)given->random_step);
    draw->block = given->block;
    return run_draw(draw, given->once, given->random_step, form);
}

static tallis_status run_next(tallis_client *client, const char *name,
                              const tallis_seq_options *options, const tl_form *form)
{
    tallis_seq_options given;
    tallis_status status = tl_options_read(&given, sizeof given, options, form->error);
    if (status == TALLIS_OK)
        status = check_options(&given, form->error);
    if (status != TALLIS_OK)
        return status;
    if (given.once)
        given.block = 0;
    tl_sequence *sequence = tl_sequence_get(client, name, given.block > 0, &status, form->error);
    if (!sequence)
        return status;
    int64_t unwanted;
    if (given.block > 0 && !form->blocks)
        status = submit_for_block(sequence, given.block, form);
    else if (given.block == 0 ||
             !take_reserved(sequence, given.block, form->result ? form->result : &unwanted))
        status = draw_next(sequence, &given, form);
    tl_sequence_release(sequence);
    return status;
}

static tallis_status run_reserve(tallis_client *client, const char *name, int64_t count,
                                 const tallis_once *once, tl_form form)
{
    if (count < 1)
        return tl_fail(form.error, TALLIS_INVALID, "the count of %" PRId64 " is below 1", count);
    tallis_status status;
    tl_sequence *sequence = tl_sequence_get(client, name, false, &status, form.error);
    tl_seq_draw *draw = sequence ? tl_seq_draw_new(sequence, &status, form.error) : NULL;
    tl_sequence_release(sequence);
    if (!draw)
        return status;
    draw->step = draw->run = count;
    return run_draw(draw, once, 0, &form);
}

tallis_status tallis_seq_next(tallis_client *client, const char *name, int64_t *number,
                              tallis_error *error)
{
    return tallis_seq_next_with(client, name, NULL, number, error);
}

tallis_status tallis_seq_next_with(tallis_client *client, const char *name,
                                   const tallis_seq_options *options, int64_t *number,
                                   tallis_error *error)
{
    return run_next(client, name, options, &tl_blocking_int(number, error));
}

tallis_status tallis_seq_next_async(tallis_client *client, const char *name,
                                    const tallis_seq_options *options, tallis_int_fn *callback,
                                    void *context, tallis_error *error)
{
    return run_next(client, name, options, &tl_async(callback, context, error));
}

tallis_status tallis_seq_reserve_once(tallis_client *client, const char *name, int64_t count,
                                      const tallis_once *once, int64_t *first, tallis_error *error)
{
    return run_reserve(client, name, count, once, tl_blocking_int(first, error));
}

tallis_status tallis_seq_reserve_once_async(tallis_client *client, const char *name, int64_t count,
                                            const tallis_once *once, tallis_int_fn *callback,
                                            void *context, tallis_error *error)
{
    return run_reserve(client, name, count, once, tl_async(callback, context, error));
}

tallis_status tallis_seq_reserve(tallis_client *client, const char *name, int64_t count,
                                 int64_t *first, tallis_error *error)
{
    return tallis_seq_reserve_once(client, name, count, NULL, first, error);
}

tallis_status tallis_seq_reserve_async(tallis_client *client, const char *name, int64_t count,
                                       tallis_int_fn *callback, void *context, tallis_error *error)
{
    return tallis_seq_reserve_once_async(client, name, count, NULL, callback, context, error);
}
