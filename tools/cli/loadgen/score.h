/* score.h - compares published frames with the scene that was sent. Pure logic. */
#pragma once
#include "proto/decode.h"
#include "support/latency_histogram.h"
#include "tools/cli/loadgen/load.h"

enum {
    SCORE_MEMOS = 128,
};

/* A pixel is judged in a frame if it was sent and has no flag. */
struct tally {
    uint64_t events; /* In all totals, judged or not. */
    uint64_t pixels, wrong_totals;
    uint64_t returns, found; /* True ones; and those with a peak within one bin. */
    double squared_error;    /* Of those found, in bins. */
    uint64_t false_peaks;    /* Further than 3 sigma, and than one bin, from every true return. */
};

/* Starts zeroed, and serves one load. */
struct score {
    uint64_t frames, complete;
    struct tally tally;
    struct latency_histogram in_daemon; /* The frames' own latency_ns. */
    struct latency_histogram
        end_to_end; /* From the sending of a frame's first message until now. */

    /* By place in the scene's cycle. Results that come again unchanged get the same tally, since
     * to judge them anew flat out would take a core from the daemon under test. */
    struct memo {
        uint64_t digest;
        struct tally tally;
    } memos[SCORE_MEMOS];
};

/* The frame must have the scene's shape. If it sums several, its pixels are passed over. */
void score_add(struct score *score, const struct load *load, const struct result_fields *frame,
               uint64_t now_unix_ns);

void score_merge(struct score *sum, const struct score *more);
