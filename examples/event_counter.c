/* A counter fed by events and served by four workers: +1000 and -500 give 500, and a reset 0. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <tallis/tallis.h>

enum {
    WAIT_MS = 30000
};

static const char *const name = "example:score";
static tallis_error error;

static void must(tallis_status status)
{
    if (status != TALLIS_OK) {
        fprintf(stderr, "%s\n", error.message);
        exit(EXIT_FAILURE);
    }
}

static int64_t value_after(tallis_client *client, const tallis_event_id *id)
{
    int64_t value = 0;
    must(tallis_event_wait(client, name, id, WAIT_MS, &value, &error));
    return value;
}

int main(void)
{
    const char *url = getenv("TALLIS_URL");
    tallis_client *client;
    must(tallis_open(&client, url ? url : "redis://127.0.0.1:6379", &error));

    /* The workers could as well be in other processes, or start later. */
    tallis_event_workers *workers;
    tallis_event_workers_options options = {.size = sizeof options, .workers = 4};
    must(tallis_event_workers_start(client, &name, 1, &options, &workers, &error));

    tallis_event_id id;
    must(tallis_event_add(client, name, 1000, NULL, &error));
    must(tallis_event_add(client, name, -500, &id, &error));
    int64_t sum = value_after(client, &id);
    printf("after +1000 and -500: %" PRId64 "\n", sum);

    must(tallis_event_reset(client, name, &id, &error));
    int64_t cleared = value_after(client, &id);
    printf("after a reset: %" PRId64 "\n", cleared);

    tallis_event_workers_stop(workers, NULL);
    must(tallis_close(client, &error));
    return sum == 500 && cleared == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
