/* control_routes.h - all that a page can ask of the daemon's control socket:
 *
 *     POST /get      "map/counts"              answered with that topic's CBOR map
 *     POST /windows  ["all", "Fe:6.2..6.6"]    sets maps.windows
 *
 * The body is JSON, and is only ever a value in a request that is made here. A failure is answered
 * with its cause as text: 409 if the daemon refused, and 504 if it was not reached. */
#pragma once
#include <civetweb.h>

#include "support/net/client.h"

/* Checks the endpoint's form and the keys. The daemon need not be running. */
int control_routes_check(const struct client_control *control, struct error *error);

/* `control` outlives the server, which has to refuse other sites' requests. */
void control_routes_add(struct mg_context *server, struct client_control *control);
