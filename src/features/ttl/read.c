/* Reading the time that one key has left, or many. */
#include <tallis/ttl.h>

#include "engine/kinds.h"
#include "runtime/call.h"
#include "runtime/many.h"
#include "scripts.h"

static void decode(const tl_group *group, tl_unpack *result)
{
    tl_op *read = group->first;
    tl_decode_int(group, result);
    if (read->value == TALLIS_TTL_MISSING)
        tl_op_fail(read, TALLIS_NOT_FOUND, "there is no key '%.*s'", TL_SHOW_NAME(read->key));
}

static const tl_kind read_kind = {
    .size = sizeof(tl_op),
    .feature = TL_FEATURE_TTL,
    .script = &tl_script_ttl_read,
    .encode = tl_encode_key,
    .decode = decode,
    .notify = tl_notify_int,
};

/* In a list a missing key is no failure. */
static const tl_kind listed_kind = {
    .size = sizeof(tl_op),
    .feature = TL_FEATURE_TTL,
    .flags = TL_FINAL,
    .script = &tl_script_ttl_read,
    .encode = tl_encode_key,
    .decode = tl_decode_int,
};

static void give(tl_op *op, const tl_form *form)
{
    if (op->status == TALLIS_OK || op->value == TALLIS_TTL_MISSING)
        *(int64_t *)form->result = op->value;
}

tallis_status tallis_ttl_get(tallis_client *client, const char *name, int64_t *ttl_ms,
                             tallis_error *error)
{
    return tl_perform_named(client, &read_kind, name, tl_blocking_with(give, ttl_ms, error));
}

tallis_status tallis_ttl_get_async(tallis_client *client, const char *name, tallis_int_fn *callback,
                                   void *context, tallis_error *error)
{
    return tl_perform_named(client, &read_kind, name, tl_async(callback, context, error));
}

static tl_slice key_at(const void *keys, size_t index)
{
    tallis_bytes key = ((const tallis_bytes *)keys)[index];
    return (tl_slice){key.data, key.size};
}

tallis_status tallis_ttl_get_many(tallis_client *client, const tallis_bytes *keys, size_t count,
                                  int64_t *ttls_ms, tallis_error *error)
{
    tl_names list = {keys, count, TALLIS_TTL_MANY_MAX, key_at};
    return tl_many_run(client, &listed_kind, list, tl_blocking_with(tl_many_give, ttls_ms, error));
}

tallis_status tallis_ttl_get_many_async(tallis_client *client, const tallis_bytes *keys,
                                        size_t count, tallis_ttl_get_many_fn *callback,
                                        void *context, tallis_error *error)
{
    tl_names list = {keys, count, TALLIS_TTL_MANY_MAX, key_at};
    return tl_many_run(client, &listed_kind, list, tl_async(callback, context, error));
}
