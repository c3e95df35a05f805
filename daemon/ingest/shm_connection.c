#include "daemon/ingest/shm_connection.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/ingest/shm_memory.h"
#include "support/clock.h"
#include "support/numbers.h"
#include "support/trace.h"

enum {
    DEFAULT_RING_BYTES = 64 << 20,
    HELLO_PATIENCE_S = 5,
    COUNTS_BYTES = 256 << 10, /* A delivery ends once its tables of counts pass this. */
    STOP_CHECK_MS = 20,
    /* Frames that are being computed give their room back within this time. If none comes back, the
     * frames may be waiting for this sender or another, and it goes on in the copy area. */
    RING_PATIENCE_MS = 2,
};

struct connection {
    struct shm_endpoint *endpoint;
    int socket;
    struct lane_id lane;
    struct shm_memory *memory;
    uint8_t *counts; /* Room for COUNTS_BYTES and one more table of any size. */
    bool said_last;  /* In its newest message. */
};

/* ---- The handshake ---- */

static void send_welcome(int socket, struct shm_welcome *welcome, int fd)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(fd))];
    } rights = {.bytes = {0}};
    memcpy(welcome->magic, SHM_MAGIC, sizeof(welcome->magic));
    struct msghdr message = {.msg_iov = &(struct iovec){welcome, sizeof(*welcome)},
                             .msg_iovlen = 1};
    if (fd >= 0) {
        rights.header.cmsg_len = CMSG_LEN(sizeof(fd));
        rights.header.cmsg_level = SOL_SOCKET;
        rights.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&rights.header), &fd, sizeof(fd));
        message.msg_control = &rights;
        message.msg_controllen = sizeof(rights);
    }
    if (sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) != sizeof(*welcome)) {
        shutdown(socket, SHUT_RDWR);
    }
}

void shm_connection_refuse(struct shm_endpoint *endpoint, int socket, int err, const char *cause)
{
    struct shm_welcome welcome = {.refusal = (uint32_t)-err};
    memcpy(welcome.cause, cause, strnlen(cause, sizeof(welcome.cause) - 1));
    assembly_count(endpoint->assembly, &(struct counters){.value[CONNECTIONS_LOST] = 1});
    log_limited(&endpoint->refused_limit, COUNTERS[CONNECTIONS_LOST].name,
                "a sender on %s is refused: %s", endpoint->name, cause);
    send_welcome(socket, &welcome, -1);
}

static void set_patience(int socket, time_t seconds)
{
    const struct timeval patience = {.tv_sec = seconds};
    setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
}

static ssize_t receive(int socket, void *buffer, size_t bytes, int flags)
{
    ssize_t n_bytes;
    while ((n_bytes = recv(socket, buffer, bytes, flags)) < 0 && errno == EINTR) {
    }
    return n_bytes;
}

/* Returns -ENOTCONN for a peer that left without a word, as a check for a live socket does. */
static int read_hello(const struct connection *connection, size_t *ring_bytes, struct error *error)
{
    struct shm_hello hello;
    set_patience(connection->socket, HELLO_PATIENCE_S);
    const ssize_t n_bytes = receive(connection->socket, &hello, sizeof(hello), MSG_WAITALL);
    set_patience(connection->socket, 0);
    if (n_bytes == 0) {
        return -ENOTCONN;
    }
    if (n_bytes < 0) {
        return error_set(error, ETIMEDOUT, "it said nothing for %d s", HELLO_PATIENCE_S);
    }
    if (n_bytes != sizeof(hello) || memcmp(hello.magic, SHM_MAGIC, sizeof(hello.magic)) != 0) {
        return error_set(error, EPROTO, "it does not speak shm://; was it given ipc://?");
    }
    if (hello.version != SHM_VERSION) {
        return error_set(error, EPROTO, "it speaks version %" PRIu32 " of shm://, not %d",
                         hello.version, SHM_VERSION);
    }
    const size_t limit = shm_pool_config(connection->endpoint->pool)->ring_bytes;
    if (hello.ring_bytes > limit) {
        return error_set(error, ENOMEM,
                         "a ring of %" PRIu64 " bytes is more than ingest.shared_mib, which is %zu",
                         hello.ring_bytes, limit / MIB);
    }
    *ring_bytes =
        hello.ring_bytes ? roundup(hello.ring_bytes, SHM_ALIGN) : MIN(DEFAULT_RING_BYTES, limit);
    return 0;
}

static int greet(struct connection *connection, struct error *error)
{
    const struct shm_endpoint *endpoint = connection->endpoint;
    size_t ring_bytes = 0;
    int err = read_hello(connection, &ring_bytes, error);
    if (err) {
        return err;
    }
    connection->counts = malloc(COUNTS_BYTES + endpoint->max_message_bytes);
    if (!connection->counts) {
        return error_set(error, ENOMEM, "the daemon is out of memory");
    }
    int fd;
    err = shm_memory_create(&connection->memory, &fd, endpoint->pool, ring_bytes,
                            endpoint->max_message_bytes, connection->socket, endpoint->name, error);
    if (err) {
        return err;
    }
    /* A sender that waited for its ring would follow compute's pace, and nothing would be dropped.
     */
    struct shm_welcome welcome = {.patience_ms = endpoint->drops ? 0 : RING_PATIENCE_MS};
    memcpy(welcome.areas, shm_memory_view(connection->memory)->areas, sizeof(welcome.areas));
    send_welcome(connection->socket, &welcome, fd);
    close(fd);
    const int least = 1; /* One wake-up that waits is as good as many, and the rest cost less. */
    setsockopt(connection->socket, SOL_SOCKET, SO_SNDBUF, &least, sizeof(least));
    return 0;
}

/* ---- Messages ---- */

static bool check(struct connection *connection, struct shm_notice notice, void *counts,
                  struct message *message)
{
    struct shm_endpoint *endpoint = connection->endpoint;
    const struct shm_view *view = shm_memory_view(connection->memory);
    const char *fault = shm_notice_fault(view, notice);
    message->bytes = fault ? 0 : notice.bytes;
    if (!fault) {
        fault = shm_message_decode(&message->events, view, notice, counts);
    }
    if (fault) {
        struct counters malformed = {0};
        lane_note_malformed(&malformed, &endpoint->malformed_limit, endpoint->name, message->bytes,
                            fault);
        assembly_count(endpoint->assembly, &malformed);
    }
    return !fault;
}

/* Messages that go to the assembly together. */
struct delivery {
    struct message messages[ASSEMBLY_MAX_MESSAGES];
    size_t notice_of[ASSEMBLY_MAX_MESSAGES];
    size_t n_messages, n_notices;
};

static void gather(struct connection *connection, const struct shm_notice *notices,
                   size_t n_notices, struct delivery *delivery)
{
    size_t counts_bytes = 0, i = 0;
    for (delivery->n_messages = 0; i < n_notices && counts_bytes <= COUNTS_BYTES; i++) {
        struct message *message = &delivery->messages[delivery->n_messages];
        if (check(connection, notices[i], connection->counts + counts_bytes, message)) {
            const struct pixhist_header *header = &message->events.header;
            counts_bytes += header->layout == PIXHIST_COUNTED ? pixhist_table_bytes(header) : 0;
            connection->said_last = header->flags & PIXHIST_LAST;
            delivery->notice_of[delivery->n_messages++] = i;
        }
    }
    delivery->n_notices = i;
}

/* Acknowledges as it goes, since a later message may be held back for long. Returns false once the
 * assembly takes no more. */
static bool deliver(struct connection *connection, const struct shm_notice *notices,
                    const struct delivery *delivery)
{
    struct assembly *assembly = connection->endpoint->assembly;
    const uint64_t received_ns = clock_now_ns();
    struct ticket tickets[ASSEMBLY_MAX_MESSAGES];
    for (size_t n_done = 0, n_read = 0; n_read < delivery->n_notices;) {
        const size_t n_left = delivery->n_messages - n_done;
        const int n_reserved =
            n_left ? assembly_reserve(assembly, connection->lane, delivery->messages + n_done,
                                      n_left, received_ns, tickets)
                   : 0;
        if (n_reserved < 0) {
            return false;
        }
        for (int i = 0; i < n_reserved; i++, n_done++) {
            shm_memory_store(connection->memory, assembly, &tickets[i],
                             &delivery->messages[n_done].events,
                             notices[delivery->notice_of[n_done]]);
        }
        if (n_reserved > 0) {
            assembly_commit(assembly, tickets, (size_t)n_reserved);
        }
        const size_t end =
            n_done < delivery->n_messages ? delivery->notice_of[n_done] : delivery->n_notices;
        if (end > n_read) {
            shm_memory_acknowledge(connection->memory, notices + n_read, end - n_read);
        }
        n_read = end;
    }
    return true;
}

/* Until the socket ends. Notices outlive their sender, so all that it committed is read. */
static void read_messages(struct connection *connection)
{
    struct shm_notice notices[ASSEMBLY_MAX_MESSAGES];
    size_t held_bytes = 0;
    for (bool goes_on = true; goes_on;) {
        if (held_bytes < sizeof(notices[0])) {
            const ssize_t n_bytes = receive(connection->socket, (char *)notices + held_bytes,
                                            sizeof(notices) - held_bytes, 0);
            if (n_bytes <= 0) {
                return;
            }
            held_bytes += (size_t)n_bytes;
        }
        struct delivery delivery;
        trace_begin("deliver");
        gather(connection, notices, held_bytes / sizeof(notices[0]), &delivery);
        goes_on = deliver(connection, notices, &delivery);
        trace_end();
        held_bytes -= delivery.n_notices * sizeof(notices[0]);
        memmove(notices, notices + delivery.n_notices, held_bytes);
    }
}

static void report_departure(const struct connection *connection)
{
    struct shm_endpoint *endpoint = connection->endpoint;
    /* The assembly no longer knows, if the next sender has begun on the same pixels. */
    const bool has_finished =
        assembly_lane_left(endpoint->assembly, connection->lane, true) || connection->said_last;
    log_limited_as(has_finished ? LOG_INFO : LOG_WARNING, &endpoint->lost_limits[has_finished],
                   COUNTERS[CONNECTIONS_LOST].name,
                   has_finished ? "a front end on %s has left after LAST"
                                : "a front end on %s is gone: it closed or died",
                   endpoint->name);
}

void shm_connection_serve(struct shm_endpoint *endpoint, int socket, struct lane_id lane)
{
    struct connection connection = {.endpoint = endpoint, .socket = socket, .lane = lane};
    struct error error;
    const int err = greet(&connection, &error);
    if (!err) {
        read_messages(&connection);
    }
    const bool has_left = !err && !endpoint->is_stopping;
    if (has_left) {
        report_departure(&connection);
    }
    shm_pool_return_lane(endpoint->pool, lane.index);
    if (has_left) {
        assembly_count(endpoint->assembly, &(struct counters){.value[CONNECTIONS_LOST] = 1});
    } else if (err && err != -ENOTCONN) {
        shm_connection_refuse(endpoint, socket, err, error.text);
    }
    shutdown(socket, SHUT_RDWR);
    while (!err && !endpoint->is_stopping &&
           !shm_memory_await_loans(connection.memory, STOP_CHECK_MS * NS_PER_MS)) {
    }
    shm_memory_destroy(connection.memory);
    free(connection.counts);
}
