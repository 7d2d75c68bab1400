/* A histogram of durations, to within 2%. It starts zeroed. */
#ifndef BENCH_SUPPORT_LATENCY_H
#define BENCH_SUPPORT_LATENCY_H

#include <stdint.h>

enum {
    LATENCY_STEP_BITS = 5,
    LATENCY_BUCKETS = 64 << LATENCY_STEP_BITS
};

typedef struct latency {
    uint64_t count;
    int64_t max_ns;
    uint32_t buckets[LATENCY_BUCKETS];
} latency;

void latency_add(latency *histogram, int64_t duration_ns);
void latency_merge(latency *into, const latency *from);
double latency_quantile_us(const latency *histogram, double fraction);

#endif
