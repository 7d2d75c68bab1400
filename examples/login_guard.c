/* A login guard: 10 tries in 5 minutes, and each try from the 5th on starts the 5 minutes again. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tallis/tallis.h>

typedef enum login {
    WELCOME,
    WRONG_PASSWORD,
    LOCKED_OUT
} login;

static const tallis_limit_rule rule = {.limit = 10, .period_ms = 300000, .threshold = 5};

/* If the server is down, nobody gets to guess. */
static const tallis_limit_policy guard = {.size = sizeof guard,
                                          .rules = &rule,
                                          .rule_count = 1,
                                          .algorithm = TALLIS_LIMIT_THRESHOLD,
                                          .on_outage = TALLIS_LIMIT_DENY};

/* The try is counted before the password is checked, so that parallel guesses gain nothing. */
static login log_in(tallis_client *client, const char *limiter, const char *password)
{
    tallis_limit_decision decision;
    tallis_error error;
    if (tallis_limit_take(client, limiter, &guard, 1, &decision, &error) != TALLIS_OK ||
        decision.degraded) {
        fprintf(stderr, "%s\n", error.message);
        return LOCKED_OUT;
    }
    if (!decision.allowed) {
        printf("locked out for %" PRId64 " ms\n", decision.retry_after_ms);
        return LOCKED_OUT;
    }
    if (strcmp(password, "correct horse") != 0) {
        printf("wrong password; tries left: %" PRId64 "\n", decision.remaining);
        return WRONG_PASSWORD;
    }
    if (tallis_limit_reset(client, limiter, &error) != TALLIS_OK)
        fprintf(stderr, "%s\n", error.message);
    puts("welcome");
    return WELCOME;
}

int main(void)
{
    const char *url = getenv("TALLIS_URL");
    tallis_client *client = NULL;
    tallis_error error;
    if (tallis_open(&client, url ? url : "redis://127.0.0.1", &error) != TALLIS_OK) {
        fprintf(stderr, "%s\n", error.message);
        return EXIT_FAILURE;
    }

    bool right = log_in(client, "login:demo", "typo") == WRONG_PASSWORD &&
                 log_in(client, "login:demo", "correct horse") == WELCOME;
    int guesses = 0;
    while (log_in(client, "login:demo", "guess") == WRONG_PASSWORD)
        guesses++;
    right = right && guesses == rule.limit &&
            tallis_limit_reset(client, "login:demo", NULL) == TALLIS_OK;
    tallis_close(client, NULL);
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
