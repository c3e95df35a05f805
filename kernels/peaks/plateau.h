/* plateau.h - tells a continuum that a hardware gate or threshold cuts off from a wide pulse. */
#pragma once
#include "kernels/peaks/candidates.h"

enum {
    /* A box of this width or less is too short to be judged a plateau. */
    PLATEAU_MIN_WIDTH = 2 * WARP,
};

/* The set of stretches around the middle one, up to the nearest of `ends` on either side. */
SEARCH_FN uint32_t stretches_around(int middle, uint32_t ends)
{
    const int from = set_last((ends & ((1u << middle) - 1)) << 1 | 1);
    const int to = set_first(ends >> middle << middle | 1u << (WARP - 1));
    return (1u << to) - (1u << from);
}

/* Whether the histogram stays near a candidate's height for a third of the gate, not counting the
 * peaks on it, and drops to its foot by a step on one side or the other. The gate is cut into WARP
 * stretches for this, and a step is a change by most of that height within two of them. */
SEARCH_FN bool candidate_is_plateau(const struct prefix_sums *prefix,
                                    const struct candidate *candidate)
{
    const int step = (prefix->end - prefix->first) / WARP;
    if (!RARELY(candidate->box.width > max_int(2 * step, PLATEAU_MIN_WIDTH))) {
        return false;
    }
    const struct stretch own =
        prefix_stretch(prefix, candidate->box.start, 1, candidate->box.width);
    const float base = min_float(stretch_rate(prefix_beyond(prefix, own, -1)),
                                 stretch_rate(prefix_beyond(prefix, own, 1)));
    const float height = stretch_rate(own) - base;
    const float most = VALLEY_DEPTH * height;
    uint32_t feet = 0, low = 0, near = 0, steps = 0;
    FOR_THREADS (i, WARP) {
        const int later = prefix->first + min_int(i + 2, WARP - 1) * step;
        const float here =
            stretch_rate(prefix_stretch(prefix, prefix->first + i * step, 1, step)) - base;
        const float there = stretch_rate(prefix_stretch(prefix, later, 1, step)) - base;
        feet |= warp_vote(i, WARP, here < height - most);
        low |= warp_vote(i, WARP, here < most);
        near |= warp_vote(i, WARP, VALLEY_DEPTH * here < height);
        steps |= warp_vote(i, WARP,
                           (min_float(here, there) < height - most) & (fabsf(here - there) > most));
    }
    const int middle = min_int(((int)own.middle - prefix->first) / step, WARP - 1);
    const uint32_t body = stretches_around(middle, feet);
    return (steps & (body | body >> 2)) != 0 &&
           set_count(near & stretches_around(middle, low)) >= WARP / 3;
}
