#include "cli.h"

#include <stdlib.h>

/* Random steps leave this many at a time, so that few are wasted if the reader goes. */
enum {
    ROUND_SIZE = 4096
};

static const cli_option start_option = {
    .name = "start", .type = CLI_INTEGER, .value = "N", .help = "the first number; default 1"};
static const cli_option count_option = {
    .name = "count", .type = CLI_POSITIVE, .value = "N", .help = "take N numbers"};
static const cli_option step_option = {.name = "random-step",
                                       .type = CLI_POSITIVE,
                                       .value = "MAX",
                                       .help = "step by a secret random amount from 1 to MAX"};

static tallis_status run_create(cli_call *call, tallis_error *error)
{
    const char *name = call->operands[0];
    bool created = false;
    tallis_status status =
        tallis_seq_create(call->client, name, cli_number(call, &start_option, 1), &created, error);
    if (status == TALLIS_OK && call->json)
        cli_print_json(call, json_pack("{so sb}", "name", cli_json_text(name), "created", created));
    else if (status == TALLIS_OK && !created)
        cli_say("sequence '%s' already exists, and stays as it is", name);
    return status;
}

static tallis_status print_run(cli_call *call, int64_t count, tallis_error *error)
{
    const char *name = call->operands[0];
    int64_t first = 0;
    tallis_status status =
        tallis_seq_reserve_once(call->client, name, count, cli_once(call), &first, error);
    for (int64_t i = 0; status == TALLIS_OK && i < count && cli_output_ok(call); i++)
        cli_print_named(call, name, "value", first + i);
    return status;
}

typedef struct answer {
    tallis_error *failure; /* the first of the whole command */
    bool taken;
    int64_t number;
} answer;

static void note_answer(void *context, const tallis_error *error, int64_t number)
{
    answer *own = context;
    own->taken = !error;
    own->number = number;
    if (error && own->failure->status == TALLIS_OK)
        *own->failure = *error;
}

/* Prints every number that was taken, even if another could not be. */
static tallis_status print_round(cli_call *call, answer *answers, size_t count, tallis_error *error)
{
    const char *name = call->operands[0];
    tallis_seq_options options = {.size = sizeof options,
                                  .random_step = cli_number(call, &step_option, 0),
                                  .once = cli_once(call)};
    tallis_error failure = {0};
    tallis_status status = TALLIS_OK;
    size_t asked = 0;
    for (; asked < count && status == TALLIS_OK; asked++) {
        answers[asked] = (answer){.failure = &failure};
        status = tallis_seq_next_async(call->client, name, &options, note_answer, &answers[asked],
                                       error);
    }
    (void)tallis_flush(call->client, NULL); /* every call has a callback to report to */
    for (size_t i = 0; i < asked; i++) {
        if (answers[i].taken)
            cli_print_named(call, name, "value", answers[i].number);
    }
    if (failure.status == TALLIS_OK)
        return status;
    *error = failure;
    return failure.status;
}

static tallis_status print_random(cli_call *call, int64_t count, tallis_error *error)
{
    answer *answers = calloc(ROUND_SIZE, sizeof *answers);
    if (!answers)
        return cli_fail_memory(error);
    tallis_status status = TALLIS_OK;
    for (; count > 0 && status == TALLIS_OK && cli_output_ok(call); count -= ROUND_SIZE)
        status = print_round(call, answers, count < ROUND_SIZE ? (size_t)count : ROUND_SIZE, error);
    free(answers);
    return status;
}

static tallis_status run_next(cli_call *call, tallis_error *error)
{
    int64_t count = cli_number(call, &count_option, 1);
    if (count > 1 && cli_given(call, &step_option) && cli_once(call))
        return cli_fail(error, TALLIS_INVALID, "with --random-step, --once takes only one number");
    return cli_given(call, &step_option) ? print_random(call, count, error)
                                         : print_run(call, count, error);
}

static tallis_status run_raise(cli_call *call, tallis_error *error)
{
    const char *name = call->operands[0];
    int64_t value = 0;
    tallis_status status =
        tallis_seq_raise(call->client, name, cli_operand_number(call, 1, 0), &value, error);
    if (status == TALLIS_OK)
        cli_print_named(call, name, "value", value);
    return status;
}

static tallis_status run_delete(cli_call *call, tallis_error *error)
{
    bool deleted = false;
    tallis_status status = tallis_seq_delete(call->client, call->operands[0], &deleted, error);
    if (status == TALLIS_OK)
        cli_print_outcome(call, call->operands[0], "deleted", deleted);
    return status;
}

static const cli_command subcommands[] = {
    {.name = "create",
     .summary = "make a sequence; one that exists stays as it is",
     .examples = {{"number invoices from 1000", "tallis seq create invoices --start 1000"}},
     .operands = "NAME",
     .options = {&start_option},
     .run = run_create},
    {.name = "next",
     .summary = "take numbers and print each on a line",
     .details = "If the sequence does not exist, the exit code is 1. Without --random-step, the "
                "numbers of one call are consecutive.",
     .examples = {{"take a number", "tallis seq next invoices"},
                  {"take three that do not reveal a count",
                   "tallis seq next invoices --count 3 --random-step 100"}},
     .operands = "NAME",
     .options = {&count_option, &step_option, &cli_option_once, &cli_option_once_for},
     .run = run_next},
    {.name = "raise",
     .summary = "make later numbers exceed N, and print the value now stored",
     .details = "It never lowers a sequence, and restores one whose key has gone.",
     .examples = {{"skip all that may have been issued since the backup",
                   "tallis seq raise invoices 50000"}},
     .operands = "NAME N",
     .run = run_raise},
    {.name = "delete",
     .summary = "remove a sequence, if there is one",
     .details = "This is the only way to start a sequence again, and so to repeat its numbers.",
     .examples = {{"forget a sequence that is no longer used", "tallis seq delete drafts"}},
     .operands = "NAME",
     .run = run_delete},
    {0},
};

const cli_command cli_command_seq = {
    .name = "seq",
    .summary = "take numbers that are never issued twice",
    .details = "A sequence is a Redis integer, the latest number taken, at the key NAME.",
    .subcommands = subcommands,
};
