/* Running workers until a signal comes, or until nothing is waiting. */
#include "event/event.h"

static void on_drained(void *outcome, const tallis_error *error)
{
    *(tallis_error *)outcome = error ? *error : (tallis_error){0};
    cli_stop_request();
}

static tallis_status start(cli_call *call, tallis_event_workers **workers, tallis_error *error)
{
    bool all = cli_given(call, &cli_event_all);
    if (all == (call->operand_count > 0))
        return cli_fail(error, TALLIS_INVALID, "give either the names of counters or --all");
    tallis_event_workers_options options = {
        .size = sizeof options,
        .workers = cli_number(call, &cli_event_workers, 0),
        .history = cli_number(call, &cli_event_history, 0),
        .history_ms = cli_number(call, &cli_event_history_for, 0),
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

tallis_status cli_event_work(cli_call *call, tallis_error *error)
{
    tallis_event_workers *workers = NULL;
    tallis_error outcome = {0};
    tallis_status status = start(call, &workers, error);
    if (status == TALLIS_OK && cli_given(call, &cli_event_drain))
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
