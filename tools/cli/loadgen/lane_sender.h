/* lane_sender.h - the modules behind one endpoint: sends their messages, step by step, with the
 * faults. At step s a module sends tick s less its lag. One thread at a time uses a feed. Functions
 * return 0 or a negative errno, with the cause in `error`. */
#pragma once
#include "tools/cli/loadgen/message_cache.h"
#include "tools/cli/push_socket.h"

/* Starts zeroed. */
struct feed {
    const struct load *load;
    struct block *blocks;
    size_t n_blocks;
    struct stock *stock;
    const char *endpoint;
    struct outlet *outlet;
    struct error error;
    uint64_t messages, events, bytes;               /* Handed to ZeroMQ. */
    uint64_t lost, duplicated, reordered, silenced; /* Messages. */

    zmq_msg_t held; /* A message that others overtake... */
    uint32_t held_events;
    uint64_t held_for; /* ...this many more of them; 0 if none is held. */
};

struct feed_step {
    uint64_t step;
    uint64_t n_ticks;           /* In the whole run; UINT64_MAX while that is not known. */
    uint64_t begin_ns, span_ns; /* Free-running blocks are spread over this time. */
};

/* For the modules [begin, end). Borrows the load and the endpoint. */
int feed_open(struct feed *feed, const struct load *load, uint32_t begin, uint32_t end,
              const char *endpoint, const struct outlet_settings *settings);

/* Draws the cycle, which takes a while, and waits for the daemon. */
int feed_prepare(struct feed *feed);
int feed_send_step(struct feed *feed, const struct feed_step *step);

/* Ends a free-running run with an empty chunk that carries LAST. */
int feed_send_last(struct feed *feed, uint64_t n_ticks);

/* Sends what is held or queued, and disconnects. */
int feed_flush(struct feed *feed);
void feed_close(struct feed *feed); /* Accepts one that is half open. */
