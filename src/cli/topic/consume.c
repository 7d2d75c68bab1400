/* Consuming a topic: printing its messages, or running a command for each. */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "topic/topic.h"

enum {
    PRINTED_MAX = 256
};

const cli_option cli_topic_group = {
    .name = "group", .letter = 'g', .type = CLI_TEXT, .value = "GROUP", .help = "the group's name"};
const cli_option cli_topic_count = {
    .name = "count", .type = CLI_POSITIVE, .value = "N", .help = "exit after N messages"};
const cli_option cli_topic_drain = {
    .name = "drain", .help = "exit once the group has nothing left, due now or later"};
const cli_option cli_topic_lease = {
    .name = "lease",
    .type = CLI_PERIOD,
    .value = "DURATION",
    .help = "how long the group waits for this consumer if it dies (default 30s)"};
const cli_option cli_topic_tries = {.name = "tries",
                                    .type = CLI_POSITIVE,
                                    .value = "N",
                                    .max = INT32_MAX,
                                    .help = "make a dead letter after N tries (default 10)"};
const cli_option cli_topic_backoff = {
    .name = "backoff",
    .type = CLI_PERIOD,
    .value = "DURATION",
    .help = "the pause before the second try, which then doubles (default 1s)"};

typedef struct session {
    cli_call *call;
    tallis_topic_consumer *consumer;
    int ready; /* an eventfd, signalled when a wait has ended */

    /* These are acknowledged only once the output has taken them. A message whose command could not
     * be run is kept here too, and is never acknowledged. */
    tallis_topic_message *printed[PRINTED_MAX];
    size_t printed_count;
} session;

tallis_status cli_topic_group_of(const cli_call *call, const char **group, tallis_error *error)
{
    *group = cli_text(call, &cli_topic_group);
    return *group ? TALLIS_OK : cli_fail(error, TALLIS_INVALID, "name a group with --group");
}

void cli_topic_print(cli_call *call, const tallis_topic_message *message)
{
    if (call->json) {
        json_t *object =
            message->key
                ? cli_json_with_bytes(json_object(), "key", message->key, message->key_size)
                : json_pack("{ss sI}", "id", message->id, "tries", (json_int_t)message->tries);
        cli_print_json(call, cli_json_with_bytes(object, message->key ? "value" : "payload",
                                                 message->payload, message->payload_size));
        return;
    }
    if (message->key) {
        cli_print_escaped(call, message->key, message->key_size);
        cli_printf(call, "\t");
    }
    cli_print_payload(call, message->payload, message->payload_size);
}

/* Returns false, and keeps the messages, if the output has failed. */
static bool acknowledge_printed(session *self)
{
    if (!cli_flush(self->call))
        return false;
    for (size_t i = 0; i < self->printed_count; i++)
        (void)tallis_topic_ack(self->printed[i], NULL);
    self->printed_count = 0;
    return true;
}

static char **new_environment(const cli_call *call, const tallis_topic_message *message)
{
    char tries[sizeof "-9223372036854775808"];
    (void)snprintf(tries, sizeof tries, "%" PRId64, message->tries);
    const cli_variable own[] = {{"TALLIS_MESSAGE_ID=", message->id},
                                {"TALLIS_TRIES=", tries},
                                {"TALLIS_KEY=", message->key},
                                {"TALLIS_URL=", call->url}};
    return cli_environment_with(own, CLI_COUNT(own));
}

/* Gives 0 or an errno value. The command's input is a file, so it need not read it all. */
static int spawn(const cli_call *call, const tallis_topic_message *message, pid_t *child)
{
    int input = memfd_create("tallis-message", MFD_CLOEXEC);
    if (input < 0)
        return errno;
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t ignored;
    sigemptyset(&ignored);
    sigaddset(&ignored, SIGPIPE);
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &ignored);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);

    char **environment = new_environment(call, message);
    int failure = ENOMEM;
    if (environment &&
        pwrite(input, message->payload, message->payload_size, 0) == (ssize_t)message->payload_size)
        failure = posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    if (failure == 0)
        failure =
            posix_spawnp(child, call->tail[0], &actions, &attributes, call->tail, environment);
    free(environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    close(input);
    return failure;
}

/* Settles the message unless the command cannot be run at all. */
static tallis_status run_command(cli_call *call, tallis_topic_message *message, tallis_error *error)
{
    pid_t child = 0;
    int failure = spawn(call, message, &child);
    if (failure != 0) {
        call->exit_code = failure == ENOENT ? CLI_EXIT_NO_PROGRAM : CLI_EXIT_CANNOT_RUN;
        return cli_fail(error, TALLIS_INVALID, "cannot run %s: %s", call->tail[0],
                        strerror(failure));
    }
    int result = -1;
    while (waitpid(child, &result, 0) < 0 && errno == EINTR)
        continue;
    if (result == 0) {
        (void)tallis_topic_ack(message, NULL);
        return TALLIS_OK;
    }
    cli_say("try %" PRId64 " of message %s failed: %s %s %d", message->tries, message->id,
            call->tail[0], WIFEXITED(result) ? "exited with" : "got signal",
            WIFEXITED(result) ? WEXITSTATUS(result) : WTERMSIG(result));
    (void)tallis_topic_retry(message, 0, NULL);
    return TALLIS_OK;
}

static void on_ready(void *context, const tallis_error *error)
{
    (void)error;
    (void)eventfd_write((int)(intptr_t)context, 1);
}

static tallis_status await_message(const session *self, tallis_error *error)
{
    tallis_status status = tallis_topic_wait_async(self->consumer, TALLIS_FOREVER, on_ready,
                                                   (void *)(intptr_t)self->ready, error);
    if (status == TALLIS_OK)
        cli_await(self->ready, POLLIN, cli_deadline_after(CLI_FOREVER));
    (void)eventfd_read(self->ready, &(eventfd_t){0});
    return status;
}

/* Gives TALLIS_CANCELLED if a signal or the output has stopped it. */
static tallis_status consume(session *self, tallis_error *error)
{
    cli_call *call = self->call;
    tallis_status status = TALLIS_OK;
    for (int64_t left = cli_number(call, &cli_topic_count, INT64_MAX);
         left > 0 && status == TALLIS_OK;) {
        if (cli_stopped() || (self->printed_count == PRINTED_MAX && !acknowledge_printed(self)))
            return TALLIS_CANCELLED;
        tallis_topic_message *message = NULL;
        status = tallis_topic_receive(self->consumer, 0, &message, error);
        left -= message != NULL;
        if (status == TALLIS_TIMED_OUT) {
            status = acknowledge_printed(self) ? await_message(self, error) : TALLIS_CANCELLED;
        } else if (message && call->tail_count == 0) {
            cli_topic_print(call, message);
            self->printed[self->printed_count++] = message;
        } else if (message && (status = run_command(call, message, error)) != TALLIS_OK) {
            self->printed[self->printed_count++] = message;
        }
    }
    return status;
}

static tallis_status start(session *self, tallis_error *error)
{
    cli_call *call = self->call;
    const tallis_topic_consumer_options options = {
        .size = sizeof options,
        .lease_ms = cli_number(call, &cli_topic_lease, 0),
        .tries = cli_number(call, &cli_topic_tries, 0),
        .backoff_ms = cli_number(call, &cli_topic_backoff, 0),
        .drain = cli_given(call, &cli_topic_drain),
    };
    const char *group = NULL;
    tallis_status status = cli_topic_group_of(call, &group, error);
    if (status == TALLIS_OK && (self->ready = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        status = cli_fail(error, TALLIS_NO_RESOURCES, "cannot wait: %s", strerror(errno));
    if (status == TALLIS_OK)
        status = cli_stop_catch(error);
    if (status == TALLIS_OK)
        status = cli_connect(call, error);
    (void)signal(SIGCHLD, SIG_DFL); /* if it were ignored, no command's status could be read */
    return status == TALLIS_OK ? tallis_topic_consume(call->client, call->operands[0], group,
                                                      &options, &self->consumer, error)
                               : status;
}

/* The eventfd stays open, since the callback of a wait may still come when the client closes. */
tallis_status cli_topic_consume(cli_call *call, tallis_error *error)
{
    session self = {.call = call};
    tallis_status status = start(&self, error);
    if (status != TALLIS_OK)
        return status;
    status = consume(&self, error);
    if (call->tail_count == 0)
        acknowledge_printed(&self);
    if (status == TALLIS_CANCELLED &&
        (cli_given(call, &cli_topic_count) || cli_given(call, &cli_topic_drain)))
        cli_stop_set_exit(call);
    if (status == TALLIS_CANCELLED || status == TALLIS_NOT_FOUND)
        status = TALLIS_OK;

    /* Stopping gives the messages that are left back to the group, and these calls free them. */
    tallis_status stopped = tallis_topic_stop(self.consumer, status == TALLIS_OK ? error : NULL);
    for (size_t i = 0; i < self.printed_count; i++)
        (void)tallis_topic_retry(self.printed[i], 0, NULL);
    if (status != TALLIS_OK || stopped == TALLIS_OK)
        return status;
    call->exit_code = CLI_EXIT_UNKNOWN;
    return cli_fail(error, stopped, "the last messages may be delivered again: %s", error->message);
}
