#include "cli.h"

#include <stdlib.h>
#include <string.h>

static const cli_option ttl_option = {.name = "ttl",
                                      .type = CLI_PERIOD,
                                      .value = "DURATION",
                                      .help =
                                          "if this creates the counter, expire it after so long"};
static const cli_option min_option = {
    .name = "min", .type = CLI_INTEGER, .value = "N", .help = "refuse a result below N"};
static const cli_option max_option = {
    .name = "max", .type = CLI_INTEGER, .value = "N", .help = "refuse a result above N"};
static const cli_option if_option = {
    .name = "if", .type = CLI_INTEGER, .value = "N", .help = "only if the counter now equals N"};
static const cli_option previous_option = {.name = "previous",
                                           .help = "print the value that was replaced instead"};

static tallis_counter_options read_options(cli_call *call)
{
    return (tallis_counter_options){.size = sizeof(tallis_counter_options),
                                    .ttl_ms = cli_number(call, &ttl_option, 0),
                                    .has_min = cli_given(call, &min_option),
                                    .has_max = cli_given(call, &max_option),
                                    .min = cli_number(call, &min_option, 0),
                                    .max = cli_number(call, &max_option, 0),
                                    .once = cli_once(call)};
}

static tallis_status add(cli_call *call, int64_t delta, tallis_error *error)
{
    const char *name = call->operands[0];
    tallis_counter_options options = read_options(call);
    int64_t value = 0;
    tallis_status status =
        tallis_counter_add_with(call->client, name, delta, &options, &value, error);
    if (status == TALLIS_OK)
        cli_print_named(call, name, "value", value);
    return status;
}

static tallis_status run_incr(cli_call *call, tallis_error *error)
{
    return add(call, cli_operand_number(call, 1, 1), error);
}

static tallis_status run_decr(cli_call *call, tallis_error *error)
{
    int64_t delta = 0;
    tallis_status status = cli_decrement(call, &delta, error);
    return status == TALLIS_OK ? add(call, delta, error) : status;
}

static tallis_status run_get(cli_call *call, tallis_error *error)
{
    int64_t *values = calloc(call->operand_count, sizeof *values);
    if (!values)
        return cli_fail_memory(error);
    tallis_status status =
        tallis_counter_get_many(call->client, call->operands, call->operand_count, values, error);
    for (size_t i = 0; status == TALLIS_OK && i < call->operand_count; i++)
        cli_print_named(call, call->operands[i], "value", values[i]);
    free(values);
    return status;
}

static tallis_status replace(cli_call *call, int64_t value, int64_t *previous, tallis_error *error)
{
    const char *name = call->operands[0];
    tallis_counter_options options = read_options(call);
    if (cli_given(call, &if_option))
        return tallis_counter_compare_set(call->client, name, cli_number(call, &if_option, 0),
                                          value, &options, previous, error);
    /* Only a reset refuses to take an evicted count for 0. */
    if (call->operand_count == 1 && cli_given(call, &previous_option))
        return tallis_counter_reset(call->client, name, previous, error);
    return tallis_counter_set(call->client, name, value, &options, previous, error);
}

static tallis_status store(cli_call *call, int64_t value, tallis_error *error)
{
    const char *name = call->operands[0];
    int64_t previous = 0;
    tallis_status status = replace(call, value, &previous, error);
    if (status != TALLIS_OK)
        return status;
    if (call->json)
        cli_print_json(call, json_pack("{so sI sI}", "name", cli_json_text(name), "value",
                                       (json_int_t)value, "previous", (json_int_t)previous));
    else
        cli_print_int(call, cli_given(call, &previous_option) ? previous : value);
    return TALLIS_OK;
}

static tallis_status run_set(cli_call *call, tallis_error *error)
{
    return store(call, cli_operand_number(call, 1, 0), error);
}

static tallis_status run_reset(cli_call *call, tallis_error *error)
{
    return store(call, 0, error);
}

static tallis_status run_transfer(cli_call *call, tallis_error *error)
{
    const char *const *names = call->operands;
    tallis_counter_options options = read_options(call);
    int64_t values[2] = {0};
    tallis_status status = tallis_counter_transfer(
        call->client, names[0], names[1], cli_operand_number(call, 2, 0), &options, values, error);
    if (status == TALLIS_OK && call->json)
        cli_print_json(
            call, json_pack("{sI sI}", "from", (json_int_t)values[0], "to", (json_int_t)values[1]));
    for (size_t i = 0; status == TALLIS_OK && !call->json && i < CLI_COUNT(values); i++)
        cli_print_int(call, values[i]);
    return status;
}

/* Reads NAME=N. The change's name is the caller's to free. */
static tallis_status read_change(const char *word, const tallis_counter_options *bounds,
                                 tallis_counter_change *change, tallis_error *error)
{
    const char *equals = strrchr(word, '=');
    if (!equals)
        return cli_fail(error, TALLIS_INVALID, "'%.160s' is not NAME=N, as in stock=-2", word);
    *change = (tallis_counter_change){.name = strndup(word, (size_t)(equals - word)),
                                      .has_min = bounds->has_min,
                                      .has_max = bounds->has_max,
                                      .min = bounds->min,
                                      .max = bounds->max};
    if (!change->name)
        return cli_fail_memory(error);
    return cli_integer_parse(equals + 1, "N", &change->delta, error);
}

static tallis_status run_add_all(cli_call *call, tallis_error *error)
{
    size_t count = call->operand_count;
    if (count > TALLIS_COUNTER_STEP_MAX)
        return cli_fail(error, TALLIS_INVALID, "a step has at most %d counters",
                        TALLIS_COUNTER_STEP_MAX);
    tallis_counter_options options = read_options(call);
    tallis_counter_change changes[TALLIS_COUNTER_STEP_MAX] = {0};
    int64_t values[TALLIS_COUNTER_STEP_MAX];
    tallis_status status = TALLIS_OK;
    for (size_t i = 0; i < count && status == TALLIS_OK; i++)
        status = read_change(call->operands[i], &options, &changes[i], error);
    if (status == TALLIS_OK)
        status = tallis_counter_add_all(call->client, changes, count, options.once, values, error);
    for (size_t i = 0; i < count; i++) {
        if (status == TALLIS_OK)
            cli_print_named(call, changes[i].name, "value", values[i]);
        free((char *)changes[i].name);
    }
    return status;
}

static tallis_status run_delete(cli_call *call, tallis_error *error)
{
    bool deleted = false;
    tallis_status status = tallis_counter_delete(call->client, call->operands[0], &deleted, error);
    if (status == TALLIS_OK)
        cli_print_outcome(call, call->operands[0], "deleted", deleted);
    return status;
}

static const cli_command subcommands[] = {
    {.name = "incr",
     .summary = "add N, or 1, and print the new value",
     .details = "A result outside --min or --max changes nothing, and the exit code is 1.",
     .examples = {{"count a hit", "tallis counter incr hits"},
                  {"count for an hour from the first hit", "tallis counter incr recent --ttl 1h"}},
     .operands = "NAME [N]",
     .options = {&ttl_option, &min_option, &max_option, &cli_option_once, &cli_option_once_for},
     .run = run_incr},
    {.name = "decr",
     .summary = "subtract N, or 1, and print the new value",
     .details = "A result outside --min or --max changes nothing, and the exit code is 1.",
     .examples = {{"sell 3 unless the stock would go below 0",
                   "tallis counter decr stock 3 --min 0"}},
     .operands = "NAME [N]",
     .options = {&ttl_option, &min_option, &max_option, &cli_option_once, &cli_option_once_for},
     .run = run_decr},
    {.name = "get",
     .summary = "print each value on a line; a missing counter reads 0",
     .examples = {{"read two counters", "tallis counter get hits stock"}},
     .operands = "NAME...",
     .flags = CLI_READ_ONLY,
     .run = run_get},
    {.name = "set",
     .summary = "store N and print it",
     .details = "An existing counter keeps its expiry. If --if does not hold, nothing changes and "
                "the exit code is 1.",
     .examples = {{"restock", "tallis counter set stock 100"},
                  {"only if nobody has changed it", "tallis counter set stock 50 --if 100"}},
     .operands = "NAME N",
     .options = {&ttl_option, &if_option, &previous_option, &cli_option_once, &cli_option_once_for},
     .run = run_set},
    {.name = "reset",
     .summary = "store 0 and print it",
     .examples = {{"take the count and start again, losing no hit",
                   "tallis counter reset hits --previous"}},
     .operands = "NAME",
     .options = {&previous_option},
     .run = run_reset},
    {.name = "transfer",
     .summary = "move N from one counter to another, and print both values",
     .details = "Both change or neither does. If FROM would go below --min, which is 0 by default, "
                "or TO above --max, the exit code is 1. On a Cluster the names need one {tag}.",
     .examples = {{"pay 3 for an order, with an overdraft of up to 10",
                   "tallis counter transfer '{bank}ada' '{bank}shop' 3 --min -10 --once order-7"}},
     .operands = "FROM TO N",
     .options = {&min_option, &max_option, &cli_option_once, &cli_option_once_for},
     .run = run_transfer},
    {.name = "add-all",
     .summary = "add to several counters in one step, and print each new value",
     .details = "All change or none does. If any would go below --min or above --max, the exit "
                "code is 1. On a Cluster the names need one {tag}.",
     .examples = {{"sell 2 for 30, unless the stock would go below 0",
                   "tallis counter add-all '{shop}stock=-2' '{shop}income=30' --min 0"}},
     .operands = "NAME=N...",
     .options = {&min_option, &max_option, &cli_option_once, &cli_option_once_for},
     .run = run_add_all},
    {.name = "delete",
     .summary = "remove a counter, if there is one",
     .examples = {{"forget a count", "tallis counter delete hits"}},
     .operands = "NAME",
     .run = run_delete},
    {0},
};

const cli_command cli_command_counter = {
    .name = "counter",
    .summary = "count exactly, in 64 bits",
    .details = "A counter is a Redis integer at the key NAME.",
    .subcommands = subcommands,
};
