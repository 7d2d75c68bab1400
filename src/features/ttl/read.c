/* Reading the time that one key has left, or many. */
#include <stdlib.h>

#include "engine/kinds.h"
#include "features/ttl/edits.h"
#include "scripts.h"

typedef struct read_op {
    tl_op op;
    int64_t ttl_ms;
    bool in_list; /* where a missing key is no failure */
} read_op;

static void decode(const tl_group *group, tl_unpack *result)
{
    read_op *read = (read_op *)group->first;
    read->ttl_ms = tl_unpack_int(result);
    if (read->ttl_ms == TALLIS_TTL_MISSING && !read->in_list)
        tl_op_fail(&read->op, TALLIS_NOT_FOUND, "there is no key '%.*s'",
                   TL_SHOW_NAME(read->op.key));
}

static void notify(tl_op *op, const tallis_error *error)
{
    ((tallis_int_fn *)op->callback)(op->context, error, ((read_op *)op)->ttl_ms);
}

static const tl_kind read_kind = {
    .size = sizeof(read_op),
    .script = &tl_script_ttl_read,
    .encode = tl_encode_key,
    .decode = decode,
    .notify = notify,
};

tallis_status tallis_ttl_get(tallis_client *client, const char *name, int64_t *ttl_ms,
                             tallis_error *error)
{
    tallis_status status;
    read_op *read = tl_op_new(client, &read_kind, name, &status, error);
    if (!read)
        return status;
    status = tl_call(&read->op, error);
    if (ttl_ms && (status == TALLIS_OK || read->ttl_ms == TALLIS_TTL_MISSING))
        *ttl_ms = read->ttl_ms;
    tl_op_free(&read->op);
    return status;
}

tallis_status tallis_ttl_get_async(tallis_client *client, const char *name, tallis_int_fn *callback,
                                   void *context, tallis_error *error)
{
    tallis_status status;
    read_op *read = tl_op_new(client, &read_kind, name, &status, error);
    return read ? tl_submit(&read->op, (tl_callback *)callback, context, error) : status;
}

/* A long list is read a slice at a time, so that other calls do not queue behind all of it. */
enum {
    READS_PER_STEP = 8192
};

/* Of its edits only the keys count. Its spare bytes are the results. */
typedef struct many_op {
    tl_ttl_edits edits;
    size_t answered;
} many_op;

static void step_many(tl_op *op, tl_op *children)
{
    many_op *many = (many_op *)op;
    int64_t *ttls_ms = tl_ttl_edits_spare(&many->edits);
    for (const tl_op *child = children; child; child = child->sibling) {
        if (tl_op_fail_as(op, child))
            return;
        ttls_ms[many->answered++] = ((const read_op *)child)->ttl_ms;
    }
    size_t end = TL_MIN(many->edits.count, many->answered + READS_PER_STEP);
    for (size_t i = many->answered; i < end; i++) {
        tallis_status status;
        read_op *read =
            tl_op_new_at(op->client, &read_kind, many->edits.items[i].key, 0, &status, NULL);
        if (!read) {
            tl_op_fail(op, status, "out of memory");
            return;
        }
        read->in_list = true;
        tl_op_spawn(op, &read->op);
    }
}

static void notify_many(tl_op *op, const tallis_error *error)
{
    const tl_ttl_edits *edits = (const tl_ttl_edits *)op;
    ((tallis_ttl_get_many_fn *)op->callback)(
        op->context, error, error ? NULL : tl_ttl_edits_spare(edits), error ? 0 : edits->count);
}

static const tl_kind many_kind = {
    .size = sizeof(many_op), .step = step_many, .notify = notify_many};

static tl_ttl_edits *new_many(tallis_client *client, const tallis_bytes *keys, size_t count,
                              tallis_status *status, tallis_error *error)
{
    *status = tl_ttl_list_check(keys, count, TALLIS_TTL_MANY_MAX, error);
    if (*status != TALLIS_OK)
        return NULL;
    tallis_ttl_change *bare = calloc(count + 1, sizeof *bare);
    if (!bare) {
        *status = tl_fail_memory(error);
        return NULL;
    }
    for (size_t i = 0; i < count; i++)
        bare[i] = (tallis_ttl_change){.action = TALLIS_TTL_CLEAR, .key = keys[i]};
    tl_ttl_edits *edits =
        tl_ttl_edits_new(client, &many_kind, bare, count, count * sizeof(int64_t), status, error);
    free(bare);
    return edits;
}

tallis_status tallis_ttl_get_many(tallis_client *client, const tallis_bytes *keys, size_t count,
                                  int64_t *ttls_ms, tallis_error *error)
{
    tallis_status status;
    tl_ttl_edits *many = new_many(client, keys, count, &status, error);
    if (!many)
        return status;
    status = tl_call(&many->op, error);
    if (ttls_ms && status == TALLIS_OK)
        memcpy(ttls_ms, tl_ttl_edits_spare(many), count * sizeof *ttls_ms);
    tl_op_free(&many->op);
    return status;
}

tallis_status tallis_ttl_get_many_async(tallis_client *client, const tallis_bytes *keys,
                                        size_t count, tallis_ttl_get_many_fn *callback,
                                        void *context, tallis_error *error)
{
    tallis_status status;
    tl_ttl_edits *many = new_many(client, keys, count, &status, error);
    return many ? tl_submit(&many->op, (tl_callback *)callback, context, error) : status;
}
