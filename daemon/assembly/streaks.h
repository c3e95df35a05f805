/* streaks.h - tells a restart from stragglers, by how long only late messages have come.
 *
 * Each front end has a streak of its own, known by the first pixel of its messages. Nothing holds
 * late front ends in step, so their frame numbers cannot be compared with each other. */
#pragma once
#include "daemon/assembly/builder.h"

struct streaks;

struct streaks *streaks_create(const struct assembly_config *config); /* NULL without memory. */
void streaks_destroy(struct streaks *streaks);                        /* Accepts NULL. */

/* A message has been accepted, which ends them all. */
void streaks_end(struct streaks *streaks);

/* Notes a late message that has pixels in the share. True if its front end has restarted. */
bool streaks_show_restart(struct streaks *streaks, const struct pixhist_header *header,
                          uint64_t now_ns);
