/* prefix_sums.h - a histogram as prefix sums, which give the counts in any stretch of bins with one
 * subtraction. The gate is the range of bins that is searched. */
#pragma once
#include "kernels/peaks/maths.h"
#include "kernels/peaks/search.h"
#include "kernels/portable.h"

enum {
    PREFIX_PADDING = 16, /* Entries past the last whole tile of WARP bins. */
};

/* Two neighbouring stretches count as different from this many sigmas on. That is less than a peak
 * needs, because few stretches are compared, while a peak is sought all over the histogram. */
#define DIFFER_SIGMAS 3.5f

/* The entries that a histogram needs. */
PORTABLE size_t search_cells(uint32_t n_bins)
{
    return (n_bins + WARP - 1) / WARP * WARP + PREFIX_PADDING;
}

/* Entry i holds the gate's counts below bin i. Edge i lies between bins i - 1 and i. */
struct prefix_sums {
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

/* The gate's prefix sums, before noise.h has measured their scale. */
SEARCH_FN struct prefix_sums prefix_of_gate(const void *entries, int entry_bytes,
                                            const struct search_params *params)
{
    const struct prefix_sums prefix = {
        entries, entry_bytes, (int)params->first_bin, (int)params->last_bin + 1, 1, 0};
    return prefix;
}

/* Counts from edge `from` up to edge `to`, which must both have entries. */
SEARCH_FN float prefix_between(const struct prefix_sums *prefix, int from, int to)
{
    if (prefix->entry_bytes == sizeof(uint64_t)) {
        const uint64_t *entries = (const uint64_t *)prefix->entries;
        return prefix->scale * (float)(int64_t)(entries[to] - entries[from]);
    }
    if (prefix->entry_bytes == sizeof(uint16_t)) {
        const uint16_t *entries = (const uint16_t *)prefix->entries;
        return (float)(entries[to] - entries[from]);
    }
    const uint32_t *entries = (const uint32_t *)prefix->entries;
    return prefix->scale * (float)(entries[to] - entries[from]);
}

SEARCH_FN int prefix_clamp(const struct prefix_sums *prefix, int edge)
{
    return clamp_int(edge, prefix->first, prefix->end);
}

/* Between two edges of the gate, in rising order. */
SEARCH_FN struct stretch prefix_inside(const struct prefix_sums *prefix, int from, int to)
{
    const struct stretch stretch = {prefix_between(prefix, from, to), (float)(to - from),
                                    0.5f * (float)(from + to)};
    return stretch;
}

/* The part inside the gate of so many bins from an edge, in direction -1 or 1. */
SEARCH_FN struct stretch prefix_stretch(const struct prefix_sums *prefix, int edge, int direction,
                                        int bins)
{
    return prefix_inside(prefix, prefix_clamp(prefix, direction < 0 ? edge - bins : edge),
                         prefix_clamp(prefix, direction < 0 ? edge : edge + bins));
}

/* As many bins again, next to a stretch in direction -1 or 1. */
SEARCH_FN struct stretch prefix_beyond(const struct prefix_sums *prefix, struct stretch stretch,
                                       int direction)
{
    const int edge = (int)(stretch.middle + 0.5f * (float)direction * stretch.bins);
    return prefix_stretch(prefix, edge, direction, (int)stretch.bins);
}

/* Bins from an edge to the end of the gate in direction -1 or 1. */
SEARCH_FN int prefix_room(const struct prefix_sums *prefix, int edge, int direction)
{
    return direction < 0 ? edge - prefix->first : prefix->end - edge;
}

/* The same prefix sums with `origin` as edge 0, since small coordinates keep their precision as
 * floats. */
SEARCH_FN struct prefix_sums prefix_from(const struct prefix_sums *prefix, int origin)
{
    struct prefix_sums moved = *prefix;
    moved.entries = (const char *)prefix->entries + origin * prefix->entry_bytes;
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
SEARCH_FN float stretch_sigmas(const struct prefix_sums *prefix, struct stretch a, struct stretch b)
{
    const float counts = a.counts + b.counts;
    const float scatter = prefix->unevenness > 0
                              ? 1 + prefix->unevenness * over(counts, max_float(a.bins + b.bins, 1))
                              : 1;
    return over(a.counts * b.bins - b.counts * a.bins,
                root(max_float(counts * scatter * a.bins * b.bins, 1e-9f)));
}

struct extremes {
    float low, high;
};

/* The emptiest and the fullest of the WARP bins from an edge on, as far as the gate goes. */
SEARCH_FN struct extremes prefix_extremes(const struct prefix_sums *prefix, int from)
{
    if (prefix->entry_bytes == sizeof(uint32_t) && from + WARP <= prefix->end) { /* Vectorises. */
        const uint32_t *entries = (const uint32_t *)prefix->entries + from;
        uint32_t low = UINT32_MAX, high = 0;
        for (int k = 0; k < WARP; k++) {
            const uint32_t counts = entries[IN_TURN(k) + 1] - entries[IN_TURN(k)];
            low = counts < low ? counts : low;
            high = counts > high ? counts : high;
        }
        const struct extremes whole = {prefix->scale * (float)low, prefix->scale * (float)high};
        return whole;
    }
    struct extremes extremes = {INFINITY, 0};
    for (int k = 0; k < WARP; k++) {
        const int bin = min_int(from + (int)IN_TURN(k), prefix->end - 1);
        const float counts = prefix_between(prefix, bin, bin + 1);
        extremes.low = min_float(extremes.low, counts);
        extremes.high = max_float(extremes.high, counts);
    }
    return extremes;
}
