#include "cli.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "monitor/monitor.h"
#include "table.h"
#include "text.h"

enum {
    HOUR_MS = 3600000,
    DAY_MS = 24 * HOUR_MS
};

static const cli_option rule_option = {.name = "rule",
                                       .type = CLI_TEXT,
                                       .value = "N/PERIOD",
                                       .help = "allow N in each period, as in 10/1m; may repeat",
                                       .repeats = true};
static const cli_option algorithm_option = {.name = "algorithm",
                                            .type = CLI_CHOICE,
                                            .value = "sliding|fixed|bucket|threshold|calendar",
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
static const cli_option zone_option = {.name = "tz",
                                       .type = CLI_TEXT,
                                       .value = "ZONE",
                                       .help = "the calendar's time zone; default UTC"};
static const cli_option lockout_option = {.name = "lockout",
                                          .type = CLI_PERIOD,
                                          .value = "DURATION",
                                          .help = "after a denial, deny every call for so long"};
static const cli_option cost_option = {
    .name = "cost", .type = CLI_POSITIVE, .value = "N", .help = "count as N calls"};
static const cli_option wait_option = {
    .name = "wait", .type = CLI_DURATION, .value = "DURATION", .help = "wait so long for room"};
static const cli_option outage_option = {.name = "on-outage",
                                         .type = CLI_CHOICE,
                                         .value = "fail|allow|deny",
                                         .help = "what to do if the server fails; default fail"};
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
    out->policy.rule_count = count;
    return status;
}

/* Reads all of a request but its name and rules. */
static void read_policy(const cli_call *call, request *out)
{
    *out = (request){
        .policy = {.size = sizeof out->policy,
                   .rules = out->rules,
                   .algorithm = (tallis_limit_algorithm)cli_number(call, &algorithm_option, 0),
                   .on_outage = (tallis_limit_outage)cli_number(call, &outage_option, 0),
                   .time_zone = cli_text(call, &zone_option),
                   .lockout_ms = cli_number(call, &lockout_option, 0)},
        .cost = cli_number(call, &cost_option, 1),
    };
}

/* Checks the requests, and only then connects. */
static tallis_status check_and_connect(cli_call *call, const request *requests, size_t count,
                                       tallis_error *error)
{
    tallis_status status = cli_exclusive(call, &headers_option, &cli_option_json, error);
    for (size_t i = 0; i < count && status == TALLIS_OK; i++)
        status = tallis_limit_policy_check(&requests[i].policy, requests[i].cost, error);
    if (status != TALLIS_OK)
        return status;
    return cli_number(call, &outage_option, 0) == TALLIS_LIMIT_FAIL
               ? cli_connect(call, error)
               : cli_connect_lazily(call, error);
}

static tallis_status prepare(cli_call *call, request *out, tallis_error *error)
{
    read_policy(call, out);
    out->name = call->operands[0];
    tallis_status status = read_rules(call, out, error);
    return status == TALLIS_OK ? check_and_connect(call, out, 1, error) : status;
}

static json_t *json_of(const tallis_limit_decision *decision)
{
    return json_pack("{sb sI sI sI so*}", "allowed", decision->allowed, "remaining",
                     (json_int_t)decision->remaining, "retry_after_ms",
                     (json_int_t)decision->retry_after_ms, "reset_after_ms",
                     (json_int_t)decision->reset_after_ms, "degraded",
                     decision->degraded ? json_true() : NULL);
}

static void print_headers(cli_call *call, const tallis_limit_headers *headers)
{
    if (*headers->rate_limit != '\0')
        cli_printf(call, "RateLimit: %s\nRateLimit-Policy: %s\n", headers->rate_limit,
                   headers->rate_limit_policy);
    if (*headers->retry_after != '\0')
        cli_printf(call, "Retry-After: %s\n", headers->retry_after);
}

static void print_decision(cli_call *call, const tallis_limit_decision *decision)
{
    tallis_limit_headers headers;
    tallis_limit_headers_format(decision, &headers);
    if (call->json)
        cli_print_json(call, json_of(decision));
    else if (cli_given(call, &headers_option))
        print_headers(call, &headers);
    else
        cli_print_int(call, decision->remaining);
}

/* Makes the decision the exit code. `cause` is why it is degraded, if it is, and `refuser` names
 * the one of several limiters that denied it. */
static void conclude(cli_call *call, const tallis_limit_decision *decision, const char *refuser,
                     const tallis_error *cause)
{
    int64_t wait_ms = decision->retry_after_ms;
    char in_units[sizeof(cli_duration) + sizeof " ()"] = "";
    if (wait_ms >= HOUR_MS)
        (void)snprintf(in_units, sizeof in_units, " (%s)", cli_duration_of(wait_ms).text);
    if (decision->degraded)
        cli_say("warning: degraded, and so %s: %s", decision->allowed ? "allowed" : "denied",
                cause->message);
    else if (!decision->allowed && !call->json)
        cli_say("denied%s%s%s: retry after %" PRId64 ".%03" PRId64 "s%s", refuser ? " by '" : "",
                refuser ? refuser : "", refuser ? "'" : "", wait_ms / 1000, wait_ms % 1000,
                in_units);
    call->exit_code = decision->allowed ? CLI_EXIT_DONE : CLI_EXIT_NO;
}

static void answer(cli_call *call, const tallis_limit_decision *decision, const tallis_error *cause)
{
    print_decision(call, decision);
    conclude(call, decision, NULL, cause);
}

static tallis_status run_take(cli_call *call, tallis_error *error)
{
    request asked;
    tallis_limit_decision decision;
    const tallis_limit_options options = {.size = sizeof options, .once = cli_once(call)};
    tallis_status status = cli_exclusive(call, &wait_option, &cli_option_once, error);
    if (status == TALLIS_OK)
        status = prepare(call, &asked, error);
    if (status == TALLIS_OK && cli_given(call, &wait_option))
        status = tallis_limit_wait(call->client, asked.name, &asked.policy, asked.cost,
                                   cli_number(call, &wait_option, 0), &decision, error);
    else if (status == TALLIS_OK)
        status = tallis_limit_take_with(call->client, asked.name, &asked.policy, asked.cost,
                                        options.once ? &options : NULL, &decision, error);
    if (status == TALLIS_OK)
        answer(call, &decision, error);
    return status;
}

/* Reads NAME=RULE[,RULE]..., and cuts it up. A rule has no `=`, so a name may. */
static tallis_status read_limiter(char *word, request *out, tallis_error *error)
{
    char *rules = strrchr(word, '=');
    if (!rules)
        return cli_fail(error, TALLIS_INVALID, "'%.160s' is not NAME=RULE, as in user:ada=10/1m",
                        word);
    *rules++ = '\0';
    out->name = word;
    tallis_status status = TALLIS_OK;
    while (rules && status == TALLIS_OK) {
        if (out->policy.rule_count == TALLIS_LIMIT_RULES_MAX)
            return cli_fail(error, TALLIS_INVALID, "a limiter may have %d rules at most",
                            TALLIS_LIMIT_RULES_MAX);
        status = tallis_limit_rule_parse(strsep(&rules, ","), &out->rules[out->policy.rule_count++],
                                         error);
    }
    return status;
}

/* Without --algorithm, the limiters with a rule by the month are calendars, and only they take
 * --tz.
 */
static void choose_calendars(const cli_call *call, request *requests, size_t count)
{
    bool any = false;
    for (size_t i = 0; i < count && !cli_given(call, &algorithm_option); i++) {
        for (size_t j = 0; j < requests[i].policy.rule_count; j++) {
            if (requests[i].rules[j].period_months > 0)
                requests[i].policy.algorithm = TALLIS_LIMIT_CALENDAR;
        }
        any |= requests[i].policy.algorithm == TALLIS_LIMIT_CALENDAR;
    }
    for (size_t i = 0; i < count && any; i++) {
        if (requests[i].policy.algorithm != TALLIS_LIMIT_CALENDAR)
            requests[i].policy.time_zone = NULL;
    }
}

static void answer_jointly(cli_call *call, const tallis_limit_joint_decision *joint,
                           const char *const *names, const tallis_error *cause)
{
    const char *refuser = joint->refused_by < 0 ? NULL : names[joint->refused_by];
    tallis_limit_headers headers;
    tallis_limit_joint_headers_format(joint, NULL, &headers);
    if (call->json) {
        json_t *object = json_of(&joint->overall);
        json_object_set_new(object, "refused_by", refuser ? cli_json_text(refuser) : json_null());
        cli_print_json(call, object);
    } else if (cli_given(call, &headers_option)) {
        print_headers(call, &headers);
    } else {
        cli_print_int(call, joint->overall.remaining);
    }
    conclude(call, &joint->overall, refuser, cause);
}

static tallis_status run_take_all(cli_call *call, tallis_error *error)
{
    size_t count = call->operand_count;
    if (count > TALLIS_LIMIT_JOINT_MAX)
        return cli_fail(error, TALLIS_INVALID, "a decision may have %d limiters at most",
                        TALLIS_LIMIT_JOINT_MAX);
    char *names[TALLIS_LIMIT_JOINT_MAX] = {0};
    request asked[TALLIS_LIMIT_JOINT_MAX];
    tallis_limit_request requests[TALLIS_LIMIT_JOINT_MAX];
    tallis_status status = TALLIS_OK;
    for (size_t i = 0; i < count && status == TALLIS_OK; i++) {
        read_policy(call, &asked[i]);
        names[i] = strdup(call->operands[i]);
        if (names[i])
            status = read_limiter(names[i], &asked[i], error);
        else
            status = cli_fail_memory(error);
        requests[i] = (tallis_limit_request){
            .name = names[i], .policy = &asked[i].policy, .cost = asked[i].cost};
    }

    tallis_limit_joint_decision joint;
    const tallis_limit_options options = {.size = sizeof options, .once = cli_once(call)};
    if (status == TALLIS_OK) {
        choose_calendars(call, asked, count);
        status = check_and_connect(call, asked, count, error);
    }
    if (status == TALLIS_OK)
        status = tallis_limit_take_all(call->client, requests, count, &options, &joint, error);
    if (status == TALLIS_OK)
        answer_jointly(call, &joint, (const char *const *)names, error);
    for (size_t i = 0; i < count; i++)
        free(names[i]);
    return status;
}

static const char *const algorithms[] = {"sliding", "fixed", "bucket", "threshold", "calendar"};

static void print_status_json(cli_call *call, const tallis_limit_info *info)
{
    json_t *rules = json_array();
    for (const tallis_limit_usage *rule = info->rules; rule < info->rules + info->rule_count;
         rule++)
        json_array_append_new(
            rules,
            json_pack("{ss sI sI so sI}", "algorithm", algorithms[rule->algorithm], "period_ms",
                      (json_int_t)rule->period_ms, "used", (json_int_t)rule->used, "limit",
                      rule->limit ? json_integer(rule->limit) : json_null(), "reset_after_ms",
                      (json_int_t)rule->reset_after_ms));
    cli_print_json(call, json_pack("{so sb sI sI so}", "name", cli_json_text(call->operands[0]),
                                   "blocked", info->blocked, "retry_after_ms",
                                   (json_int_t)info->retry_after_ms, "lockout_ms",
                                   (json_int_t)info->lockout_ms, "rules", rules));
}

static void print_status(cli_call *call, const tallis_limit_info *info)
{
    static const cli_column columns[] = {{"ALGORITHM", false},
                                         {"PERIOD", true},
                                         {"USED", true},
                                         {"LIMIT", true},
                                         {"RESETS IN", true}};
    if (info->blocked)
        cli_printf(call, "blocked for %s%s\n", cli_duration_of(info->retry_after_ms).text,
                   info->lockout_ms > 0 ? ", by a lockout" : "");
    else if (info->rule_count == 0)
        cli_printf(call, "nothing is counted\n");
    if (info->rule_count == 0)
        return;
    cli_table *table = cli_table_new(columns, CLI_COUNT(columns));
    for (const tallis_limit_usage *rule = info->rules; rule < info->rules + info->rule_count;
         rule++) {
        cli_table_text(table, algorithms[rule->algorithm]);
        bool is_month = rule->algorithm == TALLIS_LIMIT_CALENDAR && rule->period_ms > DAY_MS;
        cli_table_text(table, is_month ? "month" : cli_duration_of(rule->period_ms).text);
        cli_table_int(table, rule->used);
        if (rule->limit > 0)
            cli_table_int(table, rule->limit);
        else
            cli_table_text(table, "-");
        cli_table_text(table, cli_duration_of(rule->reset_after_ms).text);
    }
    cli_table_print(call, table);
}

static tallis_status run_status(cli_call *call, tallis_error *error)
{
    tallis_limit_info info = {.size = sizeof info};
    tallis_status status = tallis_limit_status(call->client, call->operands[0], &info, error);
    if (status == TALLIS_OK)
        (call->json ? print_status_json : print_status)(call, &info);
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

    /* The status serves only the message. A user who may not read it can still reset. */
    tallis_limit_info info = {.size = sizeof info};
    tallis_status status = tallis_limit_status(call->client, name, &info, error);
    bool was_empty = status == TALLIS_OK && info.rule_count == 0 && !info.blocked;
    if (status != TALLIS_UNAVAILABLE)
        status = tallis_limit_reset(call->client, name, error);
    if (status == TALLIS_OK && was_empty)
        cli_say("limiter '%s' had nothing to reset", name);
    if (status == TALLIS_OK)
        cli_print_outcome(call, name, "reset", true);
    return status;
}

#define POLICY_OPTIONS                                                                             \
    &rule_option, &algorithm_option, &burst_option, &threshold_option, &zone_option, &lockout_option
#define TAKE_OPTIONS                                                                               \
    &cost_option, &outage_option, &headers_option, &cli_option_once, &cli_option_once_for

static const cli_command subcommands[] = {
    {.name = "take",
     .summary = "count a call if every rule has room, and print how much room is left",
     .details = "A call that is denied counts for nothing, and the exit code is 1. --wait gives up "
                "as soon as it is clear that there will be no room in time.",
     .examples =
         {{"allow 10 a minute and 100 an hour",
           "tallis limit take mail --rule 10/1m --rule 100/1h"},
          {"pace a loop at 5 a second",
           "tallis limit take api --rule 5/1s --algorithm bucket --burst 1 --wait 10s"},
          {"guard a login", "tallis limit take login:ann --rule 5/1m --lockout 15m"},
          {"keep a monthly quota",
           "tallis limit take plan:7 --rule 1000/month --algorithm calendar --tz Asia/Tokyo"}},
     .operands = "NAME",
     .options = {POLICY_OPTIONS, &wait_option, TAKE_OPTIONS},
     .flags = CLI_OFFLINE,
     .run = run_take},
    {.name = "take-all",
     .summary = "count a call against several limiters, or against none",
     .details = "Each operand is a limiter's name and its rules, with commas between the rules. If "
                "any limiter has no room, none is charged and the exit code is 1. A limiter "
                "with a rule by the month is a calendar, unless you give --algorithm. --headers "
                "calls the limiters limit-1, limit-2 and so on, and never shows their names.",
     .examples = {{"limit a user and the user's organisation",
                   "tallis limit take-all user:ada=10/1m,100/1h org:7=1000/1h"}},
     .operands = "NAME=RULE...",
     .options = {&algorithm_option, &zone_option, &lockout_option, TAKE_OPTIONS},
     .flags = CLI_OFFLINE,
     .run = run_take_all},
    {.name = "status",
     .summary = "show what a limiter has counted, with no rule needed",
     .details = "LIMIT shows - until a window is full, because the server stores the limit only "
                "then. `limit list` prints the names.",
     .examples = {{"see why a user is denied", "tallis limit status login:ann"}},
     .operands = "NAME",
     .flags = CLI_READ_ONLY,
     .run = run_status},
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
     .details = "Give the same rules, algorithm and time zone as the takes had.",
     .examples = {{"the mail was not sent", "tallis limit refund mail --rule 10/1m --rule 100/1h"}},
     .operands = "NAME",
     .options = {POLICY_OPTIONS, &cost_option},
     .flags = CLI_OFFLINE,
     .run = run_refund},
    {.name = "reset",
     .summary = "unblock a limiter, by forgetting all that it has counted",
     .details =
         "No rule is needed. --rule and the other options of a policy are accepted and ignored, so "
         "that a script can pass the same ones to every subcommand.",
     .examples = {{"after a good password", "tallis limit reset login:ann"}},
     .operands = "NAME",
     .options = {POLICY_OPTIONS},
     .run = run_reset},
    {.name = "list",
     .summary = "print each limiter that is counting",
     .examples = {{"see who is being refused", "tallis limit list --blocked"}},
     .options = {&cli_list_match, &cli_list_blocked},
     .flags = CLI_READ_ONLY,
     .run = cli_list},
    {0},
};

const cli_command cli_command_limit = {
    .name = "limit",
    .summary = "limit the rate of calls, across all hosts",
    .details = "A sliding window never allows more than N in any span of one period. A fixed "
               "window starts at the first call. A bucket allows a steady rate, with bursts. With "
               "a threshold, the period starts again at each allowed call once the count has "
               "reached the threshold. A calendar counts in each day or month of a time zone.",
    .subcommands = subcommands,
};
