#include "kernels/cpu/searcher.h"

#include <stdlib.h>

#include "kernels/search/roster.h"
#include "support/numbers.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum {
    CACHE_LINE = 64,
};

struct job {
    const struct search_params *params;
    const uint32_t *counts, *added;
    struct peak *peaks;
};

struct searcher {
    uint32_t (*run)(struct searcher *searcher, const struct job *job);
    void *entries; /* The running sums, of either width. */
    struct roster roster;
};

/* Continues the running sum in *entries over the next n bins, and returns the OR of their counts.
 */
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
SEARCH_FN bool sum_narrow(uint32_t *entries, const struct job *job, accumulate_fn *accumulate)
{
    const int first = (int)job->params->first_bin;
    const int end = (int)job->params->last_bin + 1;
    const uint32_t *counts = job->counts + first;
    uint32_t bits = 0;
    memset(entries, 0, (first + 1) * sizeof(*entries));
    if (job->added) {
        for (int i = first; i < end; i++) {
            bits |= job->counts[i] | job->added[i];
            entries[i + 1] = job->counts[i] + job->added[i];
        }
        counts = entries + first + 1;
    }
    bits |= accumulate(entries + first, counts, end - first);
    const uint32_t total = entries[end];
    for (int i = n_entries(job->params->n_bins) - 1; i > end; i--) {
        entries[i] = total;
    }
    if ((uint64_t)bits * (end - first) <= UINT32_MAX) {
        return true;
    }
    uint64_t true_total = 0;
    for (int i = first; i < end; i++) {
        true_total += (uint64_t)job->counts[i] + (job->added ? job->added[i] : 0);
    }
    return true_total == total;
}

static void sum_wide(uint64_t *entries, const struct job *job)
{
    const int n = n_entries(job->params->n_bins);
    uint64_t sum = 0;
    for (uint32_t i = 0; i < (uint32_t)n; i++) {
        entries[i] = sum;
        if (i >= job->params->first_bin && i <= job->params->last_bin) {
            sum += (uint64_t)job->counts[i] + (job->added ? job->added[i] : 0);
        }
    }
}

/* The counts in a tile's fullest window. */
SEARCH_FN float fullest(const struct sums *sums, int level, int tile)
{
    const int width = level_width(level);
    if (sums->wide) {
        float most = 0;
        for (int i = 0; i < LANES; i++) {
            most = max_float(most, scan_counts(sums, scan_window(level, tile, i).start, width));
        }
        return most;
    }
    const uint32_t *entries = sums->entries;
    uint32_t most = 0;
    if (level < FINE_LEVELS) {
        entries += tile * LANES;
        for (int i = 0; i < LANES; i++) {
            most = MAX(most, entries[i + width] - entries[i]);
        }
    } else {
        for (int i = 0; i < LANES; i++) {
            const int start = min_int(scan_window(level, tile, i).start, sums->end);
            most = MAX(most, entries[min_int(start + width, sums->end)] - entries[start]);
        }
    }
    return (float)most;
}

SEARCH_FN void mark_hot_tiles(struct roster *roster, const struct sums *sums,
                              const struct search_params *params)
{
    const struct levels levels = scan_levels(params);
    for (int level = levels.first; level < levels.end; level++) {
        uint32_t *hot = roster->hot + roster_first_word(level);
        memset(hot, 0, roster_words(level, (int)params->n_bins) * sizeof(*hot));
        for (int tile = 0; tile < level_tiles(level, (int)params->n_bins); tile++) {
            const float floor = scan_floor(sums, level, tile);
            const float bar = scan_bar(floor, level_width(level), params->threshold);
            hot[tile / 32] |= (uint32_t)(fullest(sums, level, tile) > bar) << tile % 32;
        }
    }
}

SEARCH_FN uint32_t search(struct searcher *searcher, const struct job *job, bool wide)
{
    const struct search_params *params = job->params;
    const struct sums sums = {searcher->entries, wide, (int)params->first_bin,
                              (int)params->last_bin + 1};
    struct roster *roster = &searcher->roster;
    struct cursor cursor = roster_start(params);
    mark_hot_tiles(roster, &sums, params);
    while (roster_collect(roster, &cursor, &sums, params) > 0) {
        for (int i = 0; i < cursor.n_seeds; i++) {
            roster->fitted[i] = verdict_on_seed(&sums, roster->seeds[i], params);
        }
        roster_admit(roster, &cursor, params);
    }
    const uint32_t n_peaks = MIN((uint32_t)cursor.n_peaks, params->max_peaks);
    memcpy(job->peaks, roster->peaks, n_peaks * sizeof(*job->peaks));
    return n_peaks;
}

static uint32_t run_wide(struct searcher *searcher, const struct job *job)
{
    sum_wide(searcher->entries, job);
    return search(searcher, job, true);
}

SEARCH_FN uint32_t run(struct searcher *searcher, const struct job *job, accumulate_fn *accumulate)
{
    return sum_narrow(searcher->entries, job, accumulate) ? search(searcher, job, false)
                                                          : run_wide(searcher, job);
}

static uint32_t run_plain(struct searcher *searcher, const struct job *job)
{
    return run(searcher, job, accumulate_plain);
}

#ifdef __x86_64__
__attribute__((target("avx2,bmi,bmi2"))) static uint32_t run_avx2(struct searcher *searcher,
                                                                  const struct job *job)
{
    return run(searcher, job, accumulate_plain);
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
    const struct job job = {params, counts, added, peaks};
    return searcher->run(searcher, &job);
}
