/* pull_socket.h - a PULL socket that takes the place of a daemon's lane, with the same CURVE
 * options and the same check of an ipc path. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "support/net/socket.h"

/* Like ingest.key_file and ingest.allowed_keys. Zeroed means no CURVE. */
struct pull_socket_keys {
    const char *key_file;
    const char *const *allowed;
    size_t n_allowed;
};

/* Binds the endpoint, or connects to it. Up to `queue` messages wait on each connection. */
int pull_socket_create(struct net_socket **out, const char *endpoint, bool binds, int queue,
                       const struct pull_socket_keys *keys, struct error *error);
