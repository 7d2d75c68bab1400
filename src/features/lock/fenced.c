/* Reads and writes that a stale fencing token cannot make. lock_fenced.lua makes them. */
#include "features/lock/lock.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/arguments.h"
#include "base/thread.h"
#include "engine/expiring.h"
#include "engine/kinds.h"
#include "runtime/keys.h"
#include "runtime/many.h"
#include "scripts.h"

#define TOKEN_MAX ((INT64_C(1) << 53) - 1)

enum {
    WEIGHT = 6
};

/* A user's read or write. It has no lock if its caller was handed only the token. Its callback is a
 * tallis_lock_read_fn, or for a write a tallis_done_fn. */
typedef struct fenced_call {
    tl_lock_op base;
    int64_t token;
    tl_key_list more_keys; /* after the op's own */
    size_t count;          /* of `values`; 0 for a read */
    tl_slice *values;      /* in the op's extra bytes */
    char *found;           /* which the op owns */
    size_t found_size;
} fenced_call;

/* The child that goes to the values' keys. */
typedef struct fenced_request {
    tl_op op;
    fenced_call *call;
    bool may_evict;
} fenced_request;

static bool shares_slot(const tl_op *op, tl_slice key)
{
    return !tl_client_is_cluster(tl_op_client(op)) || tl_slot_of(key) == tl_slot_of(op->key);
}

/* Whether the script can check the locks as well, which needs them in the slot of the values. It
 * then refuses a holder that has lost its lock, even if the next holder has not yet touched the
 * values. */
static bool sees_locks(const fenced_call *call)
{
    tallis_lock *lock = call->base.lock;
    for (size_t i = 0; lock && i < tl_lock_count(lock); i++) {
        if (!shares_slot(&call->base.op, tl_lock_at(lock, i)->key))
            return false;
    }
    return lock != NULL;
}

static void declare_value(tl_request *request, const tl_op *op, tl_slice key)
{
    tl_request_key(request, key);
    tl_request_key_beside(request, tl_op_client(op), "lock-guard", key);
}

static void encode(const tl_group *group, tl_request *request)
{
    fenced_request *asked = (fenced_request *)group->first;
    const tl_op *op = &asked->op;
    const fenced_call *call = asked->call;
    tl_buffer *args = &request->args;
    asked->may_evict = tl_request_may_evict(request);
    declare_value(request, op, op->key);
    tl_unpack more_keys = {.rest = tl_buffer_slice(&call->more_keys.packed)};
    for (size_t i = 0; i < call->more_keys.count; i++)
        declare_value(request, op, tl_unpack_bytes(&more_keys));
    tl_pack_array(args, call->count > 0 ? 4 : 3);
    tl_pack_decimal(args, call->token);

    size_t locks = sees_locks(call) ? tl_lock_count(call->base.lock) : 0;
    tl_pack_array(args, locks);
    for (size_t i = 0; i < locks; i++) {
        const tallis_lock *lock = tl_lock_at(call->base.lock, i);
        tl_pack_bytes(args, tl_lock_id_of(lock));
        tl_request_key(request, lock->key);
        if (asked->may_evict)
            tl_lock_declare_state(request, tl_op_client(op), lock->key);
    }

    tl_pack_bool(args, asked->may_evict);
    if (asked->may_evict)
        tl_schedule_declare(request, op);
    if (call->count > 0)
        tl_pack_array(args, call->count);
    for (size_t i = 0; i < call->count; i++)
        tl_pack_bytes(args, call->values[i]);
}

static void decode(const tl_group *group, tl_unpack *result)
{
    fenced_request *asked = (fenced_request *)group->first;
    tl_op *op = &asked->op;
    fenced_call *call = asked->call;
    if (asked->may_evict)
        tl_clean_up_soon(op);
    if (tl_unpack_peek(result) != TL_PACK_ARRAY) {
        if (!tl_unpack_bool(result) && !result->failed)
            tl_op_fail(op, TALLIS_LOST, "key '%.*s': the fencing token %" PRId64 " is stale",
                       TL_SHOW_NAME(op->key), call->token);
    } else if (tl_unpack_array(result) > 0) {
        tl_slice value = tl_unpack_bytes(result);
        call->found = tl_slice_copy(value);
        call->found_size = value.size;
        if (!call->found)
            tl_op_fail_memory(op);
    }
}

static const tl_kind request_kind = {
    .size = sizeof(fenced_request),
    .feature = TL_FEATURE_LOCK,
    .flags = TL_ONCE | TL_REPLICATED | TL_KEEPS_PERSISTENT | TL_FINAL,
    .script = &tl_script_lock_fenced,
    .encode = encode,
    .decode = decode,
};

static void spawn_request(fenced_call *call)
{
    tl_op *op = &call->base.op;
    fenced_request *child = tl_op_spawn(op, &request_kind, op->key);
    if (!child)
        return;
    child->call = call;
    child->op.other_keys = op->other_keys;
    child->op.weight = WEIGHT * (1 + call->more_keys.count);
    for (size_t i = 0; i < call->count; i++)
        child->op.payload += call->values[i].size;
}

/* The script cannot see a lock in another slot. So first check that the lease is still ours, by
 * renewing it for 0 ms. */
static void begin(fenced_call *call)
{
    if (!tl_op_check_slots(&call->base.op, call->base.op.key))
        return;
    if (call->base.lock && !sees_locks(call))
        tl_lease_spawn_renewals(&call->base, 0);
    else
        spawn_request(call);
}

static void finish_lease_check(fenced_call *call, const tl_op *renewals)
{
    for (const tl_op *renewal = renewals; renewal; renewal = renewal->sibling) {
        if (renewal->status == TALLIS_OUTCOME_UNKNOWN)
            tl_op_fail(&call->base.op, TALLIS_UNAVAILABLE,
                       "timed out checking that lock '%.*s' is held",
                       TL_SHOW_LOCK(call->base.lock));
    }
    if (tl_lease_end_renewals(&call->base, renewals))
        spawn_request(call);
}

static void step(tl_op *op, tl_op *children)
{
    if (!children)
        begin((fenced_call *)op);
    else if (children->kind == &request_kind)
        tl_op_fail_as(op, children);
    else
        finish_lease_check((fenced_call *)op, children);
}

static void notify(tl_op *op, const tallis_error *error)
{
    const fenced_call *call = (const fenced_call *)op;
    if (call->count > 0)
        tl_notify_done(op, error);
    else
        ((tallis_lock_read_fn *)op->callback)(op->context, error, error ? NULL : call->found,
                                              error ? 0 : call->found_size);
}

static void give(tl_op *op, const tl_form *form)
{
    fenced_call *call = (fenced_call *)op;
    if (op->status != TALLIS_OK)
        return;
    *(char **)form->result = call->found;
    call->found = NULL;
    if (form->size)
        *form->size = call->found_size;
}

static void release(tl_op *op)
{
    fenced_call *call = (fenced_call *)op;
    free(call->found);
    tl_buffer_free(&call->more_keys.packed);
    tl_lock_op_unref(op);
}

static const tl_kind call_kind = {.size = sizeof(fenced_call),
                                  .feature = TL_FEATURE_LOCK,
                                  .step = step,
                                  .notify = notify,
                                  .release = release};

/* What the user gave. A read has one key and no values. */
typedef struct arguments {
    const char *const *keys;
    const tallis_bytes *values;
    size_t count;
    bool copies_values; /* a blocked caller's outlast the op */
} arguments;

/* Gives the size of all the values. */
static tallis_status check_arguments(int64_t token, const arguments *given, size_t *size,
                                     tallis_error *error)
{
    if (token <= 0 || token > TOKEN_MAX)
        return tl_fail(error, TALLIS_INVALID, "%" PRId64 " is not a fencing token", token);
    if (!given->keys || given->count == 0 || given->count > TALLIS_LOCK_NAMES_MAX)
        return tl_fail(error, TALLIS_INVALID, "a fenced write has from 1 to %d keys and values",
                       TALLIS_LOCK_NAMES_MAX);
    for (size_t i = 0; given->values && i < given->count; i++) {
        tallis_bytes value = given->values[i];
        if (value.size > TALLIS_LOCK_VALUE_MAX - *size || (value.size > 0 && !value.data))
            return tl_fail(error, TALLIS_INVALID, "a value is NULL, or they are over %d bytes",
                           TALLIS_LOCK_VALUE_MAX);
        *size += value.size;
    }
    return TALLIS_OK;
}

static tallis_status add_more_keys(fenced_call *call, const arguments *given, tallis_error *error)
{
    tl_slice prefix = tl_settings_prefix(tl_client_settings(tl_op_client(&call->base.op)));
    for (size_t i = 1; i < given->count; i++) {
        tl_slice name;
        tallis_status status = tl_name_check(given->keys[i], &name, error);
        if (status != TALLIS_OK)
            return status;
        tl_key_list_add_named(&call->more_keys, prefix, name);
        call->base.op.other_keys = &call->more_keys;
    }
    return call->more_keys.packed.failed ? tl_fail_memory(error) : TALLIS_OK;
}

static void keep_values(fenced_call *call, const arguments *given)
{
    call->values = tl_op_extra(&call->base.op);
    char *copy = (char *)(call->values + call->count);
    for (size_t i = 0; i < call->count; i++) {
        tallis_bytes value = given->values[i];
        call->values[i] = value.size > 0 ? (tl_slice){value.data, value.size} : tl_text("");
        if (given->copies_values && value.size > 0) {
            call->values[i].data = memcpy(copy, value.data, value.size);
            copy += value.size;
        }
    }
}

static fenced_call *new_call(tallis_client *client, int64_t token, const arguments *given,
                             tallis_status *status, tallis_error *error)
{
    size_t size = 0;
    *status = check_arguments(token, given, &size, error);
    if (*status != TALLIS_OK)
        return NULL;
    size_t count = given->values ? given->count : 0;
    size_t extra = count * sizeof(tl_slice) + (given->copies_values ? size : 0);
    fenced_call *call =
        tl_op_new_with(client, &call_kind, "", given->keys[0], extra, status, error);
    if (!call)
        return NULL;
    call->token = token;
    call->count = count;
    keep_values(call, given);
    *status = add_more_keys(call, given, error);
    if (*status == TALLIS_OK)
        return call;
    tl_op_free(&call->base.op);
    return NULL;
}

/* When an owner takes its lock again together with more names, that raises the tokens of the
 * members. Its outer handles must follow, or what the inner one wrote would make them stale. */
static int64_t current_token(tallis_lock *lock)
{
    if (!lock->terms.owner)
        return lock->grant.token;
    int64_t least = TOKEN_MAX;
    tl_client_lock(tl_lock_client(lock));
    for (size_t i = 0; i < tl_lock_count(lock); i++)
        least = TL_MIN(least, tl_lock_at(lock, i)->grant.token);
    tl_client_unlock(tl_lock_client(lock));
    return least;
}

static tallis_status run_holders_call(tallis_lock *lock, const arguments *given, tl_form form)
{
    tallis_status status = tl_lock_ref_if_held(lock, form.error);
    if (status != TALLIS_OK)
        return status;
    fenced_call *call = NULL;
    if (lock->terms.permits == 1)
        call = new_call(tl_lock_client(lock), current_token(lock), given, &status, form.error);
    else
        status = tl_fail(form.error, TALLIS_INVALID,
                         "lock '%.*s' is not exclusive, so it fences nothing", TL_SHOW_LOCK(lock));
    if (call)
        call->base.lock = lock;
    else
        tl_handle_lock_and_release(lock);
    return tl_perform(call, status, &form);
}

tallis_status tallis_lock_read(tallis_lock *lock, const char *key, char **value, size_t *size,
                               tallis_error *error)
{
    if (!value)
        return tl_fail(error, TALLIS_INVALID, "the pointer for the value is NULL");
    *value = NULL;
    return run_holders_call(lock, &(arguments){.keys = &key, .count = 1},
                            tl_blocking_list(give, value, size, error));
}

tallis_status tallis_lock_read_async(tallis_lock *lock, const char *key,
                                     tallis_lock_read_fn *callback, void *context,
                                     tallis_error *error)
{
    return run_holders_call(lock, &(arguments){.keys = &key, .count = 1},
                            tl_async(callback, context, error));
}

/* A write whose values are NULL would pass for a read, so it is refused as having no keys. */
static arguments to_write(const char *const *keys, const tallis_bytes *values, size_t count,
                          bool copies_values)
{
    return (arguments){keys, values, values ? count : 0, copies_values};
}

tallis_status tallis_lock_write_many(tallis_lock *lock, const char *const *keys,
                                     const tallis_bytes *values, size_t count, tallis_error *error)
{
    arguments given = to_write(keys, values, count, false);
    return run_holders_call(lock, &given, tl_blocking(error));
}

tallis_status tallis_lock_write_many_async(tallis_lock *lock, const char *const *keys,
                                           const tallis_bytes *values, size_t count,
                                           tallis_done_fn *callback, void *context,
                                           tallis_error *error)
{
    arguments given = to_write(keys, values, count, true);
    return run_holders_call(lock, &given, tl_async(callback, context, error));
}

static tallis_status run_call(tallis_client *client, int64_t token, const arguments *given,
                              tl_form form)
{
    tallis_status status;
    fenced_call *call = new_call(client, token, given, &status, form.error);
    return tl_perform(call, status, &form);
}

tallis_status tallis_lock_write_fenced_many(tallis_client *client, int64_t fence,
                                            const char *const *keys, const tallis_bytes *values,
                                            size_t count, tallis_error *error)
{
    arguments given = to_write(keys, values, count, false);
    return run_call(client, fence, &given, tl_blocking(error));
}

tallis_status tallis_lock_write_fenced_many_async(tallis_client *client, int64_t fence,
                                                  const char *const *keys,
                                                  const tallis_bytes *values, size_t count,
                                                  tallis_done_fn *callback, void *context,
                                                  tallis_error *error)
{
    arguments given = to_write(keys, values, count, true);
    return run_call(client, fence, &given, tl_async(callback, context, error));
}

tallis_status tallis_lock_write(tallis_lock *lock, const char *key, const void *value, size_t size,
                                tallis_error *error)
{
    return tallis_lock_write_many(lock, &key, &(tallis_bytes){value, size}, 1, error);
}

tallis_status tallis_lock_write_async(tallis_lock *lock, const char *key, const void *value,
                                      size_t size, tallis_done_fn *callback, void *context,
                                      tallis_error *error)
{
    return tallis_lock_write_many_async(lock, &key, &(tallis_bytes){value, size}, 1, callback,
                                        context, error);
}

tallis_status tallis_lock_write_fenced(tallis_client *client, int64_t fence, const char *key,
                                       const void *value, size_t size, tallis_error *error)
{
    return tallis_lock_write_fenced_many(client, fence, &key, &(tallis_bytes){value, size}, 1,
                                         error);
}

tallis_status tallis_lock_write_fenced_async(tallis_client *client, int64_t fence, const char *key,
                                             const void *value, size_t size,
                                             tallis_done_fn *callback, void *context,
                                             tallis_error *error)
{
    return tallis_lock_write_fenced_many_async(client, fence, &key, &(tallis_bytes){value, size}, 1,
                                               callback, context, error);
}

static tallis_status update_held(tallis_lock *lock, const char *key, tallis_lock_update_fn *update,
                                 void *context, tallis_error *error)
{
    char *value = NULL;
    size_t size = 0;
    tallis_bytes next = {0};
    tallis_status status = tallis_lock_read(lock, key, &value, &size, error);
    if (status == TALLIS_OK && update(context, (tallis_bytes){value, size}, &next))
        status = tallis_lock_write(lock, key, next.data, next.size, error);
    free(value);
    return status;
}

/* A failure to release does not undo the write, so it is not reported to the caller. */
tallis_status tallis_lock_update(tallis_client *client, const char *name, int64_t wait_ms,
                                 const tallis_lock_options *options, const char *key,
                                 tallis_lock_update_fn *update, void *context, tallis_error *error)
{
    TL_DEFER_CANCELLATION();
    if (!update)
        return tl_fail(error, TALLIS_INVALID, "the update function is NULL");
    tallis_lock *lock = NULL;
    tallis_status status = tallis_lock_acquire(client, name, wait_ms, options, &lock, error);
    if (status == TALLIS_OK)
        status = update_held(lock, key, update, context, error);
    if (status == TALLIS_OK && lock->as_set && lock->as_set->job.period_ms)
        lock->as_set->job.needs_record = true;
    tallis_lock_release(lock, NULL);
    return status;
}
