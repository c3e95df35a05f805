/* latency_histogram.h - a histogram of latencies, in buckets about 3% wide. */
#pragma once
#include <stdint.h>

enum {
    LATENCY_BUCKETS = 60 * 32,
};

/* Starts zeroed. */
struct latency_histogram {
    uint64_t count, sum_ns;
    uint64_t bucket[LATENCY_BUCKETS];
};

void latency_histogram_add(struct latency_histogram *latency, uint64_t ns);

/* Leaves in `latency` what was added since `earlier`, a copy of it, was taken. */
void latency_histogram_subtract(struct latency_histogram *latency,
                                const struct latency_histogram *earlier);

/* The upper edge of the bucket that holds the quantile (0 to 1); 0 if there are no samples. */
uint64_t latency_histogram_quantile_ns(const struct latency_histogram *latency, double quantile);

/* The samples in buckets that end at or below `ns`: exact when ns + 1 is a power of two. */
uint64_t latency_histogram_count_up_to(const struct latency_histogram *latency, uint64_t ns);
