/* valleys.h - how surely the histogram falls on both sides of a box, in sigmas. */
#pragma once
#include "kernels/peaks/candidates.h"

enum {
    /* The widest box that can count as a pulse if one of its sides lies outside the gate. It suits
     * a sigma of 12. */
    END_WIDTH = 33,
};

#define ROOT_THIRD 0.57735f

/* What lies on one side of a box, in stretches of its width. */
struct outlook {
    /* The next stretch, or the one half a width further on if that holds less. */
    struct stretch low;
    float next, beyond; /* The counts in the next two; equal if the gate ends within them. */
};

SEARCH_FN struct outlook outlook_from(const struct prefix_sums *prefix, int edge, int direction,
                                      int width)
{
    const struct stretch next = prefix_stretch(prefix, edge, direction, width);
    const struct stretch further =
        prefix_stretch(prefix, edge + direction * ((width + 1) / 2), direction, width);
    const struct stretch beyond =
        prefix_stretch(prefix, edge + direction * width, direction, width);
    const bool is_lower = (further.bins == (float)width) & (further.counts < next.counts);
    const struct outlook outlook = {is_lower ? further : next, next.counts,
                                    beyond.bins == (float)width ? beyond.counts : next.counts};
    return outlook;
}

/* The smaller of the two falls from `own` to its sides, in sigmas. Returns 0 for the brow of a
 * step, where the higher side is no valley when heights are measured from the lower side. */
SEARCH_FN float fall_sigmas(const struct prefix_sums *prefix, struct stretch own,
                            struct stretch left, struct stretch right)
{
    const float higher = max_float(left.counts, right.counts);
    const float lower = min_float(left.counts, right.counts);
    if ((left.bins == right.bins) & (higher - lower > VALLEY_DEPTH * (own.counts - lower))) {
        return 0;
    }
    return min_float(stretch_sigmas(prefix, own, left), stretch_sigmas(prefix, own, right));
}

/* The sigmas of a box that has an end of the gate in direction -1 or 1, and the outlook `seen` on
 * its other side. A continuum that falls from that end looks like half a pulse, but unlike a pulse
 * it goes on falling beyond the next stretch. A wide pulse must also be seen to fall toward the
 * end. */
SEARCH_FN float end_sigmas(const struct prefix_sums *prefix, struct stretch own,
                           struct outlook seen, int direction)
{
    if (seen.next >= VALLEY_DEPTH * own.counts ||
        4 * (seen.next - seen.beyond) >= own.counts - seen.next) {
        return 0;
    }
    const float inward = stretch_sigmas(prefix, own, seen.low);
    const int width = (int)own.bins, end = direction < 0 ? prefix->first : prefix->end;
    if (width <= min_int(END_WIDTH, (prefix->end - prefix->first) / 8)) {
        return inward;
    }
    const struct stretch last = prefix_stretch(prefix, end, -direction, width / 8);
    const struct stretch top =
        prefix_stretch(prefix, end - direction * (width / 4), -direction, width / 4);
    return stretch_sigmas(prefix, top, last) > DIFFER_SIGMAS ? inward : 0;
}

/* What two factors have in common: the one nearer to 1, or 1 if they lie on opposite sides of 1. */
SEARCH_FN float shared_factor(float a, float b)
{
    return clamp_float(1, min_float(a, b), max_float(a, b));
}

/* A pulse on a tail has no valley until the decay that its sides share is taken out. The noise of
 * that correction trebles the variance. */
SEARCH_FN float valleys_sigmas(const struct prefix_sums *prefix, struct box box)
{
    const int end = box.start + box.width;
    const struct stretch own = prefix_inside(prefix, box.start, end);
    const struct outlook left = outlook_from(prefix, box.start, -1, box.width);
    const struct outlook right = outlook_from(prefix, end, 1, box.width);
    float sigmas = fall_sigmas(prefix, own, left.low, right.low);
    if (RARELY(min_float(left.low.bins, right.low.bins) < own.bins)) {
        const bool sees_left = left.low.bins > right.low.bins;
        sigmas = max_float(sigmas,
                           end_sigmas(prefix, own, sees_left ? left : right, sees_left ? 1 : -1));
    }
    const float factor =
        shared_factor(over(left.next + 1, left.beyond + 1), over(right.beyond + 1, right.next + 1));
    const struct stretch level_left = {left.next * factor, left.low.bins, 0};
    const struct stretch level_right = {over(right.next, factor), right.low.bins, 0};
    return max_float(sigmas, fall_sigmas(prefix, own, level_left, level_right) * ROOT_THIRD);
}
