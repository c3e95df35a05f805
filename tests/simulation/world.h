/* world.h - plays a schedule to the assembly, as the daemon's threads would, in simulated time.
 *
 * Lanes offer several messages at once, copy them later, and sleep until progress when told to
 * wait. Compute takes frames on a few streams. Time moves straight to the next thing to happen. */
#pragma once
#include "tests/simulation/schedule.h"

/* Returns NULL, or the promise that was broken. Adds the final counters to `totals`. With
 * `verbose`, prints every step. */
const char *world_play(const struct schedule *schedule, struct counters *totals, bool verbose);
