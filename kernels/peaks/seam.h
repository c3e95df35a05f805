/* seam.h - joins the ends of a periodic gate. The back ends rotate the histogram so that the gate
 * begins where the histogram is quietest, and then search it like any other. */
#pragma once
#include "kernels/peaks/prefix_sums.h"

/* The counts per bin within `reach` bins of an edge, round the seam if need be. */
SEARCH_FN float seam_rate(const struct prefix_sums *prefix, int edge, int reach)
{
    const int gate = prefix->end - prefix->first;
    const float counts = prefix_stretch(prefix, edge - reach, 1, 2 * reach).counts +
                         prefix_stretch(prefix, edge - reach - gate, 1, 2 * reach).counts +
                         prefix_stretch(prefix, edge - reach + gate, 1, 2 * reach).counts;
    return over(counts, (float)(2 * reach));
}

/* How many bins to move from the start of the gate to its end. Of WARP places, it takes the one
 * with the fewest counts around it at every scale, which is the furthest from any peak. */
SEARCH_FN int seam_turn(const struct prefix_sums *prefix)
{
    const int gate = prefix->end - prefix->first;
    float quietness[PER_THREAD];
    FOR_THREADS (i, WARP) {
        float rates = 1;
        for (int reach = gate / 4; reach > gate / (4 * WARP); reach /= 2) {
            rates += seam_rate(prefix, prefix->first + i * gate / WARP, reach);
        }
        quietness[AT(i)] = over(1, rates);
    }
    return warp_greatest(quietness, UINT32_MAX) * gate / WARP;
}

/* Converts a position in the rotated histogram back to the original one. */
SEARCH_FN float seam_turn_back(float position, int turn, const struct search_params *params)
{
    const int gate = (int)(params->last_bin - params->first_bin) + 1;
    const bool wraps = position >= (float)((int)params->last_bin - turn) + 0.5f;
    return position + (float)(wraps ? turn - gate : turn);
}
