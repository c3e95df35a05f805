/* plateau.h - tells a continuum that a hardware gate or threshold cuts off from a wide pulse. */
#pragma once
#include "kernels/search/candidates.h"

enum {
    PLATEAU_MIN_WIDTH = 2 * LANES, /* A window no wider is too short to tell. */
};

/* Whether the histogram steps up or down somewhere, and stays near a candidate's height for a third
 * of the gate, not counting the peaks on it. It is seen as LANES stretches, and a step makes most
 * of that height within two of them. */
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
    uint32_t low = 0, near = 0, steps = 0;
    FOR_LANES (i, LANES) {
        const int later = sums->first + min_int(i + 2, LANES - 1) * step;
        const float here = stretch_rate(sums_stretch(sums, sums->first + i * step, 1, step)) - base;
        const float there = stretch_rate(sums_stretch(sums, later, 1, step)) - base;
        low |= lanes_vote(i, LANES, here < most);
        near |= lanes_vote(i, LANES, VALLEY_DEPTH * here < height);
        steps |= lanes_vote(
            i, LANES, (min_float(here, there) < height - most) & (fabsf(here - there) > most));
    }
    const int middle = min_int(((int)own.middle - sums->first) / step, LANES - 1);
    const int from = lanes_last((low & ((1u << middle) - 1)) << 1 | 1);
    const int to = lanes_first(low >> middle << middle | 1u << (LANES - 1));
    return steps != 0 && lanes_count(near & ((1u << to) - (1u << from))) >= LANES / 3;
}
