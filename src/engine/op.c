#include "engine/op.h"

#include <stdlib.h>

#include "engine/refusal.h"
#include "engine/state.h"

static const tl_slice nothing = {"", 0};

tl_op *tl_op_make(tl_engine *engine, const tl_kind *kind, tl_slice prefix, tl_slice stem,
                  tl_slice name, size_t extra)
{
    size_t key_size = prefix.size + stem.size + name.size;
    tl_op *op = malloc(kind->size + extra + key_size + 1);
    if (!op)
        return NULL;
    char *key = (char *)op + kind->size + extra;
    char *end = tl_slice_write(tl_slice_write(tl_slice_write(key, prefix), stem), name);
    *end = '\0';

    memset(op, 0, kind->size);
    op->kind = kind;
    op->feature = kind->feature;
    op->engine = engine;
    op->key = (tl_slice){key, key_size};
    op->hash = tl_slice_hash(op->key);
    op->deadline = tl_now() + engine->settings->timeout;
    op->weight = 1;
    op->payload = key_size + extra;
    return op;
}

/* The parent's next step is put off, since a child finishes in the middle of the engine's work. */
static void child_finished(tl_op *child)
{
    tl_op *parent = child->parent;
    if (--parent->unfinished == 0)
        tl_queue_push(&parent->engine->ready, parent);
}

void tl_op_adopt(tl_op *parent, tl_op *child)
{
    child->deadline = parent->deadline;
    child->goes_first = parent->goes_first;
    child->fails_fast = parent->fails_fast;
    child->parent = parent;
    child->finish = child_finished;
    child->sibling = parent->children;
    parent->children = child;
    parent->unfinished++;
}

static tl_op *spawn(tl_op *parent, const tl_kind *kind, tl_slice prefix, tl_slice name)
{
    tl_op *child = tl_op_make(parent->engine, kind, prefix, nothing, name, 0);
    if (child)
        tl_op_adopt(parent, child);
    else
        tl_op_fail_memory(parent);
    return child;
}

void *tl_op_spawn(tl_op *parent, const tl_kind *kind, tl_slice key)
{
    return spawn(parent, kind, nothing, key);
}

void *tl_op_spawn_next(tl_op *parent, tl_key_list *list, const tl_kind *kind, size_t page_size)
{
    if (list->spawned == list->count || parent->unfinished == page_size)
        return NULL;
    tl_unpack rest = {.rest = {list->packed.data + list->offset, list->packed.size - list->offset}};
    tl_slice key = tl_unpack_bytes(&rest);
    tl_slice prefix = list->lacks_prefix ? tl_settings_prefix(parent->engine->settings) : nothing;
    tl_op *child = spawn(parent, kind, prefix, key);
    list->offset = list->packed.size - rest.rest.size;
    list->spawned = child ? list->spawned + 1 : list->count;
    return child;
}

tl_slice tl_op_name(const tl_op *op)
{
    tl_slice name = op->key;
    tl_slice_skip(&name, op->engine->settings->prefix);
    return name;
}

void tl_op_free(tl_op *op)
{
    if (!op)
        return;
    if (op->kind->release)
        op->kind->release(op);
    if (op->message)
        free(op->message);
    if (op->once)
        free(op->once);
    free(op);
}

void tl_op_fail(tl_op *op, tallis_status status, const char *format, ...)
{
    if (op->status != TALLIS_OK)
        return;
    tallis_error error;
    va_list arguments;
    va_start(arguments, format);
    tl_error_vset(&error, status, format, arguments);
    va_end(arguments);
    op->status = status;
    free(op->message);
    op->message = strdup(error.message);
}

void tl_op_fail_memory(tl_op *op)
{
    tl_op_fail(op, TALLIS_NO_RESOURCES, "out of memory");
}

static const char *message_of(const tl_op *op)
{
    return op->message ? op->message : tallis_status_name(op->status);
}

bool tl_op_fail_as(tl_op *op, const tl_op *cause)
{
    if (cause->status != TALLIS_OK)
        tl_op_fail(op, cause->status, "%s", message_of(cause));
    return cause->status != TALLIS_OK;
}

bool tl_op_fail_as_any(tl_op *op, const tl_op *children)
{
    for (const tl_op *child = children; child; child = child->sibling)
        tl_op_fail_as(op, child);
    return op->status != TALLIS_OK;
}

void tl_op_fail_reply(tl_op *op, tl_slice text)
{
    tl_slice plain = tl_refusal_text(text);
    tl_op_fail(op, tl_refusal_status(text), "key '%.*s': %.*s", TL_SHOW_NAME(op->key),
               TL_SHOW(plain));
}

tallis_status tl_op_result(const tl_op *op, tallis_error *error)
{
    return op->status == TALLIS_OK ? TALLIS_OK : tl_fail(error, op->status, "%s", message_of(op));
}
