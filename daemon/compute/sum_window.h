/* sum_window.h - which frames a sum holds. The back end adds the counts; this is the bookkeeping,
 * as pure logic. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

struct window {
    bool block;      /* Back-to-back exposures; otherwise sliding. */
    uint32_t length; /* In frames; 0 has no bound. */
};

/* Where one sum ends and the next begins. Starts zeroed. */
struct boundary {
    bool growing; /* The next frame may join the sum. Clear it to reset. */
    bool on_grid; /* The next block starts where the last one ended. */
    uint64_t run, number;
    uint64_t position; /* Of the newest frame within its block. */
};

struct crossing {
    bool closes_before; /* The exposure so far is over: this frame lies beyond it. */
    bool restarts;      /* This frame is the first of a sum. */
    bool closes_after;  /* This frame completes an exposure. */
};

struct crossing boundary_cross(struct boundary *boundary, struct window window, uint64_t run,
                               uint64_t number, bool last);

/* Ends the sum. Returns whether that closes an exposure. */
bool boundary_reset(struct boundary *boundary, struct window window);

/* What a sum holds. */
struct census {
    uint32_t n_pixels;
    uint32_t length; /* Of a sliding window; 0 if frames never leave the sum. */
    uint64_t n_added;
    uint64_t first_frame, n_frames;
    uint32_t *frames_present;

    uint64_t *numbers; /* Of the last `length` frames, like the next. */
    uint8_t *presence;
};

struct census *census_create(struct window window, uint32_t n_pixels); /* NULL without memory. */
void census_destroy(struct census *census);                            /* Accepts NULL. */

void census_add(struct census *census, bool restart, uint64_t number, const uint8_t *flags);
