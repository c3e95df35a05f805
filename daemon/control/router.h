/* router.h - requests and replies on a ROUTER socket, for REQ and DEALER clients. Nothing waits. */
#pragma once
#include <jansson.h>
#include <stdbool.h>
#include <zmq.h>

#include "support/error.h"

enum {
    ROUTER_MAX_PARTS = 6,
};

/* Where a reply goes: the routing id, then any further ids and the empty part that REQ puts in
 * front. */
struct return_address {
    size_t n_parts;
    struct {
        unsigned char bytes, data[255];
    } parts[ROUTER_MAX_PARTS];
};

/* Takes one request into an initialised message. Returns 0, -EAGAIN if there is none, or -EINVAL if
 * the request has a return address but its body is not a single part. */
int router_receive(struct return_address *client, void *socket, zmq_msg_t *body,
                   struct error *error);

/* Takes over `reply`, and empties `second_part` if there is one. */
void router_reply(const struct return_address *client, void *socket, json_t *reply,
                  zmq_msg_t *second_part);
void router_refuse(const struct return_address *client, void *socket, const struct error *error);

/* Whether both came over the same connection. */
bool router_same_client(const struct return_address *client, const struct return_address *other);
