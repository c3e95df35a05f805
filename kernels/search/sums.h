/* sums.h - a histogram as running sums, which give the counts in any stretch of bins at once. */
#pragma once
#include "kernels/search/maths.h"

enum {
    SUMS_PADDING = 16,   /* Entries past the last whole tile of LANES bins. */
    FLANK_DOUBLINGS = 7, /* A flank grows to at most 128 times its first length. */
};

#define FLANK_CHANGE_SIGMAS 3.5f

/* Entry i holds the gate's counts below bin i. Edge i lies between bins i - 1 and i. */
struct sums {
    const void *entries;
    bool wide;      /* The entries are uint64_t, not uint32_t. */
    int first, end; /* The gate's edges. */
};

struct stretch {
    float counts, bins;
    float middle; /* As an edge. */
};

/* Counts from edge `from` up to edge `to`, which must both have entries. */
SEARCH_FN float sums_between(const struct sums *sums, int from, int to)
{
    if (sums->wide) {
        const uint64_t *entries = (const uint64_t *)sums->entries;
        return (float)(int64_t)(entries[to] - entries[from]);
    }
    const uint32_t *entries = (const uint32_t *)sums->entries;
    return (float)(entries[to] - entries[from]);
}

SEARCH_FN int sums_clamp(const struct sums *sums, int edge)
{
    return clamp_int(edge, sums->first, sums->end);
}

/* The part inside the gate of what lies between two edges, given in either order. */
SEARCH_FN struct stretch sums_stretch(const struct sums *sums, int one, int other)
{
    const int from = sums_clamp(sums, min_int(one, other));
    const int to = sums_clamp(sums, max_int(one, other));
    const struct stretch stretch = {sums_between(sums, from, to), (float)(to - from),
                                    0.5f * (float)(from + to)};
    return stretch;
}

/* The same sums with `origin` as edge 0: small coordinates keep their precision as floats. */
SEARCH_FN struct sums sums_from(const struct sums *sums, int origin)
{
    const int entry_bytes = sums->wide ? sizeof(uint64_t) : sizeof(uint32_t);
    const struct sums moved = {(const char *)sums->entries + origin * entry_bytes, sums->wide,
                               sums->first - origin, sums->end - origin};
    return moved;
}

/* The longest level stretch that starts at `edge`: `length` bins (leftward if negative), doubled
 * for as long as the new half agrees with the old. So it is long on flat background, and stops
 * short of a slope, a step or another peak. */
SEARCH_FN struct stretch sums_flank(const struct sums *sums, int edge, int length)
{
    uint32_t stops = 1u << FLANK_DOUBLINGS;
    FOR_LANES (i, FLANK_DOUBLINGS) {
        const int half = length * (1 << (i & 7));
        const int far = edge + 2 * half;
        const float inner = sums_stretch(sums, edge, edge + half).counts;
        const float outer = sums_stretch(sums, edge + half, far).counts;
        const bool differ = square(inner - outer) > square(FLANK_CHANGE_SIGMAS) * (inner + outer);
        stops |= lanes_vote(i, FLANK_DOUBLINGS, differ | (far != sums_clamp(sums, far)));
    }
    return sums_stretch(sums, edge, edge + length * (1 << lanes_first(stops)));
}

SEARCH_FN float stretch_rate(struct stretch stretch)
{
    return stretch.counts / max_float(stretch.bins, 1);
}

SEARCH_FN struct stretch stretch_join(struct stretch a, struct stretch b)
{
    const struct stretch both = {a.counts + b.counts, a.bins + b.bins, 0};
    return both;
}

/* Whether a has more counts per bin than b; false if either is empty. */
SEARCH_FN bool stretch_higher(struct stretch a, struct stretch b)
{
    return a.counts * b.bins > b.counts * a.bins;
}

/* Whether a is higher than b by z sigmas: the likelihood ratio of two Poisson rates against one
 * (Li and Ma's test). */
SEARCH_FN bool stretch_exceeds(struct stretch a, struct stretch b, float z)
{
    if (!stretch_higher(a, b)) {
        return false;
    }
    const float rate = stretch_rate(stretch_join(a, b));
    return poisson_evidence(a.counts, rate * a.bins) + poisson_evidence(b.counts, rate * b.bins) >=
           0.5f * z * z;
}
