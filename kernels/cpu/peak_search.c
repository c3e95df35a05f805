/* The sieve, laid out for vector instructions, and the search's steps in their order. */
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
    MAX_TILES = SEARCH_MAX_BINS / LANES,
    MAX_COARSE_TILES = MAX_TILES / 4,
    COARSE_EDGES = LANES + 3 * COARSE_SPAN, /* Of a tile's windows and those beside them. */
};

struct searcher {
    struct candidates candidates;
    int turn;         /* From seam_turn(), or 0. */
    uint32_t *turned; /* Room for two histograms. */

    /* The tiles of the level in hand that may be hot, and what is known of each. */
    int n_tiles;
    int starts[MAX_TILES];
    uint32_t own_counts[MAX_TILES], left_counts[MAX_TILES], right_counts[MAX_TILES];
    float emptiest[MAX_TILES];
    float floors[MAX_TILES];
    float bars[FINE_LEVELS][MAX_TILES];
    uint32_t edges[MAX_COARSE_TILES][COARSE_EDGES]; /* The running sums there. */

    /* The running sums, of either width. The first tile's neighbours lie in the zeros before. */
    _Alignas(CACHE_LINE) char memory[];
};

static void *entries_of(struct searcher *searcher)
{
    return searcher->memory + CACHE_LINE;
}

SEARCH_FN float scaled(const struct sums *sums, uint32_t counts)
{
    return sums->scale * (float)counts;
}

SEARCH_FN struct tile tile_at(int level, int start)
{
    return (struct tile){start, level_stride(level), level_span(level)};
}

/* The counts in all of a tile's windows together, which none of them can pass. */
SEARCH_FN uint32_t tile_counts(const struct sums *sums, struct tile tile)
{
    const uint32_t *entries = sums->entries;
    const struct window last = tile_window(tile, LANES - 1);
    return entries[min_int(last.start + last.width, sums->end)] - entries[tile.start];
}

/* Leaves out the tiles with too few counts for the lowest of all bars: most, in a single frame. */
SEARCH_FN void list_tiles(struct searcher *searcher, const struct sums *sums, int level,
                          float sigmas)
{
    const uint32_t too_few = (uint32_t)sieve_bar(0, 1, sigmas);
    const int bins = LANES * level_stride(level);
    int n_listed = 0;
    for (int start = sums->first / bins * bins; start < sums->end; start += bins) {
        searcher->starts[n_listed] = start;
        n_listed += tile_counts(sums, tile_at(level, start)) > too_few;
    }
    searcher->n_tiles = n_listed;
}

SEARCH_FN struct stretch stretch_of(const struct sums *sums, uint32_t counts, struct edges edges)
{
    return (struct stretch){scaled(sums, counts), (float)(edges.to - edges.from), 0};
}

/* sieve_tile_floor() of each listed tile, with the counts gathered first so that it vectorises. */
SEARCH_FN void find_floors(struct searcher *searcher, const struct sums *sums, int level)
{
    const uint32_t *entries = sums->entries;
    const int n_tiles = searcher->n_tiles;
    for (int i = 0; i < n_tiles; i++) {
        const struct ground ground = sieve_ground(sums, tile_at(level, searcher->starts[i]));
        searcher->own_counts[i] = entries[ground.own.to] - entries[ground.own.from];
        searcher->left_counts[i] = entries[ground.left.to] - entries[ground.left.from];
        searcher->right_counts[i] = entries[ground.right.to] - entries[ground.right.from];
    }
    for (int i = 0; i < n_tiles; i++) {
        const struct ground ground = sieve_ground(sums, tile_at(level, searcher->starts[i]));
        searcher->floors[i] =
            sieve_floor(stretch_of(sums, searcher->own_counts[i], ground.own),
                        stretch_of(sums, searcher->left_counts[i], ground.left),
                        stretch_of(sums, searcher->right_counts[i], ground.right));
    }
}

SEARCH_FN void cap_floors(struct searcher *searcher, int level)
{
    for (int i = 0; i < searcher->n_tiles; i++) {
        searcher->floors[i] =
            sieve_capped_floor(searcher->floors[i], searcher->emptiest[i], level_width(level));
    }
}

/* Leaves out the tiles that have too few counts for their own bar, however low its cap. */
SEARCH_FN void drop_thin_tiles(struct searcher *searcher, const struct sums *sums, int level,
                               float sigmas)
{
    const int width = level_width(level), n_tiles = searcher->n_tiles;
    float *bars = searcher->bars[0];
    for (int i = 0; i < n_tiles; i++) {
        bars[i] = sieve_bar(sieve_capped_floor(searcher->floors[i], 0, width), width, sigmas);
    }
    int n_kept = 0;
    for (int i = 0; i < n_tiles; i++) {
        const struct tile tile = tile_at(level, searcher->starts[i]);
        searcher->starts[n_kept] = tile.start;
        searcher->floors[n_kept] = searcher->floors[i];
        n_kept += scaled(sums, tile_counts(sums, tile)) > bars[i];
    }
    searcher->n_tiles = n_kept;
}

SEARCH_FN void find_bars(float *restrict bars, const struct searcher *searcher, int level,
                         float sigmas)
{
    for (int i = 0; i < searcher->n_tiles; i++) {
        bars[i] = sieve_bar(searcher->floors[i], level_width(level), sigmas);
    }
}

/* In these, `at` has the running sums a stride apart, from a tile's start and to either side. */
SEARCH_FN float fullest(const struct sums *sums, const uint32_t *at, int span)
{
    uint32_t most = 0;
#pragma GCC unroll 4
    for (int i = 0; i < LANES; i++) {
        most = MAX(most, at[i + span] - at[i]);
    }
    return scaled(sums, most);
}

/* Of the windows from lane `first` up to lane `end`. */
SEARCH_FN float emptiest(const struct sums *sums, const uint32_t *at, int span, int first, int end)
{
    uint32_t least = UINT32_MAX;
    for (int i = 0; i < LANES; i++) {
        least = MIN(least, (at[i + span] - at[i]) | -(uint32_t)((i < first) | (i >= end)));
    }
    return scaled(sums, least);
}

/* bumps_of_tile(), which then needs no branch at the gate's ends. */
SEARCH_FN void find_bumps(struct bumps *bumps, const struct sums *sums, struct tile tile,
                          const uint32_t *at)
{
    const int span = tile.span;
    for (int i = 0; i < LANES; i++) {
        const struct window window = tile_window(tile, i);
        const float own = scaled(sums, at[i + span] - at[i]);
        bumps->own[i] = window_is_inside(sums, window) ? own : 0;
        bumps->beside[i] = bump_beside(sums, window, scaled(sums, at[i] - at[i - span]),
                                       scaled(sums, at[i + 2 * span] - at[i + span]));
    }
}

SEARCH_FN void add_candidates(struct searcher *searcher, const struct sums *sums, struct tile tile,
                              const struct bumps *bumps, float bar,
                              const struct search_params *params)
{
    uint32_t tops = bumps_tops(bumps, tile.span, bar, sieve_sigmas(params));
    for (; tops != 0; tops &= tops - 1) {
        const struct candidate candidate =
            window_as_candidate(sums, tile_window(tile, lanes_first(tops)), params);
        if (candidate.sigmas > 0) {
            candidates_add(&searcher->candidates, &candidate);
        }
    }
}

/* Returns the counts in the tile's fullest window. */
SEARCH_FN float visit_tile(struct searcher *searcher, const struct sums *sums, struct tile tile,
                           const uint32_t *at, float bar, const struct search_params *params)
{
    const float most = fullest(sums, at, tile.span);
    if (most > bar) {
        struct bumps bumps;
        find_bumps(&bumps, sums, tile, at);
        add_candidates(searcher, sums, tile, &bumps, bar, params);
    }
    return most;
}

SEARCH_FN void sieve_fine(struct searcher *searcher, const struct sums *sums, struct levels levels,
                          const struct search_params *params)
{
    const uint32_t *entries = sums->entries;
    const int widest = min_int(levels.end, FINE_LEVELS) - 1;
    list_tiles(searcher, sums, FINE_LEVELS - 1, sieve_sigmas(params));
    for (int i = 0; i < searcher->n_tiles; i++) {
        searcher->emptiest[i] =
            emptiest(sums, entries + searcher->starts[i], level_span(FINE_LEVELS - 1), 0, LANES);
    }
    find_floors(searcher, sums, FINE_LEVELS - 1);
    cap_floors(searcher, FINE_LEVELS - 1);
    for (int level = levels.first; level <= widest; level++) {
        find_bars(searcher->bars[level], searcher, level, sieve_sigmas(params));
    }
    for (int i = 0; i < searcher->n_tiles; i++) {
        /* No window holds more than a wider one that starts with it, or has a higher bar. */
        const float lowest_bar = searcher->bars[levels.first][i];
        float most = INFINITY;
        for (int level = widest; level >= levels.first && most > lowest_bar; level--) {
            const struct tile tile = {searcher->starts[i], 1, 1 << level};
            most = visit_tile(searcher, sums, tile, entries + tile.start, searcher->bars[level][i],
                              params);
        }
    }
}

SEARCH_FN void gather_edges(uint32_t *restrict edges, const struct sums *sums, struct tile tile)
{
    const uint32_t *entries = sums->entries;
    const int from = tile.start - COARSE_SPAN * tile.stride;
    if (from >= 0 && from + COARSE_EDGES * tile.stride <= sums->end) {
#pragma GCC unroll COARSE_EDGES
        for (int i = 0; i < COARSE_EDGES; i++) {
            edges[i] = entries[from + i * tile.stride];
        }
        return;
    }
    for (int i = 0; i < COARSE_EDGES; i++) {
        edges[i] = entries[sums_clamp(sums, from + i * tile.stride)];
    }
}

SEARCH_FN void sieve_coarse(struct searcher *searcher, const struct sums *sums, int level,
                            const struct search_params *params)
{
    float *bars = searcher->bars[0];
    const int stride = level_stride(level);
    list_tiles(searcher, sums, level, sieve_sigmas(params));
    find_floors(searcher, sums, level);
    drop_thin_tiles(searcher, sums, level, sieve_sigmas(params));
    for (int i = 0; i < searcher->n_tiles; i++) {
        gather_edges(searcher->edges[i], sums, tile_at(level, searcher->starts[i]));
    }
    const int first = (sums->first + stride - 1) / stride;
    const int end = sums->end / stride - COARSE_SPAN + 1;
    for (int i = 0; i < searcher->n_tiles; i++) {
        const int lane = searcher->starts[i] / stride;
        searcher->emptiest[i] =
            emptiest(sums, searcher->edges[i] + COARSE_SPAN, COARSE_SPAN, first - lane, end - lane);
    }
    cap_floors(searcher, level);
    find_bars(bars, searcher, level, sieve_sigmas(params));
    for (int i = 0; i < searcher->n_tiles; i++) {
        const struct tile tile = {searcher->starts[i], stride, COARSE_SPAN};
        visit_tile(searcher, sums, tile, searcher->edges[i] + COARSE_SPAN, bars[i], params);
    }
}

SEARCH_FN uint32_t fit_candidates(struct searcher *searcher, const struct sums *sums,
                                  const struct search_params *params, struct peak *peaks)
{
    struct candidates *list = &searcher->candidates;
    struct peak found[MAX_CANDIDATES];
    const uint32_t distinct = distinct_candidates(list, params);
    const uint32_t contenders = contenders_among(list, distinct, params);
    for (uint32_t rest = contenders; rest != 0; rest &= rest - 1) {
        const int place = lanes_first(rest);
        found[place] = peak_of_candidate(sums, list, distinct, place, params);
    }
    return rank_peaks(found, list, contenders, searcher->turn, params, peaks);
}

/* Totals past 32 bits take long to gather, so their search does without the sieve's short cuts. */
static uint32_t run_wide(struct searcher *searcher, const struct search_params *params,
                         struct peak *peaks)
{
    const struct levels levels = sieve_levels(params);
    const struct sums sums =
        noise_scaled(sums_of_gate(entries_of(searcher), sizeof(uint64_t), params));
    for (int level = levels.first; level < levels.end; level++) {
        for (int index = 0; index < level_tiles(level, (int)params->n_bins); index++) {
            const struct tile tile = level_tile(level, index);
            const float bar = sieve_bar(sieve_plain_floor(&sums, level, index), level_width(level),
                                        sieve_sigmas(params));
            struct bumps bumps;
            bumps_of_tile(&bumps, &sums, tile);
            add_candidates(searcher, &sums, tile, &bumps, bar, params);
        }
    }
    clear_tops_add(&searcher->candidates, &sums);
    return fit_candidates(searcher, &sums, params, peaks);
}

/* `params` is a copy, so that the compiler knows that no store changes it. No bin passes `most`. */
SEARCH_FN uint32_t run(struct searcher *searcher, struct search_params params, uint32_t most,
                       struct peak *peaks)
{
    const struct levels levels = sieve_levels(&params);
    const struct sums sums =
        noise_scaled(sums_of_gate(entries_of(searcher), sizeof(uint32_t), &params));
    if (sums_between(&sums, sums.first, sums.end) <= sieve_bar(0, 1, sieve_sigmas(&params))) {
        return 0; /* Too few counts for any window to pass. */
    }
    if (levels.first < FINE_LEVELS) {
        sieve_fine(searcher, &sums, levels, &params);
    }
    for (int level = max_int(levels.first, FINE_LEVELS); level < levels.end; level++) {
        sieve_coarse(searcher, &sums, level, &params);
    }
    if (clear_tops_may_exist(scaled(&sums, most))) {
        clear_tops_add(&searcher->candidates, &sums);
    }
    return fit_candidates(searcher, &sums, &params, peaks);
}

WITH_AVX2 static uint32_t run_avx2(struct searcher *searcher, const struct search_params *params,
                                   uint32_t most, struct peak *peaks)
{
    return run(searcher, *params, most, peaks);
}

WITH_AVX512 static uint32_t run_avx512(struct searcher *searcher,
                                       const struct search_params *params, uint32_t most,
                                       struct peak *peaks)
{
    return run(searcher, *params, most, peaks);
}

struct searcher *searcher_create(uint32_t n_bins)
{
    const size_t sums_bytes = CACHE_LINE + search_cells(n_bins) * sizeof(uint64_t);
    struct searcher *searcher =
        calloc_for_vectors(sizeof(struct searcher) + sums_bytes + 2 * sizeof(uint32_t) * n_bins);
    if (searcher) {
        searcher->turned = (uint32_t *)(searcher->memory + sums_bytes);
    }
    return searcher;
}

void searcher_destroy(struct searcher *searcher)
{
    free(searcher);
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

uint32_t searcher_run(struct searcher *searcher, const struct search_params *params,
                      const uint32_t *counts, const uint32_t *added, struct peak *peaks)
{
    searcher->candidates.count = 0;
    searcher->turn = 0;
    if (params->periodic) {
        running_sums_wide(entries_of(searcher), params, counts, added);
        const struct sums sums = sums_of_gate(entries_of(searcher), sizeof(uint64_t), params);
        searcher->turn = seam_turn(&sums);
        const size_t turn = (size_t)searcher->turn;
        counts = turned(searcher->turned, counts, turn, params);
        added = added ? turned(searcher->turned + params->n_bins, added, turn, params) : NULL;
    }
    uint32_t most;
    if (!running_sums_narrow(entries_of(searcher), params, counts, added, &most)) {
        running_sums_wide(entries_of(searcher), params, counts, added);
        return run_wide(searcher, params, peaks);
    }
    if (has_avx512()) {
        return run_avx512(searcher, params, most, peaks);
    }
    return has_avx2() ? run_avx2(searcher, params, most, peaks)
                      : run(searcher, *params, most, peaks);
}
