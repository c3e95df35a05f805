#include "tests/backend/rig.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/numbers.h"
#include "tests/backend/expect.h"
#include "tests/backend/expect_maps.h"

#define MUST(call) assert_int_equal(call, 0)

/* A frame on its stream, and what should come of it. */
struct flight {
    struct batch batch;
    struct rig_extras extras;
    struct reference frame, sum;
    struct bulk_buffer *cube, *histograms;
};

struct rig {
    struct rig_setup setup;
    struct backend *backend;
    uint8_t *shared; /* As large as the ring, for lent messages. */
    struct analysis *analysis;
    struct sum *sum;
    struct peak_search *peak_search;
    struct error error;

    struct flight flights[RIG_MAX_STREAMS + 1]; /* One more, for the open frame. */
    uint64_t n_submitted, n_checked, n_preloaded_bytes;
    struct reference total, history[RIG_MAX_WINDOW];
    uint64_t n_summed;
    struct results results;
    uint64_t digest;
};

static int (*create_backend)(struct backend **, const struct backend_config *, struct error *);

int rig_choose_backend(int argc, char **argv)
{
    if (argc != 2 || (strcmp(argv[1], "cpu") != 0 && strcmp(argv[1], "cuda") != 0)) {
        fprintf(stderr, "Usage: %s cpu|cuda\n", argv[0]);
        return EXIT_FAILURE;
    }
    create_backend = strcmp(argv[1], "cpu") == 0 ? backend_create_cpu : backend_create_cuda;
    const struct rig_setup setup = rig_setup_of(1, 1, 16);
    struct backend *backend;
    struct error error;
    const int err = create_backend(&backend, &setup.config, &error);
    if (err) {
        fprintf(stderr, "%s\n", error.text);
        return err == -ENODEV ? EXIT_SKIP : EXIT_FAILURE;
    }
    backend->ops->destroy(backend);
    return 0;
}

void rig_skip_unless_gpu(void)
{
    if (create_backend != backend_create_cuda) {
        skip();
    }
}

struct rig_setup rig_setup_of(uint32_t rows, uint32_t columns, uint32_t n_bins)
{
    return (struct rig_setup){
        .config = {.shard = {0, rows * columns},
                   .columns = columns,
                   .n_bins = n_bins,
                   .n_peaks = 4,
                   .words = {.bin_bits = -1, .flag_bit = -1},
                   .slot_bytes = 4 * MIB,
                   .n_slots = RIG_MAX_STREAMS + 1,
                   .n_streams = 2,
                   .n_threads = 2},
        .analysis =
            {.search = {n_bins, 0, n_bins - 1, 4, SEARCH_DEFAULT_THRESHOLD, 0, false},
             .searched = SEARCHED_VALID,
             .maps = {1, {{-INFINITY, INFINITY}}, .period = n_bins, .harmonic = 1, .modulation = 1},
             .spectrum = {-0.5, 1, n_bins}},
        .window = 1,
    };
}

static struct flight *flight_of(struct rig *rig, uint64_t frame)
{
    return &rig->flights[frame % (rig->setup.config.n_streams + 1)];
}

static void open_frame(struct rig *rig)
{
    struct flight *flight = flight_of(rig, rig->n_submitted);
    *flight = (struct flight){
        .batch = backend_slot(rig->backend, (uint32_t)(flight - rig->flights)),
        .frame = reference_create(&rig->setup.config),
    };
}

struct rig *rig_create(const struct rig_setup *setup)
{
    struct rig *rig = test_calloc(1, sizeof(*rig));
    rig->setup = *setup;
    if ((setup->on_cpu ? backend_create_cpu : create_backend)(&rig->backend, &setup->config,
                                                              &rig->error)) {
        fail_msg("%s", rig->error.text);
    }
    const struct backend_ops *ops = rig->backend->ops;
    MUST(ops->analysis_create(rig->backend, &rig->analysis, &setup->analysis, &rig->error));
    MUST(ops->sum_create(rig->backend, &rig->sum, setup->window, &rig->error));
    const size_t ring_bytes = setup->config.n_slots * setup->config.slot_bytes;
    rig->shared = aligned_alloc(MIB, roundup(ring_bytes, MIB));
    MUST(ops->share(rig->backend, rig->shared, ring_bytes, &rig->error));
    rig->peak_search = peak_search_create(setup->config.n_bins);
    rig->total = reference_create(&rig->setup.config);
    open_frame(rig);
    return rig;
}

struct backend *rig_backend(struct rig *rig)
{
    return rig->backend;
}

void rig_send(struct rig *rig, struct traffic traffic)
{
    struct flight *flight = flight_of(rig, rig->n_submitted);
    struct batch *batch = &flight->batch;
    struct backend *backend = rig->backend;

    /* In every other frame, two messages in three are lent. They lie at each alignment in turn. */
    const uint64_t turn = rig->n_submitted / 2 + batch->n_segments;
    uint8_t *shared =
        rig->shared + (batch->data - backend->ring) + batch->charged_bytes / 16 * 16 + turn % 4 * 4;
    traffic_send(&traffic, batch, rig->n_submitted % 2 && turn % 3 != 2 ? shared : NULL,
                 &flight->frame, rig->setup.analysis.mask);

    /* Two messages in three are preloaded, with all before them, while the streams are busy. */
    if (backend->preloads && (rig->n_submitted + batch->n_segments) % 3 != 0) {
        const struct batch_piece piece = {batch->data, batch->preloaded_bytes,
                                          batch->payload_bytes - batch->preloaded_bytes};
        MUST(backend->ops->preload(backend, rig->n_submitted % backend->config.n_streams, piece,
                                   &rig->error));
        batch->preloaded_bytes = batch->payload_bytes;
        rig->n_preloaded_bytes += piece.bytes;
    }
}

uint64_t rig_preloaded_bytes(const struct rig *rig)
{
    return rig->n_preloaded_bytes;
}

void rig_seed(struct rig *rig, uint32_t pixel, uint32_t side, uint32_t first_bin,
              const uint64_t *counts, uint32_t n_bins)
{
    rig_settle(rig);
    uint64_t *row = reference_row(&rig->total, pixel, side);
    memcpy(row + first_bin, counts, n_bins * sizeof(*counts));
    MUST(rig->backend->ops->sum_seed(rig->backend, rig->sum, pixel, side, row, &rig->error));
}

static void fetch(struct rig *rig, struct bulk_buffer *buffer, void *to, size_t bytes)
{
    MUST(rig->backend->ops->buffer_read(rig->backend, buffer, 0, to, bytes, &rig->error));
    rig->backend->ops->buffer_destroy(rig->backend, buffer);
}

static struct cube_layout cube_layout(const struct backend_config *config)
{
    return cube_layout_of(config->shard.count, config->n_bins, config->slot_bytes);
}

static void add_to_digest(struct rig *rig, const void *data, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++) {
        rig->digest = (rig->digest ^ ((const uint8_t *)data)[i]) * RANDOM_INCREMENT + 1;
    }
}

static unsigned products_of(const struct rig_extras *extras)
{
    return extras->products | (extras->skips_peaks ? 0 : PRODUCT_PEAKS);
}

static void digest_results(struct rig *rig, const struct rig_extras *extras)
{
    const struct results *results = &rig->results;
    const struct maps *maps = &results->maps;
    const size_t n_pixels = rig->setup.config.shard.count;
    const size_t n_cells = n_pixels * rig->setup.analysis.maps.n_windows;
    if (!extras->skips_peaks) {
        add_to_digest(rig, results->count, n_pixels);
        add_to_digest(rig, results->position, (results->value - results->position) * sizeof(float));
    }
    if (extras->products & PRODUCT_COUNTS) {
        add_to_digest(rig, maps->counts, n_cells * *maps->counts_bytes);
    }
    if (extras->products & PRODUCT_MEAN) {
        add_to_digest(rig, maps->mean, n_cells * sizeof(float));
        add_to_digest(rig, maps->spread, n_cells * sizeof(float));
    }
    if (extras->products & PRODUCT_PHASOR) {
        add_to_digest(rig, maps->g, n_pixels * sizeof(float));
        add_to_digest(rig, maps->s, n_pixels * sizeof(float));
    }
    add_to_digest(rig, results->spectra,
                  2 * sizeof(double) * extras->n_spectra * rig->setup.analysis.spectrum.n_steps);
}

static void check_job(struct rig *rig, uint32_t stream, const struct reference *sum,
                      const struct rig_extras *extras)
{
    const struct analysis_settings *analysis = &rig->setup.analysis;
    const struct results *results = &rig->results;
    if (rig->backend->ops->wait(rig->backend, stream, &rig->results, &rig->error)) {
        fail_msg("%s", rig->error.text);
    }
    expect_results(sum, analysis, products_of(extras), rig->peak_search, results);
    expect_maps(sum, analysis, extras->products, &results->maps);
    expect_regions(sum, extras->regions, extras->n_regions, results->regions);
    for (size_t i = 0; i < extras->n_spectra; i++) {
        expect_spectrum(sum, analysis, &extras->regions[i],
                        results->spectra + 2 * i * analysis->spectrum.n_steps);
    }
    digest_results(rig, extras);
}

static void check_oldest(struct rig *rig)
{
    const struct backend_config *config = &rig->setup.config;
    struct flight *flight = flight_of(rig, rig->n_checked);
    check_job(rig, rig->n_checked++ % config->n_streams, &flight->sum, &flight->extras);
    assert_memory_equal(rig->results.outcomes, flight->sum.outcomes, sizeof(flight->sum.outcomes));

    const size_t bytes = MAX(cube_layout(config).bytes, backend_histograms_bytes(config));
    void *landing = malloc(bytes);
    if (flight->cube) {
        fetch(rig, flight->cube, landing, cube_layout(config).bytes);
        expect_cube(&flight->frame, cube_layout(config), landing);
    }
    if (flight->histograms) {
        fetch(rig, flight->histograms, landing, backend_histograms_bytes(config));
        expect_histograms(&flight->sum, landing);
    }
    free(landing);
    reference_destroy(&flight->frame);
    reference_destroy(&flight->sum);
}

static struct reference copy_of(const struct reference *original)
{
    struct reference copy = reference_create(original->config);
    reference_merge(&copy, original, 1);
    return copy;
}

static struct job start_job(struct rig *rig, const struct rig_extras *extras)
{
    if (extras->restart) {
        reference_merge(&rig->total, &rig->total, -1);
        rig->n_summed = 0;
    }
    return (struct job){.analysis = rig->analysis,
                        .sum = rig->sum,
                        .restart = extras->restart,
                        .products = products_of(extras),
                        .upcoming = extras->upcoming,
                        .regions = extras->regions,
                        .spectra = extras->regions,
                        .n_regions = extras->n_regions,
                        .n_spectra = extras->n_spectra};
}

static void add_to_total(struct rig *rig, const struct reference *frame)
{
    const uint32_t window = rig->setup.window;
    if (window) {
        struct reference *oldest = &rig->history[rig->n_summed % window];
        if (rig->n_summed++ >= window) {
            reference_merge(&rig->total, oldest, -1);
        }
        reference_destroy(oldest);
        *oldest = copy_of(frame);
    }
    reference_merge(&rig->total, frame, 1);
}

static struct bulk_buffer *buffer_if(struct rig *rig, bool wanted, bool for_cube)
{
    struct bulk_buffer *buffer = NULL;
    MUST(wanted ? rig->backend->ops->buffer_create(rig->backend, &buffer, for_cube, &rig->error)
                : 0);
    return buffer;
}

void rig_submit(struct rig *rig, const struct rig_extras *extras)
{
    const struct backend_config *config = &rig->setup.config;
    struct backend *backend = rig->backend;
    struct flight *flight = flight_of(rig, rig->n_submitted);
    if (rig->n_submitted - rig->n_checked == config->n_streams) {
        check_oldest(rig);
    }
    flight->extras = extras ? *extras : flight->extras;
    struct job job = start_job(rig, &flight->extras);
    add_to_total(rig, &flight->frame);
    flight->sum = copy_of(&rig->total);
    job.cube = flight->cube = buffer_if(rig, flight->extras.cube, true);
    flight->histograms = buffer_if(rig, flight->extras.histograms, false);

    batch_seal(&flight->batch);
    job.batch = &flight->batch;
    MUST(backend->ops->submit(backend, rig->n_submitted++ % config->n_streams, &job, &rig->error));
    if (flight->histograms) {
        MUST(backend->ops->read_out_histograms(backend, flight->histograms, &rig->error));
    }
    open_frame(rig);
}

void rig_describe(struct rig *rig, const struct rig_extras *extras)
{
    const uint32_t stream = rig->setup.config.n_streams;
    const struct job job = start_job(rig, extras);
    MUST(rig->backend->ops->submit(rig->backend, stream, &job, &rig->error));
    rig_settle(rig);
    check_job(rig, stream, &rig->total, extras);
}

void rig_change(struct rig *rig, const struct analysis_settings *analysis)
{
    rig_settle(rig);
    rig->backend->ops->analysis_destroy(rig->backend, rig->analysis);
    rig->setup.analysis = *analysis;
    MUST(rig->backend->ops->analysis_create(rig->backend, &rig->analysis, analysis, &rig->error));
}

const struct results *rig_settle(struct rig *rig)
{
    while (rig->n_checked < rig->n_submitted) {
        check_oldest(rig);
    }
    return &rig->results;
}

uint64_t rig_destroy(struct rig *rig)
{
    rig_settle(rig);
    const uint64_t digest = rig->digest;
    reference_destroy(&flight_of(rig, rig->n_submitted)->frame);
    reference_destroy(&rig->total);
    for (size_t i = 0; i < RIG_MAX_WINDOW; i++) {
        reference_destroy(&rig->history[i]);
    }
    peak_search_destroy(rig->peak_search);
    rig->backend->ops->sum_destroy(rig->backend, rig->sum);
    rig->backend->ops->analysis_destroy(rig->backend, rig->analysis);
    rig->backend->ops->unshare(rig->backend, rig->shared);
    free(rig->shared);
    rig->backend->ops->destroy(rig->backend);
    test_free(rig);
    return digest;
}
