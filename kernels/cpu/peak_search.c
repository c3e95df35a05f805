/* The peak search on the CPU: the sieve, laid out for vector instructions, and then the other steps
 * in their order. */
#include "kernels/cpu/peak_search.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/prefix_sums.h"
#include "kernels/cpu/vectors.h"
#include "kernels/peaks/boxes.h"
#include "kernels/peaks/clear_tops.h"
#include "kernels/peaks/distinct.h"
#include "kernels/peaks/noise.h"
#include "kernels/peaks/ranking.h"
#include "kernels/peaks/significance.h"
#include "support/numbers.h"

enum {
    MAX_TILES = MAX_BINS / WARP,
    MAX_COARSE_TILES = MAX_TILES / 4,
    COARSE_EDGES = WARP + 3 * COARSE_SPAN, /* Of a tile's boxes and those beside them. */
};

struct peak_search {
    struct candidates candidates;
    int turn;         /* From seam_turn(), or 0. */
    uint32_t *turned; /* Room for two histograms. */

    /* The tiles of the current level that may be hot, and what is known of each. */
    int n_tiles;
    int starts[MAX_TILES];
    uint32_t own_counts[MAX_TILES], left_counts[MAX_TILES], right_counts[MAX_TILES];
    float emptiest[MAX_TILES];
    float floors[MAX_TILES];
    float bars[FINE_LEVELS][MAX_TILES];
    uint32_t edges[MAX_COARSE_TILES][COARSE_EDGES]; /* The prefix sums at each tile's edges. */

    /* The prefix sums, in 32 or 64 bits. Zeros come first, for the boxes to the left of the first
     * tile. */
    _Alignas(CACHE_LINE) char memory[];
};

static void *entries_of(struct peak_search *search)
{
    return search->memory + CACHE_LINE;
}

SEARCH_FN float scaled(const struct prefix_sums *prefix, uint32_t counts)
{
    return prefix->scale * (float)counts;
}

SEARCH_FN struct tile tile_at(int level, int start)
{
    return (struct tile){start, level_stride(level), level_span(level)};
}

/* The counts in all of a tile's boxes together. No single box can hold more. */
SEARCH_FN uint32_t tile_counts(const struct prefix_sums *prefix, struct tile tile)
{
    const uint32_t *entries = prefix->entries;
    const struct box last = tile_box(tile, WARP - 1);
    return entries[min_int(last.start + last.width, prefix->end)] - entries[tile.start];
}

/* Lists the tiles, but not those with too few counts to pass even the lowest possible bar. In a
 * single frame that leaves out most of them. */
SEARCH_FN void list_tiles(struct peak_search *search, const struct prefix_sums *prefix, int level,
                          float sigmas)
{
    const uint32_t too_few = (uint32_t)sieve_bar(0, 1, sigmas);
    const int bins = WARP * level_stride(level);
    int n_listed = 0;
    for (int start = prefix->first / bins * bins; start < prefix->end; start += bins) {
        search->starts[n_listed] = start;
        n_listed += tile_counts(prefix, tile_at(level, start)) > too_few;
    }
    search->n_tiles = n_listed;
}

SEARCH_FN struct stretch stretch_of(const struct prefix_sums *prefix, uint32_t counts,
                                    struct edges edges)
{
    return (struct stretch){scaled(prefix, counts), (float)(edges.to - edges.from), 0};
}

/* sieve_tile_floor() of each listed tile, with the counts gathered first so that it vectorises. */
SEARCH_FN void find_floors(struct peak_search *search, const struct prefix_sums *prefix, int level)
{
    const uint32_t *entries = prefix->entries;
    const int n_tiles = search->n_tiles;
    for (int i = 0; i < n_tiles; i++) {
        const struct ground ground = sieve_ground(prefix, tile_at(level, search->starts[i]));
        search->own_counts[i] = entries[ground.own.to] - entries[ground.own.from];
        search->left_counts[i] = entries[ground.left.to] - entries[ground.left.from];
        search->right_counts[i] = entries[ground.right.to] - entries[ground.right.from];
    }
    for (int i = 0; i < n_tiles; i++) {
        const struct ground ground = sieve_ground(prefix, tile_at(level, search->starts[i]));
        search->floors[i] = sieve_floor(stretch_of(prefix, search->own_counts[i], ground.own),
                                        stretch_of(prefix, search->left_counts[i], ground.left),
                                        stretch_of(prefix, search->right_counts[i], ground.right));
    }
}

SEARCH_FN void cap_floors(struct peak_search *search, int level)
{
    for (int i = 0; i < search->n_tiles; i++) {
        search->floors[i] =
            sieve_capped_floor(search->floors[i], search->emptiest[i], level_width(level));
    }
}

/* Leaves out the tiles that have too few counts to pass their own bar, even with the lowest cap on
 * their floor. */
SEARCH_FN void drop_thin_tiles(struct peak_search *search, const struct prefix_sums *prefix,
                               int level, float sigmas)
{
    const int width = level_width(level), n_tiles = search->n_tiles;
    float *bars = search->bars[0];
    for (int i = 0; i < n_tiles; i++) {
        bars[i] = sieve_bar(sieve_capped_floor(search->floors[i], 0, width), width, sigmas);
    }
    int n_kept = 0;
    for (int i = 0; i < n_tiles; i++) {
        const struct tile tile = tile_at(level, search->starts[i]);
        search->starts[n_kept] = tile.start;
        search->floors[n_kept] = search->floors[i];
        n_kept += scaled(prefix, tile_counts(prefix, tile)) > bars[i];
    }
    search->n_tiles = n_kept;
}

SEARCH_FN void find_bars(float *restrict bars, const struct peak_search *search, int level,
                         float sigmas)
{
    for (int i = 0; i < search->n_tiles; i++) {
        bars[i] = sieve_bar(search->floors[i], level_width(level), sigmas);
    }
}

/* In the next functions, `at` points to the prefix sum at a tile's start, in an array of prefix
 * sums one stride apart that extends to both sides. */
SEARCH_FN float fullest(const struct prefix_sums *prefix, const uint32_t *at, int span)
{
    uint32_t most = 0;
#pragma GCC unroll 4
    for (int i = 0; i < WARP; i++) {
        most = MAX(most, at[i + span] - at[i]);
    }
    return scaled(prefix, most);
}

/* Returns the counts in the emptiest of the boxes from `first` up to `end`. */
SEARCH_FN float emptiest(const struct prefix_sums *prefix, const uint32_t *at, int span, int first,
                         int end)
{
    uint32_t least = UINT32_MAX;
    for (int i = 0; i < WARP; i++) {
        least = MIN(least, (at[i + span] - at[i]) | -(uint32_t)((i < first) | (i >= end)));
    }
    return scaled(prefix, least);
}

/* Does what bumps_of_tile() does, but from `at`, and so needs no branch at the gate's ends. */
SEARCH_FN void find_bumps(struct bumps *bumps, const struct prefix_sums *prefix, struct tile tile,
                          const uint32_t *at)
{
    const int span = tile.span;
    for (int i = 0; i < WARP; i++) {
        const struct box box = tile_box(tile, i);
        const float own = scaled(prefix, at[i + span] - at[i]);
        bumps->own[i] = box_is_inside(prefix, box) ? own : 0;
        bumps->beside[i] = bump_beside(prefix, box, scaled(prefix, at[i] - at[i - span]),
                                       scaled(prefix, at[i + 2 * span] - at[i + span]));
    }
}

SEARCH_FN void add_candidates(struct peak_search *search, const struct prefix_sums *prefix,
                              struct tile tile, const struct bumps *bumps, float bar,
                              const struct search_params *params)
{
    uint32_t tops = bumps_tops(bumps, tile.span, bar, sieve_sigmas(params));
    for (; tops != 0; tops &= tops - 1) {
        const struct candidate candidate =
            box_as_candidate(prefix, tile_box(tile, set_first(tops)), params);
        if (candidate.sigmas > 0) {
            candidates_add(&search->candidates, &candidate);
        }
    }
}

/* Returns the counts in the tile's fullest box. */
SEARCH_FN float visit_tile(struct peak_search *search, const struct prefix_sums *prefix,
                           struct tile tile, const uint32_t *at, float bar,
                           const struct search_params *params)
{
    const float most = fullest(prefix, at, tile.span);
    if (most > bar) {
        struct bumps bumps;
        find_bumps(&bumps, prefix, tile, at);
        add_candidates(search, prefix, tile, &bumps, bar, params);
    }
    return most;
}

SEARCH_FN void sieve_fine(struct peak_search *search, const struct prefix_sums *prefix,
                          struct levels levels, const struct search_params *params)
{
    const uint32_t *entries = prefix->entries;
    const int widest = min_int(levels.end, FINE_LEVELS) - 1;
    list_tiles(search, prefix, FINE_LEVELS - 1, sieve_sigmas(params));
    for (int i = 0; i < search->n_tiles; i++) {
        search->emptiest[i] =
            emptiest(prefix, entries + search->starts[i], level_span(FINE_LEVELS - 1), 0, WARP);
    }
    find_floors(search, prefix, FINE_LEVELS - 1);
    cap_floors(search, FINE_LEVELS - 1);
    for (int level = levels.first; level <= widest; level++) {
        find_bars(search->bars[level], search, level, sieve_sigmas(params));
    }
    for (int i = 0; i < search->n_tiles; i++) {
        /* A narrower box holds no more than a wider one with the same start, and its bar is no
         * higher. So go from wide to narrow, and stop once the fullest box is below the lowest
         * bar. */
        const float lowest_bar = search->bars[levels.first][i];
        float most = INFINITY;
        for (int level = widest; level >= levels.first && most > lowest_bar; level--) {
            const struct tile tile = {search->starts[i], 1, 1 << level};
            most = visit_tile(search, prefix, tile, entries + tile.start, search->bars[level][i],
                              params);
        }
    }
}

SEARCH_FN void gather_edges(uint32_t *restrict edges, const struct prefix_sums *prefix,
                            struct tile tile)
{
    const uint32_t *entries = prefix->entries;
    const int from = tile.start - COARSE_SPAN * tile.stride;
    if (from >= 0 && from + COARSE_EDGES * tile.stride <= prefix->end) {
#pragma GCC unroll COARSE_EDGES
        for (int i = 0; i < COARSE_EDGES; i++) {
            edges[i] = entries[from + i * tile.stride];
        }
        return;
    }
    for (int i = 0; i < COARSE_EDGES; i++) {
        edges[i] = entries[prefix_clamp(prefix, from + i * tile.stride)];
    }
}

SEARCH_FN void sieve_coarse(struct peak_search *search, const struct prefix_sums *prefix, int level,
                            const struct search_params *params)
{
    float *bars = search->bars[0];
    const int stride = level_stride(level);
    list_tiles(search, prefix, level, sieve_sigmas(params));
    find_floors(search, prefix, level);
    drop_thin_tiles(search, prefix, level, sieve_sigmas(params));
    for (int i = 0; i < search->n_tiles; i++) {
        gather_edges(search->edges[i], prefix, tile_at(level, search->starts[i]));
    }
    const int first = (prefix->first + stride - 1) / stride;
    const int end = prefix->end / stride - COARSE_SPAN + 1;
    for (int i = 0; i < search->n_tiles; i++) {
        const int thread = search->starts[i] / stride;
        search->emptiest[i] = emptiest(prefix, search->edges[i] + COARSE_SPAN, COARSE_SPAN,
                                       first - thread, end - thread);
    }
    cap_floors(search, level);
    find_bars(bars, search, level, sieve_sigmas(params));
    for (int i = 0; i < search->n_tiles; i++) {
        const struct tile tile = {search->starts[i], stride, COARSE_SPAN};
        visit_tile(search, prefix, tile, search->edges[i] + COARSE_SPAN, bars[i], params);
    }
}

SEARCH_FN uint32_t fit_candidates(struct peak_search *search, const struct prefix_sums *prefix,
                                  const struct search_params *params, struct peak *peaks)
{
    struct candidates *list = &search->candidates;
    struct peak found[MAX_CANDIDATES];
    const uint32_t distinct = distinct_candidates(list, params);
    const uint32_t contenders = contenders_among(list, distinct, params);
    for (uint32_t rest = contenders; rest != 0; rest &= rest - 1) {
        const int place = set_first(rest);
        found[place] = peak_of_candidate(prefix, list, distinct, place, params);
    }
    return rank_peaks(found, list, contenders, search->turn, params, peaks);
}

/* The search for totals past 32 bits. Such totals take a long time to acquire, so this does without
 * the sieve's short cuts. */
static uint32_t run_wide(struct peak_search *search, const struct search_params *params,
                         struct peak *peaks)
{
    const struct levels levels = sieve_levels(params);
    const struct prefix_sums prefix =
        noise_scaled(prefix_of_gate(entries_of(search), sizeof(uint64_t), params));
    for (int level = levels.first; level < levels.end; level++) {
        for (int index = 0; index < level_tiles(level, (int)params->n_bins); index++) {
            const struct tile tile = level_tile(level, index);
            const float bar = sieve_bar(sieve_plain_floor(&prefix, level, index),
                                        level_width(level), sieve_sigmas(params));
            struct bumps bumps;
            bumps_of_tile(&bumps, &prefix, tile);
            add_candidates(search, &prefix, tile, &bumps, bar, params);
        }
    }
    clear_tops_add(&search->candidates, &prefix);
    return fit_candidates(search, &prefix, params, peaks);
}

/* `params` is a copy, so that the compiler knows that no store changes it. No bin passes `most`. */
SEARCH_FN uint32_t run(struct peak_search *search, struct search_params params, uint32_t most,
                       struct peak *peaks)
{
    const struct levels levels = sieve_levels(&params);
    const struct prefix_sums prefix =
        noise_scaled(prefix_of_gate(entries_of(search), sizeof(uint32_t), &params));
    if (prefix_between(&prefix, prefix.first, prefix.end) <=
        sieve_bar(0, 1, sieve_sigmas(&params))) {
        return 0; /* Too few counts for any box to pass. */
    }
    if (levels.first < FINE_LEVELS) {
        sieve_fine(search, &prefix, levels, &params);
    }
    for (int level = max_int(levels.first, FINE_LEVELS); level < levels.end; level++) {
        sieve_coarse(search, &prefix, level, &params);
    }
    if (clear_tops_may_exist(scaled(&prefix, most))) {
        clear_tops_add(&search->candidates, &prefix);
    }
    return fit_candidates(search, &prefix, &params, peaks);
}

WITH_AVX2 static uint32_t run_avx2(struct peak_search *search, const struct search_params *params,
                                   uint32_t most, struct peak *peaks)
{
    return run(search, *params, most, peaks);
}

WITH_AVX512 static uint32_t run_avx512(struct peak_search *search,
                                       const struct search_params *params, uint32_t most,
                                       struct peak *peaks)
{
    return run(search, *params, most, peaks);
}

struct peak_search *peak_search_create(uint32_t n_bins)
{
    const size_t prefix_bytes = CACHE_LINE + search_cells(n_bins) * sizeof(uint64_t);
    struct peak_search *search = calloc_for_vectors(sizeof(struct peak_search) + prefix_bytes +
                                                    2 * sizeof(uint32_t) * n_bins);
    if (search) {
        search->turned = (uint32_t *)(search->memory + prefix_bytes);
    }
    return search;
}

void peak_search_destroy(struct peak_search *search)
{
    free(search);
}

/* Copies the gate, with its first `turn` bins moved to its end. */
static const uint32_t *turned(uint32_t *to, const uint32_t *from, size_t turn,
                              const struct search_params *params)
{
    const size_t first = params->first_bin, rest = params->last_bin + 1 - first - turn;
    memcpy(to + first, from + first + turn, rest * sizeof(*to));
    memcpy(to + first + rest, from + first, turn * sizeof(*to));
    return to;
}

bool peak_search_may_find(uint64_t total, const struct search_params *params)
{
    return peaks_may_exist(total, params);
}

uint32_t peak_search_run(struct peak_search *search, const struct search_params *params,
                         const uint32_t *counts, const uint32_t *added, struct peak *peaks)
{
    search->candidates.count = 0;
    search->turn = 0;
    if (params->periodic) {
        prefix_sums_wide(entries_of(search), params, counts, added);
        const struct prefix_sums prefix =
            prefix_of_gate(entries_of(search), sizeof(uint64_t), params);
        search->turn = seam_turn(&prefix);
        const size_t turn = (size_t)search->turn;
        counts = turned(search->turned, counts, turn, params);
        added = added ? turned(search->turned + params->n_bins, added, turn, params) : NULL;
    }
    uint32_t most;
    if (!prefix_sums_narrow(entries_of(search), params, counts, added, &most)) {
        prefix_sums_wide(entries_of(search), params, counts, added);
        return run_wide(search, params, peaks);
    }
    if (has_avx512()) {
        return run_avx512(search, params, most, peaks);
    }
    return has_avx2() ? run_avx2(search, params, most, peaks) : run(search, *params, most, peaks);
}
