/* The calls that reset a limiter. */
#include <tallis/limit.h>

#include "features/limit/key.h"
#include "scripts.h"

static void encode(const tl_group *group, tl_request *request)
{
    tl_request_key(request, group->first->key);
    tl_pack_bool(&request->args, true);
}

static void decode(const tl_group *group, tl_unpack *result)
{
    (void)group;
    tl_unpack_int(result);
}

static void notify(tl_op *op, const tallis_error *error)
{
    ((tallis_done_fn *)op->callback)(op->context, error);
}

/* A second run would forget the calls that came between the two, so it needs a receipt too. */
static const tl_kind reset_kind = {
    .size = sizeof(tl_op),
    .flags = TL_ONCE,
    .script = &tl_script_limit_reset,
    .encode = encode,
    .decode = decode,
    .notify = notify,
};

tallis_status tallis_limit_reset(tallis_client *client, const char *name, tallis_error *error)
{
    tallis_status status;
    tl_op *op = tl_limit_op_new(client, &reset_kind, name, 0, &status, error);
    if (op)
        status = tl_call(op, error);
    tl_op_free(op);
    return status;
}

tallis_status tallis_limit_reset_async(tallis_client *client, const char *name,
                                       tallis_done_fn *callback, void *context, tallis_error *error)
{
    tallis_status status;
    tl_op *op = tl_limit_op_new(client, &reset_kind, name, 0, &status, error);
    return op ? tl_submit(op, (tl_callback *)callback, context, error) : status;
}
