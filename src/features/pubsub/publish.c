/* Publishing. It uses plain commands and no receipt: a delivery cannot be taken back, so it is
 * never tried twice, and a server that refuses writes still passes messages on. */
#include <tallis/pubsub.h>

#include "engine/kinds.h"
#include "engine/refusal.h"
#include "runtime/call.h"

/* Its key is the channel, its extra bytes are the payload, and its value counts the receivers. */
typedef struct publish_op {
    tl_op op;
    bool sharded;
    size_t size;
} publish_op;

static void encode(const tl_group *group, tl_request *request)
{
    TL_EACH (publish_op, publish, group) {
        tl_buffer *out = tl_request_command(request, 3);
        tl_resp_bulk(out, publish->sharded ? tl_text("SPUBLISH") : tl_text("PUBLISH"));
        tl_resp_bulk(out, publish->op.key);
        tl_resp_bulk(out, (tl_slice){tl_op_extra(&publish->op), publish->size});
    }

    /* Outside a Cluster, a demoted primary passes messages only to its own subscribers, and does
     * not say so. It refuses WAIT, which a primary answers at once. */
    const tl_facts *server = request->server;
    if (!server->cluster && server->replicas > 0 && server->allows_wait) {
        tl_buffer *out = tl_request_command(request, 3);
        tl_resp_bulk(out, tl_text("WAIT"));
        tl_resp_int(out, 0);
        tl_resp_int(out, 0);
    }
}

static void fail(publish_op *publish, tl_slice text)
{
    tallis_status status =
        tl_refusal_of(text) >= TL_REFUSAL_PASSING ? TALLIS_UNAVAILABLE : tl_refusal_status(text);

    /* The server's message for an unknown command would quote the payload, so it is replaced. */
    if (tl_slice_skip(&text, "ERR unknown command")) {
        status = TALLIS_SERVER_ERROR;
        text = tl_text(publish->sharded ? "sharded channels need Redis 7" : "PUBLISH is disabled");
    }
    tl_op_fail(&publish->op, status, "channel '%.*s': %.*s", TL_SHOW_NAME(publish->op.key),
               TL_SHOW(text));
}

static void read_replies(const tl_group *group, tl_reply **replies, size_t count)
{
    const tl_reply *role = count > group->count ? replies[group->count] : NULL;
    bool demoted = tl_reply_is_error(role) && tl_slice_has(tl_reply_text(role), "replica instance");
    TL_EACH (publish_op, publish, group) {
        const tl_reply *reply = *replies++;
        if (tl_reply_is_error(reply))
            fail(publish, tl_reply_text(reply));
        else if (demoted)
            tl_op_fail(&publish->op, TALLIS_OUTCOME_UNKNOWN,
                       "outcome unknown: channel '%.*s': the server has become a replica, and "
                       "reaches only its own subscribers",
                       TL_SHOW_NAME(publish->op.key));
        else
            publish->op.value = tl_reply_int(reply);
    }
}

static const tl_kind publish_kind = {
    .size = sizeof(publish_op),
    .feature = TL_FEATURE_PUBSUB,
    .flags = TL_AT_MOST_ONCE | TL_RELAYED,
    .joins = tl_joins_always,
    .encode = encode,
    .read = read_replies,
    .notify = tl_notify_int,
};

static tallis_status check_payload(tl_slice payload, tallis_error *error)
{
    if (!payload.data && payload.size > 0)
        return tl_fail(error, TALLIS_INVALID, "the payload is NULL");
    if (payload.size > TALLIS_PUBSUB_PAYLOAD_MAX)
        return tl_fail(error, TALLIS_INVALID, "the payload is over %zu MiB",
                       TALLIS_PUBSUB_PAYLOAD_MAX >> 20);
    return TALLIS_OK;
}

static tallis_status run_publish(tallis_client *client, const char *channel, bool sharded,
                                 tl_slice payload, tl_form form)
{
    tallis_status status = check_payload(payload, form.error);
    publish_op *publish = status == TALLIS_OK ? tl_op_new_with(client, &publish_kind, "", channel,
                                                               payload.size, &status, form.error)
                                              : NULL;
    if (!publish)
        return status;
    publish->sharded = sharded;
    publish->size = payload.size;
    if (payload.size > 0)
        memcpy(tl_op_extra(&publish->op), payload.data, payload.size);
    return tl_perform(publish, status, &form);
}

tallis_status tallis_pubsub_publish(tallis_client *client, const char *channel, const void *payload,
                                    size_t size, int64_t *receivers, tallis_error *error)
{
    return run_publish(client, channel, false, (tl_slice){payload, size},
                       tl_blocking_int(receivers, error));
}

tallis_status tallis_pubsub_publish_async(tallis_client *client, const char *channel,
                                          const void *payload, size_t size, tallis_int_fn *callback,
                                          void *context, tallis_error *error)
{
    return run_publish(client, channel, false, (tl_slice){payload, size},
                       tl_async(callback, context, error));
}

tallis_status tallis_pubsub_publish_sharded(tallis_client *client, const char *channel,
                                            const void *payload, size_t size, int64_t *receivers,
                                            tallis_error *error)
{
    return run_publish(client, channel, true, (tl_slice){payload, size},
                       tl_blocking_int(receivers, error));
}

tallis_status tallis_pubsub_publish_sharded_async(tallis_client *client, const char *channel,
                                                  const void *payload, size_t size,
                                                  tallis_int_fn *callback, void *context,
                                                  tallis_error *error)
{
    return run_publish(client, channel, true, (tl_slice){payload, size},
                       tl_async(callback, context, error));
}
