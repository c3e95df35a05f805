#include "kernels/results.h"

#include "support/numbers.h"

enum {
    PEAK_ARRAYS = 6,
    OUTCOMES_BYTES = roundup(N_OUTCOMES * sizeof(uint32_t), sizeof(uint64_t)),
};

static size_t flags_bytes(uint32_t n_pixels)
{
    return roundup(n_pixels, sizeof(uint64_t));
}

size_t results_peaks_bytes(uint32_t n_pixels, uint32_t n_peaks)
{
    return flags_bytes(n_pixels) + PEAK_ARRAYS * sizeof(float) * n_pixels * n_peaks;
}

size_t results_bytes(uint32_t n_pixels, uint32_t n_peaks)
{
    return OUTCOMES_BYTES + flags_bytes(n_pixels) + 2 * sizeof(uint64_t) * n_pixels +
           results_peaks_bytes(n_pixels, n_peaks);
}

struct results results_within(void *block, uint32_t n_pixels, uint32_t n_peaks)
{
    const size_t n_entries = (size_t)n_pixels * n_peaks;
    struct results results = {.n_peaks = n_peaks, .outcomes = block};
    results.saturated = (uint8_t *)block + OUTCOMES_BYTES;
    results.valid = (uint64_t *)(results.saturated + flags_bytes(n_pixels));
    results.invalid = results.valid + n_pixels;
    results.count = (uint8_t *)(results.invalid + n_pixels);
    results.position = (float *)(results.count + flags_bytes(n_pixels));
    results.counts = results.position + n_entries;
    results.width = results.counts + n_entries;
    results.background = results.width + n_entries;
    results.significance = results.background + n_entries;
    results.value = results.significance + n_entries;
    return results;
}

size_t points_bytes(uint32_t n_pixels, uint32_t n_peaks)
{
    return sizeof(uint32_t) + (1 + PEAK_ARRAYS) * sizeof(float) * n_pixels * n_peaks;
}

struct points points_within(void *block, uint32_t n_pixels, uint32_t n_peaks)
{
    const size_t n_entries = (size_t)n_pixels * n_peaks;
    struct points points = {.pixel = block};
    points.position = (float *)(points.pixel + n_entries);
    points.counts = points.position + n_entries;
    points.width = points.counts + n_entries;
    points.background = points.width + n_entries;
    points.significance = points.background + n_entries;
    points.value = points.significance + n_entries;
    points.n_points = (uint32_t *)(points.value + n_entries);
    return points;
}

struct cube_layout cube_layout_of(uint32_t n_pixels, uint32_t n_bins, size_t slot_bytes)
{
    /* Each entry needs a cell of its own and at least one event, which takes two bytes or more. */
    const size_t max_entries = MIN((size_t)n_pixels * 2 * n_bins, slot_bytes / 2);
    struct cube_layout layout = {
        .index_bytes = unsigned_bytes(2 * n_bins - 1),
        .indptr_offset = sizeof(struct cube_header),
    };
    layout.indices_offset = layout.indptr_offset + (n_pixels + 1) * sizeof(uint32_t);
    layout.data_offset =
        layout.indices_offset + roundup(max_entries * layout.index_bytes, sizeof(uint32_t));
    layout.bytes = layout.data_offset + max_entries * sizeof(uint32_t);
    return layout;
}
