/* plateau.h - tells a continuum that a hardware gate or threshold cuts off from a wide pulse. */
#pragma once
#include "kernels/peaks/candidates.h"

enum {
    PLATEAU_MIN_WIDTH = 2 * LANES, /* A window no wider is too short to tell. */
};

/* The set of stretches around the middle one, up to the nearest of `ends` on either side. */
SEARCH_FN uint32_t stretches_around(int middle, uint32_t ends)
{
    const int from = lanes_last((ends & ((1u << middle) - 1)) << 1 | 1);
    const int to = lanes_first(ends >> middle << middle | 1u << (LANES - 1));
    return (1u << to) - (1u << from);
}

/* Whether the histogram stays near a candidate's height for a third of the gate, not counting the
 * peaks on it, and reaches its foot by a step on either side. It is seen as LANES stretches, and a
 * step makes most of that height within two of them. */
SEARCH_FN bool candidate_is_plateau(const struct sums *sums, const struct candidate *candidate)
{
    const int step = (sums->end - sums->first) / LANES;
    if (!RARELY(candidate->window.width > max_int(2 * step, PLATEAU_MIN_WIDTH))) {
        return false;
    }
    const struct stretch own =
        sums_stretch(sums, candidate->window.start, 1, candidate->window.width);
    const float base = min_float(stretch_rate(sums_beyond(sums, own, -1)),
                                 stretch_rate(sums_beyond(sums, own, 1)));
    const float height = stretch_rate(own) - base;
    const float most = VALLEY_DEPTH * height;
    uint32_t feet = 0, low = 0, near = 0, steps = 0;
    FOR_LANES (i, LANES) {
        const int later = sums->first + min_int(i + 2, LANES - 1) * step;
        const float here = stretch_rate(sums_stretch(sums, sums->first + i * step, 1, step)) - base;
        const float there = stretch_rate(sums_stretch(sums, later, 1, step)) - base;
        feet |= lanes_vote(i, LANES, here < height - most);
        low |= lanes_vote(i, LANES, here < most);
        near |= lanes_vote(i, LANES, VALLEY_DEPTH * here < height);
        steps |= lanes_vote(
            i, LANES, (min_float(here, there) < height - most) & (fabsf(here - there) > most));
    }
    const int middle = min_int(((int)own.middle - sums->first) / step, LANES - 1);
    const uint32_t body = stretches_around(middle, feet);
    return (steps & (body | body >> 2)) != 0 &&
           lanes_count(near & stretches_around(middle, low)) >= LANES / 3;
}
