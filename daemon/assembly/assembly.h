/* assembly.h - frame assembly, shared between the lanes that fill frames and the pipeline that
 * takes them. One lock guards it and the counters; events are copied outside that lock. */
#pragma once
#include "daemon/assembly/builder.h"

enum {
    INTAKE_MAX_MESSAGES = 64, /* In one delivery. */
};

struct message {
    struct pixhist_events events;
    size_t bytes;
};

struct intake_state {
    struct counters counters;
    bool busy;
    uint32_t ring_used, ring_size;
    uint64_t stalled_ns;
};

struct intake;

/* The intake reports losses to the log, whatever the config says. NULL without memory. */
struct intake *intake_create(const struct assembly_config *config);
void intake_destroy(struct intake *intake); /* Accepts NULL. */

/* Lanes. Puts the messages into their frames, in order, waiting for room where need be.
 * Returns false if a stop cut a wait short: the lane must then deliver no more. */
bool intake_deliver(struct intake *intake, const void *lane, const struct message *messages,
                    size_t n_messages, uint64_t received_ns);

/* The submitting thread, whose waiting also drives the timeouts. Returns 0 with the next finished
 * frame or else a piece to preload; -EINTR after intake_poke(); or -ESHUTDOWN after intake_close(),
 * once no frame is left. What it does not return is zeroed. */
int intake_take(struct intake *intake, struct frame **frame, struct batch_piece *piece);
void intake_poke(struct intake *intake);

/* Frees the oldest frame taken, and counts what became of it in the same step. */
void intake_release(struct intake *intake, const struct counters *outcome);

/* Any thread. */
void intake_count(struct intake *intake, const struct counters *more);
void intake_set_mask(struct intake *intake, const uint8_t *mask);
void intake_observe(struct intake *intake, struct intake_state *state);

/* To stop: keep the lanes from waiting for room any longer, join them, then close. */
void intake_unblock(struct intake *intake);
void intake_close(struct intake *intake);
