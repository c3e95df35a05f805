#include "kernels/cpu/readout.h"

#include <string.h>

#include "support/numbers.h"

enum {
    SLICE_CELLS = 512, /* A page of a sum. */
};

struct region_pass {
    const struct cpu *cpu;
    const struct region *regions;
    uint32_t n_slices; /* A sum is large, so several tasks share each region's cells. */
    uint64_t *out;
};

static void add_pixel(const struct cpu *cpu, uint32_t pixel, size_t begin, size_t end,
                      uint64_t *out)
{
    if (!cpu->sum->counts) {
        by_pixel_add(&cpu->frame, pixel, 1, out);
        return;
    }
    if (!sum_totals(cpu->sum, pixel)[0] && !sum_totals(cpu->sum, pixel)[1]) {
        return;
    }
    const uint64_t *counts = sum_counts(cpu, cpu->sum, pixel);
    for (size_t cell = begin; cell < end; cell++) {
        out[cell] += saturate(counts[cell]);
    }
}

void cpu_read_region(const struct cpu *cpu, const struct region *region, size_t begin, size_t end,
                     uint64_t *out)
{
    const struct backend_config *config = &cpu->base.config;
    memset(out + begin, 0, (end - begin) * sizeof(*out));
    for (uint32_t row = region->first_row; row <= region->last_row; row++) {
        const struct pixel_range pixels = region_row(config->shard, config->columns, region, row);
        for (uint32_t i = 0; i < pixels.count; i++) {
            add_pixel(cpu, pixels.first + i, begin, end, out);
        }
    }
}

static void region_task(void *context, uint32_t task, uint32_t worker)
{
    (void)worker;
    const struct region_pass *pass = context;
    const struct backend_config *config = &pass->cpu->base.config;
    const struct region *region = &pass->regions[task / pass->n_slices];
    const size_t n_cells = 2 * config->n_bins;
    const size_t begin = n_cells * (task % pass->n_slices) / pass->n_slices;
    const size_t end = n_cells * (task % pass->n_slices + 1) / pass->n_slices;
    cpu_read_region(pass->cpu, region, begin, end, pass->out + task / pass->n_slices * n_cells);
}

void cpu_read_regions(struct cpu *cpu, const struct region *regions, uint32_t n_regions,
                      uint64_t *out)
{
    const uint32_t n_slices =
        cpu->sum->counts ? howmany(2 * cpu->base.config.n_bins, SLICE_CELLS) : 1;
    struct region_pass pass = {cpu, regions, n_slices, out};
    thread_pool_run(cpu->threads, n_regions * n_slices, region_task, &pass);
}

void cpu_read_peaks(const struct cpu *cpu, const struct analysis *analysis,
                    const struct results *out)
{
    const struct backend_config *config = &cpu->base.config;
    for (uint32_t pixel = 0; pixel < config->shard.count; pixel++) {
        out->valid[pixel] = sum_totals(cpu->sum, pixel)[0];
        out->invalid[pixel] = sum_totals(cpu->sum, pixel)[1];
    }
    memcpy(out->count, analysis->peaks.count,
           results_peaks_bytes(config->shard.count, config->n_peaks));
}

void cpu_read_points(const struct cpu *cpu, const struct analysis *analysis,
                     const struct points *out)
{
    const struct pixel_range shard = cpu->base.config.shard;
    const struct results *peaks = &analysis->peaks;
    uint32_t n_points = 0;
    for (uint32_t pixel = 0; pixel < shard.count; pixel++) {
        for (uint32_t rank = 0; rank < peaks->count[pixel]; rank++) {
            points_set(out, n_points++, peaks, pixel * peaks->n_peaks + rank, shard.first,
                       analysis->spec.calibration.kind != CALIBRATION_NONE);
        }
    }
    *out->n_points = n_points;
}

struct histograms_pass {
    const struct cpu *cpu;
    uint32_t *valid, *invalid;
};

static void histograms_task(void *context, uint32_t tile, uint32_t worker)
{
    const struct histograms_pass *pass = context;
    const struct cpu *cpu = pass->cpu;
    const size_t n_bins = cpu->base.config.n_bins;
    const struct pixel_range pixels = cpu_tile(cpu, tile);
    for (uint32_t pixel = pixels.first; pixel < pixels.first + pixels.count; pixel++) {
        uint32_t *valid = pass->valid + pixel * n_bins;
        uint32_t *invalid = pass->invalid + pixel * n_bins;
        if (cpu->sum->counts) {
            const uint64_t *counts = sum_counts(cpu, cpu->sum, pixel);
            for (size_t bin = 0; bin < n_bins; bin++) {
                valid[bin] = saturate(counts[bin]);
                invalid[bin] = saturate(counts[n_bins + bin]);
            }
        } else {
            const uint32_t *counts =
                by_pixel_counts(&cpu->frame, pixel, cpu->workers[worker].zeros);
            memcpy(valid, counts, n_bins * sizeof(*counts));
            memcpy(invalid, counts + n_bins, n_bins * sizeof(*counts));
            by_pixel_return(&cpu->frame, pixel, cpu->workers[worker].zeros);
        }
    }
}

void cpu_read_histograms(struct cpu *cpu, uint32_t *out)
{
    const struct backend_config *config = &cpu->base.config;
    struct histograms_pass pass = {cpu, out, out + (size_t)config->shard.count * config->n_bins};
    thread_pool_run(cpu->threads, cpu_n_tiles(cpu), histograms_task, &pass);
}

struct cube_pass {
    const struct cpu *cpu;
    uint32_t *indptr;
    uint32_t *largest; /* For each pixel. */
    uint8_t *indices, *data;
    uint32_t index_bytes, data_bytes; /* The latter is 0 while the rows are being measured. */
};

static void measure_row(const struct cube_pass *pass, uint32_t pixel, const uint32_t *counts,
                        size_t n_cells)
{
    uint32_t n_entries = 0, largest = 0;
    for (size_t cell = 0; cell < n_cells; cell++) {
        n_entries += counts[cell] != 0;
        largest = MAX(largest, counts[cell]);
    }
    pass->indptr[pixel + 1] = n_entries;
    pass->largest[pixel] = largest;
}

static void write_row(const struct cube_pass *pass, uint32_t pixel, const uint32_t *counts,
                      uint32_t n_cells)
{
    size_t entry = pass->indptr[pixel];
    for (uint32_t cell = 0; cell < n_cells; cell++) {
        if (counts[cell]) {
            cube_store(pass->indices, pass->index_bytes, entry, cell);
            cube_store(pass->data, pass->data_bytes, entry++, counts[cell]);
        }
    }
}

static void cube_task(void *context, uint32_t tile, uint32_t worker)
{
    const struct cube_pass *pass = context;
    const struct cpu *cpu = pass->cpu;
    const struct pixel_range pixels = cpu_tile(cpu, tile);
    for (uint32_t pixel = pixels.first; pixel < pixels.first + pixels.count; pixel++) {
        const uint32_t *counts = by_pixel_counts(&cpu->frame, pixel, cpu->workers[worker].zeros);
        if (pass->data_bytes) {
            write_row(pass, pixel, counts, 2 * cpu->base.config.n_bins);
        } else {
            measure_row(pass, pixel, counts, 2 * cpu->base.config.n_bins);
        }
        by_pixel_return(&cpu->frame, pixel, cpu->workers[worker].zeros);
    }
}

void cpu_read_cube(struct cpu *cpu, uint8_t *out)
{
    const struct backend_config *config = &cpu->base.config;
    const struct cube_layout layout =
        cube_layout_of(config->shard.count, config->n_bins, config->slot_bytes);
    struct cube_pass pass = {
        .cpu = cpu,
        .indptr = (uint32_t *)(out + layout.indptr_offset),
        .largest = cpu->cursors,
        .indices = out + layout.indices_offset,
        .data = out + layout.data_offset,
        .index_bytes = layout.index_bytes,
    };
    thread_pool_run(cpu->threads, cpu_n_tiles(cpu), cube_task, &pass);

    uint32_t largest = 0;
    pass.indptr[0] = 0;
    for (uint32_t pixel = 0; pixel < config->shard.count; pixel++) {
        pass.indptr[pixel + 1] += pass.indptr[pixel];
        largest = MAX(largest, pass.largest[pixel]);
    }
    *(struct cube_header *)out = (struct cube_header){pass.indptr[config->shard.count], largest};
    pass.data_bytes = unsigned_bytes(largest);
    thread_pool_run(cpu->threads, cpu_n_tiles(cpu), cube_task, &pass);
}
