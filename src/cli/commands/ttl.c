#include "ttl/ttl.h"

#include <string.h>

/* In the order of tallis_ttl_condition, from TALLIS_TTL_IF_NONE. */
static const cli_option if_option = {
    .name = "if",
    .type = CLI_CHOICE,
    .value = "none|longer|shorter",
    .help = "only if the key has no TTL, or the new TTL is longer, or shorter"};

static void print_json(cli_call *call, json_t *object)
{
    const char *key = call->operands[0];
    cli_print_json(call, cli_json_with_bytes(object, "key", key, strlen(key)));
}

static tallis_status run_get(cli_call *call, tallis_error *error)
{
    int64_t ttl_ms = 0;
    tallis_status status = tallis_ttl_get(call->client, call->operands[0], &ttl_ms, error);
    if (status != TALLIS_OK)
        return status;
    bool none = ttl_ms == TALLIS_TTL_NONE;
    if (call->json)
        print_json(call, json_pack("{so}", "ttl_ms", none ? json_null() : json_integer(ttl_ms)));
    else if (none)
        cli_printf(call, "none\n");
    else
        cli_print_int(call, (ttl_ms + 999) / 1000);
    return TALLIS_OK;
}

static tallis_status conclude(cli_call *call, tallis_status status)
{
    if (status == TALLIS_OK && call->json)
        print_json(call, json_pack("{sb}", "applied", true));
    return status;
}

static tallis_ttl_options read_options(const cli_call *call, bool absolute)
{
    int64_t condition = TALLIS_TTL_IF_NONE + cli_number(call, &if_option, -1);
    return (tallis_ttl_options){.size = sizeof(tallis_ttl_options),
                                .absolute = absolute,
                                .jitter_ms = cli_number(call, &cli_ttl_jitter, 0),
                                .condition = (tallis_ttl_condition)condition};
}

static tallis_status run_set(cli_call *call, tallis_error *error)
{
    tallis_ttl_options options = read_options(call, false);
    return conclude(call, tallis_ttl_set(call->client, call->operands[0],
                                         cli_operand_number(call, 1, 0), &options, error));
}

static tallis_status run_at(cli_call *call, tallis_error *error)
{
    tallis_ttl_options options = read_options(call, true);
    int64_t time_ms = 0;
    if (__builtin_mul_overflow(cli_operand_number(call, 1, 0), 1000, &time_ms))
        return cli_fail(error, TALLIS_INVALID, "N must be a Unix time in seconds");
    return conclude(call,
                    tallis_ttl_set(call->client, call->operands[0], time_ms, &options, error));
}

static tallis_status run_store(cli_call *call, tallis_error *error)
{
    tallis_ttl_options options = read_options(call, false);
    const char *value = call->operands[2];
    return conclude(call, tallis_ttl_store(call->client, call->operands[0], value, strlen(value),
                                           cli_operand_number(call, 1, 0), &options, error));
}

static tallis_status run_clear(cli_call *call, tallis_error *error)
{
    return conclude(call, tallis_ttl_clear(call->client, call->operands[0], error));
}

static const cli_command subcommands[] = {
    {.name = "get",
     .summary = "print the seconds left, or \"none\"",
     .details = "The seconds are rounded up. If there is no such key, the exit code is 1.",
     .examples = {{"see when a session ends", "tallis ttl get session:42"}},
     .operands = "KEY",
     .flags = CLI_READ_ONLY,
     .run = run_get},
    {.name = "set",
     .summary = "have a key expire after DURATION",
     .details = "If there is no such key, or --if does not hold, the exit code is 1.",
     .examples = {{"keep it for an hour or a little more",
                   "tallis ttl set session:42 1h --jitter 5m"},
                  {"never shorten its life", "tallis ttl set session:42 2h --if longer"}},
     .operands = "KEY DURATION",
     .options = {&cli_ttl_jitter, &if_option},
     .run = run_set},
    {.name = "at",
     .summary = "have a key expire at the Unix time N, in seconds",
     .details = "A time that has passed on the server's clock is refused.",
     .examples = {{"keep it until tomorrow",
                   "tallis ttl at session:42 \"$(date -d tomorrow +%s)\""}},
     .operands = "KEY N",
     .options = {&cli_ttl_jitter, &if_option},
     .run = run_at},
    {.name = "store",
     .summary = "store a string with its TTL, in one step",
     .examples = {{"start a session", "tallis ttl store session:42 30m ada"}},
     .operands = "KEY DURATION VALUE",
     .options = {&cli_ttl_jitter},
     .run = run_store},
    {.name = "clear",
     .summary = "take a key's TTL away",
     .details = "If there is no such key, the exit code is 1.",
     .examples = {{"keep it for ever", "tallis ttl clear session:42"}},
     .operands = "KEY",
     .run = run_clear},
    {.name = "audit",
     .summary = "count keys, bytes and time left by prefix, and name the largest keys",
     .details = "It scans every primary and changes no value, TTL or idle time. Ctrl-C prints what "
                "it has counted so far.",
     .examples = {{"find the keys that never expire", "tallis ttl audit"}},
     .options = {&cli_ttl_match, &cli_ttl_prefixes, &cli_ttl_top_keys, &cli_ttl_threads,
                 &cli_ttl_rate},
     .flags = CLI_READ_ONLY,
     .run = cli_ttl_audit},
    {.name = "sweep",
     .summary = "free expired keys, and apply a rule to live ones",
     .details = "With no rule it has the server free the keys that have already expired, and "
                "touches nothing else. A rule needs --match, skips Tallis's own keys, and only "
                "counts and shows some keys until --apply is given. The default rate is 250000.\n"
                "An applied rule first saves each key in a file, which it names, for 'tallis ttl "
                "undo'. By default that is a new file in $XDG_STATE_HOME/tallis/undo.\n"
                "Of the processes that repeat the same sweep with --every, one runs it and the "
                "others stand by. Ctrl-C stops it and prints what it has done.",
     .examples = {{"free expired keys now", "tallis ttl sweep"},
                  {"count the cache keys that have no TTL",
                   "tallis ttl sweep --match 'cache:*' --expire-in 1d"},
                  {"delete abandoned carts",
                   "tallis ttl sweep --match 'cart:*' --delete-idle 30d --apply"}},
     .options = {&cli_ttl_match, &cli_ttl_expire_in, &cli_ttl_jitter, &cli_ttl_delete_idle,
                 &cli_ttl_cap_ttl, &cli_ttl_apply, &cli_ttl_undo_file, &cli_ttl_no_undo,
                 &cli_ttl_ignore_replicas, &cli_ttl_every, &cli_ttl_takeover, &cli_ttl_threads,
                 &cli_ttl_rate},
     .flags = CLI_OFFLINE,
     .run = cli_ttl_sweep},
    {.name = "undo",
     .summary = "take back what a sweep's rule changed",
     .details = "FILE is the undo file that the sweep named. Give the same URL as for the sweep. "
                "Nothing newer is overwritten: a value comes back only if its key is gone, and a "
                "TTL is taken back only if it is still the one that the sweep gave.",
     .examples = {{"bring back the keys", "tallis ttl undo carts.undo"}},
     .operands = "FILE",
     .run = cli_ttl_undo},
    {0},
};

const cli_command cli_command_ttl = {
    .name = "ttl",
    .summary = "set expiries, audit them, and sweep safely",
    .details = "These work on any key. A zero duration is refused, since it would delete the key.",
    .subcommands = subcommands,
};
