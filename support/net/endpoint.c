#include "support/net/endpoint.h"

#include <arpa/inet.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

enum {
    SCHEME_BYTES = sizeof("tcp://") - 1,
};

static bool has_scheme(const char *endpoint, const char *scheme)
{
    return strncmp(endpoint, scheme, SCHEME_BYTES) == 0;
}

/* libzmq would take port 99999 as 34463, and 57l0 as 57. */
const char *endpoint_address_fault(const char *address)
{
    const char *colon = strrchr(address, ':');
    if (!colon || colon == address || strpbrk(address, " ,/")) {
        return "is not a host and a port";
    }
    const char *port = colon + 1;
    if (!*port || port[strspn(port, "0123456789")] || strtoul(port, NULL, 10) > UINT16_MAX) {
        return "has no port from 1 to 65535";
    }
    return NULL;
}

const char *endpoint_fault(const char *endpoint)
{
    if (has_scheme(endpoint, "tcp://")) {
        return endpoint_has_any_port(endpoint) ? NULL
                                               : endpoint_address_fault(endpoint + SCHEME_BYTES);
    }
    if (!has_scheme(endpoint, "ipc://")) {
        return "is not a tcp or ipc endpoint";
    }
    const size_t length = strlen(endpoint + SCHEME_BYTES);
    return length > 0 && length < sizeof((struct sockaddr_un){0}.sun_path)
               ? NULL
               : "has no path of 1 to 107 bytes";
}

bool endpoint_is_udp(const char *endpoint)
{
    return has_scheme(endpoint, "udp://");
}

const char *endpoint_udp_fault(const char *endpoint)
{
    const char *fault = endpoint_address_fault(endpoint + SCHEME_BYTES);
    const bool has_port = fault || strtoul(strrchr(endpoint, ':') + 1, NULL, 10) > 0;
    return has_port ? fault : "has no port from 1 to 65535";
}

const char *endpoint_lane_fault(const char *endpoint)
{
    if (endpoint_is_udp(endpoint)) {
        return endpoint_udp_fault(endpoint);
    }
    return has_scheme(endpoint, "tcp://") || has_scheme(endpoint, "ipc://")
               ? endpoint_fault(endpoint)
               : "is not a tcp, ipc or udp endpoint";
}

static bool has_host(const char *endpoint, const char *host)
{
    const char *start = endpoint + SCHEME_BYTES;
    return has_scheme(endpoint, "tcp://") && strncmp(start, host, strlen(host)) == 0 &&
           start + strlen(host) == strrchr(endpoint, ':');
}

bool endpoint_is_local(const char *endpoint)
{
    if (has_scheme(endpoint, "ipc://") || has_host(endpoint, "lo") || has_host(endpoint, "[::1]")) {
        return true;
    }
    const char *start = endpoint + SCHEME_BYTES;
    char host[INET_ADDRSTRLEN + 1];
    snprintf(host, sizeof(host), "%.*s", (int)(strrchr(endpoint, ':') - start), start);
    struct in_addr address;
    return has_host(endpoint, "localhost") || (inet_pton(AF_INET, host, &address) == 1 &&
                                               ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}

bool endpoint_has_any_port(const char *endpoint)
{
    const char *port = strrchr(endpoint, ':');
    return has_scheme(endpoint, "tcp://") && (strcmp(port, ":*") == 0 || strcmp(port, ":0") == 0);
}

bool endpoint_has_any_host(const char *endpoint)
{
    return has_host(endpoint, "*");
}
