/* The back end alone. The ring is filled once, and its frames go round with every stream busy. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/clock.h"
#include "support/numbers.h"
#include "tools/cli/bench/expected.h"
#include "tools/cli/bench/trial.h"
#include "tools/cli/stop.h"

enum {
    MIN_DRAWN_FRAMES = 4,
    MIN_SUMMED_FRAMES = 100, /* A sum of repeated frames is rougher than counts ever are. */
};

struct loop {
    struct load *load;
    struct analysis_settings settings;
    unsigned topics;
    struct backend *backend;
    struct job job; /* The next one, but for its batch and its stages. */
    struct region whole;
    struct batch *batches;
    uint8_t *messages; /* Where they are drawn; with `is_shared`, where they all stay. */
    bool is_shared;
    uint32_t n_batches, window;
    uint64_t n_submitted, n_done;
    uint64_t first_summed;
    struct results results; /* The latest. */
    struct accuracy accuracy;
};

static int fill_slot(struct loop *loop, uint32_t slot, const struct block *blocks, size_t n_blocks,
                     uint8_t *message, struct error *error)
{
    struct batch *batch = &loop->batches[slot];
    *batch = backend_slot(loop->backend, slot);
    for (size_t i = 0; i < n_blocks; i++) {
        struct pixhist_header header = load_header(loop->load, blocks[i], 0);
        header.frame = slot;
        load_fill(loop->load, &header, pixhist_header_encode(message, &header));
        if (header.event_count == 0) {
            continue;
        }
        struct pixhist_events events;
        struct batch_place place;
        if (pixhist_events_decode(&events, message, pixhist_message_bytes(&header)) ||
            !batch_reserve(batch, &header, 0, &place)) {
            return error_set(error, EINVAL, "a frame does not fit frames.slot_mib");
        }
        (loop->is_shared ? batch_lend : batch_store)(&place, &events);
        message += roundup(pixhist_message_bytes(&header), CACHE_LINE);
    }
    batch_seal(batch);
    return 0;
}

static int fill_ring(struct loop *loop, size_t frame_bytes, bool lends, struct error *error)
{
    const size_t n_blocks = load_blocks(loop->load, 0, loop->load->modules, NULL);
    const size_t room = roundup(frame_bytes + n_blocks * CACHE_LINE, MIB);
    struct block *blocks = calloc(n_blocks, sizeof(*blocks));
    loop->messages = aligned_alloc(MIB, room * (lends ? loop->n_batches : 1));
    loop->batches = calloc(loop->n_batches, sizeof(*loop->batches));
    if (!blocks || !loop->messages || !loop->batches) {
        free(blocks);
        return error_set(error, ENOMEM, "out of memory for the frames");
    }
    load_blocks(loop->load, 0, loop->load->modules, blocks);
    int result = lends ? loop->backend->ops->share(loop->backend, loop->messages,
                                                   room * loop->n_batches, error)
                       : 0;
    loop->is_shared = lends && !result;
    for (uint32_t slot = 0; !result && slot < loop->n_batches; slot++) {
        result = fill_slot(loop, slot, blocks, n_blocks, loop->messages + (lends ? slot * room : 0),
                           error);
    }
    free(blocks);
    return result;
}

/* Scores results as if they had been published. The scene is still and its totals are the same in
 * every frame, so a sum's are a multiple of them. Peaks are judged while no frame is in it twice.
 */
static void score_results(struct loop *loop, const struct results *results, uint64_t n_summed)
{
    const struct scene_frame scene = scene_at(&loop->load->scene, 0);
    const uint32_t n_judged = n_summed <= loop->n_batches ? results->n_peaks : 0;
    for (uint32_t pixel = 0; pixel < loop->load->pixel_count; pixel++) {
        const struct scene_truth truth = scene_truth(&scene, pixel);
        const float *position = results->position + (size_t)pixel * results->n_peaks;
        loop->accuracy.pixels++;
        loop->accuracy.events += truth.valid + truth.invalid;
        loop->accuracy.wrong_totals += results->valid[pixel] != n_summed * truth.valid ||
                                       results->invalid[pixel] != n_summed * truth.invalid;
        for (unsigned r = 0; r < MIN(truth.n_returns, n_judged); r++) {
            bool found = false;
            for (unsigned p = 0; p < results->count[pixel]; p++) {
                found |= fabs(position[p] - truth.returns[r].position) <= 1 + truth.slack;
            }
            loop->accuracy.returns++;
            loop->accuracy.found += found;
        }
    }
}

static uint64_t frames_summed(const struct loop *loop)
{
    const uint64_t n_frames = loop->n_done - loop->first_summed;
    return loop->window ? MIN(loop->window, n_frames) : n_frames;
}

static int collect(struct loop *loop, enum job_stages stages, bool scored, struct error *error)
{
    struct backend *backend = loop->backend;
    const uint32_t stream = loop->n_done++ % backend->config.n_streams;
    const int result = backend->ops->wait(backend, stream, &loop->results, error);
    if (result || stages != STAGES_ALL) {
        return result;
    }
    if (scored && (loop->topics & RESULT_PEAKS) && !loop->load->frame_events) {
        score_results(loop, &loop->results, frames_summed(loop));
    }
    return loop->results.outcomes[OUTCOME_BINNED] == loop->batches[0].n_events
               ? 0
               : error_set(error, EPROTO, "a frame lost events");
}

/* Runs at least so many frames and until the deadline, and waits for them. */
static int run_frames(struct loop *loop, enum job_stages stages, bool scored, uint64_t n_frames,
                      uint64_t deadline_ns, struct error *error)
{
    struct backend *backend = loop->backend;
    const uint32_t n_streams = backend->config.n_streams;
    loop->job.stages = stages;
    int result = 0;
    for (uint64_t i = 0; !result && (i < n_frames || clock_now_ns() < deadline_ns); i++) {
        if (loop->n_submitted - loop->n_done == n_streams) {
            result = collect(loop, stages, scored, error);
        }
        if (result) {
            return result;
        }
        if (stop_requested()) {
            return error_set(error, EINTR, "interrupted");
        }
        loop->job.batch = &loop->batches[loop->n_submitted % loop->n_batches];
        result = backend->ops->submit(backend, loop->n_submitted++ % n_streams, &loop->job, error);
        loop->job.restart = false;
    }
    while (!result && loop->n_done < loop->n_submitted) {
        result = collect(loop, stages, scored, error);
    }
    return result;
}

static struct pixhist_array array_of(enum pixhist_type type, size_t length, const void *data)
{
    return (struct pixhist_array){type, 1, {length, 1}, data};
}

/* The arrays that expected_check() reads. */
static struct result_fields fields_of(const struct loop *loop, enum result_kind kind)
{
    static const enum pixhist_type UNSIGNED[] = {
        [1] = PIXHIST_U8, [2] = PIXHIST_U16, [4] = PIXHIST_U32, [8] = PIXHIST_U64};
    const struct results *results = &loop->results;
    const size_t n_pixels = loop->load->pixel_count;
    const size_t n_cells = n_pixels * loop->settings.maps.n_windows;
    struct result_fields fields = {
        .valid = array_of(PIXHIST_U64, n_pixels, results->valid),
        .mean = array_of(PIXHIST_F32, n_cells, results->maps.mean),
        .g = array_of(PIXHIST_F32, n_pixels, results->maps.g),
        .s = array_of(PIXHIST_F32, n_pixels, results->maps.s),
    };
    if (kind == RESULT_COUNTS) {
        fields.counts =
            array_of(UNSIGNED[*results->maps.counts_bytes], n_cells, results->maps.counts);
    } else if (kind == RESULT_REGION) {
        fields.valid = array_of(PIXHIST_U64, loop->load->scene.bins, results->regions);
    } else if (kind == RESULT_SPECTRUM) {
        fields.valid = array_of(PIXHIST_F64, loop->settings.spectrum.n_steps, results->spectra);
    }
    return fields;
}

static int check_topics(const struct loop *loop, struct error *error)
{
    struct expected expected;
    int result = expected_open(&expected, loop->load, &loop->settings, loop->n_done - 1,
                               frames_summed(loop), error);
    for (const char *const *topic = TRIAL_TOPICS; !result && *topic; topic++) {
        const enum result_kind kind = result_kind_of(*topic);
        if (loop->topics & kind) {
            const struct result_fields fields = fields_of(loop, kind);
            result = expected_check(&expected, kind, &fields, error);
        }
    }
    expected_close(&expected);
    return result;
}

static bool are_the_peaks(const struct points *points, const struct results *peaks,
                          uint32_t n_pixels)
{
    uint32_t point = 0;
    for (uint32_t pixel = 0; pixel < n_pixels; pixel++) {
        for (uint32_t rank = 0; rank < peaks->count[pixel]; rank++, point++) {
            if (point == *points->n_points || points->pixel[point] != pixel ||
                points->position[point] != peaks->position[(size_t)pixel * peaks->n_peaks + rank]) {
                return false;
            }
        }
    }
    return point == *points->n_points;
}

/* Points are kept from frame to frame, so compare them with a search that starts from nothing. */
static int check_points(const struct loop *loop, struct error *error)
{
    struct backend *backend = loop->backend;
    struct job job = {.sum = loop->job.sum, .products = PRODUCT_PEAKS};
    struct results peaks;
    int result = backend->ops->analysis_create(backend, &job.analysis, &loop->settings, error);
    if (result) {
        return result;
    }
    result = backend->ops->submit(backend, backend->config.n_streams, &job, error);
    if (!result) {
        result = backend->ops->wait(backend, backend->config.n_streams, &peaks, error);
    }
    if (!result && !are_the_peaks(&loop->results.points, &peaks, loop->load->pixel_count)) {
        result = error_set(error, EPROTO, "the points are not the sum's peaks");
    }
    backend->ops->analysis_destroy(backend, job.analysis);
    return result;
}

static int check(struct loop *loop, enum job_stages timed, struct error *error)
{
    if (timed != STAGES_ALL) {
        loop->job.restart = true;
        loop->first_summed = loop->n_done;
    }
    int result = run_frames(loop, STAGES_ALL, true, MIN_DRAWN_FRAMES, 0, error);
    if (!result) {
        result = trial_judge(&loop->accuracy, error);
    }
    if (!result) {
        result = check_topics(loop, error);
    }
    return !result && (loop->topics & RESULT_POINTS) ? check_points(loop, error) : result;
}

static int measure(struct loop *loop, const struct trial *trial, struct measurement *measurement,
                   struct error *error)
{
    /* The checked frames fill a sliding window, so that every timed frame also takes one out. */
    const uint64_t span_ns = (uint64_t)(trial->seconds * NS_PER_S);
    int result = run_frames(loop, STAGES_ALL, true, MAX(loop->n_batches, loop->window), 0, error);
    if (result) {
        return result;
    }
    result = run_frames(loop, trial->stages, false, 0, clock_now_ns() + span_ns / 10, error);
    if (result) {
        return result;
    }
    const uint64_t n_before = loop->n_done, start_ns = clock_now_ns();
    result = run_frames(loop, trial->stages, false, 1, start_ns + span_ns, error);
    if (result) {
        return result;
    }
    measurement->frames_per_second =
        (double)(loop->n_done - n_before) * NS_PER_S / (double)(clock_now_ns() - start_ns);
    return check(loop, trial->stages, error);
}

static struct job job_for(unsigned topics, const struct region *whole)
{
    return (struct job){
        .products = (topics & RESULT_PEAKS ? PRODUCT_PEAKS : 0) |
                    (topics & RESULT_POINTS ? PRODUCT_POINTS : 0) |
                    (topics & RESULT_COUNTS ? PRODUCT_COUNTS : 0) |
                    (topics & RESULT_MEAN ? PRODUCT_MEAN : 0) |
                    (topics & RESULT_PHASOR ? PRODUCT_PHASOR : 0),
        .regions = whole,
        .spectra = whole,
        .n_regions = (topics & RESULT_REGION) != 0,
        .n_spectra = (topics & RESULT_SPECTRUM) != 0,
    };
}

static int open_backend(struct loop *loop, const struct settings *settings, struct error *error)
{
    struct backend_config config = settings_backend_config(settings);
    const uint32_t window = settings->histogram.window;
    loop->window = settings->histogram.mode == MODE_BLOCK && window != 1 ? 0 : window;
    loop->n_batches = MAX(config.n_streams, window == 1 ? MIN_DRAWN_FRAMES : MIN_SUMMED_FRAMES);
    loop->load->scene.cycle = config.n_slots = loop->n_batches;
    loop->settings = settings_analysis(settings);
    loop->whole = (struct region){0, settings->detector.rows - 1, 0, config.columns - 1};
    loop->job = job_for(loop->topics, &loop->whole);
    int result = -ENODEV;
    if (settings->compute.backend != COMPUTE_CPU) {
        result = backend_create_cuda(&loop->backend, &config, error);
    }
    if (result == -ENODEV && settings->compute.backend != COMPUTE_CUDA) {
        result = backend_create_cpu(&loop->backend, &config, error);
    }
    if (result) {
        return result;
    }
    struct backend *backend = loop->backend;
    result = backend->ops->analysis_create(backend, &loop->job.analysis, &loop->settings, error);
    if (result) {
        return result;
    }
    return backend->ops->sum_create(backend, &loop->job.sum, loop->window, error);
}

static void close_backend(struct loop *loop)
{
    struct backend *backend = loop->backend;
    if (loop->job.sum) {
        backend->ops->sum_destroy(backend, loop->job.sum);
    }
    if (loop->job.analysis) {
        backend->ops->analysis_destroy(backend, loop->job.analysis);
    }
    if (loop->is_shared) {
        backend->ops->unshare(backend, loop->messages);
    }
    backend->ops->destroy(backend);
}

static int open_and_measure(struct loop *loop, const struct trial *trial,
                            const struct settings *settings, size_t frame_bytes,
                            struct measurement *measurement, struct error *error)
{
    int result = open_backend(loop, settings, error);
    if (result) {
        return result;
    }
    result = fill_ring(loop, frame_bytes, trial->lends, error);
    if (result) {
        return result;
    }
    return measure(loop, trial, measurement, error);
}

int trial_ring(const struct trial *trial, struct measurement *measurement, struct error *error)
{
    struct trial_setup setup;
    struct loop loop = {.load = &setup.load, .topics = trial->topics};
    int result = trial_prepare(&setup, trial, 1, error);
    if (result) {
        return result;
    }
    result = open_and_measure(&loop, trial, setup.settings, setup.frame_bytes, measurement, error);
    if (loop.backend) {
        measurement->frame_bytes = (double)setup.frame_bytes;
        measurement->memory_bytes =
            (double)(loop.backend->memory_bytes + loop.backend->analysis_bytes +
                     loop.backend->sum_bytes);
        snprintf(measurement->backend, sizeof(measurement->backend), "%s", loop.backend->name);
        snprintf(measurement->device, sizeof(measurement->device), "%s", loop.backend->device);
        close_backend(&loop);
    }
    free(loop.batches);
    free(loop.messages);
    settings_destroy(setup.settings);
    return result;
}
