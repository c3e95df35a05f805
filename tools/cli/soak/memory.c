#include "tools/cli/soak/memory.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/numbers.h"

/* Adds up the numbers that follow `prefix` on the lines that start with it. */
static double sum_after(FILE *lines, const char *prefix)
{
    double sum = NAN;
    char line[256];
    while (fgets(line, sizeof(line), lines)) {
        if (strncmp(line, prefix, strlen(prefix)) == 0) {
            char *end;
            const double number = strtod(line + strlen(prefix), &end);
            sum = end == line + strlen(prefix) ? sum : isnan(sum) ? number : sum + number;
        }
    }
    return sum;
}

double memory_of_host(pid_t pid, const char *field)
{
    char path[64], prefix[32];
    snprintf(path, sizeof(path), "/proc/%d/status", (int)pid);
    snprintf(prefix, sizeof(prefix), "%s:", field);
    FILE *lines = fopen(path, "re");
    if (!lines) {
        return NAN;
    }
    const double kib = sum_after(lines, prefix);
    fclose(lines);
    return kib / 1024;
}

#define NVIDIA_SMI(query) "nvidia-smi " query " --format=csv,noheader,nounits 2>/dev/null"

static double ask(const char *command, const char *prefix)
{
    FILE *lines = popen(command, "re");
    if (!lines) {
        return NAN;
    }
    const double mib = sum_after(lines, prefix);
    return pclose(lines) == 0 && mib > 0 ? mib : NAN;
}

double memory_of_process_on_gpus(pid_t pid)
{
    char prefix[32];
    snprintf(prefix, sizeof(prefix), "%d,", (int)pid);
    return ask(NVIDIA_SMI("--query-compute-apps=pid,used_memory"), prefix);
}

double memory_of_all_gpus(void)
{
    return ask(NVIDIA_SMI("--query-gpu=memory.used"), "");
}

void memory_series_add(struct memory_series *series, double seconds, double mib)
{
    struct memory_sample *grown =
        isnan(mib) ? NULL : reallocarray(series->samples, series->n_samples + 1, sizeof(*grown));
    if (grown) {
        series->samples = grown;
        grown[series->n_samples++] = (struct memory_sample){seconds, mib};
    }
}

/* The lower median. It counts instead of sorting, since a series has few distinct values. */
static double median_of(const struct memory_sample *samples, size_t n)
{
    double median = -INFINITY;
    for (size_t n_up_to = 0; 2 * n_up_to < n;) {
        double next = INFINITY;
        for (size_t i = 0; i < n; i++) {
            next = samples[i].mib > median ? MIN(next, samples[i].mib) : next;
        }
        median = next;
        for (size_t i = 0; i < n; i++) {
            n_up_to += samples[i].mib == median;
        }
    }
    return median;
}

bool memory_trend(struct memory_trend *trend, const struct memory_series *series, double warm_up_s)
{
    if (!series->n_samples) {
        return false;
    }
    const struct memory_sample *samples = series->samples;
    const double end_s = samples[series->n_samples - 1].seconds;
    *trend = (struct memory_trend){.from_s = warm_up_s <= 0.8 * end_s ? warm_up_s : end_s / 2};
    size_t first = 0;
    for (size_t i = 0; i < series->n_samples; i++) {
        first += samples[i].seconds < trend->from_s;
        trend->peak_mib = MAX(trend->peak_mib, samples[i].mib);
    }
    const size_t third = howmany(series->n_samples - first, 3);
    trend->early_mib = median_of(samples + first, third);
    trend->late_mib = median_of(samples + series->n_samples - third, third);
    return true;
}
