/* The UDP receiver, with this file in the kernel's place: whatever packets come, and whatever size
 * GRO names for each, the datagrams are those packets cut to that size. A packet is four bytes of
 * the input: its length, and that size or 0. */
#include <netinet/udp.h>
#include <sys/socket.h>

#include "support/net/udp_receiver.h"
#include "support/numbers.h"
#include "tests/fuzz/fuzzing.h"

static const uint8_t *input, *input_end;
static struct packet {
    const char *data;
    uint16_t sizes[2];
} packets[1024];
static int n_packets;

/* NOLINTBEGIN(bugprone-reserved-identifier) */
int __wrap_udp_socket_bind(const char *setting, const char *endpoint, struct error *error);
int __wrap_recvmmsg(int fd, struct mmsghdr *headers, unsigned count, int flags, void *timeout);

int __wrap_udp_socket_bind(const char *setting, const char *endpoint, struct error *error)
{
    (void)setting, (void)endpoint, (void)error;
    return socket(AF_INET, SOCK_DGRAM, 0);
}

int __wrap_recvmmsg(int fd, struct mmsghdr *headers, unsigned count, int flags, void *timeout)
{
    (void)fd, (void)flags, (void)timeout;
    REQUIRE(count > 0 && count <= ARRAY_SIZE(packets));
    for (n_packets = 0; n_packets < (int)count && input_end - input >= 4; n_packets++, input += 4) {
        struct packet *packet = &packets[n_packets];
        struct msghdr *header = &headers[n_packets].msg_hdr;
        memcpy(packet->sizes, input, 4);
        packet->data = header->msg_iov->iov_base;
        headers[n_packets].msg_len = packet->sizes[0];
        REQUIRE(header->msg_iov->iov_len >= UINT16_MAX);
        struct cmsghdr *control = CMSG_FIRSTHDR(header);
        REQUIRE(control);
        *control = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_UDP, UDP_GRO};
        memcpy(CMSG_DATA(control), &(int){packet->sizes[1]}, sizeof(int));
        header->msg_controllen = packet->sizes[1] ? header->msg_controllen : 0;
    }
    return n_packets ? n_packets : -1;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void check_packet(struct udp_receiver *receiver, const struct packet *packet)
{
    const size_t bytes = packet->sizes[0], each = packet->sizes[1] ? packet->sizes[1] : bytes;
    size_t offset = 0;
    do {
        struct datagram datagram;
        REQUIRE(udp_receiver_next(receiver, &datagram));
        REQUIRE(datagram.data == packet->data + offset);
        REQUIRE(datagram.bytes == MIN(each, bytes - offset));
        offset += datagram.bytes;
    } while (offset < bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    static struct udp_receiver *receiver;
    struct error error;
    REQUIRE(receiver || !udp_receiver_create(&receiver, "", "", 4096, &error));
    input = data;
    input_end = data + MIN(bytes, 256);
    while (udp_receiver_read(receiver)) {
        for (int i = 0; i < n_packets; i++) {
            check_packet(receiver, &packets[i]);
        }
        REQUIRE(!udp_receiver_next(receiver, &(struct datagram){0}));
    }
    return 0;
}
