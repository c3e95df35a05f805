/* lists.h - adds a frame of lists straight to a sum without bound. Such a sum never needs the frame
 * again, so sorting it by pixel would only add passes over all the pixels. */
#pragma once
#include "kernels/cpu/cpu.h"

bool cpu_lists_suffice(const struct job *job);

/* Also adds to the tallies of `maps`, marks the pixels as stale, and sets every outcome. */
void cpu_add_lists(const struct cpu *cpu, const struct job *job, unsigned maps,
                   uint32_t outcomes[N_OUTCOMES]);
