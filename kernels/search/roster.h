/* roster.h - turns the findings of a histogram's seeds into its list of peaks.
 *
 * Seeds are fitted apart, so several may describe the same counts: as the same pulse, or as one
 * wide pulse and its narrow parts. No rule here depends on the order of the findings. */
#pragma once
#include "kernels/search/verdict.h"

#define ALIKE_RATIO 1.5f /* Widths that differ by less are alike. */
#define LINE_RATIO 3.f   /* A line is at least this much narrower than what it stands on. */
#define INSIDE_SIGMAS 2.5f
#define BLUR_SHARE 0.6f /* Parts that hold this much of a whole are all there is to it. */

struct roster {
    int count;
    struct finding at[MAX_SEEDS];
};

/* Ties go to the lower position; the rest only makes the order strict. */
SEARCH_FN bool roster_outranks(const struct roster *roster, int one, int other)
{
    const struct peak *a = &roster->at[one].peak;
    const struct peak *b = &roster->at[other].peak;
    if (a->significance != b->significance) {
        return a->significance > b->significance;
    }
    return a->position != b->position ? a->position < b->position : one < other;
}

/* Whether two findings are one pulse. A given sigma stands for both widths. */
SEARCH_FN bool finding_repeats(const struct finding *a, const struct finding *b, float sigma)
{
    const float wide = sigma > 0 ? sigma : max_float(a->peak.width, b->peak.width);
    const float narrow = sigma > 0 ? sigma : min_float(a->peak.width, b->peak.width);
    return fabsf(a->peak.position - b->peak.position) < 1.5f * wide + 0.5f &&
           wide <= ALIKE_RATIO * narrow;
}

SEARCH_FN bool finding_holds(const struct finding *whole, const struct finding *part)
{
    return whole->peak.width > ALIKE_RATIO * part->peak.width &&
           fabsf(part->peak.position - whole->peak.position) <
               INSIDE_SIGMAS * whole->peak.width + 0.5f;
}

/* A part is a line of its own if it is much the narrower, and has the whole as its background. */
SEARCH_FN bool finding_rides(const struct finding *whole, const struct finding *part)
{
    const float z2 = square(over(part->peak.position - whole->peak.position, whole->peak.width));
    return whole->peak.width > LINE_RATIO * part->peak.width && !part->at_foot &&
           part->peak.background > 0.6f * (whole->peak.background + whole->height * bell(z2));
}

enum roster_fault {
    ROSTER_REPEAT, /* A better finding is the same pulse. */
    ROSTER_BLUR,   /* It is only its parts run together, one's tail, or a continuum under lines. */
    ROSTER_RIPPLE, /* It is part of a sound finding, and no line of its own. */
};

SEARCH_FN bool roster_has_fault(const struct roster *roster, int own, uint32_t others,
                                enum roster_fault fault, float sigma)
{
    const struct finding *finding = &roster->at[own];
    bool found = false;
    float part_counts = 0;
    int n_parts = 0;
    int n_lines = 0;
    for (others &= ~(1u << own); others != 0; others &= others - 1) {
        const struct finding *other = &roster->at[lanes_first(others)];
        if (fault == ROSTER_REPEAT) {
            found |= finding_repeats(finding, other, sigma) &&
                     roster_outranks(roster, lanes_first(others), own);
        } else if (fault == ROSTER_RIPPLE) {
            found |= finding_holds(other, finding) && !finding_rides(other, finding);
        } else if (finding_holds(finding, other)) {
            const bool rides = finding_rides(finding, other);
            found |= other->at_foot && other->height > 2 * finding->height;
            found |= !rides && roster_outranks(roster, lanes_first(others), own);
            part_counts += floorf(other->peak.counts);
            n_parts++;
            n_lines += rides;
        }
    }
    return found || (n_parts > 1 && part_counts > BLUR_SHARE * finding->peak.counts) || n_lines > 1;
}

/* The members of a set that do not have a fault. */
SEARCH_FN uint32_t roster_weed(const struct roster *roster, uint32_t set, enum roster_fault fault,
                               float sigma)
{
    uint32_t faulty = 0;
    FOR_LANES (i, roster->count) {
        faulty |= lanes_vote(i, roster->count,
                             (set >> i & 1) && roster_has_fault(roster, i, set, fault, sigma));
    }
    return set & ~faulty;
}

/* The members of a set that are near another. The rest can have no fault, and cause none. */
SEARCH_FN uint32_t roster_crowded(const struct roster *roster, uint32_t set, float sigma)
{
    uint32_t crowded = 0;
    FOR_LANES (i, roster->count) {
        bool near = false;
        for (uint32_t rest = set >> i & 1 ? set & ~(1u << i) : 0; rest != 0; rest &= rest - 1) {
            const struct peak *a = &roster->at[i].peak;
            const struct peak *b = &roster->at[lanes_first(rest)].peak;
            near |= fabsf(a->position - b->position) <
                    INSIDE_SIGMAS * (a->width + b->width + sigma) + 0.5f;
        }
        crowded |= lanes_vote(i, roster->count, near);
    }
    return crowded;
}

/* Writes the most significant distinct peaks in order, and returns how many. */
SEARCH_FN uint32_t roster_select(const struct roster *roster, const struct search_params *params,
                                 struct peak *peaks)
{
    uint32_t real = 0;
    uint32_t wanted = 0;
    FOR_LANES (i, roster->count) {
        const float significance = i < roster->count ? roster->at[i].peak.significance : 0;
        real |= lanes_vote(i, roster->count, significance > 0);
        wanted |= lanes_vote(i, roster->count, significance >= params->threshold);
    }
    const uint32_t crowded = roster_crowded(roster, real, params->sigma);
    if (RARELY(crowded != 0)) {
        uint32_t sound = roster_weed(roster, crowded, ROSTER_REPEAT, params->sigma);
        if (params->sigma <= 0) {
            sound =
                roster_weed(roster, roster_weed(roster, sound, ROSTER_BLUR, 0), ROSTER_RIPPLE, 0);
        }
        real &= sound | ~crowded;
    }
    wanted &= real;
    FOR_LANES (i, roster->count) {
        const bool member = wanted >> i & 1;
        uint32_t rank = 0;
        for (uint32_t rest = member ? wanted : 0; rest != 0; rest &= rest - 1) {
            rank += roster_outranks(roster, lanes_first(rest), i);
        }
        if (member && rank < params->max_peaks) {
            peaks[rank] = roster->at[i].peak;
        }
    }
    return (uint32_t)min_int(lanes_count(wanted), (int)params->max_peaks);
}
