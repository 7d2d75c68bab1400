/* Reports. The site's days are listed, and then read in pages: their views and visitors and
 * then, if rows are hours, those hours' counts. Longer periods are unions of days, made here. */
#include <stdlib.h>
#include <tallis/visits.h>

#include "base/arguments.h"
#include "base/calendar.h"
#include "engine/expiring.h"
#include "engine/kinds.h"
#include "features/uv/read.h"
#include "features/visits/visits.h"
#include "runtime/client.h"

/* What the caller frees: one allocation, with the rows at its end. */
typedef struct report_block {
    tallis_visits_report report;
    char zone[TL_ZONE_NAME_MAX + 1];
    tallis_visits_row rows[];
} report_block;

typedef struct report_op report_op;
struct report_op {
    tl_op op;
    void (*take)(report_op *get, const tl_op *children); /* the next step */
    tallis_visits_period by;
    int32_t first;
    int32_t last;
    tl_days days;
    size_t page_rows; /* how many rows there were before the latest page */
    tl_buffer block;
    tl_sketch period; /* of the last row */
    tl_sketch total;
};

static report_block *block_of(const report_op *get)
{
    return (report_block *)(void *)get->block.data;
}

static tallis_visits_row *last_row(const report_op *get)
{
    report_block *block = block_of(get);
    return block->report.count > 0 ? &block->rows[block->report.count - 1] : NULL;
}

/* Counts the visitors of the last row, if it is a day or a month. */
static void end_row(report_op *get)
{
    if (get->period.used > 0)
        last_row(get)->visitors = tl_sketch_count(&get->period);
    tl_sketch_merge(&get->total, &get->period);
    tl_sketch_clear(&get->period);
}

static tallis_visits_row row_of(tallis_visits_period by, tl_hour hour)
{
    tallis_visits_row row = {0};
    char *end = stpcpy(row.period, tl_day_show(hour.day).text);
    if (by == TALLIS_VISITS_HOUR)
        stpcpy(stpcpy(end, "T"), tl_hour_show(hour).text);
    else if (by == TALLIS_VISITS_MONTH)
        memset(end - strlen("-17"), 0, strlen("-17"));
    return row;
}

static void add_views(report_op *get, tl_hour hour, int64_t views)
{
    tallis_visits_row row = row_of(get->by, hour);
    if (!last_row(get) || strcmp(last_row(get)->period, row.period) != 0) {
        end_row(get);
        tl_buffer_append(&get->block, &row, sizeof row);
        if (get->block.failed) {
            tl_op_fail_memory(&get->op);
            return;
        }
        block_of(get)->report.count++;
    }
    int64_t *total = &block_of(get)->report.views;
    if (__builtin_add_overflow(*total, views, total))
        tl_op_fail(&get->op, TALLIS_OVERFLOW, "the views do not fit in 64 bits");
    else
        last_row(get)->views += views;
}

static void take_day(report_op *get, int32_t day, const tl_op *hash, const tl_op *visitors)
{
    tl_day_views views;
    if (!tl_day_views_take(&get->op, hash, day, &views) || views.count == 0)
        return;
    bool hourly = get->by == TALLIS_VISITS_HOUR;
    for (size_t i = 0; i < views.count && get->op.status == TALLIS_OK; i++) {
        add_views(get, views.hours[i].hour, views.hours[i].views);
        if (hourly)
            tl_read_count(&get->op, tl_site_key_hour_visitors(views.hours[i].hour));
    }
    if (get->op.status == TALLIS_OK)
        tl_uv_take_reply(&get->op, visitors->key, tl_read_reply(visitors),
                         hourly ? &get->total : &get->period);
}

static void take_page(report_op *get, const tl_op *children);

static void read_page(report_op *get)
{
    get->take = take_page;
    if (tl_days_read_page(&get->days, &get->op))
        return;
    end_row(get);
    report_block *block = block_of(get);
    block->report.rows = block->rows;
    block->report.zone = block->zone[0] ? block->zone : NULL;
    block->report.visitors = tl_sketch_count(&get->total);
}

static void take_hours(report_op *get, const tl_op *children)
{
    tallis_visits_row *row = block_of(get)->rows + get->page_rows;
    for (const tl_op *child = children; child; child = child->sibling)
        (row++)->visitors = tl_reply_int(tl_read_reply(child));
    read_page(get);
}

static void take_page(report_op *get, const tl_op *children)
{
    get->page_rows = block_of(get)->report.count;
    for (const tl_op *hash = children; hash; hash = hash->sibling->sibling)
        take_day(get, tl_days_next(&get->days), hash, hash->sibling);
    if (get->by == TALLIS_VISITS_HOUR && block_of(get)->report.count > get->page_rows)
        get->take = take_hours;
    else
        read_page(get);
}

static void take_days(report_op *get, const tl_op *children)
{
    tl_days_take(&get->days, &get->op, children, true);
    read_page(get);
}

/* An expired day's keys stay until a cleanup comes to them, so the report starts after it. */
static void take_time(report_op *get, const tl_op *children)
{
    report_block *block = block_of(get);
    const tl_zone *zone = NULL;
    tallis_error error;
    if (tl_client_zone(tl_op_client(&get->op), block->zone, &zone, &error) != TALLIS_OK) {
        tl_op_fail(&get->op, error.status, "%s", error.message);
        return;
    }
    int64_t oldest_s = tl_read_seconds(children) - block->report.retention_ms / 1000;
    if (tl_time_is_valid(oldest_s))
        get->first = TL_MAX(get->first, tl_hour_at(zone, oldest_s).hour.day);
    get->take = take_days;
    tl_read_days(&get->op, get->first, get->last);
}

static void take_site(report_op *get, const tl_op *children)
{
    const tl_reply *settings = tl_read_reply(children);
    tl_slice zone = tl_reply_text(tl_reply_field(settings, "zone"));
    if (zone.size > 0)
        memcpy(block_of(get)->zone, zone.data, TL_MIN(zone.size, (size_t)TL_ZONE_NAME_MAX));
    block_of(get)->report.retention_ms = tl_reply_int(tl_reply_field(settings, "retention_ms"));
    block_of(get)->report.exclude = (uint64_t)tl_reply_int(tl_reply_field(settings, "exclude"));
    if (block_of(get)->report.retention_ms <= 0) {
        take_days(get, children->sibling);
        return;
    }
    get->take = take_time;
    tl_read_time(&get->op);
    tl_op_spawn(&get->op, &tl_schedule_cleanup_kind, get->op.key);
}

static void read_site(report_op *get)
{
    get->take = take_site;
    tl_read_hash(&get->op, TL_SITE_KEY_SETTINGS);
    tl_read_days(&get->op, get->first, get->last);
}

/* A failed cleanup, which goes out with the read of the time, does not fail the report. */
static void report_step(tl_op *op, tl_op *children)
{
    report_op *get = (report_op *)op;
    if (!children)
        read_site(get);
    else if (get->take == take_time ? !tl_op_fail_as(op, children)
                                    : !tl_op_fail_as_any(op, children))
        get->take(get, children);
}

static void report_notify(tl_op *op, const tallis_error *error)
{
    const tallis_visits_report *report = error ? NULL : &block_of((report_op *)op)->report;
    ((tallis_visits_report_fn *)op->callback)(op->context, error, report);
}

static void report_give(tl_op *op, const tl_form *form)
{
    report_op *get = (report_op *)op;
    if (op->status != TALLIS_OK)
        return;
    *(tallis_visits_report **)form->result = &block_of(get)->report;
    get->block = (tl_buffer){0};
}

static void report_release(tl_op *op)
{
    tl_buffer_free(&((report_op *)op)->block);
    tl_days_free(&((report_op *)op)->days);
}

static const tl_kind report_kind = {.size = sizeof(report_op),
                                    .feature = TL_FEATURE_VISITS,
                                    .flags = TL_KEY_IS_LABEL,
                                    .step = report_step,
                                    .commutes = tl_commutes_always,
                                    .notify = report_notify,
                                    .release = report_release};

static tallis_status read_query(report_op *get, const tallis_visits_query *given,
                                tallis_error *error)
{
    tallis_visits_query query;
    int32_t unused;
    get->first = TL_DAY_MIN;
    get->last = TL_DAY_MAX;
    tallis_status status = tl_options_read(&query, sizeof query, given, error);
    if (status == TALLIS_OK && query.from)
        status = tl_days_parse(query.from, &get->first, &unused, error);
    if (status == TALLIS_OK && query.to)
        status = tl_days_parse(query.to, &unused, &get->last, error);
    if (status != TALLIS_OK)
        return status;
    if (query.from && query.to && get->first > get->last)
        return tl_fail(error, TALLIS_INVALID, "the range starts at %s, after it ends at %s",
                       query.from, query.to);
    if ((unsigned)query.by > TALLIS_VISITS_MONTH)
        return tl_fail(error, TALLIS_INVALID, "`by` is not hour, day or month");
    get->by = query.by;
    return TALLIS_OK;
}

static tallis_status run_report(tallis_client *client, const char *site,
                                const tallis_visits_query *query, tl_form form)
{
    tallis_status status;
    report_op *get = tl_op_new(client, &report_kind, site, &status, form.error);
    if (!get)
        return status;
    get->op.payload = sizeof *get;
    tl_buffer_append(&get->block, &(report_block){0}, offsetof(report_block, rows));
    status = get->block.failed ? tl_fail_memory(form.error) : read_query(get, query, form.error);
    return tl_perform(get, status, &form);
}

tallis_status tallis_visits_report_get(tallis_client *client, const char *site,
                                       const tallis_visits_query *query,
                                       tallis_visits_report **report, tallis_error *error)
{
    if (!report)
        return tl_fail(error, TALLIS_INVALID, "the pointer to the report is NULL");
    *report = NULL;
    return run_report(client, site, query, tl_blocking_with(report_give, report, error));
}

tallis_status tallis_visits_report_get_async(tallis_client *client, const char *site,
                                             const tallis_visits_query *query,
                                             tallis_visits_report_fn *callback, void *context,
                                             tallis_error *error)
{
    return run_report(client, site, query, tl_async(callback, context, error));
}

void tallis_visits_report_free(tallis_visits_report *report)
{
    free(report);
}
