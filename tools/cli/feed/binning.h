/* binning.h - turns the hits of one short slice of time after another into event words: by their
 * time since the latest edge, or by their time over threshold. Times are in fine steps (tpx3.h). */
#pragma once
#include "tools/cli/feed/tpx3.h"

/* The 32-bit words of hits that have no bin. */
#define BINNING_INVALID (UINT32_C(1) << 31)
#define BINNING_OUT_OF_RANGE (BINNING_INVALID - 1)

enum {
    BINNING_MAX_SLICE = 1 << 22, /* 1.09 ms */
    BINNING_MAX_EDGES = 1 << 16, /* In a slice, which is far more than a TDC can send. */
    BINNING_MAX_HITS = 1024,     /* In one call. */
    BINNING_CELL_BITS = 12,
};

enum measure {
    MEASURE_TOF,
    MEASURE_TOT,
};

struct binning_settings {
    enum measure measure;
    uint32_t n_bins;
    double bin_ns;
};

/* `value` is the time since its slice began, or with MEASURE_TOT the ToT. */
struct slice_hit {
    uint32_t pixel, value;
};

struct binning_tally {
    uint64_t n_edges;       /* Copies from several chips count once. */
    uint64_t n_before_edge; /* Hits that no edge came before. */
    uint64_t n_out_of_range;
    uint64_t longest_period; /* From one edge to the next. */
};

/* Starts zeroed, but for the settings. */
struct binning {
    struct binning_settings settings;
    struct binning_tally tally;

    bool has_earlier_edge;
    uint64_t since_earlier_edge; /* From the last edge before this slice to the slice's start. */
    uint32_t n_edges, edges[BINNING_MAX_EDGES + 1];
    double origins[BINNING_MAX_EDGES + 1]; /* The last edge before the slice, and then its own. */
    uint32_t edges_before[BINNING_MAX_SLICE >> BINNING_CELL_BITS]; /* For each cell of the slice. */
};

/* For each slice: add its edges in any order, sort them, bin its hits, and pass its length. */
void binning_add_edge(struct binning *binning, uint32_t time);
void binning_sort_edges(struct binning *binning);
void binning_bin(struct binning *binning, const struct slice_hit *hits, size_t n_hits,
                 uint32_t *pixels, uint32_t *words);
void binning_pass(struct binning *binning, uint64_t time);

/* After the detector's clock has jumped, the time since the last edge is unknown. */
void binning_forget_edges(struct binning *binning);
