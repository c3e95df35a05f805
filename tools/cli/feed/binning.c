#include "tools/cli/feed/binning.h"

#include <stdlib.h>

#include "support/numbers.h"

/* Added to a time before it is scaled, so that rounding never puts one that lies exactly on a
 * border into the lower bin. It is 5 fs. */
#define NUDGE 0.02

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
    binning->edges[binning->n_edges] = UINT32_MAX; /* Ends each search. */
    for (uint32_t cell = 0, n = 0; cell < ARRAY_SIZE(binning->edges_before); cell++) {
        while (binning->edges[n] < cell << BINNING_CELL_BITS) {
            n++;
        }
        binning->edges_before[cell] = n;
    }
}

static uint32_t to_word(double bin, double n_bins)
{
    return (uint32_t)(bin < n_bins ? bin : BINNING_OUT_OF_RANGE);
}

/* For words that rise evenly with the hits' values. */
static void bin_evenly(const struct slice_hit *hits, size_t n_hits, double scale, double offset,
                       double n_bins, uint32_t *words)
{
    for (size_t i = 0; i < n_hits; i++) {
        words[i] = to_word(((int32_t)hits[i].value + offset) * scale, n_bins);
    }
}

static void bin_between_edges(const struct binning *binning, const struct slice_hit *hits,
                              size_t n_hits, double scale, uint32_t *restrict words)
{
    const double n_bins = binning->settings.n_bins, earlier = (double)binning->since_earlier_edge;
    for (size_t i = 0; i < n_hits; i++) {
        const uint32_t time = hits[i].value;
        uint32_t n_before = binning->edges_before[time >> BINNING_CELL_BITS];
        while (binning->edges[n_before] <= time) {
            n_before++;
        }
        const double flight = n_before ? time - binning->edges[n_before - 1] : time + earlier;
        words[i] = n_before || binning->has_earlier_edge ? to_word((flight + NUDGE) * scale, n_bins)
                                                         : BINNING_INVALID;
    }
}

void binning_bin(struct binning *binning, const struct slice_hit *hits, size_t n_hits,
                 uint32_t *pixels, uint32_t *words)
{
    const struct binning_settings *settings = &binning->settings;
    const double per_tick = TPX3_TICK_NS / settings->bin_ns;
    const double per_fine = per_tick / TPX3_FINE_PER_TICK;
    if (settings->measure == MEASURE_TOT) {
        bin_evenly(hits, n_hits, per_tick, NUDGE / TPX3_FINE_PER_TICK, settings->n_bins, words);
    } else if (binning->n_edges) {
        bin_between_edges(binning, hits, n_hits, per_fine, words);
    } else if (binning->has_earlier_edge) {
        bin_evenly(hits, n_hits, per_fine, (double)binning->since_earlier_edge + NUDGE,
                   settings->n_bins, words);
    } else {
        for (size_t i = 0; i < n_hits; i++) {
            words[i] = BINNING_INVALID;
        }
    }
    uint32_t n_invalid = 0, n_out_of_range = 0;
    for (size_t i = 0; i < n_hits; i++) {
        pixels[i] = hits[i].pixel;
        n_invalid += words[i] == BINNING_INVALID;
        n_out_of_range += words[i] == BINNING_OUT_OF_RANGE;
    }
    binning->tally.n_before_edge += n_invalid;
    binning->tally.n_out_of_range += n_out_of_range;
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
