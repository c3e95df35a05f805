/* schedule.h - a detector, a daemon's settings, and all that the front ends send, drawn from a
 * seed.
 *
 * A storm (storm.c) is one long stream with faults. A mild one has only those that the frame rules
 * promise to absorb; a wild one has any, in any strength, and then calms down. A scan (scan.c) is
 * honest data in order, but in many runs, with any ids, gaps, wraps and delays. */
#pragma once
#include "daemon/assembly/builder.h"

enum {
    MAX_MODULES = 4,
    MAX_CONNECTIONS = MAX_MODULES + 1, /* One module may come back on a new one. */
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
    /* These are a scan's. */
    FAULT_REUSED_IDS,
    FAULT_WRAPS,
    FAULT_GAPS,
    FAULT_UNEQUAL, /* Modules send different numbers of parts. */
    FAULT_STALL,   /* One module stops for a while, and then sends its backlog. */
    FAULT_DAEMON_PAUSE,
    FAULT_OUTAGE,    /* One module leaves out some frames, or whole runs. */
    FAULT_RECONNECT, /* It then has a new connection, while the old one is still being read. */
    FAULT_RANDOM_IDS,
    FAULT_TIMES, /* No fault: messages have the detector's time. */
    N_FAULTS,
};

extern const char *const FAULT_NAMES[N_FAULTS];

/* One message. Each of its words is its index in the schedule. */
struct post {
    struct pixhist_header header;
    uint64_t send_ns;
    uint32_t serial; /* Counts its module's messages, lost ones too. */
    uint32_t
        identity; /* Numbers the frames that were really taken, from 1; 0 if it is not known. */
    uint8_t lane;
    uint8_t connection; /* A lane takes a message from each of its connections in turn. */
    bool due;           /* It must be binned. */
    bool extra;         /* A duplicate or a stray. */
    bool calm;          /* So long after the last fault that its frame must be whole and prompt. */
};

struct schedule {
    uint64_t seed;
    bool is_scan, mild;
    bool hides_order; /* Nothing shows which run was first. Still, no frame may come out twice. */
    bool has[N_FAULTS];
    struct assembly_config config; /* Without its memory. */
    uint32_t n_modules, module_pixels, n_lanes, max_parts;

    /* Until storm_ns; after it, lanes and compute are quick. */
    uint64_t copy_ns[MAX_MODULES], compute_ns;
    uint64_t storm_ns;
    uint64_t pause_ns, resume_ns; /* The daemon does nothing between these. */

    uint32_t n_frames; /* That were sent. */
    uint32_t n_posts;
    struct post posts[MAX_POSTS]; /* By send_ns. */
};

void schedule_draw_storm(struct schedule *schedule, uint64_t seed);
void schedule_draw_scan(struct schedule *schedule, uint64_t seed);

void schedule_add(struct schedule *schedule, const struct post *post);

/* What a pixel sends in a frame follows from the header. */
uint32_t schedule_n_parts(const struct schedule *schedule, const struct pixhist_header *header);
uint32_t schedule_per_pixel(const struct schedule *schedule, uint64_t frame, uint32_t part);

/* Sets MORE and the event count. */
void schedule_fill(const struct schedule *schedule, struct pixhist_header *header);
