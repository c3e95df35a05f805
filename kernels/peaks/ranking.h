/* ranking.h - picks a histogram's peaks from the fits of its candidates, and puts them in order. */
#pragma once
#include "kernels/peaks/plateau.h"
#include "kernels/peaks/seam.h"

/* A fit's significance is at most this many times that of the valleys. The worst case has no
 * background: each count is then worth up to 4.5 nats to the fit, and half a nat to the valleys. */
#define FIT_OVER_VALLEYS 3

/* The set of distinct candidates that are worth a fit. A faint one is left out if max_peaks others
 * are so much stronger that it cannot outrank them. Wide candidates do not count among those
 * others, since they may turn out to be plateaus. */
SEARCH_FN uint32_t contenders_among(const struct candidates *list, uint32_t distinct,
                                    const struct search_params *params)
{
    if (set_count(distinct) <= (int)params->max_peaks) {
        return distinct;
    }
    float sigmas[PER_THREAD];
    uint32_t pulses = 0, contenders = 0;
    FOR_THREADS (i, list->count) {
        const struct candidate *own = &list->at[min_int(i, list->count - 1)];
        sigmas[AT(i)] = own->sigmas;
        pulses |= warp_vote(i, list->count, own->box.width <= PLATEAU_MIN_WIDTH) & distinct;
    }
    float last_place = 0;
    for (uint32_t n_placed = 0; n_placed < params->max_peaks; n_placed++) {
        if (pulses == 0) {
            return distinct;
        }
        const int best = warp_greatest(sigmas, pulses);
        last_place = warp_get(sigmas, best);
        pulses ^= 1u << best;
    }
    const float least = min_float(last_place * (1.f / FIT_OVER_VALLEYS), search_sigmas(params));
    FOR_THREADS (i, list->count) {
        contenders |= warp_vote(i, list->count, sigmas[AT(i)] >= least);
    }
    return contenders & distinct;
}

/* Ties go to the lower position; the rest only makes the order strict. */
SEARCH_FN bool peak_outranks(const struct peak *found, const struct candidates *list, int one,
                             int other)
{
    const struct peak *a = &found[one];
    const struct peak *b = &found[other];
    if (!RARELY(a->significance == b->significance)) {
        return a->significance > b->significance;
    }
    return a->position != b->position ? a->position < b->position
                                      : candidate_outscores(&list->at[one], &list->at[other]);
}

/* Candidates of unlike widths may grow into the same pulse. Two fits count as the same pulse if one
 * lies within the other's box, unless the lesser is sure and their widths are still unlike. */
SEARCH_FN bool peak_repeats(const struct peak *lesser, const struct peak *greater, bool is_sure)
{
    const float wide = max_float(lesser->width, greater->width);
    const float narrow = min_float(lesser->width, greater->width);
    return fabsf(lesser->position - greater->position) < 1.5f * wide + 0.5f &&
           (!is_sure || wide < ALIKE * narrow);
}

/* The set of fits that pass the threshold and repeat no other. */
SEARCH_FN uint32_t peaks_wanted(const struct peak *found, const struct candidates *list,
                                uint32_t fitted, const struct search_params *params)
{
    uint32_t real = 0, wanted = 0;
    FOR_THREADS (i, list->count) {
        real |= warp_vote(i, list->count,
                          (fitted >> i & 1) && found[i].significance >= search_sigmas(params));
    }
    FOR_THREADS (i, list->count) {
        bool stays = (real >> i & 1) && found[i].significance >= params->threshold;
        for (uint32_t rest = stays && !list->at[i].is_clear ? real & ~(1u << i) : 0; rest != 0;
             rest &= rest - 1) {
            const int other = set_first(rest);
            if (RARELY(peak_repeats(&found[i], &found[other],
                                    candidate_is_sure(&list->at[i], params)))) {
                stays &= !list->at[other].is_clear && !peak_outranks(found, list, other, i);
            }
        }
        wanted |= warp_vote(i, list->count, stays);
    }
    return wanted;
}

/* Writes the most significant in order, and returns how many. `found` has a fit in the place of
 * each member of `fitted`, and `turn` is seam_turn() or 0. */
SEARCH_FN uint32_t rank_peaks(struct peak *found, const struct candidates *list, uint32_t fitted,
                              int turn, const struct search_params *params, struct peak *peaks)
{
    const uint32_t wanted = peaks_wanted(found, list, fitted, params);
    warp_sync();
    FOR_THREADS (i, list->count) {
        if (wanted >> i & 1) {
            found[i].position = seam_turn_back(found[i].position, turn, params);
        }
    }
    warp_sync();
    FOR_THREADS (i, list->count) {
        const bool member = wanted >> i & 1;
        uint32_t rank = 0;
        for (uint32_t rest = member ? wanted & ~(1u << i) : 0; rest != 0; rest &= rest - 1) {
            rank += peak_outranks(found, list, set_first(rest), i);
        }
        if (member && rank < params->max_peaks) {
            peaks[rank] = found[i];
        }
    }
    return (uint32_t)min_int(set_count(wanted), (int)params->max_peaks);
}
