/* view.c - `pixhist view`: serves the page on loopback and hands it the daemon's messages.
 *
 * The page asks over a WebSocket, with a JSON list of the topics that it shows. The answer is the
 * messages that it has not yet had, untouched, and then a JSON object with the daemon's endpoints.
 * A client may also ask with a bare histogram topic, or nothing. It then gets the peaks as well,
 * and the answer ends with the bare endpoint. Each connection has a thread of civetweb's to itself.
 */
#include <civetweb.h>
#include <errno.h>
#include <inttypes.h>
#include <regex.h>
#include <stdio.h>
#include <string.h>

#include "tools/cli/commands.h"
#include "tools/cli/stop.h"
#include "tools/cli/view/control_routes.h"
#include "tools/cli/view/page_files.h"
#include "tools/cli/view/relay.h"
#include "tools/cli/view/response.h"

enum {
    DEFAULT_PORT = 5714,
    SPARE_THREADS = 384, /* For the page's files, and for connections that say nothing. */
    OPCODE_MASK = 0x0f,
    CONTROL_TIMEOUT_MS = 10000,
};

struct viewer {
    const char *endpoint;
    struct client_control control; /* Without an endpoint, only its context and keys are used. */
    char *endpoints;               /* Both, as JSON. */
    struct relay *relay;
    struct mg_context *server;
    regex_t own_host;
};

static struct viewer *viewer_of(const struct mg_connection *connection)
{
    return mg_get_user_data(mg_get_context(connection));
}

static bool matches(const regex_t *pattern, const char *text)
{
    return text && regexec(pattern, text, 0, NULL, 0) == 0;
}

/* Any web site can make a browser call loopback, either under the site's own name, which shows in
 * Host, or from the site's own page, which shows in Origin. Both are refused. Any port is accepted,
 * since an SSH tunnel may change it. */
static int refuse_strangers(struct mg_connection *connection)
{
    const char *host = mg_get_header(connection, "Host");
    const char *origin = mg_get_header(connection, "Origin");
    const size_t scheme = strlen("http://");
    if (matches(&viewer_of(connection)->own_host, host) &&
        (!origin || (strncmp(origin, "http://", scheme) == 0 && !strcmp(origin + scheme, host)))) {
        return 0;
    }
    return response_refuse(connection, 403,
                           "pixhist view answers only its own page, at 127.0.0.1 or localhost.");
}

static int serve_file(struct mg_connection *connection, void *unused)
{
    (void)unused;
    const struct mg_request_info *request = mg_get_request_info(connection);
    const char *path = strcmp(request->local_uri, "/") ? request->local_uri : "/index.html";
    if (strcmp(request->request_method, "GET") != 0 &&
        strcmp(request->request_method, "HEAD") != 0) {
        return response_refuse(connection, 405, "Only GET and HEAD are served.");
    }
    for (const struct view_file *file = VIEW_FILES; file->path; file++) {
        if (strcmp(file->path, path) == 0) {
            return response_send(connection, 200, file->media_type, file->data, file->bytes);
        }
    }
    return response_refuse(connection, 404, "No such file.");
}

/* The page joins here and not at the request, because civetweb reports no close for a handshake
 * that fails. */
static void open_page(struct mg_connection *connection, void *context)
{
    static struct log_limit limit;
    const struct viewer *viewer = context;
    struct view_page *page = relay_join(viewer->relay);
    mg_set_user_connection_data(connection, page);
    if (!page) {
        log_limited(&limit, "view", "%d pages are open; the next waits for one to close",
                    VIEW_MAX_PAGES);
    }
}

static void close_page(const struct mg_connection *connection, void *context)
{
    const struct viewer *viewer = context;
    struct view_page *page = mg_get_user_connection_data(connection);
    if (page) {
        relay_leave(viewer->relay, page);
    }
}

static bool read_list(struct view_topics *topics, const char *data, size_t bytes)
{
    json_t *list = json_loadb(data, bytes, 0, NULL);
    bool is_valid = json_is_array(list);
    for (size_t i = 0; i < json_array_size(list) && is_valid; i++) {
        const char *name = json_string_value(json_array_get(list, i));
        is_valid = name && view_topics_add(topics, name);
    }
    json_decref(list);
    return is_valid;
}

static bool read_bare_topic(struct view_topics *topics, const char *data, size_t bytes)
{
    char name[VIEW_TOPIC_BYTES] = "";
    if (bytes >= sizeof(name)) {
        return false;
    }
    memcpy(name, data, bytes);
    return view_topics_add(topics, "peaks") && (!bytes || view_topics_add(topics, name));
}

/* Returns 0 to hang up. */
static int answer_page(struct mg_connection *connection, int bits, char *data, size_t bytes,
                       void *context)
{
    const struct viewer *viewer = context;
    struct view_page *page = mg_get_user_connection_data(connection);
    const bool is_list = bytes > 0 && data[0] == '[';
    struct view_topics topics = {0};
    if (!page || (bits & OPCODE_MASK) != MG_WEBSOCKET_OPCODE_TEXT ||
        !(is_list ? read_list : read_bare_topic)(&topics, data, bytes)) {
        return 0;
    }
    zmq_msg_t news[VIEW_N_SLOTS];
    const size_t n_news = relay_take(viewer->relay, page, &topics, news);
    bool sent = true;
    for (size_t i = 0; i < n_news; i++) {
        sent = sent && mg_websocket_write(connection, MG_WEBSOCKET_OPCODE_BINARY,
                                          zmq_msg_data(&news[i]), zmq_msg_size(&news[i])) > 0;
        zmq_msg_close(&news[i]);
    }
    const char *end = is_list ? viewer->endpoints : viewer->endpoint;
    return sent && mg_websocket_write(connection, MG_WEBSOCKET_OPCODE_TEXT, end, strlen(end)) > 0;
}

static struct mg_context *start_server(struct viewer *viewer, uint64_t port)
{
    char address[32], threads[8];
    snprintf(address, sizeof(address), "127.0.0.1:%" PRIu64, port);
    snprintf(threads, sizeof(threads), "%d", VIEW_MAX_PAGES + SPARE_THREADS);
    const char *options[] = {
        "listening_ports", address,       "num_threads", threads, "listen_backlog",
        threads,           "tcp_nodelay", "1",           NULL,
    };
    const struct mg_callbacks callbacks = {.begin_request = refuse_strangers};
    struct mg_context *server = mg_start(&callbacks, viewer, options);
    if (server) {
        mg_set_websocket_handler(server, "/live$", NULL, open_page, answer_page, close_page,
                                 viewer);
        if (viewer->control.endpoint) {
            control_routes_add(server, &viewer->control);
        }
        mg_set_request_handler(server, "/", serve_file, NULL);
    }
    return server;
}

static int serve(struct viewer *viewer, uint64_t port, struct error *error)
{
    if (!mg_check_feature(MG_FEATURES_WEBSOCKET)) {
        return error_set(error, ENOTSUP, "this libcivetweb was built without WebSocket");
    }
    viewer->server = start_server(viewer, port);
    if (!viewer->server) {
        return error_set(error, EADDRINUSE,
                         "cannot serve on 127.0.0.1:%" PRIu64 ": if that port is in use, choose "
                         "another with --port",
                         port);
    }
    struct mg_server_port bound = {0};
    mg_get_server_ports(viewer->server, 1, &bound);
    printf("http://127.0.0.1:%d/\n", bound.port);
    fflush(stdout);
    while (!stop_requested()) {
        relay_pump(viewer->relay);
    }
    return 0; /* The server ends with the process: mg_stop() would take 2 s, and save nothing. */
}

static int view(struct viewer *viewer, uint64_t port, struct error *error)
{
    struct client_control *control = &viewer->control;
    json_t *endpoints =
        json_pack("{ss ss?}", "from", viewer->endpoint, "control", control->endpoint);
    viewer->endpoints = json_dumps(endpoints, JSON_COMPACT);
    json_decref(endpoints);
    if (!viewer->endpoints) {
        return error_set(error, EINVAL, "the endpoints must be UTF-8");
    }
    if (regcomp(&viewer->own_host, "^(127\\.0\\.0\\.1|localhost|\\[::1\\])(:[0-9]+)?$",
                REG_EXTENDED | REG_ICASE | REG_NOSUB)) {
        return error_set(error, ENOMEM, "out of memory");
    }
    mg_init_library(MG_FEATURES_WEBSOCKET);
    control->zmq = zmq_ctx_new();
    int result = control->endpoint ? control_routes_check(control, error) : 0;
    if (!result) {
        /* With `get`, a page can fetch what nobody was taking. */
        result = relay_create(&viewer->relay, control->zmq, viewer->endpoint, &control->keys,
                              !control->endpoint, error);
    }
    return result ? result : serve(viewer, port, error);
}

int view_main(int argc, char **argv)
{
    /* The server's threads use it to the end. */
    static struct viewer viewer = {.endpoint = CLIENT_PUBLISH_ENDPOINT,
                                   .control.timeout_ms = CONTROL_TIMEOUT_MS};
    uint64_t port = DEFAULT_PORT;
    const struct option_spec options[] = {
        option_text("from", &viewer.endpoint, "ENDPOINT", "the daemon's publish.bind"),
        option_text("control", &viewer.control.endpoint, "ENDPOINT",
                    "its control.bind: to explore a finished run, and set maps.windows"),
        option_uint("port", &port, 0, UINT16_MAX, "serve on this port; 0 takes a free one"),
        CLIENT_KEY_OPTIONS(&viewer.control.keys),
        {0},
    };
    const struct usage usage = {
        .command = "view",
        .operands = "",
        .about = "Serves live images, histograms, spectra and a phasor plot to a browser on this\n"
                 "host, and prints the address.",
        .options = options,
    };
    const int status = options_parse(&usage, argc, argv, NULL);
    if (status != OPTIONS_PARSED) {
        return status;
    }
    stop_on_signals();
    struct error error;
    return command_status(view(&viewer, port, &error), &error);
}
