#include "visits/visits.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    FLUSH_AFTER_MS = 250 /* from a pipe, which may stay open */
};

/* The import of all the files. A bad file does not stop those after it. */
typedef struct job {
    cli_call *call;
    const tallis_visits_options *options;
    tallis_visits_totals sum;
    tallis_error bad_file; /* the latest; its status is TALLIS_OK if there was none */
} job;

static void note_bad_file(job *all, const tallis_error *problem)
{
    if (all->bad_file.status != TALLIS_OK)
        cli_say("%s", all->bad_file.message);
    all->bad_file = *problem;
}

/* Feeds the import until the input ends, fails or is stopped, which *end then tells. */
static tallis_status pump(cli_input *input, tallis_visits_import *import, cli_read *end,
                          tallis_error *error)
{
    cli_progress progress = cli_progress_start(cli_input_name(input), NULL);
    bool is_pipe = cli_input_size(input) == 0;
    int64_t flush_at_ms = 0; /* 0 while nothing waits */
    tallis_status status = TALLIS_OK;
    while (status == TALLIS_OK) {
        if (flush_at_ms != 0 && cli_now_ms() >= flush_at_ms) {
            flush_at_ms = 0;
            status = tallis_visits_import_flush(import, error);
            continue;
        }
        tallis_bytes bytes;
        *end =
            cli_input_bytes(input, flush_at_ms ? FLUSH_AFTER_MS / 5 : CLI_FOREVER, &bytes, error);
        if (*end == CLI_READ_IDLE)
            continue;
        if (*end != CLI_READ_DATA)
            break;
        if (is_pipe && flush_at_ms == 0)
            flush_at_ms = cli_now_ms() + FLUSH_AFTER_MS;
        status = tallis_visits_import_write(import, bytes.data, bytes.size, error);
        cli_progress_update(&progress, cli_input_position(input), cli_input_size(input));
    }
    cli_progress_end(&progress);
    return status;
}

static uint64_t counted_before(const tallis_visits_totals *totals)
{
    return totals->lines - totals->counted - totals->expired;
}

static void describe(const char *name, const tallis_visits_totals *totals)
{
    char before[64] = "";
    char expired[64] = "";
    if (counted_before(totals) > 0)
        (void)snprintf(before, sizeof before, ", %" PRIu64 " already counted",
                       counted_before(totals));
    if (totals->expired > 0)
        (void)snprintf(expired, sizeof expired, ", %" PRIu64 " past the site's retention",
                       totals->expired);
    cli_say("%s: %" PRIu64 " new view%s%s%s", name, totals->counted,
            totals->counted == 1 ? "" : "s", before, expired);
    if (totals->unreadable > 0)
        cli_say("%s: skipped %" PRIu64 " unreadable line%s, the first at line %" PRIu64, name,
                totals->unreadable, totals->unreadable == 1 ? "" : "s", totals->first_unreadable);
}

static void refuse(job *all, const char *name, uint64_t unreadable)
{
    tallis_error problem;
    cli_error_set(&problem, TALLIS_INVALID,
                  "%.200s %s; expected Common or Combined Log Format, as in: 203.0.113.7 - - "
                  "[17/May/2015:10:05:03 +0000] \"GET / HTTP/1.1\" 200 512",
                  name, unreadable > 0 ? "has no readable line" : "is empty");
    note_bad_file(all, &problem);
}

static void account(job *all, const char *name, tallis_visits_totals totals, bool ended)
{
    /* A log that has just been rotated is empty, which is no fault in a list of logs. */
    bool excused = totals.unreadable == 0 && all->call->operand_count > 2;
    if (ended && totals.lines == 0 && !excused)
        refuse(all, name, totals.unreadable);
    else if (ended || totals.lines > 0)
        describe(name, &totals);

    all->sum.lines += totals.lines;
    all->sum.counted += totals.counted;
    all->sum.expired += totals.expired;
    if (all->sum.unreadable == 0)
        all->sum.first_unreadable = totals.first_unreadable;
    all->sum.unreadable += totals.unreadable;
}

static tallis_status import_input(job *all, cli_input *input, tallis_error *error)
{
    cli_call *call = all->call;
    tallis_visits_import *import = NULL;
    cli_read end = CLI_READ_END;
    tallis_status status = cli_connect(call, error);
    if (status == TALLIS_OK)
        status = tallis_visits_import_open(call->client, call->operands[0], all->options, &import,
                                           error);
    if (status == TALLIS_OK)
        status = pump(input, import, &end, error);
    if (status == TALLIS_OK && end == CLI_READ_FAILED)
        note_bad_file(all, error);
    if (status == TALLIS_OK)
        status = end == CLI_READ_END ? tallis_visits_import_finish(import, error)
                                     : tallis_visits_import_flush(import, error);

    tallis_visits_totals totals = {.size = sizeof totals};
    tallis_visits_import_totals_get(import, &totals);
    call->has_written |= totals.counted > 0;
    if (status == TALLIS_OK)
        account(all, cli_input_name(input), totals, end == CLI_READ_END);
    else if (import && status != TALLIS_INVALID)
        cli_say("%s: stopped after %" PRIu64 " new view%s; import it again to count the rest",
                cli_input_name(input), totals.counted, totals.counted == 1 ? "" : "s");
    tallis_visits_import_close(import);
    return status;
}

static void print_sum(cli_call *call, const tallis_visits_totals *sum)
{
    if (!call->json) {
        cli_print_int(call, (int64_t)sum->counted);
        return;
    }
    json_t *first = sum->unreadable > 0 ? json_integer((json_int_t)sum->first_unreadable) : NULL;
    cli_print_json(call, json_pack("{sI sI sI sI sI so?}", "lines", (json_int_t)sum->lines,
                                   "counted", (json_int_t)sum->counted, "already_counted",
                                   (json_int_t)counted_before(sum), "expired",
                                   (json_int_t)sum->expired, "unreadable",
                                   (json_int_t)sum->unreadable, "first_unreadable_line", first));
}

tallis_status cli_visits_import(cli_call *call, const tallis_visits_options *options,
                                tallis_error *error)
{
    job all = {.call = call, .options = options};
    tallis_status status = cli_stop_catch(error);
    for (size_t i = 1; status == TALLIS_OK && i < call->operand_count && !cli_stopped(); i++) {
        cli_input *input = NULL;
        if (cli_input_open(&input, call->operands[i], error) == TALLIS_OK)
            status = import_input(&all, input, error);
        else
            note_bad_file(&all, error);
        cli_input_close(input);
    }
    if (status != TALLIS_OK) {
        note_bad_file(&all, error);
        return status;
    }
    if (all.bad_file.status != TALLIS_OK) {
        *error = all.bad_file;
        return error->status;
    }
    print_sum(call, &all.sum);
    cli_stop_set_exit(call);
    return TALLIS_OK;
}
