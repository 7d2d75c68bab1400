/* The ids that both sides add, made before the clock starts. */
#ifndef BENCH_UV_IDS_H
#define BENCH_UV_IDS_H

#include <stdio.h>

#include "support/bench.h"

/* From "user:0" up, so most have 12 bytes. They last until the process ends. */
static inline tallis_bytes *make_ids(size_t count)
{
    const size_t longest = sizeof "user:18446744073709551615";
    tallis_bytes *ids = bench_alloc(count, sizeof *ids);
    char *text = bench_alloc(count, longest);
    for (size_t i = 0; i < count; i++) {
        ids[i] = (tallis_bytes){text, (size_t)snprintf(text, longest, "user:%zu", i)};
        text += ids[i].size;
    }
    return ids;
}

#endif
