/* The running sums and the sieve, which touch every bin, laid out for vector instructions. */
#include "kernels/cpu/searcher.h"

#include <stdlib.h>

#include "kernels/search/noise.h"
#include "kernels/search/roster.h"
#include "support/numbers.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum {
    CACHE_LINE = 64,
    MAX_TILES = SEARCH_MAX_BINS / LANES,
};

struct task {
    const struct search_params *params;
    const uint32_t *counts, *added;
    struct peak *peaks;
};

struct searcher {
    uint32_t (*run)(struct searcher *searcher, const struct task *task);
    void *entries; /* The running sums, of either width. */
    struct seeds seeds;
    struct roster roster;

    /* Of the level in hand. */
    uint32_t at_tiles[MAX_TILES + 2 * TILE_REACH + 1]; /* The running sums at the tiles' edges. */
    uint32_t at_laps[2][MAX_TILES];                    /* Where each tile's sides end. */
    uint32_t at_windows[SEARCH_MAX_BINS / 4];          /* At the starts of coarse windows. */
    float floors[MAX_TILES];
    float bars[FINE_LEVELS][MAX_TILES];
};

/* Continues the running sum in *entries over the next n bins. Returns the OR of their counts. */
typedef uint32_t accumulate_fn(uint32_t *entries, const uint32_t *counts, int n);

static int n_entries(uint32_t n_bins)
{
    return roundup((int)n_bins, LANES) + SUMS_PADDING;
}

static uint32_t accumulate_plain(uint32_t *entries, const uint32_t *counts, int n)
{
    uint32_t bits = 0;
    uint32_t sum = entries[0];
    for (int i = 0; i < n; i++) {
        bits |= counts[i];
        sum += counts[i];
        entries[i + 1] = sum;
    }
    return bits;
}

/* Makes 32-bit running sums. False if the total does not fit them. */
SEARCH_FN bool sum_narrow(uint32_t *entries, const struct task *task, accumulate_fn *accumulate)
{
    const int first = (int)task->params->first_bin;
    const int end = (int)task->params->last_bin + 1;
    const uint32_t *counts = task->counts + first;
    uint32_t bits = 0;
    memset(entries, 0, (first + 1) * sizeof(*entries));
    if (task->added) {
        for (int i = first; i < end; i++) {
            bits |= task->counts[i] | task->added[i];
            entries[i + 1] = task->counts[i] + task->added[i];
        }
        counts = entries + first + 1;
    }
    bits |= accumulate(entries + first, counts, end - first);
    const uint32_t total = entries[end];
    for (int i = n_entries(task->params->n_bins) - 1; i > end; i--) {
        entries[i] = total;
    }
    if ((uint64_t)bits * (end - first) <= UINT32_MAX) {
        return true;
    }
    uint64_t true_total = 0;
    for (int i = first; i < end; i++) {
        true_total += (uint64_t)task->counts[i] + (task->added ? task->added[i] : 0);
    }
    return true_total == total;
}

static void sum_wide(uint64_t *entries, const struct task *task)
{
    const int n = n_entries(task->params->n_bins);
    uint64_t sum = 0;
    for (uint32_t i = 0; i < (uint32_t)n; i++) {
        entries[i] = sum;
        if (i >= task->params->first_bin && i <= task->params->last_bin) {
            sum += (uint64_t)task->counts[i] + (task->added ? task->added[i] : 0);
        }
    }
}

SEARCH_FN struct sums sums_of(const struct searcher *searcher, int entry_bytes,
                              const struct search_params *params)
{
    return noise_scaled((struct sums){searcher->entries, entry_bytes, (int)params->first_bin,
                                      (int)params->last_bin + 1, 1});
}

SEARCH_FN void visit_tile(struct searcher *searcher, const struct sums *sums, struct tile tile,
                          float bar, const struct search_params *params)
{
    uint32_t tops = seeds_tops(sums, tile, bar, sieve_sigmas(params));
    for (; tops != 0; tops &= tops - 1) {
        const struct seed seed = seeds_judge(sums, tile_window(tile, lanes_first(tops)), params);
        if (seed.score > 0) {
            seeds_put(&searcher->seeds, seeds_place(&searcher->seeds, &seed), seed);
        }
    }
}

SEARCH_FN struct stretch stretch_of(const struct sums *sums, uint32_t counts, int bins)
{
    return (struct stretch){sums->scale * (float)counts, (float)bins, 0};
}

/* sieve_tile_floor() of every tile, with the sums gathered first so that the loop vectorises. */
SEARCH_FN void find_floors(struct searcher *searcher, const struct sums *sums, int level,
                           int n_tiles)
{
    const uint32_t *entries = sums->entries;
    const int bins = LANES * level_stride(level);
    const int lap = TILE_LAP * level_stride(level);
    uint32_t *at = searcher->at_tiles + TILE_REACH;
    for (int tile = -TILE_REACH; tile <= n_tiles + TILE_REACH; tile++) {
        at[tile] = entries[sums_clamp(sums, tile * bins)];
    }
    for (int tile = 0; tile < n_tiles; tile++) {
        const int from = sums_clamp(sums, tile * bins);
        const int to = sums_clamp(sums, (tile + 1) * bins);
        searcher->at_laps[0][tile] = entries[min_int(from + lap, to)];
        searcher->at_laps[1][tile] = entries[max_int(to - lap, from)];
    }
    for (int tile = 0; tile < n_tiles; tile++) {
        const int before = tile - TILE_REACH;
        const int after = tile + 1 + TILE_REACH;
        const int from = sums_clamp(sums, tile * bins);
        const int to = sums_clamp(sums, (tile + 1) * bins);
        searcher->floors[tile] =
            sieve_floor(stretch_of(sums, at[tile + 1] - at[tile], to - from),
                        stretch_of(sums, searcher->at_laps[0][tile] - at[before],
                                   min_int(from + lap, to) - sums_clamp(sums, before * bins)),
                        stretch_of(sums, at[after] - searcher->at_laps[1][tile],
                                   sums_clamp(sums, after * bins) - max_int(to - lap, from)));
    }
}

SEARCH_FN void find_bars(float *restrict bars, const float *floors, int n_tiles, int level,
                         float sigmas)
{
    for (int tile = 0; tile < n_tiles; tile++) {
        bars[tile] = sieve_bar(floors[tile], level_width(level), sigmas);
    }
}

/* The counts in the fullest of a tile's windows, from running sums a stride apart. */
SEARCH_FN float fullest(const uint32_t *entries, int span)
{
    uint32_t most = 0;
#pragma GCC unroll 4
    for (int i = 0; i < LANES; i++) {
        most = MAX(most, entries[i + span] - entries[i]);
    }
    return (float)most;
}

SEARCH_FN void sieve_fine(struct searcher *searcher, const struct sums *sums, struct levels levels,
                          const struct search_params *params)
{
    const uint32_t *entries = sums->entries;
    const int n_tiles = level_tiles(0, (int)params->n_bins);
    const int end = min_int(levels.end, FINE_LEVELS);
    find_floors(searcher, sums, 0, n_tiles);
    for (int level = levels.first; level < end; level++) {
        find_bars(searcher->bars[level], searcher->floors, n_tiles, level, sieve_sigmas(params));
    }
    for (int tile = 0; tile < n_tiles; tile++) {
        /* No window holds more than a wider one that starts with it, or has a higher bar. */
        const float lowest_bar = searcher->bars[levels.first][tile];
        float most = INFINITY;
        for (int level = end - 1; level >= levels.first && most > lowest_bar; level--) {
            const float bar = searcher->bars[level][tile];
            most = sums->scale * fullest(entries + tile * LANES, 1 << level);
            if (most > bar) {
                visit_tile(searcher, sums, (struct tile){tile * LANES, 1, 1 << level}, bar, params);
            }
        }
    }
}

SEARCH_FN void sieve_coarse(struct searcher *searcher, const struct sums *sums, int level,
                            const struct search_params *params)
{
    const uint32_t *entries = sums->entries;
    uint32_t *restrict at = searcher->at_windows;
    const int n_tiles = level_tiles(level, (int)params->n_bins);
    const int stride = level_stride(level);
    const int n_inside = sums->end / stride + 1;
#pragma GCC unroll 8
    for (int i = 0; i < n_inside; i++) {
        at[i] = entries[i * stride];
    }
    for (int i = n_inside; i < n_tiles * LANES + COARSE_SPAN; i++) {
        at[i] = entries[sums->end];
    }
    find_floors(searcher, sums, level, n_tiles);
    find_bars(searcher->bars[0], searcher->floors, n_tiles, level, sieve_sigmas(params));
    for (int tile = 0; tile < n_tiles; tile++) {
        if (sums->scale * fullest(at + tile * LANES, COARSE_SPAN) > searcher->bars[0][tile]) {
            visit_tile(searcher, sums, level_tile(level, tile), searcher->bars[0][tile], params);
        }
    }
}

SEARCH_FN uint32_t fit_seeds(struct searcher *searcher, const struct sums *sums,
                             const struct task *task)
{
    struct roster *roster = &searcher->roster;
    roster->count = 0;
    for (uint32_t rest = seeds_distinct(&searcher->seeds, task->params); rest != 0;
         rest &= rest - 1) {
        roster->at[roster->count++] =
            verdict_on_seed(sums, searcher->seeds.at[lanes_first(rest)], task->params);
    }
    return roster_select(roster, task->params, task->peaks);
}

/* Totals past 32 bits take long to gather, so their search does without the sieve's short cuts. */
static uint32_t run_wide(struct searcher *searcher, const struct task *task)
{
    const struct search_params *params = task->params;
    const struct levels levels = sieve_levels(params);
    sum_wide(searcher->entries, task);
    const struct sums sums = sums_of(searcher, sizeof(uint64_t), params);
    for (int level = levels.first; level < levels.end; level++) {
        for (int tile = 0; tile < level_tiles(level, (int)params->n_bins); tile++) {
            const float floor = sieve_tile_floor(&sums, level_tile(level, tile));
            visit_tile(searcher, &sums, level_tile(level, tile),
                       sieve_bar(floor, level_width(level), sieve_sigmas(params)), params);
        }
    }
    return fit_seeds(searcher, &sums, task);
}

SEARCH_FN uint32_t run(struct searcher *searcher, const struct task *task,
                       accumulate_fn *accumulate)
{
    const struct search_params *params = task->params;
    const struct levels levels = sieve_levels(params);
    searcher->seeds.count = 0;
    if (!sum_narrow(searcher->entries, task, accumulate)) {
        return run_wide(searcher, task);
    }
    const struct sums sums = sums_of(searcher, sizeof(uint32_t), params);
    if (sums_between(&sums, sums.first, sums.end) <= sieve_bar(0, 1, sieve_sigmas(params))) {
        return 0; /* Too few counts for any window to pass. */
    }
    if (levels.first < FINE_LEVELS) {
        sieve_fine(searcher, &sums, levels, params);
    }
    for (int level = max_int(levels.first, FINE_LEVELS); level < levels.end; level++) {
        sieve_coarse(searcher, &sums, level, params);
    }
    return fit_seeds(searcher, &sums, task);
}

static uint32_t run_plain(struct searcher *searcher, const struct task *task)
{
    return run(searcher, task, accumulate_plain);
}

#ifdef __x86_64__
#define AVX2 __attribute__((target("avx2,bmi,bmi2")))

/* Sums within pairs, then within halves, then across the vector. */
AVX2 static uint32_t accumulate_avx2(uint32_t *entries, const uint32_t *counts, int n)
{
    const int second = 0x07060504; /* The bytes of a half's second count. */
    const __m256i to_upper_pair = _mm256_setr_epi32(-1, -1, second, second, -1, -1, second, second);
    __m256i bits = _mm256_setzero_si256();
    __m256i carry = _mm256_set1_epi32((int)entries[0]);
    int i = 0;
#pragma GCC unroll 4
    for (; i + 8 <= n; i += 8) {
        __m256i sums = _mm256_loadu_si256((const __m256i *)(counts + i));
        bits = _mm256_or_si256(bits, sums);
        sums = _mm256_add_epi32(sums, _mm256_slli_epi64(sums, 32));
        sums = _mm256_add_epi32(sums, _mm256_shuffle_epi8(sums, to_upper_pair));
        const __m256i halves = _mm256_shuffle_epi32(sums, 0xff);
        const __m256i swapped = _mm256_permute2x128_si256(halves, halves, 1);
        sums = _mm256_add_epi32(sums, _mm256_blend_epi32(_mm256_setzero_si256(), swapped, 0xf0));
        _mm256_storeu_si256((__m256i *)(entries + i + 1), _mm256_add_epi32(sums, carry));
        carry = _mm256_add_epi32(carry, _mm256_add_epi32(halves, swapped));
    }
    uint32_t lanes[8];
    _mm256_storeu_si256((__m256i *)lanes, bits);
    uint32_t all = accumulate_plain(entries + i, counts + i, n - i);
    for (int lane = 0; lane < 8; lane++) {
        all |= lanes[lane];
    }
    return all;
}

AVX2 static uint32_t run_avx2(struct searcher *searcher, const struct task *task)
{
    return run(searcher, task, accumulate_avx2);
}
#endif

struct searcher *searcher_create(uint32_t n_bins)
{
    struct searcher *searcher = calloc(1, sizeof(*searcher));
    if (!searcher) {
        return NULL;
    }
    searcher->entries = aligned_alloc(CACHE_LINE, n_entries(n_bins) * sizeof(uint64_t));
    if (!searcher->entries) {
        searcher_destroy(searcher);
        return NULL;
    }
    searcher->run = run_plain;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2")) {
        searcher->run = run_avx2;
    }
#endif
    return searcher;
}

void searcher_destroy(struct searcher *searcher)
{
    if (searcher) {
        free(searcher->entries);
        free(searcher);
    }
}

uint32_t searcher_run(struct searcher *searcher, const struct search_params *params,
                      const uint32_t *counts, const uint32_t *added, struct peak *peaks)
{
    const struct task task = {params, counts, added, peaks};
    return searcher->run(searcher, &task);
}
