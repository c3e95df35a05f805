/* summary.h - what every message says about a sum and its newest frame. */
#pragma once
#include "daemon/assembly/assembly.h"
#include "daemon/compute/sum_window.h"
#include "proto/fields.h"

struct summary {
    struct result_fields fields; /* Its arrays are the two below. */
    uint32_t *frames_present;
    uint8_t *flags;
};

/* `identity` has the fields that never change while the daemon runs. Returns false if memory is
 * short. Call summary_clear() in either case. */
bool summary_init(struct summary *summary, const struct result_fields *identity);
void summary_clear(struct summary *summary);
void summary_copy(struct summary *copy, const struct summary *original);

/* Sets all the fields that describe the newest frame, except `received_ns`. `mask` and `saturated`
 * have an element for each pixel. */
void summary_set_frame(struct summary *summary, const struct assembled_frame *frame,
                       const uint8_t *mask, const uint8_t *saturated);

void summary_set_sum(struct summary *summary, const struct sum_contents *contents);

/* Only this brings `frames_present` up to date, since most messages do without it. */
void summary_count_presence(struct summary *summary, const struct sum_contents *contents);

/* Call after a reset of the sum. The fields of the newest frame stay as they were, but for the
 * mask's flags. */
void summary_set_empty(struct summary *summary, const uint8_t *mask);
