/* Merges the set "hour" into "day" and deletes it, without waiting in between. */
#include "support/driver.h"

int main(void)
{
    const tallis_command_options repeatable = {.size = sizeof repeatable, .idempotent = true};
    const char *hour = "hour";
    tallis_client *client = driver_open();
    tallis_error error;

    /* The next two leave together while this one is in flight. */
    driver_must(tallis_counter_add_async(client, "rollups", 1, NULL, NULL, NULL, &error), &error);
    driver_must(tallis_uv_merge_async(client, "day", &hour, 1, NULL, NULL, NULL, &error), &error);
    driver_must(tallis_command_run_async(client, TALLIS_WORDS("DEL", hour), &repeatable, NULL, NULL,
                                         &error),
                &error);
    driver_must(tallis_close(client, &error), &error);
    return 0;
}
