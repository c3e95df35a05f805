/* live_settings.h - the settings that can change between two frames, with all the memory that they
 * need, so that switching to them can't fail. The main thread creates and destroys them. Other
 * threads hold the ones that they are using. */
#pragma once
#include "daemon/compute/pace.h"
#include "daemon/compute/sum_window.h"
#include "kernels/backend.h"

struct live_config {
    struct analysis_settings analysis;
    struct sum_window window;
    const char *unit;
    const char (*window_names)[MAX_WINDOW_BYTES + 1];
    struct pace pace;
};

/* The state of a sum. It outlasts a change of settings that keeps the mode and the window. */
struct accumulator {
    uint32_t n_users;
    struct sum_window window;
    struct sum *sum;
    struct sum_contents *contents;
};

struct live_settings {
    struct live_settings *older; /* For the main thread's list. */
    _Atomic uint32_t n_holders;

    struct analysis *analysis;
    struct accumulator *accumulator;
    uint8_t *mask; /* For each pixel of the shard. */
    struct calibration calibration;
    char unit[MAX_UNIT_BYTES + 1];
    uint32_t n_windows;
    char window_names[MAX_WINDOWS][MAX_WINDOW_BYTES + 1];
    struct spectrum_axis spectrum;
    struct pace pace;
};

/* Copies the config. `older` is the settings in force, or NULL. On success the caller has a hold on
 * the new settings, and must release it. */
int live_settings_create(struct live_settings **out, struct backend *backend,
                         const struct live_config *config, struct live_settings *older,
                         struct error *error);

/* Does the change from the older settings to these empty the sum? */
bool live_settings_resets(const struct live_settings *live, uint32_t n_pixels);

/* Destroys the settings on the list that no thread holds any more. */
void live_settings_reap(struct live_settings **list, struct backend *backend);

/* Adds a hold. The caller must know that the settings have one already, or they could be destroyed
 * meanwhile. */
struct live_settings *live_settings_hold(struct live_settings *live);
void live_settings_release(struct live_settings *live); /* Accepts NULL. */
