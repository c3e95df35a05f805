/* verdict.h - decides whether a fitted pulse is a peak, and says how significant it is. */
#pragma once
#include "kernels/search/fit.h"

/* A narrow pulse fits into more places, and with its width free into many more, so noise has more
 * chances to make one: 1 + this / sigma times as many. These set the rate of false peaks. */
#define CHANCES_GIVEN 2.f
#define CHANCES_AUTO 17.f

#define CARRY_ON 0.3f /* A slope carries on if it keeps this share of its steepness. */
#define END_SIGMA 3.f /* The widest pulse that counts as a peak with one side unseen. */

/* What became of a seed. The significance is 0 if it is no peak. */
struct finding {
    struct peak peak;
    float height;
    bool at_foot; /* One flank is under a quarter of the other: a tail or a step begins here. */
};

/* The log likelihood ratio of pulse plus background against background alone, with `lift` counts a
 * bin moved from the pulse's height to the background. */
SEARCH_FN float verdict_evidence(const struct sums *sums, const struct survey *survey,
                                 const struct pulse *pulse, float lift)
{
    const float sharpness = over(1, square(pulse->sigma));
    struct cells cells;
    fit_cells(&cells, sums, survey, survey->left.foot, survey->right.foot);
    float terms[PER_LANE];
    FOR_LANES (i, LANES) {
        const float x = cells.middle[AT(i)] - pulse->centre;
        const float signal = cells.bins[AT(i)] * (pulse->height - lift) * bell(x * x * sharpness);
        const float background =
            max_float(cells.background[AT(i)] + cells.bins[AT(i)] * lift, 1e-9f);
        /* The sum is rounded before it is used twice, or large counts would magnify the error. */
        const float model = background + signal;
        terms[AT(i)] = cells.counts[AT(i)] * log_ratio(model, background) - (model - background);
    }
    return lanes_sum(terms);
}

/* How the background changes beyond a flank, going outward, in counts per bin per bin. */
SEARCH_FN float verdict_trend(const struct sums *sums, struct stretch flank, int direction)
{
    const struct stretch next = sums_beyond(sums, flank, direction);
    const float change = over(stretch_rate(next) - stretch_rate(flank),
                              max_float(0.5f * (flank.bins + next.bins), 1));
    return 4 * next.bins > flank.bins ? change : 0;
}

/* How far above the survey's level the background may lie under the pulse, from how it carries on
 * beyond the flanks:
 * - If it bends down, it lies above the line between them.
 * - Unequal flanks make a slope only if that carries on beyond both. Otherwise they are a step or
 *   the pulse's own tail, and a peak must stand above the higher one.
 * - Near an end of the gate, whatever rises toward the end may go on rising, and faster. */
SEARCH_FN float verdict_lift(const struct sums *sums, const struct survey *survey)
{
    const struct stretch left = survey->left.flank;
    const struct stretch right = survey->right.flank;
    const float to_left = survey->centre - left.middle;
    const float to_right = right.middle - survey->centre;
    const float left_trend = verdict_trend(sums, left, -1);
    const float right_trend = verdict_trend(sums, right, 1);
    const float span = to_left + to_right + 0.5f * (left.bins + right.bins);
    const float bend =
        over(-0.5f * (left_trend + right_trend) * to_left * to_right, max_float(span, 1));
    const float left_slope =
        survey->growth != 0 ? survey->growth * stretch_rate(left) : survey->slope;
    const float right_slope =
        survey->growth != 0 ? survey->growth * stretch_rate(right) : survey->slope;
    if (survey->uphill != 0 && (-left_trend * left_slope <= CARRY_ON * square(left_slope) ||
                                right_trend * right_slope <= CARRY_ON * square(right_slope))) {
        return stretch_rate(survey->uphill < 0 ? left : right) - survey->level;
    }
    if (!survey_is_line(survey) && (float)sums_room(sums, survey->left.foot, -1) < right.bins) {
        return -2 * right_trend * to_right;
    }
    if (!survey_is_line(survey) && (float)sums_room(sums, survey->right.foot, 1) < left.bins) {
        return -2 * left_trend * to_left;
    }
    return bend;
}

/* A continuum that falls from an end of the gate looks like half a pulse. So a pulse with no flank
 * on that side must be narrow, or be seen to fall there. */
SEARCH_FN bool verdict_clears_end(const struct sums *sums, const struct survey *survey,
                                  const struct pulse *pulse)
{
    const int length = survey_flank_bins(pulse->sigma);
    const int direction = survey->left.flank.bins < survey->right.flank.bins ? -1 : 1;
    const struct stretch outer = direction < 0 ? survey->left.flank : survey->right.flank;
    if (outer.bins > 0 || pulse->variance <= square(END_SIGMA)) {
        return true;
    }
    const int shoulder = nearest_int(pulse->centre + (float)direction * pulse->sigma);
    return stretch_exceeds(sums_stretch(sums, shoulder, -direction, length),
                           sums_stretch(sums, shoulder, direction, length), DIFFER_SIGMAS);
}

/* In sigmas, or 0 if the pulse is no peak. `own` is the stretch between its feet. */
SEARCH_FN float verdict_significance(const struct sums *sums, const struct survey *survey,
                                     const struct pulse *pulse, struct stretch own,
                                     const struct search_params *params)
{
    /* Empty flanks do not prove that there is no background: take half a count in the longest. */
    const float least = over(0.25f, (float)(survey_flank_bins(survey->sigma) << FLANK_DOUBLINGS));
    const float lift = max_float(max_float(verdict_lift(sums, survey), 0), least - survey->level);
    const float known_bins = survey_known_bins(survey);
    if (known_bins == 0 || 2 * lift > pulse->height || !verdict_clears_end(sums, survey, pulse)) {
        return 0;
    }
    const float chances = params->sigma > 0 ? CHANCES_GIVEN : CHANCES_AUTO;
    const float evidence = verdict_evidence(sums, survey, pulse, lift) -
                           log_ratio(pulse->sigma + chances, pulse->sigma);

    /* Without the pulse, its counts would have raised the estimate of the background. A peak must
     * survive that doubt, but its rank does not depend on the room around it. */
    const float level = survey->level + lift;
    const float doubt =
        poisson_evidence(own.counts + level * known_bins, level * (own.bins + known_bins));
    return 2 * (evidence - doubt) > square(search_sigmas(params)) ? root(2 * max_float(evidence, 0))
                                                                  : 0;
}

/* Fits a seed and judges it. */
SEARCH_FN struct finding verdict_on_seed(const struct sums *histogram, struct seed seed,
                                         const struct search_params *params)
{
    const struct sums sums = sums_from(histogram, seed.window.start);
    struct finding finding = {{0, 0, 0, 0, 0}, 0, false};
    struct pulse pulse;
    struct survey survey;
    if (!fit_pulse(&pulse, &survey, &sums, &seed, params)) {
        return finding;
    }
    const struct stretch own =
        sums_stretch(&sums, survey.left.foot, 1, survey.right.foot - survey.left.foot);
    const float net = own.counts - survey_background(&survey, own);
    const float on_left = stretch_rate(survey.left.flank);
    const float on_right = stretch_rate(survey.right.flank);
    const float unit = over(1, sums.scale);
    finding.peak.position = (float)seed.window.start + (pulse.centre - 0.5f);
    finding.peak.counts = unit * max_float(net, 0);
    finding.peak.width = root(max_float(pulse.variance - BIN_VARIANCE, BIN_VARIANCE));
    finding.peak.background = unit * survey.level;
    finding.peak.significance = verdict_significance(&sums, &survey, &pulse, own, params);
    finding.height = unit * pulse.height;
    finding.at_foot =
        survey.uphill != 0 && 4 * min_float(on_left, on_right) < max_float(on_left, on_right);
    return finding;
}
