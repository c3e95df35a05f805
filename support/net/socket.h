/* socket.h - one ZeroMQ socket in a context of its own, and so with an I/O thread of its own.
 * Create it, set any further options on port_socket(), then bind or connect. One thread at a time
 * may use it. With CURVE the daemon is the server, whichever side connects. */
#pragma once
#include "support/error.h"
#include "support/thread.h"

struct port;
struct security;

/* `type` is ZMQ_PULL, ZMQ_XPUB and so on. `security` is copied, and may be NULL for none.
 * The I/O thread may run on any of `cores`. TCP keepalive is on. */
int port_create(struct port **out, int type, const struct security *security,
                struct core_list cores, struct error *error);

/* Gives unsent messages at most linger_ms to leave. Close any other socket that was opened in
 * port_context() first. Accepts NULL. */
void port_destroy(struct port *port, int linger_ms);

void *port_socket(const struct port *port);
void *port_context(const struct port *port);

/* `setting` is the key that an error should name, such as "ingest.bind". Binding an ipc path
 * replaces nothing but a socket on which nobody listens.
 * Both return 0, -EINVAL for an endpoint that can never work, or another negative errno. */
int port_bind(struct port *port, const char *setting, const char *endpoint, struct error *error);
int port_connect(struct port *port, const char *setting, const char *endpoint, struct error *error);

/* port_bind()'s guard alone, for a socket that is no port. */
int port_check_ipc_path(const char *setting, const char *endpoint, struct error *error);
