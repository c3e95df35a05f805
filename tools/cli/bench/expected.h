/* expected.h - what a sum of a load's frames must give. It draws the events again, for a sample of
 * the pixels, and works out their results bin by bin. */
#pragma once
#include "kernels/backend.h"
#include "proto/fields.h"
#include "tools/cli/loadgen/load.h"

enum {
    EXPECTED_PIXELS = 16,
};

struct expected {
    const struct analysis_settings *analysis;
    uint32_t pixels[EXPECTED_PIXELS];
    uint64_t *valid;    /* [sampled pixel][bin] */
    uint64_t all_valid; /* In the whole detector. */
};

/* For `n_frames` frames that end with number `last`, of a still scene. `analysis` is borrowed.
 * Returns 0 or -ENOMEM. */
int expected_open(struct expected *expected, const struct load *load,
                  const struct analysis_settings *analysis, uint64_t last, uint64_t n_frames,
                  struct error *error);
void expected_close(struct expected *expected);

/* Returns 0 if a topic's arrays are as expected, and else -EPROTO. Peaks are left to the caller. */
int expected_check(const struct expected *expected, enum result_kind kind,
                   const struct result_fields *fields, struct error *error);
