/* The CPU back end. A job is done by the time submit() returns, so waiting is trivial. The streams
 * only let the collector publish one frame's results while the next frame is computed. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/analyse.h"
#include "kernels/cpu/readout.h"
#include "kernels/cpu/vectors.h"
#include "support/memory.h"
#include "support/numbers.h"

static struct cpu *cpu_of(struct backend *backend)
{
    return (struct cpu *)backend;
}

static void analysis_destroy(struct backend *backend, struct analysis *analysis)
{
    (void)backend;
    calibration_clear(&analysis->spec.calibration);
    free(analysis);
}

static int analysis_create(struct backend *backend, struct analysis **out,
                           const struct analysis_settings *spec, struct error *error)
{
    const size_t mask_bytes = backend->config.shard.count;
    struct analysis *analysis = malloc(sizeof(*analysis) + mask_bytes);
    if (analysis) {
        analysis->spec = *spec;
        analysis->spec.mask = spec->mask ? memcpy(analysis + 1, spec->mask, mask_bytes) : NULL;
    }
    if (!analysis || calibration_copy(&analysis->spec.calibration, &spec->calibration)) {
        free(analysis);
        return error_set(error, ENOMEM, "no memory for the mask and the calibration");
    }
    *out = analysis;
    return 0;
}

static void sum_destroy(struct backend *backend, struct sum *sum)
{
    (void)backend;
    free(sum->counts);
    free(sum->totals);
    free(sum->history);
    free(sum);
}

/* The free memory, less what frames may yet take and `kept_bytes`. */
static size_t spare_bytes(struct backend *backend, size_t kept_bytes)
{
    const struct backend_config *config = &backend->config;
    kept_bytes += host_memory_untouched(backend->ring, config->n_slots * config->slot_bytes) +
                  host_memory_untouched(cpu_of(backend)->frame_block, by_pixel_bytes(config)) +
                  config->n_streams * results_bytes(config->shard.count, config->n_peaks) +
                  config->backlog_bytes;
    const size_t free_bytes = host_memory_measure().free_bytes;
    return free_bytes - MIN(kept_bytes, free_bytes);
}

/* The sum is written to at once, since the kernel finds pages only then, and kills if it cannot. */
static int sum_create(struct backend *backend, struct sum **out, uint32_t window,
                      struct error *error)
{
    const struct backend_config *config = &backend->config;
    const size_t counts_bytes = 2 * backend_histograms_bytes(config);
    const size_t totals_bytes = 2 * sizeof(uint64_t) * config->shard.count;
    const size_t history_bytes = window ? ((size_t)window + 1) * by_pixel_bytes(config) : 0;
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
        sum->counts = calloc_for_vectors(counts_bytes);
        sum->totals = calloc_for_vectors(totals_bytes);
        sum->history = window ? calloc_for_vectors(history_bytes) : NULL;
        if (sum->counts && sum->totals && (sum->history || !window)) {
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
    return 0;
}

/* On the CPU a bulk buffer is just its bytes. */
static int buffer_create(struct backend *backend, struct bulk_buffer **out, size_t bytes,
                         struct error *error)
{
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

static int submit(struct backend *backend, uint32_t stream, const struct job *job,
                  struct error *error)
{
    (void)error;
    struct cpu *cpu = cpu_of(backend);
    struct results *results = &cpu->results[stream];
    struct sum *sum = cpu->sum = job->sum;
    struct events_by_pixel expired = {0};

    cpu->frame = by_pixel_within(cpu->frame_block, &backend->config);
    if (sum && sum->window) {
        const uint64_t index = job->restart ? 0 : sum->n_frames;
        sum->n_frames = index + 1;
        cpu->frame = history_frame(cpu, sum, index);
        if (index >= sum->window) {
            expired = history_frame(cpu, sum, index - sum->window);
        }
    }
    by_pixel_fill(&cpu->frame, &backend->config, job->batch, job->analysis->spec.mask, cpu->cursors,
                  cpu->threads, results->outcomes);
    cpu_analyse(cpu, job, expired.start ? &expired : NULL, results);
    cpu_read_regions(cpu, job->regions, job->n_regions, results->regions);
    if (job->cube) {
        cpu_read_cube(cpu, (uint8_t *)job->cube);
    }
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
    for (uint32_t i = 0; cpu->results && i < backend->config.n_streams; i++) {
        free(cpu->results[i].outcomes);
        free(cpu->results[i].regions);
    }
    free(cpu->workers);
    free(cpu->results);
    free(cpu->cursors);
    free(cpu->frame_block);
    free(backend->ring);
    free(cpu);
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
    results->regions = malloc(MAX_REGION_TOPICS * backend_region_bytes(config));
    return results->regions != NULL;
}

static bool allocate(struct cpu *cpu)
{
    const struct backend_config *config = &cpu->base.config;
    cpu->base.ring = aligned_alloc(BATCH_ALIGN, config->n_slots * config->slot_bytes);
    cpu->workers = calloc(config->n_threads, sizeof(*cpu->workers));
    cpu->results = calloc(config->n_streams, sizeof(*cpu->results));
    cpu->cursors = calloc(config->shard.count, sizeof(*cpu->cursors));
    cpu->frame_block = malloc(by_pixel_bytes(config));
    bool ok = cpu->base.ring && cpu->workers && cpu->results && cpu->cursors && cpu->frame_block;
    for (uint32_t i = 0; ok && i < config->n_threads; i++) {
        ok = allocate_worker(&cpu->workers[i], config->n_bins);
    }
    for (uint32_t i = 0; ok && i < config->n_streams; i++) {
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
                        config->n_streams * results_bytes(config->shard.count, config->n_peaks) +
                        backend_histograms_bytes(config);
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
