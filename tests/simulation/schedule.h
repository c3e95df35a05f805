/* schedule.h - a detector, a daemon's settings, and all that the front ends send, drawn from a
 * seed.
 *
 * A mild schedule has only faults that the frame rules promise to absorb. A wild one has any, in
 * any strength, and then calms down. */
#pragma once
#include "daemon/assembly/builder.h"

enum {
    MAX_MODULES = 4,
    MOST_PIXELS = 3 * MAX_MODULES,
    MAX_PARTS = 3,
    MAX_PER_PIXEL = 2, /* Events in one part. */
    MAX_RING = 16,
    MAX_SLOT_BYTES = 4096,
    MAX_POSTS = 4096,
};

enum fault {
    FAULT_SKEW,
    FAULT_SLOW_LANES,
    FAULT_SLOW_COMPUTE,
    FAULT_LOSS,
    FAULT_DUPLICATES,
    FAULT_REORDERING,
    FAULT_STRAYS,
    FAULT_RUNS,
    FAULT_JUMPS,
    FAULT_SMALL_SLOTS,
    FAULT_BREAKAWAY, /* For a while, a module is in another run or far ahead. */
    FAULT_LEAD,      /* A module leaves out some numbers, and is that far ahead from then on. */
    /* The rest are never mild. */
    FAULT_FALLBACK, /* For a while, a module counts from 0 again. */
    FAULT_DEATH,
    FAULT_RESTARTS,
    FAULT_PAUSES,
    FAULT_MASK,
    FAULT_STOP,
    N_FAULTS,
};

extern const char *const FAULT_NAMES[N_FAULTS];

/* One message. Each of its words is its index in the schedule. */
struct post {
    struct pixhist_header header;
    uint64_t send_ns;
    uint32_t serial; /* Counts its module's messages, lost ones too. */
    uint8_t lane;
    bool due;   /* It must be binned. */
    bool extra; /* A duplicate or a stray. */
    bool calm;  /* So long after the last fault that its frame must be whole and prompt. */
};

struct schedule {
    uint64_t seed;
    bool mild;
    bool has[N_FAULTS];
    struct assembly_config config; /* Without its memory and its report. */
    uint32_t n_modules, module_pixels, n_lanes, max_parts;

    /* Until storm_ns; after it, lanes and compute are quick. */
    uint64_t copy_ns[MAX_MODULES], compute_ns;
    uint64_t storm_ns;

    uint32_t n_frames; /* That were sent. */
    uint32_t n_posts;
    struct post posts[MAX_POSTS]; /* By send_ns. */
};

void schedule_draw(struct schedule *schedule, uint64_t seed);

/* What every pixel sends in a frame follows from its run and number. */
uint32_t schedule_n_parts(const struct schedule *schedule, uint64_t run, uint64_t frame);
uint32_t schedule_per_pixel(const struct schedule *schedule, uint64_t frame, uint32_t part);
