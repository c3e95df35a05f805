#include "tools/cli/feed/source.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/clock.h"
#include "support/log.h"
#include "support/numbers.h"
#include "tools/cli/stop.h"

#define TCP_PREFIX "tcp://"

enum {
    NAP_MS = 50,
};

bool source_is_tcp(const char *name)
{
    return strncmp(name, TCP_PREFIX, strlen(TCP_PREFIX)) == 0;
}

int source_open(struct source *source, const char *name, struct error *error)
{
    const bool is_stdin = strcmp(name, "-") == 0;
    *source = (struct source){.name = is_stdin ? "the input" : name, .fd = -1};
    if (source_is_tcp(name)) {
        return 0;
    }
    /* Without O_NONBLOCK, opening a named pipe would wait for its writer. */
    source->fd = is_stdin ? dup(STDIN_FILENO) : open(name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    if (source->fd < 0 || fstat(source->fd, &status)) {
        return error_set(error, errno, "cannot open %s: %s", source->name, strerror(errno));
    }
    if (S_ISDIR(status.st_mode)) {
        return error_set(error, EISDIR, "cannot open %s: %s", source->name, strerror(EISDIR));
    }
    source->is_file = S_ISREG(status.st_mode);
    source->file_bytes = source->is_file ? (uint64_t)status.st_size : 0;
    fcntl(source->fd, F_SETPIPE_SZ, (int)MIB); /* Fewer wake-ups, if it is a pipe. */
    return 0;
}

void source_close(struct source *source)
{
    if (source->fd >= 0) {
        close(source->fd);
    }
}

/* Returns false after a stop request. */
static bool await(int fd, short events)
{
    while (!stop_requested()) {
        if (poll(&(struct pollfd){.fd = fd, .events = events}, 1, NAP_MS) > 0) {
            return true;
        }
    }
    return false;
}

bool source_pauses(const struct source *source)
{
    for (uint64_t left_ms = source->idle_ms; left_ms; left_ms -= MIN(left_ms, NAP_MS)) {
        struct pollfd input = {.fd = source->fd, .events = POLLIN};
        if (stop_requested() || poll(&input, 1, (int)MIN(left_ms, NAP_MS))) {
            return false;
        }
    }
    return source->idle_ms > 0;
}

ssize_t source_read(struct source *source, void *data, size_t bytes, struct error *error)
{
    while (await(source->fd, POLLIN)) {
        const ssize_t n_read = read(source->fd, data, bytes);
        if (n_read >= 0) {
            return n_read;
        }
        if (errno != EINTR && errno != EAGAIN) {
            return error_set(error, errno, "cannot read %s: %s", source->name, strerror(errno));
        }
    }
    return 0;
}

/* ---- TCP: those that return a descriptor return a negative errno if they have none. ---- */

static int resolve(const char *name, struct addrinfo **addresses, struct error *error)
{
    const char *host = name + strlen(TCP_PREFIX), *port = strrchr(host, ':');
    const int n_brackets = *host == '[';
    char bare[NI_MAXHOST];
    snprintf(bare, sizeof(bare), "%.*s", (int)(port - host) - 2 * n_brackets, host + n_brackets);
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_PASSIVE};
    const int code = getaddrinfo(strcmp(bare, "*") ? bare : NULL, port + 1, &hints, addresses);
    return code ? error_set(error, EINVAL, "cannot find %s: %s", name, gai_strerror(code)) : 0;
}

static void set_option(int fd, int level, int option, int value)
{
    setsockopt(fd, level, option, &value, sizeof(value));
}

static int accept_one(const char *name, const struct addrinfo *address)
{
    const int listener = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (listener < 0) {
        return -errno;
    }
    set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
    int fd = -1;
    if (!bind(listener, address->ai_addr, address->ai_addrlen) && !listen(listener, 1)) {
        log_info("listening on %s", name);
        fd = await(listener, POLLIN) ? accept4(listener, NULL, NULL, SOCK_CLOEXEC) : -1;
    }
    const int result = fd < 0 ? -errno : fd;
    close(listener);
    return result;
}

static int connect_once(const struct addrinfo *address)
{
    const int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0) {
        return -errno;
    }
    int fault = connect(fd, address->ai_addr, address->ai_addrlen) ? errno : 0;
    if (fault == EINPROGRESS && await(fd, POLLOUT)) {
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &fault, &(socklen_t){sizeof(fault)});
    }
    if (fault) {
        close(fd);
    }
    return fault ? -fault : fd;
}

/* Serval listens only once a measurement has begun, so a refusal means "not yet". */
static int connect_when_ready(const char *name, const struct addrinfo *addresses)
{
    for (bool is_first = true;; is_first = false) {
        int fd = -ENOENT;
        bool was_refused = false;
        for (const struct addrinfo *own = addresses; own && fd < 0; own = own->ai_next) {
            fd = connect_once(own);
            was_refused |= fd == -ECONNREFUSED;
        }
        if (fd >= 0 || !was_refused) {
            return fd;
        }
        if (is_first) {
            log_info("waiting for %s to listen", name);
        }
        if (!stop_sleep_until(clock_now_ns() + NAP_MS * NS_PER_MS)) {
            return fd;
        }
    }
}

int source_connect(struct source *source, bool listens, struct error *error)
{
    if (source->fd >= 0) {
        return 0;
    }
    struct addrinfo *addresses;
    const int result = resolve(source->name, &addresses, error);
    if (result) {
        return result;
    }
    const int fd = (listens ? accept_one : connect_when_ready)(source->name, addresses);
    freeaddrinfo(addresses);
    if (fd < 0 && stop_requested()) {
        return error_set(error, EINTR, "stopped before %s was connected", source->name);
    }
    if (fd < 0) {
        return error_set(error, -fd, "cannot %s %s: %s", listens ? "listen on" : "connect to",
                         source->name, strerror(-fd));
    }
    /* A camera's host that vanishes ends the stream within a minute. */
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 10);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 5);
    source->fd = fd;
    return 0;
}
