/* The transport for tcp:// and ipc://: a ZeroMQ PULL socket, with an I/O thread to itself. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <zmq.h>

#include "daemon/ingest/transport.h"
#include "support/clock.h"
#include "support/log.h"
#include "support/net/socket.h"
#include "support/numbers.h"

enum {
    /* Small messages are delivered together, so that they share two trips through the lock. */
    DELIVERY_BYTES = 256 << 10,
    CHORES_PERIOD_MS = 50, /* How often a lane that never runs dry looks up from its socket. */
    REDIAL_AFTER_MS = 200,
};

static const char MONITOR_ENDPOINT[] = "inproc://monitor";

struct zmq_lane {
    struct lane base;
    struct assembly *assembly;
    uint8_t index;
    char *endpoint;
    bool connects, refused;
    struct net_socket *socket;
    void *monitor;
    int stop_fd;
    struct thread thread;

    int n_connections;
    int n_left;         /* Connections that have ended, and have not been reported yet. */
    uint64_t redial_ns; /* When to connect anew, unless ZeroMQ does so first; or 0. */
    zmq_msg_t buffers[ASSEMBLY_MAX_MESSAGES];
    struct log_limit malformed_limit, lost_limits[2];
};

/* Returns the bytes in the parts that follow a message's first. */
static size_t discard_further_parts(void *handle, zmq_msg_t *buffer)
{
    size_t bytes = 0;
    while (zmq_msg_more(buffer) && zmq_msg_recv(buffer, handle, 0) >= 0) {
        bytes += zmq_msg_size(buffer);
    }
    return bytes;
}

static bool check(struct zmq_lane *lane, zmq_msg_t *buffer, struct message *message,
                  struct counters *malformed)
{
    const char *fault = "it has several ZeroMQ parts";
    message->bytes = zmq_msg_size(buffer);
    if (zmq_msg_more(buffer)) {
        message->bytes += discard_further_parts(net_socket_handle(lane->socket), buffer);
    } else {
        fault = pixhist_events_decode(&message->events, zmq_msg_data(buffer), message->bytes);
    }
    if (fault) {
        lane_note_malformed(malformed, &lane->malformed_limit, lane->endpoint, message->bytes,
                            fault);
    }
    return !fault;
}

static void read_monitor(struct zmq_lane *lane)
{
    uint16_t event; /* An event is two parts, and its number comes first. */
    while (zmq_recv(lane->monitor, &event, sizeof(event), ZMQ_DONTWAIT) >= 0 &&
           zmq_recv(lane->monitor, NULL, 0, 0) >= 0) {
        if (event == ZMQ_EVENT_CONNECT_RETRIED) {
            lane->redial_ns = 0;
        } else if (event == ZMQ_EVENT_DISCONNECTED) {
            lane->n_connections--;
            lane->n_left++;
            lane->redial_ns = lane->connects ? clock_now_ns() + REDIAL_AFTER_MS * NS_PER_MS : 0;
        } else {
            lane->n_connections++;
        }
    }
}

/* A sender that has left may still have messages in the queue. */
static struct lane_id id_of(const struct zmq_lane *lane)
{
    return (struct lane_id){lane->index, lane->n_connections + lane->n_left > 1};
}

/* Whether they left in good order shows only once their last messages have been read. */
static void report_departures(struct zmq_lane *lane)
{
    const bool has_finished =
        assembly_lane_left(lane->assembly, id_of(lane), lane->n_connections == 0);
    assembly_count(lane->assembly, &(struct counters){.value[CONNECTIONS_LOST] = lane->n_left});
    lane->n_left = 0;
    log_limited_as(
        has_finished ? LOG_INFO : LOG_WARNING, &lane->lost_limits[has_finished],
        COUNTERS[CONNECTIONS_LOST].name,
        has_finished
            ? "a front end on %s has left after LAST, or has since sent a message larger than "
              "frames.slot_mib"
            : "a front end on %s is gone: it closed, died, failed the handshake, or sent a "
              "message larger than frames.slot_mib",
        lane->endpoint);
}

static void deliver(struct zmq_lane *lane, const struct message *messages, size_t n_messages)
{
    const uint64_t received_ns = clock_now_ns();
    for (size_t n_done = 0; n_done < n_messages && !lane->refused;) {
        const int count = lane_deliver(lane->assembly, id_of(lane), messages + n_done,
                                       n_messages - n_done, received_ns);
        if (count == 0) {
            read_monitor(lane);
        }
        lane->refused = count < 0;
        n_done += (size_t)MAX(count, 0);
    }
}

/* Delivers what is waiting, up to a limit. Returns false if nothing was. */
static bool receive(struct zmq_lane *lane)
{
    struct message messages[ASSEMBLY_MAX_MESSAGES];
    struct counters malformed = {0};
    size_t n_buffers = 0, n_messages = 0, bytes = 0;
    while (n_buffers < ASSEMBLY_MAX_MESSAGES && bytes < DELIVERY_BYTES &&
           zmq_msg_recv(&lane->buffers[n_buffers], net_socket_handle(lane->socket), ZMQ_DONTWAIT) >=
               0) {
        bytes += zmq_msg_size(&lane->buffers[n_buffers]);
        n_messages += check(lane, &lane->buffers[n_buffers++], &messages[n_messages], &malformed);
    }
    deliver(lane, messages, n_messages);
    if (n_messages < n_buffers) {
        assembly_count(lane->assembly, &malformed);
    }
    for (size_t i = 0; i < n_buffers; i++) {
        zmq_msg_close(&lane->buffers[i]);
        zmq_msg_init(&lane->buffers[i]);
    }
    return n_buffers > 0;
}

/* ZeroMQ reconnects by itself, except after it has cut a connection for an oversize message.
 * Disconnecting discards what is queued, so this is only for a lane that has run dry. */
static void redial(struct zmq_lane *lane)
{
    struct error error;
    lane->redial_ns = 0;
    zmq_disconnect(net_socket_handle(lane->socket), lane->endpoint);
    if (net_socket_connect(lane->socket, "ingest.connect", lane->endpoint, &error)) {
        log_error("%s", error.text);
    }
}

/* Waits for a message if the lane has run dry. Returns false when it is time to stop. */
static bool do_chores(struct zmq_lane *lane, bool dry)
{
    zmq_pollitem_t items[] = {
        {.socket = net_socket_handle(lane->socket), .events = ZMQ_POLLIN},
        {.socket = lane->monitor, .events = ZMQ_POLLIN},
        {.fd = lane->stop_fd, .events = ZMQ_POLLIN},
    };
    zmq_poll(items, ARRAY_SIZE(items),
             !dry || lane->n_left ? 0
             : lane->redial_ns    ? CHORES_PERIOD_MS
                                  : -1);
    /* On a lane that other senders keep busy, it is no use to wait for an empty queue. */
    if (lane->n_left && (!items[0].revents || lane->n_connections > 0)) {
        report_departures(lane);
    }
    if (items[1].revents) {
        read_monitor(lane);
    }
    if (lane->redial_ns && !items[0].revents && clock_now_ns() >= lane->redial_ns) {
        redial(lane);
    }
    return !items[2].revents;
}

static void *run(void *argument)
{
    struct zmq_lane *lane = argument;
    uint64_t chores_ns = 0;
    for (;;) {
        const bool dry = !receive(lane);
        if (lane->refused) {
            return NULL;
        }
        if (dry || clock_now_ns() >= chores_ns) {
            if (!do_chores(lane, dry)) {
                return NULL;
            }
            chores_ns = clock_now_ns() + CHORES_PERIOD_MS * NS_PER_MS;
        }
    }
}

static int configure(struct zmq_lane *lane, const struct lane_config *config, struct error *error)
{
    void *handle = net_socket_handle(lane->socket);
    const int queue = (int)config->queue;
    const int64_t largest = (int64_t)config->max_message_bytes;
    const int unbounded = 0; /* A full monitor would block the I/O thread. */
    lane->stop_fd = eventfd(0, EFD_CLOEXEC);
    lane->monitor = zmq_socket(net_socket_context(lane->socket), ZMQ_PAIR);
    if (lane->stop_fd < 0 || !lane->monitor ||
        zmq_setsockopt(handle, ZMQ_RCVHWM, &queue, sizeof(queue)) ||
        zmq_setsockopt(handle, ZMQ_MAXMSGSIZE, &largest, sizeof(largest)) ||
        zmq_socket_monitor(handle, MONITOR_ENDPOINT,
                           ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_CONNECTED | ZMQ_EVENT_DISCONNECTED |
                               ZMQ_EVENT_CONNECT_RETRIED) ||
        zmq_setsockopt(lane->monitor, ZMQ_RCVHWM, &unbounded, sizeof(unbounded)) ||
        zmq_connect(lane->monitor, MONITOR_ENDPOINT)) {
        return error_set(error, errno, "cannot set up %s: %s", lane->endpoint, zmq_strerror(errno));
    }
    return lane->connects
               ? net_socket_connect(lane->socket, "ingest.connect", lane->endpoint, error)
               : net_socket_bind(lane->socket, "ingest.bind", lane->endpoint, error);
}

static void stop(struct lane *base)
{
    eventfd_write(((struct zmq_lane *)base)->stop_fd, 1);
}

static void close_lane(struct lane *base)
{
    struct zmq_lane *lane = (struct zmq_lane *)base;
    if (lane->stop_fd >= 0) {
        stop(base);
        thread_join(&lane->thread);
        close(lane->stop_fd);
    }
    if (lane->monitor) {
        /* The monitor stops before its reader closes, or the I/O thread can block on it. */
        zmq_socket_monitor(net_socket_handle(lane->socket), NULL, 0);
        zmq_close(lane->monitor);
    }
    net_socket_destroy(lane->socket, 0);
    free(lane->endpoint);
    free(lane);
}

static int open_lane(struct lane **out, const struct lane_config *config, struct error *error)
{
    struct zmq_lane *lane = calloc(1, sizeof(*lane));
    char *endpoint = strdup(config->endpoint);
    if (!lane || !endpoint) {
        free(lane);
        free(endpoint);
        return error_set(error, ENOMEM, "no memory for a lane");
    }
    lane->base.transport = &ZMQ_TRANSPORT;
    lane->assembly = config->assembly;
    lane->index = config->index;
    lane->endpoint = endpoint;
    lane->connects = config->connects;
    lane->stop_fd = -1;
    for (size_t i = 0; i < ASSEMBLY_MAX_MESSAGES; i++) {
        zmq_msg_init(&lane->buffers[i]);
    }

    int err = net_socket_create(&lane->socket, ZMQ_PULL, config->security, config->io_cores, error);
    if (!err) {
        err = configure(lane, config, error);
    }
    if (!err) {
        err = thread_start(&lane->thread, "lane", config->cores, run, lane, error);
    }
    if (err) {
        close_lane(&lane->base);
        return err;
    }
    *out = &lane->base;
    return 0;
}

const struct transport ZMQ_TRANSPORT = {{"tcp://", "ipc://"}, open_lane, stop, close_lane};
