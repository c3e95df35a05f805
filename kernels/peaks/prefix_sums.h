/* prefix_sums.h - a histogram as running sums, which give the counts in any stretch of bins at
 * once. */
#pragma once
#include "kernels/peaks/maths.h"
#include "kernels/peaks/search.h"
#include "kernels/portable.h"

enum {
    SUMS_PADDING = 16, /* Entries past the last whole tile of LANES bins. */
};

/* Two neighbouring stretches differ if they do by this many sigmas. Few are compared, so it takes
 * less than a peak, which is sought all over the histogram. */
#define DIFFER_SIGMAS 3.5f

/* The entries that a histogram needs. */
PORTABLE size_t search_cells(uint32_t n_bins)
{
    return (n_bins + LANES - 1) / LANES * LANES + SUMS_PADDING;
}

/* Entry i holds the gate's counts below bin i. Edge i lies between bins i - 1 and i. */
struct sums {
    const void *entries;
    int entry_bytes; /* 2, 4 or 8: whichever holds the total. */
    int first, end;  /* The gate's edges. */
    /* From noise.h; always 1 and 0 for a total of 16 bits. */
    float scale;      /* What an event counts for. */
    float unevenness; /* The variance of the bins' widths, over the square of their mean. */
};

struct stretch {
    float counts, bins;
    float middle; /* As an edge. */
};

/* Before noise.h has looked at them. */
SEARCH_FN struct sums sums_of_gate(const void *entries, int entry_bytes,
                                   const struct search_params *params)
{
    const struct sums sums = {
        entries, entry_bytes, (int)params->first_bin, (int)params->last_bin + 1, 1, 0};
    return sums;
}

/* Counts from edge `from` up to edge `to`, which must both have entries. */
SEARCH_FN float sums_between(const struct sums *sums, int from, int to)
{
    if (sums->entry_bytes == sizeof(uint64_t)) {
        const uint64_t *entries = (const uint64_t *)sums->entries;
        return sums->scale * (float)(int64_t)(entries[to] - entries[from]);
    }
    if (sums->entry_bytes == sizeof(uint16_t)) {
        const uint16_t *entries = (const uint16_t *)sums->entries;
        return (float)(entries[to] - entries[from]);
    }
    const uint32_t *entries = (const uint32_t *)sums->entries;
    return sums->scale * (float)(entries[to] - entries[from]);
}

SEARCH_FN int sums_clamp(const struct sums *sums, int edge)
{
    return clamp_int(edge, sums->first, sums->end);
}

/* Between two edges of the gate, in rising order. */
SEARCH_FN struct stretch sums_inside(const struct sums *sums, int from, int to)
{
    const struct stretch stretch = {sums_between(sums, from, to), (float)(to - from),
                                    0.5f * (float)(from + to)};
    return stretch;
}

/* The part inside the gate of so many bins from an edge, in direction -1 or 1. */
SEARCH_FN struct stretch sums_stretch(const struct sums *sums, int edge, int direction, int bins)
{
    return sums_inside(sums, sums_clamp(sums, direction < 0 ? edge - bins : edge),
                       sums_clamp(sums, direction < 0 ? edge : edge + bins));
}

/* As many bins again, next to a stretch in direction -1 or 1. */
SEARCH_FN struct stretch sums_beyond(const struct sums *sums, struct stretch stretch, int direction)
{
    const int edge = (int)(stretch.middle + 0.5f * (float)direction * stretch.bins);
    return sums_stretch(sums, edge, direction, (int)stretch.bins);
}

/* Bins from an edge to the end of the gate in direction -1 or 1. */
SEARCH_FN int sums_room(const struct sums *sums, int edge, int direction)
{
    return direction < 0 ? edge - sums->first : sums->end - edge;
}

/* The same sums with `origin` as edge 0: small coordinates keep their precision as floats. */
SEARCH_FN struct sums sums_from(const struct sums *sums, int origin)
{
    struct sums moved = *sums;
    moved.entries = (const char *)sums->entries + origin * sums->entry_bytes;
    moved.first -= origin;
    moved.end -= origin;
    return moved;
}

SEARCH_FN float stretch_rate(struct stretch stretch)
{
    return over(stretch.counts, max_float(stretch.bins, 1));
}

/* By how many sigmas the rate in a is higher than in b; negative if it is lower, and 0 if either
 * has no bins. */
SEARCH_FN float stretch_sigmas(const struct sums *sums, struct stretch a, struct stretch b)
{
    const float counts = a.counts + b.counts;
    const float scatter = sums->unevenness > 0
                              ? 1 + sums->unevenness * over(counts, max_float(a.bins + b.bins, 1))
                              : 1;
    return over(a.counts * b.bins - b.counts * a.bins,
                root(max_float(counts * scatter * a.bins * b.bins, 1e-9f)));
}

struct extremes {
    float low, high;
};

/* The emptiest and the fullest of the LANES bins from an edge on, as far as the gate goes. */
SEARCH_FN struct extremes sums_extremes(const struct sums *sums, int from)
{
    if (sums->entry_bytes == sizeof(uint32_t) && from + LANES <= sums->end) { /* Vectorises. */
        const uint32_t *entries = (const uint32_t *)sums->entries + from;
        uint32_t low = UINT32_MAX, high = 0;
        for (int k = 0; k < LANES; k++) {
            const uint32_t counts = entries[IN_TURN(k) + 1] - entries[IN_TURN(k)];
            low = counts < low ? counts : low;
            high = counts > high ? counts : high;
        }
        const struct extremes whole = {sums->scale * (float)low, sums->scale * (float)high};
        return whole;
    }
    struct extremes extremes = {INFINITY, 0};
    for (int k = 0; k < LANES; k++) {
        const int bin = min_int(from + (int)IN_TURN(k), sums->end - 1);
        const float counts = sums_between(sums, bin, bin + 1);
        extremes.low = min_float(extremes.low, counts);
        extremes.high = max_float(extremes.high, counts);
    }
    return extremes;
}
