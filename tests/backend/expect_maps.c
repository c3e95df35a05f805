#include "tests/backend/expect_maps.h"

#include <complex.h>
#include <string.h>

#include "support/numbers.h"
#include "tests/testing.h"

static void expect_near(const char *what, size_t index, double got, double wanted, double tolerance)
{
    if (!(fabs(got - wanted) <= tolerance) && !(isnan(got) && isnan(wanted))) {
        fail_msg("%s %zu is %.12g, not %.12g", what, index, got, wanted);
    }
}

static uint64_t counts_inside(const struct analysis_settings *analysis, const uint64_t *row,
                              uint32_t pixel, uint32_t window, uint32_t bin)
{
    const struct map_window ends = analysis->maps.windows[window];
    const float centre = analysis->maps.by_value
                             ? calibration_value(&analysis->calibration, pixel, (float)bin)
                             : (float)bin;
    return ends.low <= centre && centre <= ends.high ? row[bin] : 0;
}

static void expect_window(const struct analysis_settings *analysis, const uint64_t *row,
                          uint32_t pixel, uint32_t window, unsigned products,
                          const struct maps *got)
{
    const uint32_t n_bins = analysis->search.n_bins;
    const size_t i = (size_t)pixel * analysis->maps.n_windows + window;
    uint64_t total = 0;
    double moment = 0, scatter = 0;
    for (uint32_t bin = 0; bin < n_bins; bin++) {
        total += counts_inside(analysis, row, pixel, window, bin);
        moment += (double)counts_inside(analysis, row, pixel, window, bin) * bin;
    }
    if (products & PRODUCT_COUNTS) {
        uint64_t counts = 0;
        memcpy(&counts, (char *)got->counts + i * *got->counts_bytes, *got->counts_bytes);
        assert_int_equal(counts, total);
    }
    if (!(products & PRODUCT_MEAN)) {
        return;
    }
    const double mean = total ? moment / (double)total : NAN;
    for (uint32_t bin = 0; bin < n_bins; bin++) {
        scatter +=
            (double)counts_inside(analysis, row, pixel, window, bin) * (bin - mean) * (bin - mean);
    }
    const double spread = sqrt(scatter / (double)total);
    expect_near("mean", i, got->mean[i], mean, 1e-7 * mean);
    expect_near("spread", i, got->spread[i], spread, 1e-7 * spread + 1e-7 * mean);
    if (analysis->calibration.kind != CALIBRATION_NONE) {
        expect_near("value", i, got->value[i],
                    calibration_value(&analysis->calibration, pixel, got->mean[i]), 0);
    }
}

static void expect_phasor(const struct analysis_settings *analysis, const uint64_t *row,
                          uint32_t pixel, const struct maps *got)
{
    const struct map_params *params = &analysis->maps;
    double complex sum = 0;
    double total = 0;
    for (uint32_t bin = 0; bin < analysis->search.n_bins; bin++) {
        if (row[bin]) {
            sum += (double)row[bin] * cexp(2 * M_PI * I * params->harmonic * bin / params->period);
            total += (double)row[bin];
        }
    }
    sum *= params->modulation * cexp(I * params->phase);
    expect_near("g", pixel, got->g[pixel], creal(sum) / total, 3e-7 * params->modulation);
    expect_near("s", pixel, got->s[pixel], cimag(sum) / total, 3e-7 * params->modulation);
    expect_near("counts", pixel, got->phasor_counts[pixel], (float)total, 0);
}

void expect_maps(const struct reference *reference, const struct analysis_settings *analysis,
                 unsigned products, const struct maps *got)
{
    for (uint32_t pixel = 0; pixel < reference->config->shard.count; pixel++) {
        const uint64_t *row = reference_row(reference, pixel, 0);
        for (uint32_t w = 0; (products & PRODUCTS_WINDOWED) && w < analysis->maps.n_windows; w++) {
            expect_window(analysis, row, pixel, w, products, got);
        }
        if (products & PRODUCT_PHASOR) {
            expect_phasor(analysis, row, pixel, got);
        }
    }
}

static double edge_in_steps(const struct analysis_settings *analysis, uint32_t pixel, uint32_t edge)
{
    const float position = (float)edge - 0.5F;
    const double value = analysis->calibration.kind == CALIBRATION_NONE
                             ? position
                             : calibration_exact(&analysis->calibration, pixel, position);
    return (value - analysis->spectrum.start) / analysis->spectrum.step;
}

static void share_row(const struct analysis_settings *analysis, const uint64_t *row, uint32_t pixel,
                      double *steps)
{
    for (uint32_t bin = 0; bin < analysis->search.n_bins; bin++) {
        const double a = edge_in_steps(analysis, pixel, bin);
        const double b = edge_in_steps(analysis, pixel, bin + 1);
        const double low = MIN(a, b), high = MAX(a, b), counts = (double)MIN(row[bin], UINT32_MAX);
        if (isnan(a) || low >= analysis->spectrum.n_steps) {
            continue;
        }
        for (uint32_t k = (uint32_t)MAX(low, 0); k < analysis->spectrum.n_steps && k <= high; k++) {
            steps[k] +=
                high == low ? counts : counts * (MIN(high, k + 1) - MAX(low, k)) / (high - low);
        }
    }
}

void expect_spectrum(const struct reference *reference, const struct analysis_settings *analysis,
                     const struct region *region, const double *got)
{
    const struct backend_config *config = reference->config;
    const size_t n_steps = analysis->spectrum.n_steps;
    double *wanted = test_calloc(2 * n_steps, sizeof(double)), largest = 0;
    for (uint32_t row = region->first_row; row <= region->last_row; row++) {
        for (uint32_t column = region->first_column; column <= region->last_column; column++) {
            const uint32_t pixel = row * config->columns + column - config->shard.first;
            for (uint32_t side = 0; side < 2 && pixel < config->shard.count; side++) {
                share_row(analysis, reference_row(reference, pixel, side), pixel,
                          wanted + side * n_steps);
            }
        }
    }
    for (size_t i = 0; i < 2 * n_steps; i++) {
        largest = MAX(largest, wanted[i]);
    }
    for (size_t i = 0; i < 2 * n_steps; i++) {
        expect_near("step", i, got[i], wanted[i], 1e-8 * (1 + largest));
    }
    test_free(wanted);
}
