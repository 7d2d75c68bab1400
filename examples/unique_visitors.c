/* Counts the players of two days, and how many of them came on both. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <tallis/tallis.h>

enum {
    PLAYERS_A_DAY = 10000
};

static tallis_status add_day(tallis_client *client, const char *day, uint32_t first_player,
                             tallis_error *error)
{
    static uint32_t players[PLAYERS_A_DAY];
    static tallis_bytes ids[PLAYERS_A_DAY];
    for (uint32_t i = 0; i < PLAYERS_A_DAY; i++) {
        players[i] = first_player + i;
        ids[i] = (tallis_bytes){&players[i], sizeof players[i]};
    }
    tallis_uv_options options = {.size = sizeof options, .ttl_ms = 60000};
    return tallis_uv_add_many(client, day, ids, PLAYERS_A_DAY, &options, error);
}

int main(void)
{
    const char *days[] = {"example:players:monday", "example:players:tuesday"};
    tallis_client *client = NULL;
    tallis_error error;
    int64_t monday = 0;
    int64_t tuesday = 0;
    int64_t either = 0;
    if (tallis_open(&client, getenv("TALLIS_URL"), &error) || add_day(client, days[0], 0, &error) ||
        add_day(client, days[1], 6000, &error) ||
        tallis_uv_count(client, days[0], &monday, &error) ||
        tallis_uv_count(client, days[1], &tuesday, &error) ||
        tallis_uv_count_union(client, days, 2, &either, &error)) {
        fprintf(stderr, "%s\n", error.message);
        tallis_close(client, NULL);
        return 1;
    }
    printf("about %" PRId64 " players, of whom %" PRId64 " came on both days\n", either,
           monday + tuesday - either);
    return tallis_close(client, NULL) == TALLIS_OK ? 0 : 1;
}
