#include "daemon/control/main_loop.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/control/metrics.h"
#include "daemon/control/queries.h"
#include "daemon/control/request.h"
#include "daemon/control/signals.h"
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

struct main_loop {
    struct configuration *configuration;
    struct net_socket *control;
    struct queries *snapshots, *gets;
    struct engine *engine;
    struct status status;
    struct watchdog watchdog;
    uint64_t next_report_ns;
};

static int open_control(struct main_loop *loop, const struct settings *settings,
                        struct error *error)
{
    const int result = net_socket_create(&loop->control, ZMQ_ROUTER, &settings->control.security,
                                         (struct core_list){0}, error);
    if (result) {
        return result;
    }
    void *socket = net_socket_handle(loop->control);
    /* ZeroMQ enforces its limit by cutting the connection with no reply. Its limit is therefore
     * higher than ours, so that a request that is a little too large gets an error. */
    zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &(int64_t){4 * MIB * REQUEST_MAX_MIB}, sizeof(int64_t));
    zmq_setsockopt(socket, ZMQ_RCVHWM, &(int){2}, sizeof(int));
    /* The longest reply is a status with every pixel masked. */
    const size_t reply_bytes =
        8192 + 9 * (size_t)settings->detector.rows * settings->detector.columns;
    zmq_setsockopt(socket, ZMQ_SNDHWM, &(int){(int)MAX(128 * MIB / reply_bytes, 16)}, sizeof(int));
    zmq_setsockopt(socket, ZMQ_TCP_MAXRT, &(int){DEAF_CLIENT_LIMIT_MS}, sizeof(int));
    loop->snapshots = queries_create(socket, true);
    loop->gets = queries_create(socket, false);
    if (!loop->snapshots || !loop->gets) {
        return error_set(error, ENOMEM, "no memory for the control socket");
    }
    return net_socket_bind(loop->control, "control.bind", settings->control.bind, error);
}

static int start(struct main_loop *loop, const struct settings *settings, struct error *error)
{
    int result = open_control(loop, settings, error);
    if (result) {
        return result;
    }
    if (settings->metrics.listen) {
        result = metrics_start(settings->metrics.listen, error);
        if (result) {
            return result;
        }
    }
    return engine_create(&loop->engine, settings, error);
}

int main_loop_create(struct main_loop **out, struct configuration *configuration,
                     struct error *error)
{
    const struct settings *settings = configuration->settings;
    struct main_loop *loop = calloc(1, sizeof(*loop));
    if (!loop) {
        return error_set(error, ENOMEM, "no memory to start");
    }
    loop->configuration = configuration;
    loop->watchdog = watchdog_find();
    const int result = start(loop, settings, error);
    if (result) {
        main_loop_destroy(loop);
        return result;
    }
    *out = loop;
    return 0;
}

void main_loop_destroy(struct main_loop *loop)
{
    if (loop) {
        engine_destroy(loop->engine);
        net_socket_destroy(loop->control, REPLY_LINGER_MS);
        queries_destroy(loop->snapshots);
        queries_destroy(loop->gets);
        free(loop);
    }
}

static void observe(struct main_loop *loop)
{
    struct metrics metrics = {.reload_failed = loop->configuration->reload_failed};
    engine_observe(loop->engine, &metrics.state);
    status_update(&loop->status, &metrics.state, clock_now_ns());
    metrics.frames_per_second = loop->status.frames_per_second;
    metrics_update(&metrics);
}

static json_t *make_status(struct main_loop *loop)
{
    return status_to_json(&loop->status, engine_topics(loop->engine), loop->configuration->json);
}

static void summarise(const struct main_loop *loop, void (*say)(const char *summary))
{
    char summary[SUMMARY_BYTES];
    status_summarise(&loop->status, summary, sizeof(summary));
    say(summary);
}

static json_t *answer_status(struct main_loop *loop)
{
    observe(loop);
    json_t *status = make_status(loop);
    json_object_set_new(status, "instance", json_integer((json_int_t)loop->status.state.instance));
    return status;
}

static int get_status(struct main_loop *loop, const struct return_address *client,
                      struct error *error)
{
    observe(loop);
    json_t *status = make_status(loop);
    zmq_msg_t map;
    const int result = status ? engine_status_reply(loop->engine, status, &map) : -ENOMEM;
    json_decref(status);
    if (result) {
        return error_set(error, ENOMEM, "no memory for the reply");
    }
    router_reply(client, net_socket_handle(loop->control), json_pack("{s:b}", "ok", true), &map);
    zmq_msg_close(&map);
    return 0;
}

static int obey(struct main_loop *loop, const struct return_address *client,
                const struct request *request, struct error *error)
{
    if (request->command == COMMAND_SNAPSHOT) {
        return queries_add(loop->snapshots, client, "", error);
    }
    if (request->command == COMMAND_GET) {
        return strcmp(request->topic, "status") == 0
                   ? get_status(loop, client, error)
                   : queries_add(loop->gets, client, request->topic, error);
    }
    if (request->command == COMMAND_SET &&
        configuration_set(loop->configuration, loop->engine, request->values, error)) {
        return -EINVAL;
    }
    if (request->command == COMMAND_RESET) {
        engine_reset(loop->engine);
    }
    json_t *reply =
        request->command == COMMAND_STATUS ? answer_status(loop) : json_pack("{s:b}", "ok", true);
    router_reply(client, net_socket_handle(loop->control), reply, NULL);
    return 0;
}

/* Serves one request for each turn of the loop, so that a flood of requests delays nothing else. */
static void serve_request(struct main_loop *loop)
{
    void *socket = net_socket_handle(loop->control);
    struct return_address client;
    struct request request = {0};
    struct error error;
    zmq_msg_t body;
    zmq_msg_init(&body);
    const int result = router_receive(&client, socket, &body, &error);
    if (result != -EAGAIN &&
        (result || request_parse(&request, zmq_msg_data(&body), zmq_msg_size(&body), &error) ||
         obey(loop, &client, &request, &error))) {
        router_refuse(&client, socket, &error);
    }
    json_decref(request.values);
    zmq_msg_close(&body);
}

static void keep_time(struct main_loop *loop)
{
    observe(loop);
    const uint64_t now_ns = loop->status.now_ns;
    watchdog_update(&loop->watchdog, loop->status.state.stalled_ns, now_ns);
    if (now_ns < loop->next_report_ns) {
        return;
    }
    loop->next_report_ns += roundup(now_ns + 1 - loop->next_report_ns, NS_PER_S);
    json_t *status = make_status(loop);
    if (status) {
        engine_publish_status(loop->engine, status);
        json_decref(status);
    }
    summarise(loop, systemd_say_status);
}

static void reload(struct main_loop *loop)
{
    systemd_say_reloading();
    configuration_reload(loop->configuration, loop->engine);
    summarise(loop, systemd_say_ready);
}

static void announce(struct main_loop *loop)
{
    const struct settings *settings = loop->configuration->settings;
    const struct engine_state *state = &loop->status.state;
    observe(loop);
    loop->next_report_ns = loop->status.now_ns + NS_PER_S;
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
    summarise(loop, systemd_say_ready);
}

static void stop(struct main_loop *loop)
{
    systemd_say_stopping();
    const uint64_t *counters = loop->status.state.counters.value;
    observe(loop);
    const uint64_t n_dropped = counters[FRAMES_DROPPED];
    engine_stop(loop->engine);
    signals_set_forced_status(EXIT_SUCCESS);
    observe(loop);
    if (counters[FRAMES_DROPPED] > n_dropped) {
        log_warning("dropped the last %" PRIu64 " frames, as compute was too far behind to publish "
                    "them in time",
                    counters[FRAMES_DROPPED] - n_dropped);
    }
    log_info("stopped after %" PRIu64 " frames", counters[FRAMES_PUBLISHED]);
}

int main_loop_run(struct main_loop *loop, struct error *error)
{
    zmq_pollitem_t items[] = {
        {.socket = net_socket_handle(loop->control), .events = ZMQ_POLLIN},
        {.fd = engine_fd(loop->engine), .events = ZMQ_POLLIN},
        {.fd = signals_fd(), .events = ZMQ_POLLIN},
    };
    signals_set_forced_status(EXIT_FAILURE);
    announce(loop);
    for (unsigned requests; !((requests = signals_take()) & SIGNAL_STOP);) {
        const int result = engine_update(loop->engine, error);
        if (result) {
            return result;
        }
        if (requests & SIGNAL_RELOAD) {
            reload(loop);
        }
        serve_request(loop);
        queries_update(loop->snapshots, loop->engine);
        queries_update(loop->gets, loop->engine);
        keep_time(loop);
        zmq_poll(items, ARRAY_SIZE(items), TICK_MS);
    }
    stop(loop);
    return 0;
}
