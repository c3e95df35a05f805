/* analyse.h - the pass over the pixels that every job makes: the sum, the tallies and the search.
 */
#pragma once
#include "kernels/cpu/cpu.h"

/* The frames that join the sum and leave it. Either may be NULL. */
struct change {
    const struct events_by_pixel *added, *expired;
    bool adds_lists; /* The job's batch joins it unsorted; see lists.h. */
};

/* Brings the job's sum and analysis up to date, and sets the outcomes that the words decide. */
void cpu_analyse(struct cpu *cpu, const struct job *job, struct change change,
                 uint32_t outcomes[N_OUTCOMES]);

/* After a change of a pixel's counts and totals. */
void cpu_note_saturation(const struct cpu *cpu, struct sum *sum, uint32_t pixel);
