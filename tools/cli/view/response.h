/* response.h - answers an HTTP request, with the headers that keep a body from being run or framed
 * by another site. Both functions return the status, as a civetweb handler must. */
#pragma once
#include <civetweb.h>

/* Leaves the body out for HEAD. */
int response_send(struct mg_connection *connection, int status, const char *media_type,
                  const void *body, size_t bytes);

/* Unlike mg_send_http_error(), this also answers a request for a WebSocket properly. */
int response_refuse(struct mg_connection *connection, int status, const char *cause);
