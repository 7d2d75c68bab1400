#include <stdlib.h>

#include "support/bench.h"

tallis_client *bench_open(void)
{
    tallis_client *client = NULL;
    tallis_error error;
    bench_must(tallis_open(&client, getenv("TALLIS_URL"), &error), &error);
    return client;
}

void bench_client(bench_step_fn *blocking, bench_step_fn *async)
{
    tallis_client *client = bench_open();
    if (bench_mode_is("async"))
        bench_async(async, client);
    else
        bench_blocking(blocking, client);

    tallis_error error;
    bench_must(tallis_close(client, &error), &error);
    bench_report();
}
