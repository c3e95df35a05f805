#include "tools/cli/push_socket.h"

#include <errno.h>
#include <linux/sockios.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "support/clock.h"
#include "support/log.h"
#include "support/net/socket.h"
#include "tools/cli/stop.h"

enum {
    NAP_MS = 50,
    QUIET_WAIT_MS = 1000,
    GRACE_MS = 2000,
};

static const char MONITOR[] = "inproc://monitor";

struct push_socket {
    const char *endpoint;
    void *zmq, *socket, *monitor;
    int connection; /* libzmq's descriptor, or -1. */
    int timeout_ms; /* Or -1. */
    bool is_ready, has_sent, was_cut, gave_up;
};

static bool is_overdue(const struct push_socket *push, int64_t waited_ms)
{
    return push->timeout_ms >= 0 && waited_ms >= push->timeout_ms;
}

static int monitor_connection(struct push_socket *push, struct error *error)
{
    const int events = ZMQ_EVENT_CONNECTED | ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_HANDSHAKE_SUCCEEDED |
                       ZMQ_EVENT_DISCONNECTED;
    push->monitor = zmq_socket(push->zmq, ZMQ_PAIR);
    if (!push->monitor || zmq_socket_monitor(push->socket, MONITOR, events)) {
        return error_set(error, errno, "cannot monitor a socket: %s", zmq_strerror(errno));
    }
    client_set(push->monitor, ZMQ_RCVHWM, 0); /* A full monitor would stop the I/O thread. */
    return client_connect(push->monitor, MONITOR, error);
}

static int bind_socket(void *socket, const char *endpoint, struct error *error)
{
    const int result = net_socket_check_ipc_path("--to", endpoint, error);
    client_set(socket, ZMQ_IPV6, strchr(endpoint, '[') != NULL);
    if (!result && zmq_bind(socket, endpoint)) {
        return error_set(error, errno, "--to: cannot bind %s: %s", endpoint, zmq_strerror(errno));
    }
    return result;
}

int push_socket_open(struct push_socket **out, const char *endpoint, int queue,
                     const struct push_socket_settings *settings, struct error *error)
{
    struct push_socket *push = malloc(sizeof(*push));
    if (!push) {
        return error_set(error, ENOMEM, "out of memory");
    }
    *push = (struct push_socket){.endpoint = endpoint, .zmq = zmq_ctx_new(), .connection = -1};
    push->timeout_ms = settings->timeout_s > 0 ? (int)(settings->timeout_s * 1000) : -1;
    int result = client_open(&push->socket, push->zmq, ZMQ_PUSH, &settings->keys, error);
    if (!result) {
        client_set(push->socket, ZMQ_SNDHWM, queue);
        client_set(push->socket, ZMQ_SNDTIMEO, NAP_MS);
        result = monitor_connection(push, error);
    }
    if (!result) {
        result = (settings->bind ? bind_socket : client_connect)(push->socket, endpoint, error);
    }
    if (result) {
        push_socket_close(push, error);
        return result;
    }
    *out = push;
    return 0;
}

/* An event is a u16 and a u32 in one part, then the address in another. Returns whether there
 * were any. */
static bool read_events(struct push_socket *push)
{
    uint16_t event[3];
    bool any = false;
    while (zmq_recv(push->monitor, event, sizeof(event), ZMQ_DONTWAIT) >= 0) {
        zmq_recv(push->monitor, NULL, 0, ZMQ_DONTWAIT);
        if (event[0] == ZMQ_EVENT_CONNECTED || event[0] == ZMQ_EVENT_ACCEPTED) {
            memcpy(&push->connection, &event[1], sizeof(push->connection));
        } else if (event[0] == ZMQ_EVENT_DISCONNECTED) {
            push->connection = -1;
            push->was_cut |= push->is_ready && push->has_sent;
        }
        push->is_ready = event[0] == ZMQ_EVENT_HANDSHAKE_SUCCEEDED;
        any = true;
    }
    return any;
}

bool push_socket_await(struct push_socket *push)
{
    for (int waited_ms = 0; read_events(push), !push->is_ready; waited_ms += NAP_MS) {
        if (stop_requested() || is_overdue(push, waited_ms)) {
            return false;
        }
        if (waited_ms == QUIET_WAIT_MS) {
            log_info("waiting for %s: is pixhistd running, is that its ingest.bind, and are the "
                     "keys right?",
                     push->endpoint);
        }
        zmq_poll(&(zmq_pollitem_t){.socket = push->monitor, .events = ZMQ_POLLIN}, 1, NAP_MS);
    }
    return true;
}

bool push_socket_send(struct push_socket *push, const void *data, size_t bytes, int flags)
{
    if (!push->has_sent) {
        read_events(push); /* A disconnection before the first message has lost nothing. */
    }
    for (int64_t waited_ms = NAP_MS; zmq_send(push->socket, data, bytes, flags) < 0;
         waited_ms += NAP_MS) {
        if (stop_requested() || is_overdue(push, waited_ms)) {
            return false;
        }
    }
    push->has_sent = true;
    return true;
}

bool push_socket_send_message(struct push_socket *push, zmq_msg_t *message)
{
    if (!push->has_sent) {
        read_events(push);
    }
    for (int64_t waited_ms = NAP_MS; zmq_msg_send(message, push->socket, 0) < 0;
         waited_ms += NAP_MS) {
        if ((stop_requested() && waited_ms >= GRACE_MS) || is_overdue(push, waited_ms)) {
            zmq_msg_close(message);
            push->gave_up = true;
            return false;
        }
    }
    push->has_sent = true;
    return true;
}

zmq_pollitem_t push_socket_poll_item(struct push_socket *push)
{
    return (zmq_pollitem_t){.socket = push->socket, .events = ZMQ_POLLOUT};
}

/* Returns false if a signal or the deadline came before libzmq had written all of its queue. */
static bool flush_queue(struct push_socket *push, int linger_ms)
{
    const uint64_t start_ns = clock_now_ns();
    if (push->socket) {
        zmq_socket_monitor(push->socket, NULL, 0);
        client_set(push->socket, ZMQ_LINGER, linger_ms);
        zmq_close(push->socket);
    }
    if (push->monitor) {
        zmq_close(push->monitor);
    }
    bool has_ended;
    /* A signal does not cut a bounded wait short, since libzmq may still hold lent buffers. */
    while (!(has_ended = zmq_ctx_term(push->zmq) == 0) && errno == EINTR && linger_ms >= 0) {
    }
    return has_ended &&
           (linger_ms < 0 || (int64_t)((clock_now_ns() - start_ns) / NS_PER_MS) < linger_ms - 1);
}

/* Returns false if the peer hung up, or time ran out, with bytes left in the kernel. */
static bool drain_connection(const struct push_socket *push, int connection)
{
    struct pollfd hang_up = {.fd = connection};
    int unread = 0, grace_ms = GRACE_MS;
    for (int64_t waited_ms = 0; ioctl(connection, SIOCOUTQ, &unread) == 0 && unread > 0;
         waited_ms++) {
        if (poll(&hang_up, 1, 1) > 0 || (stop_requested() && --grace_ms == 0) ||
            is_overdue(push, waited_ms)) {
            return false;
        }
    }
    return true;
}

/* Returns a descriptor of our own for the connection, or -1 if there is none. libzmq has no call
 * for this, and may close its descriptor at any moment. But it tells the monitor first, so a copy
 * is of the connection if the monitor is still silent after it was made. */
static int hold_connection(struct push_socket *push)
{
    while (push->connection >= 0) {
        const int copy = dup(push->connection);
        if (!read_events(push)) {
            return copy;
        }
        if (copy >= 0) {
            close(copy);
        }
    }
    return -1;
}

/* When an ipc peer hangs up, a receiving libzmq whose queue is full discards what it has not yet
 * read. So a second descriptor holds the connection open until that has all been read. */
int push_socket_close(struct push_socket *push, struct error *error)
{
    if (!push) {
        return 0;
    }
    int connection = -1;
    const bool flushes = push->has_sent && !push->gave_up;
    if (flushes) {
        read_events(push);
        if (!push->was_cut) {
            push_socket_await(push);
        }
        connection = hold_connection(push);
    }
    const bool hurried = stop_requested() || push->was_cut;
    const int linger_ms = !flushes ? 0 : hurried ? GRACE_MS : push->timeout_ms;
    const bool delivered = flush_queue(push, linger_ms) && drain_connection(push, connection);
    int result = 0;
    if (push->was_cut) {
        result = error_set(error, ECONNRESET,
                           "the connection to %s broke, so messages may be lost: did the daemon "
                           "stop, or is a message larger than its frames.slot_mib?",
                           push->endpoint);
    } else if (push->has_sent && !delivered) {
        result = error_set(error, ETIMEDOUT, "%s has not taken the last messages", push->endpoint);
    }
    if (connection >= 0) {
        close(connection);
    }
    free(push);
    return result;
}
