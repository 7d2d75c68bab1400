/* The lock that Redis's documentation gives: SET NX PX, and a script that deletes it if unchanged.
 */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "support/peer.h"

static void cycle(bench_caller *caller)
{
    peer *link = peer_of(caller);
    const char *key = bench_key(caller);
    char owner[40];
    snprintf(owner, sizeof owner, "%d:%" PRIu64, getpid(), ++caller->checksum);

    redisReply *reply = peer_command(link, key, "SET %s %s NX PX 30000", key, owner);
    if (reply->type != REDIS_REPLY_STATUS)
        bench_die("the lock was taken");
    freeReplyObject(reply);
    freeReplyObject(peer_command(link, key, "EVALSHA %s 1 %s %s", caller->context, key, owner));
}

int main(int argc, char **argv)
{
    (void)argc;
    bench_init(argv);
    char sha1[41];
    peer_load_script(peer_open(),
                     "if redis.call('GET', KEYS[1]) == ARGV[1] then "
                     "return redis.call('DEL', KEYS[1]) end return 0",
                     sha1);
    bench_blocking(cycle, sha1);
    bench_report();
    return 0;
}
