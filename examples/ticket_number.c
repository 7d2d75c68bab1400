/* Ticket numbers: every desk takes the next one, with no lock, and none is ever given out twice. */
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <tallis/tallis.h>

enum {
    DESKS = 4
};

typedef struct desk {
    pthread_t thread;
    tallis_client *client;
    int64_t ticket;
    tallis_error error;
    tallis_status status;
} desk;

static void *serve(void *argument)
{
    desk *own = argument;
    own->status = tallis_seq_next(own->client, "tickets", &own->ticket, &own->error);
    return NULL;
}

static bool open_desks(tallis_client *client)
{
    desk desks[DESKS];
    int opened = 0;
    for (; opened < DESKS; opened++) {
        desks[opened] = (desk){.client = client};
        if (pthread_create(&desks[opened].thread, NULL, serve, &desks[opened]) != 0)
            break;
    }
    int served = 0;
    for (int i = 0; i < opened; i++) {
        pthread_join(desks[i].thread, NULL);
        if (desks[i].status == TALLIS_OK)
            printf("desk %d: ticket %" PRId64 "\n", i + 1, desks[i].ticket);
        else
            fprintf(stderr, "desk %d: %s\n", i + 1, desks[i].error.message);
        served += desks[i].status == TALLIS_OK;
    }
    return served == DESKS;
}

int main(void)
{
    const char *url = getenv("TALLIS_URL");
    tallis_client *client = NULL;
    tallis_error error;

    /* A real service creates its sequence once, when it is installed. If it did so at each start,
     * a server that had lost the key would begin again at 100. */
    bool ready = tallis_open(&client, url ? url : "redis://127.0.0.1", &error) == TALLIS_OK &&
                 tallis_seq_create(client, "tickets", 100, NULL, &error) == TALLIS_OK;
    if (!ready)
        fprintf(stderr, "%s\n", error.message);
    bool served = ready && open_desks(client);
    tallis_close(client, NULL);
    return served ? EXIT_SUCCESS : EXIT_FAILURE;
}
