#include "support/latency_histogram.h"

enum {
    STEP_BITS = 5, /* Each doubling is cut into 2^5 buckets. */
    STEPS = 1 << STEP_BITS,
};

static unsigned bucket_of(uint64_t ns)
{
    const unsigned shift = 63 - STEP_BITS - (unsigned)__builtin_clzll(ns | STEPS);
    return shift * STEPS + (unsigned)(ns >> shift);
}

static uint64_t upper_edge_ns(unsigned bucket)
{
    const unsigned shift = bucket < STEPS ? 0 : bucket / STEPS - 1;
    return ((uint64_t)(bucket - shift * STEPS + 1) << shift) - 1;
}

void latency_histogram_add(struct latency_histogram *latency, uint64_t ns)
{
    latency->count++;
    latency->sum_ns += ns;
    latency->bucket[bucket_of(ns)]++;
}

void latency_histogram_subtract(struct latency_histogram *latency,
                                const struct latency_histogram *earlier)
{
    latency->count -= earlier->count;
    latency->sum_ns -= earlier->sum_ns;
    for (unsigned i = 0; i < LATENCY_BUCKETS; i++) {
        latency->bucket[i] -= earlier->bucket[i];
    }
}

uint64_t latency_histogram_quantile_ns(const struct latency_histogram *latency, double quantile)
{
    uint64_t seen = 0;
    for (unsigned i = 0; i < LATENCY_BUCKETS; i++) {
        seen += latency->bucket[i];
        if (seen > 0 && (double)seen >= quantile * (double)latency->count) {
            return upper_edge_ns(i);
        }
    }
    return 0;
}

uint64_t latency_histogram_count_up_to(const struct latency_histogram *latency, uint64_t ns)
{
    uint64_t count = 0;
    for (unsigned i = 0; i < LATENCY_BUCKETS && upper_edge_ns(i) <= ns; i++) {
        count += latency->bucket[i];
    }
    return count;
}
