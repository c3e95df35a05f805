/* The sections that time a daemon over loopback TCP. */
#include <stdio.h>

#include "support/clock.h"
#include "support/numbers.h"
#include "tools/cli/bench/sections.h"

static struct trial over_the_wire(const struct bench *bench)
{
    struct trial trial = bench->usual;
    trial.seconds = bench->wire_seconds;
    return trial;
}

/* The ceiling gets half of its time before the daemon and half after, since the speed of a shared
 * machine drifts by more than the two differ. */
static void add_beside_bare(struct bench *bench, struct trial trial, const char *name,
                            struct trial bare, const char *bare_name)
{
    const char *const bare_label = "bare ZeroMQ and a copy";
    bare.seconds /= 2;
    const double before = attempt(bench, trial_bare, bare, bare_name, bare_label).frames_per_second;
    const double rate = attempt(bench, trial_daemon, trial, name, "pixhistd").frames_per_second;
    const double after =
        before > 0 ? attempt(bench, trial_bare, bare, bare_name, bare_label).frames_per_second : 0;
    if (after > 0) {
        figures_add(&bench->figures, (struct figure){bare_name, bare_label, (before + after) / 2,
                                                     FRAMES_PER_S, NULL});
    }
    if (rate > 0) {
        figures_add(&bench->figures,
                    (struct figure){name, "pixhistd", rate, FRAMES_PER_S, bare_name});
    }
}

void measure_wire(struct bench *bench)
{
    const struct trial trial = over_the_wire(bench);
    add_beside_bare(bench, trial, "daemon", trial, "bare");
}

void measure_chunks(struct bench *bench)
{
    struct trial trial = over_the_wire(bench);
    trial.load.message_pixels = 1;
    /* The ceiling gets ZeroMQ's own queue length, which suits small messages better. */
    add_beside_bare(bench, trial, "daemon_chunks", with(trial, "ingest.queue=1000"), "bare_chunks");
}

void measure_paced(struct bench *bench)
{
    const double limit = figures_value(&bench->figures, "daemon");
    struct trial trial = over_the_wire(bench);
    trial.load.rate = limit > 0 ? MIN(USUAL_RATE, SAFE_SHARE * limit) : USUAL_RATE;
    const struct measurement measurement = attempt(bench, trial_daemon, trial, "rate", "rate");
    const struct figure figures[] = {
        {"rate", "rate", trial.load.rate, FRAMES_PER_S, NULL},
        {"receipt_p50", "last send to receipt, median", measurement.end_to_end.p50_ns / NS_PER_MS,
         "ms", NULL},
        {"receipt_p99", "the same, 99th percentile", measurement.end_to_end.p99_ns / NS_PER_MS,
         "ms", NULL},
        {"p50", "latency_ns, median", measurement.in_daemon.p50_ns / NS_PER_MS, "ms", NULL},
        {"p99", "latency_ns, 99th percentile", measurement.in_daemon.p99_ns / NS_PER_MS, "ms",
         NULL},
        {"busy", "the daemon's CPU use", 100 * measurement.busy_cores, "% of a core", NULL},
        {"idle", "the same when idle", 100 * measurement.idle_cores, "% of a core", NULL},
    };
    for (size_t i = 0; measurement.frames_per_second > 0 && i < ARRAY_SIZE(figures); i++) {
        figures_add(&bench->figures, figures[i]);
    }
}

void measure_large_wire(struct bench *bench)
{
    for (size_t i = 0; i < N_LARGE_DETECTORS; i++) {
        const struct large_detector *detector = &LARGE_DETECTORS[i];
        struct trial trial = with(with_detector(over_the_wire(bench), detector), UNBOUNDED);
        trial.topics = RESULT_COUNTS;
        trial.load.rate = USUAL_RATE;
        char name[TRIAL_SETTING_BYTES], receipt_name[TRIAL_SETTING_BYTES];
        snprintf(name, sizeof(name), "%s_p99", detector->name);
        snprintf(receipt_name, sizeof(receipt_name), "%s_receipt_p99", detector->name);
        const struct measurement measurement =
            attempt(bench, trial_daemon, trial, name, detector->label);
        if (measurement.frames_per_second > 0) {
            figures_add(&bench->figures,
                        (struct figure){name, detector->label,
                                        measurement.in_daemon.p99_ns / NS_PER_MS, "ms", NULL});
            figures_add(&bench->figures,
                        (struct figure){receipt_name, "  last send to receipt",
                                        measurement.end_to_end.p99_ns / NS_PER_MS, "ms", NULL});
        }
    }
}
