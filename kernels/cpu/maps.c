#include "kernels/cpu/maps.h"

#include <string.h>

void cpu_tallies_clear(const struct tallies *tallies, unsigned maps)
{
    const size_t n_rows = maps ? tally_rows(tallies->params.n_windows, maps) : 0;
    memset(tallies->sums, 0, n_rows * tallies->n_pixels * sizeof(uint64_t));
}

static inline void tally(const struct tallies *tallies, unsigned maps, uint32_t pixel, uint32_t bin,
                         uint64_t counts)
{
    if (maps & PRODUCT_PHASOR) {
        *tally_of_phasor(tallies, false, pixel) += counts * (uint64_t)tallies->weights[bin].cosine;
        *tally_of_phasor(tallies, true, pixel) += counts * (uint64_t)tallies->weights[bin].sine;
    }
    if (!(maps & PRODUCTS_WINDOWED)) {
        return;
    }
    const float centre = map_centre(tallies, pixel, bin);
    for (uint32_t window = 0; window < tallies->params.n_windows; window++) {
        if (!map_window_holds(tallies->params.windows[window], centre)) {
            continue;
        }
        *tally_of_window(tallies, MOMENT_COUNTS, window, pixel) += counts;
        for (uint32_t moment = MOMENT_BINS; (maps & PRODUCT_MEAN) && moment < N_MOMENTS; moment++) {
            *tally_of_window(tallies, moment, window, pixel) += counts * moment_weight(moment, bin);
        }
    }
}

void cpu_tally_events(const struct tallies *tallies, unsigned maps,
                      const struct events_by_pixel *frame, uint32_t pixel, uint64_t factor)
{
    const uint32_t *entries = by_pixel_entries(frame, pixel);
    const uint32_t n_bins = (frame->n_cells - N_SPARE_CELLS) / 2;
    if (by_pixel_is_dense(frame, pixel)) {
        for (uint32_t bin = 0; bin < n_bins; bin++) {
            tally(tallies, maps, pixel, bin, factor * entries[bin]);
        }
        return;
    }
    for (uint32_t i = 0, n = by_pixel_length(frame, pixel); i < n; i++) {
        if (entries[i] < n_bins) {
            tally(tallies, maps, pixel, entries[i], factor);
        }
    }
}

void cpu_tally_cells(const struct tallies *tallies, unsigned maps, const uint32_t *pixels,
                     const uint32_t *cells, uint32_t n_events, uint32_t n_bins)
{
    for (uint32_t i = 0; maps && i < n_events; i++) {
        if (cells[i] < n_bins) {
            tally(tallies, maps, pixels[i], cells[i], 1);
        }
    }
}

void cpu_tally_counts(const struct tallies *tallies, unsigned maps, uint32_t pixel,
                      const uint64_t *counts, uint32_t n_bins)
{
    for (uint32_t bin = 0; bin < n_bins; bin++) {
        if (counts[bin]) {
            tally(tallies, maps, pixel, bin, counts[bin]);
        }
    }
}

struct maps_pass {
    const struct cpu *cpu;
    const struct tallies *tallies;
    unsigned products;
    const struct maps *out;
};

static inline void write_counts(const struct maps_pass *pass, struct pixel_range pixels,
                                size_t element_bytes)
{
    const size_t n_windows = pass->tallies->params.n_windows;
    char *out = pass->out->counts;
    for (uint32_t window = 0; window < n_windows; window++) {
        const uint64_t *counts = tally_of_window(pass->tallies, MOMENT_COUNTS, window, 0);
        for (size_t p = pixels.first; p < (size_t)pixels.first + pixels.count; p++) {
            memcpy(out + (p * n_windows + window) * element_bytes, &counts[p], element_bytes);
        }
    }
}

/* A constant size makes each copy one instruction. */
static void write_any_counts(const struct maps_pass *pass, struct pixel_range pixels)
{
    switch (*pass->out->counts_bytes) {
    case 1:
        write_counts(pass, pixels, 1);
        break;
    case 2:
        write_counts(pass, pixels, 2);
        break;
    case 4:
        write_counts(pass, pixels, 4);
        break;
    default:
        write_counts(pass, pixels, 8);
    }
}

static void maps_task(void *context, uint32_t tile, uint32_t worker)
{
    (void)worker;
    const struct maps_pass *pass = context;
    const struct pixel_range pixels = cpu_tile(pass->cpu, tile);
    const uint32_t end = pixels.first + pixels.count, n_windows = pass->tallies->params.n_windows;
    if (pass->products & PRODUCT_COUNTS) {
        write_any_counts(pass, pixels);
    }
    if (pass->products & PRODUCT_MEAN) {
        for (uint32_t i = pixels.first * n_windows; i < end * n_windows; i++) {
            maps_set_mean(pass->out, pass->tallies, i);
        }
    }
    if (pass->products & PRODUCT_PHASOR) {
        for (uint32_t pixel = pixels.first; pixel < end; pixel++) {
            maps_set_phasor(pass->out, pass->tallies, pixel, sum_totals(pass->cpu->sum, pixel)[0]);
        }
    }
}

void cpu_read_maps(struct cpu *cpu, const struct tallies *tallies, unsigned products,
                   const struct maps *out)
{
    if (products & PRODUCT_COUNTS) {
        const uint64_t *counts = tally_of_window(tallies, MOMENT_COUNTS, 0, 0);
        uint64_t bits = 0;
        for (size_t i = 0; i < (size_t)tallies->n_pixels * tallies->params.n_windows; i++) {
            bits |= counts[i];
        }
        *out->counts_bytes = unsigned_bytes(bits);
    }
    if (products & PRODUCTS_MAPPED) {
        struct maps_pass pass = {cpu, tallies, products, out};
        thread_pool_run(cpu->threads, cpu_n_tiles(cpu), maps_task, &pass);
    }
}
