/* Queues increments through Tallis, with mode=blocking or async, while workers on a client of their
 * own apply them. The clock stops when the last is applied. */

#include "support/bench.h"

enum {
    DRAIN_MS = 120000
};

static void add(bench_caller *caller)
{
    tallis_error error;
    bench_must(tallis_event_add(caller->context, bench_key(caller), 1, NULL, &error), &error);
}

static void added(void *caller, const tallis_error *error, const tallis_event_id *id)
{
    (void)id;
    bench_complete(caller, error);
}

static void add_async(bench_caller *caller)
{
    tallis_error error;
    bench_must(tallis_event_add_async(caller->context, bench_key(caller), 1, added, caller, &error),
               &error);
}

int main(int argc, char **argv)
{
    (void)argc;
    bench_init(argv);
    tallis_client *producer = bench_open();
    tallis_client *consumer = bench_open();
    tallis_event_workers *workers = NULL;
    tallis_error error;
    bench_must(tallis_event_workers_start_all(consumer, NULL, &workers, &error), &error);

    if (bench_mode_is("async"))
        bench_async(add_async, producer);
    else
        bench_blocking(add, producer);

    bench_must(tallis_event_workers_drain(workers, DRAIN_MS, &error), &error);
    bench_report();
    bench_must(tallis_close(producer, &error), &error);
    bench_must(tallis_close(consumer, &error), &error);
    return 0;
}
