/* Adds to counters through Tallis, with mode=blocking, async or buffered. */
#include "support/bench.h"

static void add(bench_caller *caller)
{
    tallis_error error;
    int64_t value = 0;
    bench_must(tallis_counter_add(caller->context, bench_key(caller), 1, &value, &error), &error);
    caller->checksum += (uint64_t)value;
}

static void added(void *context, const tallis_error *error, int64_t value)
{
    bench_caller *caller = context;
    caller->checksum += (uint64_t)value;
    bench_complete(caller, error);
}

static void add_async(bench_caller *caller)
{
    tallis_client *client = caller->context;
    tallis_error error;
    bench_must(tallis_counter_add_async(client, bench_key(caller), 1, NULL, added, caller, &error),
               &error);
}

static void add_buffered(bench_caller *caller)
{
    tallis_error error;
    bench_must(tallis_counter_add_buffered(caller->context, bench_key(caller), 1, &error), &error);
}

int main(int argc, char **argv)
{
    (void)argc;
    bench_init(argv);
    bench_client(bench_mode_is("buffered") ? add_buffered : add, add_async);
    return 0;
}
