/* trial.h - the three ways in which `pixhist bench` times a load. Each checks what comes out, and
 * fails with -EPROTO if that is wrong. They return 0 or a negative errno. */
#pragma once
#include "daemon/config/settings.h"
#include "kernels/backend.h"
#include "tools/cli/loadgen/load.h"
#include "tools/cli/loadgen/score.h"
#include "tools/cli/options.h"

enum {
    TRIAL_SETTINGS = 6,
    TRIAL_SHAPE_SETTINGS = 4,
    TRIAL_SETTING_BYTES = 48,
    TRIAL_PATIENCE_S = 30,
    TRIAL_WIRE_SLOT_MIB = 32, /* The daemon's default. */
    N_TRIAL_TOPICS = 7,
};

/* Those that a trial can take, each of another kind. Ends with NULL. */
extern const char *const TRIAL_TOPICS[N_TRIAL_TOPICS + 1];

struct trial {
    struct load load; /* Before load_settle(). */
    double seconds;
    uint64_t lanes;
    uint64_t datagram_bytes; /* If not 0, the lanes are UDP, and may lose messages. */
    unsigned topics;         /* A set of enum result_kind. */
    enum job_stages stages;
    bool lends; /* For trial_ring(): the events stay in memory that the back end shares. */
    const struct text_list *given;        /* The user's KEY=VALUE settings. */
    const char *settings[TRIAL_SETTINGS]; /* The trial's own, which override the user's. */
};

struct measurement {
    double frames_per_second;
    double frame_bytes;
    char backend[16], device[256];

    double memory_bytes; /* From trial_ring(): what the back end takes, on its GPU if any. */

    /* The rest come from trial_daemon(). */
    struct percentiles {
        double p50_ns, p99_ns;
    } in_daemon, end_to_end;       /* Of latency_ns; from a frame's last send to its receipt. */
    double busy_cores, idle_cores; /* The daemon's CPU time per second, under load and after. */
    struct {
        double sent, lost, counted; /* The last is the daemon's datagrams_lost. */
        double spoilt_frames, sent_frames_per_second;
    } datagrams;
};

/* Times the back end alone, in this process, from the ring to the results on the host. */
int trial_ring(const struct trial *trial, struct measurement *measurement, struct error *error);

/* Times loopback TCP to a receiver that only copies each message once. No daemon can be faster. */
int trial_bare(const struct trial *trial, struct measurement *measurement, struct error *error);

/* Times the whole path: over loopback, through a child pixhistd, to a subscriber. */
int trial_daemon(const struct trial *trial, struct measurement *measurement, struct error *error);

/* ---- Helpers for the three trials ---- */

/* A trial's settled load and settings. It points into itself, so do not copy or move it. */
struct trial_setup {
    struct load load;
    struct text_list texts; /* The detector's shape, then the other settings, then NULL. */
    struct settings *settings;
    char shape[TRIAL_SHAPE_SETTINGS][TRIAL_SETTING_BYTES];
    size_t frame_bytes;
};

/* Fills in the setup. The ring's slots are as small as the frame allows, but no smaller than
 * min_slot_mib. On success the caller destroys `settings`. */
int trial_prepare(struct trial_setup *setup, const struct trial *trial, size_t min_slot_mib,
                  struct error *error);

/* Returns 0 if the totals were exact and the true returns were found, and else -EPROTO. */
int trial_judge(const struct accuracy *accuracy, struct error *error);
