/* Acquires and releases locks through Tallis, with mode=blocking or async. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <tallis/lock.h>

#include "support/bench.h"

/* A count for each lock, in a file that all processes map. Holders that overlap lose additions. */
static volatile uint32_t *cells;

static void map_cells(void)
{
    int file = open(bench_text("cells", ""), O_RDWR | O_CLOEXEC);
    size_t size = (size_t)bench_number("keys", 1) * sizeof *cells;
    cells = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (cells == MAP_FAILED)
        bench_die("cannot map the file of cells");
}

static void count_hold(const char *name)
{
    cells[strtol(name + strlen("key:"), NULL, 10)]++;
}

static void cycle(bench_caller *caller)
{
    const char *name = bench_key(caller);
    tallis_lock *lock = NULL;
    tallis_error error;
    bench_must(tallis_lock_acquire(caller->context, name, TALLIS_FOREVER, NULL, &lock, &error),
               &error);
    count_hold(name);
    bench_must(tallis_lock_release(lock, &error), &error);
}

static void released(void *caller, const tallis_error *error)
{
    bench_complete(caller, error);
}

static void acquired(void *context, const tallis_error *failure, tallis_lock *lock)
{
    bench_caller *caller = context;
    if (failure)
        bench_die("an acquire failed: %s", failure->message);
    count_hold(caller->own);
    tallis_error error;
    bench_must(tallis_lock_release_async(lock, released, caller, &error), &error);
}

static void cycle_async(bench_caller *caller)
{
    const char *name = bench_key(caller);
    caller->own = (void *)name;
    tallis_error error;
    bench_must(tallis_lock_acquire_async(caller->context, name, TALLIS_FOREVER, NULL, acquired,
                                         caller, &error),
               &error);
}

int main(int argc, char **argv)
{
    (void)argc;
    bench_init(argv);
    map_cells();
    tallis_client *client = bench_open();
    if (bench_mode_is("async"))
        bench_async(cycle_async, client);
    else
        bench_blocking(cycle, client);

    tallis_error error;
    bench_must(tallis_close(client, &error), &error);
    bench_report();
    return 0;
}
