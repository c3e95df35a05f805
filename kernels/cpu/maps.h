/* maps.h - the tallies on the CPU, and the maps that are made of them. */
#pragma once
#include "kernels/cpu/cpu.h"

/* In these four, `maps` is the set of products whose tallies are kept. */
void cpu_tallies_clear(const struct tallies *tallies, unsigned maps);

/* Adds `factor` times a pixel's events; UINT64_MAX subtracts. */
void cpu_tally_events(const struct tallies *tallies, unsigned maps,
                      const struct events_by_pixel *frame, uint32_t pixel, uint64_t factor);

/* Adds some events, each of any pixel. */
void cpu_tally_cells(const struct tallies *tallies, unsigned maps, const uint32_t *pixels,
                     const uint32_t *cells, uint32_t n_events, uint32_t n_bins);
/* Adds a pixel's valid histogram. */
void cpu_tally_counts(const struct tallies *tallies, unsigned maps, uint32_t pixel,
                      const uint64_t *counts, uint32_t n_bins);

void cpu_read_maps(struct cpu *cpu, const struct tallies *tallies, unsigned products,
                   const struct maps *out);
