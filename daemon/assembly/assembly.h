/* assembly.h - frame assembly, shared between the lanes that fill frames and the pipeline that
 * takes them. One lock guards it and the counters; events are copied outside that lock. */
#pragma once
#include "daemon/assembly/builder.h"

enum {
    ASSEMBLY_MAX_MESSAGES = 64, /* In one delivery. */
};

struct message {
    struct pixhist_events events;
    size_t bytes;
};

struct assembly_state {
    struct counters counters;
    bool busy;
    uint32_t ring_used, ring_size;
    uint64_t stalled_ns;
};

struct assembly;

/* The intake reports losses to the log, whatever the config says. NULL without memory. */
struct assembly *assembly_create(const struct assembly_config *config);
void assembly_destroy(struct assembly *assembly); /* Accepts NULL. */

/* Lanes. Puts the messages into their frames, in order, waiting for room where need be.
 * Returns false if a stop cut a wait short: the lane must then deliver no more. */
bool assembly_deliver(struct assembly *assembly, const void *lane, const struct message *messages,
                      size_t n_messages, uint64_t received_ns);

/* The submitting thread, whose waiting also drives the timeouts. Returns 0 with the next finished
 * frame or else a piece to preload; -EINTR after assembly_poke(); or -ESHUTDOWN after
 * assembly_close(), once no frame is left. What it does not return is zeroed. */
int assembly_take(struct assembly *assembly, struct frame **frame, struct batch_piece *piece);
void assembly_poke(struct assembly *assembly);

/* Frees the oldest frame taken, and counts what became of it in the same step. */
void assembly_release(struct assembly *assembly, const struct counters *outcome);

/* Any thread. */
void assembly_count(struct assembly *assembly, const struct counters *more);
void assembly_set_mask(struct assembly *assembly, const uint8_t *mask);
void assembly_observe(struct assembly *assembly, struct assembly_state *state);

/* To stop: keep the lanes from waiting for room any longer, join them, then close. */
void assembly_unblock(struct assembly *assembly);
void assembly_close(struct assembly *assembly);
