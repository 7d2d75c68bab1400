#include <inttypes.h>
#include <stdio.h>

#include "ttl/ttl.h"

enum {
    POLL_MS = 50
};

const cli_option cli_ttl_jitter = {.name = "jitter",
                                   .type = CLI_DURATION,
                                   .value = "DURATION",
                                   .help = "add up to this much to the TTL, at random"};
const cli_option cli_ttl_expire_in = {.name = "expire-in",
                                      .type = CLI_PERIOD,
                                      .value = "DURATION",
                                      .help = "rule: give this TTL to keys that have none"};
const cli_option cli_ttl_delete_idle = {
    .name = "delete-idle",
    .type = CLI_PERIOD,
    .value = "DURATION",
    .help = "rule: delete keys that have no TTL and have been idle for longer"};
const cli_option cli_ttl_cap_ttl = {
    .name = "cap-ttl",
    .type = CLI_PERIOD,
    .value = "DURATION",
    .help = "rule: shorten longer TTLs to this; keys with no TTL keep none"};
const cli_option cli_ttl_apply = {.name = "apply",
                                  .help = "carry out the rule, which otherwise only counts"};
const cli_option cli_ttl_undo_file = {
    .name = "undo-file",
    .type = CLI_FILE,
    .value = "FILE",
    .help = "save the keys here before changing them, and not in a new private file"};
const cli_option cli_ttl_no_undo = {.name = "no-undo",
                                    .help = "save nothing, so that the rule cannot be undone"};
const cli_option cli_ttl_ignore_replicas = {
    .name = "ignore-replicas",
    .help = "for --delete-idle, where replicas serve no reads: do not ask them"};
const cli_option cli_ttl_every = {.name = "every",
                                  .type = CLI_PERIOD,
                                  .value = "DURATION",
                                  .help = "sweep again after this rest, until stopped"};
const cli_option cli_ttl_takeover = {
    .name = "takeover",
    .type = CLI_PERIOD,
    .value = "DURATION",
    .help = "if this process dies, let another go on after so long; the default is 10s"};

/* Only on_pass prints results. */
typedef struct sweep {
    cli_call *call;
    tallis_sweep_options options;
} sweep;

static bool has_rule(const tallis_sweep_options *options)
{
    return options->expire_in_ms > 0 || options->delete_idle_ms > 0 || options->cap_ttl_ms > 0;
}

static bool has_saved(const tallis_sweep_progress *pass)
{
    return *pass->undo_file && pass->total_changed + pass->unconfirmed > 0;
}

static json_t *samples_json(const tallis_sweep_progress *pass)
{
    json_t *samples = json_array();
    for (size_t i = 0; i < pass->sample_count; i++) {
        const tallis_sweep_sample *sample = &pass->samples[i];
        json_t *object = cli_json_with_bytes(json_pack("{sb}", "truncated", sample->truncated),
                                             "key", sample->name, sample->name_size);
        samples = cli_json_with_item(samples, object);
    }
    return samples;
}

static json_t *pass_json(const tallis_sweep_options *options, const tallis_sweep_progress *pass)
{
    return json_pack("{sI sI sI sI sI sI sI sI sI sb sb so so}", "scanned",
                     (json_int_t)pass->scanned, "freed", (json_int_t)pass->freed, "selected",
                     (json_int_t)pass->selected, "changed", (json_int_t)pass->changed, "doubtful",
                     (json_int_t)pass->doubtful, "own", (json_int_t)pass->own, "too_large",
                     (json_int_t)pass->too_large, "unconfirmed", (json_int_t)pass->unconfirmed,
                     "moving_slots", (json_int_t)pass->moving_slots, "applied", options->apply,
                     "complete", pass->complete, "samples", samples_json(pass), "undo_file",
                     has_saved(pass) ? cli_json_text(pass->undo_file) : json_null());
}

static void print_samples(cli_call *call, const tallis_sweep_progress *pass)
{
    for (size_t i = 0; i < pass->sample_count; i++) {
        cli_printf(call, "  ");
        cli_print_escaped(call, pass->samples[i].name, pass->samples[i].name_size);
        cli_printf(call, "%s\n", pass->samples[i].truncated ? "..." : "");
    }
    if (pass->selected > pass->sample_count)
        cli_printf(call, "  and %" PRIu64 " more\n", pass->selected - pass->sample_count);
}

static void print_pass(cli_call *call, const tallis_sweep_options *options,
                       const tallis_sweep_progress *pass)
{
    cli_printf(call, "scanned %" PRIu64 " keys, freed %" PRIu64 " expired", pass->scanned,
               pass->freed);
    if (options->expire_in_ms > 0)
        cli_printf(call, ", %s %" PRIu64 " a TTL", options->apply ? "gave" : "would give",
                   pass->selected);
    else if (options->cap_ttl_ms > 0)
        cli_printf(call, ", %s %" PRIu64 " TTLs", options->apply ? "shortened" : "would shorten",
                   pass->selected);
    else if (options->delete_idle_ms > 0)
        cli_printf(call, ", %s %" PRIu64 " idle", options->apply ? "deleted" : "would delete",
                   pass->selected);
    cli_printf(call, "\n");
    if (!options->apply)
        print_samples(call, pass);
}

static void explain(const tallis_sweep_options *options, const tallis_sweep_progress *pass)
{
    cli_ttl_warn_of_moves(pass->moving_slots);
    if (pass->doubtful > 0)
        cli_say("spared %" PRIu64 " keys whose idle times may be wrong: they hold a small integer "
                "that the server shares, a snapshot is being written or has just been, a server "
                "restarted or was promoted too recently, or a replica could not be asked",
                pass->doubtful);
    if (pass->own > 0)
        cli_say("spared %" PRIu64
                " keys that Tallis uses, such as sequences, event counters and fenced keys",
                pass->own);
    if (pass->too_large > 0)
        cli_say("spared %" PRIu64
                " keys that are too large to save, at over %s; --no-undo includes them",
                pass->too_large, cli_size_show(TALLIS_SWEEP_SAVED_MAX).text);
    if (pass->unconfirmed > 0)
        cli_say("replies were lost, so up to %" PRIu64 " more keys may have been changed",
                pass->unconfirmed);
    if (has_rule(options) && !options->apply && pass->selected > 0)
        cli_say("no key was changed; add --apply to do it");
}

static void report(void *context, const tallis_error *error, const tallis_sweep_progress *pass)
{
    sweep *self = context;
    if (error && pass->changed + pass->unconfirmed == 0)
        return;
    flockfile(stderr);
    cli_progress_erase();
    (void)fflush(stderr);
    if (self->call->json)
        cli_print_json(self->call, pass_json(&self->options, pass));
    else
        print_pass(self->call, &self->options, pass);
    bool written = cli_flush(self->call);
    funlockfile(stderr);
    explain(&self->options, pass);
    if (!written)
        cli_stop_request();
}

static tallis_status read_options(sweep *self, tallis_error *error)
{
    const cli_call *call = self->call;
    tallis_sweep_options *options = &self->options;
    *options = (tallis_sweep_options){.size = sizeof *options,
                                      .match = cli_text(call, &cli_ttl_match),
                                      .expire_in_ms = cli_number(call, &cli_ttl_expire_in, 0),
                                      .jitter_ms = cli_number(call, &cli_ttl_jitter, 0),
                                      .delete_idle_ms = cli_number(call, &cli_ttl_delete_idle, 0),
                                      .cap_ttl_ms = cli_number(call, &cli_ttl_cap_ttl, 0),
                                      .apply = cli_given(call, &cli_ttl_apply),
                                      .interval_ms = cli_number(call, &cli_ttl_every, 0),
                                      .takeover_ms = cli_number(call, &cli_ttl_takeover, 0),
                                      .threads = cli_number(call, &cli_ttl_threads, 0),
                                      .rate = cli_number(call, &cli_ttl_rate, 0),
                                      .on_pass = report,
                                      .context = self,
                                      .undo_file = cli_text(call, &cli_ttl_undo_file),
                                      .no_undo = cli_given(call, &cli_ttl_no_undo),
                                      .ignore_replicas = cli_given(call, &cli_ttl_ignore_replicas)};
    if (has_rule(options) && !options->match)
        return cli_fail(error, TALLIS_INVALID, "a rule needs --match; for every key, --match '*'");
    if (options->apply && !has_rule(options))
        return cli_fail(error, TALLIS_INVALID,
                        "--apply needs --expire-in, --delete-idle or --cap-ttl");
    if (options->jitter_ms > 0 && options->expire_in_ms == 0 &&
        options->jitter_ms >= options->cap_ttl_ms)
        return cli_fail(error, TALLIS_INVALID, "--jitter needs --expire-in, or a longer --cap-ttl");
    if (options->takeover_ms > 0 && options->interval_ms == 0)
        return cli_fail(error, TALLIS_INVALID, "--takeover needs --every");
    if (options->ignore_replicas && options->delete_idle_ms == 0)
        return cli_fail(error, TALLIS_INVALID, "--ignore-replicas needs --delete-idle");
    if (options->undo_file && options->no_undo)
        return cli_exclusive(call, &cli_ttl_undo_file, &cli_ttl_no_undo, error);
    if ((options->expire_in_ms > 0) + (options->delete_idle_ms > 0) + (options->cap_ttl_ms > 0) > 1)
        return cli_fail(error, TALLIS_INVALID,
                        "give only one of --expire-in, --delete-idle and --cap-ttl");
    return TALLIS_OK;
}

/* Shows the sweeper's progress until it ends or the user stops it. */
static void follow(tallis_sweeper *sweeper)
{
    cli_progress bar = cli_progress_start("sweeping", "keys");
    tallis_sweep_progress now = {.size = sizeof now};
    while (!cli_stopped() && tallis_sweep_wait(sweeper, POLL_MS, NULL) == TALLIS_TIMED_OUT) {
        tallis_sweep_state before = now.state;
        tallis_sweep_progress_get(sweeper, &now);
        if (now.state == TALLIS_SWEEP_SCANNING && !now.complete)
            cli_ttl_show_progress(&bar, now.scanned, now.done);
        else if (now.state == TALLIS_SWEEP_STANDING_BY && before != now.state)
            cli_say("another process runs this sweep; standing by");
    }
    cli_progress_end(&bar);
}

tallis_status cli_ttl_sweep(cli_call *call, tallis_error *error)
{
    sweep self = {.call = call};
    tallis_sweeper *sweeper = NULL;
    tallis_status status = read_options(&self, error);
    if (status == TALLIS_OK)
        status = cli_connect(call, error);
    if (status == TALLIS_OK)
        status = cli_stop_catch(error);
    if (status == TALLIS_OK)
        status = tallis_sweep_start(call->client, &self.options, &sweeper, error);
    if (status != TALLIS_OK)
        return status;

    tallis_sweep_progress last = {.size = sizeof last};
    tallis_sweep_progress_get(sweeper, &last);
    if (*last.undo_file)
        cli_say("any key that is changed is first saved in %s", last.undo_file);
    follow(sweeper);
    status = tallis_sweep_stop(sweeper, &last, error);
    if (has_saved(&last))
        cli_say("to take the changes back, run this with the same URL: tallis ttl undo %s",
                last.undo_file);

    /* The usual code for a failure would say that nothing was changed. */
    if (status != TALLIS_OK && last.total_changed + last.unconfirmed > 0)
        call->exit_code = CLI_EXIT_UNKNOWN;
    else if (status == TALLIS_OK && !last.complete && self.options.interval_ms == 0)
        cli_ttl_note_stop(call);
    return status;
}

tallis_status cli_ttl_undo(cli_call *call, tallis_error *error)
{
    tallis_undo_totals totals = {.size = sizeof totals};
    tallis_status status = tallis_sweep_undo(call->client, call->operands[0], &totals, error);
    call->has_written = totals.restored > 0;
    if (status != TALLIS_OK && !call->has_written)
        return status;
    if (call->json)
        cli_print_json(call,
                       json_pack("{sI sI sb}", "restored", (json_int_t)totals.restored, "skipped",
                                 (json_int_t)totals.skipped, "cut_short", totals.cut_short));
    else
        cli_printf(call, "restored %" PRIu64 " keys, left %" PRIu64 " as they are\n",
                   totals.restored, totals.skipped);
    if (totals.cut_short)
        cli_say("the file ends in half a record, as after a crash; a sweep changes no key until "
                "its record is whole");
    return status;
}
