/* Adding one visit: find the site's settings, place the visit in its hour, and write. */
#include "engine/kinds.h"
#include "features/uv/update.h"
#include "features/visits/visits.h"
#include "runtime/call.h"
#include "scripts.h"

/* Alone in its group, a visit takes about this many commands. */
enum {
    VISIT_WEIGHT = 5
};

typedef struct write_op {
    tl_op op;
    tl_site site;
    tl_hour hour;
    tl_cell visitor;
    bool written; /* false if the site had been deleted */
} write_op;

typedef struct add_op {
    tl_op op;
    tl_requested_settings requested;
    tl_when when;
    tl_cell visitor;
} add_op;

static bool write_joins(const tl_group *group, const tl_op *op)
{
    const write_op *first = (const write_op *)group->first;
    const write_op *write = (const write_op *)op;
    return first->site.created_us == write->site.created_us &&
           tl_hour_order(first->hour) == tl_hour_order(write->hour) &&
           group->count < TL_UPDATE_CELLS_MAX / 2;
}

static void pack_visitors(const tl_group *group, tl_buffer *out)
{
    tl_update_start(out, group->count);
    TL_EACH (const write_op, write, group)
        tl_update_cell(out, write->visitor);
}

static void write_encode(const tl_group *group, tl_request *request)
{
    const write_op *first = (const write_op *)group->first;
    tl_entries_declare_site(request, &first->op);
    tl_pack_array(&request->args, 2);
    tl_pack_decimal(&request->args, first->site.created_us);
    tl_pack_array(&request->args, 2);
    tl_entry_day(request, &first->op, &first->site, first->hour.day);
    pack_visitors(group, &request->args);
    tl_entry_hour(request, &first->op, &first->site, first->hour, (int64_t)group->count, false);
    pack_visitors(group, &request->args);
}

static void write_decode(const tl_group *group, tl_unpack *result)
{
    bool written = tl_unpack_bool(result);
    TL_EACH (write_op, write, group)
        write->written = written;
}

static const tl_kind write_kind = {.size = sizeof(write_op),
                                   .feature = TL_FEATURE_VISITS,
                                   .flags = TL_ONCE | TL_REPLICATED | TL_KEEPS_PERSISTENT |
                                            TL_KEY_IS_LABEL,
                                   .joins = write_joins,
                                   .script = &tl_script_visits_add,
                                   .encode = write_encode,
                                   .decode = write_decode};

static void open_site(add_op *add)
{
    tl_site_open *open = tl_op_spawn(&add->op, &tl_site_open_kind, add->op.key);
    if (open)
        open->requested = add->requested;
}

static tallis_status find_hour(const add_op *add, const tl_site *site, tl_hour *hour,
                               tallis_error *error)
{
    int64_t now_s = (tl_now() - site->epoch) / TL_SECOND;
    int64_t time_s = 0;
    tallis_status status = tl_site_check(&add->requested, site, tl_op_name(&add->op), error);
    if (status == TALLIS_OK)
        status = tl_when_resolve(add->when, site->zone, now_s, &time_s, error);
    *hour = tl_hour_at(site->zone, status == TALLIS_OK ? time_s : 0).hour;
    return status;
}

static void write_visit(add_op *add, const tl_site *site, tl_hour hour)
{
    write_op *write = tl_op_spawn(&add->op, &write_kind, add->op.key);
    if (!write)
        return;
    write->op.weight = VISIT_WEIGHT;
    write->site = *site;
    write->hour = hour;
    write->visitor = add->visitor;
}

static bool fits_remembered_site(const add_op *add, tl_site *site, tl_hour *hour)
{
    return tl_site_recall(add->requested.sites, add->op.key, site) &&
           find_hour(add, site, hour, NULL) == TALLIS_OK;
}

/* Either visit might create the site, so one with settings of its own must keep its order. */
static bool add_commutes(const tl_op *earlier, const tl_op *later)
{
    const add_op *one = (const add_op *)earlier;
    const add_op *other = (const add_op *)later;
    tl_site site;
    tl_hour hour;
    return (one->requested.zone == other->requested.zone &&
            one->requested.retention_ms == other->requested.retention_ms &&
            one->requested.exclude == other->requested.exclude) ||
           (fits_remembered_site(one, &site, &hour) && fits_remembered_site(other, &site, &hour));
}

/* Remembered settings may be out of date, so only the server's can refuse a visit. */
static void start(add_op *add)
{
    tl_site site;
    tl_hour hour;
    if (fits_remembered_site(add, &site, &hour))
        write_visit(add, &site, hour);
    else
        open_site(add);
}

static void after_open(add_op *add, const tl_site_open *open)
{
    tl_hour hour;
    tallis_error error;
    if (open->op.status == TALLIS_OUTCOME_UNKNOWN)
        tl_op_fail(&add->op, TALLIS_UNAVAILABLE,
                   "the server did not give the site's settings in time");
    else if (tl_op_fail_as(&add->op, &open->op))
        return;
    else if (find_hour(add, &open->site, &hour, &error) == TALLIS_OK)
        write_visit(add, &open->site, hour);
    else
        tl_op_fail(&add->op, error.status, "%s", error.message);

    /* The next step looks only at the first child, so a failure to tidy does not fail the visit. */
    if (open->needs_tidying && add->op.status == TALLIS_OK)
        tl_op_spawn(&add->op, &tl_site_tidy_kind, add->op.key);
}

static void add_step(tl_op *op, tl_op *child)
{
    add_op *add = (add_op *)op;
    if (!child)
        start(add);
    else if (child->kind == &tl_site_open_kind)
        after_open(add, (const tl_site_open *)child);
    else if (!tl_op_fail_as(op, child) && !((const write_op *)child)->written)
        open_site(add);
}

static const tl_kind add_kind = {.size = sizeof(add_op),
                                 .feature = TL_FEATURE_VISITS,
                                 .flags = TL_KEY_IS_LABEL,
                                 .step = add_step,
                                 .commutes = add_commutes,
                                 .notify = tl_notify_done};

/* A time that `zone` would refuse must not create the site. */
static tallis_status read_when(const tallis_visits_options *options, const tl_zone *zone,
                               tl_when *when, tallis_error *error)
{
    if (options->time && options->time_s != 0)
        return tl_fail(error, TALLIS_INVALID, "give `time` or `time_s`, not both");
    *when = (tl_when){.form = options->time_s != 0 ? TL_WHEN_UTC : TL_WHEN_NOW,
                      .time_s = options->time_s};
    tallis_status status = options->time ? tl_when_parse(options->time, when, error) : TALLIS_OK;
    if (status != TALLIS_OK)
        return status;
    int64_t time_s;
    return zone ? tl_when_resolve(*when, zone, 0, &time_s, error)
                : tl_time_check(when->time_s, error);
}

static tallis_status run_add(tallis_client *client, const char *site, tl_slice visitor,
                             const tallis_visits_options *given, tl_form form)
{
    tallis_visits_options options;
    tl_requested_settings requested;
    tl_when when;
    tallis_status status =
        !visitor.data && visitor.size > 0
            ? tl_fail(form.error, TALLIS_INVALID, "the visitor is NULL")
            : tl_visits_options_read(client, given, &options, &requested, form.error);
    if (status == TALLIS_OK)
        status = read_when(&options, requested.zone, &when, form.error);
    add_op *add =
        status == TALLIS_OK ? tl_op_new(client, &add_kind, site, &status, form.error) : NULL;
    if (!add)
        return status;
    add->requested = requested;
    add->when = when;
    add->visitor = tl_cell_of(visitor);
    return tl_perform(add, status, &form);
}

tallis_status tallis_visits_add(tallis_client *client, const char *site, const void *visitor,
                                size_t size, const tallis_visits_options *options,
                                tallis_error *error)
{
    return run_add(client, site, (tl_slice){visitor, size}, options, tl_blocking(error));
}

tallis_status tallis_visits_add_async(tallis_client *client, const char *site, const void *visitor,
                                      size_t size, const tallis_visits_options *options,
                                      tallis_done_fn *callback, void *context, tallis_error *error)
{
    return run_add(client, site, (tl_slice){visitor, size}, options,
                   tl_async(callback, context, error));
}
