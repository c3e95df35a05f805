/* view.c - `pixhist view`: serves the page on loopback and hands it the daemon's messages.
 *
 * The page asks over a WebSocket, with a text message: its histogram topic, or nothing. The answer
 * is the messages that it has not yet had, untouched, and then one text message: the daemon's
 * endpoint. Each connection has a thread of civetweb's to itself. */
#include <civetweb.h>
#include <errno.h>
#include <inttypes.h>
#include <regex.h>
#include <stdio.h>
#include <string.h>

#include "tools/cli/commands.h"
#include "tools/cli/stop.h"
#include "tools/cli/view/page_files.h"
#include "tools/cli/view/relay.h"

enum {
    DEFAULT_PORT = 5714,
    SPARE_THREADS = 384, /* For the page's files, and for connections that say nothing. */
    OPCODE_MASK = 0x0f,
};

struct viewer {
    const char *endpoint;
    void *zmq;
    struct relay *relay;
    struct mg_context *server;
    regex_t own_host, page_topic;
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
    /* mg_send_http_error() leaves out the status line if the request is for a WebSocket. */
    mg_printf(connection, "HTTP/1.1 403 Forbidden\r\nContent-Type: text/plain\r\n"
                          "Connection: close\r\n\r\n"
                          "pixhist view answers only its own page, at 127.0.0.1 or localhost.\n");
    return 403;
}

static void send_file(struct mg_connection *connection, const struct view_file *file, bool body)
{
    mg_printf(connection,
              "HTTP/1.1 200 OK\r\nContent-Type: %s\r\nContent-Length: %zu\r\n"
              "Content-Security-Policy: default-src 'self'; base-uri 'none'; "
              "frame-ancestors 'none'; require-trusted-types-for 'script'\r\n"
              "X-Content-Type-Options: nosniff\r\nCache-Control: no-store\r\n"
              "Connection: close\r\n\r\n",
              file->media_type, file->bytes);
    if (body) {
        mg_write(connection, file->data, file->bytes);
    }
}

static int serve_file(struct mg_connection *connection, void *unused)
{
    (void)unused;
    const struct mg_request_info *request = mg_get_request_info(connection);
    const char *path = strcmp(request->local_uri, "/") ? request->local_uri : "/index.html";
    const bool is_get = strcmp(request->request_method, "GET") == 0;
    if (!is_get && strcmp(request->request_method, "HEAD") != 0) {
        mg_send_http_error(connection, 405, "%s", "Only GET and HEAD are served.");
        return 405;
    }
    for (const struct view_file *file = VIEW_FILES; file->path; file++) {
        if (strcmp(file->path, path) == 0) {
            send_file(connection, file, is_get);
            return 200;
        }
    }
    mg_send_http_error(connection, 404, "%s", "No such file.");
    return 404;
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

/* Returns 0 to hang up. */
static int answer_page(struct mg_connection *connection, int bits, char *data, size_t bytes,
                       void *context)
{
    const struct viewer *viewer = context;
    struct view_page *page = mg_get_user_connection_data(connection);
    char topic[VIEW_TOPIC_BYTES] = "";
    if (!page || (bits & OPCODE_MASK) != MG_WEBSOCKET_OPCODE_TEXT || bytes >= sizeof(topic)) {
        return 0;
    }
    memcpy(topic, data, bytes);
    if (!matches(&viewer->page_topic, topic)) {
        return 0;
    }
    zmq_msg_t news[VIEW_MAX_NEWS];
    const size_t n_news = relay_take(viewer->relay, page, topic, news);
    bool sent = true;
    for (size_t i = 0; i < n_news; i++) {
        sent = sent && mg_websocket_write(connection, MG_WEBSOCKET_OPCODE_BINARY,
                                          zmq_msg_data(&news[i]), zmq_msg_size(&news[i])) > 0;
        zmq_msg_close(&news[i]);
    }
    return sent && mg_websocket_write(connection, MG_WEBSOCKET_OPCODE_TEXT, viewer->endpoint,
                                      strlen(viewer->endpoint)) > 0;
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

static int view(const char *endpoint, const struct client_keys *keys, uint64_t port,
                struct error *error)
{
    static struct viewer viewer; /* The server's threads use it to the end. */
    viewer.endpoint = endpoint;
    if (regcomp(&viewer.own_host, "^(127\\.0\\.0\\.1|localhost|\\[::1\\])(:[0-9]+)?$",
                REG_EXTENDED | REG_ICASE | REG_NOSUB) ||
        regcomp(&viewer.page_topic, "^(hist/[0-9]+|sum/all|sum/[-,0-9]+)?$",
                REG_EXTENDED | REG_NOSUB)) {
        return error_set(error, ENOMEM, "out of memory");
    }
    mg_init_library(MG_FEATURES_WEBSOCKET);
    viewer.zmq = zmq_ctx_new();
    const int result = relay_create(&viewer.relay, viewer.zmq, endpoint, keys, error);
    if (result) {
        return result;
    }
    return serve(&viewer, port, error);
}

int view_main(int argc, char **argv)
{
    const char *endpoint = CLIENT_PUBLISH_ENDPOINT;
    uint64_t port = DEFAULT_PORT;
    struct client_keys keys = {0};
    const struct option_spec options[] = {
        option_text("from", &endpoint, "ENDPOINT", "the daemon's publish.bind"),
        option_uint("port", &port, 0, UINT16_MAX, "serve on this port; 0 takes a free one"),
        CLIENT_KEY_OPTIONS(&keys),
        {0},
    };
    const struct usage usage = {
        .command = "view",
        .operands = "",
        .about = "Serves a live image and histograms to a browser on this host, and prints the "
                 "address.",
        .options = options,
    };
    const int status = options_parse(&usage, argc, argv, NULL);
    if (status != OPTIONS_PARSED) {
        return status;
    }
    stop_on_signals();
    struct error error;
    return command_status(view(endpoint, &keys, port, &error), &error);
}
