#include "tools/cli/view/control_routes.h"

#include <errno.h>
#include <string.h>

#include "tools/cli/view/relay.h"
#include "tools/cli/view/response.h"

enum {
    MAX_BODY_BYTES = 16384, /* Holds the most and longest windows, with every byte escaped. */
};

int control_routes_check(const struct client_control *control, struct error *error)
{
    void *socket;
    int result = client_open(&socket, control->zmq, ZMQ_REQ, &control->keys, error);
    if (!result) {
        result = client_connect(socket, control->endpoint, error);
        zmq_close(socket);
    }
    return result;
}

/* NULL unless the body is JSON. */
static json_t *read_body(struct mg_connection *connection)
{
    char body[MAX_BODY_BYTES];
    const long long bytes = mg_get_request_info(connection)->content_length;
    if (bytes <= 0 || bytes > MAX_BODY_BYTES || mg_read(connection, body, (size_t)bytes) != bytes) {
        return NULL;
    }
    return json_loadb(body, (size_t)bytes, JSON_DECODE_ANY, NULL);
}

static int forward(struct mg_connection *connection, const struct client_control *control,
                   const json_t *request)
{
    struct error error;
    json_t *reply;
    zmq_msg_t map;
    zmq_msg_init(&map);
    const int result = client_request(control, request, &reply, &map, &error);
    const int status =
        result ? response_refuse(connection, result == -EREMOTEIO ? 409 : 504, error.text)
               : response_send(connection, 200, "application/cbor", zmq_msg_data(&map),
                               zmq_msg_size(&map));
    json_decref(reply);
    zmq_msg_close(&map);
    return status;
}

static json_t *get_request(json_t *topic)
{
    struct view_topics shown = {0};
    return json_is_string(topic) && view_topics_add(&shown, json_string_value(topic))
               ? json_pack("{ss sO}", "command", "get", "topic", topic)
               : NULL;
}

static json_t *windows_request(json_t *windows)
{
    return json_is_array(windows)
               ? json_pack("{ss s{sO}}", "command", "set", "values", "maps.windows", windows)
               : NULL;
}

static int serve(struct mg_connection *connection, const struct client_control *control,
                 json_t *(*make_request)(json_t *body), const char *usage)
{
    if (strcmp(mg_get_request_info(connection)->request_method, "POST") != 0) {
        return response_refuse(connection, 405, "Only POST is served here.");
    }
    /* The server has refused a foreign Origin. A browser sends one with every POST. */
    if (!mg_get_header(connection, "Origin")) {
        return response_refuse(connection, 403, "This needs the Origin of the viewer's own page.");
    }
    json_t *body = read_body(connection);
    json_t *request = make_request(body);
    const int status =
        request ? forward(connection, control, request) : response_refuse(connection, 400, usage);
    json_decref(request);
    json_decref(body);
    return status;
}

static int serve_get(struct mg_connection *connection, void *control)
{
    return serve(connection, control, get_request, "Send a topic that the page shows, as JSON.");
}

static int serve_windows(struct mg_connection *connection, void *control)
{
    return serve(connection, control, windows_request, "Send a list of windows, as JSON.");
}

void control_routes_add(struct mg_context *server, struct client_control *control)
{
    mg_set_request_handler(server, "/get$", serve_get, control);
    mg_set_request_handler(server, "/windows$", serve_windows, control);
}
