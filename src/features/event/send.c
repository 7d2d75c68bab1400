/* Queueing events. Those that wait at the same moment share one entry of the queue. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/arguments.h"
#include "engine/once.h"
#include "features/event/event.h"
#include "scripts.h"

enum {
    BACKLOG_MAX = 10000000,
    SEND_WEIGHT = 4, /* of one that shares its entry with no other */
    EVENTS_PER_WEIGHT = 16,
    SUMMED_RUN_MIN = 16,
    SHORT_DELTA_MAX = 999999999 /* as in lua/event_replay.lua */
};

typedef struct send_op {
    tl_op op;
    tallis_event *events; /* &only, if there is one */
    tallis_event only;
    size_t count;
    int64_t backlog_max;
    tallis_event_id id;
} send_op;

/* Only calls with one event combine. If the backlog is nearly full, the script can then accept any
 * number of them without splitting a call. */
static bool joins(const tl_group *group, const tl_op *op)
{
    const send_op *first = (const send_op *)group->first;
    const send_op *send = (const send_op *)op;
    return first->count == 1 && send->count == 1 && send->backlog_max == first->backlog_max;
}

/* A long run of short deltas is stored with its sum, so that a worker need not read each of them.
 * Gives false for any other. */
static bool sum_run(const tl_group *group, int64_t *sum)
{
    size_t count = 0;
    *sum = 0;
    TL_EACH (const send_op, send, group) {
        for (size_t i = 0; i < send->count; i++, count++) {
            tallis_event event = send->events[i];
            if (event.reset || event.delta > SHORT_DELTA_MAX || event.delta < -SHORT_DELTA_MAX)
                return false;
            *sum += event.delta;
        }
    }
    return count >= SUMMED_RUN_MIN;
}

static void encode(const tl_group *group, tl_request *request)
{
    const send_op *first = (const send_op *)group->first;
    tl_buffer text = {0};
    TL_EACH (const send_op, send, group) {
        for (size_t i = 0; i < send->count; i++) {
            if (text.size > 0)
                tl_buffer_put(&text, tl_text(" "));
            tl_event_format(&text, send->events[i]);
        }
    }

    tl_buffer *args = &request->args;
    tl_event_declare(request, &first->op, TL_EVENT_COUNTER, TL_EVENT_STATE);
    int64_t sum;
    bool has_sum = sum_run(group, &sum);
    tl_pack_array(args, has_sum ? 5 : 4);
    tl_pack_bytes(args, tl_buffer_slice(&text));
    tl_pack_int(args, (int64_t)(group->count * first->count));
    tl_pack_int(args, first->backlog_max);
    tl_pack_bool(args, first->count == 1);
    if (has_sum)
        tl_pack_decimal(args, sum);
    args->failed |= text.failed;
    tl_buffer_free(&text);
}

/* The result is the entry's id, or {events queued, backlog, id} if some events found no room. Each
 * call gets the id of its last event. */
static void decode(const tl_group *group, tl_unpack *result)
{
    uint64_t queued = UINT64_MAX;
    int64_t backlog = 0;
    if (tl_unpack_peek(result) == TL_PACK_ARRAY) {
        tl_unpack_array(result);
        queued = (uint64_t)tl_unpack_int(result);
        backlog = tl_unpack_int(result);
    }
    tallis_event_id id;
    if (!tl_event_id_parse(tl_unpack_bytes(result), &id) || result->failed) {
        result->failed = true;
        return;
    }

    uint64_t sent = 0;
    TL_EACH (send_op, send, group) {
        sent += send->count;
        send->id = id;
        send->id.index = sent - 1;
        if (sent > queued)
            tl_op_fail(&send->op, TALLIS_QUEUE_FULL,
                       "the backlog of '%.*s' is full: %" PRId64
                       " events are waiting for a worker, "
                       "and the limit is %" PRId64,
                       TL_SHOW_NAME(send->op.key), backlog, send->backlog_max);
    }
}

static void notify(tl_op *op, const tallis_error *error)
{
    ((tallis_event_id_fn *)op->callback)(op->context, error, error ? NULL : &((send_op *)op)->id);
}

static void give(tl_op *op, const tl_form *form)
{
    if (op->status == TALLIS_OK)
        *(tallis_event_id *)form->result = ((send_op *)op)->id;
}

static void release(tl_op *op)
{
    send_op *send = (send_op *)op;
    if (send->events != &send->only)
        free(send->events);
}

static const tl_kind send_kind = {
    .size = sizeof(send_op),
    .feature = TL_FEATURE_EVENT,
    .flags = TL_ONCE | TL_REPLICATED | TL_KEEPS_PERSISTENT | TL_TAKES_ONCE,
    .joins = joins,
    .script = &tl_script_event_send,
    .encode = encode,
    .decode = decode,
    .notify = notify,
    .release = release,
};

static tallis_status check(const tallis_event *events, size_t count, int64_t backlog_max,
                           tallis_error *error)
{
    if (!events || count == 0 || count > TALLIS_EVENT_SEND_MAX)
        return tl_fail(error, TALLIS_INVALID, "a call sends from 1 to %d events",
                       TALLIS_EVENT_SEND_MAX);
    if (backlog_max < 0)
        return tl_fail(error, TALLIS_INVALID, "backlog_max is negative");
    return TALLIS_OK;
}

static tallis_status run_send(tallis_client *client, const char *name, const tallis_event *events,
                              size_t count, const tallis_event_options *options, tl_form form)
{
    tallis_event_options given = {0};
    tallis_status status =
        options ? tl_options_read(&given, sizeof given, options, form.error) : TALLIS_OK;
    if (status == TALLIS_OK)
        status = check(events, count, given.backlog_max, form.error);
    send_op *send =
        status == TALLIS_OK ? tl_op_new(client, &send_kind, name, &status, form.error) : NULL;
    if (!send)
        return status;

    send->events = count == 1 ? &send->only : malloc(count * sizeof *events);
    if (!send->events)
        return tl_perform(send, tl_fail_memory(form.error), &form);
    memcpy(send->events, events, count * sizeof *events);
    send->count = count;
    send->backlog_max = given.backlog_max ? given.backlog_max : BACKLOG_MAX;
    send->op.weight = SEND_WEIGHT + count / EVENTS_PER_WEIGHT;
    send->op.payload += count * sizeof *events;
    status = tl_once_attach(&send->op, given.once, "event", form.error);
    tl_once_cover_int(&send->op, send->backlog_max);
    for (size_t i = 0; given.once && i < count; i++) {
        tl_once_cover_int(&send->op, events[i].reset);
        tl_once_cover_int(&send->op, events[i].reset ? 0 : events[i].delta);
    }
    return tl_perform(send, status, &form);
}

tallis_status tallis_event_send(tallis_client *client, const char *name, const tallis_event *events,
                                size_t count, const tallis_event_options *options,
                                tallis_event_id *id, tallis_error *error)
{
    return run_send(client, name, events, count, options, tl_blocking_with(give, id, error));
}

tallis_status tallis_event_send_async(tallis_client *client, const char *name,
                                      const tallis_event *events, size_t count,
                                      const tallis_event_options *options,
                                      tallis_event_id_fn *callback, void *context,
                                      tallis_error *error)
{
    return run_send(client, name, events, count, options, tl_async(callback, context, error));
}

tallis_status tallis_event_add(tallis_client *client, const char *name, int64_t delta,
                               tallis_event_id *id, tallis_error *error)
{
    return tallis_event_send(client, name, &(tallis_event){.delta = delta}, 1, NULL, id, error);
}

tallis_status tallis_event_add_async(tallis_client *client, const char *name, int64_t delta,
                                     tallis_event_id_fn *callback, void *context,
                                     tallis_error *error)
{
    return tallis_event_send_async(client, name, &(tallis_event){.delta = delta}, 1, NULL, callback,
                                   context, error);
}

tallis_status tallis_event_reset(tallis_client *client, const char *name, tallis_event_id *id,
                                 tallis_error *error)
{
    return tallis_event_send(client, name, &(tallis_event){.reset = true}, 1, NULL, id, error);
}

tallis_status tallis_event_reset_async(tallis_client *client, const char *name,
                                       tallis_event_id_fn *callback, void *context,
                                       tallis_error *error)
{
    return tallis_event_send_async(client, name, &(tallis_event){.reset = true}, 1, NULL, callback,
                                   context, error);
}
