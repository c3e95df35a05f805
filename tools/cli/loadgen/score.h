/* score.h - compares published frames with the scene that was sent. It is pure logic. */
#pragma once
#include "proto/decode.h"
#include "support/latency_histogram.h"
#include "tools/cli/loadgen/load.h"

enum {
    SCORE_CACHE_ENTRIES = 128,
};

/* How well the results match the scene. A pixel is judged in a frame only if it was sent and has no
 * flag. */
struct accuracy {
    uint64_t events;               /* The sum of all pixels' totals, judged or not. */
    uint64_t pixels, wrong_totals; /* Those judged, and those of them with a wrong total. */
    uint64_t returns, found;       /* The true returns, and those with a peak within one bin. */
    double squared_error;          /* Summed over the returns found, in bins squared. */
    uint64_t false_peaks;          /* Peaks over 3 sigma and over one bin from every return. */
};

/* The sum over the frames of one load. Zero it before use. */
struct score {
    uint64_t frames, complete;
    uint64_t lacking_several; /* Frames in which two or more modules lack data. */
    struct accuracy accuracy;
    struct latency_histogram in_daemon; /* The frames' own latency_ns. */
    /* From the sending of a frame's first message to the scoring of its result. */
    struct latency_histogram end_to_end;

    /* The latest accuracy for each place in the scene's cycle. It is reused when the same results
     * come again, because judging every frame flat out would take a core from the daemon. */
    struct cached_accuracy {
        uint64_t digest;
        struct accuracy accuracy;
    } cache[SCORE_CACHE_ENTRIES];
};

/* The frame must have the scene's shape. If it is a sum of frames, its pixels are not judged. */
void score_add(struct score *score, const struct load *load, const struct result_fields *frame,
               uint64_t now_unix_ns);

void score_merge(struct score *sum, const struct score *more);
