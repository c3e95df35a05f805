/* curve_auth.h - a thread that admits only the listed CURVE keys to the sockets of one context.
 * Without one, libzmq admits any client that knows the server's public key. */
#pragma once
#include "support/error.h"
#include "support/net/curve_keys.h"

struct curve_auth;

/* Before any socket of the context is bound or connected. Copies the keys. */
int curve_auth_create(struct curve_auth **out, void *context, const struct security *security,
                      struct error *error);

/* After zmq_ctx_term(), which is what stops the thread. Accepts NULL. */
void curve_auth_destroy(struct curve_auth *auth);
