/* INCR through hiredis: a connection for each thread, and pipelines of `batch` commands. */
#include "support/peer.h"

static void increment(bench_caller *caller)
{
    const int64_t *depth = caller->context;
    peer *link = peer_of(caller);
    for (int64_t i = 0; i < *depth; i++) {
        const char *key = bench_key(caller);
        peer_append(link, key, "INCR %s", key);
    }
    for (int64_t i = 0; i < *depth; i++) {
        redisReply *reply = peer_reply(link);
        caller->checksum += (uint64_t)reply->integer;
        freeReplyObject(reply);
    }
}

int main(int argc, char **argv)
{
    (void)argc;
    bench_init(argv);
    int64_t depth = bench_number("batch", 1);
    bench_blocking(increment, &depth);
    bench_report();
    return 0;
}
