/* outlet.h - a PUSH connection to a daemon, with an I/O thread of its own, that loses nothing when
 * it closes. One thread at a time may use it. Waits end early when a stop is requested (stop.h). */
#pragma once
#include "tools/cli/client.h"

struct outlet;

/* `endpoint` is borrowed. Up to `queue` messages wait for the daemon. */
int outlet_create(struct outlet **out, const char *endpoint, int queue,
                  const struct client_keys *keys, struct error *error);

/* Waits for the daemon to have all that was sent, then frees the outlet, which may be NULL.
 * It waits only a few seconds once a stop is requested or the connection has broken.
 * Fails if messages may have been lost. */
int outlet_close(struct outlet *outlet, struct error *error);

/* Waits for the connection, and says so if that takes long. Returns false after a stop request. */
bool outlet_await(struct outlet *outlet);

/* Waits for room in the queue. Returns false, with nothing sent, if there is none after a stop
 * request. `flags` are zmq_send()'s. */
bool outlet_send(struct outlet *outlet, const void *data, size_t bytes, int flags);

/* For zmq_poll(): this item is ready when there is room. */
zmq_pollitem_t outlet_poll_item(struct outlet *outlet);
