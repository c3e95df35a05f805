#include "kernels/cpu/analyse.h"

#include <stdatomic.h>
#include <string.h>

#include "kernels/cpu/lists.h"
#include "kernels/cpu/maps.h"
#include "kernels/cpu/readout.h"

enum {
    /* A large sum is far from the core. With few events a pixel, its cells are asked for this many
     * events early. With many, the loop that adds them keeps enough loads under way by itself. */
    PREFETCH_EVENTS = 32,
};

struct pass {
    const struct cpu *cpu;
    struct analysis *analysis;
    struct change change;
    struct upkeep upkeep;
    bool searches;
    _Atomic uint32_t n_binned, n_ignored, n_out_of_range;
};

/* `counts` has the valid bins, then the invalid ones. It is NULL if they can have no peak. */
static void search_pixel(const struct pass *pass, const struct worker *worker, uint32_t pixel,
                         const uint32_t *counts)
{
    const struct analysis_settings *spec = &pass->analysis->spec;
    const struct results *results = &pass->analysis->peaks;
    struct peak peaks[MAX_PEAKS];
    uint32_t n_found = 0;
    if (counts) {
        const uint32_t *invalid = counts + spec->search.n_bins;
        n_found = peak_search_run(worker->peak_search, &spec->search,
                                  spec->searched & SEARCHED_VALID ? counts : invalid,
                                  spec->searched == SEARCHED_BOTH ? invalid : NULL, peaks);
    }
    results->count[pixel] = (uint8_t)n_found;
    for (uint32_t rank = 0; rank < results->n_peaks; rank++) {
        results_set_peak(results, &spec->calibration, pixel, rank, peaks, n_found);
    }
}

static uint64_t searched_total(const struct pass *pass, uint32_t pixel)
{
    const enum searched searched = pass->analysis->spec.searched;
    const uint64_t *totals = sum_totals(pass->cpu->sum, pixel);
    return (searched & SEARCHED_VALID ? totals[0] : 0) +
           (searched & SEARCHED_INVALID ? totals[1] : 0);
}

struct cells {
    uint32_t first, count;
};

static struct cells searched_cells(const struct analysis_settings *spec)
{
    const uint32_t n_bins = spec->search.n_bins;
    return (struct cells){spec->searched & SEARCHED_VALID ? 0 : n_bins,
                          spec->searched == SEARCHED_BOTH ? 2 * n_bins : n_bins};
}

static const uint32_t *narrow(const uint64_t *restrict counts, struct cells cells, uint64_t total,
                              uint32_t *restrict out)
{
    const size_t end = (size_t)cells.first + cells.count;
    if (total <= UINT32_MAX) {
        for (size_t cell = cells.first; cell < end; cell++) {
            out[cell] = (uint32_t)counts[cell];
        }
        return out;
    }
    for (size_t cell = cells.first; cell < end; cell++) {
        out[cell] = saturate(counts[cell]);
    }
    return out;
}

static void search_alone(const struct pass *pass, const struct worker *worker, uint32_t pixel)
{
    const struct cpu *cpu = pass->cpu;
    const struct analysis_settings *spec = &pass->analysis->spec;
    const uint64_t total = searched_total(pass, pixel);
    if (!peak_search_may_find(total, &spec->search)) {
        search_pixel(pass, worker, pixel, NULL);
    } else if (cpu->sum->counts) {
        search_pixel(pass, worker, pixel,
                     narrow(sum_counts(cpu, cpu->sum, pixel), searched_cells(spec), total,
                            worker->saturated));
    } else {
        search_pixel(pass, worker, pixel, by_pixel_counts(&cpu->frame, pixel, worker->zeros));
        by_pixel_return(&cpu->frame, pixel, worker->zeros);
    }
}

void cpu_note_saturation(const struct cpu *cpu, struct sum *sum, uint32_t pixel)
{
    const uint64_t *totals = sum_totals(sum, pixel);
    uint64_t bits = 0;
    if ((totals[0] | totals[1]) > UINT32_MAX) {
        const uint64_t *counts = sum_counts(cpu, sum, pixel);
        for (size_t cell = 0; cell < 2 * (size_t)cpu->base.config.n_bins; cell++) {
            bits |= counts[cell];
        }
    }
    sum->saturated[pixel] = bits > UINT32_MAX;
}

static void empty_pixel(const struct cpu *cpu, uint32_t pixel)
{
    uint64_t *totals = sum_totals(cpu->sum, pixel);
    if (cpu->sum->counts && (totals[0] || totals[1])) {
        memset(sum_counts(cpu, cpu->sum, pixel), 0, 2 * sizeof(uint64_t) * cpu->base.config.n_bins);
    }
    totals[0] = totals[1] = 0;
    cpu->sum->saturated[pixel] = false;
}

/* Adds `factor` times a pixel's events to all that is kept of it. */
static struct pixel_totals add_events(const struct pass *pass, const struct events_by_pixel *frame,
                                      uint32_t pixel, uint64_t factor)
{
    if (!frame || by_pixel_length(frame, pixel) == 0) {
        return (struct pixel_totals){0};
    }
    struct sum *sum = pass->cpu->sum;
    const struct pixel_totals events = by_pixel_totals(frame, pixel);
    sum_totals(sum, pixel)[0] += factor * events.valid;
    sum_totals(sum, pixel)[1] += factor * events.invalid;
    if (sum->counts) {
        by_pixel_add(frame, pixel, factor, sum_counts(pass->cpu, sum, pixel));
        cpu_note_saturation(pass->cpu, sum, pixel);
    }
    if (pass->upkeep.maps && !pass->upkeep.from_counts) {
        cpu_tally_events(&pass->analysis->tallies, pass->upkeep.maps, frame, pixel, factor);
    }
    pass->analysis->stale[pixel] = true;
    return events;
}

/* Prefetches for the pixels from `*next` on, as far as is due at `pixel`. */
static void prefetch(const struct cpu *cpu, const struct events_by_pixel *frame, uint32_t pixel,
                     uint32_t end, uint32_t *next)
{
    if (!frame || !cpu->sum->counts) {
        return;
    }
    const uint32_t horizon = frame->start[pixel] + PREFETCH_EVENTS;
    for (*next = MAX(*next, pixel); *next < end && frame->start[*next + 1] <= horizon; ++*next) {
        const uint64_t *counts = sum_counts(cpu, cpu->sum, *next);
        for (uint32_t i = frame->start[*next]; i < frame->start[*next + 1]; i++) {
            __builtin_prefetch(counts + frame->entries[i], 1);
        }
    }
}

static void analyse_tile(void *context, uint32_t tile, uint32_t worker)
{
    struct pass *pass = context;
    const struct cpu *cpu = pass->cpu;
    const struct analysis *analysis = pass->analysis;
    const struct pixel_range pixels = cpu_tile(cpu, tile);
    const uint32_t end = pixels.first + pixels.count;
    uint32_t n_binned = 0, n_ignored = 0, n_out_of_range = 0, next_added = 0, next_expired = 0;
    for (uint32_t pixel = pixels.first; pixel < end; pixel++) {
        prefetch(cpu, pass->change.added, pixel, end, &next_added);
        prefetch(cpu, pass->change.expired, pixel, end, &next_expired);
        if (pass->upkeep.empties) {
            empty_pixel(cpu, pixel);
        }
        const struct pixel_totals added = add_events(pass, pass->change.added, pixel, 1);
        add_events(pass, pass->change.expired, pixel, UINT64_MAX);
        n_binned += added.valid + added.invalid;
        n_ignored += added.ignored;
        n_out_of_range += added.out_of_range;
        if (pass->upkeep.from_counts && sum_totals(cpu->sum, pixel)[0]) {
            cpu_tally_counts(&analysis->tallies, pass->upkeep.maps, pixel,
                             sum_counts(cpu, cpu->sum, pixel), cpu->base.config.n_bins);
        }
        if (pass->searches && analysis->spec.pool_reach == 0 && analysis->stale[pixel]) {
            search_alone(pass, &cpu->workers[worker], pixel);
        }
    }
    pass->n_binned += n_binned;
    pass->n_ignored += n_ignored;
    pass->n_out_of_range += n_out_of_range;
}

static void search_pool(const struct pass *pass, const struct worker *worker, uint32_t pixel)
{
    const struct backend_config *config = &pass->cpu->base.config;
    const struct analysis_settings *spec = &pass->analysis->spec;
    const struct region region = region_around(config->shard, config->columns, pixel,
                                               pool_reach_of(spec->pool_reach, spec->mask, pixel));
    bool is_stale = false;
    uint64_t total = 0;
    for (uint32_t row = region.first_row; row <= region.last_row; row++) {
        const struct pixel_range pixels = region_row(config->shard, config->columns, &region, row);
        for (uint32_t other = pixels.first; other < pixels.first + pixels.count; other++) {
            is_stale |= pass->analysis->stale[other];
            total += searched_total(pass, other);
        }
    }
    if (is_stale && !peak_search_may_find(total, &spec->search)) {
        search_pixel(pass, worker, pixel, NULL);
    } else if (is_stale) {
        const struct cells cells = searched_cells(spec);
        cpu_read_region(pass->cpu, &region, cells.first, cells.first + cells.count, worker->pooled);
        search_pixel(pass, worker, pixel, narrow(worker->pooled, cells, total, worker->saturated));
    }
}

/* With pooling, the search has a pass of its own, after every pixel has joined the sum. */
static void search_pooled_tile(void *context, uint32_t tile, uint32_t worker)
{
    const struct pass *pass = context;
    const struct pixel_range pixels = cpu_tile(pass->cpu, tile);
    for (uint32_t pixel = pixels.first; pixel < pixels.first + pixels.count; pixel++) {
        search_pool(pass, &pass->cpu->workers[worker], pixel);
    }
}

void cpu_analyse(struct cpu *cpu, const struct job *job, struct change change,
                 uint32_t outcomes[N_OUTCOMES])
{
    struct analysis *analysis = job->analysis;
    const uint32_t n_pixels = cpu->base.config.shard.count;
    struct pass pass = {
        .cpu = cpu,
        .analysis = analysis,
        .change = change,
        .upkeep = backend_upkeep(&cpu->base, &analysis->kept, job, job->sum->window),
        .searches = job->products & PRODUCTS_SEARCHED,
    };
    if (pass.upkeep.all_stale) {
        memset(analysis->stale, true, n_pixels);
    }
    if (pass.upkeep.empties || pass.upkeep.from_counts) {
        cpu_tallies_clear(&analysis->tallies, pass.upkeep.maps);
    }
    if (change.adds_lists) {
        cpu_add_lists(cpu, job, pass.upkeep.from_counts ? 0 : pass.upkeep.maps, outcomes);
    }
    if (!change.adds_lists || pass.searches || pass.upkeep.from_counts) {
        thread_pool_run(cpu->threads, cpu_n_tiles(cpu), analyse_tile, &pass);
    }
    if (pass.searches && analysis->spec.pool_reach) {
        thread_pool_run(cpu->threads, cpu_n_tiles(cpu), search_pooled_tile, &pass);
    }
    if (pass.searches) {
        memset(analysis->stale, false, n_pixels);
    }
    if (!change.adds_lists) {
        outcomes[OUTCOME_BINNED] = pass.n_binned;
        outcomes[OUTCOME_IGNORED] = pass.n_ignored;
        outcomes[OUTCOME_OUT_OF_RANGE] = pass.n_out_of_range;
    }
}
