#include "support/net/socket.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>
#include <zmq.h>

#include "daemon/config/settings.h"
#include "support/net/curve_auth.h"

enum {
    BACKLOG = 4096, /* A front end for each pixel may connect at once. */
    KEEPALIVE_IDLE_S = 10,
    KEEPALIVE_INTERVAL_S = 5,
    KEEPALIVE_PROBES = 3,
};

struct port {
    void *context, *socket;
    struct doorman *doorman;
};

static int set_option(struct port *port, int option, int value)
{
    return zmq_setsockopt(port->socket, option, &value, sizeof(value));
}

static int open_context(struct port *port, struct core_list cores)
{
    port->context = zmq_ctx_new();
    if (!port->context) {
        return -1;
    }
    for (size_t i = 0; i < cores.n_cores; i++) {
        zmq_ctx_set(port->context, ZMQ_THREAD_AFFINITY_CPU_ADD, (int)cores.cores[i]);
    }
    return zmq_ctx_set(port->context, ZMQ_BLOCKY, 0); /* Its sockets start with no linger. */
}

/* Keepalive, since ZMTP heartbeats abort libzmq 4.3 when a receive queue is full. */
static int open_socket(struct port *port, int type)
{
    port->socket = zmq_socket(port->context, type);
    return !port->socket || set_option(port, ZMQ_BACKLOG, BACKLOG) ||
           set_option(port, ZMQ_TCP_KEEPALIVE, 1) ||
           set_option(port, ZMQ_TCP_KEEPALIVE_IDLE, KEEPALIVE_IDLE_S) ||
           set_option(port, ZMQ_TCP_KEEPALIVE_INTVL, KEEPALIVE_INTERVAL_S) ||
           set_option(port, ZMQ_TCP_KEEPALIVE_CNT, KEEPALIVE_PROBES);
}

static int secure(struct port *port, const struct security *security, struct error *error)
{
    if (set_option(port, ZMQ_CURVE_SERVER, 1) ||
        zmq_setsockopt(port->socket, ZMQ_CURVE_SECRETKEY, security->secret_key,
                       SETTINGS_KEY_BYTES)) {
        return error_set(error, EINVAL, "cannot use %s: this libzmq lacks CURVE",
                         security->key_file);
    }
    return doorman_create(&port->doorman, port->context, security, error);
}

int port_create(struct port **out, int type, const struct security *security,
                struct core_list cores, struct error *error)
{
    struct port *port = calloc(1, sizeof(*port));
    int result = 0;
    if (!port || open_context(port, cores) || open_socket(port, type)) {
        result = error_set(error, EIO, "cannot open a ZeroMQ socket: %s", zmq_strerror(errno));
    } else if (security && security->key_file) {
        result = secure(port, security, error);
    }
    if (result) {
        port_destroy(port, 0);
        return result;
    }
    *out = port;
    return 0;
}

void port_destroy(struct port *port, int linger_ms)
{
    if (!port) {
        return;
    }
    if (port->socket) {
        set_option(port, ZMQ_LINGER, linger_ms);
        zmq_close(port->socket);
    }
    while (port->context && zmq_ctx_term(port->context) && errno == EINTR) {
    }
    doorman_destroy(port->doorman);
    free(port);
}

void *port_socket(const struct port *port)
{
    return port->socket;
}

void *port_context(const struct port *port)
{
    return port->context;
}

static bool is_abandoned(const char *socket_path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof(address.sun_path), "%s", socket_path);
    const int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (probe < 0) {
        return false;
    }
    const bool refused =
        connect(probe, (struct sockaddr *)&address, sizeof(address)) && errno == ECONNREFUSED;
    close(probe);
    return refused;
}

/* libzmq deletes whatever lies at an ipc path before it binds. */
int port_check_ipc_path(const char *setting, const char *endpoint, struct error *error)
{
    const char *path = endpoint + strlen("ipc://");
    struct stat status;
    if (strncmp(endpoint, "ipc://", strlen("ipc://")) != 0 || lstat(path, &status)) {
        return 0;
    }
    if (!S_ISSOCK(status.st_mode)) {
        return error_set(error, EEXIST, "%s: cannot bind %s: that file exists and is not a socket",
                         setting, endpoint);
    }
    if (!is_abandoned(path)) {
        return error_set(error, EADDRINUSE, "%s: cannot bind %s: %s", setting, endpoint,
                         strerror(EADDRINUSE));
    }
    return 0;
}

static int attach(struct port *port, int (*call)(void *, const char *), const char *verb,
                  const char *setting, const char *endpoint, struct error *error)
{
    /* libzmq looks up host names to connect, but not to bind. */
    static const char LOCALHOST[] = "tcp://localhost:";
    char numeric[32] = "";
    if (strncmp(endpoint, LOCALHOST, strlen(LOCALHOST)) == 0) {
        snprintf(numeric, sizeof(numeric), "tcp://127.0.0.1:%s", endpoint + strlen(LOCALHOST));
    }
    set_option(port, ZMQ_IPV6, strchr(endpoint, '[') != NULL);
    if (call(port->socket, numeric[0] ? numeric : endpoint) == 0) {
        return 0;
    }
    const int errnum = errno;
    return error_set(error, errnum == EPROTONOSUPPORT ? EINVAL : errnum, "%s: cannot %s %s: %s",
                     setting, verb, endpoint,
                     errnum == ENODEV ? "no such address or interface" : zmq_strerror(errnum));
}

int port_bind(struct port *port, const char *setting, const char *endpoint, struct error *error)
{
    const int result = port_check_ipc_path(setting, endpoint, error);
    return result ? result : attach(port, zmq_bind, "bind", setting, endpoint, error);
}

int port_connect(struct port *port, const char *setting, const char *endpoint, struct error *error)
{
    return attach(port, zmq_connect, "connect to", setting, endpoint, error);
}
