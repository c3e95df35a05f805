#include "support/net/udp_socket.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "support/net/endpoint.h"

static bool is_multicast(const struct sockaddr *address)
{
    return address->sa_family == AF_INET
               ? IN_MULTICAST(ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr))
               : IN6_IS_ADDR_MULTICAST(&((const struct sockaddr_in6 *)address)->sin6_addr);
}

/* IPv6 only for an address in brackets, as for tcp://. */
static int look_up(struct addrinfo **found, const char *endpoint, bool binds, struct error *error)
{
    const char *fault = endpoint_udp_fault(endpoint);
    if (fault) {
        return error_set(error, EINVAL, "it %s", fault);
    }
    const char *start = endpoint + strlen("udp://"), *colon = strrchr(endpoint, ':');
    const bool is_v6 = *start == '[' && colon[-1] == ']';
    char host[NI_MAXHOST];
    snprintf(host, sizeof(host), "%.*s", (int)(colon - start) - 2 * is_v6, start + is_v6);
    const bool is_any = strcmp(host, "*") == 0;
    if (is_any && !binds) {
        return error_set(error, EINVAL, "name the daemon's host in place of the *");
    }
    const struct addrinfo hints = {
        .ai_family = is_v6 ? AF_INET6 : AF_INET,
        .ai_socktype = SOCK_DGRAM,
        .ai_flags = AI_NUMERICSERV | AI_PASSIVE | (is_v6 ? AI_NUMERICHOST : 0),
    };
    const int code = getaddrinfo(is_any ? NULL : host, colon + 1, &hints, found);
    if (code) {
        return error_set(error, ENODEV, "%s", gai_strerror(code));
    }
    if (is_multicast((*found)->ai_addr)) {
        freeaddrinfo(*found);
        return error_set(error, EINVAL, "multicast is not supported");
    }
    return 0;
}

static int open_socket(const char *endpoint, bool binds, struct error *error)
{
    struct addrinfo *found = NULL;
    int result = look_up(&found, endpoint, binds, error);
    if (result || !found) {
        return result;
    }
    const int fd = result = socket(found->ai_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || (binds ? bind(fd, found->ai_addr, found->ai_addrlen)
                         : connect(fd, found->ai_addr, found->ai_addrlen))) {
        result = error_set(error, errno, "%s", strerror(errno));
    }
    if (fd >= 0 && result < 0) {
        close(fd);
    }
    freeaddrinfo(found);
    return result;
}

int udp_socket_bind(const char *setting, const char *endpoint, struct error *error)
{
    const int fd = open_socket(endpoint, true, error);
    return fd < 0 ? error_set(error, -fd, "%s: cannot bind %s: %s", setting, endpoint, error->text)
                  : fd;
}

int udp_socket_connect(const char *endpoint, struct error *error)
{
    const int fd = open_socket(endpoint, false, error);
    return fd < 0 ? error_set(error, -fd, "cannot send to %s: %s", endpoint, error->text) : fd;
}
