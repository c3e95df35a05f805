/* results.h - what a back end makes of a frame, laid out so that one copy brings it to the host. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "kernels/maps.h"
#include "kernels/peaks/search.h"

/* What became of a batch's events: each has the first outcome that applies. */
enum outcome {
    OUTCOME_FOREIGN,
    OUTCOME_DUPLICATE,
    OUTCOME_MASKED,
    OUTCOME_IGNORED,
    OUTCOME_OUT_OF_RANGE,
    OUTCOME_BINNED,
    N_OUTCOMES,
};

/* The peaks alone, by pixel and then by rank. */
struct points {
    uint32_t *n_points;
    uint32_t *pixel; /* On the whole detector. */
    float *position, *counts, *width, *background, *significance, *value;
};

/* Arrays over the pixels of the shard. Those of peaks have n_peaks entries for each pixel. */
struct results {
    uint32_t n_peaks;
    uint32_t *outcomes; /* [N_OUTCOMES] */
    uint8_t *saturated;

    /* These are for PRODUCT_PEAKS. */
    uint64_t *valid, *invalid;
    uint8_t *count;
    float *position, *counts, *width, *background, *significance;
    float *value; /* Last, so that it need not be copied without a calibration. */

    /* Each of these has memory of its own. */
    uint64_t *regions; /* [region][valid, invalid][bin] */
    double *spectra;   /* [spectrum][valid, invalid][step] */
    struct points points;
    struct maps maps;
};

/* Fills in entry `rank` of a pixel for which the search found `n_found` peaks. */
PORTABLE void results_set_peak(const struct results *results, const struct calibration *calibration,
                               uint32_t pixel, uint32_t rank, const struct peak *peaks,
                               uint32_t n_found)
{
    const struct peak unused = {NAN, NAN, NAN, NAN, NAN};
    const struct peak peak = rank < n_found ? peaks[rank] : unused;
    const size_t i = (size_t)pixel * results->n_peaks + rank;
    results->position[i] = peak.position;
    results->counts[i] = peak.counts;
    results->width[i] = peak.width;
    results->background[i] = peak.background;
    results->significance[i] = peak.significance;
    results->value[i] = rank < n_found ? calibration_value(calibration, pixel, peak.position) : NAN;
}

/* Copies entry `i` of the peaks to a point. */
PORTABLE void points_set(const struct points *points, uint32_t point, const struct results *peaks,
                         uint32_t i, uint32_t first_pixel, bool is_calibrated)
{
    points->pixel[point] = first_pixel + i / peaks->n_peaks;
    points->position[point] = peaks->position[i];
    points->counts[point] = peaks->counts[i];
    points->width[point] = peaks->width[i];
    points->background[point] = peaks->background[i];
    points->significance[point] = peaks->significance[i];
    if (is_calibrated) {
        points->value[point] = peaks->value[i];
    }
}

/* Every histogram of one frame as a CSR matrix with a row for each pixel. In a bulk buffer this is
 * followed by indptr, indices and data, at the offsets that cube_layout_of() gives. */
struct cube_header {
    uint32_t n_entries;
    uint32_t largest; /* Decides the width of `data`. */
};

struct cube_layout {
    size_t indptr_offset, indices_offset, data_offset, bytes;
    uint32_t index_bytes;
};

PORTABLE void cube_store(uint8_t *array, uint32_t element_bytes, size_t index, uint32_t value)
{
    if (element_bytes == 1) {
        array[index] = (uint8_t)value;
    } else if (element_bytes == 2) {
        ((uint16_t *)array)[index] = (uint16_t)value;
    } else {
        ((uint32_t *)array)[index] = value;
    }
}

#ifdef __cplusplus
extern "C" {
#endif

size_t results_bytes(uint32_t n_pixels, uint32_t n_peaks);

/* Points the arrays, up to `value`, into a block of results_bytes() on the host or device. */
struct results results_within(void *block, uint32_t n_pixels, uint32_t n_peaks);

/* The bytes of such a block from `count` on. */
size_t results_peaks_bytes(uint32_t n_pixels, uint32_t n_peaks);

size_t points_bytes(uint32_t n_pixels, uint32_t n_peaks);
struct points points_within(void *block, uint32_t n_pixels, uint32_t n_peaks);

struct cube_layout cube_layout_of(uint32_t n_pixels, uint32_t n_bins, size_t slot_bytes);

#ifdef __cplusplus
}
#endif
