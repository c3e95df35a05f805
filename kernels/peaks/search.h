/* search.h - what the peak search is asked and what it answers, on either back end. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "proto/limits.h"

#define SEARCH_DEFAULT_THRESHOLD 5.0

struct search_params {
    uint32_t n_bins;
    uint32_t first_bin, last_bin; /* The range gate, inclusive. */
    uint32_t max_peaks;           /* 1 to MAX_PEAKS. */
    float threshold;              /* The significance that a peak needs, in sigmas. */
    float sigma;                  /* The pulse's sigma in bins, or 0 for automatic. */
    bool periodic;                /* The gate's ends are joined. */
};

struct peak {
    float position;     /* In bins; bin i is centred on i. */
    float counts;       /* Net of the background. */
    float width;        /* Sigma, in bins. */
    float background;   /* Per bin. */
    float significance; /* In sigmas. */
};
