/* ring.h - the frames in flight, and the slots of the back end's ring that hold their events.
 *
 *   free -claim-> open -finish-> finished -take-> computing -release-> free
 *
 * Bookkeeping only, and not thread-safe. Frames are taken in the order in which they finish. */
#pragma once
#include "kernels/batch.h"

struct frame {
    uint64_t acquisition, sum; /* See struct acquisition. */
    uint64_t run, number;
    uint64_t time_ns;           /* The smallest non-zero detector time, or 0. */
    uint64_t first_ns, last_ns; /* When its first and last messages were received. */
    bool last;
    struct batch batch; /* Its data is NULL if the frame has no slot and will be discarded. */
    uint8_t *flags;     /* Once finished: PIXHIST_MISSING and PIXHIST_NO_CHUNK, for each pixel. */

    uint32_t *marks;   /* See pixel_coverage.h. All 0 again by the time that it is free. */
    uint64_t heard_ns; /* Its last message, by the clock of the timeouts. */
    uint64_t finished_ns;
    uint32_t n_writers; /* Threads that are still copying into it. */
    struct loan *loans; /* The newest first. A frame that has any is not preloaded. */

    /* Its batch is written up to `stored_bytes`, and will be up to `next_bytes` once the writers
     * that began below that are done. */
    size_t stored_bytes, next_bytes;
    uint32_t n_next_writers;
};

struct ring;

/* `memory` spans n_slots * slot_bytes and outlives the ring. Up to n_slotless frames more than
 * there are slots may be claimed at once. NULL without memory. */
struct ring *ring_create(uint8_t *memory, uint32_t n_slots, size_t slot_bytes, uint32_t n_slotless,
                         uint32_t n_pixels);
void ring_destroy(struct ring *ring); /* Accepts NULL. */

uint32_t ring_n_free_slots(const struct ring *ring);
uint32_t ring_n_used_slots(const struct ring *ring);
uint32_t ring_n_finished(const struct ring *ring); /* And not yet released. */
bool ring_is_empty(const struct ring *ring);
const struct frame *ring_oldest_finished(const struct ring *ring); /* Or NULL. */

/* An empty frame, with a slot if one is free. */
struct frame *ring_claim(struct ring *ring);

void ring_finish(struct ring *ring, struct frame *frame); /* One without a slot is just freed. */

/* The writer of that place is done. */
void ring_commit(struct frame *frame, const struct batch_place *place);

/* The bytes that lanes have stored in an open frame since its last piece was taken. Taken pieces
 * add up to its preloaded_bytes, and start again if another frame or its piece is taken first. */
struct batch_piece ring_next_piece(const struct ring *ring, const struct frame *frame);
struct batch_piece ring_take_piece(struct ring *ring, const struct frame *frame);

/* The next finished frame, sealed; NULL if there is none or a lane is still writing to it. */
bool ring_can_take(const struct ring *ring);
struct frame *ring_take(struct ring *ring);
void ring_release(struct ring *ring); /* The oldest frame taken. */
