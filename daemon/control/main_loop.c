#include "daemon/control/main_loop.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/control/metrics.h"
#include "daemon/control/request.h"
#include "daemon/control/signals.h"
#include "daemon/control/snapshots.h"
#include "daemon/control/status.h"
#include "daemon/control/systemd.h"
#include "support/clock.h"
#include "support/log.h"
#include "support/net/socket.h"
#include "support/numbers.h"

enum {
    TICK_MS = 100,
    REPLY_LINGER_MS = 100,
    DEAF_CLIENT_LIMIT_MS = 60000,
    SUMMARY_BYTES = 512,
};

struct service {
    struct configuration *configuration;
    struct port *control;
    struct snapshots *snapshots;
    struct engine *engine;
    struct status status;
    struct watchdog watchdog;
    uint64_t next_report_ns;
};

static int open_control(struct service *service, const struct settings *settings,
                        struct error *error)
{
    const int result = port_create(&service->control, ZMQ_ROUTER, &settings->control.security,
                                   (struct core_list){0}, error);
    if (result) {
        return result;
    }
    void *socket = port_socket(service->control);
    /* ZeroMQ cuts a connection with no reply, so it leaves requests near the limit for us to
     * refuse. */
    zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &(int64_t){4 * MIB * REQUEST_MAX_MIB}, sizeof(int64_t));
    zmq_setsockopt(socket, ZMQ_RCVHWM, &(int){2}, sizeof(int));
    /* The longest reply is a status with every pixel masked. */
    const size_t reply_bytes =
        8192 + 9 * (size_t)settings->detector.rows * settings->detector.columns;
    zmq_setsockopt(socket, ZMQ_SNDHWM, &(int){(int)MAX(128 * MIB / reply_bytes, 16)}, sizeof(int));
    zmq_setsockopt(socket, ZMQ_TCP_MAXRT, &(int){DEAF_CLIENT_LIMIT_MS}, sizeof(int));
    service->snapshots = snapshots_create(socket);
    if (!service->snapshots) {
        return error_set(error, ENOMEM, "no memory for the control socket");
    }
    return port_bind(service->control, "control.bind", settings->control.bind, error);
}

int service_create(struct service **out, struct configuration *configuration, struct error *error)
{
    const struct settings *settings = configuration->settings;
    struct service *service = calloc(1, sizeof(*service));
    if (!service) {
        return error_set(error, ENOMEM, "no memory to start");
    }
    service->configuration = configuration;
    service->watchdog = watchdog_find();
    int result = open_control(service, settings, error);
    if (result == 0 && settings->metrics.listen) {
        result = metrics_start(settings->metrics.listen, error);
    }
    result = result ? result : engine_create(&service->engine, settings, error);
    if (result) {
        service_destroy(service);
        return result;
    }
    *out = service;
    return 0;
}

void service_destroy(struct service *service)
{
    if (service) {
        engine_destroy(service->engine);
        port_destroy(service->control, REPLY_LINGER_MS);
        snapshots_destroy(service->snapshots);
        free(service);
    }
}

static void observe(struct service *service)
{
    struct metrics metrics = {.reload_failed = service->configuration->reload_failed};
    engine_observe(service->engine, &metrics.state);
    status_update(&service->status, &metrics.state, clock_now_ns());
    metrics.frames_per_second = service->status.frames_per_second;
    metrics_update(&metrics);
}

static json_t *make_status(struct service *service)
{
    return status_to_json(&service->status, engine_topics(service->engine),
                          service->configuration->json);
}

static void summarise(const struct service *service, void (*say)(const char *summary))
{
    char summary[SUMMARY_BYTES];
    status_summarise(&service->status, summary, sizeof(summary));
    say(summary);
}

static json_t *answer_status(struct service *service)
{
    observe(service);
    json_t *status = make_status(service);
    json_object_set_new(status, "instance",
                        json_integer((json_int_t)service->status.state.instance));
    return status;
}

static int obey(struct service *service, const struct caller *caller, const struct request *request,
                struct error *error)
{
    if (request->command == COMMAND_SNAPSHOT) {
        return snapshots_request(service->snapshots, caller, error);
    }
    if (request->command == COMMAND_SET &&
        configuration_set(service->configuration, service->engine, request->values, error)) {
        return -EINVAL;
    }
    if (request->command == COMMAND_RESET) {
        engine_reset(service->engine);
    }
    json_t *reply = request->command == COMMAND_STATUS ? answer_status(service)
                                                       : json_pack("{s:b}", "ok", true);
    caller_reply(caller, port_socket(service->control), reply, NULL);
    return 0;
}

/* One for each turn of the loop, so that a flood of requests delays nothing else. */
static void serve_request(struct service *service)
{
    void *socket = port_socket(service->control);
    struct caller caller;
    struct request request = {0};
    struct error error;
    zmq_msg_t body;
    zmq_msg_init(&body);
    const int result = caller_receive(&caller, socket, &body, &error);
    if (result != -EAGAIN &&
        (result || request_parse(&request, zmq_msg_data(&body), zmq_msg_size(&body), &error) ||
         obey(service, &caller, &request, &error))) {
        caller_refuse(&caller, socket, &error);
    }
    json_decref(request.values);
    zmq_msg_close(&body);
}

static void keep_time(struct service *service)
{
    observe(service);
    const uint64_t now_ns = service->status.now_ns;
    watchdog_tend(&service->watchdog, service->status.state.stalled_ns, now_ns);
    if (now_ns < service->next_report_ns) {
        return;
    }
    service->next_report_ns += roundup(now_ns + 1 - service->next_report_ns, NS_PER_S);
    json_t *status = make_status(service);
    if (status) {
        engine_publish_status(service->engine, status);
        json_decref(status);
    }
    summarise(service, systemd_say_status);
}

static void reload(struct service *service)
{
    systemd_say_reloading();
    configuration_reload(service->configuration, service->engine);
    summarise(service, systemd_say_ready);
}

static void announce(struct service *service)
{
    const struct settings *settings = service->configuration->settings;
    const struct engine_state *state = &service->status.state;
    observe(service);
    service->next_report_ns = service->status.now_ns + NS_PER_S;
    if (state->fallback) {
        log_warning(
            "using the cpu back end on %s, as compute.backend is \"auto\" and no GPU can be "
            "used: %s",
            state->device, state->fallback);
    } else {
        log_info(
            "using the %s back end on %s, as compute.backend %s", state->backend, state->device,
            settings->compute.backend == COMPUTE_AUTO ? "is \"auto\" and there is a GPU" : "asks");
    }
    log_info("ready: version %s, %u of %u x %u pixels, %u bins; results on %s, control on %s",
             PIXHIST_VERSION, settings->detector.pixel_count, settings->detector.rows,
             settings->detector.columns, settings->detector.bins, settings->publish.bind,
             settings->control.bind);
    summarise(service, systemd_say_ready);
}

static void stop(struct service *service)
{
    systemd_say_stopping();
    const uint64_t *counters = service->status.state.counters.value;
    observe(service);
    const uint64_t n_dropped = counters[FRAMES_DROPPED];
    engine_stop(service->engine);
    signals_set_forced_status(EXIT_SUCCESS);
    observe(service);
    if (counters[FRAMES_DROPPED] > n_dropped) {
        log_warning("dropped the last %" PRIu64 " frames, as compute was too far behind to publish "
                    "them in time",
                    counters[FRAMES_DROPPED] - n_dropped);
    }
    log_info("stopped after %" PRIu64 " frames", counters[FRAMES_PUBLISHED]);
}

int service_run(struct service *service, struct error *error)
{
    zmq_pollitem_t items[] = {
        {.socket = port_socket(service->control), .events = ZMQ_POLLIN},
        {.fd = engine_fd(service->engine), .events = ZMQ_POLLIN},
        {.fd = signals_fd(), .events = ZMQ_POLLIN},
    };
    signals_set_forced_status(EXIT_FAILURE);
    announce(service);
    for (unsigned wishes; !((wishes = signals_take()) & WISH_STOP);) {
        const int result = engine_tend(service->engine, error);
        if (result) {
            return result;
        }
        if (wishes & WISH_RELOAD) {
            reload(service);
        }
        serve_request(service);
        snapshots_tend(service->snapshots, service->engine);
        keep_time(service);
        zmq_poll(items, ARRAY_SIZE(items), TICK_MS);
    }
    stop(service);
    return 0;
}
