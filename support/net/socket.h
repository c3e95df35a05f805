/* socket.h - one ZeroMQ socket in a context of its own, and so with an I/O thread of its own.
 * Create it, set any further options on net_socket_handle(), then bind or connect. One thread at a
 * time may use it. With CURVE the daemon is the server, whichever side connects. */
#pragma once
#include "support/error.h"
#include "support/net/curve_keys.h"
#include "support/thread.h"

struct net_socket;

/* `type` is ZMQ_PULL, ZMQ_XPUB and so on. `security` is copied, and may be NULL for none.
 * The I/O thread may run on any of `cores`. TCP keepalive is on. */
int net_socket_create(struct net_socket **out, int type, const struct security *security,
                      struct core_list cores, struct error *error);

/* Gives unsent messages at most linger_ms to leave. Close any other socket that was opened in
 * net_socket_context() first. Accepts NULL. */
void net_socket_destroy(struct net_socket *socket, int linger_ms);

void *net_socket_handle(const struct net_socket *socket);
void *net_socket_context(const struct net_socket *socket);

/* `setting` is the key that an error should name, such as "ingest.bind". Binding an ipc path
 * replaces nothing but a socket on which nobody listens.
 * Both return 0, -EINVAL for an endpoint that can never work, or another negative errno. */
int net_socket_bind(struct net_socket *socket, const char *setting, const char *endpoint,
                    struct error *error);
int net_socket_connect(struct net_socket *socket, const char *setting, const char *endpoint,
                       struct error *error);

/* Only the check that net_socket_bind() makes of an endpoint's path, for a caller that binds a
 * socket of its own. */
int net_socket_check_ipc_path(const char *setting, const char *endpoint, struct error *error);
