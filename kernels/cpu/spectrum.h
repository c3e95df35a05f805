/* spectrum.h - a region's histograms on one calibrated axis. */
#pragma once
#include "kernels/cpu/cpu.h"

/* Of the last job's sum. `out` gets the valid steps, then the invalid ones. */
void cpu_read_spectrum(struct cpu *cpu, const struct analysis *analysis,
                       const struct region *region, double *out);
