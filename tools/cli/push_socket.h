/* push_socket.h - a PUSH connection to a daemon, with an I/O thread of its own, that loses nothing
 * when it closes. One thread at a time may use it. Waits end early when a stop is requested
 * (stop.h). */
#pragma once
#include <stdbool.h>

#include "support/net/client.h"

struct push_socket;

struct push_socket_settings {
    struct client_keys keys;
    bool bind;        /* For a daemon with ingest.connect. */
    double timeout_s; /* Ends each wait, as a stop request would; 0 for never. */
};

/* `endpoint` is borrowed. Up to `queue` messages wait for the daemon. */
int push_socket_open(struct push_socket **out, const char *endpoint, int queue,
                     const struct push_socket_settings *settings, struct error *error);

/* Waits until the daemon has all that was sent, then frees the socket. Accepts NULL. It waits only
 * a few seconds once a stop is requested or the connection has broken. Fails if messages may have
 * been lost. */
int push_socket_close(struct push_socket *push, struct error *error);

/* Waits for the connection, and says so if that takes long. Returns false after a stop request. */
bool push_socket_await(struct push_socket *push);

/* Waits for room in the queue. Returns false, with nothing sent, if there is none after a stop
 * request. `flags` are zmq_send()'s. */
bool push_socket_send(struct push_socket *push, const void *data, size_t bytes, int flags);

/* Hands the message over without a copy, or closes it and returns false. After a stop request it
 * still waits a little for room, so that a run can be brought to its end. Once it has failed,
 * push_socket_close() waits no more. */
bool push_socket_send_message(struct push_socket *push, zmq_msg_t *message);

/* For zmq_poll(): this item is ready when there is room. */
zmq_pollitem_t push_socket_poll_item(struct push_socket *push);
