/* shm_connection.h - serves one sender at a shm:// endpoint. Each has a thread, and is a lane of
 * its own to the assembly, so that it can be held back while the endpoint's other senders go on. */
#pragma once
#include "daemon/ingest/transport.h"
#include "support/log.h"

/* What the connections of one endpoint have in common. */
struct shm_endpoint {
    char *name;
    struct assembly *assembly;
    struct shm_pool *pool;
    uint8_t index;
    size_t max_message_bytes;
    bool drops;
    _Atomic bool is_stopping;
    struct log_limit malformed_limit, refused_limit, lost_limits[2];
};

/* Serves a connected, blocking socket until either side ends it, and returns the lane to the pool.
 * It comes back once the memory is free or the endpoint stops. The caller closes the socket. */
void shm_connection_serve(struct shm_endpoint *endpoint, int socket, struct lane_id lane);

/* Tells the sender why it is not served, and logs that. `err` is a negative errno. */
void shm_connection_refuse(struct shm_endpoint *endpoint, int socket, int err, const char *cause);
