/* Apart from client.c, so that libpixhist needs no JSON library. */
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "support/net/client.h"

static int send_request(void *socket, const json_t *request, struct error *error)
{
    char *text = json_dumps(request, JSON_COMPACT);
    if (!text) {
        return error_set(error, EINVAL, "cannot encode the request: is its text UTF-8?");
    }
    const bool sent = zmq_send(socket, text, strlen(text), ZMQ_DONTWAIT) >= 0;
    const int result =
        sent ? 0 : error_set(error, errno, "cannot send the request: %s", zmq_strerror(errno));
    free(text);
    return result;
}

static int decode_reply(json_t **reply, zmq_msg_t *message, const char *endpoint,
                        struct error *error)
{
    json_t *object = json_loadb(zmq_msg_data(message), zmq_msg_size(message), 0, NULL);
    const json_t *ok = json_object_get(object, "ok");
    if (!json_is_boolean(ok)) {
        json_decref(object);
        return error_set(error, EPROTO, "the answer from %s is not pixhistd's", endpoint);
    }
    *reply = object;
    const char *cause = json_string_value(json_object_get(object, "error"));
    return json_is_true(ok) ? 0 : error_set(error, EREMOTEIO, "%s", cause ? cause : "refused");
}

static int receive_reply(const struct client_control *control, void *socket, json_t **reply,
                         struct error *error)
{
    zmq_msg_t message;
    zmq_msg_init(&message);
    int result = client_receive(socket, &message, control->timeout_ms);
    if (result && errno == EINTR) {
        result = error_set(error, EINTR, "interrupted while waiting for %s", control->endpoint);
    } else if (result) {
        result = error_set(error, ETIMEDOUT,
                           "no answer from %s within %g s: is pixhistd running, is that its "
                           "control.bind, and %s?",
                           control->endpoint, control->timeout_ms / 1e3,
                           control->keys.server_key ? "are the keys right" : "does it want keys");
    } else {
        result = decode_reply(reply, &message, control->endpoint, error);
    }
    zmq_msg_close(&message);
    return result;
}

static int exchange(const struct client_control *control, void *socket, const json_t *request,
                    json_t **reply, struct error *error)
{
    int result = client_connect(socket, control->endpoint, error);
    if (result) {
        return result;
    }
    result = send_request(socket, request, error);
    if (result) {
        return result;
    }
    return receive_reply(control, socket, reply, error);
}

int client_request(const struct client_control *control, const json_t *request, json_t **reply,
                   zmq_msg_t *attachment, struct error *error)
{
    *reply = NULL;
    void *socket;
    int result = client_open(&socket, control->zmq, ZMQ_REQ, &control->keys, error);
    if (result) {
        return result;
    }
    result = exchange(control, socket, request, reply, error);
    if (!result && attachment) {
        client_receive(socket, attachment, 0); /* Parts arrive together; with none, it is empty. */
    }
    zmq_close(socket);
    return result;
}

int client_status(const struct client_control *control, json_t **status, struct error *error)
{
    json_t *request = json_pack("{ss}", "command", "status");
    const int result = client_request(control, request, status, NULL, error);
    json_decref(request);
    if (result) {
        json_decref(*status);
        *status = NULL;
    }
    return result;
}
