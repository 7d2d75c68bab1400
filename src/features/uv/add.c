#include "features/uv/add.h"

#include "base/arguments.h"
#include "engine/kinds.h"
#include "features/counter/watch.h"
#include "features/uv/update.h"
#include "runtime/call.h"
#include "runtime/keys.h"
#include "scripts.h"

enum {
    INLINE_CELLS = 16,
    COUNT_WEIGHT = 20,
    MERGE_WEIGHT = 200
};

/* A few ids are kept as cells, which combine with those of other ops. More make a whole update. */
typedef struct add_op {
    tl_op op;
    int64_t ttl_ms;
    size_t cell_count;
    tl_cell cells[INLINE_CELLS];
    tl_buffer update;
    tl_buffer scratch_key; /* empty unless the update merges */
} add_op;

void tl_uv_encode_key(const tl_group *group, tl_request *request)
{
    tl_counter_watch(request, group->first);
    tl_encode_key(group, request);
}

void tl_uv_decode(const tl_group *group, tl_unpack *result)
{
    bool is_bool = tl_unpack_peek(result) == TL_PACK_BOOL;
    bool is_lost = is_bool && tl_unpack_bool(result);
    int64_t value = is_bool ? 0 : tl_unpack_int(result);
    TL_EACH (tl_op, op, group) {
        op->value = value;
        if (is_lost)
            tl_op_fail(op, TALLIS_LOST,
                       "set '%.*s' is gone before its TTL ran out, and the server may have evicted "
                       "it: delete it to count again",
                       TL_SHOW_NAME(op->key));
    }
}

static bool add_joins(const tl_group *group, const tl_op *op)
{
    const add_op *first = (const add_op *)group->first;
    const add_op *add = (const add_op *)op;
    return first->update.size == 0 && add->update.size == 0 && first->ttl_ms == add->ttl_ms &&
           group->weight + op->weight <= TL_UPDATE_CELLS_MAX;
}

static void add_encode(const tl_group *group, tl_request *request)
{
    const add_op *first = (const add_op *)group->first;
    bool merges = first->scratch_key.size > 0;
    tl_counter_watch(request, &first->op);
    tl_request_key(request, first->op.key);
    if (merges)
        tl_request_key(request, tl_buffer_slice(&first->scratch_key));

    tl_pack_array(&request->args, 4);
    tl_pack_decimal(&request->args, first->ttl_ms);
    tl_pack_bool(&request->args, merges);
    if (first->update.size > 0) {
        tl_buffer_put(&request->args, tl_buffer_slice(&first->update));
        return;
    }
    size_t count = 0;
    TL_EACH (const add_op, add, group)
        count += add->cell_count;
    tl_update_start(&request->args, count);
    TL_EACH (const add_op, add, group) {
        for (size_t i = 0; i < add->cell_count; i++)
            tl_update_cell(&request->args, add->cells[i]);
    }
}

static void add_release(tl_op *op)
{
    add_op *add = (add_op *)op;
    tl_buffer_free(&add->update);
    tl_buffer_free(&add->scratch_key);
}

/* Adding twice does no harm, but a copy that came late could bring back a set that was deleted. */
static const tl_kind add_kind = {.size = sizeof(add_op),
                                 .feature = TL_FEATURE_UV,
                                 .flags = TL_ONCE | TL_FINAL,
                                 .joins = add_joins,
                                 .script = &tl_script_uv_add,
                                 .encode = add_encode,
                                 .decode = tl_uv_decode,
                                 .notify = tl_notify_done,
                                 .release = add_release};

tallis_status tl_uv_options_read(tallis_uv_options *out, const tallis_uv_options *given,
                                 tallis_error *error)
{
    tallis_status status = tl_options_read(out, sizeof *out, given, error);
    return status == TALLIS_OK ? tl_duration_check(out->ttl_ms, "ttl_ms", error) : status;
}

static tallis_status take_sketch(add_op *add, const tl_sketch *sketch, tallis_error *error)
{
    if (!sketch)
        return tl_fail(error, TALLIS_INVALID, "the sketch is NULL");
    bool merges = tl_update_pack(&add->update, sketch, true);
    if (merges)
        tl_key_beside(&add->scratch_key, tl_op_client(&add->op), "scratch", add->op.key);
    add->op.weight = merges ? MERGE_WEIGHT : 1 + sketch->used;
    add->op.payload = add->update.capacity;
    return add->update.failed || add->scratch_key.failed ? tl_fail_memory(error) : TALLIS_OK;
}

static tallis_status take_many(add_op *add, const tallis_bytes *ids, size_t count,
                               tallis_error *error)
{
    tl_sketch *sketch = NULL;
    tallis_status status = tallis_uv_sketch_new(&sketch, error);
    tl_time start = tl_now();
    if (status == TALLIS_OK)
        status = tallis_uv_sketch_add(sketch, ids, count, error);
    /* The timeout is for the server, and hashing a billion ids takes seconds. */
    add->op.deadline += tl_now() - start;
    if (status == TALLIS_OK)
        status = take_sketch(add, sketch, error);
    tallis_uv_sketch_free(sketch);
    return status;
}

static tallis_status take_ids(add_op *add, const tallis_bytes *ids, size_t count,
                              tallis_error *error)
{
    if (count > INLINE_CELLS || !ids)
        return take_many(add, ids, count, error);
    for (size_t i = 0; i < count; i++) {
        if (!ids[i].data && ids[i].size > 0)
            return tl_fail(error, TALLIS_INVALID, "the id at index %zu is NULL", i);
        add->cells[i] = tl_cell_of((tl_slice){ids[i].data, ids[i].size});
    }
    add->cell_count = count;
    add->op.weight = TL_MAX(count, 1U);
    return TALLIS_OK;
}

tl_op *tl_uv_add_op(tallis_client *client, tl_slice key, const tl_sketch *sketch, int64_t ttl_ms,
                    tallis_status *status, tallis_error *error)
{
    add_op *add = tl_op_new_at(client, &add_kind, key, 0, status, error);
    if (!add)
        return NULL;
    add->ttl_ms = ttl_ms;
    *status = take_sketch(add, sketch, error);
    if (*status == TALLIS_OK)
        return &add->op;
    tl_op_free(&add->op);
    return NULL;
}

static add_op *new_add(tallis_client *client, const char *name, const tallis_uv_options *given,
                       tallis_status *status, tallis_error *error)
{
    tallis_uv_options options;
    *status = tl_uv_options_read(&options, given, error);
    add_op *add = *status == TALLIS_OK ? tl_op_new(client, &add_kind, name, status, error) : NULL;
    if (add)
        add->ttl_ms = options.ttl_ms;
    return add;
}

static tallis_status run_ids_add(tallis_client *client, const char *name, const tallis_bytes *ids,
                                 size_t count, const tallis_uv_options *options, tl_form form)
{
    tallis_status status;
    add_op *add = new_add(client, name, options, &status, form.error);
    return add ? tl_perform(add, take_ids(add, ids, count, form.error), &form) : status;
}

static tallis_status run_sketch_add(tallis_client *client, const char *name,
                                    const tl_sketch *sketch, const tallis_uv_options *options,
                                    tl_form form)
{
    tallis_status status;
    add_op *add = new_add(client, name, options, &status, form.error);
    return add ? tl_perform(add, take_sketch(add, sketch, form.error), &form) : status;
}

tallis_status tallis_uv_add_many(tallis_client *client, const char *name, const tallis_bytes *ids,
                                 size_t count, const tallis_uv_options *options,
                                 tallis_error *error)
{
    return run_ids_add(client, name, ids, count, options, tl_blocking(error));
}

tallis_status tallis_uv_add_many_async(tallis_client *client, const char *name,
                                       const tallis_bytes *ids, size_t count,
                                       const tallis_uv_options *options, tallis_done_fn *callback,
                                       void *context, tallis_error *error)
{
    return run_ids_add(client, name, ids, count, options, tl_async(callback, context, error));
}

tallis_status tallis_uv_add(tallis_client *client, const char *name, const void *id, size_t size,
                            const tallis_uv_options *options, tallis_error *error)
{
    return tallis_uv_add_many(client, name, &(tallis_bytes){id, size}, 1, options, error);
}

tallis_status tallis_uv_add_async(tallis_client *client, const char *name, const void *id,
                                  size_t size, const tallis_uv_options *options,
                                  tallis_done_fn *callback, void *context, tallis_error *error)
{
    return tallis_uv_add_many_async(client, name, &(tallis_bytes){id, size}, 1, options, callback,
                                    context, error);
}

tallis_status tallis_uv_add_sketch(tallis_client *client, const char *name,
                                   const tallis_uv_sketch *sketch, const tallis_uv_options *options,
                                   tallis_error *error)
{
    return run_sketch_add(client, name, sketch, options, tl_blocking(error));
}

tallis_status tallis_uv_add_sketch_async(tallis_client *client, const char *name,
                                         const tallis_uv_sketch *sketch,
                                         const tallis_uv_options *options, tallis_done_fn *callback,
                                         void *context, tallis_error *error)
{
    return run_sketch_add(client, name, sketch, options, tl_async(callback, context, error));
}

static const tl_kind delete_kind = {.size = sizeof(tl_op),
                                    .feature = TL_FEATURE_UV,
                                    .flags = TL_ONCE,
                                    .script = &tl_script_uv_delete,
                                    .encode = tl_uv_encode_key,
                                    .decode = tl_uv_decode,
                                    .notify = tl_notify_int};

/* It counts the set, to see that it is one. */
static tallis_status run_delete(tallis_client *client, const char *name, tl_form form)
{
    tallis_status status;
    tl_op *op = tl_op_new(client, &delete_kind, name, &status, form.error);
    if (op)
        op->weight = COUNT_WEIGHT;
    return tl_perform(op, status, &form);
}

tallis_status tallis_uv_delete(tallis_client *client, const char *name, bool *deleted,
                               tallis_error *error)
{
    return run_delete(client, name, tl_blocking_bool(deleted, error));
}

tallis_status tallis_uv_delete_async(tallis_client *client, const char *name,
                                     tallis_int_fn *callback, void *context, tallis_error *error)
{
    return run_delete(client, name, tl_async(callback, context, error));
}
