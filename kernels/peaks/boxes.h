/* boxes.h - makes candidates of the windows that stand above both their sides.
 *
 * A window's excess over the mean of the two beside it is blind to any straight background. Divided
 * by the root of the width it is the window's response, which is greatest where the window has a
 * pulse's place and about 2.8 times its sigma. A candidate is such a maximum, over both place and
 * width, from which the histogram falls on both sides. So a step, a ramp or a tail makes none, and
 * two that do not overlap have a valley between them. */
#pragma once
#include "kernels/peaks/valleys.h"

enum {
    GROUND_WIDTHS = 4, /* On each side; together they add an eighth to a window's variance. */
};

/* A faint window's neighbours have too few counts to say much, so it need stand above them by only
 * this share of the sieve's sigmas. A larger one loses faint returns in the scorecard. */
#define TOP_SHARE 0.38f

/* How much better half the width must respond to rule a window out. Among equal counts it responds
 * ROOT_TWO times better, and this is midway. */
#define WIDTH_SLACK 1.2f

/* The counts in a window, and the mean of those in the two windows beside it. */
struct bump {
    float own, beside;
};

/* Of a tile's windows. */
struct bumps {
    float own[PER_THREAD], beside[PER_THREAD];
};

/* At an end of the gate, one side stands for both. */
SEARCH_FN float bump_beside(const struct prefix_sums *prefix, struct box box, float left,
                            float right)
{
    return 0.5f * ((box.start - box.width < prefix->first ? right : left) +
                   (box.start + 2 * box.width > prefix->end ? left : right));
}

/* A window that crosses an end of the gate holds nothing. */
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

/* bump_at() of a tile's windows. Away from the gate's ends it needs no care. */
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

/* Whether own - beside passes so many sigmas of what three windows of one mean would give. */
SEARCH_FN bool bump_exceeds(float own, float beside, float sigmas)
{
    return (own - beside) * fabsf(own - beside) > square(sigmas) * (0.5f * own + beside);
}

/* The set of a hot tile's windows that pass its bar and have the greatest excess around them. */
SEARCH_FN uint32_t bumps_tops(const struct bumps *bumps, int span, float bar, float sigmas)
{
    const float *own = bumps->own, *beside = bumps->beside;
    float excess[PER_THREAD];
    uint32_t left = 0;
    FOR_THREADS (i, WARP) {
        excess[AT(i)] = own[AT(i)] - beside[AT(i)];
        left |= warp_vote(i, WARP,
                          (own[AT(i)] > bar) &
                              bump_exceeds(own[AT(i)], beside[AT(i)], TOP_SHARE * sigmas));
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

/* Whether a half of the window responds clearly better, or twice the width has twice the excess.
 * Only centred windows count for that, or a pair of pulses would rule out each of them. */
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

/* The background per bin at a window, from long stretches beyond its neighbours. Where it is over
 * twice as high as those neighbours the lower stretch will do, since the other may hold a peak. */
SEARCH_FN float box_ground(const struct prefix_sums *prefix, struct box box, struct bump bump)
{
    const int width = box.width, length = GROUND_WIDTHS * width;
    const struct stretch left = prefix_stretch(prefix, box.start - width, -1, length);
    const struct stretch right = prefix_stretch(prefix, box.start + 2 * width, 1, length);
    return bump.own > 2 * bump.beside
               ? min_float(stretch_rate(left), stretch_rate(right))
               : over(left.counts + right.counts, max_float(left.bins + right.bins, 1));
}

/* Judges one of the tops. The sieve's floor may have been far too low, so the window must also be
 * significant against its neighbours or against the ground. Its peak may lie a quarter of its width
 * outside it, which is most of a stride. Unlike the rest of the search, each lane may have a window
 * of its own. */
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
        candidate.sigmas = sigmas > TOP_SHARE * z ? sigmas : 0;
    }
    return candidate;
}
