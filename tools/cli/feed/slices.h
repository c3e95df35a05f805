/* slices.h - holds hits and edges back in a window of consecutive slices of time, and makes frames
 * of the slices that leave it. So hits meet their edge and their frame whatever order they came in.
 * Its memory is fixed. Slice 0 is the oldest. */
#pragma once
#include "tools/cli/feed/binning.h"

enum {
    SLICES_BLOCK_HITS = BINNING_MAX_HITS,
    SLICES_MAX_EMPTY_FRAMES = 10000, /* For one silence; the rest of it gets none. */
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

struct slices_settings {
    struct binning_settings binning;
    double frame_ms, hold_ms;
    size_t frame_hits; /* A frame that has so many ends early, and another takes the rest. */
    size_t held_hits;  /* Room in the window, beside a block for each slice. */
};

struct hit_block {
    struct hit_block *next;
    struct slice_hit hits[SLICES_BLOCK_HITS];
};

/* `next` and `end` bound the room in the last block. */
struct hit_list {
    struct slice_hit *next, *end;
    struct hit_block *first, *last;
};

struct slices {
    uint32_t n_slices, slice_ticks;
    uint64_t start_ticks;          /* Of slice 0. It may wrap below 0. */
    struct hit_list *hits, *edges; /* One for each slice. */
    struct binning binning;

    struct hit_block *blocks, *free_blocks;
    size_t n_blocks, n_blocks_touched, n_blocks_held;

    struct frame_sink sink;
    struct hit_frame *frame; /* NULL until the first hit or edge. */
    size_t frame_hits;
    uint32_t frame_slices, slices_done; /* In a frame, and in this one so far. */
};

/* Returns NULL without memory. */
struct slices *slices_create(const struct slices_settings *settings, struct frame_sink sink);
void slices_destroy(struct slices *slices); /* Accepts NULL. */

/* Before all else: puts the time in the newest slice. Frames begin at multiples of their length. */
void slices_start(struct slices *slices, uint64_t ticks);

/* Gives a full list of `hits` or `edges` more room. Returns false if there is none left. */
bool slices_extend(struct slices *slices, struct hit_list *list);

/* Adds a hit whose time is wrong to the current frame: as invalid, unless only its ToT matters. */
void slices_add_stray(struct slices *slices, struct slice_hit hit);

/* Moves the window on by so many slices. */
void slices_advance(struct slices *slices, uint64_t count);

/* Moves it on until it holds nothing. */
void slices_drain(struct slices *slices);

/* Drains it and commits the last frame, unless there never was a hit or an edge. */
void slices_finish(struct slices *slices);
