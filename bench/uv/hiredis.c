/* Adds all the ids to one set through hiredis, in pipelined PFADDs of a thousand. */
#include "support/peer.h"
#include "uv/ids.h"

enum {
    IDS_PER_COMMAND = 1000,
    PIPELINE = 16
};

static void append(peer *link, const tallis_bytes *ids, size_t count)
{
    const char *words[2 + IDS_PER_COMMAND] = {"PFADD", "set"};
    size_t sizes[2 + IDS_PER_COMMAND] = {sizeof "PFADD" - 1, sizeof "set" - 1};
    for (size_t i = 0; i < count; i++) {
        words[2 + i] = ids[i].data;
        sizes[2 + i] = ids[i].size;
    }
    peer_append_argv(link, "set", (int)(2 + count), words, sizes);
}

int main(int argc, char **argv)
{
    (void)argc;
    bench_init(argv);
    size_t count = (size_t)bench_number("ids", 0);
    const tallis_bytes *ids = make_ids(count);
    peer *link = peer_open();

    bench_begin();
    for (size_t at = 0; at < count;) {
        size_t commands = 0;
        for (; commands < PIPELINE && at < count; commands++, at += IDS_PER_COMMAND)
            append(link, ids + at, count - at < IDS_PER_COMMAND ? count - at : IDS_PER_COMMAND);
        while (commands-- > 0)
            freeReplyObject(peer_reply(link));
    }
    bench_count(count);
    bench_report();
    return 0;
}
