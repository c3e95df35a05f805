/* maps.h - each pixel's counts in windows, their mean and spread, and its phasor.
 *
 * All of them come from tallies: sums over a pixel's valid events of a weight that depends on the
 * bin. So a frame costs what its events cost, and an event that leaves a sliding window is simply
 * subtracted. The weights are integers, so the order of the events changes no bit. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "kernels/calibration.h"
#include "proto/limits.h"

/* What a job can make for every pixel, as a set. */
enum product {
    PRODUCT_COUNTS = 1,
    PRODUCT_MEAN = 2,
    PRODUCT_PHASOR = 4,
    PRODUCT_PEAKS = 8,
    PRODUCT_POINTS = 16,

    PRODUCTS_WINDOWED = PRODUCT_COUNTS | PRODUCT_MEAN,
    PRODUCTS_MAPPED = PRODUCTS_WINDOWED | PRODUCT_PHASOR,
    PRODUCTS_SEARCHED = PRODUCT_PEAKS | PRODUCT_POINTS,
};

/* Ends included. In 32 bits, as published values are, so that an end typed as 6.6 includes the bin
 * at 66 x 0.1. */
struct map_window {
    float low, high;
};

struct map_params {
    uint32_t n_windows;
    struct map_window windows[MAX_WINDOWS];
    bool by_value; /* The windows are in the calibrated unit, not in bins. */
    double period;
    uint32_t harmonic;
    double phase, modulation;
};

enum {
    /* The weight of a cosine of 1. It rounds g and s by 1.2e-7 at most, and leaves room in 64 bits
     * for 2e12 events in a pixel. */
    PHASOR_UNIT = 1 << 22,
    SQUARE_SPLIT = 16, /* A bin's square is tallied in two halves, so that neither overflows. */
};

/* A bin's weights in the phasor. */
struct phasor_weight {
    int32_t cosine, sine;
} __attribute__((aligned(8)));

enum moment {
    MOMENT_COUNTS,
    MOMENT_BINS,
    MOMENT_SQUARES_LOW,
    MOMENT_SQUARES_HIGH,
    N_MOMENTS,
};

/* The tallies of all pixels and how to add to them, in the memory of the back end. */
struct tallies {
    struct map_params params;
    struct calibration calibration;
    const struct phasor_weight *weights; /* For each bin. */
    double turn_real, turn_imaginary;    /* modulation x exp(i phase) / PHASOR_UNIT */
    uint32_t n_pixels;
    uint64_t *sums; /* [cosines, sines, then each moment of each window][pixel] */
};

PORTABLE uint64_t *tally_of_phasor(const struct tallies *tallies, bool of_sine, uint32_t pixel)
{
    return tallies->sums + (size_t)of_sine * tallies->n_pixels + pixel;
}

PORTABLE uint64_t *tally_of_window(const struct tallies *tallies, uint32_t moment, uint32_t window,
                                   uint32_t pixel)
{
    const size_t row = 2 + moment * tallies->params.n_windows + window;
    return tallies->sums + row * tallies->n_pixels + pixel;
}

/* The moments that a set of products needs. */
PORTABLE uint32_t moments_for(unsigned products)
{
    return products & PRODUCT_MEAN ? N_MOMENTS : products & PRODUCT_COUNTS ? 1 : 0;
}

/* How many rows of `sums`, from the first on, hold all that those products need. */
PORTABLE uint32_t tally_rows(uint32_t n_windows, unsigned products)
{
    return 2 + moments_for(products) * n_windows;
}

PORTABLE uint32_t moment_weight(uint32_t moment, uint32_t bin)
{
    switch (moment) {
    case MOMENT_COUNTS:
        return 1;
    case MOMENT_BINS:
        return bin;
    case MOMENT_SQUARES_LOW:
        return bin * bin % (1U << SQUARE_SPLIT);
    default:
        return bin * bin >> SQUARE_SPLIT;
    }
}

/* A bin's centre in the windows' unit. */
PORTABLE float map_centre(const struct tallies *tallies, uint32_t pixel, uint32_t bin)
{
    return tallies->params.by_value ? calibration_value(&tallies->calibration, pixel, (float)bin)
                                    : (float)bin;
}

PORTABLE bool map_window_holds(struct map_window window, float centre)
{
    return centre >= window.low && centre <= window.high;
}

/* The maps as they are published. Those of windows are [pixel][window]. */
struct maps {
    uint32_t *counts_bytes; /* The size of an element of `counts`. */
    void *counts;
    float *mean, *spread, *value;
    float *g, *s, *phasor_counts;
};

/* The narrowest unsigned type that holds `largest`. */
PORTABLE uint32_t unsigned_bytes(uint64_t largest)
{
    return largest <= UINT8_MAX ? 1 : largest <= UINT16_MAX ? 2 : largest <= UINT32_MAX ? 4 : 8;
}

/* Fills in element `i`, counted row by row, of the mean, the spread and any value. */
PORTABLE void maps_set_mean(const struct maps *maps, const struct tallies *tallies, uint32_t i)
{
    const uint32_t pixel = i / tallies->params.n_windows, window = i % tallies->params.n_windows;
    double moments[N_MOMENTS];
    for (uint32_t moment = 0; moment < N_MOMENTS; moment++) {
        moments[moment] = (double)*tally_of_window(tallies, moment, window, pixel);
    }
    const double counts = moments[MOMENT_COUNTS];
    const double squares =
        moments[MOMENT_SQUARES_HIGH] * (1 << SQUARE_SPLIT) + moments[MOMENT_SQUARES_LOW];
    const double mean = moments[MOMENT_BINS] / counts;
    const double variance = squares / counts - mean * mean;
    maps->mean[i] = counts > 0 ? (float)mean : NAN;
    maps->spread[i] = counts > 0 ? (float)sqrt(variance > 0 ? variance : 0) : NAN;
    if (tallies->calibration.kind != CALIBRATION_NONE) {
        maps->value[i] =
            counts > 0 ? calibration_value(&tallies->calibration, pixel, (float)mean) : NAN;
    }
}

PORTABLE void maps_set_phasor(const struct maps *maps, const struct tallies *tallies,
                              uint32_t pixel, uint64_t n_valid)
{
    const double counts = (double)n_valid;
    const double real = (double)(int64_t)*tally_of_phasor(tallies, false, pixel);
    const double imaginary = (double)(int64_t)*tally_of_phasor(tallies, true, pixel);
    const double g = real * tallies->turn_real - imaginary * tallies->turn_imaginary;
    const double s = real * tallies->turn_imaginary + imaginary * tallies->turn_real;
    maps->g[pixel] = n_valid ? (float)(g / counts) : NAN;
    maps->s[pixel] = n_valid ? (float)(s / counts) : NAN;
    maps->phasor_counts[pixel] = (float)counts;
}

#ifdef __cplusplus
extern "C" {
#endif

/* Leaves `weights` and `sums` to the caller, and borrows the calibration's arrays. */
struct tallies tallies_of(const struct map_params *params, const struct calibration *calibration,
                          uint32_t n_pixels);
size_t tallies_bytes(uint32_t n_pixels, uint32_t n_windows);
void phasor_weights_fill(struct phasor_weight *weights, const struct map_params *params,
                         uint32_t n_bins);

/* A multiple of 8. */
size_t maps_bytes(uint32_t n_pixels, uint32_t n_windows);
struct maps maps_within(void *block, uint32_t n_pixels, uint32_t n_windows);

#ifdef __cplusplus
}
#endif
