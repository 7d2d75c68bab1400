/* A session store. A session ends after half an hour without a request, and a sweeper in the
 * background frees the ended ones and gives an expiry to any that older code stored without. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <tallis/tallis.h>

#define SESSION_MS (INT64_C(30) * 60 * 1000)

typedef struct session {
    char key[sizeof "session:" + 32];
} session;

static tallis_status log_in(tallis_client *client, const char *user, session *started,
                            tallis_error *error)
{
    uint64_t token[2];
    if (getentropy(token, sizeof token) != 0)
        abort();
    snprintf(started->key, sizeof started->key, "session:%016" PRIx64 "%016" PRIx64, token[0],
             token[1]);
    return tallis_ttl_store(client, started->key, user, strlen(user), SESSION_MS, NULL, error);
}

/* Reading the session also starts its half hour again. */
static tallis_status serve(tallis_client *client, const session *claimed, tallis_error *error)
{
    char *user = NULL;
    tallis_status status = tallis_ttl_load(client, claimed->key, SESSION_MS, &user, NULL, error);
    if (status == TALLIS_OK)
        printf("Hello, %s.\n", user);
    else if (status == TALLIS_NOT_FOUND)
        puts("Please log in.");
    free(user);
    return status == TALLIS_NOT_FOUND ? TALLIS_OK : status;
}

static tallis_status serve_requests(tallis_client *client, tallis_error *error)
{
    session known;
    tallis_status status = log_in(client, "ada", &known, error);
    if (status == TALLIS_OK)
        status = serve(client, &known, error);
    if (status == TALLIS_OK)
        status = serve(client, &(session){"session:unknown"}, error);
    return status;
}

static void report(void *context, const tallis_error *error, const tallis_sweep_progress *pass)
{
    (void)context;
    if (!error && pass->complete)
        printf("Swept: %" PRIu64 " sessions live, %" PRIu64 " freed, %" PRIu64
               " given an expiry.\n",
               pass->scanned, pass->freed, pass->changed);
}

static tallis_status run(tallis_client *client, tallis_error *error)
{
    /* Every process of the service starts this sweep, and one of them runs it. */
    tallis_sweep_options options = {.size = sizeof options,
                                    .match = "session:*",
                                    .expire_in_ms = SESSION_MS,
                                    .apply = true,
                                    .interval_ms = 60000,
                                    .rate = 50000,
                                    .on_pass = report};
    tallis_sweeper *sweeper = NULL;
    tallis_status status = tallis_sweep_start(client, &options, &sweeper, error);
    if (status == TALLIS_OK)
        status = serve_requests(client, error);

    /* A service would go on serving. This one gives the sweeper a moment, and shuts down. */
    if (status == TALLIS_OK)
        tallis_sweep_wait(sweeper, 200, NULL);
    tallis_status stopped = tallis_sweep_stop(sweeper, NULL, status == TALLIS_OK ? error : NULL);
    return status == TALLIS_OK ? stopped : status;
}

int main(void)
{
    const char *url = getenv("TALLIS_URL");
    tallis_client *client = NULL;
    tallis_error error;
    tallis_status status = tallis_open(&client, url ? url : "redis://127.0.0.1:6379", &error);
    if (status == TALLIS_OK)
        status = run(client, &error);
    if (status != TALLIS_OK)
        fprintf(stderr, "sessions: %s\n", error.message);
    tallis_close(client, NULL);
    return status == TALLIS_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
