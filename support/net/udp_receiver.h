/* udp_receiver.h - takes datagrams from a bound socket, many to a system call. One thread at a time
 * may use it. Nothing here waits: poll the descriptor for that. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "support/error.h"

struct udp_receiver;

struct datagram {
    const void *data;
    size_t bytes;
};

/* Asks the kernel for a buffer of `buffer_bytes`, and logs a warning if it grants less. `setting`
 * and the result are as for udp_socket_bind(), with 0 for success. */
int udp_receiver_create(struct udp_receiver **out, const char *setting, const char *endpoint,
                        size_t buffer_bytes, struct error *error);
void udp_receiver_destroy(struct udp_receiver *receiver); /* Accepts NULL. */

int udp_receiver_fd(const struct udp_receiver *receiver);

/* Reads some of what is waiting, in place of what it read before. Returns false if nothing was. */
bool udp_receiver_read(struct udp_receiver *receiver);

/* The next of the datagrams that were read, valid until the next read; false after the last. */
bool udp_receiver_next(struct udp_receiver *receiver, struct datagram *datagram);

/* How many the kernel has dropped since the last call. Those that it had joined count as one. */
uint32_t udp_receiver_take_lost(struct udp_receiver *receiver);
