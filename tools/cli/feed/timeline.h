/* timeline.h - follows the detector's clock through its roll-overs, and puts each stamp in its
 * slice (slices.h). A stamp outside the window moves it only if the next few stamps agree, so a
 * wrong time costs only its own hit. How the stamps are divided among calls makes no difference. */
#pragma once
#include "tools/cli/feed/slices.h"

enum {
    TIMELINE_LOOKAHEAD = 5, /* So many stamps wait for the next call. */
};

struct timeline_tally {
    uint64_t n_stray_hits, n_stray_edges; /* Further out of order than the window is long. */
    uint64_t n_restarts;                  /* The clock went back, or ahead by over an hour. */
};

/* Starts zeroed, but for `slices`, which is borrowed. */
struct timeline {
    struct slices *slices;
    struct timeline_tally tally;

    bool has_started, knows_global_time;
    uint64_t skew_ticks; /* The detector's clock less that of the slices, which never goes back. */
    size_t n_waiting;
    struct tpx3_stamp waiting[2 * TIMELINE_LOOKAHEAD];
};

void timeline_add(struct timeline *timeline, const struct tpx3_stamp *stamps, size_t n_stamps);

/* Each places the stamps that wait, and then does the same to the slices. */
void timeline_pause(struct timeline *timeline);
void timeline_finish(struct timeline *timeline);
