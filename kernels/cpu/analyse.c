/* The pass that every frame gets: histogram, sum and search, a pixel at a time. */
#include <stdatomic.h>
#include <string.h>

#include "kernels/cpu/cpu.h"

struct analysis {
    const struct cpu *cpu;
    const struct job *job;
    const struct sorted *expired;
    const struct results *results;
    _Atomic uint32_t n_binned, n_ignored, n_out_of_range;
};

/* The search then has a pass of its own, once every pixel has joined the sum. */
static bool is_pooled(const struct analysis *analysis)
{
    return analysis->job->recipe->spec.pool_reach > 0;
}

/* `counts` has the valid bins, then the invalid ones. */
static void search_pixel(const struct analysis *analysis, const struct worker *worker,
                         uint32_t pixel, const uint32_t *counts)
{
    const struct recipe_spec *spec = &analysis->job->recipe->spec;
    const uint32_t *invalid = counts + spec->search.n_bins;
    struct peak peaks[SEARCH_MAX_PEAKS];
    const uint32_t n_found = searcher_run(worker->searcher, &spec->search,
                                          spec->searched & SEARCHED_VALID ? counts : invalid,
                                          spec->searched == SEARCHED_BOTH ? invalid : NULL, peaks);
    analysis->results->count[pixel] = (uint8_t)n_found;
    for (uint32_t rank = 0; rank < analysis->results->n_peaks; rank++) {
        results_set_peak(analysis->results, &spec->calibration, pixel, rank, peaks, n_found);
    }
}

static void analyse_frame(const struct analysis *analysis, const struct worker *worker,
                          uint32_t pixel, struct pixel_totals totals)
{
    const struct sorted *frame = &analysis->cpu->frame;
    analysis->results->valid[pixel] = totals.valid;
    analysis->results->invalid[pixel] = totals.invalid;
    analysis->results->saturated[pixel] = false;
    if (!is_pooled(analysis)) {
        search_pixel(analysis, worker, pixel, sorted_counts(frame, pixel, worker->zeros));
        sorted_return(frame, pixel, worker->zeros);
    }
}

/* Returns whether a bin saturated, which only a large total makes possible. */
static bool narrow(const uint64_t *restrict counts, size_t n_bins, uint64_t total,
                   uint32_t *restrict out)
{
    if (total <= UINT32_MAX) {
        for (size_t bin = 0; bin < n_bins; bin++) {
            out[bin] = (uint32_t)counts[bin];
        }
        return false;
    }
    bool saturated = false;
    for (size_t bin = 0; bin < n_bins; bin++) {
        out[bin] = saturate(counts[bin]);
        saturated |= counts[bin] > UINT32_MAX;
    }
    return saturated;
}

static void update_sum(const struct analysis *analysis, uint32_t pixel, struct pixel_totals added)
{
    const struct cpu *cpu = analysis->cpu;
    uint64_t *counts = sum_counts(cpu, cpu->sum, pixel);
    uint64_t *totals = cpu->sum->totals + 2 * pixel;
    if (analysis->job->restart && (totals[0] || totals[1])) {
        memset(counts, 0, 2 * sizeof(uint64_t) * cpu->base.config.n_bins);
        totals[0] = totals[1] = 0;
    }
    sorted_add(&cpu->frame, pixel, 1, counts);
    totals[0] += added.valid;
    totals[1] += added.invalid;
    if (analysis->expired) {
        const struct pixel_totals expired = sorted_totals(analysis->expired, pixel);
        sorted_add(analysis->expired, pixel, UINT64_MAX, counts);
        totals[0] -= expired.valid;
        totals[1] -= expired.invalid;
    }
}

static void analyse_sum(const struct analysis *analysis, const struct worker *worker,
                        uint32_t pixel)
{
    const struct cpu *cpu = analysis->cpu;
    const size_t n_bins = cpu->base.config.n_bins;
    const uint64_t *counts = sum_counts(cpu, cpu->sum, pixel);
    const uint64_t *totals = cpu->sum->totals + 2 * pixel;
    bool saturated = false;
    for (size_t side = 0; side < 2; side++) {
        if (analysis->job->recipe->spec.searched & (1U << side) || totals[side] > UINT32_MAX) {
            saturated |= narrow(counts + side * n_bins, n_bins, totals[side],
                                worker->saturated + side * n_bins);
        }
    }
    analysis->results->valid[pixel] = totals[0];
    analysis->results->invalid[pixel] = totals[1];
    analysis->results->saturated[pixel] = saturated;
    if (!is_pooled(analysis)) {
        search_pixel(analysis, worker, pixel, worker->saturated);
    }
}

static void analyse_tile(void *context, uint32_t tile, uint32_t worker)
{
    struct analysis *analysis = context;
    const struct cpu *cpu = analysis->cpu;
    const struct pixel_range pixels = cpu_tile(cpu, tile);
    uint32_t n_binned = 0, n_ignored = 0, n_out_of_range = 0;
    for (uint32_t pixel = pixels.first; pixel < pixels.first + pixels.count; pixel++) {
        const struct pixel_totals totals = sorted_totals(&cpu->frame, pixel);
        n_binned += totals.valid + totals.invalid;
        n_ignored += totals.ignored;
        n_out_of_range += totals.out_of_range;
        if (cpu->sum) {
            update_sum(analysis, pixel, totals);
            analyse_sum(analysis, &cpu->workers[worker], pixel);
        } else {
            analyse_frame(analysis, &cpu->workers[worker], pixel, totals);
        }
    }
    analysis->n_binned += n_binned;
    analysis->n_ignored += n_ignored;
    analysis->n_out_of_range += n_out_of_range;
}

static void search_pooled_tile(void *context, uint32_t tile, uint32_t worker_index)
{
    const struct analysis *analysis = context;
    const struct cpu *cpu = analysis->cpu;
    const struct backend_config *config = &cpu->base.config;
    const struct recipe_spec *spec = &analysis->job->recipe->spec;
    const struct worker *worker = &cpu->workers[worker_index];
    const size_t begin = spec->searched & SEARCHED_VALID ? 0 : config->n_bins;
    const size_t end = spec->searched & SEARCHED_INVALID ? 2 * config->n_bins : config->n_bins;
    const struct pixel_range pixels = cpu_tile(cpu, tile);
    for (uint32_t pixel = pixels.first; pixel < pixels.first + pixels.count; pixel++) {
        const struct region region =
            region_around(config->share, config->columns, pixel,
                          pool_reach_of(spec->pool_reach, spec->mask, pixel));
        cpu_read_region(cpu, &region, begin, end, worker->pooled);
        narrow(worker->pooled + begin, end - begin, UINT64_MAX, worker->saturated + begin);
        search_pixel(analysis, worker, pixel, worker->saturated);
    }
}

void cpu_analyse(struct cpu *cpu, const struct job *job, const struct sorted *expired,
                 struct results *results)
{
    struct analysis analysis = {.cpu = cpu, .job = job, .expired = expired, .results = results};
    pool_run(cpu->pool, cpu_n_tiles(cpu), analyse_tile, &analysis);
    if (is_pooled(&analysis)) {
        pool_run(cpu->pool, cpu_n_tiles(cpu), search_pooled_tile, &analysis);
    }
    results->fates[FATE_BINNED] = analysis.n_binned;
    results->fates[FATE_IGNORED] = analysis.n_ignored;
    results->fates[FATE_OUT_OF_RANGE] = analysis.n_out_of_range;
}
