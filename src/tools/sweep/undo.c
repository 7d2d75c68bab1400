/* Taking back a sweep's changes, from its undo file. */
#include <stdlib.h>

#include "base/arguments.h"
#include "engine/kinds.h"
#include "runtime/call.h"
#include "scripts.h"
#include "tools/sweep/sweep.h"

enum {
    STEP_KEYS = 1000,
    STEP_BYTES = 4 * 1024 * 1024,
    RESTORE_WEIGHT = 5
};

/* Restores one key. Its extra bytes are the saved value. */
typedef struct restore_op {
    tl_op op;
    size_t value_size;
    int64_t old_expiry_ms;
    int64_t new_expiry_ms;
} restore_op;

static void encode(const tl_group *group, tl_request *request)
{
    const restore_op *restore = (const restore_op *)group->first;
    tl_request_key(request, restore->op.key);
    tl_pack_array(&request->args, 3);
    tl_pack_bytes(&request->args, (tl_slice){tl_op_extra(&restore->op), restore->value_size});
    tl_pack_decimal(&request->args, restore->old_expiry_ms);
    tl_pack_decimal(&request->args, restore->new_expiry_ms);
}

static const tl_kind restore_kind = {
    .size = sizeof(restore_op),
    .feature = TL_FEATURE_TTL,
    .flags = TL_ONCE | TL_REPLICATED,
    .script = &tl_script_sweep_undo,
    .encode = encode,
    .decode = tl_decode_int,
};

/* Runs many restores together. They are made beforehand, since the driver must not read files. */
typedef struct step_op {
    tl_op op;
    tallis_undo_totals *totals;
    size_t count;
    tl_op *restores[STEP_KEYS];
} step_op;

static void run_restores(tl_op *op, tl_op *children)
{
    step_op *step = (step_op *)op;
    for (size_t i = 0; i < step->count; i++)
        tl_op_adopt(op, step->restores[i]);
    step->count = 0;
    for (const tl_op *child = children; child; child = child->sibling) {
        step->totals->restored += child->status == TALLIS_OK && child->value == 1;
        step->totals->skipped += child->status == TALLIS_OK && child->value == 0;
    }
    tl_op_fail_as_any(op, children);
}

static void release_restores(tl_op *op)
{
    step_op *step = (step_op *)op;
    for (size_t i = 0; i < step->count; i++)
        tl_op_free(step->restores[i]);
}

static const tl_kind step_kind = {.size = sizeof(step_op),
                                  .feature = TL_FEATURE_TTL,
                                  .step = run_restores,
                                  .release = release_restores};

static tallis_status add_restore(step_op *step, const tl_undo_record *record, tallis_error *error)
{
    tallis_status status;
    restore_op *restore = tl_op_new_at(tl_op_client(&step->op), &restore_kind, record->key,
                                       record->value.size, &status, error);
    if (!restore)
        return status;
    memcpy(tl_op_extra(&restore->op), record->value.data, record->value.size);
    restore->op.weight = RESTORE_WEIGHT;
    restore->op.payload = restore->value_size = record->value.size;
    restore->old_expiry_ms = record->old_expiry_ms;
    restore->new_expiry_ms = record->new_expiry_ms;
    step->restores[step->count++] = &restore->op;
    return TALLIS_OK;
}

/* Restores the next keys of the file, and says in *more whether any may be left. */
static tallis_status take_step(tallis_client *client, tl_undo_reader *reader,
                               tallis_undo_totals *totals, bool *more, tallis_error *error)
{
    tallis_status status = TALLIS_OK;
    step_op *step = tl_op_new_at(client, &step_kind, tl_text(""), 0, &status, error);
    if (!step)
        return status;
    step->totals = totals;
    tl_undo_record record;
    for (size_t bytes = 0; status == TALLIS_OK && step->count < STEP_KEYS && bytes < STEP_BYTES &&
                           (*more = tl_undo_previous(reader, &record));
         bytes += record.value.size)
        status = add_restore(step, &record, error);
    if (status == TALLIS_OK)
        status = tl_call(&step->op, error);
    tl_op_free(&step->op);
    return status;
}

typedef struct undo_work {
    tl_work work;
    char path[TL_UNDO_PATH_SIZE];
    tallis_undo_totals totals;
} undo_work;

static tallis_status run(tl_work *work, tallis_error *error)
{
    undo_work *undo = (undo_work *)work;
    tallis_client *client = work->handle.client;
    tl_undo_reader reader;
    tallis_status status = tl_undo_open(&reader, undo->path, client, error);
    undo->totals.cut_short =
        status == TALLIS_OK && reader.intact_end < reader.size && !reader.damaged;
    for (bool more = true; more && status == TALLIS_OK && !tl_work_is_stopping(work);)
        status = take_step(client, &reader, &undo->totals, &more, error);
    tallis_status closed = tl_undo_close(&reader, status == TALLIS_OK ? error : NULL);
    return status == TALLIS_OK ? closed : status;
}

static void complete(tl_work *work, const tallis_error *error)
{
    ((tallis_undo_fn *)work->callback)(work->context, error, &((undo_work *)work)->totals);
}

static void give(tl_work *work, tallis_status status, void *totals)
{
    (void)status;
    *(tallis_undo_totals *)totals = ((undo_work *)work)->totals;
}

static const tl_work_type undo_type = {.handle = TL_WORK_HANDLE(TL_WITH_COMPLETIONS),
                                       .size = sizeof(undo_work),
                                       .run = run,
                                       .complete = complete,
                                       .give = give};

static tallis_status perform(tallis_client *client, const char *path, tl_form form)
{
    tallis_status status;
    undo_work *undo = tl_work_new(client, &undo_type, &status, form.error);
    if (undo) {
        undo->totals.size = sizeof undo->totals;
        status = path ? tl_undo_path(undo->path, path, form.error)
                      : tl_fail(form.error, TALLIS_INVALID, "the undo file's path is NULL");
    }
    return tl_work_perform(undo, status, &form);
}

tallis_status tallis_sweep_undo(tallis_client *client, const char *path, tallis_undo_totals *totals,
                                tallis_error *error)
{
    tallis_undo_totals done = {0};
    tallis_status status = tl_sized_check(totals, error);
    if (status == TALLIS_OK)
        status = perform(client, path, tl_blocking_with(NULL, &done, error));
    if (totals)
        tl_sized_write(totals, &done, sizeof done);
    return status;
}

tallis_status tallis_sweep_undo_async(tallis_client *client, const char *path,
                                      tallis_undo_fn *callback, void *context, tallis_error *error)
{
    return perform(client, path, tl_async(callback, context, error));
}
