/* Reading one counter, or many. */
#include <tallis/counter.h>

#include "base/arguments.h"
#include "base/number.h"
#include "engine/kinds.h"
#include "scripts.h"

static void decode(const tl_group *group, tl_unpack *result)
{
    int64_t value = 0;
    bool is_integer = tl_int_parse(tl_unpack_bytes(result), &value);
    TL_EACH (tl_int_op, read, group) {
        read->value = value;
        if (!is_integer)
            tl_op_fail_reply(&read->op, tl_text("value is not an integer or out of range"));
    }
}

static const tl_kind read_kind = {
    .size = sizeof(tl_int_op),
    .flags = TL_KEEPS_PERSISTENT,
    .joins = tl_joins_always,
    .script = &tl_script_counter_read,
    .encode = tl_encode_key,
    .decode = decode,
    .notify = tl_notify_int,
};

tallis_status tallis_counter_get(tallis_client *client, const char *name, int64_t *value,
                                 tallis_error *error)
{
    tallis_status status;
    tl_int_op *read = tl_op_new(client, &read_kind, name, &status, error);
    return read ? tl_call_int(read, value, error) : status;
}

tallis_status tallis_counter_get_async(tallis_client *client, const char *name,
                                       tallis_int_fn *callback, void *context, tallis_error *error)
{
    tallis_status status;
    tl_int_op *read = tl_op_new(client, &read_kind, name, &status, error);
    return read ? tl_submit(&read->op, (tl_callback *)callback, context, error) : status;
}

/* A long list is read a slice at a time, so that other calls do not queue behind all of it. */
enum {
    READS_PER_STEP = 8192
};

/* Its extra bytes are the values, and then the names with their terminators. */
typedef struct many_op {
    tl_op op;
    size_t count;
    size_t answered;
    const char *next_name;
} many_op;

static void step_many(tl_op *op, tl_op *children)
{
    many_op *many = (many_op *)op;
    int64_t *values = tl_op_extra(op);
    for (const tl_op *child = children; child; child = child->sibling) {
        if (tl_op_fail_as(op, child))
            return;
        values[many->answered++] = ((const tl_int_op *)child)->value;
    }
    for (size_t i = 0; i < TL_MIN(many->count - many->answered, (size_t)READS_PER_STEP); i++) {
        tallis_status status;
        tl_int_op *read = tl_op_new(op->client, &read_kind, many->next_name, &status, NULL);
        if (!read) {
            tl_op_fail(op, status, "out of memory");
            return;
        }
        many->next_name += strlen(many->next_name) + 1;
        tl_op_spawn(op, &read->op);
    }
}

static void notify_many(tl_op *op, const tallis_error *error)
{
    ((tallis_counter_many_fn *)op->callback)(op->context, error, error ? NULL : tl_op_extra(op),
                                             error ? 0 : ((many_op *)op)->count);
}

static const tl_kind many_kind = {
    .size = sizeof(many_op), .step = step_many, .notify = notify_many};

static many_op *new_many(tallis_client *client, const char *const *names, size_t count,
                         tallis_status *status, tallis_error *error)
{
    if (count > TALLIS_COUNTER_MANY_MAX || (count > 0 && !names)) {
        *status = tl_fail(error, TALLIS_INVALID, "the list of names is NULL or longer than %d",
                          TALLIS_COUNTER_MANY_MAX);
        return NULL;
    }
    size_t size = count * sizeof(int64_t);
    for (size_t i = 0; i < count; i++) {
        tl_slice name;
        *status = tl_name_check(names[i], &name, error);
        if (*status != TALLIS_OK)
            return NULL;
        size += name.size + 1;
    }

    many_op *many = tl_op_new_at(client, &many_kind, tl_text(""), size, status, error);
    if (!many)
        return NULL;
    char *end = (char *)tl_op_extra(&many->op) + count * sizeof(int64_t);
    many->count = count;
    many->next_name = end;
    for (size_t i = 0; i < count; i++)
        end = stpcpy(end, names[i]) + 1;
    return many;
}

tallis_status tallis_counter_get_many(tallis_client *client, const char *const *names, size_t count,
                                      int64_t *values, tallis_error *error)
{
    tallis_status status;
    many_op *many = new_many(client, names, count, &status, error);
    if (!many)
        return status;
    status = tl_call(&many->op, error);
    if (values && status == TALLIS_OK)
        memcpy(values, tl_op_extra(&many->op), count * sizeof *values);
    tl_op_free(&many->op);
    return status;
}

tallis_status tallis_counter_get_many_async(tallis_client *client, const char *const *names,
                                            size_t count, tallis_counter_many_fn *callback,
                                            void *context, tallis_error *error)
{
    tallis_status status;
    many_op *many = new_many(client, names, count, &status, error);
    return many ? tl_submit(&many->op, (tl_callback *)callback, context, error) : status;
}
