/* The section that times a daemon behind shared memory. */
#include <stdio.h>

#include "support/clock.h"
#include "support/numbers.h"
#include "tools/cli/bench/sections.h"

#define COPIES "shm_copies"

static struct trial through_memory(const struct bench *bench, enum shared_writing writing)
{
    struct trial trial = with(with(bench->usual, "ingest.shared_mib=65536"), "publish.queue=4096");
    trial.seconds = bench->wire_seconds;
    trial.shared = writing;
    return trial;
}

static void add_busy(struct bench *bench, const char *of, double busy_cores)
{
    char name[TRIAL_SETTING_BYTES];
    snprintf(name, sizeof(name), "%s_busy", of);
    figures_add(&bench->figures, (struct figure){name, "  the daemon's CPU use", 100 * busy_cores,
                                                 "% of a core", NULL});
}

static void add_flat_out(struct bench *bench, struct trial trial, const char *name,
                         const char *label)
{
    /* A fetch takes longer than a copy, and four streams would leave gaps on the bus. */
    const struct measurement measured =
        attempt(bench, trial_daemon, with(trial, "compute.streams=8"), name, label);
    if (measured.frames_per_second > 0) {
        figures_add(&bench->figures, (struct figure){name, label, measured.frames_per_second,
                                                     FRAMES_PER_S, bench->on_gpu ? COPIES : NULL});
        add_busy(bench, name, measured.busy_cores);
    }
}

static void add_copies(struct bench *bench)
{
    const char *const label = "copies alone";
    struct trial trial = bench->usual;
    trial.stages = STAGES_COPIES;
    const double rate = attempt(bench, trial_ring, trial, COPIES, label).frames_per_second;
    if (rate > 0) {
        figures_add(&bench->figures, (struct figure){COPIES, label, rate, FRAMES_PER_S, NULL});
    }
}

static void add_paced(struct bench *bench)
{
    const double limit = figures_value(&bench->figures, "shm_anew");
    struct trial trial = through_memory(bench, SHARED_ANEW);
    trial.load.rate = limit > 0 ? MIN(USUAL_RATE, SAFE_SHARE * limit) : USUAL_RATE;
    const char *const label = "at a steady rate of";
    const struct measurement measured = attempt(bench, trial_daemon, trial, "shm_rate", label);
    if (measured.frames_per_second == 0) {
        return;
    }
    const struct figure figures[] = {
        {"shm_rate", label, trial.load.rate, FRAMES_PER_S, NULL},
        {"shm_receipt_p50", "  last commit to receipt, median",
         measured.end_to_end.p50_ns / NS_PER_MS, "ms", NULL},
        {"shm_receipt_p99", "  the same, 99th percentile", measured.end_to_end.p99_ns / NS_PER_MS,
         "ms", NULL},
        {"shm_p99", "  latency_ns, 99th percentile", measured.in_daemon.p99_ns / NS_PER_MS, "ms",
         NULL},
    };
    for (size_t i = 0; i < ARRAY_SIZE(figures); i++) {
        figures_add(&bench->figures, figures[i]);
    }
    add_busy(bench, "shm_rate", measured.busy_cores);
}

void measure_shm(struct bench *bench)
{
    if (bench->on_gpu) {
        add_copies(bench);
    }
    const struct trial in_place = through_memory(bench, SHARED_IN_PLACE);
    add_flat_out(bench, in_place, "shm_in_place", "frames left in place");
    if (in_place.topics != RESULT_COUNTS) { /* Its small results leave only the way in to time. */
        add_flat_out(bench, with_topics(in_place, RESULT_COUNTS), "shm_counts",
                     "the same for map/counts alone");
    }
    add_flat_out(bench, through_memory(bench, SHARED_ANEW), "shm_anew", "every frame written anew");
    add_paced(bench);
}
