/* A publisher and a subscriber, each with a client of its own as if they were two programs. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tallis/pubsub.h>
#include <tallis/tallis.h>

static const struct {
    const char *channel;
    const char *text;
} news[] = {
    {"news.sport", "the match is off"},
    {"news.weather", "rain all day"},
};
enum {
    NEWS_COUNT = sizeof news / sizeof news[0]
};

static tallis_status publish_news(tallis_error *error)
{
    tallis_client *publisher = NULL;
    tallis_status status = tallis_open(&publisher, getenv("TALLIS_URL"), error);
    for (size_t i = 0; i < NEWS_COUNT && status == TALLIS_OK; i++)
        status = tallis_pubsub_publish(publisher, news[i].channel, news[i].text,
                                       strlen(news[i].text), NULL, error);
    tallis_close(publisher, NULL);
    return status;
}

static tallis_status read_news(tallis_subscription *subscription, tallis_error *error)
{
    for (size_t seen = 0; seen < NEWS_COUNT;) {
        tallis_message *message = NULL;
        tallis_status status = tallis_pubsub_receive(subscription, 30000, &message, error);
        if (status != TALLIS_OK)
            return status;
        if (message->type == TALLIS_MESSAGE_PUBLISHED) {
            printf("%s: %s\n", message->channel, (const char *)message->payload);
            seen++;
        } else {
            puts("some news may have been missed");
        }
        tallis_message_free(message);
    }
    return TALLIS_OK;
}

int main(void)
{
    const char *patterns[] = {"news.*"};
    const tallis_subscription_options options = {.size = sizeof options,
                                                 .kind = TALLIS_SUBSCRIBE_PATTERNS};
    tallis_client *client = NULL;
    tallis_subscription *subscription = NULL;
    tallis_error error;
    bool failed = tallis_open(&client, getenv("TALLIS_URL"), &error) != TALLIS_OK ||
                  tallis_pubsub_subscribe(client, patterns, 1, &options, &subscription, &error) !=
                      TALLIS_OK ||
                  publish_news(&error) != TALLIS_OK || read_news(subscription, &error) != TALLIS_OK;
    if (failed)
        fprintf(stderr, "%s\n", error.message);
    tallis_pubsub_unsubscribe(subscription);
    tallis_close(client, NULL);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
