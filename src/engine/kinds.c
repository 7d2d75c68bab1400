#include "engine/kinds.h"

bool tl_joins_always(const tl_group *group, const tl_op *op)
{
    (void)group;
    (void)op;
    return true;
}

bool tl_commutes_always(const tl_op *earlier, const tl_op *later)
{
    (void)earlier;
    (void)later;
    return true;
}

void tl_encode_key(const tl_group *group, tl_request *request)
{
    tl_request_key(request, group->first->key);
    tl_pack_bool(&request->args, true);
}

void tl_decode_nothing(const tl_group *group, tl_unpack *result)
{
    (void)group;
    (void)result;
}

void tl_decode_int(const tl_group *group, tl_unpack *result)
{
    group->first->value = tl_unpack_int(result);
}

void tl_read_and_keep(const tl_group *group, tl_reply **replies, size_t count)
{
    (void)count;
    if (tl_reply_is_error(replies[0]))
        tl_op_fail_reply(group->first, tl_reply_text(replies[0]));
    ((tl_reply_op *)group->first)->reply = replies[0];
    replies[0] = NULL;
}

void tl_release_reply(tl_op *op)
{
    tl_reply_free(((tl_reply_op *)op)->reply);
}

void tl_notify_done(tl_op *op, const tallis_error *error)
{
    ((tallis_done_fn *)op->callback)(op->context, error);
}

void tl_notify_int(tl_op *op, const tallis_error *error)
{
    ((tallis_int_fn *)op->callback)(op->context, error, op->value);
}
