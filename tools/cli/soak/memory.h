/* memory.h - samples a process's memory over time, and finds whether it grows. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* These three return MiB, or NaN if there is no figure. `field` is "VmRSS" or "VmHWM". */
double memory_of_host(pid_t pid, const char *field);

/* Both ask nvidia-smi. In a container or a virtual machine only the second may have an answer. */
double memory_of_process_on_gpus(pid_t pid);
double memory_of_all_gpus(void);

struct memory_sample {
    double seconds, mib;
};

/* Zero it before use, and free `samples` afterwards. */
struct memory_series {
    struct memory_sample *samples;
    size_t n_samples;
};

/* Adds a sample, unless `mib` is NaN. */
void memory_series_add(struct memory_series *series, double seconds, double mib);

struct memory_trend {
    double from_s;              /* Where the judged stretch starts. */
    double early_mib, late_mib; /* The medians of its first and of its last third. */
    double peak_mib;            /* Of the whole series. */
};

/* Judges the samples after the warm-up. If that leaves less than a fifth of the time, it judges the
 * second half. It takes medians, so a queue that fills for a moment does not count as growth.
 * Returns false for an empty series. */
bool memory_trend(struct memory_trend *trend, const struct memory_series *series, double warm_up_s);
