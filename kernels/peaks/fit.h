/* fit.h - grows a candidate into a pulse: its centre, width and height, by Gaussian-weighted
 * moments.
 *
 * The bins around the pulse are merged into WARP cells, so every width costs the same. */
#pragma once
#include "kernels/peaks/background.h"

enum {
    FIT_MAX_ROUNDS = 6,
    FIT_MAX_STEPS = 4, /* For each measurement of the background. */
};

#define BIN_VARIANCE (1.f / 12) /* What binning adds to a pulse's own. */
#define MIN_SIGMA 0.4f          /* Narrower pulses all look like one full bin. */

struct cells {
    float middle[PER_THREAD], bins[PER_THREAD];
    float counts[PER_THREAD], background[PER_THREAD];
    float added_variance; /* What merging bins into cells adds. */
};

struct pulse {
    float centre; /* As an edge coordinate. */
    /* The sigma in use, given or measured. It includes the broadening by the bins. */
    float sigma;
    float variance; /* As measured. */
    float height;   /* Net counts per bin at the centre. */
};

/* Cells of a third of a sigma, cut off at edges `from` and `to`. */
SEARCH_FN void fit_cells(struct cells *cells, const struct prefix_sums *prefix,
                         const struct background *background, int from, int to)
{
    const int size = 1 + (int)(background->sigma * (1.f / 3));
    const int origin = nearest_int(background->centre) - size * (WARP / 2);
    cells->added_variance = (float)(size * size - 1) * BIN_VARIANCE;
    FOR_THREADS (i, WARP) {
        const int start = clamp_int(origin + i * size, from, to);
        const int end = clamp_int(origin + (i + 1) * size, from, to);
        const struct stretch cell = prefix_inside(prefix, start, end);
        cells->middle[AT(i)] = cell.middle;
        cells->bins[AT(i)] = cell.bins;
        cells->counts[AT(i)] = cell.counts;
    }
    FOR_THREADS (i, WARP) { /* A loop of its own, so that both vectorise. */
        const struct stretch cell = {0, cells->bins[AT(i)], cells->middle[AT(i)]};
        cells->background[AT(i)] = background_in(background, cell);
    }
}

/* The variance of the Gaussian weight. On a high background the best weight is the pulse itself.
 * With no background it is flat, but a flat weight would let a tail pull the centre, so the
 * variance grows at most threefold. */
SEARCH_FN float fit_weight_variance(const struct pulse *pulse, float level)
{
    const float widening = over(5 * level + 3 * pulse->height, 5 * level + pulse->height);
    return max_float(square(pulse->sigma), 0.7f) * widening;
}

/* One round of moments. A Gaussian times a Gaussian weight is a Gaussian, so the weight's effect
 * can be undone exactly. Returns the weighted net counts, or 0 if the pulse is lost. */
SEARCH_FN float fit_step(struct pulse *pulse, const struct cells *cells, float level,
                         bool free_width)
{
    const float weight_variance = fit_weight_variance(pulse, level);
    const float sharpness = over(1, weight_variance);
    float m0[PER_THREAD], m1[PER_THREAD], m2[PER_THREAD];
    FOR_THREADS (i, WARP) {
        const float x = cells->middle[AT(i)] - pulse->centre;
        m0[AT(i)] = (cells->counts[AT(i)] - cells->background[AT(i)]) * bell(x * x * sharpness);
        m1[AT(i)] = m0[AT(i)] * x;
        m2[AT(i)] = m1[AT(i)] * x;
    }
    const float total = warp_total(m0);
    const float first = warp_total(m1);
    const float second = warp_total(m2);
    if (total < 1) {
        return 0;
    }
    const float per_total = over(1, total);
    const float mean = first * per_total;
    const float seen = clamp_float(second * per_total - mean * mean, 0, 0.7f * weight_variance);
    pulse->variance = over(seen, 1 - seen * sharpness) - cells->added_variance;
    if (free_width) {
        const float least = max_float(0.6f * pulse->sigma, MIN_SIGMA);
        pulse->sigma = root(max_float(pulse->variance, least * least));
    }
    const float gain = 1 + square(pulse->sigma) * sharpness;
    pulse->centre += clamp_float(mean * gain, -pulse->sigma, pulse->sigma);
    pulse->height = over(total * root(gain), ROOT_TWO_PI * pulse->sigma);
    return total;
}

SEARCH_FN bool fit_is_near(const struct pulse *pulse, float centre, float sigma, float shift,
                           float change)
{
    return fabsf(pulse->centre - centre) <= shift * sigma &&
           fabsf(pulse->sigma - sigma) <= change * sigma;
}

enum fit_outcome {
    FIT_LOST,
    FIT_MOVED, /* The background no longer suits the pulse. */
    FIT_SETTLED,
};

SEARCH_FN enum fit_outcome fit_settle(struct pulse *pulse, const struct prefix_sums *prefix,
                                      const struct background *background, bool free_width)
{
    struct cells cells;
    fit_cells(&cells, prefix, background, background->left.limit, background->right.limit);
    for (int step = 0; step < FIT_MAX_STEPS; step++) {
        const struct pulse before = *pulse;
        const float total = fit_step(pulse, &cells, background->level, free_width);
        if (total == 0) {
            return FIT_LOST;
        }
        /* Sigma may shrink further than it may grow, since a narrower pulse stays clear of the
         * flanks. */
        if (!fit_is_near(pulse, background->centre, 0.85f * background->sigma, 0.7f, 0.42f)) {
            return FIT_MOVED;
        }
        /* Far inside the statistical error, which is sigma / sqrt(counts) at best. */
        const float tolerance = over(0.35f, root(total));
        if (fit_is_near(pulse, before.centre, before.sigma, tolerance, 4 * tolerance)) {
            break;
        }
    }
    return FIT_SETTLED;
}

/* How many bins from its centre a pulse's wings sink into the noise: 3 to 6 sigma, more for a more
 * significant pulse, and less if the gate has no room for that. */
SEARCH_FN float fit_reach(const struct prefix_sums *prefix, const struct pulse *pulse, float sigmas)
{
    const float room =
        max_float(pulse->centre - (float)prefix->first, (float)prefix->end - pulse->centre);
    const float wing = clamp_float(2.4f + 0.3f * doublings(sigmas), 3, 6);
    return pulse->sigma * min_float(wing, max_float(over(room, pulse->sigma) - 1, 2)) + 0.75f;
}

/* What a candidate's box says of its pulse. Edges count from the box's start. */
SEARCH_FN struct pulse fit_first_guess(const struct candidate *candidate, float given_sigma)
{
    const float width = (float)candidate->box.width;
    const float sigma =
        given_sigma > 0 ? root(square(given_sigma) + BIN_VARIANCE) : SIGMA_PER_WIDTH * width;
    const struct pulse pulse = {0.5f * width, clamp_float(sigma, MIN_SIGMA, MAX_BINS),
                                square(SIGMA_PER_WIDTH * width), candidate_height(candidate)};
    return pulse;
}

/* Measures the background and fits the pulse in turn, until they agree. Returns false if the pulse
 * vanishes or leaves the candidate's bounds; `pulse` then keeps the last fit that did neither. */
SEARCH_FN bool fit_pulse(struct pulse *pulse, struct background *background,
                         const struct prefix_sums *prefix, const struct neighbours *neighbours,
                         bool free_width)
{
    const struct candidate *candidate = neighbours->own;
    const float from = candidate->from - (float)candidate->box.start;
    const float to = candidate->to - (float)candidate->box.start;
    for (int round = 0; round < FIT_MAX_ROUNDS; round++) {
        const float reach = fit_reach(prefix, pulse, candidate->sigmas);
        *background = background_around(prefix, neighbours, pulse->centre, pulse->sigma, reach);
        struct pulse fitted = *pulse;
        const enum fit_outcome outcome = fit_settle(&fitted, prefix, background, free_width);
        if (outcome == FIT_LOST || fitted.centre < from || fitted.centre > to) {
            return false;
        }
        *pulse = fitted;
        if (outcome == FIT_SETTLED) {
            return true;
        }
    }
    return false;
}
