/* The transport for udp://. A message that is too large for a datagram is cut, and its pieces leave
 * together: those of one size as a group that the kernel or the card separates (GSO), and many
 * groups in one system call. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <poll.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "sender/cutter.h"
#include "sender/transport.h"
#include "support/clock.h"
#include "support/net/udp_socket.h"
#include "support/numbers.h"

enum {
    MAX_PIECES = 256,
    BATCH_BYTES = 256 << 10, /* Stays in a core's cache until the kernel has copied it. */
    MAX_GROUP = 64,          /* The kernel's limit for GSO. */
    V4_HEADER_BYTES = 28,    /* With UDP's. */
    V6_HEADER_BYTES = 48,
};

struct udp {
    int fd;
    bool has_gso;
    int bounce; /* The errno with which the network has sent a datagram back, if any. */
    void *claimed;
    size_t claimed_capacity;

    struct iovec pieces[MAX_PIECES]; /* They follow each other in memory. */
    struct mmsghdr groups[MAX_PIECES];
    struct iovec vectors[MAX_PIECES];
    size_t n_members[MAX_PIECES];
    alignas(struct cmsghdr) char controls[MAX_PIECES][CMSG_SPACE(sizeof(uint16_t))];
    char batch[BATCH_BYTES];
};

static int get_option(int fd, int level, int name, int otherwise)
{
    int value;
    return getsockopt(fd, level, name, &value, &(socklen_t){sizeof(value)}) ? otherwise : value;
}

/* The most that needs no IP fragments. */
static size_t route_bytes(int fd)
{
    const int ethernet = 1500;
    const int bytes = get_option(fd, SOL_SOCKET, SO_DOMAIN, AF_INET) == AF_INET6
                          ? get_option(fd, IPPROTO_IPV6, IPV6_MTU, ethernet) - V6_HEADER_BYTES
                          : get_option(fd, IPPROTO_IP, IP_MTU, ethernet) - V4_HEADER_BYTES;
    return (size_t)CLAMP(bytes, CUTTER_MIN_BYTES, UDP_MAX_BYTES);
}

static int open_udp(struct pixhist_sender *sender)
{
    struct udp *udp = sender->state;
    const struct pixhist_sender_options *options = &sender->options;
    const size_t wanted = options->datagram_bytes;
    udp->fd = -1;
    if (options->server_key || options->key_file || options->bind) {
        return error_set(&sender->error, EINVAL, "cannot send to %s: over UDP a sender %s",
                         sender->endpoint, options->bind ? "can't bind" : "can't use CURVE keys");
    }
    if (wanted && (wanted < CUTTER_MIN_BYTES || wanted > UDP_MAX_BYTES)) {
        return error_set(&sender->error, EINVAL, "a datagram has %d to %d bytes, not %zu",
                         CUTTER_MIN_BYTES, UDP_MAX_BYTES, wanted);
    }
    udp->fd = udp_socket_connect(sender->endpoint, &sender->error);
    if (udp->fd < 0) {
        return udp->fd;
    }
    sender->max_bytes = wanted ? wanted : route_bytes(udp->fd);
    /* A kernel that knows no GSO would send a group as one datagram. */
    udp->has_gso = get_option(udp->fd, SOL_UDP, UDP_SEGMENT, -1) == 0;
    return 0;
}

/* A group is pieces of one size, and perhaps a smaller one at its end. Returns how many it took. */
static size_t make_group(struct udp *udp, size_t index, const struct iovec *pieces, size_t n_pieces)
{
    const size_t each = pieces->iov_len, most = udp->has_gso ? MIN(n_pieces, MAX_GROUP) : 1;
    size_t n = 1, bytes = each;
    while (n < most && bytes == n * each && pieces[n].iov_len <= each &&
           bytes + pieces[n].iov_len <= UDP_MAX_BYTES) {
        bytes += pieces[n++].iov_len;
    }
    udp->vectors[index] = (struct iovec){pieces->iov_base, bytes};
    struct msghdr *header = &udp->groups[index].msg_hdr;
    *header = (struct msghdr){.msg_iov = &udp->vectors[index], .msg_iovlen = 1};
    if (n > 1) {
        header->msg_control = udp->controls[index];
        header->msg_controllen = sizeof(udp->controls[index]);
        struct cmsghdr *control = CMSG_FIRSTHDR(header);
        control->cmsg_level = SOL_UDP;
        control->cmsg_type = UDP_SEGMENT;
        control->cmsg_len = CMSG_LEN(sizeof(uint16_t));
        memcpy(CMSG_DATA(control), &(uint16_t){(uint16_t)each}, sizeof(uint16_t));
    }
    return udp->n_members[index] = n;
}

/* After a send that has failed and sent nothing. Returns 0 to try again. */
static int recover(struct pixhist_sender *sender, int errnum, uint64_t since_ns)
{
    struct udp *udp = sender->state;
    if (errnum == EAGAIN || errnum == EINTR) {
        poll(&(struct pollfd){.fd = udp->fd, .events = POLLOUT}, 1, SENDER_NAP_MS);
        return sender_keep_waiting(sender, since_ns, "can't be sent to: the link takes no more");
    }
    if (errnum == ECONNREFUSED) { /* Of an earlier datagram. The daemon may yet start. */
        udp->bounce = errnum;
        return 0;
    }
    /* GSO needs a card that can, and datagrams within the MTU. */
    if (udp->n_members[0] > 1 && (errnum == EIO || errnum == EINVAL || errnum == EMSGSIZE)) {
        udp->has_gso = false;
        return 0;
    }
    return error_set(&sender->error, errnum, "cannot send to %s: %s", sender->endpoint,
                     strerror(errnum));
}

static int send_pieces(struct pixhist_sender *sender, const struct iovec *pieces, size_t n_pieces)
{
    struct udp *udp = sender->state;
    const uint64_t since_ns = clock_now_ns();
    int result = 0;
    for (size_t n_done = 0; n_done < n_pieces && !result;) {
        unsigned n_groups = 0;
        for (size_t i = n_done; i < n_pieces; n_groups++) {
            i += make_group(udp, n_groups, pieces + i, n_pieces - i);
        }
        const int n_sent = sendmmsg(udp->fd, udp->groups, n_groups, 0);
        result = n_sent < 0 ? recover(sender, errno, since_ns) : 0;
        for (int i = 0; i < n_sent; i++) {
            n_done += udp->n_members[i];
            sender->n_messages += udp->n_members[i];
            sender->n_bytes += udp->vectors[i].iov_len;
        }
    }
    return result;
}

static int send_message(struct pixhist_sender *sender, const void *message, size_t bytes)
{
    struct udp *udp = sender->state;
    if (bytes <= sender->max_bytes) {
        return send_pieces(sender, &(struct iovec){(void *)message, bytes}, 1);
    }
    struct cutter cutter;
    const char *fault = cutter_start(&cutter, message, bytes, sender->max_bytes);
    if (fault) {
        return error_set(&sender->error, EMSGSIZE,
                         "a message of %zu bytes does not fit the datagrams of %zu to %s, and %s",
                         bytes, sender->max_bytes, sender->endpoint, fault);
    }
    int result = 0;
    for (size_t piece_bytes = 1; piece_bytes && !result;) {
        size_t n_pieces = 0, used = 0;
        while (n_pieces < MAX_PIECES && used + sender->max_bytes <= BATCH_BYTES &&
               (piece_bytes = cutter_next(&cutter, udp->batch + used))) {
            udp->pieces[n_pieces++] = (struct iovec){udp->batch + used, piece_bytes};
            used += piece_bytes;
        }
        result = send_pieces(sender, udp->pieces, n_pieces);
    }
    return result;
}

static int claim(struct pixhist_sender *sender, size_t bytes, void **message)
{
    struct udp *udp = sender->state;
    if (!udp->claimed || bytes > udp->claimed_capacity) {
        free(udp->claimed);
        udp->claimed = malloc(MAX(bytes, 1));
        udp->claimed_capacity = bytes;
    }
    *message = udp->claimed;
    return udp->claimed
               ? 0
               : error_set(&sender->error, ENOMEM, "no memory for a message of %zu bytes", bytes);
}

static int commit(struct pixhist_sender *sender, size_t bytes)
{
    const struct udp *udp = sender->state;
    return send_message(sender, udp->claimed, bytes);
}

static int close_udp(struct pixhist_sender *sender)
{
    struct udp *udp = sender->state;
    free(udp->claimed);
    if (udp->fd < 0) {
        return 0;
    }
    const int bounce = udp->bounce ? udp->bounce : get_option(udp->fd, SOL_SOCKET, SO_ERROR, 0);
    close(udp->fd);
    return bounce ? error_set(&sender->error, bounce,
                              "datagrams to %s were lost (%s): was pixhistd running, and is that "
                              "its ingest.bind?",
                              sender->endpoint, strerror(bounce))
                  : 0;
}

const struct sender_transport SENDER_UDP = {
    .scheme = "udp://",
    .state_bytes = sizeof(struct udp),
    .open = open_udp,
    .close = close_udp,
    .claim = claim,
    .commit = commit,
    .send = send_message,
};
