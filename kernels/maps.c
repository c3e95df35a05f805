#include "kernels/maps.h"

#include "support/numbers.h"

enum {
    ALIGN = 128, /* A GPU writes whole aligned lines to the host fastest. */
};

struct tallies tallies_of(const struct map_params *params, const struct calibration *calibration,
                          uint32_t n_pixels)
{
    return (struct tallies){
        .params = *params,
        .calibration = *calibration,
        .turn_real = params->modulation * cos(params->phase) / PHASOR_UNIT,
        .turn_imaginary = params->modulation * sin(params->phase) / PHASOR_UNIT,
        .n_pixels = n_pixels,
    };
}

size_t tallies_bytes(uint32_t n_pixels, uint32_t n_windows)
{
    return sizeof(uint64_t) * n_pixels * tally_rows(n_windows, PRODUCTS_MAPPED);
}

void phasor_weights_fill(struct phasor_weight *weights, const struct map_params *params,
                         uint32_t n_bins)
{
    for (uint32_t bin = 0; bin < n_bins; bin++) {
        const double turns = fmod((double)params->harmonic * bin, params->period) / params->period;
        weights[bin].cosine = (int32_t)lround(PHASOR_UNIT * cos(2 * M_PI * turns));
        weights[bin].sine = (int32_t)lround(PHASOR_UNIT * sin(2 * M_PI * turns));
    }
}

static size_t floats_bytes(size_t n_floats)
{
    return roundup(n_floats * sizeof(float), ALIGN);
}

size_t maps_bytes(uint32_t n_pixels, uint32_t n_windows)
{
    return ALIGN + 5 * floats_bytes((size_t)n_pixels * n_windows) + 3 * floats_bytes(n_pixels);
}

struct maps maps_within(void *block, uint32_t n_pixels, uint32_t n_windows)
{
    const size_t of_windows = floats_bytes((size_t)n_pixels * n_windows) / sizeof(float);
    const size_t of_pixels = floats_bytes(n_pixels) / sizeof(float);
    struct maps maps = {.counts_bytes = block, .counts = (char *)block + ALIGN};
    maps.mean = (float *)maps.counts + 2 * of_windows;
    maps.spread = maps.mean + of_windows;
    maps.value = maps.spread + of_windows;
    maps.g = maps.value + of_windows;
    maps.s = maps.g + of_pixels;
    maps.phasor_counts = maps.s + of_pixels;
    return maps;
}
