/* The keys of a topic, the text in them, and the op that runs one verb of a script on them. */
#include <inttypes.h>
#include <stdio.h>

#include "base/number.h"
#include "base/random.h"
#include "features/topic/topic.h"
#include "runtime/keys.h"
#include "scripts.h"

/* A request may handle a whole page of messages. */
enum {
    REQUEST_WEIGHT = 64
};

void tl_topic_declare(tl_request *request, const tl_op *op)
{
    static const char *const roles[] = {TL_TOPIC_STATE, "topic-log", "topic-floors",
                                        "topic-schedule", "topic-values"};
    for (size_t i = 0; i < TL_COUNT(roles); i++)
        tl_request_key_beside(request, tl_op_client(op), roles[i], op->key);
}

/* The group's length comes last, since either name may have colons. */
static void declare_group(tl_request *request, const tl_op *op, tl_slice group)
{
    static const char *const roles[] = {"topic-due", "topic-copies", "topic-leases", "topic-dead"};
    for (size_t i = 0; i < TL_COUNT(roles); i++) {
        tl_digits digits;
        tl_key_beside(&request->name, tl_op_client(op), roles[i], op->key);
        tl_buffer_put(&request->name, tl_text(":"));
        tl_buffer_put(&request->name, group);
        tl_buffer_put(&request->name, tl_text(":"));
        tl_buffer_put(&request->name, tl_int_format((int64_t)group.size, &digits));
        tl_request_named_key(request);
    }
}

tallis_status tl_topic_check_group(const char *group, tallis_error *error)
{
    size_t size = group ? strnlen(group, TALLIS_TOPIC_GROUP_NAME_MAX + 1) : 0;
    if (size == 0 || size > TALLIS_TOPIC_GROUP_NAME_MAX)
        return tl_fail(error, TALLIS_INVALID, "a group's name has 1 to %d bytes",
                       TALLIS_TOPIC_GROUP_NAME_MAX);
    return TALLIS_OK;
}

tallis_status tl_topic_check_payload(const void *payload, size_t size, tallis_error *error)
{
    if (!payload && size > 0)
        return tl_fail(error, TALLIS_INVALID, "the payload is NULL");
    if (size > TALLIS_TOPIC_PAYLOAD_MAX)
        return tl_fail(error, TALLIS_INVALID, "the payload is over %zu MiB",
                       TALLIS_TOPIC_PAYLOAD_MAX >> 20);
    return TALLIS_OK;
}

void tl_topic_pack_new_epoch(tl_buffer *out)
{
    char epoch[TL_TOPIC_EPOCH_SIZE + 1];
    (void)snprintf(epoch, sizeof epoch, "%012" PRIx64,
                   tl_random_below(UINT64_C(1) << 4 * TL_TOPIC_EPOCH_SIZE));
    tl_pack_bytes(out, tl_text(epoch));
}

const char *tl_topic_store(char **space, tl_slice bytes)
{
    char *start = *space;
    if (bytes.size > 0)
        memcpy(start, bytes.data, bytes.size);
    start[bytes.size] = '\0';
    *space += bytes.size + 1;
    return start;
}

void tl_topic_format_id(char id[TL_TOPIC_ID_SIZE], tl_slice epoch, bool is_delayed, int64_t number)
{
    tl_digits digits;
    char *at = mempcpy(id, epoch.data, TL_MIN(epoch.size, (size_t)TL_TOPIC_EPOCH_SIZE));
    at = mempcpy(at, "-d", is_delayed ? 2 : 1);
    tl_slice text = tl_int_format(number, &digits);
    text.size = TL_MIN(text.size, (size_t)(id + TL_TOPIC_ID_SIZE - 1 - at));
    tl_topic_store(&at, text);
}

void tl_topic_read_record(tallis_topic_message *message, char **space, tl_slice epoch,
                          int64_t offset, tl_slice record)
{
    *message = (tallis_topic_message){0};
    bool is_delayed = tl_slice_skip(&record, "d");
    int64_t size = 0;
    if (is_delayed || tl_slice_skip(&record, "k"))
        tl_int_parse(tl_slice_cut(&record, ' '), &size);
    else
        tl_slice_skip(&record, "-");
    tl_slice member = {record.data, TL_MIN((size_t)size, record.size)};
    record = (tl_slice){record.data + member.size, record.size - member.size};

    if (is_delayed) {
        while (tl_slice_skip(&member, "0"))
            continue;
        tl_int_parse(member, &offset);
    } else if (member.size > 0) {
        message->key = tl_topic_store(space, member);
        message->key_size = member.size;
    }
    message->payload = tl_topic_store(space, record);
    message->payload_size = record.size;
    tl_topic_format_id(*space, epoch, is_delayed, offset);
    message->id = *space;
    *space += TL_TOPIC_ID_SIZE;
}

static void encode(const tl_group *group, tl_request *request)
{
    const tl_topic_request *self = (const tl_topic_request *)group->first;
    tl_topic_declare(request, &self->op);
    tl_unpack names = {.rest = self->groups};
    for (size_t left = tl_unpack_array(&names); left > 0; left--)
        declare_group(request, &self->op, tl_unpack_bytes(&names));
    tl_pack_array(&request->args, 1 + self->count);
    tl_buffer_put(&request->args, self->groups);
    tl_buffer_put(&request->args, self->values);
}

static void decode(const tl_group *group, tl_unpack *result)
{
    tl_topic_request *self = (tl_topic_request *)group->first;
    tl_buffer_put(&self->result, tl_unpack_value(result).rest);
    if (!self->result.failed)
        return;
    if (self->op.kind->flags & TL_ONCE)
        tl_op_fail(&self->op, TALLIS_OUTCOME_UNKNOWN, "outcome unknown: out of memory");
    else
        tl_op_fail_memory(&self->op);
}

static void release(tl_op *op)
{
    tl_buffer_free(&((tl_topic_request *)op)->result);
}

#define REQUEST_KIND(name, more_flags)                                                             \
    {                                                                                              \
        .size = sizeof(tl_topic_request),                                                          \
        .flags = TL_KEY_IS_LABEL | TL_KEEPS_PERSISTENT | (more_flags), .script = &(name),          \
        .encode = encode, .decode = decode, .release = release                                     \
    }

const tl_kind tl_topic_read_kind = REQUEST_KIND(tl_script_topic_read, 0);
const tl_kind tl_topic_lookup_kind = REQUEST_KIND(tl_script_topic_read, TL_FINAL);
const tl_kind tl_topic_manage_kind = REQUEST_KIND(tl_script_topic_manage, TL_ONCE | TL_REPLICATED);

/* A claim waits for the replica so that no consumer sees a message, or an id, that a failover could
 * take back. */
const tl_kind tl_topic_claim_kind = REQUEST_KIND(tl_script_topic_claim, TL_ONCE | TL_REPLICATED);

void tl_topic_spawn(tl_op *parent, const tl_kind *kind, tl_slice key, const tl_buffer *groups,
                    const tl_buffer *values, size_t count)
{
    if (groups->failed || values->failed) {
        tl_op_fail_memory(parent);
        return;
    }
    tl_topic_request *request = tl_op_spawn(parent, kind, key);
    if (!request)
        return;
    request->op.weight = REQUEST_WEIGHT;
    request->groups = tl_buffer_slice(groups);
    request->values = tl_buffer_slice(values);
    request->count = count;
}
