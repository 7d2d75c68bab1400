/* The commands that look at an event counter. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "event/event.h"

enum {
    DEFAULT_LOG_COUNT = 20
};

cli_event_text cli_event_id_show(const tallis_event_id *id)
{
    /* A precision of 0 prints nothing for 0. */
    cli_event_text shown;
    snprintf(shown.text, sizeof shown.text, "%" PRIu64 "-%" PRIu64 "%s%.0" PRIu64, id->time_ms,
             id->sequence, id->index > 0 ? "." : "", id->index);
    return shown;
}

tallis_status cli_event_status(cli_call *call, tallis_error *error)
{
    const char *name = call->operands[0];
    tallis_event_info info = {.size = sizeof info};
    tallis_status status = tallis_event_status(call->client, name, &info, error);
    if (status != TALLIS_OK)
        return status;
    if (call->json)
        cli_print_json(call,
                       json_pack("{so sI sI sI sI sI}", "name", cli_json_text(name), "value",
                                 (json_int_t)info.value, "backlog", (json_int_t)info.backlog,
                                 "backlog_age_ms", (json_int_t)info.backlog_age_ms, "applied",
                                 (json_int_t)info.applied, "rejected", (json_int_t)info.rejected));
    else
        cli_printf(call,
                   "value     %" PRId64 "\nbacklog   %" PRId64 "\nage       %.3fs\n"
                   "applied   %" PRId64 "\nrejected  %" PRId64 "\n",
                   info.value, info.backlog, (double)info.backlog_age_ms / 1000, info.applied,
                   info.rejected);
    return TALLIS_OK;
}

typedef struct display {
    cli_call *call;
    int64_t left;
} display;

static void show_value(void *context, const tallis_error *error, int64_t value)
{
    display *self = context;
    if (error) {
        cli_say("warning: %s", error->message);
    } else if (self->left > 0) {
        cli_print_named(self->call, self->call->operands[0], "value", value);
        if (!cli_flush(self->call) || --self->left == 0)
            cli_stop_request();
    }
}

tallis_status cli_event_watch(cli_call *call, tallis_error *error)
{
    display self = {call, cli_number(call, &cli_event_count, INT64_MAX)};
    tallis_event_watcher *watcher = NULL;
    tallis_status status = cli_stop_catch(error);
    if (status == TALLIS_OK)
        status =
            tallis_event_watch(call->client, call->operands[0], show_value, &self, &watcher, error);
    if (status == TALLIS_OK)
        cli_stop_wait(CLI_FOREVER);
    tallis_event_unwatch(watcher);
    return status;
}

/* Starts a row with the event's id and the time, in UTC, at which it was queued. */
static void add_id(cli_table *table, const tallis_event_id *id)
{
    char text[sizeof "2000-01-01T00:00:00Z"];
    struct tm utc;
    time_t seconds = (time_t)(id->time_ms / 1000);
    bool valid = gmtime_r(&seconds, &utc) && strftime(text, sizeof text, "%FT%TZ", &utc) > 0;
    cli_table_text(table, cli_event_id_show(id).text);
    cli_table_text(table, valid ? text : "?");
}

static void print_records(cli_call *call, const tallis_event_record *records, size_t count)
{
    static const cli_column columns[] = {
        {"ID", false}, {"QUEUED", false}, {"EVENT", true}, {"VALUE", true}};
    cli_table *table = call->json ? NULL : cli_table_new(columns, CLI_COUNT(columns));
    for (const tallis_event_record *record = records; record < records + count; record++) {
        cli_event_text event = {"reset"};
        if (!record->event.reset)
            snprintf(event.text, sizeof event.text, "%+" PRId64, record->event.delta);
        if (call->json) {
            cli_print_json(call,
                           json_pack("{ss ss sI}", "id", cli_event_id_show(&record->id).text,
                                     "event", event.text, "value", (json_int_t)record->value));
            continue;
        }
        add_id(table, &record->id);
        cli_table_text(table, event.text);
        cli_table_int(table, record->value);
    }
    if (!call->json)
        cli_table_print(call, table);
}

static void print_rejections(cli_call *call, const tallis_event_rejection *rejections, size_t count)
{
    static const cli_column columns[] = {
        {"ID", false}, {"QUEUED", false}, {"REASON", false}, {"EVENT", false}};
    cli_table *table = call->json ? NULL : cli_table_new(columns, CLI_COUNT(columns));
    for (const tallis_event_rejection *each = rejections; each < rejections + count; each++) {
        const char *reason = each->reason == TALLIS_OVERFLOW ? "overflow" : "malformed";
        if (call->json) {
            json_t *row =
                json_pack("{ss ss}", "id", cli_event_id_show(&each->id).text, "reason", reason);
            cli_print_json(call, cli_json_with_bytes(row, "event", each->text, each->text_size));
            continue;
        }
        add_id(table, &each->id);
        cli_table_text(table, reason);
        cli_table_bytes(table, each->text, each->text_size);
    }
    if (!call->json)
        cli_table_print(call, table);
}

tallis_status cli_event_log(cli_call *call, tallis_error *error)
{
    const char *name = call->operands[0];
    bool rejected = cli_given(call, &cli_event_rejected);
    int64_t wanted = cli_number(call, &cli_event_count, DEFAULT_LOG_COUNT);
    int64_t most = rejected ? TALLIS_EVENT_REJECTIONS_MAX : TALLIS_EVENT_HISTORY_MAX;
    size_t count = (size_t)(wanted < most ? wanted : most);
    void *rows =
        calloc(count, rejected ? sizeof(tallis_event_rejection) : sizeof(tallis_event_record));
    if (!rows)
        return cli_fail_memory(error);
    tallis_status status =
        rejected ? tallis_event_rejections(call->client, name, rows, count, &count, error)
                 : tallis_event_log(call->client, name, rows, count, &count, error);
    if (status == TALLIS_OK && rejected)
        print_rejections(call, rows, count);
    else if (status == TALLIS_OK)
        print_records(call, rows, count);
    free(rows);
    return status;
}
