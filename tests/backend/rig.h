/* rig.h - runs frames through the back end under test, with every stream in flight, and checks all
 * that comes out against the reference. */
#pragma once
#include "tests/backend/traffic.h"
#include "tests/testing.h"

enum {
    RIG_MAX_STREAMS = 5,
    RIG_MAX_WINDOW = 8,
};

struct rig_setup {
    struct backend_config config;
    struct analysis_settings analysis;
    uint32_t window; /* 1 for single frames, 0 for a sum without bound. */
    bool on_cpu;     /* Whatever the back end under test. */
};

/* What a job asks for. With all zero it gets only the peaks. */
struct rig_extras {
    bool restart, cube, histograms, skips_peaks;
    unsigned products, upcoming;
    uint32_t n_regions, n_spectra;
    struct region regions[MAX_REGION_TOPICS]; /* The spectra are of the first ones. */
};

/* Takes the back end from the command line. Returns 0, or the status to exit with. */
int rig_choose_backend(int argc, char **argv);

void rig_skip_unless_gpu(void);

/* The defaults, for a whole detector. */
struct rig_setup rig_setup_of(uint32_t rows, uint32_t columns, uint32_t n_bins);

struct rig *rig_create(const struct rig_setup *setup);
struct backend *rig_backend(struct rig *rig);
void rig_send(struct rig *rig, struct traffic traffic);            /* Adds to the open frame. */
void rig_submit(struct rig *rig, const struct rig_extras *extras); /* Closes it; NULL for none. */

/* Runs a job without a frame, while the frames before it are in flight. */
void rig_describe(struct rig *rig, const struct rig_extras *extras);

/* Settles, and goes on with the same sum under other settings, whose mask must be the same. */
void rig_change(struct rig *rig, const struct analysis_settings *analysis);

/* How much of all that was sent went to the back end ahead of its job. */
uint64_t rig_preloaded_bytes(const struct rig *rig);

/* Sets some bins of the sum. */
void rig_seed(struct rig *rig, uint32_t pixel, uint32_t side, uint32_t first_bin,
              const uint64_t *counts, uint32_t n_bins);

/* Waits for every frame, and returns the last one's results. */
const struct results *rig_settle(struct rig *rig);

/* Settles, and returns a digest of every bit of every frame's results. */
uint64_t rig_destroy(struct rig *rig);
