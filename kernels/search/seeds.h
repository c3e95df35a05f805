/* seeds.h - picks the windows that are worth a fit.
 *
 * A window's excess over the two beside it is blind to any straight background. Divided by the root
 * of the width it is the window's response, which is greatest where the window has a pulse's place
 * and about 2.8 times its sigma. A seed is such a maximum, over both place and width. */
#pragma once
#include "kernels/search/sieve.h"

enum {
    MAX_SEEDS = LANES, /* Only the most significant are kept, which bounds the cost. */
    LONG_FLANK = 4,    /* In widths. */
};

#define TOP_SHARE 0.38f /* Of the sieve's sigmas. A faint window's neighbours say little. */
#define WIDTH_SLACK                                                                                \
    1.2f /* Another width must respond this much better, so that one always stays. */

struct seed {
    struct window window;
    float response; /* Squared, like the score. */
    float score;    /* In sigmas, against the windows beside it; 0 if the window is no seed. */
};

struct seeds {
    int count;
    struct seed at[MAX_SEEDS];
};

/* The counts in a window, and the mean of those in the two windows beside it. */
struct bump {
    float own, beside;
};

/* Of a tile's windows. */
struct bumps {
    float own[PER_LANE], beside[PER_LANE];
};

SEARCH_FN bool window_is_inside(const struct sums *sums, struct window window)
{
    return (window.start >= sums->first) & (window.start + window.width <= sums->end);
}

/* At an end of the gate, one side stands for both. */
SEARCH_FN float bump_beside(const struct sums *sums, struct window window, float left, float right)
{
    return 0.5f * ((window.start - window.width < sums->first ? right : left) +
                   (window.start + 2 * window.width > sums->end ? left : right));
}

/* A window that crosses an end of the gate holds nothing. */
SEARCH_FN struct bump bump_at(const struct sums *sums, int start, int width)
{
    const struct window window = {start, width};
    const bool inside = window_is_inside(sums, window);
    const int from = inside ? start : sums->first;
    const int to = inside ? start + width : sums->first;
    const float left = sums_between(sums, max_int(from - width, sums->first), from);
    const float right = sums_between(sums, to, min_int(to + width, sums->end));
    const struct bump bump = {sums_between(sums, from, to), bump_beside(sums, window, left, right)};
    return bump;
}

/* bump_at() of a tile's windows. Away from the gate's ends it needs no care. */
SEARCH_FN void bumps_of_tile(struct bumps *bumps, const struct sums *sums, struct tile tile)
{
    const int width = tile.span * tile.stride;
    if (tile.start - width < sums->first ||
        tile.start + LANES * tile.stride + 2 * width > sums->end) {
        FOR_LANES (i, LANES) {
            const struct bump bump = bump_at(sums, tile_window(tile, i).start, width);
            bumps->own[AT(i)] = bump.own;
            bumps->beside[AT(i)] = bump.beside;
        }
        return;
    }
    FOR_LANES (i, LANES) {
        const int start = tile_window(tile, i).start;
        bumps->own[AT(i)] = sums_between(sums, start, start + width);
        bumps->beside[AT(i)] = 0.5f * (sums_between(sums, start - width, start) +
                                       sums_between(sums, start + width, start + 2 * width));
    }
}

SEARCH_FN float bump_excess(struct bump bump)
{
    return bump.own - bump.beside;
}

/* The variance of own - beside, if all three windows have the same mean. */
SEARCH_FN float bump_variance(float own, float beside)
{
    return 0.5f * own + beside;
}

/* The set of a hot tile's windows that pass its bar and have the greatest excess around them. */
SEARCH_FN uint32_t seeds_tops(const struct bumps *bumps, int span, float bar, float sigmas)
{
    const float *own = bumps->own, *beside = bumps->beside;
    float excess[PER_LANE];
    uint32_t left = 0;
    FOR_LANES (i, LANES) {
        excess[AT(i)] = own[AT(i)] - beside[AT(i)];
        const float least = square(TOP_SHARE * sigmas) * bump_variance(own[AT(i)], beside[AT(i)]);
        left |= lanes_vote(i, LANES,
                           (own[AT(i)] > bar) & (excess[AT(i)] * fabsf(excess[AT(i)]) > least));
    }
    const uint32_t run = (1u << span) - 1;
    uint32_t tops = 0;
    while (left != 0) {
        const int top = lanes_greatest(excess, left);
        tops |= 1u << top;
        left &= ~(run << top | run << (LANES - span) >> (LANES - 1 - top));
    }
    return tops;
}

/* Whether a window of another width, at either end of `window` or in its middle, has a greater
 * excess than this. */
SEARCH_FN bool seeds_beaten(const struct sums *sums, struct window window, int width, float excess)
{
    const int spare = window.width - width;
    const struct bump first = bump_at(sums, window.start, width);
    const struct bump middle = bump_at(sums, window.start + (spare >> 1), width);
    const struct bump last = bump_at(sums, window.start + spare, width);
    return max_float(max_float(first.own - first.beside, last.own - last.beside),
                     middle.own - middle.beside) > excess;
}

/* On a thin background the sieve has said enough. On a thick one, where its floor may have been far
 * too low, a window must also be significant against its neighbours or against longer flanks. */
SEARCH_FN bool seeds_stands_out(const struct sums *sums, struct window window, struct bump bump,
                                float score, float sigmas)
{
    const float least = square(sigmas);
    if (bump.own > 2 * bump.beside || score > least) {
        return true;
    }
    const int length = LONG_FLANK * window.width;
    const struct stretch left = sums_stretch(sums, window.start, -1, length);
    const struct stretch right = sums_stretch(sums, window.start + window.width, 1, length);
    const float share = over((float)window.width, left.bins + right.bins);
    const float mean = share * (left.counts + right.counts);
    return bump.own > mean && square(bump.own - mean) > least * (mean + share * bump.own);
}

/* Judges one of the tops. Unlike the rest of the search, each lane may have a window of its own. */
SEARCH_FN struct seed seeds_judge(const struct sums *sums, struct window window,
                                  const struct search_params *params)
{
    const struct bump bump = bump_at(sums, window.start, window.width);
    const float excess = bump.own - bump.beside;
    struct seed seed = {window, over(square(excess), (float)window.width),
                        over(square(excess), bump_variance(bump.own, bump.beside))};
    if (params->sigma > 0) { /* The narrower level tells neighbours apart, so it comes first. */
        seed.response = over(seed.response, square((float)window.width));
    }
    const bool narrower = params->sigma <= 0 && window.width > 1;
    const bool wider =
        params->sigma <= 0 && window.width < level_width(sieve_levels(params).end - 1);
    if ((narrower &&
         seeds_beaten(sums, window, (window.width + 1) / 2, excess * (WIDTH_SLACK / ROOT_TWO))) ||
        (wider && bump_excess(bump_at(sums, window.start - window.width / 2, 2 * window.width)) >
                      excess * (WIDTH_SLACK * ROOT_TWO)) ||
        !seeds_stands_out(sums, window, bump, seed.score, sieve_sigmas(params))) {
        seed.score = 0;
    }
    return seed;
}

/* Breaks ties, so that nothing depends on the order in which seeds are found. */
SEARCH_FN bool seed_precedes(const struct seed *a, const struct seed *b)
{
    return a->window.start != b->window.start ? a->window.start < b->window.start
                                              : a->window.width < b->window.width;
}

SEARCH_FN bool seed_outscores(const struct seed *a, const struct seed *b)
{
    return a->score != b->score ? a->score > b->score : seed_precedes(a, b);
}

/* Where a new seed goes: to the end of the list, in place of the worst of a full one, or nowhere.
 */
SEARCH_FN int seeds_place(const struct seeds *seeds, const struct seed *seed)
{
    if (seeds->count < MAX_SEEDS) {
        return seeds->count;
    }
    uint32_t worse = 0;
    FOR_LANES (i, MAX_SEEDS) {
        worse |= lanes_vote(i, MAX_SEEDS, seed_outscores(seed, &seeds->at[i]));
    }
    int worst = MAX_SEEDS;
    while (worse != 0) {
        worst = lanes_first(worse);
        worse = 0;
        FOR_LANES (i, MAX_SEEDS) {
            worse |= lanes_vote(i, MAX_SEEDS, seed_outscores(&seeds->at[worst], &seeds->at[i]));
        }
    }
    return worst;
}

SEARCH_FN void seeds_put(struct seeds *seeds, int place, struct seed seed)
{
    if (place < MAX_SEEDS) {
        seeds->at[place] = seed;
        seeds->count = max_int(seeds->count, place + 1);
    }
}

/* A stronger seed hides one of about its own width and place. It hides a much narrower one that is
 * not significant by itself, and a much wider one if it is so itself. */
SEARCH_FN bool seed_hides(const struct seed *a, const struct seed *b, float sigmas)
{
    const int width = a->window.width;
    const int other = b->window.width;
    const int apart = abs(2 * (a->window.start - b->window.start) + width - other); /* Half bins. */
    if (apart >= width + other || a == b) {
        return false;
    }
    const bool stronger =
        a->response != b->response ? a->response > b->response : seed_precedes(a, b);
    if (width > other) {
        const bool same = (width < 3 * other) & (apart <= other);
        const bool ripple = (width < 16 * other) & (apart < width) & (b->score < square(sigmas));
        return stronger & (same | ripple);
    }
    return stronger & ((other < 3 * width) | (a->score > square(sigmas)));
}

/* The set of the seeds that no other hides. */
SEARCH_FN uint32_t seeds_distinct(const struct seeds *seeds, const struct search_params *params)
{
    uint32_t distinct = 0;
    FOR_LANES (i, seeds->count) {
        const struct seed *own = &seeds->at[i];
        bool hidden = false;
        for (int other = 0; i < seeds->count && other < seeds->count; other++) {
            hidden |= seed_hides(&seeds->at[other], own, sieve_sigmas(params));
        }
        distinct |= lanes_vote(i, seeds->count, !hidden);
    }
    return distinct;
}
