/* Another client's latency: during a default sweep with mode=sweep, and otherwise on an idle
 * server.
 *
 * It pauses between requests. Without that nearly all of them would fall between the sweep's pages,
 * and the few that waited would not show in a percentile. */
#include <time.h>

#include "support/latency.h"
#include "support/peer.h"

#define PAUSE_NS 1000000
#define IDLE_REQUESTS 2000

static bool is_sweeping(tallis_sweeper *sweeper)
{
    return tallis_sweep_wait(sweeper, 0, NULL) == TALLIS_TIMED_OUT;
}

int main(int argc, char **argv)
{
    (void)argc;
    bench_init(argv);
    tallis_client *client = bench_open();
    tallis_sweeper *sweeper = NULL;
    tallis_error error;
    peer *link = peer_open();
    latency waits = {0};

    bench_begin();
    if (bench_mode_is("sweep"))
        bench_must(tallis_sweep_start(client, NULL, &sweeper, &error), &error);
    while (sweeper ? is_sweeping(sweeper) : waits.count < IDLE_REQUESTS) {
        int64_t started_ns = bench_now_ns();
        freeReplyObject(peer_command(link, "other", "GET other"));
        latency_add(&waits, bench_now_ns() - started_ns);
        nanosleep(&(struct timespec){.tv_nsec = PAUSE_NS}, NULL);
    }
    bench_must(tallis_close(client, &error), &error);

    bench_count(waits.count);
    bench_note("p50_us", latency_quantile_us(&waits, 0.5));
    bench_note("p99_us", latency_quantile_us(&waits, 0.99));
    bench_note("max_us", (double)waits.max_ns / 1000);
    bench_report();
    return 0;
}
