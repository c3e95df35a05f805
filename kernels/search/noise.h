/* noise.h - notices bins that scatter more than Poisson counts do, as uneven time bins make them in
 * a long sum. The search then counts in units of that many events, which makes them Poisson again.
 *
 * Each lane takes a short run of bins and adds up the chi-square of its second differences. Peaks
 * raise only some runs, so the measure is the lower quartile. */
#pragma once
#include "kernels/search/sums.h"

enum {
    NOISE_TRIPLES = 8,     /* In a run. */
    NOISE_MIN_BINS = 1024, /* A shorter gate may be all peaks. */
};

#define NOISE_QUARTILE 5.07f /* Of a chi-square with NOISE_TRIPLES degrees of freedom. */
#define NOISE_MIN_UNIT 1.5f  /* Anything less may be chance. */

SEARCH_FN bool noise_exceeds(const float *chi_square, float unit)
{
    uint32_t above = 0;
    FOR_LANES (i, LANES) {
        above |= lanes_vote(i, LANES, chi_square[AT(i)] > NOISE_QUARTILE * unit);
    }
    return 4 * lanes_count(above) > 3 * LANES;
}

/* The variance of a bin over its mean, or 1 unless it is clearly more. `sums` has a scale of 1. */
SEARCH_FN float noise_unit(const struct sums *sums)
{
    const int gate = sums->end - sums->first;
    if (gate < NOISE_MIN_BINS || sums_between(sums, sums->first, sums->end) <= UINT16_MAX) {
        return 1;
    }
    float chi_square[PER_LANE];
    FOR_LANES (i, LANES) {
        const int start = sums->first + i * (gate / LANES) + i % (LANES - 3 * NOISE_TRIPLES);
        chi_square[AT(i)] = 0;
        for (int bin = start; bin < start + 3 * NOISE_TRIPLES; bin += 3) {
            const float three = sums_between(sums, bin, bin + 3);
            const float difference = 3 * sums_between(sums, bin + 1, bin + 2) - three;
            chi_square[AT(i)] += over(square(difference), max_float(2 * three, 1));
        }
    }
    if (!noise_exceeds(chi_square, NOISE_MIN_UNIT)) {
        return 1;
    }
    /* Rounded well up, since too small a unit lets noise through. */
    float unit = NOISE_MIN_UNIT;
    while (noise_exceeds(chi_square, unit)) {
        unit *= 1.125f;
    }
    return 1.25f * unit;
}

/* The same sums, counted in that unit. */
SEARCH_FN struct sums noise_scaled(struct sums sums)
{
    sums.scale = over(1, noise_unit(&sums));
    return sums;
}
