/* noise.h - notices bins that scatter more than Poisson counts do, as uneven time bins make them in
 * a long sum. The search then counts in units of that many events, which makes the background
 * Poisson again, and allows for the same relative scatter on top of a peak.
 *
 * * Each thread takes a short run of bins and finds the mean chi-square of its second differences.
 * Peaks raise only some runs, so the measure is the lower quartile. */
#pragma once
#include "kernels/peaks/prefix_sums.h"

enum {
    NOISE_TRIPLES = 8,            /* In a run; one run fits into WARP bins. */
    NOISE_MIN_BINS = WARP * WARP, /* A shorter gate has no room for the runs. */
};

#define NOISE_QUARTILE 0.634f /* Of a chi-square with NOISE_TRIPLES degrees, divided by them. */
#define NOISE_MIN_UNIT 1.5f   /* Poisson counts pass this in 3 histograms of 10,000. */
/* Poisson counts pass this in 2 of 10 million. It is stricter because unevenness can hide clear
 * tops. */
#define UNEVEN_MIN_UNIT 1.8f
#define NOISE_MARGIN 1.33f  /* Two standard errors: too small a unit lets noise through. */
#define MAX_UNEVENNESS 0.1f /* About that of widths spread evenly from 0.5 to 1.5. */

SEARCH_FN uint32_t noise_runs_above(const float *values, float limit)
{
    uint32_t above = 0;
    FOR_THREADS (i, WARP) {
        above |= warp_vote(i, WARP, values[AT(i)] > limit);
    }
    return above;
}

SEARCH_FN bool noise_exceeds(const float *values, float mean)
{
    return 4 * set_count(noise_runs_above(values, NOISE_QUARTILE * mean)) > 3 * WARP;
}

/* The mean that the runs' lower quartile stands for, with the margin. */
SEARCH_FN float noise_mean(const float *values)
{
    uint32_t rest = noise_runs_above(values, -1);
    for (int n_taken = 0; 4 * n_taken < 3 * WARP; n_taken++) {
        rest ^= 1u << warp_greatest(values, rest);
    }
    return warp_get(values, warp_greatest(values, rest)) * (NOISE_MARGIN / NOISE_QUARTILE);
}

/* Returns the prefix sums with `scale` and `unevenness` measured. On entry those must be 1 and
 * 0. */
SEARCH_FN struct prefix_sums noise_scaled(struct prefix_sums prefix)
{
    const int gate = prefix.end - prefix.first;
    if (gate < NOISE_MIN_BINS || prefix_between(&prefix, prefix.first, prefix.end) <= UINT16_MAX) {
        return prefix;
    }
    float unit[PER_THREAD], relative[PER_THREAD];
    FOR_THREADS (i, WARP) {
        const int start = prefix.first + i * (gate / WARP) + i % (WARP - 3 * NOISE_TRIPLES);
        float chi_square = 0, n_filled = 0, counts = 0;
        for (int bin = start; bin < start + 3 * NOISE_TRIPLES; bin += 3) {
            const float three = prefix_between(&prefix, bin, bin + 3);
            const float difference = 3 * prefix_between(&prefix, bin + 1, bin + 2) - three;
            chi_square += over(square(difference), max_float(2 * three, 1));
            n_filled += min_float(three, 1);
            counts += three;
        }
        unit[AT(i)] = over(chi_square, max_float(n_filled, 1));
        relative[AT(i)] = over(3 * chi_square, max_float(counts, 1));
    }
    if (noise_exceeds(unit, NOISE_MIN_UNIT)) {
        prefix.scale = over(1, noise_mean(unit));
    }
    if (noise_exceeds(unit, UNEVEN_MIN_UNIT)) {
        prefix.unevenness = min_float(noise_mean(relative), MAX_UNEVENNESS);
    }
    return prefix;
}
