#include "cli.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>
#include <tallis/pubsub.h>

enum {
    LINES_AT_ONCE = 256
};

static const cli_option sharded_option = {.name = "sharded",
                                          .help = "publish on a sharded channel (Redis 7)"};

/* The callbacks' own until a flush has waited for them, but for `failed`. */
typedef struct tally {
    atomic_bool failed;
    uint64_t published;
    int64_t receivers;
    bool in_doubt;
    tallis_error failure;
} tally;

static void count_answer(void *context, const tallis_error *error, int64_t receivers)
{
    tally *sent = context;
    if (!error) {
        sent->published++;
        sent->receivers += receivers;
        return;
    }
    sent->in_doubt |= error->status == TALLIS_OUTCOME_UNKNOWN;
    if (!sent->failed) {
        sent->failure = *error;
        sent->failed = true;
    }
}

static tallis_status publish(const cli_call *call, tallis_bytes message, tally *sent,
                             tallis_error *error)
{
    return (cli_given(call, &sharded_option) ? tallis_pubsub_publish_sharded_async
                                             : tallis_pubsub_publish_async)(
        call->client, call->operands[0], message.data, message.size, count_answer, sent, error);
}

/* Input may pause for long, so a failure is looked for before each wait without end. */
static tallis_status publish_lines(const cli_call *call, cli_input *input, tally *sent,
                                   tallis_error *error)
{
    tallis_status status = TALLIS_OK;
    for (int64_t wait_ms = 0; status == TALLIS_OK && !sent->failed;) {
        tallis_bytes lines[LINES_AT_ONCE];
        size_t count = 0;
        cli_read got = cli_input_lines(input, wait_ms, lines, LINES_AT_ONCE, &count, error);
        if (got != CLI_READ_DATA && got != CLI_READ_IDLE)
            return got == CLI_READ_FAILED ? error->status : TALLIS_OK;
        wait_ms = got == CLI_READ_IDLE ? CLI_FOREVER : 0;
        if (got == CLI_READ_IDLE)
            status = tallis_flush(call->client, error);
        for (size_t i = 0; got == CLI_READ_DATA && i < count && status == TALLIS_OK; i++)
            status = lines[i].size > 0 ? publish(call, lines[i], sent, error) : TALLIS_OK;
    }
    return status;
}

static tallis_status publish_input(const cli_call *call, tally *sent, tallis_error *error)
{
    cli_input *input = NULL;
    tallis_status status = cli_stop_catch(error);
    if (status == TALLIS_OK)
        status = cli_input_open(&input, "-", error);
    if (status == TALLIS_OK)
        status = publish_lines(call, input, sent, error);
    cli_input_close(input);
    return status;
}

static void print_tally(cli_call *call, const tally *sent)
{
    if (call->json)
        cli_print_json(call, json_pack("{so sI sI}", "channel", cli_json_text(call->operands[0]),
                                       "messages", (json_int_t)sent->published, "receivers",
                                       (json_int_t)sent->receivers));
    else
        cli_print_int(call, sent->receivers);
}

static tallis_status run(cli_call *call, tallis_error *error)
{
    tally sent = {0};
    const char *message = call->operand_count > 1 ? call->operands[1] : NULL;
    tallis_status status =
        message ? publish(call, (tallis_bytes){message, strlen(message)}, &sent, error)
                : publish_input(call, &sent, error);
    (void)tallis_flush(call->client, NULL);
    if (sent.failed) {
        *error = sent.failure;
        status = error->status;
    }
    if (status == TALLIS_OK) {
        print_tally(call, &sent);
        cli_stop_set_exit(call);
        return TALLIS_OK;
    }

    /* To run it again would repeat what has gone out. */
    if (sent.in_doubt || sent.published > 0)
        call->exit_code = CLI_EXIT_UNKNOWN;
    if (message)
        return status;
    return cli_fail(error, status, "%s (%" PRIu64 " confirmed as published)", error->message,
                    sent.published);
}

const cli_command cli_command_pub = {
    .name = "pub",
    .summary = "publish a message, and print how many subscribers it went to",
    .details = "With no MESSAGE, each line of standard input that is not empty is one, and the "
               "number is their sum. On a Cluster it counts only one node's subscribers.\n"
               "A message is never sent twice. If a reply is lost, or only some lines were "
               "published, the command stops and the exit code is 4.",
    .examples = {{"announce a release", "tallis pub news 'version 2 is out'"},
                 {"publish each line", "seq 3 | tallis pub numbers"}},
    .operands = "CHANNEL [MESSAGE]",
    .options = {&sharded_option},
    .run = run,
};
