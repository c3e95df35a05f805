#include "daemon/compute/submitter.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "support/clock.h"
#include "support/trace.h"

enum {
    DRAIN_LIMIT_MS = 1000, /* A stop has 2 s, also for the last frame and the exposure. */
};

struct requests {
    struct plan *plan; /* Held, or NULL. */
    bool reset, snapshot;
};

struct pipeline {
    struct pipeline_config config;
    struct collector *collector;
    struct exporter *exporters[N_EXPORT_KINDS];
    struct thread thread;
    _Atomic bool has_frame;
    _Atomic uint64_t give_up_ns; /* Once stopping: when to discard the frames that are left. */

    /* The submitting thread's. */
    struct plan *plan;
    struct plan *last_plan; /* Of the last job; NULL while the sum is empty. */
    struct boundary boundary;

    pthread_mutex_t mutex; /* Guards the rest. */
    struct requests requests;
    int snapshot_err; /* -EAGAIN until one is ready. */
    zmq_msg_t snapshot;
    bool failed;
    struct error failure;
};

static void fail(void *context, const struct error *error)
{
    struct pipeline *pipeline = context;
    pthread_mutex_lock(&pipeline->mutex);
    if (!pipeline->failed) {
        pipeline->failed = true;
        pipeline->failure = *error;
    }
    pthread_mutex_unlock(&pipeline->mutex);
    eventfd_write(pipeline->config.notify_fd, 1);
}

static void deliver(void *context, enum export_kind kind, zmq_msg_t *message)
{
    struct pipeline *pipeline = context;
    if (kind != EXPORT_SNAPSHOT) {
        if (message) {
            publisher_send(pipeline->config.publisher, true, message);
        } else {
            intake_count(pipeline->config.intake, &(struct counters){.value[TOPICS_REFUSED] = 1});
        }
        return;
    }
    pthread_mutex_lock(&pipeline->mutex);
    pipeline->snapshot_err = message ? zmq_msg_move(&pipeline->snapshot, message) : -ENOMEM;
    pthread_mutex_unlock(&pipeline->mutex);
    eventfd_write(pipeline->config.notify_fd, 1);
}

/* NULL, and reported as such, if there is no memory for it. */
static struct parcel *claim(struct pipeline *pipeline, enum export_kind kind)
{
    struct parcel *parcel = exporter_claim(pipeline->exporters[kind]);
    if (!parcel) {
        deliver(pipeline, kind, NULL);
    }
    return parcel;
}

/* Sends out the histograms of the sum as it stands. */
static int export_sum(struct pipeline *pipeline, enum export_kind kind, struct error *error)
{
    struct backend *backend = pipeline->config.backend;
    struct parcel *parcel = claim(pipeline, kind);
    if (!parcel) {
        return 0;
    }
    if (pipeline->last_plan) {
        const int err = backend->ops->export_histograms(backend, parcel, error);
        if (err) {
            return err;
        }
    }
    struct step *step = collector_next(pipeline->collector, STEP_EXPORT);
    step->exporter = pipeline->exporters[kind];
    /* An exposure that a change of settings closes keeps the calibration that it was taken with. */
    step->plan = plan_hold(kind == EXPORT_EXPOSURE ? pipeline->last_plan : pipeline->plan);
    collector_push(pipeline->collector);
    return 0;
}

static int close_exposure(struct pipeline *pipeline, struct error *error)
{
    struct demand demand;
    publisher_demand(pipeline->config.publisher, &demand);
    return demand.exposure ? export_sum(pipeline, EXPORT_EXPOSURE, error) : 0;
}

static int reset_sum(struct pipeline *pipeline, struct error *error)
{
    const bool closes = boundary_reset(&pipeline->boundary, pipeline->plan->accumulator->window);
    const int err = closes ? close_exposure(pipeline, error) : 0;
    plan_release(pipeline->last_plan);
    pipeline->last_plan = NULL;
    collector_next(pipeline->collector, STEP_RESET);
    collector_push(pipeline->collector);
    return err;
}

static int serve_requests(struct pipeline *pipeline, struct error *error)
{
    pthread_mutex_lock(&pipeline->mutex);
    const struct requests requests = pipeline->requests;
    pipeline->requests = (struct requests){0};
    pthread_mutex_unlock(&pipeline->mutex);

    const int err = requests.reset ? reset_sum(pipeline, error) : 0;
    if (requests.plan) {
        plan_release(pipeline->plan);
        pipeline->plan = requests.plan;
    }
    return !err && requests.snapshot ? export_sum(pipeline, EXPORT_SNAPSHOT, error) : err;
}

static int submit_job(struct pipeline *pipeline, struct frame *frame, bool restart,
                      struct error *error)
{
    struct step *step = collector_next(pipeline->collector, STEP_FRAME);
    struct region regions[BACKEND_MAX_REGIONS];
    publisher_demand(pipeline->config.publisher, &step->demand);
    for (uint32_t i = 0; i < step->demand.n_watches; i++) {
        regions[i] = step->demand.watches[i].region;
    }
    const struct job job = {
        .batch = &frame->batch,
        .recipe = pipeline->plan->recipe,
        .sum = pipeline->plan->accumulator->sum,
        .restart = restart,
        .regions = regions,
        .n_regions = step->demand.n_watches,
        .cube = step->demand.cube ? claim(pipeline, EXPORT_CUBE) : NULL,
    };
    struct backend *backend = pipeline->config.backend;
    trace_begin("submit");
    const int err = backend->ops->submit(backend, step->stream, &job, error);
    trace_end();
    if (err) {
        return err;
    }
    plan_release(pipeline->last_plan);
    pipeline->last_plan = plan_hold(pipeline->plan);
    pipeline->has_frame = true;
    step->plan = plan_hold(pipeline->plan);
    step->exporter = job.cube ? pipeline->exporters[EXPORT_CUBE] : NULL;
    step->frame = frame;
    step->restart = restart;
    collector_push(pipeline->collector);
    return 0;
}

static int submit_frame(struct pipeline *pipeline, struct frame *frame, struct error *error)
{
    const struct crossing crossing =
        boundary_cross(&pipeline->boundary, pipeline->plan->accumulator->window, frame->run,
                       frame->number, frame->last);
    int err = crossing.closes_before ? close_exposure(pipeline, error) : 0;
    if (!err) {
        err = submit_job(pipeline, frame, crossing.restarts, error);
    }
    return !err && crossing.closes_after ? close_exposure(pipeline, error) : err;
}

static int preload(struct pipeline *pipeline, struct batch_piece piece, struct error *error)
{
    struct backend *backend = pipeline->config.backend;
    trace_begin("preload");
    const int err =
        backend->ops->preload(backend, collector_next_stream(pipeline->collector), piece, error);
    trace_end();
    return err;
}

static void discard_frame(struct pipeline *pipeline, const struct frame *frame)
{
    const struct counters loss = {
        .value = {[FRAMES_DROPPED] = 1, [EVENTS_DROPPED] = frame->batch.n_events},
    };
    intake_count(pipeline->config.intake, &loss);
}

static void *run(void *argument)
{
    struct pipeline *pipeline = argument;
    struct error error;
    int err = 0;
    struct frame *frame;
    struct batch_piece piece;
    while (!err && intake_take(pipeline->config.intake, &frame, &piece) != -ESHUTDOWN) {
        err = serve_requests(pipeline, &error);
        if (frame && clock_now_ns() > pipeline->give_up_ns) {
            discard_frame(pipeline, frame);
        } else if (!err && frame) {
            err = submit_frame(pipeline, frame, &error);
        } else if (!err && piece.bytes) {
            err = preload(pipeline, piece, &error);
        }
    }
    /* Stopping closes the exposure in progress, as a reset does. */
    if (err || reset_sum(pipeline, &error)) {
        fail(pipeline, &error);
    }
    return NULL;
}

static int start_threads(struct pipeline *pipeline, struct error *error)
{
    const struct pipeline_config *config = &pipeline->config;
    for (enum export_kind kind = 0; kind < N_EXPORT_KINDS; kind++) {
        const struct exporter_config exporter = {
            kind, config->backend, config->identity, config->publish_cores, deliver, pipeline,
        };
        const int err = exporter_create(&pipeline->exporters[kind], &exporter, error);
        if (err) {
            return err;
        }
    }
    const struct collector_config collector = {
        .backend = config->backend,
        .intake = config->intake,
        .publisher = config->publisher,
        .identity = config->identity,
        .cores = config->publish_cores,
        .failed = fail,
        .context = pipeline,
    };
    const int err = collector_create(&pipeline->collector, &collector, error);
    return err ? err
               : thread_start(&pipeline->thread, "submit", config->compute_cores, run, pipeline,
                              error);
}

int pipeline_create(struct pipeline **out, const struct pipeline_config *config,
                    struct error *error)
{
    struct pipeline *pipeline = calloc(1, sizeof(*pipeline));
    if (!pipeline) {
        return error_set(error, ENOMEM, "no memory for the pipeline");
    }
    pipeline->config = *config;
    pipeline->plan = plan_hold(config->plan);
    pipeline->snapshot_err = -EAGAIN;
    pipeline->give_up_ns = UINT64_MAX;
    pthread_mutex_init(&pipeline->mutex, NULL);
    zmq_msg_init(&pipeline->snapshot);
    const int err = start_threads(pipeline, error);
    if (err) {
        pipeline_destroy(pipeline);
        return err;
    }
    *out = pipeline;
    return 0;
}

void pipeline_destroy(struct pipeline *pipeline)
{
    if (!pipeline) {
        return;
    }
    pipeline->give_up_ns = clock_now_ns() + DRAIN_LIMIT_MS * NS_PER_MS;
    thread_join(&pipeline->thread);
    collector_destroy(pipeline->collector);
    for (enum export_kind kind = 0; kind < N_EXPORT_KINDS; kind++) {
        exporter_destroy(pipeline->exporters[kind]);
    }
    plan_release(pipeline->plan);
    plan_release(pipeline->last_plan);
    plan_release(pipeline->requests.plan);
    zmq_msg_close(&pipeline->snapshot);
    free(pipeline);
}

void pipeline_change(struct pipeline *pipeline, struct plan *plan, bool reset)
{
    pthread_mutex_lock(&pipeline->mutex);
    if (plan) {
        plan_release(pipeline->requests.plan);
        pipeline->requests.plan = plan_hold(plan);
    }
    pipeline->requests.reset |= reset;
    pthread_mutex_unlock(&pipeline->mutex);
    intake_poke(pipeline->config.intake);
}

int pipeline_snapshot_start(struct pipeline *pipeline, struct error *error)
{
    if (!pipeline->has_frame) {
        return error_set(error, ENODATA, "there is no sum yet: no frame has been published");
    }
    pthread_mutex_lock(&pipeline->mutex);
    pipeline->requests.snapshot = true;
    pthread_mutex_unlock(&pipeline->mutex);
    intake_poke(pipeline->config.intake);
    return 0;
}

int pipeline_snapshot_take(struct pipeline *pipeline, zmq_msg_t *message)
{
    pthread_mutex_lock(&pipeline->mutex);
    const int err = pipeline->snapshot_err;
    if (!err) {
        zmq_msg_move(message, &pipeline->snapshot);
    }
    pipeline->snapshot_err = -EAGAIN;
    pthread_mutex_unlock(&pipeline->mutex);
    return err;
}

int pipeline_check(struct pipeline *pipeline, struct error *error)
{
    pthread_mutex_lock(&pipeline->mutex);
    const bool failed = pipeline->failed;
    if (failed) {
        *error = pipeline->failure;
    }
    pthread_mutex_unlock(&pipeline->mutex);
    return failed ? -EIO : 0;
}

void pipeline_latency(struct pipeline *pipeline, struct latency *latency)
{
    collector_latency(pipeline->collector, latency);
}
