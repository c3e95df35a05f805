#include "daemon/compute/submitter.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "support/clock.h"
#include "support/trace.h"

enum {
    /* A stop may take 2 s in all, which must also cover the last frame and the exposure. */
    DRAIN_LIMIT_MS = 1000,
};

struct requests {
    struct live_settings *live; /* Held, or NULL. */
    bool reset, snapshot;
};

struct submitter {
    struct submitter_config config;
    struct collector *collector;
    struct bulk_readout *readouts[N_BULK_KINDS];
    struct thread thread;
    _Atomic bool has_frame;
    _Atomic uint64_t give_up_ns; /* Once stopping: when to discard the frames that are left. */

    /* Only the submitting thread uses these. */
    struct live_settings *live;
    struct live_settings *last_live; /* Of the last job; NULL while the sum is empty. */
    struct sum_position position;

    pthread_mutex_t mutex; /* Guards the rest. */
    struct requests requests;
    int snapshot_err; /* -EAGAIN until one is ready. */
    struct encoded snapshot;
    bool failed;
    struct error failure;
};

static void fail(void *context, const struct error *error)
{
    struct submitter *submitter = context;
    pthread_mutex_lock(&submitter->mutex);
    if (!submitter->failed) {
        submitter->failed = true;
        submitter->failure = *error;
    }
    pthread_mutex_unlock(&submitter->mutex);
    eventfd_write(submitter->config.notify_fd, 1);
}

static void deliver(void *context, enum bulk_kind kind, struct encoded message)
{
    struct submitter *submitter = context;
    if (!message.data && submitter_check(submitter, &(struct error){0})) {
        return; /* It was not memory that was lacking, and the daemon is about to end. */
    }
    if (kind != BULK_SNAPSHOT) {
        if (message.data) {
            publisher_send_bulk(submitter->config.publisher, message);
        } else {
            assembly_count(submitter->config.assembly,
                           &(struct counters){.value[TOPICS_REFUSED] = 1});
        }
        return;
    }
    pthread_mutex_lock(&submitter->mutex);
    submitter->snapshot = message;
    submitter->snapshot_err = message.data ? 0 : -ENOMEM;
    pthread_mutex_unlock(&submitter->mutex);
    eventfd_write(submitter->config.notify_fd, 1);
}

/* If there is no buffer to be had, reports that and returns NULL. */
static struct bulk_buffer *claim(struct submitter *submitter, enum bulk_kind kind)
{
    struct bulk_buffer *buffer = bulk_readout_claim(submitter->readouts[kind]);
    if (!buffer) {
        deliver(submitter, kind, (struct encoded){0});
    }
    return buffer;
}

/* Sends out the histograms of the sum as it stands. */
static int read_out_sum(struct submitter *submitter, enum bulk_kind kind, struct error *error)
{
    struct backend *backend = submitter->config.backend;
    struct bulk_buffer *buffer = claim(submitter, kind);
    if (!buffer) {
        return 0;
    }
    if (submitter->last_live) {
        const int err = backend->ops->read_out_histograms(backend, buffer, error);
        if (err) {
            return err;
        }
    }
    struct step *step = collector_next(submitter->collector, STEP_READOUT);
    step->readout = submitter->readouts[kind];
    /* An exposure that a change of settings closes keeps the calibration that it was taken with. */
    step->live = live_settings_hold(kind == BULK_EXPOSURE ? submitter->last_live : submitter->live);
    collector_push(submitter->collector);
    return 0;
}

static int close_exposure(struct submitter *submitter, struct error *error)
{
    struct wanted_topics wanted;
    publisher_wanted(submitter->config.publisher, &wanted);
    return wanted.exposure ? read_out_sum(submitter, BULK_EXPOSURE, error) : 0;
}

static int reset_sum(struct submitter *submitter, struct error *error)
{
    const bool closes =
        sum_position_reset(&submitter->position, submitter->live->accumulator->window);
    const int err = closes ? close_exposure(submitter, error) : 0;
    live_settings_release(submitter->last_live);
    submitter->last_live = NULL;
    collector_next(submitter->collector, STEP_RESET);
    collector_push(submitter->collector);
    return err;
}

static int serve_requests(struct submitter *submitter, struct error *error)
{
    pthread_mutex_lock(&submitter->mutex);
    const struct requests requests = submitter->requests;
    submitter->requests = (struct requests){0};
    pthread_mutex_unlock(&submitter->mutex);

    const int err = requests.reset ? reset_sum(submitter, error) : 0;
    if (requests.live) {
        live_settings_release(submitter->live);
        submitter->live = requests.live;
    }
    return !err && requests.snapshot ? read_out_sum(submitter, BULK_SNAPSHOT, error) : err;
}

static int submit_job(struct submitter *submitter, const struct assembled_frame *frame,
                      bool restart, struct error *error)
{
    struct step *step = collector_next(submitter->collector, STEP_FRAME);
    struct region regions[MAX_REGION_TOPICS];
    publisher_wanted(submitter->config.publisher, &step->wanted);
    for (uint32_t i = 0; i < step->wanted.n_regions; i++) {
        regions[i] = step->wanted.regions[i].region;
    }
    const struct job job = {
        .batch = frame->batch,
        .analysis = submitter->live->analysis,
        .sum = submitter->live->accumulator->sum,
        .restart = restart,
        .regions = regions,
        .n_regions = step->wanted.n_regions,
        .cube = step->wanted.cube ? claim(submitter, BULK_CUBE) : NULL,
    };
    struct backend *backend = submitter->config.backend;
    trace_begin("submit");
    const int err = backend->ops->submit(backend, step->stream, &job, error);
    trace_end();
    if (err) {
        return err;
    }
    live_settings_release(submitter->last_live);
    submitter->last_live = live_settings_hold(submitter->live);
    submitter->has_frame = true;
    step->live = live_settings_hold(submitter->live);
    step->readout = job.cube ? submitter->readouts[BULK_CUBE] : NULL;
    step->frame = *frame;
    step->restart = restart;
    collector_push(submitter->collector);
    return 0;
}

static int submit_frame(struct submitter *submitter, const struct assembled_frame *frame,
                        struct error *error)
{
    const struct sum_step sum_step =
        sum_position_advance(&submitter->position, submitter->live->accumulator->window, frame->sum,
                             frame->number, frame->last);
    int err = sum_step.closes_before ? close_exposure(submitter, error) : 0;
    if (!err) {
        err = submit_job(submitter, frame, sum_step.restarts, error);
    }
    return !err && sum_step.closes_after ? close_exposure(submitter, error) : err;
}

static int preload(struct submitter *submitter, struct batch_piece piece, struct error *error)
{
    struct backend *backend = submitter->config.backend;
    trace_begin("preload");
    const int err =
        backend->ops->preload(backend, collector_next_stream(submitter->collector), piece, error);
    trace_end();
    return err;
}

static void discard_frame(struct submitter *submitter, const struct assembled_frame *frame)
{
    const struct counters loss = {
        .value = {[FRAMES_DROPPED] = 1, [EVENTS_DROPPED] = frame->batch->n_events},
    };
    assembly_count(submitter->config.assembly, &loss);
}

static void *run(void *argument)
{
    struct submitter *submitter = argument;
    struct error error;
    int err = 0;
    struct assembled_frame frame;
    struct batch_piece piece;
    while (!err && assembly_take(submitter->config.assembly, &frame, &piece) != -ESHUTDOWN) {
        err = serve_requests(submitter, &error);
        if (frame.batch && clock_now_ns() > submitter->give_up_ns) {
            discard_frame(submitter, &frame);
        } else if (!err && frame.batch) {
            err = submit_frame(submitter, &frame, &error);
        } else if (!err && piece.bytes) {
            err = preload(submitter, piece, &error);
        }
    }
    /* Stopping closes the exposure in progress, as a reset does. */
    if (err || reset_sum(submitter, &error)) {
        fail(submitter, &error);
    }
    return NULL;
}

static int start_threads(struct submitter *submitter, struct error *error)
{
    const struct submitter_config *config = &submitter->config;
    for (enum bulk_kind kind = 0; kind < N_BULK_KINDS; kind++) {
        const struct bulk_readout_config readout = {
            kind, config->backend, config->identity, config->publish_cores, deliver,
            fail, submitter,
        };
        const int err = bulk_readout_create(&submitter->readouts[kind], &readout, error);
        if (err) {
            return err;
        }
    }
    const struct collector_config collector = {
        .backend = config->backend,
        .assembly = config->assembly,
        .publisher = config->publisher,
        .identity = config->identity,
        .cores = config->publish_cores,
        .failed = fail,
        .context = submitter,
    };
    const int err = collector_create(&submitter->collector, &collector, error);
    if (err) {
        return err;
    }
    return thread_start(&submitter->thread, "submit", config->compute_cores, run, submitter, error);
}

int submitter_create(struct submitter **out, const struct submitter_config *config,
                     struct error *error)
{
    struct submitter *submitter = calloc(1, sizeof(*submitter));
    if (!submitter) {
        return error_set(error, ENOMEM, "no memory to submit frames");
    }
    submitter->config = *config;
    submitter->live = live_settings_hold(config->live);
    submitter->snapshot_err = -EAGAIN;
    submitter->give_up_ns = UINT64_MAX;
    pthread_mutex_init(&submitter->mutex, NULL);
    const int err = start_threads(submitter, error);
    if (err) {
        submitter_destroy(submitter);
        return err;
    }
    *out = submitter;
    return 0;
}

void submitter_destroy(struct submitter *submitter)
{
    if (!submitter) {
        return;
    }
    submitter->give_up_ns = clock_now_ns() + DRAIN_LIMIT_MS * NS_PER_MS;
    thread_join(&submitter->thread);
    collector_destroy(submitter->collector);
    for (enum bulk_kind kind = 0; kind < N_BULK_KINDS; kind++) {
        bulk_readout_destroy(submitter->readouts[kind]);
    }
    live_settings_release(submitter->live);
    live_settings_release(submitter->last_live);
    live_settings_release(submitter->requests.live);
    free(submitter->snapshot.data);
    free(submitter);
}

void submitter_change(struct submitter *submitter, struct live_settings *live, bool reset)
{
    pthread_mutex_lock(&submitter->mutex);
    if (live) {
        live_settings_release(submitter->requests.live);
        submitter->requests.live = live_settings_hold(live);
    }
    submitter->requests.reset |= reset;
    pthread_mutex_unlock(&submitter->mutex);
    assembly_poke(submitter->config.assembly);
}

int submitter_snapshot_start(struct submitter *submitter, struct error *error)
{
    if (!submitter->has_frame) {
        return error_set(error, ENODATA, "there is no sum yet: no frame has been published");
    }
    pthread_mutex_lock(&submitter->mutex);
    submitter->requests.snapshot = true;
    pthread_mutex_unlock(&submitter->mutex);
    assembly_poke(submitter->config.assembly);
    return 0;
}

int submitter_snapshot_take(struct submitter *submitter, struct encoded *message)
{
    pthread_mutex_lock(&submitter->mutex);
    const int err = submitter->snapshot_err;
    *message = submitter->snapshot;
    submitter->snapshot = (struct encoded){0};
    submitter->snapshot_err = -EAGAIN;
    pthread_mutex_unlock(&submitter->mutex);
    return err;
}

int submitter_check(struct submitter *submitter, struct error *error)
{
    pthread_mutex_lock(&submitter->mutex);
    const bool failed = submitter->failed;
    if (failed) {
        *error = submitter->failure;
    }
    pthread_mutex_unlock(&submitter->mutex);
    return failed ? -EIO : 0;
}

void submitter_latency(struct submitter *submitter, struct latency_histogram *latency)
{
    collector_latency(submitter->collector, latency);
}
