#include "daemon/control/router.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static bool add_part(struct return_address *client, zmq_msg_t *part)
{
    const size_t bytes = zmq_msg_size(part);
    if (client->n_parts == ROUTER_MAX_PARTS || bytes > sizeof(client->parts[0].data)) {
        return false;
    }
    client->parts[client->n_parts].bytes = (unsigned char)bytes;
    memcpy(client->parts[client->n_parts++].data, zmq_msg_data(part), bytes);
    return true;
}

int router_receive(struct return_address *client, void *socket, zmq_msg_t *body,
                   struct error *error)
{
    client->n_parts = 0;
    size_t n_received = 0, n_envelope = 1;
    bool in_envelope = true;
    for (;; n_received++) {
        if (zmq_msg_recv(body, socket, ZMQ_DONTWAIT) < 0) {
            return -EAGAIN;
        }
        if (!zmq_msg_more(body)) {
            break;
        }
        in_envelope = in_envelope && add_part(client, body);
        if (in_envelope && zmq_msg_size(body) == 0) {
            n_envelope = client->n_parts;
            in_envelope = false;
        }
    }
    client->n_parts = n_envelope;
    return n_received == n_envelope
               ? 0
               : error_set(error, EINVAL, "the request has %zu parts; send one JSON object in one",
                           n_received - n_envelope + 1);
}

/* A ROUTER socket drops the reply if the client has left or its queue is full, so a send neither
 * fails nor waits. */
void router_reply(const struct return_address *client, void *socket, json_t *reply,
                  zmq_msg_t *second_part)
{
    char *dumped = json_dumps(reply, 0);
    const char *text = dumped ? dumped : "{\"ok\": false, \"error\": \"no memory for the reply\"}";
    for (size_t i = 0; i < client->n_parts; i++) {
        zmq_send(socket, client->parts[i].data, client->parts[i].bytes, ZMQ_SNDMORE);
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

void router_refuse(const struct return_address *client, void *socket, const struct error *error)
{
    router_reply(client, socket,
                 json_pack("{s:b, s:o}", "ok", false, "error", to_json_text(*error)), NULL);
}

bool router_same_client(const struct return_address *client, const struct return_address *other)
{
    return client->parts[0].bytes == other->parts[0].bytes &&
           memcmp(client->parts[0].data, other->parts[0].data, client->parts[0].bytes) == 0;
}
