/* A fixed window through hiredis: the usual script, which gives the count and the time left. */
#include "support/peer.h"

static const char script[] = "local count = redis.call('INCR', KEYS[1])\n"
                             "if count == 1 then redis.call('PEXPIRE', KEYS[1], ARGV[1]) end\n"
                             "return {count, redis.call('PTTL', KEYS[1])}";

static char sha1[41];
static const char *period_ms;

static void take(bench_caller *caller)
{
    const char *key = bench_key(caller);
    redisReply *reply =
        peer_command(peer_of(caller), key, "EVALSHA %s 1 %s %s", sha1, key, period_ms);
    caller->checksum += (uint64_t)reply->element[0]->integer;
    freeReplyObject(reply);
}

int main(int argc, char **argv)
{
    (void)argc;
    bench_init(argv);
    period_ms = bench_text("period_ms", NULL);
    peer_load_script(peer_open(), script, sha1);
    bench_blocking(take, NULL);
    bench_report();
    return 0;
}
