/* sieve.h - the boxes that the search looks through, and the cheap test that rules out most.
 *
 * A box is a run of bins whose counts are added up. Boxes come in levels of doubling width, and
 * each level in tiles of WARP boxes. A tile's floor is a low estimate of its background, and its
 * bar is the count that a box needs to stand out from that floor. A tile is hot if its fullest box
 * passes the bar. Each back end finds the hot tiles in its own way. */
#pragma once
#include "kernels/peaks/prefix_sums.h"

enum {
    FINE_LEVELS = 4, /* Widths 1, 2, 4 and 8, at every bin. They share their tiles. */
    COARSE_SPAN = 3, /* Strides in a box of any other level. */
    TILE_REACH = 8,  /* Tiles on each side that set a tile's floor. */
    /* Strides of the tile itself that count with each side, so that a side is never empty. */
    TILE_LAP = 4,
};

/* A box catches less of a pulse than the fit will, so it needs only this fraction of the sigmas. */
#define SIEVE_FRACTION 0.8f

/* Stands for the emptiest box of a tile that has no box inside the gate. Such a tile has no tops,
 * whatever its bar. */
#define NO_BOX 1e30f

struct box {
    int start, width;
};

struct tile {
    int start;
    int stride; /* Bins from one box to the next. */
    int span;   /* Strides in a box. */
};

struct levels {
    int first, end;
};

/* The sigmas that make a peak real. A higher threshold only picks among real peaks. */
SEARCH_FN float search_sigmas(const struct search_params *params)
{
    return min_float(params->threshold, (float)SEARCH_DEFAULT_THRESHOLD);
}

SEARCH_FN float sieve_sigmas(const struct search_params *params)
{
    return SIEVE_FRACTION * search_sigmas(params);
}

/* Bins from one box to the next: 1, 1, 1, 1, 5, 11, 21, 43 ... Being odd, they spread a tile's
 * boxes over the banks of the GPU's shared memory. */
SEARCH_FN int level_stride(int level)
{
    return level < FINE_LEVELS ? 1 : (((1 << level) + 1) / COARSE_SPAN) | 1;
}

/* Strides in a box. */
SEARCH_FN int level_span(int level)
{
    return level < FINE_LEVELS ? 1 << level : COARSE_SPAN;
}

SEARCH_FN int level_width(int level)
{
    return level_span(level) * level_stride(level);
}

SEARCH_FN int level_tiles(int level, int n_bins)
{
    const int tile_bins = WARP * level_stride(level);
    return (n_bins + tile_bins - 1) / tile_bins;
}

SEARCH_FN struct tile level_tile(int level, int index)
{
    const struct tile tile = {index * WARP * level_stride(level), level_stride(level),
                              level_span(level)};
    return tile;
}

SEARCH_FN bool box_is_inside(const struct prefix_sums *prefix, struct box box)
{
    return (box.start >= prefix->first) & (box.start + box.width <= prefix->end);
}

SEARCH_FN struct box tile_box(struct tile tile, int thread)
{
    const struct box box = {tile.start + thread * tile.stride, tile.span * tile.stride};
    return box;
}

/* Boxes of up to a third of the gate; with sigma given, those of 1 to 4 sigma. */
SEARCH_FN struct levels sieve_levels(const struct search_params *params)
{
    const uint32_t gate = params->last_bin - params->first_bin + 1;
    const int widest = set_last(gate / 3 | 1);
    struct levels levels = {0, widest + 1};
    if (params->sigma > 0) {
        const float width = clamp_float(4 * params->sigma, 1, MAX_BINS);
        levels.end = min_int(set_last((uint32_t)width), widest) + 1;
        levels.first = max_int(levels.end - 2, 0);
    }
    return levels;
}

/* A low estimate of the background per bin in a tile, from the tile and the TILE_REACH tiles on
 * either side. On a slope it is the level at the tile's lower end; where peaks fill the tile and
 * one side, it stays near the other side. Two counts are added to each side, so that a short one
 * is not low by chance. */
SEARCH_FN float sieve_floor(struct stretch own, struct stretch left, struct stretch right)
{
    const float in_own = stretch_rate(own);
    const float in_left = over(left.counts + 2, max_float(left.bins, 1));
    const float in_right = over(right.counts + 2, max_float(right.bins, 1));
    const float lower = min_float(in_left, in_right);
    const float fall = fabsf(in_left - in_right) * (0.5f / (TILE_REACH + 1));
    const float low_end = min_float(in_own, 0.5f * (in_left + in_right)) - fall;
    return clamp_float(low_end, min_float(in_own, lower), 1.25f * lower);
}

struct edges {
    int from, to;
};

/* Where the three stretches of sieve_floor() lie. */
struct ground {
    struct edges own, left, right;
};

SEARCH_FN struct ground sieve_ground(const struct prefix_sums *prefix, struct tile tile)
{
    const int bins = WARP * tile.stride;
    const int lap = TILE_LAP * tile.stride;
    const int from = prefix_clamp(prefix, tile.start);
    const int to = prefix_clamp(prefix, tile.start + bins);
    const int before = prefix_clamp(prefix, tile.start - TILE_REACH * bins);
    const int after = prefix_clamp(prefix, tile.start + (TILE_REACH + 1) * bins);
    const struct ground ground = {
        {from, to}, {before, min_int(from + lap, to)}, {max_int(to - lap, from), after}};
    return ground;
}

SEARCH_FN float sieve_tile_floor(const struct prefix_sums *prefix, struct tile tile)
{
    const struct ground ground = sieve_ground(prefix, tile);
    return sieve_floor(prefix_inside(prefix, ground.own.from, ground.own.to),
                       prefix_inside(prefix, ground.left.from, ground.left.to),
                       prefix_inside(prefix, ground.right.from, ground.right.to));
}

/* Among strong peaks all the means in sieve_floor() are too high, but the valleys still show the
 * background. So the floor is capped at four sigmas above the tile's emptiest box; four, because
 * that box is the lowest of WARP. All fine levels use the boxes of the widest fine level for this.
 * Coarse levels use only the boxes that are inside the gate. */
SEARCH_FN float sieve_capped_floor(float floor, float emptiest, int width)
{
    return min_float(floor, over(square(root(emptiest) + 2), (float)width));
}

/* A tile's capped floor, computed with no short cuts. */
SEARCH_FN float sieve_plain_floor(const struct prefix_sums *prefix, int level, int index)
{
    const struct tile tile = level_tile(max_int(level, FINE_LEVELS - 1), index);
    float emptiest = NO_BOX;
    for (int i = 0; i < WARP; i++) {
        const struct box box = tile_box(tile, i);
        if (level < FINE_LEVELS || box_is_inside(prefix, box)) {
            emptiest = min_float(emptiest, prefix_stretch(prefix, box.start, 1, box.width).counts);
        }
    }
    return sieve_capped_floor(sieve_tile_floor(prefix, tile), emptiest, tile.span * tile.stride);
}

/* The count that a box must pass: a Poisson quantile, to second order. */
SEARCH_FN float sieve_bar(float floor, int width, float z)
{
    const float mean = floor * (float)width;
    return mean + z * root(mean) + z * z * (1.f / 6);
}
