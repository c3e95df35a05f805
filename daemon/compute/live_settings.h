/* live_settings.h - the live settings, made ready for the pipeline so that switching to them can't
 * fail. The main thread creates and destroys plans. Other threads hold the ones that they are
 * using. */
#pragma once
#include "daemon/compute/sum_window.h"
#include "daemon/config/settings.h"
#include "kernels/backend.h"

/* The state of a sum, shared by successive plans that have the same mode and window. */
struct accumulator {
    uint32_t n_plans;
    struct window window;
    struct sum *sum; /* NULL for a window of one frame. */
    struct census *census;
};

struct plan {
    struct plan *older; /* For the main thread's list. */
    _Atomic uint32_t n_holders;

    struct recipe *recipe;
    struct accumulator *accumulator;
    uint8_t *mask; /* For each pixel of the share. */
    struct calibration calibration;
    char unit[SETTINGS_MAX_UNIT_BYTES + 1];
};

/* The settings that need a restart, in the back end's terms. Borrows compute.cores. */
struct backend_config plan_backend_config(const struct settings *settings);

/* `older` is the plan in force, or NULL. The caller holds the new one. */
int plan_create(struct plan **out, struct backend *backend, const struct settings *settings,
                struct plan *older, struct error *error);

/* Does going from its older plan to this one empty the sum? */
bool plan_resets(const struct plan *plan, uint32_t n_pixels);

/* Destroys the plans on a list that nobody holds. */
void plan_reap(struct plan **list, struct backend *backend);

struct plan *plan_hold(struct plan *plan); /* By a thread that knows it to be held already. */
void plan_release(struct plan *plan);      /* Accepts NULL. */
