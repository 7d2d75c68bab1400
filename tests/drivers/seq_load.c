/* Takes numbers on several threads until its input closes. It prints each, or the name of the
 * status that it got instead. */
#include <inttypes.h>

#include "support/driver.h"

typedef struct load {
    tallis_client *client;
    tallis_seq_options options;
} load;

static void take(void *context, size_t index)
{
    (void)index;
    const load *own = context;
    for (int64_t latest = INT64_MIN; driver_running();) {
        int64_t number = 0;
        tallis_status status =
            tallis_seq_next_with(own->client, "ids", &own->options, &number, NULL);
        if (status != TALLIS_OK) {
            driver_say("%s", tallis_status_name(status));
            test_sleep_ms(1);
            continue;
        }
        if (number <= latest)
            test_die("%" PRId64 " came after %" PRId64, number, latest);
        driver_say("%" PRId64, number);
        latest = number;
    }
}

int main(int argc, char **argv)
{
    (void)argc;
    load own = {
        .client = driver_open(),
        .options = {.size = sizeof own.options,
                    .block = driver_number(argv, "block", 0),
                    .random_step = driver_number(argv, "random_step", 0)},
    };
    test_threads((size_t)driver_number(argv, "threads", 4), take, &own);
    tallis_error error;
    driver_must(tallis_close(own.client, &error), &error);
    return 0;
}
