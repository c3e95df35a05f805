#include "daemon/control/router.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static bool add_part(struct caller *caller, zmq_msg_t *part)
{
    const size_t bytes = zmq_msg_size(part);
    if (caller->n_parts == CALLER_MAX_PARTS || bytes > sizeof(caller->parts[0].data)) {
        return false;
    }
    caller->parts[caller->n_parts].bytes = (unsigned char)bytes;
    memcpy(caller->parts[caller->n_parts++].data, zmq_msg_data(part), bytes);
    return true;
}

int caller_receive(struct caller *caller, void *socket, zmq_msg_t *body, struct error *error)
{
    caller->n_parts = 0;
    size_t n_received = 0, n_envelope = 1;
    bool in_envelope = true;
    for (;; n_received++) {
        if (zmq_msg_recv(body, socket, ZMQ_DONTWAIT) < 0) {
            return -EAGAIN;
        }
        if (!zmq_msg_more(body)) {
            break;
        }
        in_envelope = in_envelope && add_part(caller, body);
        if (in_envelope && zmq_msg_size(body) == 0) {
            n_envelope = caller->n_parts;
            in_envelope = false;
        }
    }
    caller->n_parts = n_envelope;
    return n_received == n_envelope
               ? 0
               : error_set(error, EINVAL, "the request has %zu parts; send one JSON object in one",
                           n_received - n_envelope + 1);
}

/* A ROUTER drops what a departed or clogged client cannot take, so no send can fail or wait. */
void caller_reply(const struct caller *caller, void *socket, json_t *reply, zmq_msg_t *second_part)
{
    char *dumped = json_dumps(reply, 0);
    const char *text = dumped ? dumped : "{\"ok\": false, \"error\": \"no memory for the reply\"}";
    for (size_t i = 0; i < caller->n_parts; i++) {
        zmq_send(socket, caller->parts[i].data, caller->parts[i].bytes, ZMQ_SNDMORE);
    }
    zmq_send(socket, text, strlen(text), second_part ? ZMQ_SNDMORE : 0);
    if (second_part) {
        zmq_msg_send(second_part, socket, 0);
    }
    free(dumped);
    json_decref(reply);
}

/* An error may quote a file in another encoding, or cut a character in half. */
static json_t *to_json_text(struct error error)
{
    json_t *text = json_string(error.text);
    for (char *c = error.text; !text && *c; c++) {
        *c = (char)(*c & 0x80 ? '?' : *c);
    }
    return text ? text : json_string(error.text);
}

void caller_refuse(const struct caller *caller, void *socket, const struct error *error)
{
    caller_reply(caller, socket,
                 json_pack("{s:b, s:o}", "ok", false, "error", to_json_text(*error)), NULL);
}

bool caller_is(const struct caller *caller, const struct caller *other)
{
    return caller->parts[0].bytes == other->parts[0].bytes &&
           memcmp(caller->parts[0].data, other->parts[0].data, caller->parts[0].bytes) == 0;
}
