/* framer.h - bins the slices of time that leave the window (slices.h), and makes frames of them.
 * They reach it as parcels of steps, so that it can have a thread to itself. */
#pragma once
#include "tools/cli/feed/binning.h"

enum {
    FRAMER_BLOCK_HITS = BINNING_MAX_HITS,
    FRAMER_PARCEL_STEPS = 256,
    FRAMER_MAX_EMPTY_FRAMES = 10000, /* For one silence; the rest of it gets none. */
};

struct hit_block {
    struct slice_hit hits[FRAMER_BLOCK_HITS];
    struct hit_block *next;
};

enum step_kind {
    STEP_START, /* Before all else. The first slice has the number `count`, which may be below 0. */
    STEP_BEGIN_SLICE,
    STEP_EDGES, /* The first `count` in `block`. */
    STEP_SORT_EDGES,
    STEP_HITS, /* The first `count` in `block`. */
    STEP_END_SLICE,
    STEP_SILENCE, /* Of `count` slices. */
    STEP_STRAY,   /* `hit` has a wrong time. It is invalid, unless only its ToT matters. */
    STEP_FORGET_EDGES,
    STEP_PAUSE,  /* Commits the frame if it has hits. Another takes the rest of its time. */
    STEP_FINISH, /* Commits the last frame, unless there never was a hit or an edge. */
};

struct step {
    enum step_kind kind;
    uint64_t count;
    struct hit_block *block;
    struct slice_hit hit;
};

struct parcel {
    size_t n_steps;
    struct step steps[FRAMER_PARCEL_STEPS];
};

struct hit_frame {
    uint64_t time_ns; /* When it begins, by the detector's clock. */
    bool is_last;
    size_t n_hits;
    uint32_t *pixels, *words;
};

/* Lends the frames that are to be filled, one at a time, and gets each back. */
struct frame_sink {
    struct hit_frame *(*claim)(void *context);
    void (*commit)(void *context);
    void *context;
};

struct framing {
    struct binning_settings binning;
    double frame_ms;
    size_t frame_hits; /* A frame that has so many ends early, and another takes the rest. */
};

struct framer {
    struct binning binning;
    struct frame_sink sink;
    struct hit_frame *frame; /* NULL until the first hit or edge. */
    size_t frame_hits;
    uint64_t start_ticks; /* Of the present slice. It may wrap below 0. */
    uint32_t slice_ticks;
    uint32_t frame_slices, slices_done; /* In a frame, and in this one so far. */
};

/* A slice is a whole fraction of a frame, and at most a millisecond. */
uint32_t framer_slice_ticks(const struct framing *framing);

/* `framer` is zeroed. Frames will begin at multiples of their length. */
void framer_init(struct framer *framer, const struct framing *framing, struct frame_sink sink);

void framer_follow(struct framer *framer, const struct parcel *parcel);
