/* live_settings.h - the live settings, made ready for the pipeline so that switching to them can't
 * fail. The main thread creates and destroys plans. Other threads hold the ones that they are
 * using. */
#pragma once
#include "daemon/compute/sum_window.h"
#include "daemon/config/settings.h"
#include "kernels/backend.h"

/* The state of a sum, shared by successive plans that have the same mode and window. */
struct accumulator {
    uint32_t n_users;
    struct sum_window window;
    struct sum *sum; /* NULL for a window of one frame. */
    struct sum_contents *contents;
};

struct live_settings {
    struct live_settings *older; /* For the main thread's list. */
    _Atomic uint32_t n_holders;

    struct analysis *analysis;
    struct accumulator *accumulator;
    uint8_t *mask; /* For each pixel of the share. */
    struct calibration calibration;
    char unit[SETTINGS_MAX_UNIT_BYTES + 1];
};

/* The settings that need a restart, in the back end's terms. Borrows compute.cores. */
struct backend_config settings_backend_config(const struct settings *settings);

/* `older` is the plan in force, or NULL. The caller holds the new one. */
int live_settings_create(struct live_settings **out, struct backend *backend,
                         const struct settings *settings, struct live_settings *older,
                         struct error *error);

/* Does going from its older plan to this one empty the sum? */
bool live_settings_resets(const struct live_settings *live, uint32_t n_pixels);

/* Destroys the plans on a list that nobody holds. */
void live_settings_reap(struct live_settings **list, struct backend *backend);

struct live_settings *
live_settings_hold(struct live_settings *live); /* By a thread that knows it to be held already. */
void live_settings_release(struct live_settings *live); /* Accepts NULL. */
