#include "cli.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <tallis/pubsub.h>
#include <time.h>
#include <unistd.h>

/* A pipe's reader may pause for a while, so the queue is longer than the library's default. */
enum {
    QUEUE_MESSAGES = 1 << 21,
    QUEUE_BYTES = 256 << 20
};

/* How long a signal waits for a reader that has stopped reading. */
enum {
    GRACE_SECONDS = 2
};

static const cli_option pattern_option = {.name = "pattern",
                                          .help = "take each CHANNEL as a glob, such as 'news.*'"};
static const cli_option sharded_option = {.name = "sharded",
                                          .help = "listen on sharded channels (Redis 7)"};
static const cli_option count_option = {
    .name = "count", .type = CLI_POSITIVE, .value = "N", .help = "exit after N messages"};
static const cli_option verbose_option = {
    .name = "verbose", .letter = 'v', .help = "say on stderr when the server has confirmed"};

/* The handler's own until the subscription has ended. */
typedef struct listener {
    cli_call *call;
    int64_t wanted;
    tallis_error failure;
} listener;

static void print_published(cli_call *call, const tallis_message *message)
{
    if (!call->json) {
        cli_print_payload(call, message->payload, message->payload_size);
        return;
    }
    json_t *object = json_pack("{ss}", "type", "message");
    object = cli_json_with_bytes(object, "channel", message->channel, message->channel_size);
    if (message->pattern)
        object = cli_json_with_bytes(object, "pattern", message->pattern, strlen(message->pattern));
    cli_print_json(call,
                   cli_json_with_bytes(object, "payload", message->payload, message->payload_size));
}

static void print_notice(cli_call *call, const tallis_message *notice)
{
    bool gap = notice->type == TALLIS_MESSAGE_GAP;
    if (call->json)
        cli_print_json(call, gap ? json_pack("{ss}", "type", "gap")
                                 : json_pack("{ss sI}", "type", "dropped", "count",
                                             (json_int_t)notice->dropped));
    (void)cli_flush(call);
    if (gap)
        cli_say("subscribed again; messages may have been missed");
    else
        cli_say("dropped %" PRIu64 " messages, since the output is read too slowly",
                notice->dropped);
}

static void handle(void *context, const tallis_error *error, const tallis_message *message)
{
    listener *state = context;
    if (state->wanted == 0)
        return;
    if (error) {
        state->failure = *error;
        state->wanted = 0;
    } else if (message->type != TALLIS_MESSAGE_PUBLISHED) {
        print_notice(state->call, message);
    } else {
        print_published(state->call, message);
        state->wanted--;
        if (message->waiting == 0)
            (void)cli_flush(state->call);
    }
    if (state->wanted == 0 || !cli_output_ok(state->call))
        cli_stop_request();
}

static tallis_subscription_kind kind_of(const cli_call *call)
{
    if (cli_given(call, &pattern_option))
        return TALLIS_SUBSCRIBE_PATTERNS;
    return cli_given(call, &sharded_option) ? TALLIS_SUBSCRIBE_SHARDED : TALLIS_SUBSCRIBE_CHANNELS;
}

/* Unsubscribing waits for the handler, which may be stuck in a write. So a timer sends the signal
 * again, and that ends the process. */
static void stop_listening(cli_call *call, tallis_subscription *subscription)
{
    struct sigevent again = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = cli_stop_signal()};
    timer_t timer;
    bool timed = again.sigev_signo != 0 && timer_create(CLOCK_MONOTONIC, &again, &timer) == 0;
    if (timed)
        (void)timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = GRACE_SECONDS}, NULL);
    tallis_pubsub_unsubscribe(subscription);
    (void)cli_flush(call);
    if (timed)
        (void)timer_delete(timer);
}

static tallis_status run(cli_call *call, tallis_error *error)
{
    listener state = {.call = call, .wanted = cli_number(call, &count_option, INT64_MAX)};
    const tallis_subscription_options options = {.size = sizeof options,
                                                 .kind = kind_of(call),
                                                 .handler = handle,
                                                 .context = &state,
                                                 .messages_max = QUEUE_MESSAGES,
                                                 .bytes_max = QUEUE_BYTES};
    tallis_subscription *subscription = NULL;
    tallis_status status = cli_exclusive(call, &pattern_option, &sharded_option, error);
    if (status == TALLIS_OK)
        status = cli_connect(call, error);
    if (status == TALLIS_OK)
        status = cli_stop_catch(error);
    if (status == TALLIS_OK)
        status = tallis_pubsub_subscribe(call->client, call->operands, call->operand_count,
                                         &options, &subscription, error);
    if (status != TALLIS_OK)
        return status;
    if (cli_given(call, &verbose_option) || isatty(STDERR_FILENO))
        cli_say("subscribed");
    (void)cli_stop_wait(CLI_FOREVER);
    stop_listening(call, subscription);
    if (cli_given(call, &count_option) && state.wanted > 0)
        cli_stop_set_exit(call);
    *error = state.failure;
    return error->status;
}

const cli_command cli_command_sub = {
    .name = "sub",
    .summary = "print each message that is published, one a line",
    .details = "It runs until it is interrupted or its reader has gone, and subscribes again by "
               "itself after a fault. Whenever messages may have been missed it says so on "
               "stderr. If a signal comes before --count is reached, the exit code is 128 + "
               "the signal.\n"
               "With --json each line also has the channel, and such notices are lines too.\n"
               "The server's keyspace events, such as '__keyevent@0__:expired', are heard from "
               "every primary, for the keys that have the URL's prefix.",
    .examples = {{"follow two channels", "tallis sub news alerts"},
                 {"wait for the next job of any kind", "tallis sub --pattern 'jobs.*' --count 1"}},
    .operands = "CHANNEL...",
    .options = {&pattern_option, &sharded_option, &count_option, &verbose_option},
    .flags = CLI_READ_ONLY | CLI_OFFLINE,
    .run = run,
};
