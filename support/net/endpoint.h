/* endpoint.h - judges the text of an endpoint or a HOST:PORT, without touching the network. */
#pragma once
#include <stdbool.h>

bool endpoint_is_udp(const char *endpoint);

/* Each returns NULL, or a constant text that says what is wrong. */
const char *endpoint_fault(const char *endpoint);      /* For ZeroMQ. */
const char *endpoint_lane_fault(const char *endpoint); /* For any kind that ingest.bind takes. */
const char *endpoint_udp_fault(const char *endpoint);  /* For one that starts with udp://. */
const char *endpoint_address_fault(const char *address);

/* These take a ZeroMQ endpoint that has no fault. */
bool endpoint_is_local(const char *endpoint);     /* No other host can reach it. */
bool endpoint_has_any_port(const char *endpoint); /* The system picks the port. */
bool endpoint_has_any_host(const char *endpoint);
