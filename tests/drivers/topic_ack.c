/* Receives a message from the topic "jobs". After a line of input it makes a buffered add to each
 * of `sums` counters. When its input ends it acknowledges the message, and closes the client. */
#include <stdio.h>

#include "support/driver.h"

int main(int argc, char **argv)
{
    (void)argc;
    tallis_client *client = driver_open();
    tallis_topic_consumer *consumer = NULL;
    tallis_topic_message *message = NULL;
    tallis_error error;
    driver_must(tallis_topic_consume(client, "jobs", "g", NULL, &consumer, &error), &error);
    driver_must(tallis_topic_publish(client, "jobs", "hello", 5, NULL, NULL, &error), &error);
    driver_must(tallis_topic_receive(consumer, TALLIS_FOREVER, &message, &error), &error);
    driver_say("{'received': true}");

    char line[32];
    while (driver_read(line, sizeof line)) {
        for (int i = 0; i < driver_number(argv, "sums", 0); i++) {
            snprintf(line, sizeof line, "sum:%d", i);
            driver_must(tallis_counter_add_buffered(client, line, 1, &error), &error);
        }
    }
    driver_must(tallis_topic_ack(message, &error), &error);
    driver_must(tallis_close(client, &error), &error);
    tallis_topic_stop(consumer, NULL);
    return 0;
}
