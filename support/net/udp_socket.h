/* udp_socket.h - opens the socket for a udp://HOST:PORT. Both return a non-blocking descriptor, or
 * a negative errno, which is -EINVAL for an endpoint that can never work. */
#pragma once
#include "support/error.h"

enum {
    UDP_MAX_BYTES = 65507, /* Of a datagram's payload, and of a group of them with GSO. */
};

/* `setting` is the key that an error should name, such as "ingest.bind". */
int udp_socket_bind(const char *setting, const char *endpoint, struct error *error);
int udp_socket_connect(const char *endpoint, struct error *error);
