/* summary.h - what every message says about a sum and its newest frame. */
#pragma once
#include "daemon/assembly/ring.h"
#include "daemon/compute/sum_window.h"

struct summary {
    uint64_t first_frame, n_frames;
    uint64_t run, frame, time_ns, received_ns;
    bool complete, last;
    uint32_t *frames_present; /* For each pixel, like the flags. */
    uint8_t *flags;
};

/* False without memory; summary_clear() is due either way. */
bool summary_init(struct summary *summary, uint32_t n_pixels);
void summary_clear(struct summary *summary);
void summary_copy(struct summary *copy, const struct summary *original, uint32_t n_pixels);

/* Describes a newest frame, all but `received_ns`. `mask` and `saturated` have an element for each
 * pixel. Returns how many pixels missed data. */
uint32_t summary_set_frame(struct summary *summary, const struct frame *frame, const uint8_t *mask,
                           const uint8_t *saturated, uint32_t n_pixels);
void summary_set_sum(struct summary *summary, const struct sum_contents *contents);

/* The sum has been reset; its newest frame stays as it was. */
void summary_set_empty(struct summary *summary, uint32_t n_pixels);
