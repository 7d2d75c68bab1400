#include "cli.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "guard/guard.h"
#include "monitor/monitor.h"
#include "text.h"

enum {
    EXIT_FAILED = 125,
    EXIT_CODE_MAX = 255,
    GRACE_DEFAULT_MS = 5000,
    MARGIN_MAX_MS = 1000
};

static const cli_option nonblock_option = {
    .name = "nonblock", .letter = 'n', .help = "do not wait if the lock is taken"};
static const cli_option wait_option = {.name = "wait",
                                       .letter = 'w',
                                       .type = CLI_DURATION,
                                       .value = "DURATION",
                                       .help = "wait no longer than this"};
static const cli_option timeout_option = {
    .name = "timeout", .type = CLI_DURATION, .value = "DURATION", .help = "the same as --wait"};
static const cli_option code_option = {.name = "conflict-exit-code",
                                       .letter = 'E',
                                       .type = CLI_NATURAL,
                                       .value = "CODE",
                                       .help = "exit with CODE, not 1, if the lock is not acquired",
                                       .max = EXIT_CODE_MAX};
static const cli_option ttl_option = {
    .name = "ttl",
    .type = CLI_PERIOD,
    .value = "DURATION",
    .help = "the lease: how long a crashed holder keeps others out; default 30s"};
static const cli_option kill_option = {
    .name = "kill-after",
    .type = CLI_DURATION,
    .value = "DURATION",
    .help = "the time from TERM to KILL if the lock is lost; at most half the lease"};
static const cli_option shared_option = {
    .name = "shared", .letter = 's', .help = "hold it together with others who say --shared"};
static const cli_option permits_option = {.name = "permits",
                                          .type = CLI_POSITIVE,
                                          .value = "N",
                                          .help = "hold it as one of at most N",
                                          .max = TALLIS_LOCK_PERMITS_MAX};
static const cli_option exclusive_option = {
    .name = "exclusive", .letter = 'x', .help = "hold it alone, which is the default"};
static const cli_option also_option = {.name = "also",
                                       .type = CLI_TEXT,
                                       .value = "NAME",
                                       .help = "hold this lock too; may be given again",
                                       .repeats = true};
static const cli_option period_option = {
    .name = "once-per",
    .type = CLI_PERIOD,
    .value = "DURATION",
    .help = "do not run the command if it has already succeeded in this period"};
static const cli_option zone_option = {
    .name = "tz",
    .type = CLI_TEXT,
    .value = "ZONE",
    .help = "the time zone in which --once-per counts days; default UTC"};
static const cli_option fence_option = {.name = "fence",
                                        .type = CLI_POSITIVE,
                                        .value = "TOKEN",
                                        .help = "the fencing token; default $TALLIS_FENCE"};

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

/* The lock counts as lost early enough for TERM, the grace and KILL to fit in its lease. */
static cli_guard_plan read_plan(const cli_call *call)
{
    int64_t asked_ms = cli_number(call, &kill_option, 0);
    int64_t ttl_ms = cli_number(
        call, &ttl_option,
        asked_ms > TALLIS_LOCK_TTL_DEFAULT_MS / 2 ? 2 * asked_ms : TALLIS_LOCK_TTL_DEFAULT_MS);
    int64_t grace_ms =
        least(cli_number(call, &kill_option, least(ttl_ms / 4, GRACE_DEFAULT_MS)), ttl_ms / 2);
    return (cli_guard_plan){
        .wait_ms =
            cli_given(call, &nonblock_option)
                ? 0
                : cli_number(call, &wait_option, cli_number(call, &timeout_option, TALLIS_FOREVER)),
        .options = {.size = sizeof(tallis_lock_options),
                    .shared = cli_given(call, &shared_option),
                    .permits = cli_number(call, &permits_option, 0),
                    .ttl_ms = ttl_ms,
                    .notice_ms = grace_ms + least(ttl_ms / 10, MARGIN_MAX_MS),
                    .once_per_ms = cli_number(call, &period_option, 0),
                    .zone = cli_text(call, &zone_option)},
        .grace_ms = grace_ms,
        .command = call->tail,
        .url = call->url,
    };
}

static tallis_status check_options(const cli_call *call, tallis_error *error)
{
    static const cli_option *const conflicts[][2] = {
        {&nonblock_option, &wait_option},    {&nonblock_option, &timeout_option},
        {&wait_option, &timeout_option},     {&shared_option, &permits_option},
        {&exclusive_option, &shared_option}, {&exclusive_option, &permits_option},
        {&period_option, &shared_option},    {&period_option, &permits_option},
    };
    if (cli_given(call, &zone_option) && !cli_given(call, &period_option))
        return cli_fail(error, TALLIS_INVALID, "--tz needs --once-per");
    if (cli_text_at(call, &also_option, TALLIS_LOCK_NAMES_MAX - 1))
        return cli_fail(error, TALLIS_INVALID, "a lock has at most %d names",
                        TALLIS_LOCK_NAMES_MAX);
    tallis_status status = TALLIS_OK;
    for (size_t i = 0; status == TALLIS_OK && i < CLI_COUNT(conflicts); i++)
        status = cli_exclusive(call, conflicts[i][0], conflicts[i][1], error);
    return status;
}

static tallis_status run_command(cli_call *call, tallis_error *error)
{
    tallis_status status = check_options(call, error);
    if (status == TALLIS_OK)
        status = cli_connect(call, error);
    if (status != TALLIS_OK)
        return status;
    if (!call->url)
        cli_say("this lock is on the local server, so it guards this host only, and only this "
                "user's commands; set TALLIS_URL to share it");
    cli_guard_plan plan = read_plan(call);
    const char *names[TALLIS_LOCK_NAMES_MAX + 1] = {call->operands[0]};
    plan.names = names;
    do
        names[plan.name_count + 1] = cli_text_at(call, &also_option, plan.name_count);
    while (names[++plan.name_count]);
    status = cli_guard_run(call->client, &plan, &call->exit_code, error);

    /* Closing retries a release that has failed. The exit code stays that of the command. */
    if (status == TALLIS_OK) {
        if (tallis_close(call->client, error) != TALLIS_OK)
            cli_say("warning: %s", error->message);
        call->client = NULL;
    }

    /* cron mails whatever a job prints, so only a person at a terminal is told of a skipped run. */
    if (status == TALLIS_NOT_FOUND) {
        if (call->terminal)
            cli_say("%s", error->message);
        return TALLIS_OK;
    }

    /* Whoever chose an exit code for a lock that is taken expects that, and needs no message. */
    if (status != TALLIS_CONFLICT && status != TALLIS_TIMED_OUT)
        return status;
    call->exit_code = (int)cli_number(call, &code_option, CLI_EXIT_NO);
    return cli_given(call, &code_option) ? TALLIS_OK : status;
}

/* A lock that has been resized to one permit may still have several holders. */
static bool is_exclusive(const tallis_lock_info *info)
{
    return info->permits == 1 && info->holders == 1;
}

static const char *form_of(const tallis_lock_info *info)
{
    if (info->holders == 0)
        return "free";
    if (info->foreign)
        return "foreign";
    return info->permits == 0 ? "shared" : is_exclusive(info) ? "exclusive" : "permits";
}

static void print_last_run(cli_call *call, const tallis_lock_info *info)
{
    cli_printf(call, "last run    %s by ", cli_time_of(info->last_run_ms).text);
    cli_print_escaped(call, info->last_runner, strlen(info->last_runner));
    cli_printf(call, "\n");
}

static json_t *last_run_json(const tallis_lock_info *info)
{
    if (info->last_run_ms == 0)
        return json_null();
    return json_pack("{sI so}", "time_ms", (json_int_t)info->last_run_ms, "by",
                     cli_json_text(info->last_runner));
}

static void print_status(cli_call *call, const tallis_lock_info *info)
{
    cli_printf(call, "state       %s\n", form_of(info));
    if (info->holders > 0) {
        cli_printf(call, "holder      ");
        cli_print_escaped(call, info->holder, strlen(info->holder));
        if (!is_exclusive(info))
            cli_printf(call, "\nholders     %" PRId64, info->holders);
        if (!is_exclusive(info) && info->permits > 0)
            cli_printf(call, " of %" PRId64, info->permits);
        if (info->ttl_ms < 0)
            cli_printf(call, "\nlease left  no end\n");
        else
            cli_printf(call, "\nlease left  %.1fs\n", (double)info->ttl_ms / 1000);
    }
    cli_printf(call, "waiters     %" PRId64 "\n", info->waiters);
    if (info->last_run_ms != 0)
        print_last_run(call, info);
}

static tallis_status run_status(cli_call *call, tallis_error *error)
{
    const char *name = call->operands[0];
    tallis_lock_info info = {.size = sizeof info};
    tallis_status status = tallis_lock_status(call->client, name, &info, error);
    if (status != TALLIS_OK)
        return status;
    bool held = info.holders > 0;
    if (call->json)
        cli_print_json(
            call, json_pack("{so sb ss so sI sI so sI so}", "name", cli_json_text(name), "held",
                            held, "state", form_of(&info), "holder",
                            held ? cli_json_text(info.holder) : json_null(), "holders",
                            (json_int_t)info.holders, "permits", (json_int_t)info.permits, "ttl_ms",
                            held && info.ttl_ms >= 0 ? json_integer(info.ttl_ms) : json_null(),
                            "waiters", (json_int_t)info.waiters, "last_run", last_run_json(&info)));
    else
        print_status(call, &info);
    return TALLIS_OK;
}

static tallis_status run_break(cli_call *call, tallis_error *error)
{
    const char *name = call->operands[0];
    tallis_status status = tallis_lock_break(call->client, name, error);
    if (status == TALLIS_OK)
        cli_print_outcome(call, name, "broken", true);
    return status;
}

static tallis_status run_forget(cli_call *call, tallis_error *error)
{
    const char *name = call->operands[0];
    tallis_status status = tallis_lock_forget(call->client, name, error);
    if (status == TALLIS_OK)
        cli_print_outcome(call, name, "forgotten", true);
    return status;
}

static tallis_status run_resize(cli_call *call, tallis_error *error)
{
    const char *name = call->operands[0];
    int64_t permits = cli_operand_number(call, 1, 0);
    tallis_status status = tallis_lock_resize(call->client, name, permits, error);
    if (status == TALLIS_OK && call->json)
        cli_print_named(call, name, "permits", permits);
    return status;
}

static tallis_status run_write(cli_call *call, tallis_error *error)
{
    const char *keys[TALLIS_LOCK_NAMES_MAX];
    tallis_bytes values[TALLIS_LOCK_NAMES_MAX];
    size_t count = call->operand_count / 2;
    if (call->operand_count % 2 != 0 || count > TALLIS_LOCK_NAMES_MAX)
        return cli_fail(error, TALLIS_INVALID, "give up to %d keys, each followed by its value",
                        TALLIS_LOCK_NAMES_MAX);
    for (size_t i = 0; i < count; i++) {
        const char *value = call->operands[2 * i + 1];
        keys[i] = call->operands[2 * i];
        values[i] = (tallis_bytes){value, strlen(value)};
    }
    const char *inherited = getenv("TALLIS_FENCE");
    int64_t fence = cli_number(call, &fence_option, 0);
    if (fence == 0 && !inherited)
        return cli_fail(error, TALLIS_INVALID, "give --fence, or run this under 'tallis lock run'");
    tallis_status status =
        fence ? TALLIS_OK : cli_integer_parse(inherited, "TALLIS_FENCE", &fence, error);
    if (status == TALLIS_OK)
        status = tallis_lock_write_fenced_many(call->client, fence, keys, values, count, error);
    if (status == TALLIS_LOST)
        call->exit_code = CLI_EXIT_NO;
    if (status == TALLIS_OK && call->json)
        cli_print_named(call, call->operands[0], "fence", fence);
    return status;
}

static const cli_command subcommands[] = {
    {.name = "run",
     .summary = "run a command while holding the lock",
     .details =
         "It waits its turn, renews the lease until the command ends, and passes signals on. The "
         "command runs without a shell. It finds its fencing token in TALLIS_FENCE, and the lock's "
         "server in TALLIS_URL unless that is the local server. If the lock is "
         "lost, the command's process group gets TERM and then KILL before the lease ends. If "
         "tallis is killed, so is that group.\n"
         "With --once-per, a command that exits with 0 is not run again, on any host, until the "
         "next period. Until then tallis skips it and exits with 0. 'tallis lock forget' makes "
         "it due again.\n"
         "The -- may be left out, as with flock.\n"
         "The exit code is the command's (128 + the signal that ended it), or 1 if the lock was "
         "not acquired, 124 if it was lost, 125 if tallis failed, and 126 or 127 if the command "
         "could not be run.",
     .examples = {{"run a job on only one host", "tallis lock run backup -n -- echo backing up"},
                  {"at most three at a time", "tallis lock run builds --permits 3 -w 1m -- true"},
                  {"hold two locks", "tallis lock run accounts --also orders -- true"},
                  {"succeed once a day", "tallis lock run nightly --once-per 1d -- echo done"}},
     .operands = "NAME -- COMMAND [ARG...]",
     .options = {&nonblock_option, &wait_option, &timeout_option, &code_option, &ttl_option,
                 &kill_option, &exclusive_option, &shared_option, &permits_option, &also_option,
                 &period_option, &zone_option},
     .flags = CLI_OFFLINE,
     .failure_exit = EXIT_FAILED,
     .run = run_command},
    {.name = "status",
     .summary = "print the holder, the lease left, the number of waiters and the last run",
     .examples = {{"see who has it", "tallis lock status backup"}},
     .operands = "NAME",
     .flags = CLI_READ_ONLY,
     .run = run_status},
    {.name = "break",
     .summary = "take the lock from its holders",
     .details = "They learn of it within three seconds, and the first waiter gets the lock at "
                "once. If it was free, the exit code is 1.",
     .examples = {{"free a lock whose host is gone", "tallis lock break backup || echo was free"}},
     .operands = "NAME",
     .run = run_break},
    {.name = "forget",
     .summary = "let a job that has succeeded run again in this period",
     .details =
         "It removes the record that --once-per keeps. If there was none, the exit code is 1.",
     .examples = {{"have the job run again", "tallis lock forget nightly || echo had not run"}},
     .operands = "NAME",
     .run = run_forget},
    {.name = "resize",
     .summary = "change the number of permits while the lock is held",
     .details = "N replaces the --permits of every caller until nobody holds the lock or waits for "
                "it. Lowering it stops no holder. If the lock is not held with permits, the exit "
                "code is 1.",
     .examples = {{"let more in",
                   "tallis lock run builds --permits 3 -- tallis lock resize builds 5"}},
     .operands = "NAME N",
     .run = run_resize},
    {.name = "write",
     .summary = "store VALUE at KEY unless the fencing token is stale",
     .details = "A token is stale once KEY has been written with a greater one. Then nothing "
                "changes, and the exit code is 1. Several keys are all written, or none.",
     .examples = {{"record a result", "tallis lock run backup -- tallis lock write last-run ok"}},
     .operands = "KEY VALUE [MORE...]",
     .options = {&fence_option},
     .run = run_write},
    {.name = "list",
     .summary = "print each lock with its holders and waiters",
     .examples = {{"see who holds what", "tallis lock list"}},
     .options = {&cli_list_match},
     .flags = CLI_READ_ONLY,
     .run = cli_list},
    {0},
};

const cli_command cli_command_lock = {
    .name = "lock",
    .summary = "let one run at a time, across hosts",
    .details = "A lock is the key lock:NAME. It and a SET NX PX lock there exclude each other.",
    .subcommands = subcommands,
};
