/* Publishes rising numbers on the channel "load" and checks what a subscriber hears. It answers
 * each line of input once it has heard 200 new messages. `kind` is a tallis_subscription_kind, and
 * the publisher's URL is PUBLISHER_URL. With `by_command` it publishes as a user's own command. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <tallis/command.h>
#include <tallis/pubsub.h>

#include "support/driver.h"

enum {
    MESSAGES_MAX = 1 << 23,
    BURST = 100,
    IN_FLIGHT = 4 * BURST,
    PROGRESS = 200
};

typedef struct fate {
    uint8_t status;
    bool heard;
    bool excused; /* by a notice that came before the next message */
} fate;

static struct {
    tallis_client *publisher;
    bool sharded;
    bool by_command;
    size_t size;
    fate *fates;
    atomic_bool stopping;
    atomic_size_t sent;
    atomic_size_t answered;

    atomic_size_t next; /* one past the highest that was heard */
    atomic_size_t gaps;
    bool warned;
    size_t repeated;
    size_t reordered;
} load;

static void note_answer(void *context, const tallis_error *error, int64_t receivers)
{
    (void)receivers;
    ((fate *)context)->status = (uint8_t)(error ? error->status : TALLIS_OK);
    load.answered++;
}

static void note_reply(void *context, const tallis_error *error, const tallis_reply *reply)
{
    (void)reply;
    note_answer(context, error, 0);
}

static tallis_status publish_one(const void *payload, fate *its, tallis_error *error)
{
    const tallis_words command = {(const char *[]){"PUBLISH", "load", payload},
                                  (size_t[]){strlen("PUBLISH"), strlen("load"), load.size}, 3};
    if (load.by_command)
        return tallis_command_run_async(load.publisher, command, NULL, note_reply, its, error);
    return (load.sharded ? tallis_pubsub_publish_sharded_async : tallis_pubsub_publish_async)(
        load.publisher, "load", payload, load.size, note_answer, its, error);
}

static void *publish(void *unused)
{
    size_t *payload = test_alloc(load.size, 1);
    while (!load.stopping && load.sent + BURST <= MESSAGES_MAX) {
        for (size_t i = 0; i < BURST && load.sent - load.answered < IN_FLIGHT; i++) {
            size_t number = load.sent++;
            *payload = number;
            tallis_error error;
            driver_must(publish_one(payload, &load.fates[number], &error), &error);
        }
        test_sleep_ms(1);
    }
    free(payload);
    return unused;
}

static void hear(void *context, const tallis_error *error, const tallis_message *message)
{
    (void)context;
    if (error)
        test_die("the subscription ended: %s", error->message);
    if (message->type != TALLIS_MESSAGE_PUBLISHED) {
        load.gaps += message->type == TALLIS_MESSAGE_GAP;
        load.warned = true;
        return;
    }
    size_t number = 0;
    memcpy(&number, message->payload, sizeof number);
    load.repeated += load.fates[number].heard;
    load.reordered += !load.fates[number].heard && number < load.next;
    load.fates[number].heard = true;
    for (; load.next <= number; load.next++)
        load.fates[load.next].excused = load.warned;
    load.warned = false;
}

static void report(void)
{
    size_t unannounced = 0;
    size_t phantom = 0;
    size_t unknown = 0;
    for (size_t i = 0; i < load.next; i++) {
        const fate *each = &load.fates[i];
        unannounced += each->status == TALLIS_OK && !each->heard && !each->excused;
        unknown += each->status == TALLIS_OUTCOME_UNKNOWN;
        phantom +=
            each->heard && each->status != TALLIS_OK && each->status != TALLIS_OUTCOME_UNKNOWN;
    }
    driver_say("{'repeated': %zu, 'reordered': %zu, 'unannounced': %zu, 'phantom': %zu, "
               "'unknown': %zu, 'gaps': %zu}",
               load.repeated, load.reordered, unannounced, phantom, unknown, (size_t)load.gaps);
}

int main(int argc, char **argv)
{
    (void)argc;
    const tallis_subscription_options options = {
        .size = sizeof options,
        .kind = (tallis_subscription_kind)driver_number(argv, "kind", 0),
        .handler = hear};
    load.sharded = options.kind == TALLIS_SUBSCRIBE_SHARDED;
    load.by_command = driver_number(argv, "by_command", 0);
    load.size = sizeof(size_t) + (size_t)driver_number(argv, "padding", 0);
    load.fates = test_alloc(MESSAGES_MAX, sizeof(fate));
    tallis_client *subscriber = driver_open();
    tallis_subscription *subscription = NULL;
    tallis_error error;
    driver_must(tallis_open(&load.publisher, test_setting("PUBLISHER_URL"), &error), &error);
    driver_must(tallis_pubsub_subscribe(subscriber, (const char *[]){"load"}, 1, &options,
                                        &subscription, &error),
                &error);
    pthread_t thread;
    if (pthread_create(&thread, NULL, publish, NULL) != 0)
        test_die("cannot start a thread");

    for (char line[16]; driver_read(line, sizeof line);) {
        size_t goal = load.sent + PROGRESS;
        for (int64_t end = test_now_ms() + TEST_PATIENCE_MS; load.next < goal; test_sleep_ms(2)) {
            if (test_now_ms() > end)
                test_die("nothing more is heard");
        }
        driver_say("{'gaps': %zu}", (size_t)load.gaps);
    }
    load.stopping = true;
    pthread_join(thread, NULL);
    driver_must(tallis_close(load.publisher, &error), &error);
    driver_must(tallis_close(subscriber, &error), &error);
    tallis_pubsub_unsubscribe(subscription);
    report();
    free(load.fates);
    return 0;
}
