/* One thread makes asynchronous adds to load:0, load:1 and so on until it is stopped. If they are
 * applied in order, the nth add to a key gives n. It pauses often, so that many batches are in
 * flight. The only setting is `keys`.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/driver.h"

typedef struct tally {
    int64_t ok;
    int64_t misplaced;
} tally;

typedef struct call {
    tally *all;
    int64_t expected;
} call;

static void added(void *context, const tallis_error *error, int64_t value)
{
    call *self = context;
    if (error)
        test_die("an add failed: %s", error->message);
    self->all->ok++;
    self->all->misplaced += value != self->expected;
    free(self);
}

int main(int argc, char **argv)
{
    (void)argc;
    int64_t keys = driver_number(argv, "keys", 1);
    tallis_client *client = driver_open();
    tallis_error error;
    tally all = {0};
    for (int64_t i = 0; driver_running(); i++) {
        char name[32];
        snprintf(name, sizeof name, "load:%" PRId64, i % keys);
        call *next = test_alloc(1, sizeof *next);
        *next = (call){&all, i / keys + 1};
        driver_must(tallis_counter_add_async(client, name, 1, NULL, added, next, &error), &error);
        test_sleep_ms(i % 5 == 0);
    }
    driver_must(tallis_close(client, &error), &error);
    driver_say("{'ok': %" PRId64 ", 'misplaced': %" PRId64 "}", all.ok, all.misplaced);
    return 0;
}
