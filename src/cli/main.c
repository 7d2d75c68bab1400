#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "help/help.h"
#include "output.h"
#include "parse.h"
#include "server/local.h"

#define CLI_COMMAND(name) extern const cli_command cli_command_##name;
#include "command_list.h"
#undef CLI_COMMAND

static const cli_command *const top_level[] = {
#define CLI_COMMAND(name) &cli_command_##name,
#include "command_list.h"
#undef CLI_COMMAND
    NULL};

static const cli_command root = {
    .name = "tallis",
    .summary = "exact counters, visitor counts, rate limits, locks and more on Redis or Valkey",
    .details = "The server is --url, else TALLIS_URL, else REDIS_URL, else a private local server "
               "that starts on first use. A duration is written as 250ms, 10s, 5m, 2h or 7d, and a "
               "bare number means seconds.\n"
               "The exit code is 0 if done, 1 if the answer is no, 2 for bad usage or input, 3 if "
               "the command failed and was not applied, and 4 if its outcome is unknown.",
    .examples = {{"count a hit", "tallis counter incr hits"},
                 {"learn about a command", "tallis help counter incr"}},
    .top_level = top_level,
};

static void do_nothing(int signal_number)
{
    (void)signal_number;
}

/* glibc reserves 64 MiB of address space for each thread's malloc arena. Where `ulimit -v` leaves
 * no room for that, the thread tries again at every malloc(), and then maps that one block alone.
 */
static void share_malloc_arena(void)
{
    struct rlimit space;
    if (getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur != RLIM_INFINITY)
        (void)mallopt(M_ARENA_MAX, 1);
}

static void prepare_process(void)
{
    share_malloc_arena();
    /* Were a standard descriptor closed, a socket would take its number and receive our output.
     * These stand-ins can be neither read nor written. */
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++) {
        if (fcntl(descriptor, F_GETFD) < 0)
            (void)open("/", O_PATH | O_CLOEXEC);
    }
    /* Each message leaves in one write, so those of several commands do not mingle. */
    (void)setvbuf(stderr, NULL, _IOLBF, 0);
    /* Unlike SIG_IGN, a handler is not passed on to the programs that we run. */
    const struct sigaction survive = {.sa_handler = do_nothing, .sa_flags = SA_RESTART};
    (void)sigaction(SIGPIPE, &survive, NULL);
}

static int exit_code_of(const cli_call *call, tallis_status status)
{
    switch (status) {
    case TALLIS_NOT_FOUND:
    case TALLIS_CONFLICT:
    case TALLIS_TIMED_OUT:
        return CLI_EXIT_NO;
    case TALLIS_INVALID:
        return CLI_EXIT_USAGE;
    case TALLIS_OUTCOME_UNKNOWN:
        return CLI_EXIT_UNKNOWN;
    default:
        return call->has_written ? CLI_EXIT_UNKNOWN : CLI_EXIT_FAILED;
    }
}

static void report(cli_call *call, tallis_status status, const tallis_error *error)
{
    if (call->json)
        cli_print_json(call, json_pack("{s{ss so}}", "error", "status", tallis_status_name(status),
                                       "message", cli_json_text(error->message)));
    (void)cli_flush(call);
    cli_say("%s", error->message);
    if (call->exit_code == CLI_EXIT_DONE)
        call->exit_code =
            call->command->failure_exit ? call->command->failure_exit : exit_code_of(call, status);
}

static void run(cli_call *call)
{
    tallis_error error = {0};
    tallis_status status =
        call->command->flags & CLI_OFFLINE ? TALLIS_OK : cli_connect(call, &error);
    if (status == TALLIS_OK)
        status = call->command->run(call, &error);

    if (call->client && !call->url)
        cli_local_explain(status, &error);

    tallis_error close_error;
    tallis_status closed = tallis_close(call->client, &close_error);
    if (status != TALLIS_OK)
        report(call, status, &error);
    else if (closed != TALLIS_OK)
        report(call, closed, &close_error);
}

static void print_version(cli_call *call)
{
    if (call->json)
        cli_print_json(call, json_pack("{ss}", "version", tallis_version()));
    else
        cli_printf(call, "tallis %s\n", tallis_version());
}

/* Returns whether the command ran, and so may have changed something. */
static bool dispatch(cli_call *call, int count, char **words)
{
    tallis_error error;
    tallis_status status = cli_parse(call, &root, count, words, &error);
    bool mistyped = !call->command->run && call->operand_count > 0;
    if (!mistyped && cli_given(call, &cli_option_help)) {
        cli_help_print(stdout, call->group, call->command);
        return false;
    }
    if (status == TALLIS_OK && cli_given(call, &cli_option_version)) {
        print_version(call);
        return false;
    }
    bool incomplete = status == TALLIS_OK && !call->command->run;
    if (incomplete)
        status = cli_fail(&error, TALLIS_INVALID, "a command is missing");
    if (status == TALLIS_OK)
        status = cli_parse_check(call, &error);
    if (status == TALLIS_OK) {
        run(call);
        return true;
    }
    report(call, status, &error);
    if (incomplete)
        cli_help_print(stderr, call->group, call->command);
    else
        cli_help_hint(stderr, call->group, call->command);
    return false;
}

/* Exit code 3 would invite a script to repeat a write that was in fact applied. */
static void finish_output(cli_call *call, bool may_have_written)
{
    if (cli_flush(call) || call->output_errno == EPIPE)
        return;
    cli_say("%scannot write to standard output: %s",
            may_have_written ? "the command ran, but " : "", strerror(call->output_errno));
    if (call->exit_code == CLI_EXIT_DONE)
        call->exit_code = may_have_written ? CLI_EXIT_UNKNOWN : CLI_EXIT_FAILED;
}

int main(int count, char **words)
{
    prepare_process();
    cli_call call = {.terminal = isatty(STDOUT_FILENO)};
    bool ran = dispatch(&call, count, words);
    finish_output(&call, ran && !(call.command->flags & CLI_READ_ONLY));
    cli_parse_free(&call);
    return call.exit_code;
}
