/* Reading the latest events to be applied, or to be rejected. */
#include "base/number.h"
#include "features/event/event.h"
#include "scripts.h"

enum {
    HISTORY_WEIGHT = 8,
    EVENTS_PER_WEIGHT = 2
};

typedef struct history_op {
    tl_op op;
    size_t wanted;
    tl_buffer found; /* records or rejections, oldest first */
} history_op;

/* What differs between the two lists. */
typedef struct history_kind {
    tl_kind kind;
    tl_event_role role;
    size_t result_size;
    size_t count_max;
    bool (*parse)(tl_slice item, tl_buffer *found);
} history_kind;

static const history_kind *kind_of(const history_op *read)
{
    return (const history_kind *)read->op.kind;
}

/* A page is the value before a step and the entries that it took, so each value is replayed. */
static bool parse_page(tl_slice page, tl_buffer *found)
{
    tallis_event_record record = {0};
    tl_slice_cut(&page, ' ');
    if (!tl_int_parse(tl_slice_cut(&page, '\n'), &record.value))
        return false;
    while (page.size > 0) {
        tl_slice line = tl_slice_cut(&page, '\n');
        if (!tl_event_id_parse(tl_slice_cut(&line, ' '), &record.id))
            return false;
        while (line.size > 0) {
            tl_slice word = tl_slice_cut(&line, ' ');
            if (tallis_event_parse(word.data, word.size, &record.event, NULL) == TALLIS_OK) {
                if (__builtin_add_overflow(record.event.reset ? 0 : record.value,
                                           record.event.delta, &record.value))
                    return false;
                tl_buffer_append(found, &record, sizeof record);
            }
            record.id.index += word.size > 0;
        }
    }
    return true;
}

static bool parse_rejection(tl_slice item, tl_buffer *found)
{
    tallis_event_rejection rejection = {0};
    int64_t index = 0;
    if (!tl_event_id_parse(tl_slice_cut(&item, ' '), &rejection.id) ||
        !tl_int_parse(tl_slice_cut(&item, ' '), &index))
        return false;
    rejection.id.index = (uint64_t)index;
    rejection.reason =
        tl_slice_is(tl_slice_cut(&item, ' '), "overflow") ? TALLIS_OVERFLOW : TALLIS_INVALID;
    rejection.text_size = TL_MIN(item.size, sizeof rejection.text - 1);
    memcpy(rejection.text, item.data, rejection.text_size);
    tl_buffer_append(found, &rejection, sizeof rejection);
    return true;
}

static void encode(const tl_group *group, tl_request *request)
{
    const history_op *read = (const history_op *)group->first;
    tl_event_role role = kind_of(read)->role;
    tl_event_declare(request, &read->op, role, role);
    tl_pack_array(&request->args, 2);
    tl_pack_int(&request->args, (int64_t)read->wanted);
    tl_pack_bool(&request->args, role == TL_EVENT_LOG);
}

static void decode(const tl_group *group, tl_unpack *result)
{
    history_op *read = (history_op *)group->first;
    for (size_t left = tl_unpack_array(result); left > 0 && !result->failed; left--) {
        if (!kind_of(read)->parse(tl_unpack_bytes(result), &read->found))
            result->failed = true;
    }
    if (read->found.failed)
        tl_op_fail_memory(&read->op);
}

/* Gives the last `wanted` results, since the oldest page may hold more than was asked for. */
static const void *latest(const history_op *read, size_t *count)
{
    size_t size = kind_of(read)->result_size;
    *count = read->op.status == TALLIS_OK ? TL_MIN(read->found.size / size, read->wanted) : 0;
    return *count > 0 ? read->found.data + read->found.size - *count * size : NULL;
}

static void notify_log(tl_op *op, const tallis_error *error)
{
    size_t count = 0;
    const tallis_event_record *records = latest((history_op *)op, &count);
    ((tallis_event_log_fn *)op->callback)(op->context, error, records, count);
}

static void notify_rejections(tl_op *op, const tallis_error *error)
{
    size_t count = 0;
    const tallis_event_rejection *rejections = latest((history_op *)op, &count);
    ((tallis_event_rejections_fn *)op->callback)(op->context, error, rejections, count);
}

static void release(tl_op *op)
{
    tl_buffer_free(&((history_op *)op)->found);
}

static const history_kind log_kind = {
    .kind = {.size = sizeof(history_op),
             .feature = TL_FEATURE_EVENT,
             .script = &tl_script_event_history,
             .encode = encode,
             .decode = decode,
             .notify = notify_log,
             .release = release},
    .role = TL_EVENT_LOG,
    .result_size = sizeof(tallis_event_record),
    .count_max = TALLIS_EVENT_HISTORY_MAX,
    .parse = parse_page,
};

static const history_kind rejections_kind = {
    .kind = {.size = sizeof(history_op),
             .feature = TL_FEATURE_EVENT,
             .script = &tl_script_event_history,
             .encode = encode,
             .decode = decode,
             .notify = notify_rejections,
             .release = release},
    .role = TL_EVENT_REJECTIONS,
    .result_size = sizeof(tallis_event_rejection),
    .count_max = TALLIS_EVENT_REJECTIONS_MAX,
    .parse = parse_rejection,
};

static tallis_status run_read(tallis_client *client, const history_kind *kind, const char *name,
                              size_t capacity, tl_form form)
{
    tallis_status status;
    history_op *read = tl_op_new(client, &kind->kind, name, &status, form.error);
    if (read) {
        read->wanted = TL_MIN(capacity, kind->count_max);
        read->op.weight = HISTORY_WEIGHT + read->wanted / EVENTS_PER_WEIGHT;
    }
    return tl_perform(read, status, &form);
}

static void give(tl_op *op, const tl_form *form)
{
    const history_op *read = (const history_op *)op;
    const void *found = latest(read, form->size);
    if (found)
        memcpy(form->result, found, *form->size * kind_of(read)->result_size);
}

static tallis_status read_blocking(tallis_client *client, const history_kind *kind,
                                   const char *name, void *results, size_t capacity, size_t *count,
                                   tallis_error *error)
{
    if (!count || (!results && capacity > 0))
        return tl_fail(error, TALLIS_INVALID, "the pointer for the results is NULL");
    *count = 0;
    return run_read(client, kind, name, capacity, tl_blocking_list(give, results, count, error));
}

tallis_status tallis_event_log(tallis_client *client, const char *name,
                               tallis_event_record *records, size_t capacity, size_t *count,
                               tallis_error *error)
{
    return read_blocking(client, &log_kind, name, records, capacity, count, error);
}

tallis_status tallis_event_log_async(tallis_client *client, const char *name, size_t capacity,
                                     tallis_event_log_fn *callback, void *context,
                                     tallis_error *error)
{
    return run_read(client, &log_kind, name, capacity, tl_async(callback, context, error));
}

tallis_status tallis_event_rejections(tallis_client *client, const char *name,
                                      tallis_event_rejection *rejections, size_t capacity,
                                      size_t *count, tallis_error *error)
{
    return read_blocking(client, &rejections_kind, name, rejections, capacity, count, error);
}

tallis_status tallis_event_rejections_async(tallis_client *client, const char *name,
                                            size_t capacity, tallis_event_rejections_fn *callback,
                                            void *context, tallis_error *error)
{
    return run_read(client, &rejections_kind, name, capacity, tl_async(callback, context, error));
}
