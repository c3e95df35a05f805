/* queries.h - the clients that wait for a snapshot or a `get`, and the replies on their way to
 * them.
 *
 * Each client gets a reply that was begun after its request came, and clients that wait together
 * for the same thing share one. A client that does not read its replies is refused further ones,
 * which bounds the memory that it holds. Snapshots are slow, so they queue apart from `get`. Only
 * the main thread calls these functions. */
#pragma once
#include "daemon/control/router.h"
#include "daemon/engine.h"

struct queries;

struct queries *queries_create(void *socket, bool for_snapshots); /* NULL if memory is short. */

/* After the socket's context has ended, so that ZeroMQ holds no reply. Accepts NULL. */
void queries_destroy(struct queries *queries);

/* `topic` is empty for a snapshot. Returns 0 if queries_update() will answer the client, or else
 * -EBUSY or -ENOMEM. */
int queries_add(struct queries *queries, const struct return_address *client, const char *topic,
                struct error *error);

/* Call after each request, and after each engine_update(). */
void queries_update(struct queries *queries, struct engine *engine);
