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
    struct load load; /* Before load_settle(). */
    double seconds;
    uint64_t lanes;
    enum job_stages stages;
    const struct text_list *given;        /* The user's KEY=VALUE settings. */
    const char *settings[TRIAL_SETTINGS]; /* The trial's own, which override the user's. */
};

struct measurement {
    double frames_per_second;
    double frame_bytes;
    char backend[16], device[256];

    double memory_bytes; /* From trial_ring(): what the back end takes, on its GPU if any. */

    /* The rest come from trial_daemon(). */
    double p50_ns, p99_ns;         /* Percentiles of the frames' latency_ns. */
    double busy_cores, idle_cores; /* The daemon's CPU time per second, under load and after. */
};

/* Times the back end alone, in this process, from the ring to the results on the host. */
int trial_ring(const struct trial *trial, struct measurement *measurement, struct error *error);

/* Times loopback TCP to a receiver that only copies each message once. No daemon can be faster. */
int trial_bare(const struct trial *trial, struct measurement *measurement, struct error *error);

/* Times the whole path: over loopback TCP, through a child pixhistd, to a subscriber. */
int trial_daemon(const struct trial *trial, struct measurement *measurement, struct error *error);

/* ---- Helpers for the three trials ---- */

/* A trial's settled load and settings. It points into itself, so do not copy or move it. */
struct trial_setup {
    struct load load;
    struct text_list settings; /* The detector's shape, then the others, then NULL. */
    char shape[TRIAL_SHAPE_SETTINGS][TRIAL_SETTING_BYTES];
    size_t frame_bytes;
};

/* Fills in the setup. The ring's slots are as small as the frame allows, but no smaller than
 * min_slot_mib. */
int trial_prepare(struct trial_setup *setup, const struct trial *trial, size_t min_slot_mib,
                  struct error *error);

/* Returns 0 if the totals were exact and the true returns were found, and else -EPROTO. */
int trial_judge(const struct accuracy *accuracy, struct error *error);
