/* neighbours.h - where a candidate's counts end and the next one's begin. */
#pragma once
#include "kernels/peaks/candidates.h"

/* The sigma of the pulse that a box responds to most, per bin of the box's width. */
#define SIGMA_PER_WIDTH 0.37f
#define WINGS 4 /* Sigmas that hold all but 0.01% of a neighbour's counts. */

/* The distinct candidates around one of them. Edges count from the start of its box. */
struct neighbours {
    const struct candidates *list;
    const struct candidate *own;
    uint32_t set;
};

/* Picks a candidate's neighbours. A much wider candidate counts as background instead, and a much
 * narrower one as noise unless it is sure. */
SEARCH_FN struct neighbours neighbours_of(const struct candidates *list, uint32_t distinct,
                                          int place, const struct search_params *params)
{
    const struct candidate *own = &list->at[place];
    struct neighbours neighbours = {list, own, 0};
    FOR_THREADS (i, list->count) {
        const struct candidate *other = &list->at[distinct >> i & 1 ? i : place];
        const bool is_line = (other->box.width < own->box.width) & candidate_is_sure(other, params);
        neighbours.set |= warp_vote(i, list->count,
                                    !candidates_overlap(own, other) &&
                                        (candidates_are_alike(own, other) || is_line));
    }
    return neighbours;
}

SEARCH_FN float neighbour_middle(const struct neighbours *neighbours, const struct candidate *other)
{
    return (float)(other->box.start - neighbours->own->box.start) + 0.5f * (float)other->box.width;
}

SEARCH_FN float neighbour_wing(const struct candidate *other)
{
    return WINGS * SIGMA_PER_WIDTH * (float)other->box.width;
}

/* The nearest neighbour beyond an edge in direction -1 or 1 whose wing comes within `reach` bins of
 * that edge, or NULL. Of two with one middle, it is the wider. */
SEARCH_FN const struct candidate *neighbours_next(const struct neighbours *neighbours, float edge,
                                                  int direction, float reach)
{
    if (neighbours->set == 0) {
        return NULL;
    }
    const int count = set_last(neighbours->set) + 1;
    float spare[PER_THREAD];
    uint32_t near = 0;
    FOR_THREADS (i, count) {
        const struct candidate *other = &neighbours->list->at[min_int(i, count - 1)];
        const float distance = (float)direction * (neighbour_middle(neighbours, other) - edge);
        spare[AT(i)] = MAX_BINS - distance + (float)set_last(other->box.width) / 64;
        near |= warp_vote(i, count, (distance > 0) & (distance <= reach + neighbour_wing(other)));
    }
    near &= neighbours->set;
    return RARELY(near != 0) ? &neighbours->list->at[warp_greatest(spare, near)] : NULL;
}

/* The lowest stretch of `bins` bins whose middle lies between edges `from` and `to`. Of equally low
 * ones, it returns the nearest to `to`. */
SEARCH_FN struct stretch lowest_between(const struct prefix_sums *prefix, int from, int to,
                                        int bins)
{
    float lowness[PER_THREAD];
    FOR_THREADS (i, WARP) {
        const int middle = to + (from - to) * i / (WARP - 1);
        lowness[AT(i)] =
            over(1, 1 + stretch_rate(prefix_stretch(prefix, middle - bins / 2, 1, bins)));
    }
    const int middle = to + (from - to) * warp_greatest(lowness, UINT32_MAX) / (WARP - 1);
    return prefix_stretch(prefix, middle - bins / 2, 1, bins);
}
