/* Reads and writes that a stale token cannot make. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/arguments.h"
#include "engine/client.h"
#include "engine/keys.h"
#include "engine/kinds.h"
#include "features/lock/lease.h"
#include "scripts.h"

#define FENCE_MAX ((INT64_C(1) << 53) - 1)

enum {
    WEIGHT = 6
};

/* It is only ever waited for, so it borrows the lock and the new value. */
typedef struct fenced_op {
    tl_op op;
    int64_t fence;
    const tallis_lock *lock; /* NULL for a bare token */
    tl_slice next;           /* its data is NULL for a read */
    char *value;
    size_t size;
} fenced_op;

/* A lock in the key's slot is checked in the same step, which stops a holder whose key is gone even
 * before its successor has touched the value. */
static void encode(const tl_group *group, tl_request *request)
{
    const fenced_op *access = (const fenced_op *)group->first;
    const tl_op *op = &access->op;
    const tallis_lock *lock = access->lock;
    bool checks =
        lock && (!tl_client_is_cluster(op->client) || tl_slot_of(lock->key) == tl_slot_of(op->key));
    tl_request_key(request, op->key);
    tl_request_key_beside(request, op->client, "lock-guard", op->key);
    if (checks)
        tl_request_key(request, lock->key);

    tl_buffer *args = &request->args;
    tl_pack_array(args, access->next.data ? 3 : 2);
    tl_pack_decimal(args, access->fence);
    if (checks)
        tl_pack_bytes(args, tl_lock_owner_of(lock));
    else
        tl_pack_bool(args, false);
    if (access->next.data)
        tl_pack_bytes(args, access->next);
}

static void decode(const tl_group *group, tl_unpack *result)
{
    fenced_op *access = (fenced_op *)group->first;
    if (tl_unpack_peek(result) != TL_PACK_ARRAY) {
        if (!tl_unpack_bool(result) && !result->failed)
            tl_op_fail(&access->op, TALLIS_LOST,
                       "key '%.*s': the fencing token %" PRId64 " is stale",
                       TL_SHOW_NAME(access->op.key), access->fence);
    } else if (tl_unpack_array(result) > 0) {
        tl_slice value = tl_unpack_bytes(result);
        access->value = calloc(1, value.size + 1);
        access->size = value.size;
        if (access->value)
            memcpy(access->value, value.data, value.size);
        else
            tl_op_fail_memory(&access->op);
    }
}

static void release(tl_op *op)
{
    free(((fenced_op *)op)->value);
}

static const tl_kind fenced_kind = {
    .size = sizeof(fenced_op),
    .flags = TL_ONCE | TL_REPLICATED | TL_KEEPS_VOLATILE,
    .script = &tl_script_lock_fenced,
    .encode = encode,
    .decode = decode,
    .release = release,
};

static fenced_op *new_access(tallis_client *client, int64_t fence, const tallis_lock *lock,
                             const char *key, tallis_status *status, tallis_error *error)
{
    fenced_op *access = tl_op_new(client, &fenced_kind, key, status, error);
    if (access) {
        access->op.weight = WEIGHT;
        access->fence = fence;
        access->lock = lock;
    }
    return access;
}

/* The script cannot see a lock in another slot, so that takes a request of its own. */
static tallis_status check_holder(tallis_lock *lock, const char *key, tallis_error *error)
{
    tl_slice name;
    tallis_status status = tl_lease_check(lock, error);
    if (status == TALLIS_OK)
        status = tl_name_check(key, &name, error);
    if (status != TALLIS_OK)
        return status;
    if (lock->terms.permits != 1)
        return tl_fail(error, TALLIS_INVALID, "lock '%.*s' is not exclusive, so it fences nothing",
                       TL_SHOW_HANDLE(lock));

    tallis_client *client = lock->locks->client;
    if (!tl_client_is_cluster(client))
        return TALLIS_OK;
    tl_buffer whole = {0};
    tl_key_named(&whole, client, name);
    bool apart = whole.failed || tl_slot_of(tl_buffer_slice(&whole)) != tl_slot_of(lock->key);
    tl_buffer_free(&whole);
    status = apart ? tallis_lock_extend(lock, 0, error) : TALLIS_OK;
    if (status == TALLIS_OUTCOME_UNKNOWN)
        return tl_fail(error, TALLIS_UNAVAILABLE, "timed out checking that lock '%.*s' is held",
                       TL_SHOW_HANDLE(lock));
    return status;
}

tallis_status tallis_lock_read(tallis_lock *lock, const char *key, char **value, size_t *size,
                               tallis_error *error)
{
    if (!value)
        return tl_fail(error, TALLIS_INVALID, "the place for the value is NULL");
    *value = NULL;
    tallis_status status = check_holder(lock, key, error);
    fenced_op *access = status == TALLIS_OK ? new_access(lock->locks->client, lock->fence, lock,
                                                         key, &status, error)
                                            : NULL;
    if (!access)
        return status;
    status = tl_call(&access->op, error);
    if (status == TALLIS_OK) {
        *value = access->value;
        access->value = NULL;
        if (size)
            *size = access->size;
    }
    tl_op_free(&access->op);
    return status;
}

static tallis_status store(tallis_client *client, int64_t fence, const tallis_lock *lock,
                           const char *key, tl_slice value, tallis_error *error)
{
    if (value.size > TALLIS_LOCK_VALUE_MAX || (value.size > 0 && !value.data))
        return tl_fail(error, TALLIS_INVALID, "the value is NULL or over %d bytes",
                       TALLIS_LOCK_VALUE_MAX);
    tallis_status status;
    fenced_op *access = new_access(client, fence, lock, key, &status, error);
    if (!access)
        return status;
    access->next = value.data ? value : tl_text("");
    access->op.payload += value.size;
    return tl_call_done(&access->op, error);
}

tallis_status tallis_lock_write(tallis_lock *lock, const char *key, const void *value, size_t size,
                                tallis_error *error)
{
    tallis_status status = check_holder(lock, key, error);
    if (status != TALLIS_OK)
        return status;
    return store(lock->locks->client, lock->fence, lock, key, (tl_slice){value, size}, error);
}

tallis_status tallis_lock_write_fenced(tallis_client *client, int64_t fence, const char *key,
                                       const void *value, size_t size, tallis_error *error)
{
    if (fence <= 0 || fence > FENCE_MAX)
        return tl_fail(error, TALLIS_INVALID, "%" PRId64 " is not a fencing token", fence);
    return store(client, fence, NULL, key, (tl_slice){value, size}, error);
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

/* The release cannot undo the write, so its result is not the caller's. */
tallis_status tallis_lock_update(tallis_client *client, const char *name, int64_t wait_ms,
                                 const tallis_lock_options *options, const char *key,
                                 tallis_lock_update_fn *update, void *context, tallis_error *error)
{
    if (!update)
        return tl_fail(error, TALLIS_INVALID, "the update function is NULL");
    tallis_lock *lock = NULL;
    tallis_status status = tallis_lock_acquire(client, name, wait_ms, options, &lock, error);
    if (status == TALLIS_OK)
        status = update_held(lock, key, update, context, error);
    tallis_lock_release(lock, NULL);
    return status;
}
