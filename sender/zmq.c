/* The transport for tcp:// and ipc://: a ZeroMQ PUSH socket, with an I/O thread to itself. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/sockios.h>
#include <poll.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "sender/transport.h"
#include "support/clock.h"
#include "support/net/client.h"
#include "support/net/socket.h"
#include "support/numbers.h"

enum {
    DEFAULT_QUEUE = 64, /* ZeroMQ's own 1000 could hold half a gigabyte. */
    GRACE_MS = 2000,
};

static const char MONITOR[] = "inproc://monitor";
static const char NOT_TAKEN[] = "has not taken the last messages";

/* Goes with each message until libzmq has done with it. */
struct loan {
    atomic_size_t *n_queued;
    void (*release)(void *message, void *context); /* NULL if the message is `room`. */
    void *context;
    alignas(16) char room[];
};

struct push {
    void *zmq, *socket, *monitor;
    int connection; /* libzmq's descriptor, or -1. */
    bool is_ready, was_cut;
    struct loan *claimed;
    atomic_size_t n_queued;
};

static int monitor_connection(struct push *push, struct error *error)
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
    const int result = net_socket_check_ipc_path("sending", endpoint, error);
    client_set(socket, ZMQ_IPV6, strchr(endpoint, '[') != NULL);
    if (!result && zmq_bind(socket, endpoint)) {
        return error_set(error, errno, "sending: cannot bind %s: %s", endpoint,
                         zmq_strerror(errno));
    }
    return result;
}

static int open_push(struct pixhist_sender *sender)
{
    struct push *push = sender->state;
    const struct pixhist_sender_options *options = &sender->options;
    const struct client_keys keys = {options->server_key, options->key_file};
    if (keys.key_file && !keys.server_key) {
        return error_set(&sender->error, EINVAL, "a key file needs the daemon's public key too");
    }
    push->zmq = zmq_ctx_new();
    push->connection = -1;
    int result = client_open(&push->socket, push->zmq, ZMQ_PUSH, &keys, &sender->error);
    if (result) {
        return result;
    }
    client_set(push->socket, ZMQ_SNDHWM,
               options->queue ? (int)MIN(options->queue, INT_MAX) : DEFAULT_QUEUE);
    client_set(push->socket, ZMQ_SNDTIMEO, SENDER_NAP_MS);
    result = monitor_connection(push, &sender->error);
    if (result) {
        return result;
    }
    return (options->bind ? bind_socket : client_connect)(push->socket, sender->endpoint,
                                                          &sender->error);
}

/* An event is a u16 and a u32 in one part, then the address in another. Returns whether there
 * were any. */
static bool read_events(struct pixhist_sender *sender)
{
    struct push *push = sender->state;
    uint16_t event[3];
    bool any = false;
    while (zmq_recv(push->monitor, event, sizeof(event), ZMQ_DONTWAIT) >= 0) {
        zmq_recv(push->monitor, NULL, 0, ZMQ_DONTWAIT);
        if (event[0] == ZMQ_EVENT_CONNECTED || event[0] == ZMQ_EVENT_ACCEPTED) {
            memcpy(&push->connection, &event[1], sizeof(push->connection));
        } else if (event[0] == ZMQ_EVENT_DISCONNECTED) {
            push->connection = -1;
            push->was_cut |= push->is_ready && sender->n_messages;
        }
        push->is_ready = event[0] == ZMQ_EVENT_HANDSHAKE_SUCCEEDED;
        any = true;
    }
    return any;
}

static int await(struct pixhist_sender *sender)
{
    struct push *push = sender->state;
    const uint64_t since_ns = clock_now_ns();
    int result = 0;
    while (read_events(sender), !push->is_ready && !result) {
        zmq_poll(&(zmq_pollitem_t){.socket = push->monitor, .events = ZMQ_POLLIN}, 1,
                 SENDER_NAP_MS);
        result = sender_keep_waiting(sender, since_ns,
                                     "has no daemon: is pixhistd running, is that its ingest.bind, "
                                     "and are the keys right?");
    }
    return push->is_ready ? 0 : result;
}

static bool has_room(struct pixhist_sender *sender, size_t bytes, uint32_t wait_ms)
{
    (void)bytes;
    const struct push *push = sender->state;
    return zmq_poll(&(zmq_pollitem_t){.socket = push->socket, .events = ZMQ_POLLOUT}, 1, wait_ms) >
           0;
}

/* Mostly on libzmq's I/O thread. */
static void end_loan(void *message, void *hint)
{
    struct loan *loan = hint;
    if (loan->release) {
        loan->release(message, loan->context);
    }
    (*loan->n_queued)--;
    free(loan);
}

static int enqueue(struct pixhist_sender *sender, struct loan *loan, void *data, size_t bytes,
                   int flags)
{
    struct push *push = sender->state;
    loan->n_queued = &push->n_queued;
    push->n_queued++;
    zmq_msg_t message;
    if (zmq_msg_init_data(&message, data, bytes, end_loan, loan)) {
        end_loan(data, loan);
        return error_set(&sender->error, ENOMEM, "out of memory");
    }
    if (!sender->n_messages) {
        read_events(sender); /* A disconnection before the first message has lost nothing. */
    }
    for (uint64_t since_ns = 0; zmq_msg_send(&message, push->socket, flags) < 0;) {
        since_ns = since_ns ? since_ns : clock_now_ns() - SENDER_NAP_MS * NS_PER_MS;
        const int result = sender_keep_waiting(sender, since_ns,
                                               "has stopped taking events: has the daemon stopped, "
                                               "or is a message larger than its frames.slot_mib?");
        if (result) {
            zmq_msg_close(&message);
            return result;
        }
    }
    sender->n_messages += !(flags & ZMQ_SNDMORE);
    sender->n_bytes += bytes;
    return 0;
}

static struct loan *make_loan(struct pixhist_sender *sender, size_t room_bytes)
{
    struct loan *loan = room_bytes < PTRDIFF_MAX ? malloc(sizeof(*loan) + room_bytes) : NULL;
    if (loan) {
        loan->release = NULL;
    } else {
        error_set(&sender->error, ENOMEM, "no memory for a message of %zu bytes", room_bytes);
    }
    return loan;
}

static int claim(struct pixhist_sender *sender, size_t bytes, void **message)
{
    struct push *push = sender->state;
    free(push->claimed);
    push->claimed = make_loan(sender, bytes);
    if (!push->claimed) {
        return -ENOMEM;
    }
    *message = push->claimed->room;
    return 0;
}

static int commit(struct pixhist_sender *sender, size_t bytes)
{
    struct push *push = sender->state;
    struct loan *loan = push->claimed;
    push->claimed = NULL;
    return enqueue(sender, loan, loan->room, bytes, 0);
}

static int lend(struct pixhist_sender *sender, void *message, size_t bytes,
                void (*release)(void *message, void *context), void *context)
{
    struct loan *loan = make_loan(sender, 0);
    if (!loan) {
        release(message, context);
        return -ENOMEM;
    }
    loan->release = release;
    loan->context = context;
    return enqueue(sender, loan, message, bytes, 0);
}

static int send_part(struct pixhist_sender *sender, const void *part, size_t bytes)
{
    struct loan *loan = make_loan(sender, bytes);
    if (!loan) {
        return -ENOMEM;
    }
    if (bytes) {
        memcpy(loan->room, part, bytes);
    }
    return enqueue(sender, loan, loan->room, bytes, ZMQ_SNDMORE);
}

/* Returns a descriptor of our own for the connection, or -1 if there is none. libzmq has no call
 * for this, and may close its descriptor at any moment. But it tells the monitor first, so a copy
 * is of the connection if the monitor is still silent after it was made. */
static int hold_connection(struct pixhist_sender *sender)
{
    const struct push *push = sender->state;
    while (push->connection >= 0) {
        const int copy = fcntl(push->connection, F_DUPFD_CLOEXEC, 0);
        if (!read_events(sender)) {
            return copy;
        }
        if (copy >= 0) {
            close(copy);
        }
    }
    return -1;
}

/* Waits until neither libzmq nor the kernel holds anything, or until the peer hangs up. */
static int drain(struct pixhist_sender *sender, int connection, uint64_t since_ns)
{
    struct push *push = sender->state;
    struct pollfd hang_up = {.fd = connection};
    int unread = 0, result = 0;
    while (!result && !push->was_cut &&
           (push->n_queued || (ioctl(connection, SIOCOUTQ, &unread) == 0 && unread > 0))) {
        push->was_cut = hang_up.revents != 0;
        poll(&hang_up, 1, 1);
        result = sender_keep_waiting(sender, since_ns, NOT_TAKEN);
    }
    return result;
}

/* Returns false if the time was up before libzmq had written all that it held. A signal does not
 * cut this short, since libzmq may still hold lent buffers. */
static bool end_context(struct push *push, int linger_ms)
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
    while (push->zmq && zmq_ctx_term(push->zmq) && errno == EINTR) {
    }
    return (int64_t)((clock_now_ns() - start_ns) / NS_PER_MS) < linger_ms - 1;
}

/* When an ipc peer hangs up, a receiving libzmq whose queue is full discards what it has not yet
 * read. So a second descriptor holds the connection open until that has all been read. */
static int close_push(struct pixhist_sender *sender)
{
    struct push *push = sender->state;
    free(push->claimed);
    if (!sender->n_messages) {
        end_context(push, 0);
        return 0;
    }
    const uint64_t since_ns = clock_now_ns();
    read_events(sender);
    int result = push->was_cut ? 0 : await(sender);
    const int connection = hold_connection(sender);
    if (!result) {
        result = drain(sender, connection, since_ns);
    }
    /* libzmq may yet hold the last few bytes. After a cut, a new daemon may take what is left. */
    if (!end_context(push, result ? 0 : GRACE_MS) && !result) {
        result = -ETIMEDOUT;
    }
    if (!result) {
        result = drain(sender, connection, since_ns);
    }
    if (connection >= 0) {
        close(connection);
    }
    if (push->was_cut) {
        return error_set(&sender->error, ECONNRESET,
                         "the connection to %s broke, so messages may be lost: did the daemon "
                         "stop, or is a message larger than its frames.slot_mib?",
                         sender->endpoint);
    }
    return result ? error_set(&sender->error, -result, "%s %s", sender->endpoint, NOT_TAKEN) : 0;
}

const struct sender_transport SENDER_ZMQ = {
    .scheme = "",
    .state_bytes = sizeof(struct push),
    .open = open_push,
    .close = close_push,
    .claim = claim,
    .commit = commit,
    .await = await,
    .has_room = has_room,
    .lend = lend,
    .send_part = send_part,
};
