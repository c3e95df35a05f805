/* scan.h - finds seeds: windows that stand out enough to be worth a fit.
 *
 * Windows come in levels of doubling width, and each level in tiles of LANES windows. Three sieves
 * follow one another, each dearer and finer than the last. The back end marks a tile hot if its
 * fullest window passes scan_bar(); scan_tops() picks a hot tile's local maxima; and scan_is_seed()
 * compares one of those with its flanks. */
#pragma once
#include "kernels/search/search.h"
#include "kernels/search/sums.h"

enum {
    FINE_LEVELS = 4,  /* Widths 1, 2, 4 and 8, at every bin. They share their tiles. */
    AUTO_LEVELS = 10, /* Up to width 513. */
    MAX_LEVELS = 15,  /* Up to width 16,383, for a given sigma. */
    TILE_REACH = 8,   /* Tiles on each side that set a tile's floor. */
};

/* A box catches less of a pulse than the fit will, so each sieve asks for a share of the threshold.
 */
#define TILE_SHARE 0.7f
#define TOP_SHARE 0.4f
#define SEED_SHARE 0.8f

struct window {
    int start, width;
};

struct levels {
    int first, end;
};

/* Bins from one window to the next: 1, 1, 1, 1, 5, 11, 21, 43 ... Being odd, they spread a tile's
 * windows over the banks of the GPU's shared memory. */
SEARCH_FN int level_stride(int level)
{
    return level < FINE_LEVELS ? 1 : (((1 << level) + 1) / 3) | 1;
}

SEARCH_FN int level_width(int level)
{
    return level < FINE_LEVELS ? 1 << level : 3 * level_stride(level);
}

SEARCH_FN int level_tiles(int level, int n_bins)
{
    const int tile_bins = LANES * level_stride(level);
    return (n_bins + tile_bins - 1) / tile_bins;
}

/* Windows of up to half the gate; with sigma given, those of 1 to 4 sigma. */
SEARCH_FN struct levels scan_levels(const struct search_params *params)
{
    const int gate = (int)(params->last_bin - params->first_bin) + 1;
    struct levels levels = {0, AUTO_LEVELS};
    if (params->sigma > 0) {
        levels.first =
            lanes_last((uint32_t)clamp_float(2 * params->sigma, 1, 1 << (MAX_LEVELS - 2)));
        levels.end = levels.first + 2;
    }
    levels.end = min_int(levels.end, lanes_last((uint32_t)gate));
    return levels;
}

/* A low estimate of the background per bin in a tile. One side alone counts only if it is clearly
 * the lower, or every tile on a slope would be hot. */
SEARCH_FN float scan_floor(const struct sums *sums, int level, int tile)
{
    const int bins = LANES * level_stride(level);
    const int from = tile * bins;
    const struct stretch own = sums_stretch(sums, from, from + bins);
    const struct stretch left = sums_stretch(sums, from - TILE_REACH * bins, from + bins);
    const struct stretch right = sums_stretch(sums, from, from + (TILE_REACH + 1) * bins);
    const float around = stretch_rate(stretch_join(left, right));
    const float side = min_float(stretch_rate(left), stretch_rate(right));
    return min_float(min_float(stretch_rate(own), around), 1.25f * side);
}

/* The count that a window must pass: a Poisson quantile, to second order. */
SEARCH_FN float scan_bar(float floor, int width, float threshold)
{
    const float z = TILE_SHARE * threshold;
    const float mean = floor * (float)width;
    return mean + z * sqrtf(mean) + z * z * (1.f / 6);
}

SEARCH_FN struct window scan_window(int level, int tile, int lane)
{
    const struct window window = {(tile * LANES + lane) * level_stride(level), level_width(level)};
    return window;
}

SEARCH_FN float scan_counts(const struct sums *sums, int start, int width)
{
    return sums_between(sums, sums_clamp(sums, start), sums_clamp(sums, start + width));
}

/* The set of a tile's windows that are local maxima and stand above the two windows beside them. */
SEARCH_FN uint32_t scan_tops(const struct sums *sums, int level, int tile, float threshold)
{
    const int stride = level_stride(level);
    const int width = level_width(level);
    const float z2 = square(TOP_SHARE * threshold);
    uint32_t tops = 0;
    FOR_LANES (i, LANES) {
        const int start = (tile * LANES + i) * stride;
        const float own = scan_counts(sums, start, width);
        const float left = scan_counts(sums, start - width, width);
        const float right = scan_counts(sums, start + width, width);
        const bool top = (own >= scan_counts(sums, start - stride, width)) &
                         (own > scan_counts(sums, start + stride, width)) &
                         (own > max_float(left, right));
        const bool curved = square(2 * own - left - right) >= 2 * z2 * (own + left + right);
        tops |= lanes_vote(i, LANES, top & curved);
    }
    return tops;
}

SEARCH_FN bool scan_is_seed(const struct sums *sums, struct window window, float threshold)
{
    const int end = window.start + window.width;
    const struct stretch left = sums_flank(sums, window.start, -window.width);
    const struct stretch right = sums_flank(sums, end, window.width);
    return stretch_exceeds(sums_stretch(sums, window.start, end), stretch_join(left, right),
                           SEED_SHARE * threshold);
}
