/* endpoint.h - judges the text of a ZeroMQ endpoint or a HOST:PORT, without touching the
 * network. */
#pragma once
#include <stdbool.h>

/* Each returns NULL, or a constant text that says what is wrong. */
const char *endpoint_fault(const char *endpoint);
const char *endpoint_address_fault(const char *address);

/* These take an endpoint that has no fault. */
bool endpoint_is_local(const char *endpoint);     /* No other host can reach it. */
bool endpoint_has_any_port(const char *endpoint); /* The system picks the port. */
bool endpoint_has_any_host(const char *endpoint);
