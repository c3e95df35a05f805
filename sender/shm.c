/* The transport for shm://: messages are written into memory that the daemon provides, and a notice
 * on its socket commits each. When the daemon goes away, the sender connects anew. */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "proto/shm.h"
#include "sender/transport.h"
#include "support/clock.h"
#include "support/copy.h"
#include "support/net/endpoint.h"
#include "support/numbers.h"

enum {
    REDIAL_MS = 10,
    NOTICES_BUFFER_BYTES = 16 << 20, /* The system grants as much of it as it allows. */
};

struct mapping {
    uint8_t *memory; /* NULL until the daemon's welcome. */
    size_t bytes;
};

struct connection {
    int socket; /* Or -1. */
    struct mapping mapping;
    struct shm_extent areas[SHM_N_AREAS];
    uint64_t heads[SHM_N_AREAS];     /* The positions after their last messages. */
    uint64_t n_sent, n_sent_by_ring; /* The second is what the first was after the ring's last. */
    uint64_t stuck_ns, stuck_at;     /* Since when the ring has been full, and freed up to where. */
    uint32_t patience_ms;
    struct shm_notice claimed;
};

struct shm {
    struct sockaddr_un address;
    struct connection connection;
    bool has_lost; /* A connection has ended before the daemon had read all. */
};

static struct connection *connection_of(const struct pixhist_sender *sender)
{
    return &((struct shm *)sender->state)->connection;
}

static struct shm_receipt *receipt_of(const struct connection *connection)
{
    return (struct shm_receipt *)connection->mapping.memory;
}

static bool has_unread(const struct connection *connection)
{
    return connection->n_sent && receipt_of(connection)->n_read != connection->n_sent;
}

static void unmap(struct mapping mapping)
{
    if (mapping.memory) {
        munmap(mapping.memory, mapping.bytes);
    }
}

/* The caller unmaps what this returns. */
static struct mapping hang_up(struct pixhist_sender *sender)
{
    struct shm *shm = sender->state;
    const struct connection old = shm->connection;
    shm->has_lost |= has_unread(&old);
    if (old.socket >= 0) {
        close(old.socket);
    }
    shm->connection = (struct connection){.socket = -1};
    return old.mapping;
}

/* ---- Connecting ---- */

/* Returns 0 also if the daemon is not there yet. */
static int dial(struct pixhist_sender *sender)
{
    struct shm *shm = sender->state;
    const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&shm->address, sizeof(shm->address))) {
        const int errnum = errno;
        if (fd >= 0) {
            close(fd);
        }
        return errnum == ENOENT || errnum == ECONNREFUSED || errnum == EAGAIN
                   ? 0
                   : error_set(&sender->error, errnum, "cannot connect to %s: %s", sender->endpoint,
                               strerror(errnum));
    }
    const int buffer_bytes = NOTICES_BUFFER_BYTES;
    setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &buffer_bytes, sizeof(buffer_bytes));
    struct shm_hello hello = {.version = SHM_VERSION, .ring_bytes = sender->options.shared_bytes};
    memcpy(hello.magic, SHM_MAGIC, sizeof(hello.magic));
    send(fd, &hello, sizeof(hello), MSG_NOSIGNAL); /* If this fails, the answer says why. */
    shm->connection.socket = fd;
    return 0;
}

static int map(struct pixhist_sender *sender, const struct shm_welcome *welcome, int fd)
{
    struct connection *connection = connection_of(sender);
    const struct shm_extent last = welcome->areas[SHM_COPY_AREA];
    const size_t bytes = last.offset + last.bytes;
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED) {
        return error_set(&sender->error, errno, "cannot map the memory of %s: %s", sender->endpoint,
                         strerror(errno));
    }
    connection->mapping = (struct mapping){memory, bytes};
    connection->patience_ms = welcome->patience_ms;
    memcpy(connection->areas, welcome->areas, sizeof(connection->areas));
    return 0;
}

static int read_welcome(struct pixhist_sender *sender)
{
    struct shm_welcome welcome;
    int fd = -1, result = 0;
    _Alignas(struct cmsghdr) char rights[CMSG_SPACE(sizeof(fd))];
    struct msghdr message = {.msg_iov = &(struct iovec){&welcome, sizeof(welcome)},
                             .msg_iovlen = 1,
                             .msg_control = rights,
                             .msg_controllen = sizeof(rights)};
    const ssize_t n_bytes = recvmsg(connection_of(sender)->socket, &message, MSG_CMSG_CLOEXEC);
    if (n_bytes < 0 && (errno == EAGAIN || errno == EINTR)) {
        return 0;
    }
    const struct cmsghdr *header = n_bytes > 0 ? CMSG_FIRSTHDR(&message) : NULL;
    if (header && header->cmsg_type == SCM_RIGHTS && header->cmsg_len >= CMSG_LEN(sizeof(fd))) {
        memcpy(&fd, CMSG_DATA(header), sizeof(fd));
    }
    if (n_bytes <= 0) {
        poll(NULL, 0, REDIAL_MS); /* The daemon has gone, and another may come. */
    } else if (n_bytes != sizeof(welcome) ||
               memcmp(welcome.magic, SHM_MAGIC, sizeof(welcome.magic)) != 0) {
        result = error_set(&sender->error, EPROTO,
                           "what listens at %s does not speak shm://; is it an ipc:// endpoint?",
                           sender->endpoint);
    } else if (welcome.refusal) {
        result = error_set(&sender->error, (int)MIN(welcome.refusal, 4095),
                           "%s refuses this sender: %.*s", sender->endpoint,
                           (int)sizeof(welcome.cause), welcome.cause);
    } else {
        result = map(sender, &welcome, fd);
    }
    if (fd >= 0) {
        close(fd);
    }
    if (!connection_of(sender)->mapping.memory) {
        hang_up(sender);
    }
    return result;
}

/* Returns what poll() says of the socket: POLLHUP once the daemon has gone. */
static int watch(const struct connection *connection, short event, int wait_ms)
{
    struct pollfd item = {connection->socket, event, 0};
    return poll(&item, 1, wait_ms) > 0 ? item.revents : 0;
}

/* Waits until the daemon has something to say, but no longer than that, and acts on it. A change of
 * the receipt that follows this call will end the next one. */
static int listen_to_daemon(struct pixhist_sender *sender, int wait_ms)
{
    struct connection *connection = connection_of(sender);
    if (connection->socket < 0) {
        const int result = dial(sender);
        if (result || connection->socket < 0) {
            poll(NULL, 0, MIN(wait_ms, REDIAL_MS));
            return result;
        }
    }
    const int events = watch(connection, POLLIN, wait_ms);
    if (!events) {
        return 0;
    }
    if (!connection->mapping.memory) {
        return read_welcome(sender);
    }
    char wake_ups[256];
    const ssize_t n_bytes =
        events & POLLHUP ? 0 : recv(connection->socket, wake_ups, sizeof(wake_ups), 0);
    if (n_bytes == 0 || (n_bytes < 0 && errno != EAGAIN && errno != EINTR)) {
        if (sender->has_claim) {
            return -EPIPE; /* The caller may still write to its room; the commit moves that. */
        }
        unmap(hang_up(sender));
    }
    return 0;
}

static int await(struct pixhist_sender *sender)
{
    if (connection_of(sender)->mapping.memory) {
        listen_to_daemon(sender, 0); /* It may have gone since the last message. */
    }
    int result = 0;
    for (const uint64_t since_ns = clock_now_ns();
         !result && !connection_of(sender)->mapping.memory;) {
        result = sender_keep_waiting(sender, since_ns, "has no daemon");
        if (!result) {
            result = listen_to_daemon(sender, SENDER_NAP_MS);
        }
    }
    return result;
}

/* ---- Finding room ---- */

static bool fits(const struct connection *connection, enum shm_area area, size_t bytes,
                 struct shm_notice *notice)
{
    const uint64_t size = connection->areas[area].bytes, head = connection->heads[area];
    if (size == 0 || bytes > size) {
        return false;
    }
    const uint64_t position = head % size + bytes <= size ? head : roundup(head, size);
    const uint64_t freed = receipt_of(connection)->freed[area];
    *notice = (struct shm_notice){position, (uint32_t)bytes, area};
    return freed == head || position + bytes - freed <= size;
}

static bool has_read_ring(const struct connection *connection)
{
    return receipt_of(connection)->n_read >= connection->n_sent_by_ring;
}

static bool ring_is_stuck(struct connection *connection)
{
    const uint64_t freed = receipt_of(connection)->freed[SHM_RING], now_ns = clock_now_ns();
    if (!connection->stuck_ns || connection->stuck_at != freed) {
        connection->stuck_ns = now_ns;
        connection->stuck_at = freed;
    }
    return has_read_ring(connection) &&
           now_ns - connection->stuck_ns >= connection->patience_ms * NS_PER_MS;
}

static bool find_room(struct connection *connection, size_t bytes, struct shm_notice *notice)
{
    if (!connection->mapping.memory) {
        return false;
    }
    const uint64_t ring_bytes = connection->areas[SHM_RING].bytes;
    return fits(connection, SHM_RING, bytes, notice) ||
           ((bytes > ring_bytes || !ring_bytes || ring_is_stuck(connection)) &&
            fits(connection, SHM_COPY_AREA, bytes, notice));
}

static int nap_ms(const struct connection *connection)
{
    const bool may_get_stuck =
        clock_now_ns() - connection->stuck_ns < 2 * NS_PER_MS * connection->patience_ms;
    return may_get_stuck ? (int)MIN(connection->patience_ms, SENDER_NAP_MS) : SENDER_NAP_MS;
}

static bool is_too_large(const struct connection *connection, size_t bytes)
{
    return connection->mapping.memory && bytes > connection->areas[SHM_COPY_AREA].bytes;
}

static uint8_t *claimed_room(const struct connection *connection)
{
    const struct shm_extent area = connection->areas[connection->claimed.area];
    return connection->mapping.memory + area.offset + connection->claimed.position % area.bytes;
}

static int keep_waiting(struct pixhist_sender *sender, uint64_t since_ns)
{
    return sender_keep_waiting(sender, since_ns,
                               connection_of(sender)->mapping.memory ? "has stopped taking events"
                                                                     : "has no daemon");
}

static int claim(struct pixhist_sender *sender, size_t bytes, void **message)
{
    struct connection *connection = connection_of(sender);
    sender->has_claim = false;
    for (uint64_t since_ns = 0;;) {
        if (is_too_large(connection, bytes)) {
            return error_set(&sender->error, EMSGSIZE,
                             "a message of %zu bytes is larger than the frames.slot_mib of %s",
                             bytes, sender->endpoint);
        }
        if (find_room(connection, bytes, &connection->claimed)) {
            *message = claimed_room(connection);
            return 0;
        }
        int result = since_ns ? keep_waiting(sender, since_ns) : 0;
        since_ns = since_ns ? since_ns : clock_now_ns();
        if (!result) {
            result = listen_to_daemon(sender, nap_ms(connection));
        }
        if (result) {
            return result;
        }
    }
}

/* A claim that would fail does not wait either. */
static bool has_room(struct pixhist_sender *sender, size_t bytes, uint32_t wait_ms)
{
    struct connection *connection = connection_of(sender);
    const uint64_t end_ns = clock_now_ns() + wait_ms * NS_PER_MS;
    for (bool has_listened = false;; has_listened = true) {
        const uint64_t now_ns = clock_now_ns();
        const uint64_t left_ms = now_ns < end_ns ? howmany(end_ns - now_ns, NS_PER_MS) : 0;
        const int nap = (int)MIN(left_ms, (uint64_t)nap_ms(connection));
        if (find_room(connection, bytes, &(struct shm_notice){0})) {
            const int events = watch(connection, POLLOUT, (int)MIN(left_ms, INT32_MAX));
            if (!(events & POLLHUP)) {
                return events != 0;
            }
        }
        if (has_listened && !left_ms) {
            return false;
        }
        if (is_too_large(connection, bytes) || listen_to_daemon(sender, nap)) {
            return true;
        }
    }
}

/* ---- Sending ---- */

/* Returns -EPIPE, without a cause, if the daemon has gone. A notice is too small to go in part. */
static int notify(struct pixhist_sender *sender, size_t bytes)
{
    struct connection *connection = connection_of(sender);
    struct shm_notice notice = connection->claimed;
    notice.bytes = (uint32_t)bytes;
    for (uint64_t since_ns = 0;
         send(connection->socket, &notice, sizeof(notice), MSG_NOSIGNAL) != sizeof(notice);) {
        if (errno != EAGAIN && errno != EINTR) {
            return -EPIPE;
        }
        since_ns = since_ns ? since_ns : clock_now_ns();
        const int result = keep_waiting(sender, since_ns);
        if (result) {
            return result;
        }
        watch(connection, POLLOUT, SENDER_NAP_MS);
    }
    connection->heads[notice.area] = notice.position + roundup(bytes, SHM_ALIGN);
    connection->n_sent++;
    if (notice.area == SHM_RING) {
        connection->n_sent_by_ring = connection->n_sent;
        connection->stuck_ns = 0;
    }
    sender->n_messages++;
    sender->n_bytes += bytes;
    return 0;
}

static int commit(struct pixhist_sender *sender, size_t bytes)
{
    int result;
    while ((result = notify(sender, bytes)) == -EPIPE) { /* It moves to the next daemon's memory. */
        const uint8_t *message = claimed_room(connection_of(sender));
        const struct mapping old = hang_up(sender);
        void *room = NULL;
        result = claim(sender, bytes, &room);
        if (room) {
            memcpy(room, message, bytes);
        }
        unmap(old);
        if (result) {
            break;
        }
    }
    return result;
}

static int send_copy(struct pixhist_sender *sender, const void *message, size_t bytes)
{
    void *room = NULL;
    const int result = claim(sender, bytes, &room);
    if (room && bytes) {
        copy_past_cache(room, message, bytes);
    }
    return result ? result : commit(sender, bytes);
}

static int open_shm(struct pixhist_sender *sender)
{
    struct shm *shm = sender->state;
    shm->connection.socket = -1;
    const char *fault = endpoint_path_fault(sender->endpoint);
    if (fault) {
        return error_set(&sender->error, EINVAL, "%s %s", sender->endpoint, fault);
    }
    if (sender->options.bind || sender->options.server_key || sender->options.key_file) {
        return error_set(&sender->error, EINVAL,
                         "%s takes no keys, and only the daemon binds it: the socket's permissions "
                         "decide who may send",
                         sender->endpoint);
    }
    shm->address.sun_family = AF_UNIX;
    snprintf(shm->address.sun_path, sizeof(shm->address.sun_path), "%s",
             sender->endpoint + strlen(SHM_SCHEME));
    return dial(sender);
}

static int close_shm(struct pixhist_sender *sender)
{
    const struct shm *shm = sender->state;
    int result = 0;
    sender->has_claim = false;
    for (const uint64_t since_ns = clock_now_ns(); !result && has_unread(&shm->connection);) {
        listen_to_daemon(sender, SENDER_NAP_MS);
        if (has_unread(&shm->connection)) {
            result = sender_keep_waiting(sender, since_ns, "did not take the last events");
        }
    }
    unmap(hang_up(sender));
    if (!result && shm->has_lost) {
        return error_set(
            &sender->error, ECONNRESET,
            "the connection to %s broke, so messages may be lost: did the daemon stop?",
            sender->endpoint);
    }
    return result;
}

const struct sender_transport SENDER_SHM = {
    .scheme = SHM_SCHEME,
    .state_bytes = sizeof(struct shm),
    .open = open_shm,
    .close = close_shm,
    .claim = claim,
    .commit = commit,
    .await = await,
    .has_room = has_room,
    .send = send_copy,
};
