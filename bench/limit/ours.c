/* Takes from limiters through Tallis. The checksum is the sum of how much each decision had used.
 */
#include <string.h>

#include "support/bench.h"

static tallis_limit_rule rule;
static tallis_limit_policy policy = {.size = sizeof policy, .rules = &rule, .rule_count = 1};

static void take(bench_caller *caller)
{
    tallis_error error;
    tallis_limit_decision decision;
    bench_must(tallis_limit_take(caller->context, bench_key(caller), &policy, 1, &decision, &error),
               &error);
    caller->checksum += (uint64_t)(rule.limit - decision.remaining);
}

static void taken(void *context, const tallis_error *error, const tallis_limit_decision *decision)
{
    bench_caller *caller = context;
    caller->checksum += (uint64_t)(rule.limit - decision->remaining);
    bench_complete(caller, error);
}

static void take_async(bench_caller *caller)
{
    tallis_client *client = caller->context;
    tallis_error error;
    bench_must(
        tallis_limit_take_async(client, bench_key(caller), &policy, 1, taken, caller, &error),
        &error);
}

int main(int argc, char **argv)
{
    (void)argc;
    bench_init(argv);
    rule.limit = bench_number("limit", 0);
    rule.period_ms = bench_number("period_ms", 0);
    if (strcmp(bench_text("algorithm", "sliding"), "fixed") == 0)
        policy.algorithm = TALLIS_LIMIT_FIXED;

    bench_client(take, take_async);
    return 0;
}
