/* The sieve, laid out for vector instructions, and the search's steps in their order. */
#include "kernels/cpu/searcher.h"

#include <stdlib.h>

#include "kernels/cpu/running_sums.h"
#include "kernels/cpu/vectors.h"
#include "kernels/search/noise.h"
#include "kernels/search/roster.h"
#include "support/numbers.h"

enum {
    MAX_TILES = SEARCH_MAX_BINS / LANES,
    MAX_COARSE_TILES = MAX_TILES / 4,
    COARSE_EDGES = LANES + 3 * COARSE_SPAN, /* Of a tile's windows and those beside them. */
};

struct searcher {
    struct seeds seeds;
    struct roster roster;

    /* The tiles of the level in hand that may be hot, and what is known of each. */
    int n_tiles;
    int starts[MAX_TILES];
    uint32_t own_counts[MAX_TILES], left_counts[MAX_TILES], right_counts[MAX_TILES];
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

SEARCH_FN struct sums sums_of(struct searcher *searcher, int entry_bytes,
                              const struct search_params *params)
{
    return noise_scaled((struct sums){entries_of(searcher), entry_bytes, (int)params->first_bin,
                                      (int)params->last_bin + 1, 1});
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

SEARCH_FN void add_seeds(struct searcher *searcher, const struct sums *sums, struct tile tile,
                         const struct bumps *bumps, float bar, const struct search_params *params)
{
    uint32_t tops = seeds_tops(bumps, tile.span, bar, sieve_sigmas(params));
    for (; tops != 0; tops &= tops - 1) {
        const struct seed seed = seeds_judge(sums, tile_window(tile, lanes_first(tops)), params);
        if (seed.score > 0) {
            seeds_put(&searcher->seeds, seeds_place(&searcher->seeds, &seed), seed);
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
        add_seeds(searcher, sums, tile, &bumps, bar, params);
    }
    return most;
}

SEARCH_FN void sieve_fine(struct searcher *searcher, const struct sums *sums, struct levels levels,
                          const struct search_params *params)
{
    const uint32_t *entries = sums->entries;
    const int widest = min_int(levels.end, FINE_LEVELS) - 1;
    list_tiles(searcher, sums, FINE_LEVELS - 1, sieve_sigmas(params));
    find_floors(searcher, sums, 0);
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
    list_tiles(searcher, sums, level, sieve_sigmas(params));
    find_floors(searcher, sums, level);
    find_bars(bars, searcher, level, sieve_sigmas(params));
    int n_kept = 0;
    for (int i = 0; i < searcher->n_tiles; i++) {
        searcher->starts[n_kept] = searcher->starts[i];
        bars[n_kept] = bars[i];
        n_kept += scaled(sums, tile_counts(sums, tile_at(level, searcher->starts[i]))) > bars[i];
    }
    for (int i = 0; i < n_kept; i++) {
        gather_edges(searcher->edges[i], sums, tile_at(level, searcher->starts[i]));
    }
    for (int i = 0; i < n_kept; i++) {
        const struct tile tile = {searcher->starts[i], level_stride(level), COARSE_SPAN};
        visit_tile(searcher, sums, tile, searcher->edges[i] + COARSE_SPAN, bars[i], params);
    }
}

SEARCH_FN uint32_t fit_seeds(struct searcher *searcher, const struct sums *sums,
                             const struct search_params *params, struct peak *peaks)
{
    struct roster *roster = &searcher->roster;
    roster->count = 0;
    for (uint32_t rest = seeds_distinct(&searcher->seeds, params); rest != 0; rest &= rest - 1) {
        roster->at[roster->count++] =
            verdict_on_seed(sums, searcher->seeds.at[lanes_first(rest)], params);
    }
    return roster_select(roster, params, peaks);
}

/* Totals past 32 bits take long to gather, so their search does without the sieve's short cuts. */
static uint32_t run_wide(struct searcher *searcher, const struct search_params *params,
                         struct peak *peaks)
{
    const struct levels levels = sieve_levels(params);
    const struct sums sums = sums_of(searcher, sizeof(uint64_t), params);
    for (int level = levels.first; level < levels.end; level++) {
        for (int index = 0; index < level_tiles(level, (int)params->n_bins); index++) {
            const struct tile tile = level_tile(level, index);
            const float bar =
                sieve_bar(sieve_tile_floor(&sums, tile), level_width(level), sieve_sigmas(params));
            struct bumps bumps;
            bumps_of_tile(&bumps, &sums, tile);
            add_seeds(searcher, &sums, tile, &bumps, bar, params);
        }
    }
    return fit_seeds(searcher, &sums, params, peaks);
}

/* `params` is a copy, so that the compiler knows that no store changes it. */
SEARCH_FN uint32_t run(struct searcher *searcher, struct search_params params, struct peak *peaks)
{
    const struct levels levels = sieve_levels(&params);
    const struct sums sums = sums_of(searcher, sizeof(uint32_t), &params);
    if (sums_between(&sums, sums.first, sums.end) <= sieve_bar(0, 1, sieve_sigmas(&params))) {
        return 0; /* Too few counts for any window to pass. */
    }
    if (levels.first < FINE_LEVELS) {
        sieve_fine(searcher, &sums, levels, &params);
    }
    for (int level = max_int(levels.first, FINE_LEVELS); level < levels.end; level++) {
        sieve_coarse(searcher, &sums, level, &params);
    }
    return fit_seeds(searcher, &sums, &params, peaks);
}

WITH_AVX2 static uint32_t run_avx2(struct searcher *searcher, const struct search_params *params,
                                   struct peak *peaks)
{
    return run(searcher, *params, peaks);
}

WITH_AVX512 static uint32_t run_avx512(struct searcher *searcher,
                                       const struct search_params *params, struct peak *peaks)
{
    return run(searcher, *params, peaks);
}

struct searcher *searcher_create(uint32_t n_bins)
{
    return calloc_for_vectors(sizeof(struct searcher) + CACHE_LINE +
                              search_cells(n_bins) * sizeof(uint64_t));
}

void searcher_destroy(struct searcher *searcher)
{
    free(searcher);
}

uint32_t searcher_run(struct searcher *searcher, const struct search_params *params,
                      const uint32_t *counts, const uint32_t *added, struct peak *peaks)
{
    searcher->seeds.count = 0;
    if (!running_sums_narrow(entries_of(searcher), params, counts, added)) {
        running_sums_wide(entries_of(searcher), params, counts, added);
        return run_wide(searcher, params, peaks);
    }
    if (has_avx512()) {
        return run_avx512(searcher, params, peaks);
    }
    return has_avx2() ? run_avx2(searcher, params, peaks) : run(searcher, *params, peaks);
}
