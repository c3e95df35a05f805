/* verdict.h - decides whether a fitted pulse is a peak, and says how significant it is. */
#pragma once
#include "kernels/search/fit.h"

#define WIDTH_SEARCH_NATS 1.5f /* Trying every width gives noise about e^1.5 times the chances. */
#define CERTAIN_NATS 32.f      /* Eight sigmas. */
#define END_SIGMA 3.f          /* The widest pulse that counts as a peak with one side unseen. */

/* The log likelihood ratio of pulse plus background against background alone. */
SEARCH_FN float verdict_evidence(const struct sums *sums, const struct survey *survey,
                                 const struct pulse *pulse)
{
    /* Empty flanks do not prove that there is no background: take half a count in the longest. */
    const float least = 0.25f / (float)(survey_flank_bins(survey->sigma) << FLANK_DOUBLINGS);
    const float sharpness = 1 / square(pulse->sigma);
    struct cells cells;
    fit_cells(&cells, sums, survey, survey->left.foot, survey->right.foot);
    float terms[PER_LANE];
    FOR_LANES (i, LANES) {
        const float x = cells.middle[AT(i)] - pulse->centre;
        const float signal = cells.bins[AT(i)] * pulse->height * bell(x * x * sharpness);
        const float background = max_float(cells.background[AT(i)], least);
        const float counts = cells.net[AT(i)] + cells.background[AT(i)];
        terms[AT(i)] = counts * log_ratio(background + signal, background) - signal;
    }
    const float known = lanes_sum(terms);

    /* Without the pulse its counts would have raised the estimate of the background. That doubt
     * is dropped for a peak that is certain, whose rank should not depend on the room around it. */
    const struct stretch own = sums_stretch(sums, survey->left.foot, survey->right.foot);
    const float level = max_float(survey->level, least);
    const float doubt = poisson_evidence(own.counts + level * survey->known_bins,
                                         level * (own.bins + survey->known_bins));
    return known - doubt * clamp_float(2 - (known - doubt) * (1 / CERTAIN_NATS), 0, 1);
}

/* How fast the background falls away from the pulse beyond a flank, in counts per bin per bin. */
SEARCH_FN float verdict_fall(const struct sums *sums, struct stretch flank, int direction)
{
    const int edge = nearest_int(flank.middle + 0.5f * (float)direction * flank.bins);
    const struct stretch next = sums_stretch(sums, edge, edge + direction * (int)flank.bins);
    return stretch_higher(flank, next) ? (stretch_rate(flank) - stretch_rate(next)) / flank.bins
                                       : 0;
}

/* The top of a step is no peak, even if it sags afterwards. Of the difference between the flanks,
 * what the lower one's own slope does not explain is a step, and a peak must clear a third of it.
 */
SEARCH_FN bool verdict_is_step(const struct sums *sums, const struct survey *survey,
                               struct stretch core)
{
    if (survey->slope == 0) {
        return false;
    }
    const bool rising = survey->slope > 0;
    const struct stretch low = rising ? survey->left.flank : survey->right.flank;
    const struct stretch high = rising ? survey->right.flank : survey->left.flank;
    const float explained = 2 * verdict_fall(sums, low, rising ? -1 : 1);
    const float step = (fabsf(survey->slope) - explained) * fabsf(high.middle - low.middle);
    return step > 0 && 3 * (stretch_rate(core) - stretch_rate(high)) < step;
}

/* At an end of the gate, a continuum that falls from there looks like half a pulse. A peak is
 * either seen to fall toward the end, or is narrow and comes down to a level background. */
SEARCH_FN bool verdict_clears_end(const struct sums *sums, const struct pulse *pulse,
                                  struct stretch core, struct stretch inner_flank, int direction,
                                  const struct search_params *params)
{
    const int end = direction < 0 ? sums->first : sums->end;
    const int shoulder = nearest_int(pulse->centre + (float)direction * pulse->sigma);
    const float fall = verdict_fall(sums, inner_flank, -direction);
    const bool levels_out = 4 * fall * fabsf(inner_flank.middle - pulse->centre) < pulse->height;
    return levels_out && (params->sigma > 0 || pulse->sigma <= END_SIGMA ||
                          stretch_exceeds(core, sums_stretch(sums, shoulder, end),
                                          SIDE_SHARE * params->threshold));
}

SEARCH_FN bool verdict_falls(const struct sums *sums, const struct survey *survey,
                             const struct pulse *pulse, struct stretch core, int direction,
                             const struct search_params *params)
{
    const struct side side = direction < 0 ? survey->left : survey->right;
    if (side.valley) {
        return true;
    }
    if (side.flank.bins < (float)survey_flank_bins(survey->sigma)) {
        const struct stretch inner = direction < 0 ? survey->right.flank : survey->left.flank;
        return verdict_clears_end(sums, pulse, core, inner, direction, params);
    }
    return stretch_exceeds(core, side.flank, SIDE_SHARE * params->threshold);
}

SEARCH_FN bool verdict_has_peak_shape(const struct sums *sums, const struct survey *survey,
                                      const struct pulse *pulse, const struct search_params *params)
{
    const int width = max_int(nearest_int(2.5f * pulse->sigma), 1);
    const int start = nearest_int(pulse->centre - 0.5f * (float)width);
    const struct stretch core = sums_stretch(sums, start, start + width);
    return verdict_falls(sums, survey, pulse, core, -1, params) &&
           verdict_falls(sums, survey, pulse, core, 1, params) &&
           !verdict_is_step(sums, survey, core);
}

/* Fits a seed and judges it. The significance is 0 if it is no peak. */
SEARCH_FN struct peak verdict_on_seed(const struct sums *histogram, struct window seed,
                                      const struct search_params *params)
{
    const struct sums sums = sums_from(histogram, seed.start);
    struct peak peak = {0, 0, 0, 0, 0};
    struct pulse pulse;
    struct survey survey;
    if (!fit_pulse(&pulse, &survey, &sums, seed.width, params)) {
        return peak;
    }
    const float evidence =
        verdict_evidence(&sums, &survey, &pulse) - (params->sigma > 0 ? 0 : WIDTH_SEARCH_NATS);
    const float significance = sqrtf(max_float(2 * evidence, 0));
    const struct stretch own = sums_stretch(&sums, survey.left.foot, survey.right.foot);
    peak.position = (float)seed.start + (pulse.centre - 0.5f);
    peak.counts = own.counts - own.bins * survey_level_at(&survey, own.middle);
    peak.width = sqrtf(max_float(pulse.variance - BIN_VARIANCE, BIN_VARIANCE));
    peak.background = survey_level_at(&survey, pulse.centre);
    if (significance >= params->threshold && peak.counts > 0 &&
        verdict_has_peak_shape(&sums, &survey, &pulse, params)) {
        peak.significance = significance;
    }
    return peak;
}
