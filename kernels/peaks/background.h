/* background.h - measures the background in a flank on each side of a pulse, and interpolates
 * between the two flanks. */
#pragma once
#include "kernels/peaks/neighbours.h"

enum {
    FLANK_DOUBLINGS = 7, /* A flank grows to at most 128 times its first length. */
};

#define LINE_COUNTS 100.f /* Flanks known to 10% each are good enough to set a slope. */

struct side {
    struct stretch flank; /* Where the background is measured; empty at an end of the gate. */
    int foot;             /* The edge at which the pulse ends. */
    int limit;            /* The edge past which counts are a neighbour's or outside the gate. */
    float spill;          /* The counts per bin in the valley that are due to a neighbour, or 0. */
};

struct background {
    /* Of the pulse that it was measured for. The centre is an edge coordinate. */
    float centre, sigma;
    struct side left, right;
    bool is_unequal;    /* The flanks differ. */
    bool is_line;       /* It slopes from one flank to the other; otherwise it is their mean. */
    float level, slope; /* Per bin at the centre, and its change per bin. */
    float growth;       /* For an exponential, the change of its logarithm per bin; otherwise 0. */
};

SEARCH_FN int flank_first_bins(float sigma)
{
    return max_int(nearest_int(2 * sigma), 2);
}

/* The longest level stretch from `edge` in direction -1 or 1: `length` bins, doubled for as long as
 * the new half agrees with the old. So it is long on flat background, and stops short of a slope, a
 * step or another peak. */
SEARCH_FN struct stretch flank_from(const struct prefix_sums *prefix, int edge, int direction,
                                    int length)
{
    uint32_t stops = 0;
    FOR_THREADS_UNTIL (i, FLANK_DOUBLINGS, stops) {
        const int half = length << min_int(i, FLANK_DOUBLINGS);
        const float inner = prefix_stretch(prefix, edge, direction, half).counts;
        const float outer = prefix_stretch(prefix, edge + direction * half, direction, half).counts;
        const bool differ = square(inner - outer) > square(DIFFER_SIGMAS) * (inner + outer);
        stops |= warp_vote(i, FLANK_DOUBLINGS,
                           differ | (2 * half > prefix_room(prefix, edge, direction)));
    }
    return prefix_stretch(prefix, edge, direction,
                          length << set_first(stops | 1u << FLANK_DOUBLINGS));
}

/* A pulse ends `reach` bins from its centre, or at the valley before a neighbour. Where neighbours
 * follow so closely that no valley comes down to the background, the flank lies behind them all. */
SEARCH_FN struct side background_side(const struct prefix_sums *prefix,
                                      const struct neighbours *neighbours, float centre,
                                      float sigma, float reach, int direction)
{
    const int length = flank_first_bins(sigma);
    const float sign = (float)direction;
    const int foot = prefix_clamp(prefix, nearest_int(centre + sign * reach));
    struct side side = {flank_from(prefix, foot, direction, length), foot,
                        direction < 0 ? prefix->first : prefix->end, 0};
    const struct candidate *next = neighbours_next(neighbours, centre, direction, 2 * reach);
    if (!RARELY(next != NULL)) {
        return side;
    }
    float middle = neighbour_middle(neighbours, next);
    const float shoulder = centre + sign * min_float(sigma, 0.5f * fabsf(middle - centre));
    const struct stretch valley = lowest_between(prefix, nearest_int(shoulder), nearest_int(middle),
                                                 max_int(min_int(length, next->box.width) / 2, 1));
    side.spill = stretch_rate(valley) * over(next->excess, next->excess + neighbours->own->excess);
    side.limit = nearest_int(valley.middle - 0.25f * sign);
    side.foot = direction < 0 ? max_int(foot, side.limit) : min_int(foot, side.limit);
    float behind = middle;
    for (; next != NULL; next = neighbours_next(neighbours, middle, direction, 2 * reach)) {
        middle = neighbour_middle(neighbours, next);
        behind = middle + sign * max_float(reach, neighbour_wing(next));
    }
    side.flank = flank_from(prefix, prefix_clamp(prefix, nearest_int(behind)), direction, length);
    if (side.flank.bins == 0 || stretch_sigmas(prefix, side.flank, valley) > DIFFER_SIGMAS) {
        side.flank = valley;
    }
    return side;
}

/* The ratio of an exponential's mean over a stretch to its value in the middle. */
SEARCH_FN float mean_over_middle(float growth, float bins)
{
    const float x2 = square(growth * bins);
    return 1 + x2 * (1.f / 24 + x2 * (1.f / 1920));
}

SEARCH_FN float exponential(float x)
{
    return bell(max_float(-2 * x, -20));
}

/* The background's counts in a stretch. */
SEARCH_FN float background_in(const struct background *background, struct stretch stretch)
{
    const float x = stretch.middle - background->centre;
    if (!RARELY(background->growth != 0)) {
        return stretch.bins * max_float(background->level + background->slope * x, 0);
    }
    return stretch.bins * background->level * exponential(background->growth * x) *
           mean_over_middle(background->growth, stretch.bins);
}

/* Whether the counts beyond a flank are as many as the background would have there, or more. */
SEARCH_FN bool background_holds_beyond(const struct background *background,
                                       const struct prefix_sums *prefix, struct stretch flank,
                                       int direction)
{
    const struct stretch beyond = prefix_beyond(prefix, flank, direction);
    const float expected = background_in(background, beyond);
    return expected - beyond.counts <= DIFFER_SIGMAS * root(expected + beyond.counts);
}

/* A straight line between the flanks lies well above a steep decay, so try the exponential through
 * them. Keep it if the counts beyond both flanks are at least what it predicts, since it then does
 * not lie below the true background either. */
SEARCH_FN void background_try_decay(struct background *background, const struct prefix_sums *prefix)
{
    const struct stretch left = background->left.flank;
    const struct stretch right = background->right.flank;
    struct background decay = *background;
    for (int round = 0; round < 2; round++) {
        const float on_left = over(stretch_rate(left), mean_over_middle(decay.growth, left.bins));
        const float on_right =
            over(stretch_rate(right), mean_over_middle(decay.growth, right.bins));
        decay.growth = over(log_ratio(on_right, on_left), max_float(right.middle - left.middle, 1));
        decay.level = on_left * exponential(decay.growth * (decay.centre - left.middle));
    }
    if (background_holds_beyond(&decay, prefix, left, -1) &&
        background_holds_beyond(&decay, prefix, right, 1)) {
        background->level = decay.level;
        background->growth = decay.growth;
    }
}

SEARCH_FN struct background background_around(const struct prefix_sums *prefix,
                                              const struct neighbours *neighbours, float centre,
                                              float sigma, float reach)
{
    struct background background;
    background.centre = centre;
    background.sigma = sigma;
    background.left = background_side(prefix, neighbours, centre, sigma, reach, -1);
    background.right = background_side(prefix, neighbours, centre, sigma, reach, 1);

    const struct stretch left = background.left.flank;
    const struct stretch right = background.right.flank;
    const bool is_thick = min_float(left.counts, right.counts) > LINE_COUNTS;
    background.is_unequal = fabsf(stretch_sigmas(prefix, left, right)) > DIFFER_SIGMAS;
    background.is_line = is_thick | background.is_unequal;
    background.growth = 0;
    if (background.is_line) {
        background.slope = over(stretch_rate(right) - stretch_rate(left),
                                max_float(right.middle - left.middle, 1));
        background.level =
            max_float(stretch_rate(left) + background.slope * (centre - left.middle), 0);
    } else {
        background.slope = 0;
        background.level = over(left.counts + right.counts, max_float(left.bins + right.bins, 1));
    }
    if (RARELY(is_thick & background.is_unequal)) {
        background_try_decay(&background, prefix);
    }
    return background;
}

/* Returns the number of bins whose plain mean would be as precise as the background's level is. */
SEARCH_FN float background_known_bins(const struct background *background)
{
    const struct stretch left = background->left.flank;
    const struct stretch right = background->right.flank;
    if (!background->is_line) {
        return left.bins + right.bins;
    }
    const float to_left = background->centre - left.middle;
    const float to_right = right.middle - background->centre;
    return over(left.bins * right.bins * square(to_left + to_right),
                max_float(square(to_right) * right.bins + square(to_left) * left.bins, 1));
}
