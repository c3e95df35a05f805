/* survey.h - looks to the left and right of a pulse for neighbours and for the background. */
#pragma once
#include "kernels/search/sieve.h"

enum {
    PROFILE_STEPS = 16,  /* Of half a sigma: how far away a neighbour matters. */
    GROUND_STEPS = 6,    /* Of two sigma: how far behind its crest a neighbour must have ended. */
    FLANK_DOUBLINGS = 7, /* A flank grows to at most 128 times its first length. */
};

/* Two neighbouring stretches differ if they do by this many sigmas. Few are compared, so it takes
 * less than a peak, which is sought all over the histogram. */
#define DIFFER_SIGMAS 3.5f

/* A valley needs still less, since there are certainly counts on both sides of it. */
#define VALLEY_SIGMAS_GIVEN 1.6f
#define VALLEY_SIGMAS_AUTO 2.3f
#define VALLEY_DEPTH 0.7f /* The most that it may hold, as a share of its lower rim. */

#define LINE_COUNTS 100.f /* Flanks with so many counts each are good enough to set a slope. */

struct side {
    struct stretch flank; /* Background; empty at the end of the gate. */
    int foot;             /* The edge at which the pulse ends. */
    int limit;            /* The edge past which counts are a neighbour's or outside the gate. */
};

struct survey {
    float centre, sigma; /* What it was made for. The centre is an edge coordinate. */
    struct side left, right;
    int uphill;         /* -1 or 1 toward a flank that is clearly the higher, else 0. */
    float level, slope; /* The background per bin at the centre, and its change per bin. */
    float growth;       /* If not 0, it is exponential instead, with this slope of its logarithm. */
};

SEARCH_FN int survey_flank_bins(float sigma)
{
    return max_int(nearest_int(2 * sigma), 2);
}

/* The longest level stretch from `edge` in direction -1 or 1: `length` bins, doubled for as long as
 * the new half agrees with the old. So it is long on flat background, and stops short of a slope, a
 * step or another peak. */
SEARCH_FN struct stretch survey_flank(const struct sums *sums, int edge, int direction, int length)
{
    uint32_t stops = 0;
    FOR_LANES_UNTIL (i, FLANK_DOUBLINGS, stops) {
        const int half = length << min_int(i, FLANK_DOUBLINGS);
        const float inner = sums_stretch(sums, edge, direction, half).counts;
        const float outer = sums_stretch(sums, edge + direction * half, direction, half).counts;
        const bool differ = square(inner - outer) > square(DIFFER_SIGMAS) * (inner + outer);
        stops |=
            lanes_vote(i, FLANK_DOUBLINGS, differ | (2 * half > sums_room(sums, edge, direction)));
    }
    return sums_stretch(sums, edge, direction,
                        length << lanes_first(stops | 1u << FLANK_DOUBLINGS));
}

/* The flank that starts at the lowest place within GROUND_STEPS lengths of `edge`. */
SEARCH_FN struct stretch survey_lowest_flank(const struct sums *sums, int edge, int direction,
                                             int length)
{
    float lowness[PER_LANE];
    uint32_t whole = 1;
    FOR_LANES (i, GROUND_STEPS) {
        const struct stretch step =
            sums_stretch(sums, edge + direction * i * length, direction, length);
        lowness[AT(i)] = over(1, 1 + step.counts);
        whole |= lanes_vote(i, GROUND_STEPS, step.bins == (float)length);
    }
    return survey_flank(sums, edge + direction * lanes_greatest(lowness, whole) * length, direction,
                        length);
}

/* Windows of two sigma, half a sigma apart, from a pulse's centre outward. */
struct profile {
    int origin, step; /* In 256ths of a bin. */
    int width;
};

SEARCH_FN struct profile profile_make(float centre, float sigma, int direction)
{
    const int width = max_int(nearest_int(2 * sigma), 1);
    const struct profile profile = {(int)(256 * (centre - 0.5f * (float)(width - 1))),
                                    direction * max_int((int)(128 * sigma), 256), width};
    return profile;
}

SEARCH_FN struct stretch profile_window(const struct sums *sums, struct profile profile, int step)
{
    return sums_stretch(sums, (profile.origin + step * profile.step) >> 8, 1, profile.width);
}

struct dip {
    int valley, crest; /* In steps; both 0 if there is no dip. */
};

/* The first place where a profile falls and then rises again, each by z sigmas. */
SEARCH_FN struct dip profile_dip(const struct sums *sums, struct profile profile, float z)
{
    float counts[PER_LANE], least[PER_LANE];
    FOR_LANES (i, PROFILE_STEPS) {
        counts[AT(i)] = profile_window(sums, profile, i).counts;
    }
    lanes_running_min(least, counts, PROFILE_STEPS);
    const float top = lanes_get(counts, 0);
    uint32_t rises = 0;
    FOR_LANES (i, PROFILE_STEPS) {
        const float rim = min_float(top, counts[AT(i)]);
        rises |= lanes_vote(i, PROFILE_STEPS, count_exceeds(rim, least[AT(i)], z));
    }
    struct dip dip = {0, 0};
    if (RARELY(rises != 0)) {
        const uint32_t before = (1u << lanes_first(rises)) - 1;
        uint32_t lows = 0;
        FOR_LANES (i, PROFILE_STEPS) {
            lows |= lanes_vote(i, PROFILE_STEPS, counts[AT(i)] == least[AT(i)]);
        }
        dip.valley = lanes_last(lows & before);
        dip.crest = lanes_greatest(counts, ((1u << PROFILE_STEPS) - 1) & ~before);
    }
    return dip;
}

/* A side with no neighbour: its flank begins `distance` from the centre. */
SEARCH_FN struct side survey_open_side(const struct sums *sums, float centre, float distance,
                                       int direction, int length)
{
    const int foot = sums_clamp(sums, nearest_int(centre + (float)direction * distance));
    const struct side side = {survey_flank(sums, foot, direction, length), foot,
                              direction < 0 ? sums->first : sums->end};
    return side;
}

/* If a deep valley parts the pulse from a neighbour, which comes down again, then the side ends at
 * the valley and its flank lies behind the neighbour. */
SEARCH_FN struct side survey_neighbour(const struct sums *sums, struct side side,
                                       struct profile profile, int length, float valley_sigmas)
{
    const struct dip dip = profile_dip(sums, profile, valley_sigmas);
    if (!RARELY(dip.crest != 0)) {
        return side;
    }
    const int direction = profile.step < 0 ? -1 : 1;
    const struct stretch valley = profile_window(sums, profile, dip.valley);
    const struct stretch crest = profile_window(sums, profile, dip.crest);
    const struct stretch behind = survey_lowest_flank(sums, (int)crest.middle, direction, length);
    const float rim = min_float(profile_window(sums, profile, 0).counts, crest.counts);
    const float base = stretch_rate(behind) * valley.bins;
    if (valley.counts - base < VALLEY_DEPTH * (rim - base) &&
        stretch_exceeds(crest, behind, (float)SEARCH_DEFAULT_THRESHOLD)) {
        side.flank = behind;
        side.limit = nearest_int(valley.middle - 0.25f * (float)direction);
        side.foot = direction < 0 ? max_int(side.foot, side.limit) : min_int(side.foot, side.limit);
    }
    return side;
}

/* -1 or 1 toward the flank that is clearly the higher, else 0. */
SEARCH_FN int survey_uphill(struct stretch left, struct stretch right)
{
    const float excess = right.counts * left.bins - left.counts * right.bins;
    const float variance = (left.counts + right.counts) * left.bins * right.bins;
    return square(excess) <= square(DIFFER_SIGMAS) * variance ? 0 : excess > 0 ? 1 : -1;
}

/* Whether the background is the line from one flank to the other, rather than their mean. */
SEARCH_FN bool survey_is_line(const struct survey *survey)
{
    return survey->uphill != 0 ||
           min_float(survey->left.flank.counts, survey->right.flank.counts) > LINE_COUNTS;
}

/* An exponential's mean over a stretch, over its value in the middle. */
SEARCH_FN float survey_mean_over_middle(float growth, float bins)
{
    const float x2 = square(growth * bins);
    return 1 + x2 * (1.f / 24 + x2 * (1.f / 1920));
}

/* The background counts in a stretch. */
SEARCH_FN float survey_background(const struct survey *survey, struct stretch stretch)
{
    const float x = stretch.middle - survey->centre;
    if (!RARELY(survey->growth != 0)) {
        return stretch.bins * max_float(survey->level + survey->slope * x, 0);
    }
    return stretch.bins * survey->level * bell(max_float(-2 * survey->growth * x, -20)) *
           survey_mean_over_middle(survey->growth, stretch.bins);
}

/* A line lies well above a steep decay. The exponential through the flanks is taken instead if the
 * counts beyond both keep up with it, since then it too is not below the truth. */
SEARCH_FN void survey_try_decay(struct survey *survey, const struct sums *sums)
{
    const struct stretch left = survey->left.flank;
    const struct stretch right = survey->right.flank;
    struct survey decay = *survey;
    for (int round = 0; round < 2; round++) {
        const float on_left =
            over(stretch_rate(left), survey_mean_over_middle(decay.growth, left.bins));
        const float on_right =
            over(stretch_rate(right), survey_mean_over_middle(decay.growth, right.bins));
        decay.growth = over(log_ratio(on_right, on_left), max_float(right.middle - left.middle, 1));
        decay.level =
            on_left * bell(max_float(-2 * decay.growth * (decay.centre - left.middle), -20));
    }
    const struct stretch before = sums_beyond(sums, left, -1);
    const struct stretch after = sums_beyond(sums, right, 1);
    if (!count_exceeds(survey_background(&decay, before), before.counts, DIFFER_SIGMAS) &&
        !count_exceeds(survey_background(&decay, after), after.counts, DIFFER_SIGMAS)) {
        survey->level = decay.level;
        survey->growth = decay.growth;
    }
}

/* The pulse ends `reach` sigmas from its centre. */
SEARCH_FN struct survey survey_make(const struct sums *sums, float centre, float sigma, float reach,
                                    const struct search_params *params)
{
    const int length = survey_flank_bins(sigma);
    const float z = params->sigma > 0 ? VALLEY_SIGMAS_GIVEN : VALLEY_SIGMAS_AUTO;
    const struct side open_left = survey_open_side(sums, centre, reach * sigma + 0.75f, -1, length);
    const struct side open_right = survey_open_side(sums, centre, reach * sigma + 0.75f, 1, length);
    struct survey survey;
    survey.centre = centre;
    survey.sigma = sigma;
    survey.left = survey_neighbour(sums, open_left, profile_make(centre, sigma, -1), length, z);
    survey.right = survey_neighbour(sums, open_right, profile_make(centre, sigma, 1), length, z);
    survey.slope = survey.growth = 0;

    /* Ground behind a neighbour that is far below the other flank is not this pulse's ground: the
     * pulse stands on the neighbour's tail. */
    const int uphill = survey_uphill(survey.left.flank, survey.right.flank);
    const float on_left = survey.left.flank.counts * survey.right.flank.bins;
    const float on_right = survey.right.flank.counts * survey.left.flank.bins;
    if (uphill > 0 && on_right > 1.5f * on_left) {
        survey.left = open_left;
    } else if (uphill < 0 && on_left > 1.5f * on_right) {
        survey.right = open_right;
    }

    const struct stretch left = survey.left.flank;
    const struct stretch right = survey.right.flank;
    survey.uphill = survey_uphill(left, right);
    if (survey_is_line(&survey)) {
        survey.slope = over(stretch_rate(right) - stretch_rate(left),
                            max_float(right.middle - left.middle, 1));
        survey.level = max_float(stretch_rate(left) + survey.slope * (centre - left.middle), 0);
    } else {
        survey.level = over(left.counts + right.counts, max_float(left.bins + right.bins, 1));
    }
    if (RARELY(survey.uphill != 0) && min_float(left.counts, right.counts) > LINE_COUNTS) {
        survey_try_decay(&survey, sums);
    }
    return survey;
}

/* The level is as well known as if it were measured over this many bins. */
SEARCH_FN float survey_known_bins(const struct survey *survey)
{
    const struct stretch left = survey->left.flank;
    const struct stretch right = survey->right.flank;
    if (!survey_is_line(survey)) {
        return left.bins + right.bins;
    }
    const float to_left = survey->centre - left.middle;
    const float to_right = right.middle - survey->centre;
    return over(left.bins * right.bins * square(to_left + to_right),
                square(to_right) * right.bins + square(to_left) * left.bins);
}
