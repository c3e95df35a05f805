/* survey.h - looks to the left and right of a pulse for neighbours and for the background. */
#pragma once
#include "kernels/search/sums.h"

enum {
    PROFILE_STEPS = 16, /* Of half a sigma each. */
};

#define REACH_SIGMAS 3.0f /* A pulse ends, and its flanks begin, this far from its centre. */

/* A valley is sought only beside a pulse, not all over the histogram, so it needs less evidence
 * than a peak: these shares of the threshold. */
#define VALLEY_SHARE 0.46f
#define SIDE_SHARE 0.7f

struct side {
    struct stretch flank; /* Background; empty at the end of the gate. */
    int foot;             /* The edge at which the pulse ends. */
    int limit;            /* The edge past which counts are a neighbour's or outside the gate. */
    bool valley;          /* A valley parts the pulse from a neighbour. */
};

struct survey {
    float centre, sigma; /* What it was made for. The centre is an edge coordinate. */
    struct side left, right;
    float level, slope; /* The background per bin at the centre, and its change per bin. */
    float known_bins;   /* The level is as well known as if measured over this many bins. */
};

/* A window of 1.5 sigma, `step` steps from the centre in direction -1 or 1. */
SEARCH_FN struct stretch survey_window(const struct sums *sums, float centre, float sigma,
                                       int direction, int step)
{
    const int width = max_int(nearest_int(1.5f * sigma), 1);
    const float offset = (float)(direction * step) * max_float(0.5f * sigma, 1);
    const int start = nearest_int(centre - 0.5f * (float)width + offset);
    return sums_stretch(sums, start, start + width);
}

struct dip {
    int valley, crest; /* In steps from the centre; 0 if there is no dip. */
};

/* The first place where the counts fall and then rise again, each by z sigmas. */
SEARCH_FN struct dip survey_dip(const struct sums *sums, float centre, float sigma, int direction,
                                float z)
{
    float counts[PER_LANE];
    float least[PER_LANE];
    FOR_LANES (i, PROFILE_STEPS) {
        counts[AT(i)] = survey_window(sums, centre, sigma, direction, i).counts;
    }
    lanes_running_min(least, counts, PROFILE_STEPS);
    const float top = lanes_get(counts, 0);
    uint32_t rises = 0;
    FOR_LANES (i, PROFILE_STEPS) {
        const float lower_rim = min_float(top, counts[AT(i)]);
        rises |= lanes_vote(i, PROFILE_STEPS, count_exceeds(lower_rim, least[AT(i)], z));
    }
    struct dip dip = {0, 0};
    if (rises == 0) {
        return dip;
    }
    const int rise = lanes_first(rises);
    uint32_t lows = 0;
    uint32_t crests = 1u << (PROFILE_STEPS - 1);
    FOR_LANES (i, PROFILE_STEPS) {
        const float next = survey_window(sums, centre, sigma, direction, i + 1).counts;
        lows |= lanes_vote(i, PROFILE_STEPS, (i < rise) & (counts[AT(i)] == least[AT(i)]));
        crests |= lanes_vote(i, PROFILE_STEPS, (i >= rise) & (next < counts[AT(i)]));
    }
    dip.valley = lanes_last(lows);
    dip.crest = lanes_first(crests);
    return dip;
}

SEARCH_FN int survey_flank_bins(float sigma)
{
    return max_int(nearest_int(2 * sigma), 2);
}

SEARCH_FN int survey_foot(float centre, float sigma, int direction)
{
    return nearest_int(centre + (float)direction * (REACH_SIGMAS * sigma + 0.75f));
}

SEARCH_FN struct side survey_side(const struct sums *sums, float centre, float sigma, int direction,
                                  float threshold)
{
    const int length = direction * survey_flank_bins(sigma);
    struct side side;
    side.foot = sums_clamp(sums, survey_foot(centre, sigma, direction));
    side.limit = direction < 0 ? sums->first : sums->end;
    side.flank = sums_flank(sums, side.foot, length);
    side.valley = false;
    const struct dip dip = survey_dip(sums, centre, sigma, direction, VALLEY_SHARE * threshold);
    if (dip.crest == 0) {
        return side;
    }

    /* The background may lie before the neighbour, behind it, or only in the valley. */
    const struct stretch valley = survey_window(sums, centre, sigma, direction, dip.valley);
    const struct stretch crest = survey_window(sums, centre, sigma, direction, dip.crest);
    const struct stretch behind =
        sums_flank(sums, survey_foot(crest.middle, sigma, direction), length);
    struct stretch flank = stretch_higher(side.flank, behind) ? behind : side.flank;
    if (stretch_exceeds(flank, valley, VALLEY_SHARE * threshold)) {
        flank = valley;
    }
    if (stretch_exceeds(crest, flank, threshold)) {
        side.flank = flank;
        side.limit = nearest_int(valley.middle - 0.25f * (float)direction);
        side.foot = direction < 0 ? max_int(side.foot, side.limit) : min_int(side.foot, side.limit);
        side.valley = true;
    }
    return side;
}

/* The background is level if the flanks agree, and otherwise the line from one to the other. */
SEARCH_FN void survey_background(struct survey *survey)
{
    const struct stretch left = survey->left.flank;
    const struct stretch right = survey->right.flank;
    const struct stretch both = stretch_join(left, right);
    survey->level = stretch_rate(both);
    survey->slope = 0;
    survey->known_bins = both.bins;
    if (square(left.counts * right.bins - right.counts * left.bins) >
        square(FLANK_CHANGE_SIGMAS) * both.counts * left.bins * right.bins) {
        const float per_span = 1 / (right.middle - left.middle);
        const float share = clamp_float((survey->centre - left.middle) * per_span, 0, 1);
        const float rise = stretch_rate(right) - stretch_rate(left);
        survey->level = stretch_rate(left) + share * rise;
        survey->slope = rise * per_span;
        survey->known_bins =
            left.bins * right.bins / (square(1 - share) * right.bins + square(share) * left.bins);
    }
}

SEARCH_FN struct survey survey_make(const struct sums *sums, float centre, float sigma,
                                    float threshold)
{
    struct survey survey;
    survey.centre = centre;
    survey.sigma = sigma;
    survey.left = survey_side(sums, centre, sigma, -1, threshold);
    survey.right = survey_side(sums, centre, sigma, 1, threshold);
    survey_background(&survey);
    return survey;
}

SEARCH_FN float survey_level_at(const struct survey *survey, float edge)
{
    return max_float(survey->level + survey->slope * (edge - survey->centre), 0);
}
