/* analyse.h - the pass that every frame gets: histogram, sum and search, a pixel at a time. */
#pragma once
#include "kernels/cpu/cpu.h"

/* Adds the frame to the job's sum, takes `expired` out of it if that is not NULL, and searches. */
void cpu_analyse(struct cpu *cpu, const struct job *job, const struct events_by_pixel *expired,
                 struct results *results);
