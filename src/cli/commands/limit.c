#include "cli.h"

#include <inttypes.h>

static const cli_option rule_option = {.name = "rule",
                                       .type = CLI_TEXT,
                                       .value = "N/PERIOD",
                                       .help = "allow N in each period, as in 10/1m; may repeat",
                                       .repeats = true};
static const cli_option algorithm_option = {.name = "algorithm",
                                            .type = CLI_CHOICE,
                                            .value = "sliding|fixed|bucket|threshold",
                                            .help = "how to count; default sliding"};
static const cli_option burst_option = {
    .name = "burst",
    .type = CLI_POSITIVE,
    .value = "N",
    .help = "the size of a bucket; give it once, or once for each rule",
    .repeats = true};
static const cli_option threshold_option = {
    .name = "threshold",
    .type = CLI_POSITIVE,
    .value = "N",
    .help = "the count from which calls restart the period; once, or once for each rule",
    .repeats = true};
static const cli_option cost_option = {
    .name = "cost", .type = CLI_POSITIVE, .value = "N", .help = "count as N calls"};
static const cli_option wait_option = {
    .name = "wait", .type = CLI_DURATION, .value = "DURATION", .help = "wait so long for room"};
static const cli_option outage_option = {.name = "on-outage",
                                         .type = CLI_CHOICE,
                                         .value = "fail|allow|deny",
                                         .help = "what to do if no server answers; default fail"};
static const cli_option headers_option = {.name = "headers",
                                          .help = "print the decision as HTTP headers"};

typedef struct request {
    const char *name;
    tallis_limit_policy policy;
    tallis_limit_rule rules[TALLIS_LIMIT_RULES_MAX];
    int64_t cost;
} request;

static size_t times_given(const cli_call *call, const cli_option *option)
{
    size_t count = 0;
    while (cli_text_at(call, option, count))
        count++;
    return count;
}

/* Reads the value for one rule of an option that is given once, or once for each. */
static tallis_status read_per_rule(const cli_call *call, const cli_option *option, size_t index,
                                   int64_t *number, tallis_error *error)
{
    size_t count = times_given(call, option);
    if (count > 1 && count != times_given(call, &rule_option))
        return cli_fail(error, TALLIS_INVALID, "give --%s once, or once for each --rule",
                        option->name);
    const char *text = cli_text_at(call, option, count > 1 ? index : 0);
    return text ? cli_integer_parse(text, option->name, number, error) : TALLIS_OK;
}

static tallis_status read_rules(const cli_call *call, request *out, tallis_error *error)
{
    size_t count = times_given(call, &rule_option);
    if (count == 0)
        return cli_fail(error, TALLIS_INVALID, "a rule is needed, as in --rule 10/1m");
    if (count > TALLIS_LIMIT_RULES_MAX)
        return cli_fail(error, TALLIS_INVALID, "there may be %d rules at most",
                        TALLIS_LIMIT_RULES_MAX);
    tallis_status status = TALLIS_OK;
    for (size_t i = 0; i < count && status == TALLIS_OK; i++) {
        tallis_limit_rule *rule = &out->rules[i];
        status = tallis_limit_rule_parse(cli_text_at(call, &rule_option, i), rule, error);
        if (status == TALLIS_OK)
            status = read_per_rule(call, &burst_option, i, &rule->burst, error);
        if (status == TALLIS_OK)
            status = read_per_rule(call, &threshold_option, i, &rule->threshold, error);
    }
    out->policy.rules = out->rules;
    out->policy.rule_count = count;
    return status;
}

/* Reads the request, and only then connects. */
static tallis_status prepare(cli_call *call, request *out, tallis_error *error)
{
    *out = (request){
        .name = call->operands[0],
        .policy = {.size = sizeof out->policy,
                   .algorithm = (tallis_limit_algorithm)cli_number(call, &algorithm_option, 0),
                   .on_outage = (tallis_limit_outage)cli_number(call, &outage_option, 0)},
        .cost = cli_number(call, &cost_option, 1),
    };
    tallis_status status = cli_exclusive(call, &headers_option, &cli_option_json, error);
    if (status == TALLIS_OK)
        status = read_rules(call, out, error);
    if (status == TALLIS_OK)
        status = tallis_limit_policy_check(&out->policy, out->cost, error);
    if (status != TALLIS_OK)
        return status;
    return out->policy.on_outage == TALLIS_LIMIT_FAIL ? cli_connect(call, error)
                                                      : cli_connect_lazily(call, error);
}

static void print_json(cli_call *call, const tallis_limit_decision *decision)
{
    cli_print_json(call, json_pack("{sb sI sI sI so*}", "allowed", decision->allowed, "remaining",
                                   (json_int_t)decision->remaining, "retry_after_ms",
                                   (json_int_t)decision->retry_after_ms, "reset_after_ms",
                                   (json_int_t)decision->reset_after_ms, "degraded",
                                   decision->degraded ? json_true() : NULL));
}

static void print_headers(cli_call *call, const tallis_limit_decision *decision)
{
    tallis_limit_headers headers;
    tallis_limit_headers_format(decision, &headers);
    if (*headers.rate_limit != '\0')
        cli_printf(call, "RateLimit: %s\nRateLimit-Policy: %s\n", headers.rate_limit,
                   headers.rate_limit_policy);
    if (*headers.retry_after != '\0')
        cli_printf(call, "Retry-After: %s\n", headers.retry_after);
}

static void print_decision(cli_call *call, const tallis_limit_decision *decision)
{
    if (call->json)
        print_json(call, decision);
    else if (cli_given(call, &headers_option))
        print_headers(call, decision);
    else
        cli_print_int(call, decision->remaining);
}

/* Prints a decision that is also the exit code. `cause` is why it is degraded, if it is. */
static void answer(cli_call *call, const tallis_limit_decision *decision, const tallis_error *cause)
{
    print_decision(call, decision);
    if (decision->degraded)
        cli_say("warning: degraded, and so %s: %s", decision->allowed ? "allowed" : "denied",
                cause->message);
    else if (!decision->allowed && !call->json)
        cli_say("denied: retry after %" PRId64 ".%03" PRId64 "s", decision->retry_after_ms / 1000,
                decision->retry_after_ms % 1000);
    call->exit_code = decision->allowed ? CLI_EXIT_DONE : CLI_EXIT_NO;
}

static tallis_status run_take(cli_call *call, tallis_error *error)
{
    request asked;
    tallis_limit_decision decision;
    tallis_status status = prepare(call, &asked, error);
    if (status == TALLIS_OK)
        status = tallis_limit_wait(call->client, asked.name, &asked.policy, asked.cost,
                                   cli_number(call, &wait_option, 0), &decision, error);
    if (status == TALLIS_OK)
        answer(call, &decision, error);
    return status;
}

static tallis_status run_peek(cli_call *call, tallis_error *error)
{
    request asked;
    tallis_limit_decision decision;
    tallis_status status = prepare(call, &asked, error);
    if (status == TALLIS_OK)
        status = tallis_limit_peek(call->client, asked.name, &asked.policy, asked.cost, &decision,
                                   error);
    if (status == TALLIS_OK)
        answer(call, &decision, error);
    return status;
}

static tallis_status run_refund(cli_call *call, tallis_error *error)
{
    request asked;
    tallis_limit_decision decision;
    tallis_status status = prepare(call, &asked, error);
    if (status == TALLIS_OK)
        status = tallis_limit_refund(call->client, asked.name, &asked.policy, asked.cost, NULL,
                                     &decision, error);
    if (status == TALLIS_OK)
        print_decision(call, &decision);
    return status;
}

static tallis_status run_reset(cli_call *call, tallis_error *error)
{
    const char *name = call->operands[0];
    tallis_status status = tallis_limit_reset(call->client, name, error);
    if (status == TALLIS_OK && call->json)
        cli_print_json(call, json_pack("{so sb}", "name", cli_json_text(name), "reset", true));
    return status;
}

#define POLICY_OPTIONS &rule_option, &algorithm_option, &burst_option, &threshold_option

static const cli_command subcommands[] = {
    {.name = "take",
     .summary = "count a call if every rule has room, and print how much room is left",
     .details = "A call that is denied counts for nothing, and the exit code is 1. --wait gives up "
                "as soon as it is clear that there will be no room in time.",
     .examples = {{"allow 10 a minute and 100 an hour",
                   "tallis limit take mail --rule 10/1m --rule 100/1h"},
                  {"pace a loop at 5 a second",
                   "tallis limit take api --rule 5/1s --algorithm bucket --burst 1 --wait 10s"},
                  {"guard a login",
                   "tallis limit take login:ann --rule 10/5m --algorithm threshold --threshold 5"}},
     .operands = "NAME",
     .options = {POLICY_OPTIONS, &cost_option, &wait_option, &outage_option, &headers_option},
     .flags = CLI_OFFLINE,
     .run = run_take},
    {.name = "peek",
     .summary = "print how much room there is, and count nothing",
     .details = "If a take would be denied, the exit code is 1.",
     .examples = {{"see what is left", "tallis limit peek mail --rule 10/1m --rule 100/1h"}},
     .operands = "NAME",
     .options = {POLICY_OPTIONS, &cost_option, &outage_option, &headers_option},
     .flags = CLI_OFFLINE | CLI_READ_ONLY,
     .run = run_peek},
    {.name = "refund",
     .summary = "give back the oldest call that still counts, and print how much room there is",
     .examples = {{"the mail was not sent", "tallis limit refund mail --rule 10/1m --rule 100/1h"}},
     .operands = "NAME",
     .options = {POLICY_OPTIONS, &cost_option},
     .flags = CLI_OFFLINE,
     .run = run_refund},
    {.name = "reset",
     .summary = "forget all that a limiter has counted",
     .details = "The options change nothing, and are there so that a script can pass the same ones "
                "to every subcommand.",
     .examples = {{"after a good password", "tallis limit reset login:ann"}},
     .operands = "NAME",
     .options = {POLICY_OPTIONS},
     .run = run_reset},
    {0},
};

const cli_command cli_command_limit = {
    .name = "limit",
    .summary = "limit the rate of calls, across all hosts",
    .details = "A sliding window never allows more than N in any span of one period. A fixed "
               "window starts at the first call. A bucket allows a steady rate, with bursts. With "
               "a threshold, each allowed call from that count on starts the period again.",
    .subcommands = subcommands,
};
