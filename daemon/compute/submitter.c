#include "daemon/compute/submitter.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "support/clock.h"
#include "support/log.h"
#include "support/trace.h"

enum {
    /* A stop may take 2 s in all, which must also cover the last frame and the exposure. */
    DRAIN_LIMIT_MS = 1000,
};

struct requests {
    struct live_settings *live; /* Held, or NULL. */
    bool reset, snapshot;
    struct named_topic get; /* Of kind 0 if there is none. */
};

struct reply {
    bool is_ready;
    struct encoded message;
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
    struct log_limit limit;
    uint64_t paced_ns;   /* For pace_allows(). */
    uint64_t overdue_ns; /* When the last frame gets the results that it was denied; or never. */

    pthread_mutex_t mutex; /* Guards the rest. */
    struct requests requests;
    struct reply snapshot, get;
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

static void leave_reply(struct submitter *submitter, struct reply *reply, struct encoded message)
{
    pthread_mutex_lock(&submitter->mutex);
    *reply = (struct reply){true, message};
    pthread_mutex_unlock(&submitter->mutex);
    eventfd_write(submitter->config.notify_fd, 1);
}

static void answer_get(void *context, struct encoded message)
{
    struct submitter *submitter = context;
    leave_reply(submitter, &submitter->get, message);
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
    leave_reply(submitter, &submitter->snapshot, message);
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

static int submit_job(struct submitter *submitter, struct step *step, struct job job,
                      bool has_results, struct error *error)
{
    struct backend *backend = submitter->config.backend;
    struct job_regions room;
    job.analysis = submitter->live->analysis;
    job.sum = submitter->live->accumulator->sum;
    if (has_results) {
        messages_order(&job, &room, &step->wanted);
    }
    trace_begin("submit");
    int err = backend->ops->submit(backend, step->stream, &job, error);
    if (err == -ENOMEM) {
        log_limited(&submitter->limit, COUNTERS[TOPICS_REFUSED].name, "%s", error->text);
        assembly_count(submitter->config.assembly,
                       &(struct counters){.value[TOPICS_REFUSED] = job.n_regions + job.n_spectra});
        messages_leave_out_regions(&job, &step->wanted);
        err = backend->ops->submit(backend, step->stream, &job, error);
    }
    trace_end();
    if (err) {
        return err;
    }
    if (job.batch || submitter->last_live) {
        live_settings_release(submitter->last_live);
        submitter->last_live = live_settings_hold(submitter->live);
    }
    step->live = live_settings_hold(submitter->live);
    step->readout = job.cube ? submitter->readouts[BULK_CUBE] : NULL;
    step->restart = job.restart;
    step->has_results = has_results;
    collector_push(submitter->collector);
    return 0;
}

/* Describes the sum as it stands: for a `get` of the topic, or with NULL for the subscribers. */
static int describe(struct submitter *submitter, const struct named_topic *topic,
                    struct error *error)
{
    struct step *step = collector_next(submitter->collector, topic ? STEP_GET : STEP_OVERDUE);
    publisher_wanted(submitter->config.publisher, &step->wanted);
    const struct job job = {.restart = !submitter->last_live,
                            .upcoming = messages_products(&step->wanted)};
    if (topic) {
        step->wanted = (struct wanted_topics){.n_named = 1, .named = {*topic}};
    }
    return submit_job(submitter, step, job, true, error);
}

/* Gives the last frame its results, if the pace has denied them. */
static int catch_up(struct submitter *submitter, struct error *error)
{
    const bool is_owed = submitter->overdue_ns != UINT64_MAX;
    submitter->overdue_ns = UINT64_MAX;
    return is_owed ? describe(submitter, NULL, error) : 0;
}

static int close_exposure(struct submitter *submitter, struct error *error)
{
    struct wanted_topics wanted;
    publisher_wanted(submitter->config.publisher, &wanted);
    const int err = catch_up(submitter, error);
    return !err && wanted.exposure ? read_out_sum(submitter, BULK_EXPOSURE, error) : err;
}

/* `next` is the settings that follow. */
static int reset_sum(struct submitter *submitter, struct live_settings *next, struct error *error)
{
    const bool closes =
        sum_position_reset(&submitter->position, submitter->live->accumulator->window);
    const int err = closes ? close_exposure(submitter, error) : catch_up(submitter, error);
    live_settings_release(submitter->last_live);
    submitter->last_live = NULL;
    if (!err) {
        collector_next(submitter->collector, STEP_RESET)->live = live_settings_hold(next);
        collector_push(submitter->collector);
    }
    return err;
}

static int serve_requests(struct submitter *submitter, struct error *error)
{
    pthread_mutex_lock(&submitter->mutex);
    const struct requests requests = submitter->requests;
    submitter->requests = (struct requests){0};
    pthread_mutex_unlock(&submitter->mutex);

    struct live_settings *next = requests.live ? requests.live : submitter->live;
    int err = requests.reset ? reset_sum(submitter, next, error) : 0;
    if (requests.live) {
        live_settings_release(submitter->live);
        submitter->live = requests.live;
    }
    if (!err && requests.get.kind) {
        err = describe(submitter, &requests.get, error);
    }
    return !err && requests.snapshot ? read_out_sum(submitter, BULK_SNAPSHOT, error) : err;
}

static int add_frame(struct submitter *submitter, const struct assembled_frame *frame,
                     struct sum_step sum_step, struct error *error)
{
    struct step *step = collector_next(submitter->collector, STEP_FRAME);
    const uint64_t now_ns = clock_now_ns();
    const bool has_results =
        pace_allows(submitter->live->pace, &submitter->paced_ns, frame->number, now_ns) ||
        frame->last || sum_step.closes_after;
    submitter->overdue_ns = has_results ? UINT64_MAX : now_ns + submitter->config.timeout_ns;
    submitter->has_frame = true;
    step->frame = *frame;
    publisher_wanted(submitter->config.publisher, &step->wanted);
    const struct job job = {
        .batch = frame->batch,
        .restart = sum_step.restarts,
        .upcoming = messages_products(&step->wanted),
        .cube = step->wanted.cube ? claim(submitter, BULK_CUBE) : NULL,
    };
    return submit_job(submitter, step, job, has_results, error);
}

static int submit_frame(struct submitter *submitter, const struct assembled_frame *frame,
                        struct error *error)
{
    const struct sum_step sum_step =
        sum_position_advance(&submitter->position, submitter->live->accumulator->window, frame->sum,
                             frame->number, frame->last);
    int err = sum_step.closes_before ? close_exposure(submitter, error) : 0;
    if (!err) {
        err = add_frame(submitter, frame, sum_step, error);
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
    while (!err && assembly_take(submitter->config.assembly, submitter->overdue_ns, &frame,
                                 &piece) != -ESHUTDOWN) {
        err = serve_requests(submitter, &error);
        if (frame.batch && clock_now_ns() > submitter->give_up_ns) {
            discard_frame(submitter, &frame);
        } else if (!err && frame.batch) {
            err = submit_frame(submitter, &frame, &error);
        } else if (!err && piece.bytes) {
            err = preload(submitter, piece, &error);
        }
        if (!err && !frame.batch && clock_now_ns() >= submitter->overdue_ns) {
            err = catch_up(submitter, &error);
        }
    }
    /* Stopping closes the exposure in progress, as a reset does. */
    if (err || reset_sum(submitter, submitter->live, &error)) {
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
        .replied = answer_get,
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
    submitter->give_up_ns = submitter->overdue_ns = UINT64_MAX;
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
    free(submitter->snapshot.message.data);
    free(submitter->get.message.data);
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

int submitter_query(struct submitter *submitter, const struct named_topic *topic,
                    struct error *error)
{
    if (!submitter->has_frame) {
        return error_set(error, ENODATA, "there is no sum yet: no frame has been published");
    }
    pthread_mutex_lock(&submitter->mutex);
    if (topic) {
        submitter->requests.get = *topic;
    } else {
        submitter->requests.snapshot = true;
    }
    pthread_mutex_unlock(&submitter->mutex);
    assembly_poke(submitter->config.assembly);
    return 0;
}

int submitter_take_reply(struct submitter *submitter, bool is_snapshot, struct encoded *message)
{
    struct reply *place = is_snapshot ? &submitter->snapshot : &submitter->get;
    pthread_mutex_lock(&submitter->mutex);
    const struct reply reply = *place;
    *place = (struct reply){0};
    pthread_mutex_unlock(&submitter->mutex);
    *message = reply.message;
    return !reply.is_ready ? -EAGAIN : message->data ? 0 : -ENOMEM;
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
