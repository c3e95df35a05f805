/* sum_window.h - which frames a sum holds. The back end adds the counts; this is the bookkeeping,
 * as pure logic. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

struct sum_window {
    bool block;      /* Back-to-back exposures; otherwise sliding. */
    uint32_t length; /* In frames; 0 has no bound. */
};

/* Tracks where one sum ends and the next begins. Starts zeroed. */
struct sum_position {
    bool growing; /* The next frame may join the sum. Clear it to reset. */
    bool on_grid; /* The next block starts where the last one ended. */
    uint64_t sum, number;
    uint64_t in_block; /* The place of the newest frame within its block. */
};

struct sum_step {
    bool closes_before; /* The exposure so far is over: this frame lies beyond it. */
    bool restarts;      /* This frame is the first of a sum. */
    bool closes_after;  /* This frame completes an exposure. */
};

struct sum_step sum_position_advance(struct sum_position *position, struct sum_window window,
                                     uint64_t sum, uint64_t number, bool last);

/* Ends the sum. Returns whether that closes an exposure. */
bool sum_position_reset(struct sum_position *position, struct sum_window window);

struct held_frame {
    uint64_t number;
    bool complete;
};

/* What a sum holds. It counts what is missing, so that a complete frame costs nothing per pixel. */
struct sum_contents {
    uint32_t n_pixels;
    uint32_t length; /* Of a sliding window; 0 if frames never leave the sum. */
    uint64_t n_added;
    uint64_t first_frame, n_frames;
    uint64_t n_incomplete;
    uint32_t *frames_missed; /* For each pixel. */

    struct held_frame *held; /* The last `length` frames. */
    uint8_t *held_flags;     /* Their pixels' flags, but only if they were incomplete. */
};

/* Returns NULL if memory is short. */
struct sum_contents *sum_contents_create(struct sum_window window, uint32_t n_pixels);
void sum_contents_destroy(struct sum_contents *contents); /* Accepts NULL. */

/* A frame is complete if none of its `flags` has PIXHIST_MISSING. */
void sum_contents_add(struct sum_contents *contents, bool restart, struct held_frame frame,
                      const uint8_t *flags);
