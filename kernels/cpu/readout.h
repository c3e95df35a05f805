/* readout.h - copies of the last job's frame or sum: regions, peaks, histograms and cubes. */
#pragma once
#include "kernels/cpu/cpu.h"

void cpu_read_regions(struct cpu *cpu, const struct region *regions, uint32_t n_regions,
                      uint64_t *out);
/* Reads a region's cells from `begin` up to `end`, on the calling thread. With a window of 1, it
 * may write the region's other cells too. */
void cpu_read_region(const struct cpu *cpu, const struct region *region, size_t begin, size_t end,
                     uint64_t *out);
void cpu_read_peaks(const struct cpu *cpu, const struct analysis *analysis,
                    const struct results *out);
void cpu_read_points(const struct cpu *cpu, const struct analysis *analysis,
                     const struct points *out);
void cpu_read_histograms(struct cpu *cpu, uint32_t *out);
void cpu_read_cube(struct cpu *cpu, uint8_t *out);
