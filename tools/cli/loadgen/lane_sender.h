/* lane_sender.h - the modules behind one endpoint: sends their messages, step by step, with the
 * faults. At step s a module sends tick s less its lag. One thread at a time uses a feed. Functions
 * return 0 or a negative errno, with the cause in `error`. */
#pragma once
#include "tools/cli/loadgen/message_cache.h"
#include "tools/cli/push_socket.h"

/* Starts zeroed. */
struct lane_sender {
    const struct load *load;
    struct block *blocks;
    size_t n_blocks;
    struct message_cache *cache;
    const char *endpoint;
    struct push_socket *push;
    struct error error;
    uint64_t messages, events, bytes;               /* Handed to ZeroMQ. */
    uint64_t lost, duplicated, reordered, silenced; /* Messages. */

    zmq_msg_t held; /* A message that others overtake... */
    uint32_t held_events;
    uint64_t held_for; /* ...this many more of them; 0 if none is held. */
};

struct lane_sender_step {
    uint64_t step;
    uint64_t n_ticks;           /* In the whole run; UINT64_MAX while that is not known. */
    uint64_t begin_ns, span_ns; /* Free-running blocks are spread over this time. */
};

/* For the modules [begin, end). Borrows the load and the endpoint. */
int lane_sender_open(struct lane_sender *lane, const struct load *load, uint32_t begin,
                     uint32_t end, const char *endpoint,
                     const struct push_socket_settings *settings);

/* Draws the cycle, which takes a while, and waits for the daemon. */
int lane_sender_prepare(struct lane_sender *lane);
int lane_sender_send_step(struct lane_sender *lane, const struct lane_sender_step *step);

/* Ends a free-running run with an empty chunk that carries LAST. */
int lane_sender_send_last(struct lane_sender *lane, uint64_t n_ticks);

/* Sends what is held or queued, and disconnects. */
int lane_sender_flush(struct lane_sender *lane);
void lane_sender_close(struct lane_sender *lane); /* Accepts one that is half open. */
