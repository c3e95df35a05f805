/* pixel_coverage.h - which pixels have sent what: parts, duplicates, gaps and dead modules.
 * Assembly decides which frame a message joins; this keeps track within the frame. */
#pragma once
#include "daemon/assembly/ring.h"

enum {
    COVERAGE_DEAD_AFTER = 10, /* Frames in a row without a message. */
};

struct coverage;

/* With by_clock, a message's `frame` is the chunk counter of its pixels. NULL without memory. */
struct coverage *coverage_create(struct pixel_range shard, bool by_clock);
void coverage_destroy(struct coverage *coverage); /* Accepts NULL. */

/* Non-zero for each pixel of the share that no frame should wait for; NULL for none. */
void coverage_set_mask(struct coverage *coverage, const uint8_t *mask);

/* The message's pixels are alive, whatever becomes of it. */
void coverage_hear(struct coverage *coverage, const struct pixhist_header *header);

/* The message has to wait. Its frame expects its pixels, even if they count as dead by then. */
void coverage_promise(struct coverage *coverage, const struct pixhist_header *header);

/* Makes the next frame to finish wait for dead pixels too. */
void coverage_expect_all(struct coverage *coverage);

/* For how many of its pixels in the share the message is a duplicate. `frame` is the open frame
 * that it would join, or NULL. */
uint32_t coverage_n_duplicates(const struct coverage *coverage, uint64_t epoch,
                               const struct frame *frame, const struct pixhist_header *header);

/* Notes that the message has come. With `lost`, its events were not kept and its pixels will be
 * flagged. Pixels for which it is a duplicate are marked in `place` instead, unless that is NULL.
 */
void coverage_mark(struct coverage *coverage, struct frame *frame,
                   const struct pixhist_header *header, bool lost, const struct batch_place *place);

/* Has every expected pixel had its final part? Cheap when asked of one frame again and again. */
bool coverage_is_ready(struct coverage *coverage, const struct frame *frame);

/* Writes the frame's flags. Frames must finish in order. */
void coverage_finish(struct coverage *coverage, struct frame *frame);
