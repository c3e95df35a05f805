/* distinct.h - leaves one candidate for each peak. Several may describe the same counts: as one
 * pulse at two widths, or as a wide pulse and its narrow parts. No rule removes a clear top. */
#pragma once
#include "kernels/search/candidates.h"

enum {
    /* A window this many times narrower than a pulse sees it as background, so that the fit can
     * tell a faint line there from noise. */
    LINE_RATIO = 16,
};

/* Compares their responses. Both are in one list. */
SEARCH_FN bool candidate_is_stronger(const struct candidate *a, const struct candidate *b)
{
    if (a->is_clear != b->is_clear) {
        return a->is_clear;
    }
    const float lead =
        square(a->excess) * (float)b->window.width - square(b->excess) * (float)a->window.width;
    return lead != 0 ? lead > 0 : a < b;
}

/* Whether a narrow candidate is more than noise on a wide one that it overlaps. The wider that is,
 * the more chances noise has, and the valleys' evidence must be twice the logarithm of their
 * number. If sigma is given, two pulses are in any case likelier than a wide one. */
SEARCH_FN bool candidate_is_part(const struct candidate *narrow, const struct candidate *wide,
                                 const struct search_params *params)
{
    if (narrow->window.width >= wide->window.width) {
        return false;
    }
    const float chances = log_ratio((float)wide->window.width, (float)narrow->window.width);
    const bool is_parted =
        square(narrow->sigmas) > 4 * chances || (params->sigma > 0 && !wide->is_clear);
    return narrow->is_clear ||
           (is_parted && candidate_height(narrow) > (1 - VALLEY_DEPTH) * candidate_height(wide));
}

/* What overlaps a candidate, as sets of places in the list. */
struct company {
    uint32_t all, parts;
    bool is_several; /* Two of the parts lie side by side, so it is only those run together. */
};

SEARCH_FN struct company company_of(const struct candidates *list, const struct candidate *own,
                                    const struct search_params *params)
{
    struct company company = {0, 0, false};
    for (int i = 0; i < list->count; i++) {
        company.all |= (uint32_t)candidates_overlap(&list->at[i], own) << i;
    }
    int first_end = INT32_MAX, last_start = INT32_MIN;
    for (uint32_t rest = company.all; rest != 0; rest &= rest - 1) {
        const struct candidate *part = &list->at[lanes_first(rest)];
        if (candidate_is_part(part, own, params)) {
            company.parts |= rest & -rest;
            first_end = min_int(first_end, part->window.start + part->window.width);
            last_start = max_int(last_start, part->window.start);
        }
    }
    company.is_several = first_end <= last_start;
    return company;
}

/* A clear top's width may take in more than its own pulse: a neighbour with a shallow valley, or
 * the hump under a line. Then this is the part that holds its highest bin. Otherwise it is itself.
 */
SEARCH_FN const struct candidate *summit_of(const struct candidates *list,
                                            const struct candidate *own, struct company company,
                                            const struct search_params *params)
{
    const struct candidate *summit = own;
    const float top = (float)own->top + 0.5f;
    for (uint32_t rest = own->is_clear ? company.parts : 0; rest != 0; rest &= rest - 1) {
        const struct candidate *part = &list->at[lanes_first(rest)];
        const bool is_line = candidate_is_sure(part, params) && !candidates_are_alike(part, own);
        if (!part->is_clear && top >= part->from && top <= part->to &&
            (company.is_several || is_line) &&
            (summit == own || candidate_is_stronger(part, summit))) {
            summit = part;
        }
    }
    return summit;
}

/* Whether a wide candidate is only a worse view of a narrow one, or that one's tail. */
SEARCH_FN bool candidate_replaces(const struct candidate *narrow, const struct candidate *wide,
                                  const struct search_params *params)
{
    if (narrow->window.width > wide->window.width || !candidates_overlap(narrow, wide)) {
        return false;
    }
    const bool is_sure = candidate_is_sure(narrow, params);
    return candidates_are_alike(narrow, wide)
               ? candidate_is_stronger(narrow, wide) &&
                     (is_sure || !candidate_is_sure(wide, params))
               : is_sure && candidate_height(narrow) > candidate_height(wide);
}

/* Whether a narrow candidate is only a worse view of a wide one, or noise on it. */
SEARCH_FN bool candidate_covers(const struct candidate *wide, const struct candidate *narrow,
                                const struct search_params *params)
{
    if (narrow->window.width >= wide->window.width || !candidates_overlap(narrow, wide)) {
        return false;
    }
    const bool is_noise = candidate_is_sure(wide, params) && !candidate_is_sure(narrow, params) &&
                          wide->window.width < LINE_RATIO * narrow->window.width;
    return (candidates_are_alike(wide, narrow) || is_noise) && candidate_is_stronger(wide, narrow);
}

/* Sorts the list, and returns the set of those that stay. The narrow rule out the wide first, so
 * that a wide one that goes takes none of its parts with it. */
SEARCH_FN uint32_t distinct_candidates(struct candidates *list, const struct search_params *params)
{
    const int count = list->count;
    if (count < 2) {
        return (uint32_t)count;
    }
    candidates_sort(list);
    struct company company[PER_LANE];
    struct candidate summit[PER_LANE];
    FOR_LANES (i, count) {
        const struct candidate *own = &list->at[min_int(i, count - 1)];
        company[AT(i)] = company_of(list, own, params);
        summit[AT(i)] = *summit_of(list, own, company[AT(i)], params);
    }
    lanes_sync();
    FOR_LANES (i, count) {
        if (i < count) {
            list->at[i].window = summit[AT(i)].window;
            list->at[i].excess = summit[AT(i)].excess;
        }
    }
    lanes_sync();
    uint32_t single = 0, distinct = 0;
    FOR_LANES (i, count) {
        const struct candidate *own = &list->at[min_int(i, count - 1)];
        bool stays = !company[AT(i)].is_several;
        for (uint32_t rest = company[AT(i)].all; rest != 0 && stays; rest &= rest - 1) {
            stays = !candidate_replaces(&list->at[lanes_first(rest)], own, params);
        }
        single |= lanes_vote(i, count, stays || own->is_clear);
    }
    FOR_LANES (i, count) {
        const struct candidate *own = &list->at[min_int(i, count - 1)];
        bool stays = single >> i & 1;
        for (uint32_t rest = company[AT(i)].all & single; rest != 0 && stays; rest &= rest - 1) {
            stays = !candidate_covers(&list->at[lanes_first(rest)], own, params);
        }
        distinct |= lanes_vote(i, count, stays || own->is_clear);
    }
    return distinct;
}
