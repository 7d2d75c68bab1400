/* An API quota: 100 points a minute and 1,000 an hour, with HTTP headers, and a refund for a
 * request that the service itself fails. */
#include <stdio.h>
#include <stdlib.h>
#include <tallis/tallis.h>

static const tallis_limit_rule rules[] = {{.limit = 100, .period_ms = 60000},
                                          {.limit = 1000, .period_ms = 3600000}};

/* The API stays up when the limiter's server is down. */
static const tallis_limit_policy quota = {
    .size = sizeof quota, .rules = rules, .rule_count = 2, .on_outage = TALLIS_LIMIT_ALLOW};

static void print_header(const char *name, const char *value)
{
    if (*value != '\0')
        printf("  %s: %s\n", name, value);
}

/* Gives the HTTP status. */
static int serve(tallis_client *client, const char *customer, int64_t points, bool backend_works)
{
    tallis_limit_decision decision;
    tallis_error error;
    tallis_status status = tallis_limit_take(client, customer, &quota, points, &decision, &error);
    int code = decision.allowed ? 200 : 429;
    if (decision.allowed && !backend_works) {
        status =
            tallis_limit_refund(client, customer, &quota, points, &decision, &decision, &error);
        code = 502;
    }
    if (status != TALLIS_OK) {
        fprintf(stderr, "%s\n", error.message);
        code = 500;
    }

    tallis_limit_headers headers;
    tallis_limit_headers_format(&decision, &headers);
    printf("HTTP %d\n", code);
    print_header("RateLimit", headers.rate_limit);
    print_header("RateLimit-Policy", headers.rate_limit_policy);
    print_header("Retry-After", headers.retry_after);
    return code;
}

int main(void)
{
    const char *url = getenv("TALLIS_URL");
    tallis_options options = {.size = sizeof options, .lazy = true};
    tallis_client *client = NULL;
    tallis_error error;
    if (tallis_open_with(&client, url ? url : "redis://127.0.0.1", &options, &error) != TALLIS_OK) {
        fprintf(stderr, "%s\n", error.message);
        return EXIT_FAILURE;
    }

    const char *customer = "quota:demo";
    bool right =
        serve(client, customer, 60, true) == 200 && serve(client, customer, 40, false) == 502 &&
        serve(client, customer, 40, true) == 200 && serve(client, customer, 1, true) == 429 &&
        tallis_limit_reset(client, customer, NULL) == TALLIS_OK;
    tallis_close(client, NULL);
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
