#include "daemon/engine.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <unistd.h>

#include "daemon/compute/submitter.h"
#include "daemon/config/settings.h"
#include "daemon/ingest/transport.h"
#include "support/clock.h"
#include "support/log.h"
#include "support/numbers.h"

enum {
    MIN_PIECE_BYTES = 768 << 10, /* Less than this crosses the bus faster than a thread wakes. */
};

struct engine {
    struct result_fields identity; /* The fields that never change. */
    struct backend *backend;
    struct error fallback; /* Empty unless "auto" took the CPU. */
    struct live_settings
        *live; /* The one in force, then older ones that other threads still hold. */
    struct assembly *assembly;
    struct publisher *publisher;
    struct submitter *submitter;
    struct shm_pool *shm_pool;
    struct lane *lanes[MAX_LANES];
    size_t n_lanes;
    int fd;
    uint64_t n_statuses, n_calibrations;
    bool owes_calibration; /* To a `get`. */
};

static int create_backend(struct engine *engine, const struct settings *settings,
                          struct error *error)
{
    struct backend_config config = settings_backend_config(settings);
    config.n_slots += ASSEMBLY_SPARE_SLOTS;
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
        .shard = engine->backend->config.shard,
        .memory = engine->backend->ring,
        .n_slots = settings->frames.ring,
        .slot_bytes = engine->backend->config.slot_bytes,
        .backlog_bytes = settings->ingest.backlog_mib * MIB,
        .counter_mask = UINT64_MAX >> (64 - settings->frames.counter_bits),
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

static int create_publisher(struct engine *engine, const struct settings *settings,
                            struct error *error)
{
    const struct backend_config *sizes = &engine->backend->config;
    const uint32_t n_pixels = sizes->shard.count;
    const size_t peaks_bytes =
        results_bytes(n_pixels, sizes->n_peaks) + n_pixels * sizeof(uint32_t);
    const size_t usual_bytes = MAX(peaks_bytes, backend_region_bytes(sizes));
    /* `map/mean` with every window, which a live change can ask for. */
    const size_t mean_bytes = (size_t)n_pixels * (3 * sizeof(float) * MAX_WINDOWS + 1);
    const size_t spectrum_bytes = 2 * sizeof(double) * settings->spectrum.bins;
    const size_t per_pixel_bytes = MAX(mean_bytes, points_bytes(n_pixels, sizes->n_peaks));
    const size_t cube_bytes = cube_layout_of(n_pixels, sizes->n_bins, sizes->slot_bytes).bytes;
    const struct publisher_config config = {
        .rows = settings->detector.rows,
        .columns = settings->detector.columns,
        .shard = sizes->shard,
        .bind = settings->publish.bind,
        .bulk_bind = settings->publish.bulk_bind,
        .usual_bytes = usual_bytes,
        .largest_bytes = MAX(usual_bytes, MAX(per_pixel_bytes, spectrum_bytes)),
        .largest_bulk_bytes = MAX(cube_bytes, backend_histograms_bytes(sizes)),
        .queue = settings->publish.queue,
        .cores = settings->publish.cores,
        .security = &settings->publish.security,
    };
    return publisher_create(&engine->publisher, &config, error);
}

static int create_submitter(struct engine *engine, const struct settings *settings,
                            struct error *error)
{
    const struct submitter_config config = {
        .backend = engine->backend,
        .assembly = engine->assembly,
        .publisher = engine->publisher,
        .identity = engine->identity,
        .compute_cores = settings->compute.cores,
        .publish_cores = settings->publish.cores,
        .live = engine->live,
        .timeout_ns = settings->frames.timeout_ms * NS_PER_MS,
        .notify_fd = engine->fd,
    };
    return submitter_create(&engine->submitter, &config, error);
}

static int share_memory(void *context, void *memory, size_t bytes, struct error *error)
{
    struct backend *backend = context;
    return backend->ops->share(backend, memory, bytes, error);
}

static void unshare_memory(void *context, void *memory)
{
    struct backend *backend = context;
    backend->ops->unshare(backend, memory);
}

static int create_shm_pool(struct engine *engine, const struct settings *settings,
                           struct error *error)
{
    const struct shm_pool_config config = {
        .ring_bytes = settings->ingest.shared_mib * MIB,
        .n_lanes = (uint32_t)(settings->ingest.bind.n_items + settings->ingest.connect.n_items),
        .share = share_memory,
        .unshare = unshare_memory,
        .context = engine->backend,
    };
    engine->shm_pool = shm_pool_create(&config);
    return engine->shm_pool ? 0 : error_set(error, ENOMEM, "no memory to start");
}

static struct core_list one_of(struct core_list list, size_t index)
{
    return list.n_cores ? (struct core_list){&list.cores[index % list.n_cores], 1} : list;
}

static int create_lanes(struct engine *engine, const struct settings *settings, struct error *error)
{
    const struct string_list bind = settings->ingest.bind, connect = settings->ingest.connect;
    for (size_t i = 0; i < bind.n_items + connect.n_items; i++) {
        const struct lane_config config = {
            .index = (uint8_t)i,
            .endpoint = i < bind.n_items ? bind.items[i] : connect.items[i - bind.n_items],
            .connects = i >= bind.n_items,
            .drops = settings->ingest.overload == OVERLOAD_DROP,
            .queue = settings->ingest.queue,
            .max_message_bytes = engine->backend->config.slot_bytes,
            .udp_buffer_bytes = settings->ingest.udp_buffer_mib * MIB,
            .udp_idle_ns = settings->ingest.udp_idle_ms * NS_PER_MS,
            .cores = one_of(settings->ingest.cores, 2 * i),
            .io_cores = one_of(settings->ingest.cores, 2 * i + 1),
            .security = &settings->ingest.security,
            .assembly = engine->assembly,
            .shm_pool = engine->shm_pool,
        };
        const int err = lane_open(&engine->lanes[i], &config, error);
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
    engine->identity = (struct result_fields){
        .version = PIXHIST_RESULTS_VERSION,
        .instance = bits >> 11, /* 53 bits, which survive JSON and JavaScript. */
        .rows = settings->detector.rows,
        .columns = settings->detector.columns,
        .bins = settings->detector.bins,
        .first_pixel = settings->detector.first_pixel,
        .pixel_count = settings->detector.pixel_count,
    };
    return 0;
}

/* Such a window is allowed, but is most often a range of values with maps.unit left as it was. */
static void warn_of_empty_windows(const struct settings *settings)
{
    for (size_t i = 0; settings->maps.unit == MAPS_IN_BINS && i < settings->maps.windows.n_items;
         i++) {
        const struct map_window window = settings->maps.ranges[i];
        if (ceilf(MAX(window.low, 0)) > MIN(window.high, (float)settings->detector.bins - 1)) {
            log_warning("maps.windows: \"%s\" holds no bin; for calibrated values, set maps.unit "
                        "to \"value\"",
                        settings->maps.windows.items[i]);
        }
    }
}

static int add_live_settings(struct engine *engine, const struct settings *settings,
                             struct error *error)
{
    const double rate = settings->publish.rate;
    const struct live_config config = {
        .analysis = settings_analysis(settings),
        .window = {settings->histogram.mode == MODE_BLOCK, settings->histogram.window},
        .unit = settings->calibration.unit,
        .window_names = settings->maps.names,
        .pace = {rate > 0 ? (uint64_t)MIN(NS_PER_S / rate, 1e18) : 0, settings->publish.every},
    };
    warn_of_empty_windows(settings);
    return live_settings_create(&engine->live, engine->backend, &config, engine->live, error);
}

static int create_live_settings(struct engine *engine, const struct settings *settings,
                                struct error *error)
{
    /* A window that memory can't hold is a fault of the configuration. */
    const int err = add_live_settings(engine, settings, error);
    return err == -ENOMEM ? -EINVAL : err;
}

int engine_create(struct engine **out, const struct settings *settings, struct error *error)
{
    static int (*const STAGES[])(struct engine *, const struct settings *, struct error *) = {
        create_identity,  create_backend,   create_live_settings, create_assembly,
        create_publisher, create_submitter, create_shm_pool,      create_lanes,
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
        lane_close(engine->lanes[--engine->n_lanes]);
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
    shm_pool_destroy(engine->shm_pool);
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

static struct result calibration_result(const struct engine *engine, uint64_t sequence)
{
    struct result result = {RESULT_NOTICE, engine->identity,
                            .calibration = &engine->live->calibration};
    result.fields.sequence = sequence;
    result_set_unit(&result, engine->live->unit);
    return result;
}

static void publish_calibration(struct engine *engine, bool changed)
{
    if (publisher_calibration_due(engine->publisher, changed)) {
        struct result result = calibration_result(engine, engine->n_calibrations++);
        publisher_send(engine->publisher, TOPIC_CALIBRATION, &result);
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
    const int err = add_live_settings(engine, settings, error);
    if (err) {
        return err;
    }
    struct live_settings *live = engine->live;
    publish_calibration(engine, true);
    submitter_change(engine->submitter, live,
                     live_settings_resets(live, engine->backend->config.shard.count));
    assembly_set_mask(engine->assembly, live->mask);
    live_settings_release(live->older);
    return 0;
}

void engine_reset(struct engine *engine)
{
    submitter_change(engine->submitter, NULL, true);
}

int engine_query(struct engine *engine, const char *topic, struct error *error)
{
    struct named_topic named;
    if (topic && publisher_parse_topic(engine->publisher, topic, &named, error)) {
        return -EINVAL;
    }
    if (topic && named.kind == RESULT_NOTICE) {
        engine->owes_calibration = true;
        eventfd_write(engine->fd, 1);
        return 0;
    }
    return submitter_query(engine->submitter, topic ? &named : NULL, error);
}

static int wrap(struct encoded reply, zmq_msg_t *message)
{
    if (zmq_msg_init_data(message, reply.data, reply.bytes, publisher_free, NULL)) {
        free(reply.data);
        return -ENOMEM;
    }
    return 0;
}

static int encode_reply(struct result result, zmq_msg_t *message)
{
    struct encoded reply;
    return encode_result(&reply, NULL, &result) ? -ENOMEM : wrap(reply, message);
}

int engine_take_reply(struct engine *engine, bool is_snapshot, zmq_msg_t *message)
{
    if (!is_snapshot && engine->owes_calibration) {
        engine->owes_calibration = false;
        return encode_reply(calibration_result(engine, NO_SEQUENCE), message);
    }
    struct encoded reply;
    const int err = submitter_take_reply(engine->submitter, is_snapshot, &reply);
    return err ? err : wrap(reply, message);
}

int engine_status_reply(struct engine *engine, json_t *status, zmq_msg_t *message)
{
    struct result result = {RESULT_NOTICE, engine->identity, .members = status};
    result.fields.sequence = NO_SEQUENCE;
    return encode_reply(result, message);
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
    state->counters.value[TOPICS_REFUSED] += publisher_n_refused(engine->publisher);
    if (engine->submitter) {
        submitter_latency(engine->submitter, &state->latency);
    }
}

json_t *engine_topics(struct engine *engine)
{
    return publisher_topics(engine->publisher);
}

void engine_publish_status(struct engine *engine, json_t *status)
{
    struct result result = {RESULT_NOTICE, engine->identity, .members = status};
    result.fields.sequence = engine->n_statuses++;
    publisher_send(engine->publisher, TOPIC_STATUS, &result);
}
