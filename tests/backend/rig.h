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
};

/* What a frame asks for, beyond what every frame gets. */
struct rig_extras {
    bool restart, cube, histograms, skips_search;
    uint32_t n_regions;
    struct region regions[MAX_REGION_TOPICS];
};

/* Takes the back end from the command line. Returns 0, or the status to exit with. */
int rig_choose_backend(int argc, char **argv);

/* The defaults, for a whole detector. */
struct rig_setup rig_setup_of(uint32_t rows, uint32_t columns, uint32_t n_bins);

struct rig *rig_create(const struct rig_setup *setup);
struct backend *rig_backend(struct rig *rig);
void rig_send(struct rig *rig, struct traffic traffic);            /* Adds to the open frame. */
void rig_submit(struct rig *rig, const struct rig_extras *extras); /* Closes it; NULL for none. */

/* How much of all that was sent went to the back end ahead of its job. */
uint64_t rig_preloaded_bytes(const struct rig *rig);

/* Sets some bins of the sum. */
void rig_seed(struct rig *rig, uint32_t pixel, uint32_t side, uint32_t first_bin,
              const uint64_t *counts, uint32_t n_bins);

/* Waits for every frame, and returns the last one's results. */
const struct results *rig_settle(struct rig *rig);

/* Settles, and returns a digest of every bit of every frame's results. */
uint64_t rig_destroy(struct rig *rig);
