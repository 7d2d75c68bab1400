/* Decisions as the fields of the IETF's draft "RateLimit header fields for HTTP". */
#include <inttypes.h>
#include <stdio.h>
#include <tallis/limit.h>

static int64_t seconds_from(int64_t time_ms)
{
    return time_ms / 1000 + (time_ms % 1000 > 0);
}

void tallis_limit_headers_format(const tallis_limit_decision *decision,
                                 tallis_limit_headers *headers)
{
    if (!headers)
        return;
    *headers = (tallis_limit_headers){0};
    if (!decision || decision->rule.limit == 0)
        return;

    /* A refused client is told one time to come back at, in both headers. */
    int64_t wait_s =
        seconds_from(decision->allowed ? decision->rule_reset_after_ms : decision->retry_after_ms);
    snprintf(headers->rate_limit, sizeof headers->rate_limit,
             "\"default\";r=%" PRId64 ";t=%" PRId64, decision->remaining, wait_s);
    if (!decision->allowed)
        snprintf(headers->retry_after, sizeof headers->retry_after, "%" PRId64, wait_s);

    /* A window is optional, and must be whole seconds. */
    char window[24] = "";
    if (decision->rule.period_ms % 1000 == 0)
        snprintf(window, sizeof window, ";w=%" PRId64, decision->rule.period_ms / 1000);
    snprintf(headers->rate_limit_policy, sizeof headers->rate_limit_policy,
             "\"default\";q=%" PRId64 "%s", decision->rule.limit, window);
}
