#include "engine/op.h"

#include <stdlib.h>

#include "base/arguments.h"
#include "engine/refusal.h"
#include "engine/state.h"

static const tl_slice nothing = {"", 0};

static char *put(char *at, tl_slice part)
{
    return part.size > 0 ? mempcpy(at, part.data, part.size) : at;
}

static tl_slice prefix_of(const tallis_client *client)
{
    return (tl_slice){client->settings.prefix, client->settings.prefix_size};
}

static tl_op *allocate(tallis_client *client, const tl_kind *kind, tl_slice prefix, tl_slice stem,
                       tl_slice name, size_t extra)
{
    size_t key_size = prefix.size + stem.size + name.size;
    tl_op *op = malloc(kind->size + extra + key_size + 1);
    if (!op)
        return NULL;
    char *key = (char *)op + kind->size + extra;
    char *end = put(put(put(key, prefix), stem), name);
    *end = '\0';

    memset(op, 0, kind->size);
    op->kind = kind;
    op->client = client;
    op->key = (tl_slice){key, key_size};
    op->hash = tl_slice_hash(op->key);
    op->deadline = tl_now() + client->settings.timeout;
    op->weight = 1;
    op->payload = key_size + extra;
    return op;
}

void *tl_op_new(tallis_client *client, const tl_kind *kind, const char *name, tallis_status *status,
                tallis_error *error)
{
    return tl_op_new_with(client, kind, "", name, 0, status, error);
}

void *tl_op_new_with(tallis_client *client, const tl_kind *kind, const char *stem, const char *name,
                     size_t extra, tallis_status *status, tallis_error *error)
{
    tl_slice checked;
    *status = tl_client_check(client, error);
    if (*status == TALLIS_OK)
        *status = tl_name_check(name, &checked, error);
    if (*status != TALLIS_OK)
        return NULL;
    tl_op *op = allocate(client, kind, prefix_of(client), tl_text(stem), checked, extra);
    if (!op)
        *status = tl_fail_memory(error);
    return op;
}

void *tl_op_new_at(tallis_client *client, const tl_kind *kind, tl_slice key, size_t extra,
                   tallis_status *status, tallis_error *error)
{
    *status = tl_client_check(client, error);
    if (*status != TALLIS_OK)
        return NULL;
    tl_op *op = allocate(client, kind, nothing, nothing, key, extra);
    if (!op)
        *status = tl_fail_memory(error);
    return op;
}

static tl_op *spawn(tl_op *parent, const tl_kind *kind, tl_slice prefix, tl_slice name)
{
    tl_op *child = allocate(parent->client, kind, prefix, nothing, name, 0);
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

void *tl_op_spawn_named(tl_op *parent, const tl_kind *kind, tl_slice name)
{
    return spawn(parent, kind, prefix_of(parent->client), name);
}

tl_slice tl_op_name(const tl_op *op)
{
    tl_slice name = op->key;
    tl_slice_skip(&name, op->client->settings.prefix);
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
