/* Takes from one limiter on several threads, once its input says "go", and reports the count. */
#include <stdatomic.h>
#include <time.h>

#include "support/driver.h"

typedef struct race {
    tallis_client *client;
    tallis_limit_policy policy;
    int64_t calls;
    atomic_long allowed;
} race;

static void take(void *context, size_t index)
{
    (void)index;
    race *own = context;
    for (int64_t i = 0; i < own->calls; i++) {
        tallis_limit_decision decision;
        tallis_error error;
        driver_must(tallis_limit_take(own->client, "race", &own->policy, 1, &decision, &error),
                    &error);
        own->allowed += decision.allowed;
    }
}

int main(int argc, char **argv)
{
    (void)argc;
    tallis_error error;
    tallis_limit_rule rule;
    driver_must(tallis_limit_rule_parse(driver_text(argv, "rule", NULL), &rule, &error), &error);
    race own = {
        .client = driver_open(),
        .policy = {.size = sizeof own.policy,
                   .rules = &rule,
                   .rule_count = 1,
                   .algorithm = (tallis_limit_algorithm)driver_number(argv, "algorithm", 0)},
        .calls = driver_number(argv, "calls", 1),
    };
    driver_say("{'clock': %lld}", (long long)time(NULL));

    char line[8];
    if (driver_read(line, sizeof line))
        test_threads((size_t)driver_number(argv, "threads", 1), take, &own);
    driver_must(tallis_close(own.client, &error), &error);
    driver_say("{'allowed': %ld}", (long)own.allowed);
    return 0;
}
