#include "support/latency.h"

#include <math.h>

enum {
    STEPS = 1 << LATENCY_STEP_BITS
};

/* A bucket is a power of two and one of STEPS equal steps above it. */
void latency_add(latency *histogram, int64_t duration_ns)
{
    uint64_t value = duration_ns < STEPS ? STEPS : (uint64_t)duration_ns;
    unsigned shift = (unsigned)(63 - LATENCY_STEP_BITS - __builtin_clzll(value));
    histogram->buckets[shift * STEPS + (value >> shift) - STEPS]++;
    histogram->count++;
    if (duration_ns > histogram->max_ns)
        histogram->max_ns = duration_ns;
}

void latency_merge(latency *into, const latency *from)
{
    for (int i = 0; i < LATENCY_BUCKETS; i++)
        into->buckets[i] += from->buckets[i];
    into->count += from->count;
    if (from->max_ns > into->max_ns)
        into->max_ns = from->max_ns;
}

double latency_quantile_us(const latency *histogram, double fraction)
{
    uint64_t seen = 0;
    for (int i = 0; i < LATENCY_BUCKETS; i++) {
        seen += histogram->buckets[i];
        if ((double)seen > fraction * (double)histogram->count)
            return ldexp(STEPS + i % STEPS + 0.5, i / STEPS) / 1000;
    }
    return 0;
}
