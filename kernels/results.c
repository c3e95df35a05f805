#include "kernels/results.h"

#include "support/numbers.h"

enum {
    PEAK_ARRAYS = 6,
    OUTCOMES_BYTES = roundup(N_OUTCOMES * sizeof(uint32_t), sizeof(uint64_t)),
};

static size_t flags_bytes(uint32_t n_pixels)
{
    return roundup(n_pixels, sizeof(float));
}

size_t results_bytes(uint32_t n_pixels, uint32_t n_peaks)
{
    return OUTCOMES_BYTES + 2 * (n_pixels * sizeof(uint64_t) + flags_bytes(n_pixels)) +
           PEAK_ARRAYS * sizeof(float) * n_pixels * n_peaks;
}

struct results results_within(void *block, uint32_t n_pixels, uint32_t n_peaks)
{
    const size_t n_entries = (size_t)n_pixels * n_peaks;
    struct results results = {.n_peaks = n_peaks, .outcomes = block};
    results.valid = (uint64_t *)((uint8_t *)block + OUTCOMES_BYTES);
    results.invalid = results.valid + n_pixels;
    results.count = (uint8_t *)(results.invalid + n_pixels);
    results.saturated = results.count + flags_bytes(n_pixels);
    results.position = (float *)(results.saturated + flags_bytes(n_pixels));
    results.counts = results.position + n_entries;
    results.width = results.counts + n_entries;
    results.background = results.width + n_entries;
    results.significance = results.background + n_entries;
    results.value = results.significance + n_entries;
    return results;
}

struct cube_layout cube_layout_of(uint32_t n_pixels, uint32_t n_bins, size_t slot_bytes)
{
    /* Each entry needs a cell of its own and at least one event, which takes two bytes or more. */
    const size_t max_entries = MIN((size_t)n_pixels * 2 * n_bins, slot_bytes / 2);
    struct cube_layout layout = {
        .index_bytes = cube_element_bytes(2 * n_bins - 1),
        .indptr_offset = sizeof(struct cube_header),
    };
    layout.indices_offset = layout.indptr_offset + (n_pixels + 1) * sizeof(uint32_t);
    layout.data_offset =
        layout.indices_offset + roundup(max_entries * layout.index_bytes, sizeof(uint32_t));
    layout.bytes = layout.data_offset + max_entries * sizeof(uint32_t);
    return layout;
}
