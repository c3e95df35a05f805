/* distinct.h - leaves one candidate for each peak. Several may describe the same counts: as one
 * pulse at two widths, or as a wide pulse and its narrow parts. No rule removes a clear top. */
#pragma once
#include "kernels/peaks/candidates.h"

enum {
    /* To a box this many times narrower than a pulse, that pulse is just background. The fit can
     * then tell a faint line on it from noise. */
    LINE_RATIO = 16,
};

/* Compares their responses. */
SEARCH_FN bool candidate_is_stronger(const struct candidate *a, const struct candidate *b)
{
    if (a->is_clear != b->is_clear) {
        return a->is_clear;
    }
    const float lead =
        square(a->excess) * (float)b->box.width - square(b->excess) * (float)a->box.width;
    return lead != 0 ? lead > 0 : candidate_outscores(a, b);
}

/* Whether a narrow candidate is a real part of a wide one that it overlaps, and not just noise on
 * it. Noise has as many chances as the ratio of their widths, so the evidence of the narrow one's
 * valleys must be twice the logarithm of that ratio. If sigma is given, two pulses are in any case
 * likelier than one wide pulse. */
SEARCH_FN bool candidate_is_part(const struct candidate *narrow, const struct candidate *wide,
                                 const struct search_params *params)
{
    const float chances =
        LN_TWO * (doublings((float)wide->box.width) - doublings((float)narrow->box.width));
    const bool is_parted =
        (square(narrow->sigmas) > 4 * chances) | ((params->sigma > 0) & !wide->is_clear);
    const bool is_high = narrow->excess * (float)wide->box.width >
                         (1 - VALLEY_DEPTH) * wide->excess * (float)narrow->box.width;
    return (narrow->box.width < wide->box.width) & (narrow->is_clear | (is_parted & is_high));
}

/* The other candidates that overlap one, as a set of places in the list. */
SEARCH_FN uint32_t company_of(const struct candidates *list, int place)
{
    uint32_t company = 0;
    for (int i = 0; i < list->count; i++) {
        company |= (uint32_t)candidates_overlap(&list->at[i], &list->at[place]) << i;
    }
    return company & ~(1u << place);
}

/* Whether two of a candidate's parts lie side by side, which shows that it is only several pulses
 * run together. */
SEARCH_FN bool candidate_is_several(const struct candidates *list, const struct candidate *own,
                                    uint32_t company, const struct search_params *params)
{
    int first_end = INT32_MAX, last_start = INT32_MIN;
    for (uint32_t rest = set_count(company) > 1 ? company : 0; rest != 0 && first_end > last_start;
         rest &= rest - 1) {
        const struct candidate *part = &list->at[set_first(rest)];
        if (candidate_is_part(part, own, params)) {
            first_end = min_int(first_end, part->box.start + part->box.width);
            last_start = max_int(last_start, part->box.start);
        }
    }
    return first_end <= last_start;
}

/* A clear top's box may cover more than its own pulse: a neighbour behind a shallow valley, or the
 * hump under a line. If so, returns the part that holds the top's highest bin. Otherwise returns
 * the candidate itself. */
SEARCH_FN const struct candidate *summit_of(const struct candidates *list,
                                            const struct candidate *own, uint32_t company,
                                            bool is_several, const struct search_params *params)
{
    const struct candidate *summit = own;
    const float top = (float)own->top + 0.5f;
    for (uint32_t rest = own->is_clear ? company : 0; rest != 0; rest &= rest - 1) {
        const struct candidate *part = &list->at[set_first(rest)];
        const bool is_line = candidate_is_sure(part, params) && !candidates_are_alike(part, own);
        if (!part->is_clear && top >= part->from && top <= part->to &&
            candidate_is_part(part, own, params) && (is_several || is_line) &&
            (summit == own || candidate_is_stronger(part, summit))) {
            summit = part;
        }
    }
    return summit;
}

/* Gives each clear top the box of its summit. */
SEARCH_FN void narrow_clear_tops(struct candidates *list, const uint32_t *company, uint32_t several,
                                 const struct search_params *params)
{
    const int count = list->count;
    struct candidate summit[PER_THREAD];
    FOR_THREADS (i, count) {
        summit[AT(i)] = *summit_of(list, &list->at[min_int(i, count - 1)], company[AT(i)],
                                   several >> i & 1, params);
    }
    warp_sync();
    FOR_THREADS (i, count) {
        if (i < count) {
            list->at[i].box = summit[AT(i)].box;
            list->at[i].excess = summit[AT(i)].excess;
        }
    }
    warp_sync();
}

/* Whether a narrow candidate replaces a wide one, because the wide one is a worse match to the same
 * pulse, or is that pulse's tail. The top of a decay stands about as high over its tail as the tail
 * does over the background. */
SEARCH_FN bool candidate_replaces(const struct candidate *narrow, const struct candidate *wide,
                                  const struct search_params *params)
{
    if (narrow->box.width > wide->box.width || !candidates_overlap(narrow, wide)) {
        return false;
    }
    const bool is_sure = candidate_is_sure(narrow, params);
    const float least = wide->box.width < LINE_RATIO * narrow->box.width ? VALLEY_DEPTH : 1;
    return candidates_are_alike(narrow, wide)
               ? candidate_is_stronger(narrow, wide) &&
                     (is_sure || !candidate_is_sure(wide, params))
               : is_sure && candidate_height(narrow) > least * candidate_height(wide);
}

/* Whether a wide candidate replaces a narrow one, because the narrow one is a worse match to the
 * same pulse, or is noise on it. */
SEARCH_FN bool candidate_covers(const struct candidate *wide, const struct candidate *narrow,
                                const struct search_params *params)
{
    if (narrow->box.width >= wide->box.width || !candidates_overlap(narrow, wide)) {
        return false;
    }
    const bool is_noise = candidate_is_sure(wide, params) && !candidate_is_sure(narrow, params) &&
                          wide->box.width < LINE_RATIO * narrow->box.width;
    return (candidates_are_alike(wide, narrow) || is_noise) && candidate_is_stronger(wide, narrow);
}

/* Returns the set of candidates that stay. Narrow candidates rule out wide ones first, so that a
 * wide one that is removed cannot also remove its parts. */
SEARCH_FN uint32_t distinct_candidates(struct candidates *list, const struct search_params *params)
{
    const int count = list->count;
    if (count < 2) {
        return (uint32_t)count;
    }
    uint32_t company[PER_THREAD];
    uint32_t clear = 0, several = 0, single = 0, distinct = 0;
    FOR_THREADS (i, count) {
        const struct candidate *own = &list->at[min_int(i, count - 1)];
        company[AT(i)] = company_of(list, min_int(i, count - 1));
        several |= warp_vote(i, count, candidate_is_several(list, own, company[AT(i)], params));
        clear |= warp_vote(i, count, own->is_clear);
    }
    if (RARELY(clear != 0)) {
        narrow_clear_tops(list, company, several, params);
    }
    FOR_THREADS (i, count) {
        const struct candidate *own = &list->at[min_int(i, count - 1)];
        bool stays = !(several >> i & 1) && i < count;
        for (uint32_t rest = company[AT(i)]; rest != 0 && stays; rest &= rest - 1) {
            stays = !candidate_replaces(&list->at[set_first(rest)], own, params);
        }
        single |= warp_vote(i, count, stays) | clear;
    }
    FOR_THREADS (i, count) {
        const struct candidate *own = &list->at[min_int(i, count - 1)];
        bool stays = single >> i & 1;
        for (uint32_t rest = company[AT(i)] & single; rest != 0 && stays; rest &= rest - 1) {
            stays = !candidate_covers(&list->at[set_first(rest)], own, params);
        }
        distinct |= warp_vote(i, count, stays);
    }
    return distinct | clear;
}
