/* summary.h - tells the user what a stream held and what became of it. */
#pragma once
#include "proto/counters.h"
#include "tools/cli/feed/pipeline.h"

/* As --edge takes them, in the order of enum tpx3_edge. It ends with NULL. */
extern const char *const SUMMARY_EDGE_NAMES[];

struct summary {
    const char *source;
    struct tpx3_settings tpx3;
    struct binning_settings binning;
    struct pipeline_tally tally;
    uint64_t n_frames, span_ns;
};

/* Totals go to stdout and advice to the log. Each returns false if hits were lost. */
bool summary_of_stream(const struct summary *summary);
bool summary_of_daemon(const struct summary *summary, const struct counters *rise);
