/* Takes numbers from one sequence through Tallis, in blocks if `block` is set. */

#include "support/bench.h"

static tallis_seq_options options = {.size = sizeof options};

static void take(bench_caller *caller)
{
    tallis_error error;
    int64_t number = 0;
    bench_must(tallis_seq_next_with(caller->context, "key:0", &options, &number, &error), &error);
    caller->checksum += (uint64_t)number;
}

static void taken(void *context, const tallis_error *error, int64_t number)
{
    bench_caller *caller = context;
    caller->checksum += (uint64_t)number;
    bench_complete(caller, error);
}

static void take_async(bench_caller *caller)
{
    tallis_error error;
    bench_must(tallis_seq_next_async(caller->context, "key:0", &options, taken, caller, &error),
               &error);
}

int main(int argc, char **argv)
{
    (void)argc;
    bench_init(argv);
    options.block = bench_number("block", 0);
    bench_client(take, take_async);
    return 0;
}
