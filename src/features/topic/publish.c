/* Publishing. Messages that wait at the same moment are stored by one command. */
#include <inttypes.h>

#include "base/arguments.h"
#include "engine/once.h"
#include "features/topic/topic.h"
#include "scripts.h"

enum {
    DEFAULT_BACKLOG_MAX = 1000000,
    GROUP_WEIGHT_MAX = 1000, /* well below the number of values that Lua can unpack */
    DELAYED_WEIGHT = 2
};

/* Its extra bytes are the payload. */
typedef struct publish_op {
    tl_op op;
    size_t size;
    int64_t time; /* as topic_publish.lua takes it, or 0 for no delay */
    int64_t backlog_max;
    tallis_topic_published published;
} publish_op;

static bool joins(const tl_group *group, const tl_op *op)
{
    const publish_op *first = (const publish_op *)group->first;
    const publish_op *publish = (const publish_op *)op;
    return group->weight < GROUP_WEIGHT_MAX && (first->time == 0) == (publish->time == 0) &&
           first->backlog_max == publish->backlog_max;
}

static void encode(const tl_group *group, tl_request *request)
{
    const publish_op *first = (const publish_op *)group->first;
    bool is_delayed = first->time != 0;
    size_t largest = 0;
    TL_EACH (const publish_op, publish, group)
        largest = TL_MAX(largest, publish->size);

    tl_buffer *args = &request->args;
    tl_topic_declare(request, &first->op);
    tl_pack_array(args, is_delayed ? 5 : 4);
    tl_topic_pack_new_epoch(args);
    tl_pack_int(args, first->backlog_max);
    tl_pack_int(args, (int64_t)largest);
    tl_pack_array(args, group->count);
    TL_EACH (const publish_op, publish, group) {
        tl_slice tag = {"-", is_delayed ? 0 : 1};
        tl_pack_bytes_header(args, tag.size + publish->size);
        tl_buffer_put(args, tag);
        tl_buffer_append(args, tl_op_extra(&publish->op), publish->size);
    }
    if (!is_delayed)
        return;
    tl_pack_array(args, group->count);
    TL_EACH (const publish_op, publish, group)
        tl_pack_int(args, publish->time);
}

static void decode(const tl_group *group, tl_unpack *result)
{
    tl_unpack_array(result);
    int64_t stored = tl_unpack_int(result);
    int64_t backlog = tl_unpack_int(result);
    tl_slice epoch = tl_unpack_bytes(result);
    int64_t number = tl_unpack_int(result);
    if (result->failed)
        return;
    TL_EACH (publish_op, publish, group) {
        if (stored-- > 0) {
            tl_topic_format_id(publish->published.id, epoch, publish->time != 0, number++);
            continue;
        }
        tl_op_fail(&publish->op, TALLIS_QUEUE_FULL,
                   "the backlog of topic '%.*s' is full: it keeps %" PRId64
                   " messages for its groups, and the limit is %" PRId64,
                   TL_SHOW_NAME(publish->op.key), backlog, publish->backlog_max);
    }
}

static void notify(tl_op *op, const tallis_error *error)
{
    ((tallis_topic_published_fn *)op->callback)(op->context, error,
                                                error ? NULL : &((publish_op *)op)->published);
}

static const tl_kind publish_kind = {
    .size = sizeof(publish_op),
    .feature = TL_FEATURE_TOPIC,
    .flags = TL_ONCE | TL_REPLICATED | TL_KEEPS_PERSISTENT | TL_KEY_IS_LABEL | TL_TAKES_ONCE,
    .joins = joins,
    .script = &tl_script_topic_publish,
    .encode = encode,
    .decode = decode,
    .notify = notify,
};

static void give(tl_op *op, const tl_form *form)
{
    if (op->status == TALLIS_OK)
        *(tallis_topic_published *)form->result = ((publish_op *)op)->published;
}

static tallis_status check_options(const tallis_topic_options *given, tallis_error *error)
{
    if (given->delay_ms != 0 && given->at_ms != 0)
        return tl_fail(error, TALLIS_INVALID, "a message takes a delay or a time, not both");
    if (given->at_ms < 0 || given->at_ms > 3 * TL_DURATION_MAX_MS)
        return tl_fail(error, TALLIS_INVALID, "at_ms must be a Unix time in milliseconds");
    if (given->backlog_max < 0 || given->backlog_max > TALLIS_TOPIC_BACKLOG_MAX)
        return tl_fail(error, TALLIS_INVALID, "backlog_max must be from 1 to %d",
                       TALLIS_TOPIC_BACKLOG_MAX);
    return tl_duration_check(given->delay_ms, "delay_ms", error);
}

static tallis_status attach_once(publish_op *publish, const tallis_once *once, tallis_error *error)
{
    tallis_status status = tl_once_attach(&publish->op, once, "topic", error);
    tl_once_cover_int(&publish->op, publish->time);
    tl_once_cover_int(&publish->op, publish->backlog_max);
    tl_once_cover_bytes(&publish->op, (tl_slice){tl_op_extra(&publish->op), publish->size});
    return status;
}

static tallis_status run_publish(tallis_client *client, const char *topic, const void *payload,
                                 size_t size, const tallis_topic_options *options, tl_form form)
{
    tallis_topic_options given = {0};
    tallis_status status = tl_topic_check_payload(payload, size, form.error);
    if (status == TALLIS_OK && options)
        status = tl_options_read(&given, sizeof given, options, form.error);
    if (status == TALLIS_OK && options)
        status = check_options(&given, form.error);
    publish_op *publish = status == TALLIS_OK ? tl_op_new_with(client, &publish_kind, "", topic,
                                                               size, &status, form.error)
                                              : NULL;
    if (!publish)
        return status;
    if (size > 0)
        memcpy(tl_op_extra(&publish->op), payload, size);
    publish->size = size;
    publish->time = given.at_ms - given.delay_ms;
    publish->backlog_max = given.backlog_max ? given.backlog_max : DEFAULT_BACKLOG_MAX;
    publish->op.weight = (publish->time ? DELAYED_WEIGHT : 1) + size / TL_TOPIC_BYTES_PER_WEIGHT;
    return tl_perform(publish,
                      given.once ? attach_once(publish, given.once, form.error) : TALLIS_OK, &form);
}

tallis_status tallis_topic_publish(tallis_client *client, const char *topic, const void *payload,
                                   size_t size, const tallis_topic_options *options,
                                   tallis_topic_published *published, tallis_error *error)
{
    return run_publish(client, topic, payload, size, options,
                       tl_blocking_with(give, published, error));
}

tallis_status tallis_topic_publish_async(tallis_client *client, const char *topic,
                                         const void *payload, size_t size,
                                         const tallis_topic_options *options,
                                         tallis_topic_published_fn *callback, void *context,
                                         tallis_error *error)
{
    return run_publish(client, topic, payload, size, options, tl_async(callback, context, error));
}
