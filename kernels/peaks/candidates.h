/* candidates.h - the short list of places that may be peaks. boxes.h and clear_tops.h fill it. */
#pragma once
#include "kernels/peaks/sieve.h"

enum {
    MAX_CANDIDATES = WARP, /* Only the most significant are kept, which bounds the cost. */
    /* Widths within this factor are alike: one pulse also shows in boxes of the next width, but not
     * in any 3 times wider. */
    ALIKE = 3,
};

/* A dip counts as a valley if it is below this fraction of the top's height, as it is between equal
 * Gaussians 3 sigma apart. */
#define VALLEY_DEPTH 0.7f

struct candidate {
    struct box box;
    float excess;   /* Its counts less the mean of its sides; positive. */
    float sigmas;   /* How surely it falls on both sides; 0 if the box is no candidate. */
    float from, to; /* The peak must lie between these edges. */
    bool is_clear;  /* It stands for a clear top... */
    int top;        /* ...and this is its highest bin. */
};

struct candidates {
    int count;
    struct candidate at[MAX_CANDIDATES];
};

SEARCH_FN float candidate_height(const struct candidate *candidate)
{
    return over(candidate->excess, (float)candidate->box.width);
}

/* A candidate is sure if its valleys alone prove a peak. No fit may then overrule them. */
SEARCH_FN bool candidate_is_sure(const struct candidate *candidate,
                                 const struct search_params *params)
{
    return candidate->sigmas > search_sigmas(params);
}

SEARCH_FN bool candidates_overlap(const struct candidate *a, const struct candidate *b)
{
    return (a->box.start < b->box.start + b->box.width) &
           (b->box.start < a->box.start + a->box.width);
}

SEARCH_FN bool candidates_are_alike(const struct candidate *a, const struct candidate *b)
{
    return max_int(a->box.width, b->box.width) < ALIKE * min_int(a->box.width, b->box.width);
}

/* A strict order. It settles every tie, since the back ends list candidates in different orders. */
SEARCH_FN bool candidate_outscores(const struct candidate *a, const struct candidate *b)
{
    if (a->is_clear != b->is_clear) {
        return a->is_clear;
    }
    if (a->sigmas != b->sigmas) {
        return a->sigmas > b->sigmas;
    }
    return a->box.start != b->box.start ? a->box.start < b->box.start : a->box.width < b->box.width;
}

/* The set of those in a full list that a candidate outscores. */
SEARCH_FN uint32_t candidates_below(const struct candidates *list, const struct candidate *one)
{
    uint32_t below = 0;
    FOR_THREADS (i, MAX_CANDIDATES) {
        below |= warp_vote(i, MAX_CANDIDATES, candidate_outscores(one, &list->at[i]));
    }
    return below;
}

/* Appends a candidate. If the list is full, the candidate replaces the worst one, or is dropped if
 * it is itself the worst. */
SEARCH_FN void candidates_add(struct candidates *list, const struct candidate *added)
{
    const int count = list->count;
    int place = count;
    for (uint32_t below = count < MAX_CANDIDATES ? 0 : candidates_below(list, added); below != 0;
         below = candidates_below(list, &list->at[place])) {
        place = set_first(below);
    }
    warp_sync();
    FOR_THREADS (i, 1) {
        if (i == 0 && place < MAX_CANDIDATES) {
            list->at[place] = *added;
            list->count = max_int(count, place + 1);
        }
    }
    warp_sync();
}
