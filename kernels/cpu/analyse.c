#include "kernels/cpu/analyse.h"

#include <stdatomic.h>
#include <string.h>

#include "kernels/cpu/readout.h"

struct pass {
    const struct cpu *cpu;
    const struct job *job;
    const struct events_by_pixel *expired;
    const struct results *results;
    _Atomic uint32_t n_binned, n_ignored, n_out_of_range;
};

/* With pooling, the search has a pass of its own, after every pixel has joined the sum. */
static bool is_pooled(const struct pass *pass)
{
    return pass->job->analysis->spec.pool_reach > 0 && !pass->job->skips_search;
}

static bool searches_alone(const struct pass *pass)
{
    return !pass->job->skips_search && !is_pooled(pass);
}

/* `counts` has the valid bins, then the invalid ones. */
static void search_pixel(const struct pass *pass, const struct worker *worker, uint32_t pixel,
                         const uint32_t *counts)
{
    const struct analysis_settings *spec = &pass->job->analysis->spec;
    const uint32_t *invalid = counts + spec->search.n_bins;
    struct peak peaks[MAX_PEAKS];
    const uint32_t n_found = peak_search_run(
        worker->peak_search, &spec->search, spec->searched & SEARCHED_VALID ? counts : invalid,
        spec->searched == SEARCHED_BOTH ? invalid : NULL, peaks);
    pass->results->count[pixel] = (uint8_t)n_found;
    for (uint32_t rank = 0; rank < pass->results->n_peaks; rank++) {
        results_set_peak(pass->results, &spec->calibration, pixel, rank, peaks, n_found);
    }
}

/* What every job finds out about a pixel, before any search. */
static void measure_pixel(const struct pass *pass, uint32_t pixel, uint64_t valid, uint64_t invalid,
                          bool saturated)
{
    pass->results->valid[pixel] = valid;
    pass->results->invalid[pixel] = invalid;
    pass->results->saturated[pixel] = saturated;
}

static void analyse_frame(const struct pass *pass, const struct worker *worker, uint32_t pixel,
                          struct pixel_totals totals)
{
    const struct events_by_pixel *frame = &pass->cpu->frame;
    measure_pixel(pass, pixel, totals.valid, totals.invalid, false);
    if (searches_alone(pass)) {
        search_pixel(pass, worker, pixel, by_pixel_counts(frame, pixel, worker->zeros));
        by_pixel_return(frame, pixel, worker->zeros);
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

static void update_sum(const struct pass *pass, uint32_t pixel, struct pixel_totals added)
{
    const struct cpu *cpu = pass->cpu;
    uint64_t *counts = sum_counts(cpu, cpu->sum, pixel);
    uint64_t *totals = cpu->sum->totals + 2 * pixel;
    if (pass->job->restart && (totals[0] || totals[1])) {
        memset(counts, 0, 2 * sizeof(uint64_t) * cpu->base.config.n_bins);
        totals[0] = totals[1] = 0;
    }
    by_pixel_add(&cpu->frame, pixel, 1, counts);
    totals[0] += added.valid;
    totals[1] += added.invalid;
    if (pass->expired) {
        const struct pixel_totals expired = by_pixel_totals(pass->expired, pixel);
        by_pixel_add(pass->expired, pixel, UINT64_MAX, counts);
        totals[0] -= expired.valid;
        totals[1] -= expired.invalid;
    }
}

static void analyse_sum(const struct pass *pass, const struct worker *worker, uint32_t pixel)
{
    const struct cpu *cpu = pass->cpu;
    const size_t n_bins = cpu->base.config.n_bins;
    const uint64_t *counts = sum_counts(cpu, cpu->sum, pixel);
    const uint64_t *totals = cpu->sum->totals + 2 * pixel;
    const unsigned searched = searches_alone(pass) ? pass->job->analysis->spec.searched : 0;
    bool saturated = false;
    for (size_t side = 0; side < 2; side++) {
        if (searched & (1U << side) || totals[side] > UINT32_MAX) {
            saturated |= narrow(counts + side * n_bins, n_bins, totals[side],
                                worker->saturated + side * n_bins);
        }
    }
    measure_pixel(pass, pixel, totals[0], totals[1], saturated);
    if (searches_alone(pass)) {
        search_pixel(pass, worker, pixel, worker->saturated);
    }
}

static void analyse_tile(void *context, uint32_t tile, uint32_t worker)
{
    struct pass *pass = context;
    const struct cpu *cpu = pass->cpu;
    const struct pixel_range pixels = cpu_tile(cpu, tile);
    uint32_t n_binned = 0, n_ignored = 0, n_out_of_range = 0;
    for (uint32_t pixel = pixels.first; pixel < pixels.first + pixels.count; pixel++) {
        const struct pixel_totals totals = by_pixel_totals(&cpu->frame, pixel);
        n_binned += totals.valid + totals.invalid;
        n_ignored += totals.ignored;
        n_out_of_range += totals.out_of_range;
        if (cpu->sum) {
            update_sum(pass, pixel, totals);
            analyse_sum(pass, &cpu->workers[worker], pixel);
        } else {
            analyse_frame(pass, &cpu->workers[worker], pixel, totals);
        }
    }
    pass->n_binned += n_binned;
    pass->n_ignored += n_ignored;
    pass->n_out_of_range += n_out_of_range;
}

static void search_pooled_tile(void *context, uint32_t tile, uint32_t worker_index)
{
    const struct pass *pass = context;
    const struct cpu *cpu = pass->cpu;
    const struct backend_config *config = &cpu->base.config;
    const struct analysis_settings *spec = &pass->job->analysis->spec;
    const struct worker *worker = &cpu->workers[worker_index];
    const size_t begin = spec->searched & SEARCHED_VALID ? 0 : config->n_bins;
    const size_t end = spec->searched & SEARCHED_INVALID ? 2 * config->n_bins : config->n_bins;
    const struct pixel_range pixels = cpu_tile(cpu, tile);
    for (uint32_t pixel = pixels.first; pixel < pixels.first + pixels.count; pixel++) {
        const struct region region =
            region_around(config->shard, config->columns, pixel,
                          pool_reach_of(spec->pool_reach, spec->mask, pixel));
        cpu_read_region(cpu, &region, begin, end, worker->pooled);
        narrow(worker->pooled + begin, end - begin, UINT64_MAX, worker->saturated + begin);
        search_pixel(pass, worker, pixel, worker->saturated);
    }
}

void cpu_analyse(struct cpu *cpu, const struct job *job, const struct events_by_pixel *expired,
                 struct results *results)
{
    struct pass pass = {.cpu = cpu, .job = job, .expired = expired, .results = results};
    thread_pool_run(cpu->threads, cpu_n_tiles(cpu), analyse_tile, &pass);
    if (is_pooled(&pass)) {
        thread_pool_run(cpu->threads, cpu_n_tiles(cpu), search_pooled_tile, &pass);
    }
    results->outcomes[OUTCOME_BINNED] = pass.n_binned;
    results->outcomes[OUTCOME_IGNORED] = pass.n_ignored;
    results->outcomes[OUTCOME_OUT_OF_RANGE] = pass.n_out_of_range;
}
