/* assembly.h - puts the messages of all lanes together into frames, and hands those on in order.
 * This is the only header of the folder that other stages include.
 *
 *   a lane:   reserve -> store -> commit, or abort
 *   compute:  take -> release
 *
 * One lock guards the frames and the counters. Events are copied outside it. */
#pragma once
#include "kernels/batch.h"
#include "proto/counters.h"

enum {
    ASSEMBLY_MAX_MESSAGES = 64, /* In one reservation. */
    ASSEMBLY_SPARE_SLOTS = 1,   /* For a message whose frame number is in doubt. */
};

struct assembly_config {
    struct pixel_range shard;
    uint8_t *memory;  /* The back end's ring: n_slots, and the spare ones. */
    uint32_t n_slots; /* frames.ring */
    size_t slot_bytes;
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

/* Room for a message's events. `frame` is NULL if they are not wanted: there are none, or they
 * have been counted as a loss. */
struct ticket {
    struct frame *frame;
    struct batch_place place;
};

/* Finds the frames of the first few messages, at least one, and returns how many got a ticket. It
 * waits if there is no room for the first, so the lane must hold no other ticket. `lane` is any
 * address that tells this lane from the others. Returns 0 if a stop has cut the wait short: all the
 * messages are then counted as dropped, and the lane must bring no more. */
size_t assembly_reserve(struct assembly *assembly, const void *lane, const struct message *messages,
                        size_t n_messages, uint64_t received_ns, struct ticket *tickets);

/* Copies a message's events to its ticket's place. Takes no lock. */
void assembly_store(const struct ticket *ticket, const struct pixhist_events *events);

/* Every ticket ends in one of these two, and its frame waits until then. Abort is for events that
 * never came or turned out bad: they count as dropped, and their pixels are flagged as missing. */
void assembly_commit(struct assembly *assembly, const struct ticket *tickets, size_t n_tickets);
void assembly_abort(struct assembly *assembly, const struct ticket *ticket,
                    const struct pixhist_header *header);

/* ---- For compute ---- */

/* What it points to stays as it is until the frame is released. */
struct assembled_frame {
    uint64_t run, number;
    uint64_t time_ns;           /* The smallest detector time other than 0, or 0. */
    uint64_t first_ns, last_ns; /* When its first and last messages were received. */
    bool last;
    struct batch *batch;  /* Sealed. */
    const uint8_t *flags; /* PIXHIST_MISSING and PIXHIST_NO_CHUNK, for each pixel. */
};

/* One thread, whose waiting also drives the timeouts. Returns 0 with the next finished frame or
 * else a piece to preload; -EINTR after assembly_poke(); or -ESHUTDOWN after assembly_close(), once
 * no frame is left. What it does not return is zeroed. */
int assembly_take(struct assembly *assembly, struct assembled_frame *frame,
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
