/* clear_tops.h - finds every top that anyone would see in a plot, with no model of the pulse.
 *
 * A clear top is a bin from which the histogram falls clearly, on both sides, before it gets any
 * higher. One walk through the gate finds them all: it follows the highest bin so far until another
 * lies clearly below that, then the lowest until another lies clearly above, and so on. Tiles whose
 * extremes allow no such turn are passed whole. */
#pragma once
#include "kernels/peaks/candidates.h"

enum {
    /* Only the most prominent are kept; the rest could not be among the peaks reported. */
    MAX_CLEAR_TOPS = 2 * MAX_PEAKS,
};

/* The least fall that is clear, measured in the square root of the counts. That root has a sigma of
 * 0.5, so noise spans at most half of this, even over the largest number of bins. */
#define CLEAR_FALL 10.f

struct top {
    float height, base; /* The base is the higher of the valleys on its two sides. */
    int tile;           /* The top is the first bin of that height from this edge on. */
};

struct walk {
    float sign;      /* 1 while it looks for a top, -1 for a valley. */
    float extreme;   /* The sign times the highest or lowest bin since the last turn... */
    int where;       /* ...and the edge from which that lies within WARP bins. */
    float fall;      /* What counts as clear: CLEAR_FALL, or more once enough tops are known. */
    struct top last; /* Its height is 0 before the first top. */
    float valley;    /* The last one. */

    int n_tops;
    float prominence[PER_THREAD], height[PER_THREAD], base[PER_THREAD], tile[PER_THREAD];
};

/* A histogram can have a clear top only if its fullest bin reaches CLEAR_FALL squared. */
SEARCH_FN bool clear_tops_may_exist(float fullest_bin)
{
    return fullest_bin >= square(CLEAR_FALL);
}

/* Whether a histogram with so many counts in all can have any peak. With fewer, no box passes the
 * sieve even on a floor of nothing. */
SEARCH_FN bool peaks_may_exist(uint64_t total, const struct search_params *params)
{
    return (float)total > sieve_bar(0, 1, sieve_sigmas(params)) ||
           clear_tops_may_exist((float)total);
}

/* Whether the fall from `high` to `low` is clear. Uneven bins make spikes, so it must also be
 * CLEAR_FALL times their scatter. */
SEARCH_FN bool walk_falls(const struct walk *walk, const struct prefix_sums *prefix, float high,
                          float low)
{
    const bool passes_noise = root(high) - root(low) >= walk->fall;
    const bool passes_scatter =
        square(high - low) >= square(CLEAR_FALL * high) * prefix->unevenness;
    return (low <= VALLEY_DEPTH * high) & passes_noise & passes_scatter;
}

SEARCH_FN int walk_least_prominent(const struct walk *walk)
{
    float flatness[PER_THREAD];
    FOR_THREADS (i, MAX_CLEAR_TOPS) {
        flatness[AT(i)] = over(1, walk->prominence[AT(i)]);
    }
    return warp_greatest(flatness, (1u << MAX_CLEAR_TOPS) - 1);
}

/* The walk has reached the bottom of a valley, which completes the top before it. */
SEARCH_FN void walk_keep_top(struct walk *walk)
{
    const float base = max_float(walk->valley, -walk->extreme);
    const float prominence = root(walk->last.height) - root(base);
    walk->valley = -walk->extreme;
    if (prominence < walk->fall) {
        return;
    }
    const int place = walk->n_tops < MAX_CLEAR_TOPS ? walk->n_tops++ : walk_least_prominent(walk);
    FOR_THREADS (i, MAX_CLEAR_TOPS) {
        if (i == place) {
            walk->prominence[AT(i)] = prominence;
            walk->height[AT(i)] = walk->last.height;
            walk->base[AT(i)] = base;
            walk->tile[AT(i)] = (float)walk->last.tile;
        }
    }
    if (walk->n_tops == MAX_CLEAR_TOPS) {
        /* From now on a top must beat the least prominent one; of equals, the first stays. */
        const float least = warp_get(walk->prominence, walk_least_prominent(walk));
        walk->fall = float_from_bits(float_bits(least) + 1);
    }
}

/* Advances the walk over stretches `stride` bins apart. Threads `from` to `end` each hold the
 * lowest and highest bin of one stretch. Stops before the first stretch in which the walk may turn,
 * and returns that thread, or else `end`. */
SEARCH_FN int walk_on(struct walk *walk, const struct prefix_sums *prefix, const float *low,
                      const float *high, int from, int end, int origin, int stride)
{
    float so_far[PER_THREAD];
    FOR_THREADS (i, WARP) {
        const float own = walk->sign > 0 ? high[AT(i)] : -low[AT(i)];
        so_far[AT(i)] = ((i >= from) & (own > walk->extreme)) ? own : walk->extreme;
    }
    warp_running_max(so_far);
    uint32_t turns = 0;
    FOR_THREADS (i, WARP) {
        const bool falls = walk_falls(walk, prefix, walk->sign > 0 ? so_far[AT(i)] : high[AT(i)],
                                      walk->sign > 0 ? low[AT(i)] : -so_far[AT(i)]);
        turns |= warp_vote(i, WARP, (i >= from) & (i < end) & falls);
    }
    const int stop = turns != 0 ? set_first(turns) : end;
    const float extreme = stop > from ? warp_get(so_far, stop - 1) : walk->extreme;
    if (extreme > walk->extreme) {
        uint32_t reached = 0;
        FOR_THREADS (i, WARP) {
            reached |= warp_vote(i, WARP, so_far[AT(i)] == extreme);
        }
        walk->extreme = extreme;
        walk->where = origin + stride * set_first(reached);
    }
    return stop;
}

/* The bins from an edge on in direction -1 or 1, one to a thread; 0 outside the gate. */
SEARCH_FN void bins_from(float *bins, const struct prefix_sums *prefix, int edge, int direction)
{
    FOR_THREADS (i, WARP) {
        bins[AT(i)] = prefix_stretch(prefix, edge + direction * i, direction, 1).counts;
    }
}

SEARCH_FN void walk_bins(struct walk *walk, const struct prefix_sums *prefix, int origin)
{
    const int end = min_int(prefix->end - origin, WARP);
    float bins[PER_THREAD];
    bins_from(bins, prefix, origin, 1);
    for (int thread = 0;
         (thread = walk_on(walk, prefix, bins, bins, thread, end, origin, 1)) < end;) {
        if (walk->sign > 0) {
            walk->last.height = walk->extreme;
            walk->last.tile = walk->where;
        } else {
            walk_keep_top(walk);
        }
        walk->sign = -walk->sign;
        walk->extreme = walk->sign * warp_get(bins, thread);
        walk->where = origin + thread;
    }
}

/* Advances the walk over WARP tiles. */
SEARCH_FN void walk_tiles(struct walk *walk, const struct prefix_sums *prefix, int origin)
{
    const int end = min_int((prefix->end - origin + WARP - 1) / WARP, WARP);
    float low[PER_THREAD], high[PER_THREAD];
    FOR_THREADS (i, WARP) {
        const struct extremes bins = prefix_extremes(prefix, origin + min_int(i, end - 1) * WARP);
        low[AT(i)] = bins.low;
        high[AT(i)] = bins.high;
    }
    for (int thread = 0;
         (thread = walk_on(walk, prefix, low, high, thread, end, origin, WARP)) < end; thread++) {
        walk_bins(walk, prefix, origin + thread * WARP);
    }
}

/* The first bin from an edge on, in direction -1 or 1, whose count lies between `low` and `high`.
 * There must be one. */
SEARCH_FN int first_bin_within(const struct prefix_sums *prefix, int edge, int direction, float low,
                               float high)
{
    for (;; edge += direction * WARP) {
        float bins[PER_THREAD];
        bins_from(bins, prefix, edge, direction);
        uint32_t within = 0;
        FOR_THREADS (i, WARP) {
            within |= warp_vote(i, WARP, (bins[AT(i)] >= low) & (bins[AT(i)] <= high));
        }
        if (within != 0) {
            return edge + direction * set_first(within) - (direction < 0);
        }
    }
}

/* Interpolates where the histogram crosses `level`, between the middle of bin `below`, which is not
 * above the level, and that of the next bin in direction `toward`. */
SEARCH_FN float level_crossing(const struct prefix_sums *prefix, int below, int toward, float level)
{
    const float low = prefix_between(prefix, below, below + 1);
    const float high = prefix_between(prefix, below + toward, below + toward + 1);
    return (float)below + 0.5f + (float)toward * over(level - low, high - low);
}

/* The candidate's box is the top's width at half prominence, and the peak must lie within that. Its
 * sigmas treat the base as exactly known, as a fit treats its background, so that the two compete
 * fairly. */
SEARCH_FN struct candidate top_as_candidate(const struct prefix_sums *prefix, struct top top)
{
    const float level = 0.5f * (top.height + top.base);
    const int bin = first_bin_within(prefix, top.tile, 1, top.height, top.height);
    const int before = first_bin_within(prefix, bin, -1, 0, level);
    const int after = first_bin_within(prefix, bin, 1, 0, level);
    const struct stretch own = prefix_inside(prefix, before + 1, after);
    const float side = min_float(stretch_rate(prefix_beyond(prefix, own, -1)),
                                 stretch_rate(prefix_beyond(prefix, own, 1)));
    const float excess = own.counts - clamp_float(side, top.base, level) * own.bins;
    const struct candidate candidate = {{before + 1, after - before - 1},
                                        max_float(excess, top.height - level),
                                        2 * (root(top.height) - root(top.base)),
                                        level_crossing(prefix, before, 1, level),
                                        level_crossing(prefix, after, -1, level),
                                        true,
                                        bin};
    return candidate;
}

SEARCH_FN void clear_tops_add(struct candidates *list, const struct prefix_sums *prefix)
{
    struct walk walk;
    walk.sign = -1;
    walk.valley = prefix_between(prefix, prefix->first, prefix->first + 1);
    walk.extreme = -walk.valley;
    walk.where = walk.last.tile = prefix->first;
    walk.fall = CLEAR_FALL;
    walk.last.height = 0;
    walk.n_tops = 0;
    FOR_THREADS (i, WARP) {
        walk.prominence[AT(i)] = walk.height[AT(i)] = walk.base[AT(i)] = walk.tile[AT(i)] = 1;
    }
    for (int origin = prefix->first; origin < prefix->end; origin += WARP * WARP) {
        walk_tiles(&walk, prefix, origin);
    }
    if (walk.sign < 0) {
        walk_keep_top(&walk);
    }
    for (int i = 0; i < walk.n_tops; i++) {
        const struct top top = {warp_get(walk.height, i), warp_get(walk.base, i),
                                (int)warp_get(walk.tile, i)};
        const struct candidate candidate = top_as_candidate(prefix, top);
        candidates_add(list, &candidate);
    }
}
