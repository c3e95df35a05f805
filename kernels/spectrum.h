/* spectrum.h - shares a bin's counts among the steps of a calibrated axis, on either back end.
 *
 * The shares are added up as integers, in small parts of a count. So the order of the pixels
 * changes no bit, and the shares of a bin that lies on the axis add up to its counts exactly. */
#pragma once
#include "kernels/calibration.h"

struct spectrum_axis {
    double start, step;
    uint32_t n_steps;
};

/* Where a bin lies, in steps from the axis's start. It overlaps the steps `first` up to `end`. */
struct bin_span {
    double low, high, per_step;
    uint32_t first, end;
};

/* The parts in a count: as many as 63 bits allow, if no pixel has more than `largest` counts. */
PORTABLE double spectrum_parts(uint64_t largest, uint32_t n_pixels)
{
    int exponent;
    (void)frexp((double)largest * n_pixels, &exponent);
    return ldexp(1.0, 62 - exponent);
}

/* An edge within rounding error of a step's own is taken to be on it, so that an axis that matches
 * the bins gives whole counts. */
PORTABLE double spectrum_edge(const struct calibration *calibration, double start, double per_unit,
                              uint32_t pixel, float position)
{
    const double value = calibration->kind == CALIBRATION_NONE
                             ? (double)position
                             : calibration_exact(calibration, pixel, position);
    const double steps = (value - start) * per_unit;
    return fabs(steps - rint(steps)) < 1e-9 ? rint(steps) : steps;
}

/* `per_unit` is 1 / axis->step. The span of a pixel without a calibration curve has no steps. */
PORTABLE struct bin_span spectrum_span(const struct calibration *calibration,
                                       const struct spectrum_axis *axis, double per_unit,
                                       uint32_t pixel, uint32_t bin)
{
    const double from = spectrum_edge(calibration, axis->start, per_unit, pixel, (float)bin - 0.5F);
    const double to = spectrum_edge(calibration, axis->start, per_unit, pixel, (float)bin + 0.5F);
    struct bin_span span = {from < to ? from : to, from < to ? to : from, 0, 0, 0};
    if (span.high >= 0 && span.low < axis->n_steps) {
        span.per_step = 1 / (span.high - span.low);
        span.first = span.low > 0 ? (uint32_t)span.low : 0;
        span.end = span.high < axis->n_steps ? (uint32_t)span.high + 1 : axis->n_steps;
    }
    return span;
}

/* How many of a bin's `parts` lie below the start of a step. */
PORTABLE uint64_t spectrum_below(const struct bin_span *span, double parts, uint32_t step)
{
    if (step <= span->low) {
        return 0;
    }
    return (uint64_t)(step >= span->high ? parts : parts * ((step - span->low) * span->per_step));
}
