#include "features/visits/keys.h"

#include "engine/keys.h"
#include "features/visits/calendar.h"

tl_site_key tl_site_key_views(int32_t day)
{
    tl_site_key role;
    stpcpy(stpcpy(role.text, "visits:views:"), tl_day_show(day).text);
    return role;
}

tl_site_key tl_site_key_day_visitors(int32_t day)
{
    tl_site_key role;
    stpcpy(stpcpy(role.text, "visits:visitors:"), tl_day_show(day).text);
    return role;
}

tl_site_key tl_site_key_hour_visitors(tl_hour hour)
{
    tl_site_key role = tl_site_key_day_visitors(hour.day);
    stpcpy(stpcpy(role.text + strlen(role.text), "T"), tl_hour_show(hour).text);
    return role;
}

void tl_site_declare(tl_request *request, const tl_op *op, tl_site_key role)
{
    tl_buffer key = {0};
    tl_key_beside(&key, op->client, role.text, op->key);
    tl_request_key(request, tl_buffer_slice(&key));
    request->resp.failed |= key.failed;
    tl_buffer_free(&key);
}

static void *spawn(tl_op *parent, const tl_kind *kind, tl_slice key)
{
    tallis_status status;
    tallis_error error;
    tl_op *child = tl_op_new_at(parent->client, kind, key, 0, &status, &error);
    if (child)
        tl_op_spawn(parent, child);
    else
        tl_op_fail(parent, status, "%s", error.message);
    return child;
}

void *tl_site_spawn(tl_op *parent, const tl_kind *kind)
{
    return spawn(parent, kind, parent->key);
}

void *tl_site_spawn_at(tl_op *parent, const tl_kind *kind, tl_site_key role)
{
    tl_buffer key = {0};
    tl_key_beside(&key, parent->client, role.text, parent->key);
    void *child = key.failed ? NULL : spawn(parent, kind, tl_buffer_slice(&key));
    if (key.failed)
        tl_op_fail(parent, TALLIS_NO_RESOURCES, "out of memory");
    tl_buffer_free(&key);
    return child;
}

bool tl_step_failed(tl_op *op, const tl_op *children)
{
    for (const tl_op *child = children; child; child = child->sibling)
        tl_op_fail_as(op, child);
    return op->status != TALLIS_OK;
}
