#include "tools/cli/feed/binning.h"

#include <stdlib.h>

#include "support/numbers.h"
#include "tools/cli/feed/bulk.h"

/* Taken off an edge's time, so that rounding never puts a hit that lies exactly on a
 * border into the lower bin. It is 5 fs. */
#define NUDGE 0.02

enum {
    FEW_EDGES = 4, /* In a slice. Up to here it is faster to try each than to search. */
};

void binning_add_edge(struct binning *binning, uint32_t time)
{
    if (binning->n_edges < BINNING_MAX_EDGES) {
        binning->edges[binning->n_edges++] = time;
    }
}

static int compare_times(const void *left, const void *right)
{
    const uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

static void drop_copies(struct binning *binning)
{
    uint32_t *edges = binning->edges, n_kept = 1;
    uint64_t longest = binning->has_earlier_edge ? binning->since_earlier_edge + edges[0] : 0;
    for (uint32_t i = 1; i < binning->n_edges; i++) {
        if (edges[i] != edges[n_kept - 1]) {
            longest = MAX(longest, edges[i] - edges[n_kept - 1]);
            edges[n_kept++] = edges[i];
        }
    }
    binning->n_edges = n_kept;
    binning->tally.n_edges += n_kept;
    binning->tally.longest_period = MAX(binning->tally.longest_period, longest);
}

void binning_sort_edges(struct binning *binning)
{
    if (!binning->n_edges) {
        return;
    }
    qsort(binning->edges, binning->n_edges, sizeof(*binning->edges), compare_times);
    drop_copies(binning);
    for (uint32_t i = 0; i < binning->n_edges; i++) {
        binning->origins[i + 1] = binning->edges[i] - NUDGE;
    }
    binning->edges[binning->n_edges] = UINT32_MAX; /* Ends each search. */
    for (uint32_t cell = 0, n = 0; cell < ARRAY_SIZE(binning->edges_before); cell++) {
        while (binning->edges[n] < cell << BINNING_CELL_BITS) {
            n++;
        }
        binning->edges_before[cell] = n;
    }
}

/* Gives each hit its bin as a real number, which is below 0 if no edge came before. */
BULK_LOOP void find_flights(const struct binning *binning, const struct slice_hit *hits,
                            size_t n_hits, double scale, double *restrict bins)
{
    for (size_t i = 0; i < n_hits; i++) {
        const uint32_t time = hits[i].value;
        size_t n_before = binning->edges_before[time >> BINNING_CELL_BITS];
        while (binning->edges[n_before] <= time) {
            n_before++;
        }
        bins[i] = ((int32_t)time - binning->origins[n_before]) * scale;
    }
}

/* The same for a slice with few edges. */
BULK_LOOP void try_edges(const struct binning *binning, const struct slice_hit *hits, size_t n_hits,
                         double scale, double *restrict bins)
{
    int32_t edges[FEW_EDGES];
    for (uint32_t n = 0; n < FEW_EDGES; n++) {
        edges[n] = n < binning->n_edges ? (int32_t)binning->edges[n] : INT32_MAX;
    }
    for (size_t i = 0; i < n_hits; i++) {
        int32_t latest = -1;
        for (uint32_t n = 0; n < FEW_EDGES; n++) {
            latest = edges[n] <= (int32_t)hits[i].value ? edges[n] : latest;
        }
        bins[i] = latest - NUDGE;
    }
    const double earlier = binning->origins[0];
    for (size_t i = 0; i < n_hits; i++) {
        bins[i] = ((int32_t)hits[i].value - (bins[i] < -1 ? earlier : bins[i])) * scale;
    }
}

/* The same where all hits count from one origin. */
BULK_LOOP void scale_values(const struct slice_hit *hits, size_t n_hits, double origin,
                            double scale, double *restrict bins)
{
    for (size_t i = 0; i < n_hits; i++) {
        bins[i] = ((int32_t)hits[i].value - origin) * scale;
    }
}

/* In two loops, so that each is compiled without branches: the hits' order is random. */
BULK_LOOP void to_words(struct binning *binning, double *bins, size_t n_hits, uint32_t *words)
{
    const int32_t n_bins = (int32_t)binning->settings.n_bins;
    for (size_t i = 0; i < n_hits; i++) {
        bins[i] = MIN(bins[i], n_bins);
    }
    uint32_t n_invalid = 0, n_out_of_range = 0;
    for (size_t i = 0; i < n_hits; i++) {
        const int32_t bin = (int32_t)bins[i];
        words[i] = bin < 0 ? BINNING_INVALID : bin == n_bins ? BINNING_OUT_OF_RANGE : (uint32_t)bin;
        n_invalid += bin < 0;
        n_out_of_range += bin == n_bins;
    }
    binning->tally.n_before_edge += n_invalid;
    binning->tally.n_out_of_range += n_out_of_range;
}

BULK_LOOP void bin_hits(struct binning *binning, const struct slice_hit *hits, size_t n_hits,
                        uint32_t *pixels, uint32_t *words)
{
    const struct binning_settings *settings = &binning->settings;
    const double per_tick = TPX3_TICK_NS / settings->bin_ns;
    const double per_fine = per_tick / TPX3_FINE_PER_TICK;
    double bins[BINNING_MAX_HITS];
    /* Without an earlier edge, any origin will do that puts the whole slice below bin -1. */
    binning->origins[0] = binning->has_earlier_edge ? -(double)binning->since_earlier_edge - NUDGE
                                                    : BINNING_MAX_SLICE + 2 / per_fine;
    if (settings->measure == MEASURE_TOT) {
        scale_values(hits, n_hits, -NUDGE / TPX3_FINE_PER_TICK, per_tick, bins);
    } else if (binning->n_edges > FEW_EDGES) {
        find_flights(binning, hits, n_hits, per_fine, bins);
    } else if (binning->n_edges) {
        try_edges(binning, hits, n_hits, per_fine, bins);
    } else {
        scale_values(hits, n_hits, binning->origins[0], per_fine, bins);
    }
    to_words(binning, bins, n_hits, words);
    for (size_t i = 0; i < n_hits; i++) {
        pixels[i] = hits[i].pixel;
    }
}

WITH_AVX2 static void bin_hits_with_avx2(struct binning *binning, const struct slice_hit *hits,
                                         size_t n_hits, uint32_t *pixels, uint32_t *words)
{
    bin_hits(binning, hits, n_hits, pixels, words);
}

void binning_bin(struct binning *binning, const struct slice_hit *hits, size_t n_hits,
                 uint32_t *pixels, uint32_t *words)
{
    if (has_avx2()) {
        bin_hits_with_avx2(binning, hits, n_hits, pixels, words);
    } else {
        bin_hits(binning, hits, n_hits, pixels, words);
    }
}

void binning_pass(struct binning *binning, uint64_t time)
{
    if (binning->n_edges) {
        binning->has_earlier_edge = true;
        binning->since_earlier_edge = time - binning->edges[binning->n_edges - 1];
        binning->n_edges = 0;
    } else {
        binning->since_earlier_edge += time;
    }
}

void binning_forget_edges(struct binning *binning)
{
    binning->has_earlier_edge = false;
}
