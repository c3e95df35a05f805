/* snapshots.h - the clients that wait for a snapshot, and the snapshots on their way to clients.
 *
 * Each client gets a snapshot that was begun after its request came, and clients that wait together
 * share one. A client that does not read its snapshots is refused further ones, which bounds the
 * memory that it holds. Only the main thread calls these functions. */
#pragma once
#include "daemon/control/router.h"
#include "daemon/engine.h"

struct snapshots;

struct snapshots *snapshots_create(void *socket); /* NULL if memory is short. */

/* After the socket's context has ended, so that ZeroMQ holds no snapshot. Accepts NULL. */
void snapshots_destroy(struct snapshots *snapshots);

/* Returns 0 if snapshots_update() will answer the client, or else -EBUSY or -ENOMEM. */
int snapshots_request(struct snapshots *snapshots, const struct return_address *client,
                      struct error *error);

/* Call after each request, and after each engine_update(). */
void snapshots_update(struct snapshots *snapshots, struct engine *engine);
