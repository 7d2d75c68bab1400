#include <stdlib.h>

#include "support/bench.h"

tallis_client *bench_open(void)
{
    tallis_client *client = NULL;
    tallis_error error;
    bench_must(tallis_open(&client, getenv("TALLIS_URL"), &error), &error);
    return client;
}
