/* boxes.h - makes candidates of the boxes (see sieve.h) that stand above both their sides.
 *
 * A box's excess is its counts less the mean of the two boxes beside it, so any straight background
 * cancels. Its response is the excess divided by the square root of its width. The response is
 * greatest for a box that is centred on a pulse and about 2.8 sigma wide. A candidate is such a
 * maximum, over both place and width, from which the histogram falls on both sides. So a step, a
 * ramp or a tail makes no candidate, and two candidates that do not overlap have a valley between
 * them. */
#pragma once
#include "kernels/peaks/valleys.h"

enum {
    /* The length of each stretch in box_ground(), in box widths. The two add an eighth to a box's
     * variance. */
    GROUND_WIDTHS = 4,
};

/* The neighbours of a faint box have too few counts to say much, so the box need stand above them
 * by only this fraction of the sieve's sigmas. A larger fraction loses faint returns. */
#define TOP_FRACTION 0.38f

/* A box is ruled out if a box of half its width responds this many times better. With the same
 * excess, the half would respond ROOT_TWO times better; this is midway between that and 1. */
#define WIDTH_SLACK 1.2f

/* The counts in a box, and the mean of those in the two boxes beside it. */
struct bump {
    float own, beside;
};

/* The bump of each box in a tile. */
struct bumps {
    float own[PER_THREAD], beside[PER_THREAD];
};

/* The mean of the two sides. If one side crosses an end of the gate, the other stands for both. */
SEARCH_FN float bump_beside(const struct prefix_sums *prefix, struct box box, float left,
                            float right)
{
    return 0.5f * ((box.start - box.width < prefix->first ? right : left) +
                   (box.start + 2 * box.width > prefix->end ? left : right));
}

/* A box that crosses an end of the gate holds nothing. */
SEARCH_FN struct bump bump_at(const struct prefix_sums *prefix, int start, int width)
{
    const struct box box = {start, width};
    const bool inside = box_is_inside(prefix, box);
    const int from = inside ? start : prefix->first;
    const int to = inside ? start + width : prefix->first;
    const float left = prefix_between(prefix, max_int(from - width, prefix->first), from);
    const float right = prefix_between(prefix, to, min_int(to + width, prefix->end));
    const struct bump bump = {prefix_between(prefix, from, to),
                              bump_beside(prefix, box, left, right)};
    return bump;
}

/* bump_at() for each box of a tile, with a faster path for tiles away from the gate's ends. */
SEARCH_FN void bumps_of_tile(struct bumps *bumps, const struct prefix_sums *prefix,
                             struct tile tile)
{
    const int width = tile.span * tile.stride;
    if (tile.start - width < prefix->first ||
        tile.start + WARP * tile.stride + 2 * width > prefix->end) {
        FOR_THREADS (i, WARP) {
            const struct bump bump = bump_at(prefix, tile_box(tile, i).start, width);
            bumps->own[AT(i)] = bump.own;
            bumps->beside[AT(i)] = bump.beside;
        }
        return;
    }
    FOR_THREADS (i, WARP) {
        const int start = tile_box(tile, i).start;
        bumps->own[AT(i)] = prefix_between(prefix, start, start + width);
        bumps->beside[AT(i)] = 0.5f * (prefix_between(prefix, start - width, start) +
                                       prefix_between(prefix, start + width, start + 2 * width));
    }
}

SEARCH_FN float excess_at(const struct prefix_sums *prefix, int start, int width)
{
    const struct bump bump = bump_at(prefix, start, width);
    return bump.own - bump.beside;
}

/* Whether own - beside exceeds so many sigmas of the noise that it would have if all three boxes
 * had the same mean. */
SEARCH_FN bool bump_exceeds(float own, float beside, float sigmas)
{
    return (own - beside) * fabsf(own - beside) > square(sigmas) * (0.5f * own + beside);
}

/* A hot tile's tops, as a set: the boxes that pass its bar and have a greater excess than the boxes
 * that overlap them. */
SEARCH_FN uint32_t bumps_tops(const struct bumps *bumps, int span, float bar, float sigmas)
{
    const float *own = bumps->own, *beside = bumps->beside;
    float excess[PER_THREAD];
    uint32_t left = 0;
    FOR_THREADS (i, WARP) {
        excess[AT(i)] = own[AT(i)] - beside[AT(i)];
        left |= warp_vote(i, WARP,
                          (own[AT(i)] > bar) &
                              bump_exceeds(own[AT(i)], beside[AT(i)], TOP_FRACTION * sigmas));
    }
    const uint32_t run = (1u << span) - 1;
    uint32_t tops = 0;
    while (left != 0) {
        const int top = warp_greatest(excess, left);
        tops |= 1u << top;
        left &= ~(run << top | run << (WARP - span) >> (WARP - 1 - top));
    }
    return tops;
}

/* Whether half of the box responds clearly better, or a box of twice the width has twice the
 * excess. The wider box must be centred on this one, or a box over a pair of pulses would rule out
 * each of them. */
SEARCH_FN bool box_has_wrong_width(const struct prefix_sums *prefix, struct box box, float excess,
                                   const struct search_params *params)
{
    const int start = box.start, width = box.width;
    const int half = (width + 1) / 2, spare = width - half;
    const float in_half =
        max_float(max_float(excess_at(prefix, start, half), excess_at(prefix, start + spare, half)),
                  excess_at(prefix, start + spare / 2, half));
    if (width > 1 && in_half > excess * (WIDTH_SLACK / ROOT_TWO)) {
        return true;
    }
    return width < level_width(sieve_levels(params).end - 1) &&
           max_float(excess_at(prefix, start - spare, 2 * width),
                     excess_at(prefix, start - half, 2 * width)) > 2 * excess;
}

/* The background per bin at a box, from long stretches beyond its two neighbours. If the box holds
 * over twice as much as those neighbours, only the lower stretch is used, since the other may hold
 * a peak. */
SEARCH_FN float box_ground(const struct prefix_sums *prefix, struct box box, struct bump bump)
{
    const int width = box.width, length = GROUND_WIDTHS * width;
    const struct stretch left = prefix_stretch(prefix, box.start - width, -1, length);
    const struct stretch right = prefix_stretch(prefix, box.start + 2 * width, 1, length);
    return bump.own > 2 * bump.beside
               ? min_float(stretch_rate(left), stretch_rate(right))
               : over(left.counts + right.counts, max_float(left.bins + right.bins, 1));
}

/* Judges one of a tile's tops. The sieve's floor may have been far too low, so the box must also be
 * significant against its neighbours or against box_ground(). Its peak may lie up to a quarter of
 * its width outside it, which is most of a stride. Unlike in the rest of the search, each thread of
 * a warp may call this with a different box. */
SEARCH_FN struct candidate box_as_candidate(const struct prefix_sums *prefix, struct box box,
                                            const struct search_params *params)
{
    const struct bump bump = bump_at(prefix, box.start, box.width);
    const float leeway = 0.25f * (float)box.width;
    struct candidate candidate = {box,
                                  bump.own - bump.beside,
                                  0,
                                  (float)box.start - leeway,
                                  (float)(box.start + box.width) + leeway,
                                  false,
                                  0};
    const float z = sieve_sigmas(params);
    if ((params->sigma > 0 || !box_has_wrong_width(prefix, box, candidate.excess, params)) &&
        (bump_exceeds(bump.own, bump.beside, z) ||
         bump.own > sieve_bar(box_ground(prefix, box, bump), box.width, z))) {
        const float sigmas = valleys_sigmas(prefix, box);
        candidate.sigmas = sigmas > TOP_FRACTION * z ? sigmas : 0;
    }
    return candidate;
}
