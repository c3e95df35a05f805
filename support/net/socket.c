#include "support/net/socket.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>
#include <zmq.h>

#include "support/net/curve_auth.h"
#include "support/net/curve_keys.h"
#include "support/net/endpoint.h"

enum {
    BACKLOG = 4096, /* A front end for each pixel may connect at once. */
    KEEPALIVE_IDLE_S = 10,
    KEEPALIVE_INTERVAL_S = 5,
    KEEPALIVE_PROBES = 3,
};

struct net_socket {
    void *context, *handle;
    struct curve_auth *auth;
};

static int set_option(struct net_socket *socket, int option, int value)
{
    return zmq_setsockopt(socket->handle, option, &value, sizeof(value));
}

static int open_context(struct net_socket *socket, struct core_list cores)
{
    socket->context = zmq_ctx_new();
    if (!socket->context) {
        return -1;
    }
    for (size_t i = 0; i < cores.n_cores; i++) {
        zmq_ctx_set(socket->context, ZMQ_THREAD_AFFINITY_CPU_ADD, (int)cores.cores[i]);
    }
    return zmq_ctx_set(socket->context, ZMQ_BLOCKY, 0); /* Its sockets start with no linger. */
}

/* Keepalive, since ZMTP heartbeats abort libzmq 4.3 when a receive queue is full. */
static int open_socket(struct net_socket *socket, int type)
{
    socket->handle = zmq_socket(socket->context, type);
    return !socket->handle || set_option(socket, ZMQ_BACKLOG, BACKLOG) ||
           set_option(socket, ZMQ_TCP_KEEPALIVE, 1) ||
           set_option(socket, ZMQ_TCP_KEEPALIVE_IDLE, KEEPALIVE_IDLE_S) ||
           set_option(socket, ZMQ_TCP_KEEPALIVE_INTVL, KEEPALIVE_INTERVAL_S) ||
           set_option(socket, ZMQ_TCP_KEEPALIVE_CNT, KEEPALIVE_PROBES);
}

static int secure(struct net_socket *socket, const struct security *security, struct error *error)
{
    if (set_option(socket, ZMQ_CURVE_SERVER, 1) ||
        zmq_setsockopt(socket->handle, ZMQ_CURVE_SECRETKEY, security->secret_key, KEY_BYTES)) {
        return error_set(error, EINVAL, "cannot use %s: this libzmq lacks CURVE",
                         security->key_file);
    }
    return curve_auth_create(&socket->auth, socket->context, security, error);
}

int net_socket_create(struct net_socket **out, int type, const struct security *security,
                      struct core_list cores, struct error *error)
{
    struct net_socket *socket = calloc(1, sizeof(*socket));
    int result = 0;
    if (!socket || open_context(socket, cores) || open_socket(socket, type)) {
        result = error_set(error, EIO, "cannot open a ZeroMQ socket: %s", zmq_strerror(errno));
    } else if (security && security->key_file) {
        result = secure(socket, security, error);
    }
    if (result) {
        net_socket_destroy(socket, 0);
        return result;
    }
    *out = socket;
    return 0;
}

void net_socket_destroy(struct net_socket *socket, int linger_ms)
{
    if (!socket) {
        return;
    }
    if (socket->handle) {
        set_option(socket, ZMQ_LINGER, linger_ms);
        zmq_close(socket->handle);
    }
    while (socket->context && zmq_ctx_term(socket->context) && errno == EINTR) {
    }
    curve_auth_destroy(socket->auth);
    free(socket);
}

void *net_socket_handle(const struct net_socket *socket)
{
    return socket->handle;
}

void *net_socket_context(const struct net_socket *socket)
{
    return socket->context;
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
int net_socket_check_ipc_path(const char *setting, const char *endpoint, struct error *error)
{
    const char *path = endpoint_path(endpoint);
    struct stat status;
    if (!path || lstat(path, &status)) {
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

static int attach(struct net_socket *socket, int (*call)(void *, const char *), const char *verb,
                  const char *setting, const char *endpoint, struct error *error)
{
    /* libzmq looks up host names to connect, but not to bind. */
    static const char LOCALHOST[] = "tcp://localhost:";
    char numeric[32] = "";
    if (strncmp(endpoint, LOCALHOST, strlen(LOCALHOST)) == 0) {
        snprintf(numeric, sizeof(numeric), "tcp://127.0.0.1:%s", endpoint + strlen(LOCALHOST));
    }
    set_option(socket, ZMQ_IPV6, strchr(endpoint, '[') != NULL);
    if (call(socket->handle, numeric[0] ? numeric : endpoint) == 0) {
        return 0;
    }
    const int errnum = errno;
    return error_set(error, errnum == EPROTONOSUPPORT ? EINVAL : errnum, "%s: cannot %s %s: %s",
                     setting, verb, endpoint,
                     errnum == ENODEV ? "no such address or interface" : zmq_strerror(errnum));
}

int net_socket_bind(struct net_socket *socket, const char *setting, const char *endpoint,
                    struct error *error)
{
    const int result = net_socket_check_ipc_path(setting, endpoint, error);
    if (result) {
        return result;
    }
    return attach(socket, zmq_bind, "bind", setting, endpoint, error);
}

int net_socket_connect(struct net_socket *socket, const char *setting, const char *endpoint,
                       struct error *error)
{
    return attach(socket, zmq_connect, "connect to", setting, endpoint, error);
}
