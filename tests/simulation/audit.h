/* audit.h - checks what came out of assembly against what the schedule put in.
 * Each call returns NULL, or the promise that was broken. */
#pragma once
#include "tests/simulation/schedule.h"

struct audit {
    const struct schedule *schedule;
    uint64_t n_offered; /* Events; the driver counts them. */

    struct counters outcome; /* What a back end would add to the ledger. */
    uint8_t n_times_binned[MAX_POSTS];
    bool is_out[MAX_POSTS];            /* By identity. */
    uint64_t run, number, acquisition; /* Of the newest frame. */
    uint64_t n_gaps, n_falls;          /* In the numbers within a run. */
    uint32_t identity;                 /* The highest that has come out. */
    uint64_t sum;
    const struct pixhist_header *culprit; /* The message that audit_end() found wrong, or NULL. */
    uint32_t next_serial[MOST_PIXELS];
};

void audit_start(struct audit *audit, const struct schedule *schedule);

/* Each finished frame, in order, just before it is released. */
const char *audit_frame(struct audit *audit, const struct frame *frame,
                        const struct counters *counters);

/* Once all is idle. */
const char *audit_end(struct audit *audit, const struct counters *counters);
