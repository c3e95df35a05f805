/* assembly.h - puts the messages of all lanes together into frames, and hands those on in order.
 * This is the only header of the folder that other stages include.
 *
 *   a lane:   reserve -> store or lend -> commit, or abort
 *   compute:  take -> release
 *
 * One lock guards the frames and the counters. Events are copied outside it. */
#pragma once
#include "kernels/batch.h"
#include "proto/counters.h"
#include "proto/limits.h"

enum {
    ASSEMBLY_MAX_MESSAGES = 64, /* In one reservation. */
    ASSEMBLY_SPARE_SLOTS = 1,   /* So that a full ring of open frames leaves one to compute. */
};

struct assembly_config {
    struct pixel_range shard;
    uint8_t *memory;  /* The back end's ring: n_slots, and the spare ones. */
    uint32_t n_slots; /* frames.ring */
    size_t slot_bytes;
    size_t backlog_bytes;
    uint64_t counter_mask; /* The bits of a header's `frame` that count. */
    uint64_t timeout_ns;
    uint64_t period_ns; /* Of the clock cut; 0 cuts by number. */
    bool drop;          /* Make room rather than wait for it. */
    size_t piece_bytes; /* The least that is worth preloading; 0 for no preloading. */
};

struct assembly;

struct assembly *assembly_create(const struct assembly_config *config); /* NULL without memory. */
void assembly_destroy(struct assembly *assembly);                       /* Accepts NULL. */

/* ---- For the lanes ---- */

/* Well formed, and no larger than a slot. */
struct message {
    struct pixhist_events events;
    size_t bytes;
};

struct lane_id {
    uint8_t index;  /* Below MAX_LANES. */
    bool is_shared; /* It has several connections. */
};

/* A message whose events stay in its sender's memory. */
struct loan {
    /* Called once its frame is released, without the lock; never for a frame that a stop leaves. */
    void (*give_back)(struct loan *loan);
    struct loan *next; /* The assembly's. */
};

/* What is to become of a message's events. Only the assembly looks inside. */
struct ticket {
    struct frame *frame; /* They go to this frame's place... */
    struct batch_place place;
    struct held *copy;   /* ...or to the backlog... */
    enum counter loss;   /* ...or to this counter. */
    struct held *source; /* If they come from the backlog. */
    struct loan *loan;   /* If they are only lent to the frame. */
    uint32_t n_events, n_own;
    size_t bytes;
    bool is_aborted;
};

/* Gets tickets for the first few messages, and returns how many. If the first has to wait it does,
 * so the lane must hold no other ticket. After a few milliseconds of that it returns 0, so that the
 * lane can look after its connections; the same message must then be offered again. Once the daemon
 * is stopping it returns -ESHUTDOWN instead: all the messages are then counted as dropped, and the
 * lane must bring no more. */
int assembly_reserve(struct assembly *assembly, struct lane_id lane, const struct message *messages,
                     size_t n_messages, uint64_t received_ns, struct ticket *tickets);

/* Does what the ticket says with a message's events. Takes no lock. */
void assembly_store(const struct assembly *assembly, struct ticket *ticket,
                    const struct pixhist_events *events);

/* In place of that, for events in memory that the back end shares; see batch_lend(). Only those
 * that go straight to a frame can be lent. */
bool assembly_can_lend(const struct ticket *ticket);
void assembly_lend(struct ticket *ticket, const struct pixhist_events *events, struct loan *loan);

/* Every ticket ends in one of these two, and its frame waits until then. Abort is for events that
 * never came or turned out bad: they count as dropped, and their pixels are flagged as missing. */
void assembly_commit(struct assembly *assembly, const struct ticket *tickets, size_t n_tickets);
void assembly_abort(struct assembly *assembly, struct ticket *ticket,
                    const struct pixhist_header *header);

/* A connection has ended, and the lane has delivered all that came by it. `is_empty` says that it
 * was the last. Returns whether a run on this lane had said LAST. */
bool assembly_lane_left(struct assembly *assembly, struct lane_id lane, bool is_empty);

/* ---- For compute ---- */

/* What it points to stays as it is until the frame is released. */
struct assembled_frame {
    uint64_t sum; /* Changes when a new acquisition begins a new sum. */
    uint64_t run, number;
    uint64_t time_ns;           /* The smallest detector time other than 0, or 0. */
    uint64_t first_ns, last_ns; /* When its first and last messages were received. */
    bool last;
    struct batch *batch;  /* Sealed. */
    const uint8_t *flags; /* PIXHIST_MISSING and PIXHIST_NO_CHUNK, for each pixel. */
};

/* One thread, whose waiting also drives the timeouts. Returns 0 with the next finished frame or
 * else a piece to preload; -EINTR after assembly_poke() or at `until_ns`; or -ESHUTDOWN after
 * assembly_close(), once no frame is left. What it does not return is zeroed. */
int assembly_take(struct assembly *assembly, uint64_t until_ns, struct assembled_frame *frame,
                  struct batch_piece *piece);
void assembly_poke(struct assembly *assembly);

/* Frees the oldest frame taken, and counts what became of it in the same step. */
void assembly_release(struct assembly *assembly, const struct counters *outcome);

/* ---- For any thread ---- */

struct assembly_state {
    struct counters counters;
    bool busy; /* Frames are open or being computed. */
    uint32_t ring_used, ring_size;
    uint64_t stalled_ns; /* How long finished frames have waited with none going out; else 0. */
};

void assembly_observe(struct assembly *assembly, struct assembly_state *state);
void assembly_count(struct assembly *assembly, const struct counters *more);

/* Non-zero for each pixel of the shard that no frame should wait for. */
void assembly_set_mask(struct assembly *assembly, const uint8_t *mask);

/* To stop: keep the lanes from waiting for room any longer, join them, then close. */
void assembly_unblock(struct assembly *assembly);
void assembly_close(struct assembly *assembly);
