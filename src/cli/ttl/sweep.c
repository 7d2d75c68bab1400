#include <inttypes.h>
#include <stdio.h>

#include "ttl/ttl.h"

enum {
    POLL_MS = 50
};

/* Only the sweeper's thread prints results. */
typedef struct sweep {
    cli_call *call;
    tallis_sweep_options options;
} sweep;

static bool has_rule(const tallis_sweep_options *options)
{
    return options->expire_in_ms > 0 || options->delete_idle_ms > 0;
}

static json_t *pass_json(const tallis_sweep_options *options, const tallis_sweep_progress *pass)
{
    return json_pack("{sI sI sI sI sI sI sI sb sb}", "scanned", (json_int_t)pass->scanned, "freed",
                     (json_int_t)pass->freed, "selected", (json_int_t)pass->selected, "changed",
                     (json_int_t)pass->changed, "doubtful", (json_int_t)pass->doubtful,
                     "unconfirmed", (json_int_t)pass->unconfirmed, "moving_slots",
                     (json_int_t)pass->moving_slots, "applied", options->apply, "complete",
                     pass->complete);
}

static void print_pass(cli_call *call, const tallis_sweep_options *options,
                       const tallis_sweep_progress *pass)
{
    cli_printf(call, "scanned %" PRIu64 " keys, freed %" PRIu64 " expired", pass->scanned,
               pass->freed);
    if (options->expire_in_ms > 0)
        cli_printf(call, ", %s %" PRIu64 " a TTL", options->apply ? "gave" : "would give",
                   pass->selected);
    else if (options->delete_idle_ms > 0)
        cli_printf(call, ", %s %" PRIu64 " idle", options->apply ? "deleted" : "would delete",
                   pass->selected);
    cli_printf(call, "\n");
}

static void explain(const tallis_sweep_options *options, const tallis_sweep_progress *pass)
{
    cli_ttl_warn_of_moves(pass->moving_slots);
    if (pass->doubtful > 0)
        cli_say("spared %" PRIu64 " keys whose idle times may be wrong: they hold a small integer "
                "that the server shares, it is writing a snapshot, or it has not been the primary "
                "for that long",
                pass->doubtful);
    if (pass->unconfirmed > 0)
        cli_say("replies were lost, so up to %" PRIu64 " more keys may have been changed",
                pass->unconfirmed);
    if (has_rule(options) && !options->apply && pass->selected > 0)
        cli_say("no key was changed; add --apply to do it");
}

static void report(void *context, const tallis_error *error, const tallis_sweep_progress *pass)
{
    sweep *job = context;
    if (error && pass->changed + pass->unconfirmed == 0)
        return;
    flockfile(stderr);
    cli_progress_erase();
    (void)fflush(stderr);
    if (job->call->json)
        cli_print_json(job->call, pass_json(&job->options, pass));
    else
        print_pass(job->call, &job->options, pass);
    bool written = cli_flush(job->call);
    funlockfile(stderr);
    explain(&job->options, pass);
    if (!written)
        cli_stop_request();
}

static tallis_status read_options(sweep *job, tallis_error *error)
{
    const cli_call *call = job->call;
    tallis_sweep_options *options = &job->options;
    *options = (tallis_sweep_options){.size = sizeof *options,
                                      .match = cli_text(call, &cli_ttl_match),
                                      .expire_in_ms = cli_number(call, &cli_ttl_expire_in, 0),
                                      .jitter_ms = cli_number(call, &cli_ttl_jitter, 0),
                                      .delete_idle_ms = cli_number(call, &cli_ttl_delete_idle, 0),
                                      .apply = cli_given(call, &cli_ttl_apply),
                                      .interval_ms = cli_number(call, &cli_ttl_every, 0),
                                      .takeover_ms = cli_number(call, &cli_ttl_takeover, 0),
                                      .threads = cli_number(call, &cli_ttl_threads, 0),
                                      .rate = cli_number(call, &cli_ttl_rate, 0),
                                      .on_pass = report,
                                      .context = job};
    if (has_rule(options) && !options->match)
        return cli_fail(error, TALLIS_INVALID, "a rule needs --match; for every key, --match '*'");
    if (options->apply && !has_rule(options))
        return cli_fail(error, TALLIS_INVALID, "--apply needs --expire-in or --delete-idle");
    if (options->jitter_ms > 0 && options->expire_in_ms == 0)
        return cli_fail(error, TALLIS_INVALID, "--jitter needs --expire-in");
    if (options->takeover_ms > 0 && options->interval_ms == 0)
        return cli_fail(error, TALLIS_INVALID, "--takeover needs --every");
    return cli_exclusive(call, &cli_ttl_expire_in, &cli_ttl_delete_idle, error);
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
    sweep job = {.call = call};
    tallis_sweeper *sweeper = NULL;
    tallis_status status = read_options(&job, error);
    if (status == TALLIS_OK)
        status = cli_connect(call, error);
    if (status == TALLIS_OK)
        status = cli_stop_catch(error);
    if (status == TALLIS_OK)
        status = tallis_sweep_start(call->client, &job.options, &sweeper, error);
    if (status != TALLIS_OK)
        return status;

    follow(sweeper);
    tallis_sweep_progress last = {.size = sizeof last};
    status = tallis_sweep_stop(sweeper, &last, error);

    /* The usual code for a failure would say that nothing was changed. */
    if (status != TALLIS_OK && last.total_changed + last.unconfirmed > 0)
        call->exit_code = CLI_EXIT_UNKNOWN;
    else if (status == TALLIS_OK && !last.complete && job.options.interval_ms == 0)
        cli_ttl_note_stop(call);
    return status;
}
