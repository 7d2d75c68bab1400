/* The calls that change a counter, and their op. */
#include <endian.h>
#include <inttypes.h>
#include <tallis/counter.h>

#include "base/arguments.h"
#include "engine/kinds.h"
#include "engine/once.h"
#include "features/counter/watch.h"
#include "features/counter/write.h"
#include "scripts.h"

/* Only small adds combine, so that their sum cannot overflow and each packs into four bytes. */
static bool is_small_add(const tl_counter_write *write)
{
    return write->form <= TL_COUNTER_ADD_IF && write->operand >= INT32_MIN &&
           write->operand <= INT32_MAX;
}

static bool joins(const tl_group *group, const tl_op *op)
{
    const tl_counter_write *first = (const tl_counter_write *)group->first;
    const tl_counter_write *write = (const tl_counter_write *)op;
    if (!is_small_add(write) || !is_small_add(first) || write->form != first->form ||
        write->ttl_ms != first->ttl_ms)
        return false;
    return write->form == TL_COUNTER_ADD ||
           (write->operand == first->operand && write->operand != 0 &&
            write->allowed.lowest == first->allowed.lowest &&
            write->allowed.highest == first->allowed.highest);
}

static int64_t sum_of(const tl_group *group)
{
    int64_t sum = 0;
    TL_EACH (const tl_counter_write, write, group)
        sum += write->operand;
    return sum;
}

static void pack_amounts(tl_buffer *args, const tl_group *group)
{
    tl_pack_bytes_header(args, group->count * sizeof(uint32_t));
    TL_EACH (const tl_counter_write, write, group) {
        uint32_t amount = htole32((uint32_t)write->operand);
        tl_buffer_append(args, &amount, sizeof amount);
    }
}

static void encode(const tl_group *group, tl_request *request)
{
    const tl_counter_write *first = (const tl_counter_write *)group->first;
    tl_buffer *args = &request->args;
    bool conditional = first->form != TL_COUNTER_ADD;
    bool combined = group->count > 1;
    tl_counter_watch(request, &first->op);
    tl_request_key(request, first->op.key);
    if (!conditional && !combined && first->ttl_ms == 0) {
        tl_pack_decimal(args, first->operand);
        return;
    }

    tl_pack_array(args, conditional ? 6 : 3 + (size_t)combined);
    tl_pack_int(args, first->form);
    if (first->ttl_ms > 0)
        tl_pack_decimal(args, first->ttl_ms);
    else
        tl_pack_bool(args, false);
    tl_pack_decimal(args, conditional ? first->operand : sum_of(group));
    if (conditional) {
        tl_pack_decimal(args, first->allowed.lowest);
        tl_pack_decimal(args, first->allowed.highest);
        tl_pack_int(args, (int64_t)group->count);
    } else if (combined) {
        pack_amounts(args, group);
    }
}

static void refuse(tl_counter_write *write)
{
    if (write->op.value >= write->allowed.lowest && write->op.value <= write->allowed.highest)
        tl_op_fail_reply(&write->op, tl_text("increment or decrement would overflow"));
    else
        tl_op_fail(&write->op, TALLIS_CONFLICT, "counter '%.*s' is %" PRId64 ", %s",
                   TL_SHOW_NAME(write->op.key), write->op.value,
                   write->form == TL_COUNTER_SET_IF ? "which is not the value expected"
                                                    : "and the add would take it out of bounds");
}

static void decode_conditional(const tl_group *group, tl_unpack *result)
{
    tl_unpack_array(result);
    int64_t passed = tl_unpack_int(result);
    uint64_t value = (uint64_t)tl_unpack_int(result);
    TL_EACH (tl_counter_write, write, group) {
        if (passed > 0 && write->form == TL_COUNTER_ADD_IF)
            value += (uint64_t)write->operand;
        write->op.value = (int64_t)value;
        if (passed-- <= 0 && !result->failed)
            refuse(write);
    }
}

static void decode_each(const tl_group *group, tl_unpack *results)
{
    tl_unpack_array(results);
    TL_EACH (tl_counter_write, write, group) {
        tl_slice failure;
        if (tl_unpack_error(results, &failure))
            tl_op_fail_reply(&write->op, failure);
        else
            write->op.value = tl_unpack_int(results);
    }
}

static void decode(const tl_group *group, tl_unpack *result)
{
    tl_counter_write *first = (tl_counter_write *)group->first;
    if (tl_counter_fail_if_lost(group, result))
        return;
    if (first->form == TL_COUNTER_DELETE) {
        tl_unpack_array(result);
        first->op.value = tl_unpack_int(result);
    } else if (first->form != TL_COUNTER_ADD) {
        decode_conditional(group, result);
    } else if (group->count > 1 && tl_unpack_peek(result) == TL_PACK_ARRAY) {
        decode_each(group, result);
    } else {
        /* Each add gets the value that it would have got alone, in its turn. */
        uint64_t value = (uint64_t)tl_unpack_int(result) - (uint64_t)sum_of(group);
        TL_EACH (tl_counter_write, write, group) {
            value += (uint64_t)write->operand;
            write->op.value = (int64_t)value;
        }
    }
}

const tl_kind tl_counter_write_kind = {
    .size = sizeof(tl_counter_write),
    .feature = TL_FEATURE_COUNTER,
    .flags = TL_ONCE | TL_REPLICATED | TL_KEEPS_PERSISTENT | TL_TAKES_ONCE,
    .joins = joins,
    .script = &tl_script_counter_write,
    .encode = encode,
    .decode = decode,
    .notify = tl_notify_int,
};

/* A conditional write costs the server a read and some comparisons as well. */
enum {
    CONDITIONAL_WEIGHT = 4
};

/* Makes a plain add, and reads the options into *given. */
static tl_counter_write *new_write(tallis_client *client, const char *name, int64_t operand,
                                   const tallis_counter_options *options,
                                   tallis_counter_options *given, tallis_status *status,
                                   tallis_error *error)
{
    *given = (tallis_counter_options){0};
    *status = options ? tl_options_read(given, sizeof *given, options, error) : TALLIS_OK;
    if (*status == TALLIS_OK && given->ttl_ms != 0)
        *status = tl_duration_check(given->ttl_ms, "ttl_ms", error);
    tl_counter_write *write = *status == TALLIS_OK
                                  ? tl_op_new(client, &tl_counter_write_kind, name, status, error)
                                  : NULL;
    if (write) {
        write->form = TL_COUNTER_ADD;
        write->operand = operand;
        write->ttl_ms = given->ttl_ms;
    }
    return write;
}

/* If a bound less `delta` does not fit in 64 bits, either every value meets it or none does. */
tl_counter_range tl_counter_range_before(int64_t delta, const int64_t *min, const int64_t *max)
{
    tl_counter_range range = {INT64_MIN, INT64_MAX};
    bool impossible = false;
    if (min && __builtin_sub_overflow(*min, delta, &range.lowest)) {
        range.lowest = INT64_MIN;
        impossible = delta < 0;
    }
    if (max && __builtin_sub_overflow(*max, delta, &range.highest)) {
        range.highest = INT64_MAX;
        impossible = impossible || delta > 0;
    }
    return impossible ? (tl_counter_range){1, 0} : range;
}

tallis_status tl_counter_bounds_check(int64_t min, int64_t max, tallis_error *error)
{
    return min <= max ? TALLIS_OK
                      : tl_fail(error, TALLIS_INVALID,
                                "the min of %" PRId64 " is above the max of %" PRId64, min, max);
}

static tallis_status attach_once(tl_counter_write *write, const tallis_once *once,
                                 tallis_error *error)
{
    tallis_status status = tl_once_attach(&write->op, once, "counter", error);
    const int64_t arguments[] = {write->form, write->operand, write->ttl_ms, write->allowed.lowest,
                                 write->allowed.highest};
    for (size_t i = 0; i < TL_COUNT(arguments); i++)
        tl_once_cover_int(&write->op, arguments[i]);
    return status;
}

static tallis_status run_add(tallis_client *client, const char *name, int64_t delta,
                             const tallis_counter_options *options, tl_form form)
{
    tallis_counter_options given;
    tallis_status status;
    tl_counter_write *write = new_write(client, name, delta, options, &given, &status, form.error);
    if (!write || !options)
        return tl_perform(write, status, &form);
    if (given.has_min && given.has_max)
        status = tl_counter_bounds_check(given.min, given.max, form.error);
    if (given.has_min || given.has_max) {
        write->form = TL_COUNTER_ADD_IF;
        write->allowed = tl_counter_range_before(delta, given.has_min ? &given.min : NULL,
                                                 given.has_max ? &given.max : NULL);
        write->op.weight = CONDITIONAL_WEIGHT;
    }
    if (status == TALLIS_OK && given.once)
        status = attach_once(write, given.once, form.error);
    return tl_perform(write, status, &form);
}

/* `expected` is NULL for a set that replaces any value. */
static tallis_status run_set(tallis_client *client, const char *name, tl_counter_form how,
                             const int64_t *expected, int64_t value,
                             const tallis_counter_options *options, tl_form form)
{
    tallis_counter_options given;
    tallis_status status;
    tl_counter_write *write = new_write(client, name, value, options, &given, &status, form.error);
    if (!write)
        return status;
    write->form = how;
    write->allowed = expected ? (tl_counter_range){*expected, *expected}
                              : (tl_counter_range){INT64_MIN, INT64_MAX};
    write->op.weight = CONDITIONAL_WEIGHT;
    write->op.takes_no_once = how != TL_COUNTER_SET && !expected;
    if (given.once)
        status = attach_once(write, given.once, form.error);
    return tl_perform(write, status, &form);
}

static void give(tl_op *op, const tl_form *form)
{
    if (op->status == TALLIS_OK || op->status == TALLIS_CONFLICT)
        *(int64_t *)form->result = op->value;
}

tallis_status tallis_counter_add(tallis_client *client, const char *name, int64_t delta,
                                 int64_t *value, tallis_error *error)
{
    return tallis_counter_add_with(client, name, delta, NULL, value, error);
}

tallis_status tallis_counter_add_with(tallis_client *client, const char *name, int64_t delta,
                                      const tallis_counter_options *options, int64_t *value,
                                      tallis_error *error)
{
    return run_add(client, name, delta, options, tl_blocking_with(give, value, error));
}

tallis_status tallis_counter_add_async(tallis_client *client, const char *name, int64_t delta,
                                       const tallis_counter_options *options,
                                       tallis_int_fn *callback, void *context, tallis_error *error)
{
    return run_add(client, name, delta, options, tl_async(callback, context, error));
}

tallis_status tallis_counter_set(tallis_client *client, const char *name, int64_t value,
                                 const tallis_counter_options *options, int64_t *previous,
                                 tallis_error *error)
{
    return run_set(client, name, TL_COUNTER_SET, NULL, value, options,
                   tl_blocking_with(give, previous, error));
}

tallis_status tallis_counter_set_async(tallis_client *client, const char *name, int64_t value,
                                       const tallis_counter_options *options,
                                       tallis_int_fn *callback, void *context, tallis_error *error)
{
    return run_set(client, name, TL_COUNTER_SET, NULL, value, options,
                   tl_async(callback, context, error));
}

/* A reset is there to take the count, so unlike a set it must not let one that was evicted pass for
 * 0. */
tallis_status tallis_counter_reset(tallis_client *client, const char *name, int64_t *previous,
                                   tallis_error *error)
{
    return run_set(client, name, TL_COUNTER_SET_IF, NULL, 0, NULL,
                   tl_blocking_with(give, previous, error));
}

tallis_status tallis_counter_reset_async(tallis_client *client, const char *name,
                                         tallis_int_fn *callback, void *context,
                                         tallis_error *error)
{
    return run_set(client, name, TL_COUNTER_SET_IF, NULL, 0, NULL,
                   tl_async(callback, context, error));
}

tallis_status tallis_counter_compare_set(tallis_client *client, const char *name, int64_t expected,
                                         int64_t value, const tallis_counter_options *options,
                                         int64_t *previous, tallis_error *error)
{
    return run_set(client, name, TL_COUNTER_SET_IF, &expected, value, options,
                   tl_blocking_with(give, previous, error));
}

tallis_status tallis_counter_compare_set_async(tallis_client *client, const char *name,
                                               int64_t expected, int64_t value,
                                               const tallis_counter_options *options,
                                               tallis_int_fn *callback, void *context,
                                               tallis_error *error)
{
    return run_set(client, name, TL_COUNTER_SET_IF, &expected, value, options,
                   tl_async(callback, context, error));
}

tallis_status tallis_counter_delete(tallis_client *client, const char *name, bool *deleted,
                                    tallis_error *error)
{
    return run_set(client, name, TL_COUNTER_DELETE, NULL, 0, NULL,
                   tl_blocking_bool(deleted, error));
}

tallis_status tallis_counter_delete_async(tallis_client *client, const char *name,
                                          tallis_int_fn *callback, void *context,
                                          tallis_error *error)
{
    return run_set(client, name, TL_COUNTER_DELETE, NULL, 0, NULL,
                   tl_async(callback, context, error));
}
