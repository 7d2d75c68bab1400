/* Holds a lock and a subscription while the password changes. With source=callback or source=call,
 * it gives the client the password that is in the file `path`. With source=later it opens the
 * client with no password, and then goes on as with source=call.
 *
 * "renew" says that the file has changed. "check" extends the lock, and waits to hear a message.
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "support/driver.h"

static tallis_error error;
static int gaps;

static tallis_status read_password(void *path, tallis_credentials *credentials, tallis_error *cause)
{
    (void)cause;
    FILE *file = fopen(path, "r");
    if (!file || !fgets(credentials->password, sizeof credentials->password, file))
        test_die("cannot read the password");
    fclose(file);
    credentials->password[strcspn(credentials->password, "\n")] = '\0';
    credentials->valid_ms = 400;
    return TALLIS_OK;
}

static void print_warning(void *context, tallis_log_level level, const char *message)
{
    (void)context;
    if (level != TALLIS_LOG_INFO)
        fprintf(stderr, "warning: %s\n", message);
}

static void hear_a_message(tallis_client *client, tallis_subscription *subscription)
{
    int64_t end_ms = test_now_ms() + TEST_PATIENCE_MS;
    for (bool heard = false; !heard;) {
        if (test_now_ms() > end_ms)
            test_die("the subscription hears nothing");
        tallis_message *message = NULL;
        tallis_pubsub_publish(client, "news", "", 0, NULL, NULL);
        while (tallis_pubsub_receive(subscription, 20, &message, NULL) == TALLIS_OK) {
            heard |= message->type == TALLIS_MESSAGE_PUBLISHED;
            gaps += message->type != TALLIS_MESSAGE_PUBLISHED;
            tallis_message_free(message);
        }
    }
}

int main(int argc, char **argv)
{
    (void)argc;
    static tallis_credentials latest;
    const char *source = driver_text(argv, "source", "file");
    char *path = (char *)driver_text(argv, "path", NULL);
    const char *user = driver_text(argv, "user", NULL);
    bool calls = strcmp(source, "call") == 0 || strcmp(source, "later") == 0;
    tallis_options options = {.size = sizeof options, .log = print_warning};
    if (strcmp(source, "call") == 0) {
        read_password(path, &latest, NULL);
        options.password = latest.password;
    } else if (strcmp(source, "callback") == 0) {
        options.credentials = read_password;
        options.credentials_context = path;
    }

    tallis_client *client = NULL;
    tallis_lock *lock = NULL;
    tallis_subscription *subscription = NULL;
    driver_must(tallis_open_with(&client, test_setting("TALLIS_URL"), &options, &error), &error);
    driver_must(tallis_lock_acquire(client, "job", 0, NULL, &lock, &error), &error);
    driver_must(
        tallis_pubsub_subscribe(client, (const char *[]){"news"}, 1, NULL, &subscription, &error),
        &error);
    driver_say("{}");

    for (char line[16]; driver_read(line, sizeof line);) {
        if (strcmp(line, "check") == 0) {
            driver_must(tallis_lock_extend(lock, TEST_PATIENCE_MS, &error), &error);
            hear_a_message(client, subscription);
        } else if (calls) {
            read_password(path, &latest, NULL);
            driver_must(tallis_credentials_set(client, user, latest.password, &error), &error);
        }
        tallis_stats stats = {.size = sizeof stats};
        tallis_stats_get(client, &stats);
        driver_say("{'held': %d, 'reconnects': %" PRIu64 ", 'gaps': %d}", tallis_lock_held(lock),
                   stats.reconnects, gaps);
    }
    tallis_pubsub_unsubscribe(subscription);
    driver_must(tallis_lock_release(lock, &error), &error);
    driver_must(tallis_close(client, &error), &error);
    return 0;
}
