#include "support/net/udp_receiver.h"

#include <errno.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support/log.h"
#include "support/net/udp_socket.h"
#include "support/numbers.h"

/* With GRO, the kernel joins datagrams of one size into a packet, whose last may be shorter. */
enum {
    MAX_PACKETS = 32,
    PACKET_BYTES = (64 << 10) + 1088, /* Not a power of two, so that they spread over the cache. */
    READ_BYTES = 256 << 10,           /* About as much as stays in a core's cache. */
};

struct udp_receiver {
    int fd;
    uint32_t n_drops;
    unsigned n_wanted, n_packets;
    unsigned packet; /* The next datagram is in this one... */
    size_t offset;   /* ...and starts here. */
    struct mmsghdr headers[MAX_PACKETS];
    struct iovec vectors[MAX_PACKETS];
    alignas(struct cmsghdr) char controls[MAX_PACKETS][CMSG_SPACE(sizeof(int))];
    char packets[MAX_PACKETS][PACKET_BYTES];
};

/* Only a privileged process may pass net.core.rmem_max. The kernel reports twice what it grants,
 * to allow for its own overhead. */
static void size_buffer(int fd, const char *endpoint, int bytes)
{
    if (setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &bytes, sizeof(bytes))) {
        setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &bytes, sizeof(bytes));
    }
    int doubled = 0;
    getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &doubled, &(socklen_t){sizeof(doubled)});
    if (doubled / 2 < bytes) {
        log_warning("the receive buffer of %s is capped at %d KiB of the %d wanted, so a burst may "
                    "lose datagrams; raise the cap with `sysctl -w net.core.rmem_max=%d`",
                    endpoint, doubled / 2 / 1024, bytes / 1024, bytes);
    }
}

int udp_receiver_create(struct udp_receiver **out, const char *setting, const char *endpoint,
                        size_t buffer_bytes, struct error *error)
{
    const int fd = udp_socket_bind(setting, endpoint, error);
    if (fd < 0) {
        return fd;
    }
    struct udp_receiver *receiver = calloc(1, sizeof(*receiver));
    if (!receiver) {
        close(fd);
        return error_set(error, ENOMEM, "no memory for datagrams");
    }
    receiver->fd = fd;
    receiver->n_wanted = MAX_PACKETS;
    size_buffer(fd, endpoint, (int)MIN(buffer_bytes, INT_MAX / 2));
    setsockopt(fd, SOL_UDP, UDP_GRO, &(int){1}, sizeof(int)); /* It is only faster with this. */
    *out = receiver;
    return 0;
}

void udp_receiver_destroy(struct udp_receiver *receiver)
{
    if (receiver) {
        close(receiver->fd);
        free(receiver);
    }
}

int udp_receiver_fd(const struct udp_receiver *receiver)
{
    return receiver->fd;
}

bool udp_receiver_read(struct udp_receiver *receiver)
{
    for (unsigned i = 0; i < receiver->n_wanted; i++) {
        receiver->vectors[i] = (struct iovec){receiver->packets[i], PACKET_BYTES};
        receiver->headers[i].msg_hdr = (struct msghdr){
            .msg_iov = &receiver->vectors[i],
            .msg_iovlen = 1,
            .msg_control = receiver->controls[i],
            .msg_controllen = sizeof(receiver->controls[i]),
        };
    }
    const int count = recvmmsg(receiver->fd, receiver->headers, receiver->n_wanted, 0, NULL);
    receiver->n_packets = (unsigned)MAX(count, 0);
    receiver->packet = 0;
    receiver->offset = 0;
    if (count > 0) {
        receiver->n_wanted = MIN(READ_BYTES / (receiver->headers[0].msg_len + 1), MAX_PACKETS);
    }
    return count > 0;
}

static size_t datagram_bytes_in(const struct mmsghdr *header)
{
    const struct cmsghdr *control = CMSG_FIRSTHDR(&header->msg_hdr);
    int bytes = 0;
    if (control && control->cmsg_level == SOL_UDP && control->cmsg_type == UDP_GRO) {
        memcpy(&bytes, CMSG_DATA(control), sizeof(bytes));
    }
    return bytes > 0 ? (size_t)bytes : header->msg_len;
}

bool udp_receiver_next(struct udp_receiver *receiver, struct datagram *datagram)
{
    if (receiver->packet == receiver->n_packets) {
        return false;
    }
    const struct mmsghdr *header = &receiver->headers[receiver->packet];
    const size_t bytes = datagram_bytes_in(header);
    datagram->data = receiver->packets[receiver->packet] + receiver->offset;
    datagram->bytes = MIN(bytes, header->msg_len - receiver->offset);
    receiver->offset += datagram->bytes;
    if (receiver->offset == header->msg_len) {
        receiver->packet++;
        receiver->offset = 0;
    }
    return true;
}

/* SO_RXQ_OVFL would tell of a loss only with the next datagram that gets through. */
uint32_t udp_receiver_take_lost(struct udp_receiver *receiver)
{
    uint32_t info[SK_MEMINFO_VARS] = {[SK_MEMINFO_DROPS] = receiver->n_drops};
    getsockopt(receiver->fd, SOL_SOCKET, SO_MEMINFO, info, &(socklen_t){sizeof(info)});
    const uint32_t n_lost = info[SK_MEMINFO_DROPS] - receiver->n_drops;
    receiver->n_drops = info[SK_MEMINFO_DROPS];
    return n_lost;
}
