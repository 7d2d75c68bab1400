/* Adds all the ids to one set through Tallis, with mode=blocking or async. */
#include "uv/ids.h"

int main(int argc, char **argv)
{
    (void)argc;
    bench_init(argv);
    size_t count = (size_t)bench_number("ids", 0);
    const tallis_bytes *ids = make_ids(count);
    tallis_client *client = bench_open();
    tallis_error error;

    bench_begin();
    if (bench_mode_is("async"))
        bench_must(tallis_uv_add_many_async(client, "set", ids, count, NULL, NULL, NULL, &error),
                   &error);
    else
        bench_must(tallis_uv_add_many(client, "set", ids, count, NULL, &error), &error);
    bench_must(tallis_close(client, &error), &error);
    bench_count(count);
    bench_report();
    return 0;
}
