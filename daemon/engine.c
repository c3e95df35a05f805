#include "daemon/engine.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <unistd.h>

#include "daemon/compute/submitter.h"
#include "daemon/ingest/zmq.h"
#include "support/clock.h"

enum {
    MIN_PIECE_BYTES = 768 << 10, /* Less than this crosses the bus faster than a thread wakes. */
};

struct engine {
    struct identity identity;
    struct backend *backend;
    struct error fallback; /* Empty unless "auto" took the CPU. */
    struct live_settings
        *live; /* The one in force, then older ones that other threads still hold. */
    struct assembly *assembly;
    struct publisher *publisher;
    struct submitter *submitter;
    struct lane *lanes[SETTINGS_MAX_LANES];
    size_t n_lanes;
    int fd;
    uint64_t n_statuses, n_calibrations;
    json_t *status; /* While it is being published. */
};

static int create_backend(struct engine *engine, const struct settings *settings,
                          struct error *error)
{
    const struct backend_config config = settings_backend_config(settings);
    if (settings->compute.backend != COMPUTE_CPU) {
        const int err = backend_create_cuda(&engine->backend, &config, error);
        if (err != -ENODEV) {
            return err;
        }
        if (settings->compute.backend == COMPUTE_CUDA) {
            return error_set(error, ENODEV, "compute.backend is \"cuda\", but %s", error->text);
        }
        engine->fallback = *error;
    }
    return backend_create_cpu(&engine->backend, &config, error);
}

static int create_assembly(struct engine *engine, const struct settings *settings,
                           struct error *error)
{
    const bool by_clock = settings->frames.cut == CUT_BY_CLOCK;
    const struct assembly_config config = {
        .shard = engine->identity.shard,
        .memory = engine->backend->ring,
        .n_slots = settings->frames.ring,
        .slot_bytes = engine->backend->config.slot_bytes,
        .timeout_ns = settings->frames.timeout_ms * NS_PER_MS,
        .period_ns = by_clock ? (uint64_t)llround(NS_PER_S / settings->frames.rate) : 0,
        .drop = settings->ingest.overload == OVERLOAD_DROP,
        .piece_bytes = engine->backend->preloads ? MIN_PIECE_BYTES : 0,
    };
    engine->assembly = assembly_create(&config);
    if (!engine->assembly) {
        return error_set(error, ENOMEM, "no memory to assemble %u frames (frames.ring)",
                         config.n_slots);
    }
    assembly_set_mask(engine->assembly, engine->live->mask);
    return 0;
}

static int create_submitter(struct engine *engine, const struct settings *settings,
                            struct error *error)
{
    const int err = publisher_create(&engine->publisher, settings, &engine->backend->config,
                                     engine->assembly, error);
    const struct submitter_config config = {
        .backend = engine->backend,
        .assembly = engine->assembly,
        .publisher = engine->publisher,
        .identity = engine->identity,
        .compute_cores = settings->compute.cores,
        .publish_cores = settings->publish.cores,
        .live = engine->live,
        .notify_fd = engine->fd,
    };
    return err ? err : submitter_create(&engine->submitter, &config, error);
}

static int create_lanes(struct engine *engine, const struct settings *settings, struct error *error)
{
    while (engine->n_lanes < settings->ingest.bind.n_items + settings->ingest.connect.n_items) {
        const int err = lane_create(&engine->lanes[engine->n_lanes], settings, engine->n_lanes,
                                    engine->assembly, error);
        if (err) {
            return err;
        }
        engine->n_lanes++;
    }
    return 0;
}

static int create_identity(struct engine *engine, const struct settings *settings,
                           struct error *error)
{
    uint64_t bits;
    engine->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (engine->fd < 0 || getrandom(&bits, sizeof(bits), 0) < 0) {
        return error_set(error, errno, "cannot start: %s", strerror(errno));
    }
    engine->identity = (struct identity){
        .instance = bits >> 11, /* 53 bits, which survive JSON and JavaScript. */
        .rows = settings->detector.rows,
        .columns = settings->detector.columns,
        .n_bins = settings->detector.bins,
        .shard = {settings->detector.first_pixel, settings->detector.pixel_count},
    };
    return 0;
}

static int create_live_settings(struct engine *engine, const struct settings *settings,
                                struct error *error)
{
    /* A window that memory can't hold is a fault of the configuration. */
    const int err = live_settings_create(&engine->live, engine->backend, settings, NULL, error);
    return err == -ENOMEM ? -EINVAL : err;
}

int engine_create(struct engine **out, const struct settings *settings, struct error *error)
{
    static int (*const STAGES[])(struct engine *, const struct settings *, struct error *) = {
        create_identity, create_backend,   create_live_settings,
        create_assembly, create_submitter, create_lanes,
    };
    struct engine *engine = calloc(1, sizeof(*engine));
    if (!engine) {
        return error_set(error, ENOMEM, "no memory to start");
    }
    for (size_t i = 0; i < sizeof(STAGES) / sizeof(STAGES[0]); i++) {
        const int err = STAGES[i](engine, settings, error);
        if (err) {
            engine_destroy(engine);
            return err;
        }
    }
    *out = engine;
    return 0;
}

void engine_stop(struct engine *engine)
{
    if (!engine->submitter) {
        return;
    }
    for (size_t i = 0; i < engine->n_lanes; i++) {
        lane_stop(engine->lanes[i]);
    }
    assembly_unblock(engine->assembly);
    while (engine->n_lanes > 0) {
        lane_destroy(engine->lanes[--engine->n_lanes]);
    }
    assembly_close(engine->assembly);
    submitter_destroy(engine->submitter);
    engine->submitter = NULL;
}

void engine_destroy(struct engine *engine)
{
    if (!engine) {
        return;
    }
    engine_stop(engine);
    publisher_destroy(engine->publisher);
    assembly_destroy(engine->assembly);
    if (engine->backend) {
        live_settings_release(engine->live);
        live_settings_reap(&engine->live, engine->backend);
        engine->backend->ops->destroy(engine->backend);
    }
    close(engine->fd);
    free(engine);
}

int engine_fd(const struct engine *engine)
{
    return engine->fd;
}

static void write_calibration(struct pixhist_writer *writer, void *context)
{
    const struct engine *engine = context;
    report_envelope(writer, &engine->identity, engine->n_calibrations);
    report_calibration(writer, engine->live);
}

static void publish_calibration(struct engine *engine, bool changed)
{
    if (publisher_calibration_due(engine->publisher, changed)) {
        publisher_publish(engine->publisher, TOPIC_NAMES[TOPIC_CALIBRATION], write_calibration,
                          engine);
        engine->n_calibrations++;
    }
}

int engine_update(struct engine *engine, struct error *error)
{
    eventfd_t n_wakeups;
    eventfd_read(engine->fd, &n_wakeups);
    publish_calibration(engine, false);
    live_settings_reap(&engine->live, engine->backend);
    return submitter_check(engine->submitter, error);
}

int engine_apply(struct engine *engine, const struct settings *settings, struct error *error)
{
    live_settings_reap(&engine->live, engine->backend);
    const int err =
        live_settings_create(&engine->live, engine->backend, settings, engine->live, error);
    if (err) {
        return err;
    }
    struct live_settings *live = engine->live;
    publish_calibration(engine, true);
    submitter_change(engine->submitter, live,
                     live_settings_resets(live, engine->identity.shard.count));
    assembly_set_mask(engine->assembly, live->mask);
    live_settings_release(live->older);
    return 0;
}

void engine_reset(struct engine *engine)
{
    submitter_change(engine->submitter, NULL, true);
}

int engine_snapshot_start(struct engine *engine, struct error *error)
{
    return submitter_snapshot_start(engine->submitter, error);
}

int engine_snapshot_take(struct engine *engine, zmq_msg_t *message)
{
    return submitter_snapshot_take(engine->submitter, message);
}

void engine_observe(struct engine *engine, struct engine_state *state)
{
    struct assembly_state assembly;
    assembly_observe(engine->assembly, &assembly);
    *state = (struct engine_state){
        .backend = engine->backend->name,
        .device = engine->backend->device,
        .fallback = engine->fallback.text[0] ? engine->fallback.text : NULL,
        .instance = engine->identity.instance,
        .busy = assembly.busy,
        .stalled_ns = assembly.stalled_ns,
        .ring_used = assembly.ring_used,
        .ring_size = assembly.ring_size,
        .counters = assembly.counters,
    };
    if (engine->submitter) {
        submitter_latency(engine->submitter, &state->latency);
    }
}

json_t *engine_topics(struct engine *engine)
{
    return publisher_topics(engine->publisher);
}

static void write_status(struct pixhist_writer *writer, void *context)
{
    const struct engine *engine = context;
    report_envelope(writer, &engine->identity, engine->n_statuses);
    report_members(writer, engine->status);
}

void engine_publish_status(struct engine *engine, json_t *status)
{
    engine->status = status;
    publisher_publish(engine->publisher, TOPIC_NAMES[TOPIC_STATUS], write_status, engine);
    engine->n_statuses++;
}
