#include "kernels/cpu/spectrum.h"

#include <string.h>

struct spectrum_pass {
    const struct cpu *cpu;
    const struct analysis *analysis;
    const struct region *region;
    double parts, per_unit;
};

static void share_bin(const struct spectrum_pass *pass, uint32_t pixel, uint32_t bin,
                      const uint32_t counts[2], uint64_t *out)
{
    const struct analysis_settings *spec = &pass->analysis->spec;
    const struct bin_span span =
        spectrum_span(&spec->calibration, &spec->spectrum, pass->per_unit, pixel, bin);
    for (size_t side = 0; side < 2; side++) {
        const double parts = counts[side] * pass->parts;
        for (uint32_t step = span.first; counts[side] && step < span.end; step++) {
            out[side * spec->spectrum.n_steps + step] +=
                spectrum_below(&span, parts, step + 1) - spectrum_below(&span, parts, step);
        }
    }
}

static void share_pixel(const struct spectrum_pass *pass, uint32_t pixel, uint32_t worker)
{
    const struct cpu *cpu = pass->cpu;
    const uint32_t n_bins = cpu->base.config.n_bins;
    uint32_t *zeros = cpu->workers[worker].zeros;
    uint64_t *out =
        pass->analysis->parts + 2 * (size_t)worker * pass->analysis->spec.spectrum.n_steps;
    const uint64_t *summed = cpu->sum->counts ? sum_counts(cpu, cpu->sum, pixel) : NULL;
    const uint32_t *alone = summed ? NULL : by_pixel_counts(&cpu->frame, pixel, zeros);
    for (uint32_t bin = 0; bin < n_bins; bin++) {
        const uint32_t counts[] = {summed ? saturate(summed[bin]) : alone[bin],
                                   summed ? saturate(summed[n_bins + bin]) : alone[n_bins + bin]};
        if (counts[0] || counts[1]) {
            share_bin(pass, pixel, bin, counts, out);
        }
    }
    if (!summed) {
        by_pixel_return(&cpu->frame, pixel, zeros);
    }
}

static void spectrum_task(void *context, uint32_t tile, uint32_t worker)
{
    const struct spectrum_pass *pass = context;
    const struct backend_config *config = &pass->cpu->base.config;
    const struct pixel_range pixels = cpu_tile(pass->cpu, tile);
    for (uint32_t pixel = pixels.first; pixel < pixels.first + pixels.count; pixel++) {
        const uint64_t *totals = sum_totals(pass->cpu->sum, pixel);
        if ((totals[0] || totals[1]) &&
            region_holds(pass->region, config->columns, config->shard.first + pixel)) {
            share_pixel(pass, pixel, worker);
        }
    }
}

void cpu_read_spectrum(struct cpu *cpu, const struct analysis *analysis,
                       const struct region *region, double *out)
{
    const struct backend_config *config = &cpu->base.config;
    const size_t n_cells = 2 * (size_t)analysis->spec.spectrum.n_steps;
    uint64_t largest = 0;
    for (size_t i = 0; i < 2 * (size_t)config->shard.count; i++) {
        largest = MAX(largest, cpu->sum->totals[i]);
    }
    struct spectrum_pass pass = {cpu, analysis, region,
                                 spectrum_parts(largest, config->shard.count),
                                 1 / analysis->spec.spectrum.step};
    memset(analysis->parts, 0, config->n_threads * n_cells * sizeof(uint64_t));
    thread_pool_run(cpu->threads, cpu_n_tiles(cpu), spectrum_task, &pass);
    for (size_t cell = 0; cell < n_cells; cell++) {
        uint64_t parts = 0;
        for (size_t worker = 0; worker < config->n_threads; worker++) {
            parts += analysis->parts[worker * n_cells + cell];
        }
        out[cell] = (double)parts / pass.parts;
    }
}
