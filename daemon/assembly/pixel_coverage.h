/* pixel_coverage.h - what each front end has sent for a frame: parts, duplicates and gaps.
 * A frame has a mark for each front end, at the place of its first pixel. */
#pragma once
#include "daemon/assembly/assembly.h"
#include "daemon/assembly/backlog.h"
#include "daemon/assembly/ring.h"

/* For how many of its front ends' pixels a message is a duplicate. `frame` is NULL if that is not
 * open yet. */
uint32_t coverage_n_duplicates(const struct assembly_config *config, const struct front_ends *table,
                               const struct frame *frame, const struct held *message);

/* Notes that the message has joined the frame. `place` is where its events go, with the duplicates
 * among them marked; or NULL if it has none. With `is_lost` they were not kept. */
void coverage_mark(const struct assembly_config *config, const struct front_ends *table,
                   struct frame *frame, const struct held *message, bool is_lost,
                   const struct batch_place *place);

bool coverage_is_final(uint32_t mark); /* No further part is to come. */

/* Closes the frame: works out each front end's flag, and counts those that were absent. */
void coverage_finish(const struct assembly_config *config, const struct front_ends *table,
                     struct frame *frame);

/* Gives a closed frame's flags to all their pixels, and clears its marks. Needs no lock. */
void coverage_write_flags(struct frame *frame, uint32_t n_pixels);
