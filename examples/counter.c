/* Counts page hits, and sells from a stock that never goes below zero. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <tallis/tallis.h>

static tallis_status sell_out(tallis_client *client, tallis_error *error)
{
    const tallis_counter_options in_stock = {.size = sizeof in_stock, .has_min = true, .min = 0};
    tallis_status status = tallis_counter_set(client, "stock:tea", 3, NULL, NULL, error);
    while (status == TALLIS_OK) {
        int64_t left = 0;
        status = tallis_counter_add_with(client, "stock:tea", -1, &in_stock, &left, error);
        if (status == TALLIS_OK)
            printf("sold one, %" PRId64 " left\n", left);
    }
    return status == TALLIS_CONFLICT ? TALLIS_OK : status;
}

int main(void)
{
    tallis_client *client = NULL;
    tallis_error error;
    int64_t hits = 0;
    if (tallis_open(&client, getenv("TALLIS_URL"), &error) != TALLIS_OK ||
        tallis_counter_add(client, "hits", 1, &hits, &error) != TALLIS_OK ||
        sell_out(client, &error) != TALLIS_OK) {
        fprintf(stderr, "%s\n", error.message);
        tallis_close(client, NULL);
        return EXIT_FAILURE;
    }
    printf("%" PRId64 " hits\n", hits);
    return tallis_close(client, NULL) == TALLIS_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
