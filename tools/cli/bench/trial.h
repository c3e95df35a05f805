/* trial.h - the three ways in which `pixhist bench` times a load. Each checks what comes out, and
 * fails with -EPROTO if that is wrong. They return 0 or a negative errno. */
#pragma once
#include "kernels/backend.h"
#include "tools/cli/loadgen/load.h"
#include "tools/cli/loadgen/score.h"
#include "tools/cli/options.h"

enum {
    TRIAL_SETTINGS = 4,
    TRIAL_SHAPE_SETTINGS = 4,
    TRIAL_SETTING_BYTES = 48,
};

struct trial {
    struct load load; /* Not yet settled. */
    double seconds;
    uint64_t lanes;
    enum job_stages stages;
    const struct text_list *given;        /* The user's KEY=VALUE settings... */
    const char *settings[TRIAL_SETTINGS]; /* ...and the trial's own, which win. */
};

struct measurement {
    double frames_per_second;
    double frame_bytes;
    char backend[16], device[256];

    double memory_bytes; /* trial_ring(): the back end's own, on the GPU if it has one. */

    double p50_ns, p99_ns;         /* trial_daemon(): of latency_ns. */
    double busy_cores, idle_cores; /* Its processor time per second, under the load and after. */
};

/* From the ring to the results on the host: the back end alone, in this process. */
int trial_ring(const struct trial *trial, struct measurement *measurement, struct error *error);

/* Over loopback TCP to a receiver that only copies each message once: the daemon's ceiling. */
int trial_bare(const struct trial *trial, struct measurement *measurement, struct error *error);

/* Over loopback TCP, through a pixhistd of its own, to a subscriber. */
int trial_daemon(const struct trial *trial, struct measurement *measurement, struct error *error);

/* ---- For the three ---- */

/* A trial made ready. It must not move. */
struct trial_setup {
    struct load load;
    struct text_list settings; /* The shape's, then the rest; a NULL follows them. */
    char shape[TRIAL_SHAPE_SETTINGS][TRIAL_SETTING_BYTES];
    size_t frame_bytes;
};

/* Slots are as small as the frame allows, but no smaller than min_slot_mib. */
int trial_prepare(struct trial_setup *setup, const struct trial *trial, size_t min_slot_mib,
                  struct error *error);

/* Were the totals exact, and the returns found? */
int trial_judge(const struct tally *tally, struct error *error);
