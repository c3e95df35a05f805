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

struct outlet {
    const char *endpoint;
    void *zmq, *socket, *monitor;
    int connection; /* libzmq's descriptor, or -1. */
    int timeout_ms; /* Or -1. */
    bool is_ready, has_sent, was_cut, gave_up;
};

static bool is_overdue(const struct outlet *outlet, int64_t waited_ms)
{
    return outlet->timeout_ms >= 0 && waited_ms >= outlet->timeout_ms;
}

static int watch_connection(struct outlet *outlet, struct error *error)
{
    const int events = ZMQ_EVENT_CONNECTED | ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_HANDSHAKE_SUCCEEDED |
                       ZMQ_EVENT_DISCONNECTED;
    outlet->monitor = zmq_socket(outlet->zmq, ZMQ_PAIR);
    if (!outlet->monitor || zmq_socket_monitor(outlet->socket, MONITOR, events)) {
        return error_set(error, errno, "cannot monitor a socket: %s", zmq_strerror(errno));
    }
    client_set(outlet->monitor, ZMQ_RCVHWM, 0); /* A full monitor would stop the I/O thread. */
    return client_connect(outlet->monitor, MONITOR, error);
}

static int bind_socket(void *socket, const char *endpoint, struct error *error)
{
    const int result = port_check_ipc_path("--to", endpoint, error);
    client_set(socket, ZMQ_IPV6, strchr(endpoint, '[') != NULL);
    if (!result && zmq_bind(socket, endpoint)) {
        return error_set(error, errno, "--to: cannot bind %s: %s", endpoint, zmq_strerror(errno));
    }
    return result;
}

int outlet_open(struct outlet **out, const char *endpoint, int queue,
                const struct outlet_settings *settings, struct error *error)
{
    struct outlet *outlet = malloc(sizeof(*outlet));
    if (!outlet) {
        return error_set(error, ENOMEM, "out of memory");
    }
    *outlet = (struct outlet){.endpoint = endpoint, .zmq = zmq_ctx_new(), .connection = -1};
    outlet->timeout_ms = settings->timeout_s > 0 ? (int)(settings->timeout_s * 1000) : -1;
    int result = client_open(&outlet->socket, outlet->zmq, ZMQ_PUSH, &settings->keys, error);
    if (!result) {
        client_set(outlet->socket, ZMQ_SNDHWM, queue);
        client_set(outlet->socket, ZMQ_SNDTIMEO, NAP_MS);
        result = watch_connection(outlet, error);
    }
    if (!result) {
        result = (settings->bind ? bind_socket : client_connect)(outlet->socket, endpoint, error);
    }
    if (result) {
        outlet_close(outlet, error);
        return result;
    }
    *out = outlet;
    return 0;
}

/* An event is a u16 and a u32 in one part, then the address in another. */
static void read_events(struct outlet *outlet)
{
    uint16_t event[3];
    while (zmq_recv(outlet->monitor, event, sizeof(event), ZMQ_DONTWAIT) >= 0) {
        zmq_recv(outlet->monitor, NULL, 0, ZMQ_DONTWAIT);
        if (event[0] == ZMQ_EVENT_CONNECTED || event[0] == ZMQ_EVENT_ACCEPTED) {
            memcpy(&outlet->connection, &event[1], sizeof(outlet->connection));
        } else if (event[0] == ZMQ_EVENT_DISCONNECTED) {
            outlet->connection = -1;
            outlet->was_cut |= outlet->is_ready && outlet->has_sent;
        }
        outlet->is_ready = event[0] == ZMQ_EVENT_HANDSHAKE_SUCCEEDED;
    }
}

bool outlet_await(struct outlet *outlet)
{
    for (int waited_ms = 0; read_events(outlet), !outlet->is_ready; waited_ms += NAP_MS) {
        if (stop_requested() || is_overdue(outlet, waited_ms)) {
            return false;
        }
        if (waited_ms == QUIET_WAIT_MS) {
            log_info("waiting for %s: is pixhistd running, is that its ingest.bind, and are the "
                     "keys right?",
                     outlet->endpoint);
        }
        zmq_poll(&(zmq_pollitem_t){.socket = outlet->monitor, .events = ZMQ_POLLIN}, 1, NAP_MS);
    }
    return true;
}

bool outlet_send(struct outlet *outlet, const void *data, size_t bytes, int flags)
{
    if (!outlet->has_sent) {
        read_events(outlet); /* What happened before now has cost nothing. */
    }
    for (int64_t waited_ms = NAP_MS; zmq_send(outlet->socket, data, bytes, flags) < 0;
         waited_ms += NAP_MS) {
        if (stop_requested() || is_overdue(outlet, waited_ms)) {
            return false;
        }
    }
    outlet->has_sent = true;
    return true;
}

bool outlet_send_message(struct outlet *outlet, zmq_msg_t *message)
{
    if (!outlet->has_sent) {
        read_events(outlet);
    }
    for (int64_t waited_ms = NAP_MS; zmq_msg_send(message, outlet->socket, 0) < 0;
         waited_ms += NAP_MS) {
        if ((stop_requested() && waited_ms >= GRACE_MS) || is_overdue(outlet, waited_ms)) {
            zmq_msg_close(message);
            outlet->gave_up = true;
            return false;
        }
    }
    outlet->has_sent = true;
    return true;
}

zmq_pollitem_t outlet_poll_item(struct outlet *outlet)
{
    return (zmq_pollitem_t){.socket = outlet->socket, .events = ZMQ_POLLOUT};
}

/* Returns false if a signal or the deadline came before libzmq had written all of its queue. */
static bool flush_queue(struct outlet *outlet, int linger_ms)
{
    const uint64_t start_ns = clock_now_ns();
    if (outlet->socket) {
        zmq_socket_monitor(outlet->socket, NULL, 0);
        client_set(outlet->socket, ZMQ_LINGER, linger_ms);
        zmq_close(outlet->socket);
    }
    if (outlet->monitor) {
        zmq_close(outlet->monitor);
    }
    bool has_ended; /* A bounded wait is seen through: libzmq may still hold lent buffers. */
    while (!(has_ended = zmq_ctx_term(outlet->zmq) == 0) && errno == EINTR && linger_ms >= 0) {
    }
    return has_ended &&
           (linger_ms < 0 || (int64_t)((clock_now_ns() - start_ns) / NS_PER_MS) < linger_ms - 1);
}

/* Returns false if the peer hung up, or time ran out, with bytes left in the kernel. */
static bool drain_connection(const struct outlet *outlet, int connection)
{
    struct pollfd hang_up = {.fd = connection};
    int unread = 0, grace_ms = GRACE_MS;
    for (int64_t waited_ms = 0; ioctl(connection, SIOCOUTQ, &unread) == 0 && unread > 0;
         waited_ms++) {
        if (poll(&hang_up, 1, 1) > 0 || (stop_requested() && --grace_ms == 0) ||
            is_overdue(outlet, waited_ms)) {
            return false;
        }
    }
    return true;
}

/* When an ipc peer hangs up, a receiving libzmq whose queue is full discards what it has not yet
 * read. So a second descriptor holds the connection open until that has all been read. */
int outlet_close(struct outlet *outlet, struct error *error)
{
    if (!outlet) {
        return 0;
    }
    int connection = -1;
    const bool flushes = outlet->has_sent && !outlet->gave_up;
    if (flushes) {
        read_events(outlet);
        if (!outlet->was_cut) {
            outlet_await(outlet);
        }
        connection = dup(outlet->connection);
    }
    const bool hurried = stop_requested() || outlet->was_cut;
    const int linger_ms = !flushes ? 0 : hurried ? GRACE_MS : outlet->timeout_ms;
    const bool delivered = flush_queue(outlet, linger_ms) && drain_connection(outlet, connection);
    int result = 0;
    if (outlet->was_cut) {
        result = error_set(error, ECONNRESET,
                           "the connection to %s broke, so messages may be lost: did the daemon "
                           "stop, or is a message larger than its frames.slot_mib?",
                           outlet->endpoint);
    } else if (outlet->has_sent && !delivered) {
        result =
            error_set(error, ETIMEDOUT, "%s has not taken the last messages", outlet->endpoint);
    }
    if (connection >= 0) {
        close(connection);
    }
    free(outlet);
    return result;
}
