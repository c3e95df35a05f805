/* significance.h - fits a candidate, decides whether it is a peak, and says how significant. */
#pragma once
#include "kernels/peaks/fit.h"
#include "kernels/peaks/plateau.h"

/* Noise has more chances to imitate a narrow pulse, which fits into more places, and many more if
 * the width is free: 1 + CHANCES / sigma times as many. These two figures set the rate of false
 * peaks. */
#define CHANCES_GIVEN 2.f
#define CHANCES_AUTO 17.f

/* The largest sigma that a fit can prove if one flank lies outside the gate. A wider pulse is too
 * like the noise on a continuum that falls from that end. */
#define END_SIGMA 3.f

/* Even a box of half the best width has a quarter of a pulse's counts as its excess. A fit that
 * finds more than this many times the excess has grown into something else. */
#define MOST_PER_EXCESS 4

/* The log likelihood ratio of pulse plus background against background alone, with `lift` counts a
 * bin moved from the pulse's height to the background. */
SEARCH_FN float pulse_evidence(const struct prefix_sums *prefix,
                               const struct background *background, const struct pulse *pulse,
                               float lift)
{
    const float sharpness = over(1, square(pulse->sigma));
    struct cells cells;
    fit_cells(&cells, prefix, background, background->left.foot, background->right.foot);
    float terms[PER_THREAD];
    FOR_THREADS (i, WARP) {
        const float x = cells.middle[AT(i)] - pulse->centre;
        const float signal = cells.bins[AT(i)] * (pulse->height - lift) * bell(x * x * sharpness);
        const float under = max_float(cells.background[AT(i)] + cells.bins[AT(i)] * lift, 1e-9f);
        /* The sum is rounded before it is used twice, or large counts would magnify the error. */
        const float model = under + signal;
        terms[AT(i)] = cells.counts[AT(i)] * log_ratio(model, under) - (model - under);
    }
    return warp_total(terms);
}

/* How the background changes beyond a flank, going outward, in counts per bin per bin. */
SEARCH_FN float flank_trend(const struct prefix_sums *prefix, struct stretch flank, int direction)
{
    const struct stretch next = prefix_beyond(prefix, flank, direction);
    const float change = over(stretch_rate(next) - stretch_rate(flank),
                              max_float(0.5f * (flank.bins + next.bins), 1));
    return 4 * next.bins > flank.bins ? change : 0;
}

/* Whether the trend beyond a flank, going right, keeps a fair part of the background's slope. */
SEARCH_FN bool slope_carries_on(const struct background *background, struct stretch flank,
                                float trend)
{
    const float slope =
        background->growth != 0 ? background->growth * stretch_rate(flank) : background->slope;
    return trend * slope > (1 - VALLEY_DEPTH) * square(slope);
}

/* How far above its level the background may lie under the pulse, from how it carries on beyond the
 * flanks:
 * - Unequal flanks make a slope only if that carries on beyond both. Otherwise they are a step or
 *   the pulse's own tail, and a peak must stand above the higher one.
 * - Near an end of the gate, whatever rises toward the end may go on rising, and faster.
 * - If it bends down, it lies above the line between the flanks. */
SEARCH_FN float background_doubt(const struct prefix_sums *prefix,
                                 const struct background *background)
{
    const struct stretch left = background->left.flank;
    const struct stretch right = background->right.flank;
    const float to_left = background->centre - left.middle;
    const float to_right = right.middle - background->centre;
    const float left_trend = flank_trend(prefix, left, -1);
    const float right_trend = flank_trend(prefix, right, 1);
    if (background->is_unequal && !(slope_carries_on(background, left, -left_trend) &&
                                    slope_carries_on(background, right, right_trend))) {
        return max_float(stretch_rate(left), stretch_rate(right)) - background->level;
    }
    if (!background->is_line &&
        (float)prefix_room(prefix, background->left.foot, -1) < right.bins) {
        return -2 * right_trend * to_right;
    }
    if (!background->is_line && (float)prefix_room(prefix, background->right.foot, 1) < left.bins) {
        return -2 * left_trend * to_left;
    }
    const float span = to_left + to_right + 0.5f * (left.bins + right.bins);
    return over(-0.5f * (left_trend + right_trend) * to_left * to_right, max_float(span, 1));
}

/* The counts per bin that may be background or a neighbour's, and not the pulse's. Even empty
 * flanks do not prove that there is no background: the longest are taken to hold half a count. */
SEARCH_FN float pulse_doubt(const struct prefix_sums *prefix, const struct background *background)
{
    const float least =
        over(0.25f, (float)(flank_first_bins(background->sigma) << FLANK_DOUBLINGS));
    const float spill = max_float(background->left.spill, background->right.spill);
    return max_float(max_float(background_doubt(prefix, background), 0),
                     max_float(least, spill) - background->level);
}

/* Whether a fit with so much evidence proves a peak by itself. Without the pulse, the counts
 * between its feet would have raised the estimate of the background; a peak must survive that
 * too. */
SEARCH_FN bool pulse_is_proven(const struct pulse *pulse, const struct background *background,
                               struct stretch own, float lift, float evidence,
                               const struct search_params *params)
{
    const float known_bins = background_known_bins(background);
    const bool has_flanks =
        min_float(background->left.flank.bins, background->right.flank.bins) > 0;
    if (known_bins == 0 || (!has_flanks && pulse->sigma > END_SIGMA)) {
        return false;
    }
    const float level = background->level + lift;
    const float doubt =
        poisson_evidence(own.counts + level * known_bins, level * (own.bins + known_bins));
    return 2 * (evidence - doubt) > square(search_sigmas(params));
}

/* Fits one of the distinct candidates and returns its peak, with a significance of 0 if it is not a
 * peak. A sure candidate is a peak however the fit goes: its position stays within its bounds, and
 * its counts are at least half its excess. */
SEARCH_FN struct peak peak_of_candidate(const struct prefix_sums *histogram,
                                        const struct candidates *list, uint32_t distinct, int place,
                                        const struct search_params *params)
{
    const struct candidate *candidate = &list->at[place];
    const struct prefix_sums prefix = prefix_from(histogram, candidate->box.start);
    const struct neighbours neighbours = neighbours_of(list, distinct, place, params);
    const bool is_sure = candidate_is_sure(candidate, params);
    const float given_sigma = candidate->is_clear ? 0 : params->sigma;
    struct pulse pulse = fit_first_guess(candidate, given_sigma);
    struct background background;
    struct peak peak = {0, 0, 0, 0, 0};
    if (candidate_is_plateau(histogram, candidate) ||
        !(fit_pulse(&pulse, &background, &prefix, &neighbours, given_sigma <= 0) || is_sure)) {
        return peak;
    }
    const struct stretch own = prefix_stretch(&prefix, background.left.foot, 1,
                                              background.right.foot - background.left.foot);
    const float net = own.counts - background_in(&background, own);
    const float doubt = pulse_doubt(&prefix, &background);
    const float lift = min_float(doubt, VALLEY_DEPTH * pulse.height);
    const float chances = params->sigma > 0 ? CHANCES_GIVEN : CHANCES_AUTO;
    const float evidence = pulse_evidence(&prefix, &background, &pulse, lift) -
                           log_ratio(pulse.sigma + chances, pulse.sigma);
    if (!is_sure && (doubt > lift || net > MOST_PER_EXCESS * candidate->excess ||
                     !pulse_is_proven(&pulse, &background, own, lift, evidence, params))) {
        return peak;
    }
    const float unit = over(1, prefix.scale);
    peak.position = clamp_float((float)candidate->box.start + (pulse.centre - 0.5f),
                                max_float(candidate->from - 0.5f, (float)histogram->first),
                                min_float(candidate->to - 0.5f, (float)(histogram->end - 1)));
    peak.counts = unit * max_float(net, 0.5f * candidate->excess);
    peak.width = root(max_float(pulse.variance - BIN_VARIANCE, BIN_VARIANCE));
    peak.background = unit * background.level;
    peak.significance = max_float(root(2 * max_float(evidence, 0)), candidate->sigmas);
    return peak;
}
