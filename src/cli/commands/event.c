#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "monitor/monitor.h"
#include "text.h"

enum {
    DEFAULT_LOG_COUNT = 20
};

static const cli_option wait_option = {
    .name = "wait",
    .type = CLI_DURATION,
    .value = "DURATION",
    .help = "wait so long for it to be applied, and print the value"};
static const cli_option backlog_option = {.name = "max-backlog",
                                          .type = CLI_POSITIVE,
                                          .value = "N",
                                          .help =
                                              "refuse if N events are waiting (default 10000000)"};
static const cli_option all_option = {.name = "all",
                                      .help = "serve every counter, and find new ones"};
static const cli_option workers_option = {.name = "workers",
                                          .type = CLI_POSITIVE,
                                          .value = "N",
                                          .max = TALLIS_EVENT_WORKERS_MAX,
                                          .help = "how many workers to run (default 4)"};
static const cli_option drain_option = {.name = "drain", .help = "exit once nothing is waiting"};
static const cli_option history_option = {.name = "history",
                                          .type = CLI_POSITIVE,
                                          .value = "N",
                                          .max = TALLIS_EVENT_HISTORY_MAX,
                                          .help =
                                              "keep each counter's last N events (default 1000)"};
static const cli_option history_for_option = {.name = "history-for",
                                              .type = CLI_PERIOD,
                                              .value = "DURATION",
                                              .help =
                                                  "keep them so long after the last (default 7d)"};
static const cli_option count_option = {
    .name = "count", .letter = 'n', .type = CLI_POSITIVE, .value = "N", .help = "print at most N"};
static const cli_option rejected_option = {.name = "rejected",
                                           .help = "show the events that were set aside instead"};

typedef struct event_text {
    char text[sizeof "18446744073709551615-18446744073709551615.18446744073709551615"];
} event_text;

/* The entry's id, and after a dot the event's index unless that is 0. */
static event_text show_id(const tallis_event_id *id)
{
    /* A precision of 0 prints nothing for 0. */
    event_text shown;
    snprintf(shown.text, sizeof shown.text, "%" PRIu64 "-%" PRIu64 "%s%.0" PRIu64, id->time_ms,
             id->sequence, id->index > 0 ? "." : "", id->index);
    return shown;
}

/* Queuing events. */

typedef struct producer {
    cli_call *call;
    tallis_event_options options;
    uint64_t queued;
    tallis_event_id last;
} producer;

static producer new_producer(cli_call *call)
{
    return (producer){.call = call,
                      .options = {.size = sizeof(tallis_event_options),
                                  .backlog_max = cli_number(call, &backlog_option, 0),
                                  .once = cli_once(call)}};
}

/* Queues as many as the backlog has room for, and never one after another that it did not. */
static tallis_status queue(producer *self, const tallis_event *events, size_t count,
                           tallis_error *error)
{
    for (size_t piece = count; count > 0; piece = piece < count ? piece : count) {
        tallis_status status = tallis_event_send(self->call->client, self->call->operands[0],
                                                 events, piece, &self->options, &self->last, error);
        if (status == TALLIS_OK) {
            self->queued += piece;
            events += piece;
            count -= piece;
        } else if (status == TALLIS_QUEUE_FULL && piece > 1) {
            piece /= 2;
        } else {
            return status;
        }
    }
    return TALLIS_OK;
}

static tallis_status await_last(const producer *self, int64_t *value, tallis_error *error)
{
    cli_call *call = self->call;
    tallis_status status = tallis_event_wait(call->client, call->operands[0], &self->last,
                                             cli_number(call, &wait_option, 0), value, error);
    if (status == TALLIS_OK || status == TALLIS_TIMED_OUT || status == TALLIS_OVERFLOW ||
        status == TALLIS_LOST)
        return status;
    /* "Failed and not applied" would invite a script to send it again. */
    return cli_fail(error, TALLIS_OUTCOME_UNKNOWN, "it was queued, but the wait failed: %s",
                    error->message);
}

static tallis_status send_one(cli_call *call, tallis_event event, tallis_error *error)
{
    producer self = new_producer(call);
    bool waits = cli_given(call, &wait_option);
    int64_t value = 0;
    tallis_status status = queue(&self, &event, 1, error);
    if (status == TALLIS_OK && waits)
        status = await_last(&self, &value, error);
    if (status != TALLIS_OK)
        return status;

    event_text id = show_id(&self.last);
    if (call->json)
        cli_print_json(call, json_pack("{so ss so*}", "name", cli_json_text(call->operands[0]),
                                       "id", id.text, "value", waits ? json_integer(value) : NULL));
    else if (waits)
        cli_print_int(call, value);
    else
        cli_printf(call, "%s\n", id.text);
    return TALLIS_OK;
}

static tallis_status run_incr(cli_call *call, tallis_error *error)
{
    return send_one(call, (tallis_event){.delta = cli_operand_number(call, 1, 1)}, error);
}

static tallis_status run_decr(cli_call *call, tallis_error *error)
{
    tallis_event event = {0};
    tallis_status status = cli_decrement(call, &event.delta, error);
    return status == TALLIS_OK ? send_one(call, event, error) : status;
}

static tallis_status run_reset(cli_call *call, tallis_error *error)
{
    return send_one(call, (tallis_event){.reset = true}, error);
}

/* Queues the events that precede any bad line, since what follows may depend on that line. */
static tallis_status queue_lines(producer *self, const cli_input *input, const tallis_bytes *lines,
                                 size_t count, tallis_error *error)
{
    tallis_event events[TALLIS_EVENT_SEND_MAX];
    tallis_error fault;
    size_t parsed = 0;
    size_t at = 0;
    for (; at < count; at++) {
        tallis_bytes text = cli_line_trim(lines[at]);
        if (text.size > 0 &&
            tallis_event_parse(text.data, text.size, &events[parsed], &fault) != TALLIS_OK)
            break;
        parsed += text.size > 0;
    }
    tallis_status status = queue(self, events, parsed, error);
    if (status == TALLIS_OUTCOME_UNKNOWN)
        return cli_fail(error, status, "%s; up to %zu events are in doubt", error->message, parsed);
    if (status != TALLIS_OK || at == count)
        return status;
    return cli_fail(error, TALLIS_INVALID, "line %" PRIu64 ": %s",
                    cli_input_line_number(input) - count + at + 1, fault.message);
}

static tallis_status queue_input(producer *self, cli_input *input, tallis_error *error)
{
    tallis_status status = TALLIS_OK;
    while (status == TALLIS_OK) {
        tallis_bytes lines[TALLIS_EVENT_SEND_MAX];
        size_t count = 0;
        cli_read read = cli_input_lines(input, CLI_FOREVER, lines, CLI_COUNT(lines), &count, error);
        if (read == CLI_READ_END)
            break;
        if (read == CLI_READ_STOPPED)
            status = cli_fail(error, TALLIS_CANCELLED, "stopped before the end of the input");
        else if (read == CLI_READ_FAILED)
            status = error->status;
        else
            status = queue_lines(self, input, lines, count, error);
    }
    return status;
}

static tallis_status run_send(cli_call *call, tallis_error *error)
{
    producer self = new_producer(call);
    cli_input *input = NULL;
    tallis_status status = cli_stop_catch(error);
    if (status == TALLIS_OK)
        status = cli_input_open(&input, "-", error);
    if (status == TALLIS_OK)
        status = queue_input(&self, input, error);
    cli_input_close(input);

    if (status == TALLIS_OK || !call->json)
        cli_print_named(call, call->operands[0], "queued", (int64_t)self.queued);
    if (status == TALLIS_OK)
        return status;
    call->has_written = self.queued > 0;
    if (status == TALLIS_CANCELLED)
        cli_stop_set_exit(call);
    return cli_fail(error, status, "%.440s; queued %" PRIu64 " event%s before that", error->message,
                    self.queued, self.queued == 1 ? "" : "s");
}

/* Running workers until a signal comes, or until nothing is waiting. */

static void on_drained(void *outcome, const tallis_error *error)
{
    *(tallis_error *)outcome = error ? *error : (tallis_error){0};
    cli_stop_request();
}

static tallis_status start_workers(cli_call *call, tallis_event_workers **workers,
                                   tallis_error *error)
{
    bool all = cli_given(call, &all_option);
    if (all == (call->operand_count > 0))
        return cli_fail(error, TALLIS_INVALID, "give either the names of counters or --all");
    tallis_event_workers_options options = {
        .size = sizeof options,
        .workers = cli_number(call, &workers_option, 0),
        .history = cli_number(call, &history_option, 0),
        .history_ms = cli_number(call, &history_for_option, 0),
    };
    tallis_status status = cli_stop_catch(error);
    if (status == TALLIS_OK)
        status = cli_connect(call, error);
    if (status != TALLIS_OK)
        return status;
    return all ? tallis_event_workers_start_all(call->client, &options, workers, error)
               : tallis_event_workers_start(call->client, call->operands, call->operand_count,
                                            &options, workers, error);
}

static tallis_status run_work(cli_call *call, tallis_error *error)
{
    tallis_event_workers *workers = NULL;
    tallis_error outcome = {0};
    tallis_status status = start_workers(call, &workers, error);
    if (status == TALLIS_OK && cli_given(call, &drain_option))
        status = tallis_event_workers_drain_async(workers, on_drained, &outcome, error);
    if (status != TALLIS_OK)
        return status;

    cli_await(-1, 0, cli_deadline_after(CLI_FOREVER));
    tallis_event_totals totals = {.size = sizeof totals};
    tallis_event_workers_stop(workers, &totals);

    /* Closing sees the drain's callback through. */
    status = tallis_close(call->client, error);
    call->client = NULL;
    if (outcome.status != TALLIS_OK && outcome.status != TALLIS_CANCELLED)
        return cli_fail(error, outcome.status, "events are left waiting: %s", outcome.message);
    if (outcome.status == TALLIS_CANCELLED)
        cli_stop_set_exit(call);
    if (status == TALLIS_OK && call->json)
        cli_print_json(call, json_pack("{sI sI}", "applied", (json_int_t)totals.applied, "rejected",
                                       (json_int_t)totals.rejected));
    else if (status == TALLIS_OK)
        cli_print_int(call, (int64_t)totals.applied);
    return status;
}

/* Looking at a counter. */

static tallis_status run_status(cli_call *call, tallis_error *error)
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

static tallis_status run_watch(cli_call *call, tallis_error *error)
{
    display self = {call, cli_number(call, &count_option, INT64_MAX)};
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
    cli_table_text(table, show_id(id).text);
    cli_table_text(table, cli_time_of((int64_t)id->time_ms).text);
}

static void print_records(cli_call *call, const tallis_event_record *records, size_t count)
{
    static const cli_column columns[] = {
        {"ID", false}, {"QUEUED", false}, {"EVENT", true}, {"VALUE", true}};
    cli_table *table = call->json ? NULL : cli_table_new(columns, CLI_COUNT(columns));
    for (const tallis_event_record *record = records; record < records + count; record++) {
        event_text event = {"reset"};
        if (!record->event.reset)
            snprintf(event.text, sizeof event.text, "%+" PRId64, record->event.delta);
        if (call->json) {
            cli_print_json(call, json_pack("{ss ss sI}", "id", show_id(&record->id).text, "event",
                                           event.text, "value", (json_int_t)record->value));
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
            json_t *row = json_pack("{ss ss}", "id", show_id(&each->id).text, "reason", reason);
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

static tallis_status run_log(cli_call *call, tallis_error *error)
{
    const char *name = call->operands[0];
    bool rejected = cli_given(call, &rejected_option);
    int64_t wanted = cli_number(call, &count_option, DEFAULT_LOG_COUNT);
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

static tallis_status run_delete(cli_call *call, tallis_error *error)
{
    tallis_status status = tallis_event_delete(call->client, call->operands[0], error);
    if (status == TALLIS_OK && call->json)
        cli_print_json(call, json_pack("{so}", "name", cli_json_text(call->operands[0])));
    return status;
}

static const char wait_details[] =
    "If --wait runs out, the event stays queued and the exit code is 1.";

static const cli_command subcommands[] = {
    {.name = "incr",
     .summary = "queue an increment of N, or 1, and print its id",
     .details = wait_details,
     .examples = {{"queue an increment", "tallis event incr score 1000"}},
     .operands = "NAME [N]",
     .options = {&wait_option, &backlog_option, &cli_option_once, &cli_option_once_for},
     .run = run_incr},
    {.name = "decr",
     .summary = "queue a decrement of N, or 1, and print its id",
     .details = wait_details,
     .examples = {{"queue a decrement", "tallis event decr score 500"}},
     .operands = "NAME [N]",
     .options = {&wait_option, &backlog_option, &cli_option_once, &cli_option_once_for},
     .run = run_decr},
    {.name = "reset",
     .summary = "queue a reset to 0, and print its id",
     .details = wait_details,
     .examples = {{"start again after the events queued so far", "tallis event reset score"}},
     .operands = "NAME",
     .options = {&wait_option, &backlog_option, &cli_option_once, &cli_option_once_for},
     .run = run_reset},
    {.name = "send",
     .summary = "queue +N, -N or reset, one a line, from stdin, and print how many",
     .details = "It stops at a bad line, which it names, or at a full backlog. The events before "
                "that are queued, and none after it. If the server fails or refuses after some "
                "were queued, the exit code is 4.",
     .examples = {{"queue three events", "printf '+5\\nreset\\n-2\\n' | tallis event send score"}},
     .operands = "NAME",
     .options = {&backlog_option},
     .run = run_send},
    {.name = "work",
     .summary = "apply events until stopped, and print how many",
     .details = "Any number of these may run, on any hosts. SIGTERM or SIGINT stops one cleanly, "
                "and killing one loses nothing.",
     .examples = {{"apply what is waiting, and exit", "tallis event work score --drain"},
                  {"the same for every counter", "tallis event work --all --workers 4 --drain"}},
     .operands = "[NAME...]",
     .options = {&all_option, &workers_option, &drain_option, &history_option, &history_for_option},
     .flags = CLI_OFFLINE,
     .run = run_work},
    {.name = "status",
     .summary = "show the value, the backlog, its age and the number rejected",
     .examples = {{"see whether the workers keep up", "tallis event status score"}},
     .operands = "NAME",
     .flags = CLI_READ_ONLY,
     .run = run_status},
    {.name = "watch",
     .summary = "print the value, and again whenever it changes",
     .details = "Of changes in quick succession it may print only the last.",
     .examples = {{"print the value and stop", "tallis event watch score --count 1"}},
     .operands = "NAME",
     .options = {&count_option},
     .flags = CLI_READ_ONLY,
     .run = run_watch},
    {.name = "log",
     .summary = "show the last 20 events applied, each with the value after it",
     .examples = {{"see how the value came about", "tallis event log score"},
                  {"read the events that were set aside", "tallis event log score --rejected"}},
     .operands = "NAME",
     .options = {&count_option, &rejected_option},
     .flags = CLI_READ_ONLY,
     .run = run_log},
    {.name = "delete",
     .summary = "remove the counter, its waiting events and its history",
     .examples = {{"remove a counter", "tallis event delete score"}},
     .operands = "NAME",
     .run = run_delete},
    {.name = "list",
     .summary = "print each event counter with its backlog",
     .examples = {{"find queues that no worker serves", "tallis event list"}},
     .options = {&cli_list_match},
     .flags = CLI_READ_ONLY,
     .run = cli_list},
    {0},
};

const cli_command cli_command_event = {
    .name = "event",
    .summary = "change counters through a durable queue",
    .details =
        "Producers queue events and move on. Workers apply each once, in queue order, to the "
        "counter at the key NAME, which `tallis counter get` reads.",
    .subcommands = subcommands,
};
