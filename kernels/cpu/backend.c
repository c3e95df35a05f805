/* The CPU back end. A job is done by the time submit() returns, so waiting is trivial. The streams
 * only let the collector publish one frame's results while the next frame is computed. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/analyse.h"
#include "kernels/cpu/lists.h"
#include "kernels/cpu/maps.h"
#include "kernels/cpu/readout.h"
#include "kernels/cpu/spectrum.h"
#include "kernels/cpu/vectors.h"
#include "support/memory.h"
#include "support/numbers.h"

static struct cpu *cpu_of(struct backend *backend)
{
    return (struct cpu *)backend;
}

static size_t all_results_bytes(const struct backend_config *config)
{
    return (config->n_streams + 1) * (results_bytes(config->shard.count, config->n_peaks) +
                                      points_bytes(config->shard.count, config->n_peaks));
}

/* The free memory, less what frames may yet take and `kept_bytes`. */
static size_t spare_bytes(struct backend *backend, size_t kept_bytes)
{
    const struct backend_config *config = &backend->config;
    kept_bytes += host_memory_untouched(backend->ring, config->n_slots * config->slot_bytes) +
                  host_memory_untouched(cpu_of(backend)->frame_block, by_pixel_bytes(config)) +
                  all_results_bytes(config) + config->backlog_bytes;
    const size_t free_bytes = host_memory_measure().free_bytes;
    return free_bytes - MIN(kept_bytes, free_bytes);
}

static void analysis_destroy(struct backend *backend, struct analysis *analysis)
{
    (void)backend;
    calibration_clear(&analysis->spec.calibration);
    free(analysis);
}

/* Returns the next part of a block, which is NULL while that is only being measured. */
static void *carve(void *block, size_t *used_bytes, size_t bytes)
{
    *used_bytes += roundup(bytes, CACHE_LINE);
    return block ? (char *)block + *used_bytes - roundup(bytes, CACHE_LINE) : NULL;
}

/* Points an analysis into the block that it heads, unless that is NULL. Returns the block's size.
 */
static size_t lay_out(struct analysis *analysis, const struct backend_config *config,
                      const struct analysis_settings *spec)
{
    const uint32_t n_pixels = config->shard.count, n_windows = spec->maps.n_windows;
    const size_t n_results = config->n_streams + 1;
    size_t bytes = roundup(sizeof(*analysis), CACHE_LINE);
    uint8_t *mask = carve(analysis, &bytes, n_pixels);
    uint8_t *stale = carve(analysis, &bytes, n_pixels);
    void *peaks = carve(analysis, &bytes, results_bytes(n_pixels, config->n_peaks));
    struct phasor_weight *weights = carve(analysis, &bytes, config->n_bins * sizeof(*weights));
    uint64_t *sums = carve(analysis, &bytes, tallies_bytes(n_pixels, n_windows));
    uint8_t *maps = carve(analysis, &bytes, n_results * maps_bytes(n_pixels, n_windows));
    uint64_t *parts =
        carve(analysis, &bytes, 2 * sizeof(uint64_t) * config->n_threads * spec->spectrum.n_steps);
    if (analysis) {
        analysis->spec.mask = spec->mask ? memcpy(mask, spec->mask, n_pixels) : NULL;
        analysis->stale = stale;
        analysis->peaks = results_within(peaks, n_pixels, config->n_peaks);
        analysis->tallies = tallies_of(&spec->maps, &analysis->spec.calibration, n_pixels);
        analysis->tallies.weights = weights;
        analysis->tallies.sums = sums;
        analysis->maps = maps;
        analysis->parts = parts;
        phasor_weights_fill(weights, &spec->maps, config->n_bins);
    }
    return bytes;
}

static int analysis_create(struct backend *backend, struct analysis **out,
                           const struct analysis_settings *spec, struct error *error)
{
    const size_t bytes = lay_out(NULL, &backend->config, spec);
    struct analysis *analysis = bytes < spare_bytes(backend, 0) ? calloc_for_vectors(bytes) : NULL;
    if (analysis) {
        analysis->spec = *spec;
    }
    if (!analysis || calibration_copy(&analysis->spec.calibration, &spec->calibration)) {
        free(analysis);
        return error_set(error, ENOMEM,
                         "cannot take %zu MiB of host memory for the peaks, maps.windows and the "
                         "calibration",
                         howmany(bytes, MIB));
    }
    backend->analysis_bytes = lay_out(analysis, &backend->config, spec);
    *out = analysis;
    return 0;
}

static void sum_destroy(struct backend *backend, struct sum *sum)
{
    (void)backend;
    free(sum->counts);
    free(sum->totals);
    free(sum->saturated);
    free(sum->history);
    free(sum);
}

/* The sum is written to at once, since the kernel finds pages only then, and kills if it cannot. */
static int sum_create(struct backend *backend, struct sum **out, uint32_t window,
                      struct error *error)
{
    const struct backend_config *config = &backend->config;
    const size_t counts_bytes = window == 1 ? 0 : 2 * backend_histograms_bytes(config);
    const size_t totals_bytes = 2 * sizeof(uint64_t) * config->shard.count;
    const size_t history_bytes = window > 1 ? ((size_t)window + 1) * by_pixel_bytes(config) : 0;
    const size_t bytes = counts_bytes + totals_bytes + history_bytes;
    /* The caller notes the number and the pixels of each frame in the window. */
    const size_t notes_bytes = window * (sizeof(uint64_t) + config->shard.count);
    const int err =
        backend_check_sum(window, "host", bytes, spare_bytes(backend, notes_bytes), error);
    if (err) {
        return err;
    }
    struct sum *sum = calloc(1, sizeof(*sum));
    if (sum) {
        sum->window = window;
        sum->counts = counts_bytes ? calloc_in_huge_pages(counts_bytes) : NULL;
        sum->totals = calloc_for_vectors(totals_bytes);
        sum->saturated = calloc_for_vectors(config->shard.count);
        sum->history = history_bytes ? calloc_in_huge_pages(history_bytes) : NULL;
        if ((sum->counts || !counts_bytes) && sum->totals && sum->saturated &&
            (sum->history || !history_bytes)) {
            backend->sum_bytes = bytes;
            *out = sum;
            return 0;
        }
        sum_destroy(backend, sum);
    }
    return error_set(error, ENOMEM, "histogram.window: cannot take %zu MiB of host memory",
                     howmany(bytes, MIB));
}

static int sum_seed(struct backend *backend, struct sum *sum, uint32_t pixel, uint32_t side,
                    const uint64_t *counts, struct error *error)
{
    (void)error;
    const size_t n_bins = backend->config.n_bins;
    uint64_t *row = sum_counts(cpu_of(backend), sum, pixel) + side * n_bins;
    for (size_t bin = 0; bin < n_bins; bin++) {
        sum->totals[2 * pixel + side] += counts[bin] - row[bin];
        row[bin] = counts[bin];
    }
    cpu_note_saturation(cpu_of(backend), sum, pixel);
    backend->n_changes++;
    return 0;
}

/* On the CPU a bulk buffer is just its bytes. */
static int buffer_create(struct backend *backend, struct bulk_buffer **out, bool for_cube,
                         struct error *error)
{
    const size_t bytes = backend_buffer_bytes(&backend->config, for_cube);
    /* A sum may have taken the room. The message that is made from the buffer needs as much. */
    *out = bytes < spare_bytes(backend, bytes) ? malloc(bytes) : NULL;
    return *out ? 0
                : error_set(error, ENOMEM, "cannot take %zu MiB of host memory",
                            howmany(bytes, MIB));
}

static void buffer_destroy(struct backend *backend, struct bulk_buffer *buffer)
{
    (void)backend;
    free(buffer);
}

static int buffer_read(struct backend *backend, struct bulk_buffer *buffer, size_t offset, void *to,
                       size_t bytes, struct error *error)
{
    (void)backend;
    (void)error;
    memcpy(to, (const uint8_t *)buffer + offset, bytes);
    return 0;
}

static struct events_by_pixel history_frame(const struct cpu *cpu, const struct sum *sum,
                                            uint64_t index)
{
    const struct backend_config *config = &cpu->base.config;
    return by_pixel_within(
        sum->history + index % (sum->window + UINT64_C(1)) * by_pixel_bytes(config), config);
}

/* Sorts the job's events into cpu->frame, and returns the frame that leaves the window, if any. */
static struct events_by_pixel take_frame(struct cpu *cpu, const struct job *job, uint32_t *outcomes)
{
    struct sum *sum = job->sum;
    struct events_by_pixel expired = {0};
    cpu->frame = by_pixel_within(cpu->frame_block, &cpu->base.config);
    if (sum->history) {
        cpu->frame = history_frame(cpu, sum, sum->n_frames);
        if (sum->n_frames >= sum->window) {
            expired = history_frame(cpu, sum, sum->n_frames - sum->window);
        }
        sum->n_frames++;
    }
    by_pixel_fill(&cpu->frame, &cpu->base.config, job->batch, job->analysis->spec.mask,
                  cpu->cursors, cpu->threads, outcomes);
    return expired;
}

static void read_out(struct cpu *cpu, const struct job *job, uint32_t stream)
{
    const struct analysis *analysis = job->analysis;
    const uint32_t n_pixels = cpu->base.config.shard.count;
    const uint32_t n_windows = analysis->spec.maps.n_windows;
    struct results *results = &cpu->results[stream];
    results->maps =
        maps_within(analysis->maps + stream * maps_bytes(n_pixels, n_windows), n_pixels, n_windows);

    memcpy(results->saturated, job->sum->saturated, n_pixels);
    if (job->products & PRODUCT_PEAKS) {
        cpu_read_peaks(cpu, analysis, results);
    }
    if (job->products & PRODUCT_POINTS) {
        cpu_read_points(cpu, analysis, &results->points);
    }
    cpu_read_maps(cpu, &analysis->tallies, job->products, &results->maps);
    cpu_read_regions(cpu, job->regions, job->n_regions, results->regions);
    for (size_t i = 0; i < job->n_spectra; i++) {
        cpu_read_spectrum(cpu, analysis, &job->spectra[i],
                          results->spectra + i * 2 * analysis->spec.spectrum.n_steps);
    }
    if (job->cube) {
        cpu_read_cube(cpu, (uint8_t *)job->cube);
    }
}

/* Room for all the regions and spectra that may be taken would be hundreds of MiB with many bins,
 * so it grows as they are. */
static int make_room(struct cpu *cpu, const struct job *job, uint32_t stream, struct error *error)
{
    struct results *results = &cpu->results[stream];
    const size_t regions_bytes = job->n_regions * backend_region_bytes(&cpu->base.config);
    const size_t bytes =
        regions_bytes + 2 * sizeof(double) * job->n_spectra * job->analysis->spec.spectrum.n_steps;
    if (bytes > cpu->room_bytes[stream]) {
        void *room = realloc(results->regions, bytes);
        if (!room) {
            return error_set(
                error, ENOMEM,
                "cannot take %zu MiB of host memory for the hist, sum and spectrum topics",
                howmany(bytes, MIB));
        }
        results->regions = room;
        cpu->room_bytes[stream] = bytes;
    }
    results->spectra = job->n_spectra ? (double *)((char *)results->regions + regions_bytes) : NULL;
    return 0;
}

static int submit(struct backend *backend, uint32_t stream, const struct job *job,
                  struct error *error)
{
    struct cpu *cpu = cpu_of(backend);
    const int err = make_room(cpu, job, stream, error);
    if (err) {
        return err;
    }
    uint32_t *outcomes = cpu->results[stream].outcomes;
    struct events_by_pixel expired = {0};
    cpu->sum = job->sum;
    if (job->restart) {
        job->sum->n_frames = 0;
    }
    if (job->batch) {
        batch_fetch(job->batch);
    }
    const bool adds_lists = cpu_lists_suffice(job), sorts = job->batch && !adds_lists;
    if (sorts) {
        expired = take_frame(cpu, job, outcomes);
    } else if (job->restart || !cpu->frame.start) {
        cpu->frame = by_pixel_within(cpu->frame_block, &backend->config);
        memset(cpu->frame.start, 0, (backend->config.shard.count + 1) * sizeof(uint32_t));
    }
    const struct change change = {sorts || job->sum->window == 1 ? &cpu->frame : NULL,
                                  expired.start ? &expired : NULL, adds_lists};
    cpu_analyse(cpu, job, change, outcomes);
    read_out(cpu, job, stream);
    return 0;
}

static int wait_for(struct backend *backend, uint32_t stream, struct results *results,
                    struct error *error)
{
    (void)error;
    *results = cpu_of(backend)->results[stream];
    return 0;
}

static int read_out_histograms(struct backend *backend, struct bulk_buffer *buffer,
                               struct error *error)
{
    (void)error;
    cpu_read_histograms(cpu_of(backend), (uint32_t *)buffer);
    return 0;
}

static void destroy(struct backend *backend)
{
    struct cpu *cpu = cpu_of(backend);
    thread_pool_destroy(cpu->threads);
    for (uint32_t i = 0; cpu->workers && i < backend->config.n_threads; i++) {
        free(cpu->workers[i].zeros);
        free(cpu->workers[i].saturated);
        free(cpu->workers[i].pooled);
        peak_search_destroy(cpu->workers[i].peak_search);
    }
    for (uint32_t i = 0; cpu->results && i <= backend->config.n_streams; i++) {
        free(cpu->results[i].outcomes);
        free(cpu->results[i].regions);
        free(cpu->results[i].points.pixel);
    }
    free(cpu->workers);
    free(cpu->results);
    free(cpu->cursors);
    free(cpu->frame_block);
    free(backend->ring);
    free(cpu);
}

/* The processor can read any memory. */
static int share_memory(struct backend *backend, void *memory, size_t bytes, struct error *error)
{
    (void)backend, (void)memory, (void)bytes, (void)error;
    return 0;
}

static void unshare_memory(struct backend *backend, void *memory)
{
    (void)backend, (void)memory;
}

static const struct backend_ops CPU_OPS = {
    .destroy = destroy,
    .analysis_create = analysis_create,
    .analysis_destroy = analysis_destroy,
    .sum_create = sum_create,
    .sum_destroy = sum_destroy,
    .sum_seed = sum_seed,
    .buffer_create = buffer_create,
    .buffer_destroy = buffer_destroy,
    .buffer_read = buffer_read,
    .share = share_memory,
    .unshare = unshare_memory,
    .submit = submit,
    .wait = wait_for,
    .read_out_histograms = read_out_histograms,
};

static bool allocate_worker(struct worker *worker, uint32_t n_bins)
{
    worker->zeros = calloc_for_vectors((2 * n_bins + N_SPARE_CELLS) * sizeof(uint32_t));
    worker->saturated = calloc_for_vectors(2 * n_bins * sizeof(uint32_t));
    worker->pooled = calloc_for_vectors(2 * n_bins * sizeof(uint64_t));
    worker->peak_search = peak_search_create(n_bins);
    return worker->zeros && worker->saturated && worker->pooled && worker->peak_search;
}

static bool allocate_results(struct results *results, const struct backend_config *config)
{
    void *block = malloc(results_bytes(config->shard.count, config->n_peaks));
    if (!block) {
        return false;
    }
    *results = results_within(block, config->shard.count, config->n_peaks);
    block = malloc(points_bytes(config->shard.count, config->n_peaks));
    if (block) {
        results->points = points_within(block, config->shard.count, config->n_peaks);
    }
    return block != NULL;
}

static bool allocate(struct cpu *cpu)
{
    const struct backend_config *config = &cpu->base.config;
    cpu->base.ring = aligned_alloc(BATCH_ALIGN, config->n_slots * config->slot_bytes);
    cpu->workers = calloc(config->n_threads, sizeof(*cpu->workers));
    cpu->results = calloc(config->n_streams + 1, sizeof(*cpu->results));
    cpu->cursors = calloc(config->shard.count, sizeof(*cpu->cursors));
    cpu->frame_block = malloc(by_pixel_bytes(config));
    bool ok = cpu->base.ring && cpu->workers && cpu->results && cpu->cursors && cpu->frame_block;
    for (uint32_t i = 0; ok && i < config->n_threads; i++) {
        ok = allocate_worker(&cpu->workers[i], config->n_bins);
    }
    for (uint32_t i = 0; ok && i <= config->n_streams; i++) {
        ok = allocate_results(&cpu->results[i], config);
    }
    return ok;
}

static void name_processor(char *name, size_t size, uint32_t n_threads)
{
    char model[128] = "CPU";
    FILE *info = fopen("/proc/cpuinfo", "re");
    if (info) {
        char line[256];
        while (fgets(line, sizeof(line), info) &&
               sscanf(line, "model name : %127[^\n]", model) != 1) {
        }
        fclose(info);
    }
    snprintf(name, size, "%s, %u thread%s", model, n_threads, n_threads == 1 ? "" : "s");
}

int backend_create_cpu(struct backend **out, const struct backend_config *config,
                       struct error *error)
{
    /* Frames need no room for all histograms at once, but a snapshot does. */
    const size_t need = config->n_slots * config->slot_bytes + by_pixel_bytes(config) +
                        all_results_bytes(config) + backend_histograms_bytes(config);
    int err = backend_check_host(config, need, error);
    if (err) {
        return err;
    }
    struct cpu *cpu = calloc(1, sizeof(*cpu));
    if (!cpu) {
        return error_set(error, ENOMEM, "no memory for the CPU back end");
    }
    cpu->base = (struct backend){.ops = &CPU_OPS, .name = "cpu", .config = *config};
    cpu->base.memory_bytes = need;
    name_processor(cpu->base.device, sizeof(cpu->base.device), config->n_threads);
    err = allocate(cpu)
              ? thread_pool_create(&cpu->threads, config->n_threads, config->cores, error)
              : error_set(error, ENOMEM, "cannot take %zu MiB of host memory", howmany(need, MIB));
    if (err) {
        destroy(&cpu->base);
        return err;
    }
    *out = &cpu->base;
    return 0;
}
