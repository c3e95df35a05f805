/* calibration.h - turns a position in bins into the user's unit, on either back end. */
#pragma once
#include <math.h>
#include <stdint.h>

#include "kernels/portable.h"

enum calibration_kind {
    CALIBRATION_NONE,
    CALIBRATION_LINEAR,
    CALIBRATION_KNOTS,
};

struct calibration {
    enum calibration_kind kind;
    double scale, offset; /* CALIBRATION_LINEAR. */

    /* CALIBRATION_KNOTS. Pixel p of this daemon's shard has knot_count[p] knots from index
     * knot_start[p] on, in rising order of bin: two or more, or none. Pixels may share knots. */
    uint32_t n_pixels, n_knots;
    uint32_t *knot_start, *knot_count;
    float *knot_bin, *knot_value;
    double lowest, highest; /* The values that the bins cover, over the whole detector. */
};

/* Linear between knots and on past the ends. NaN for a pixel that has none. */
PORTABLE double calibration_exact(const struct calibration *calibration, uint32_t pixel,
                                  float position)
{
    if (calibration->kind == CALIBRATION_LINEAR) {
        return calibration->offset + calibration->scale * position;
    }
    if (calibration->kind == CALIBRATION_NONE || calibration->knot_count[pixel] == 0) {
        return NAN;
    }
    const float *bin = calibration->knot_bin + calibration->knot_start[pixel];
    const float *value = calibration->knot_value + calibration->knot_start[pixel];
    uint32_t low = 0;
    uint32_t high = calibration->knot_count[pixel] - 1;
    while (high - low > 1) {
        const uint32_t middle = low + (high - low) / 2;
        if (bin[middle] <= position) {
            low = middle;
        } else {
            high = middle;
        }
    }
    const double fraction = ((double)position - bin[low]) / ((double)bin[high] - bin[low]);
    return value[low] + fraction * ((double)value[high] - value[low]);
}

/* The same as it is published. */
PORTABLE float calibration_value(const struct calibration *calibration, uint32_t pixel,
                                 float position)
{
    return (float)calibration_exact(calibration, pixel, position);
}

#ifdef __cplusplus
extern "C" {
#endif

/* Makes a deep copy. Returns 0 or -ENOMEM. */
int calibration_copy(struct calibration *copy, const struct calibration *original);

/* Frees the four arrays, which come from malloc(), and leaves CALIBRATION_NONE. */
void calibration_clear(struct calibration *calibration);

#ifdef __cplusplus
}
#endif
