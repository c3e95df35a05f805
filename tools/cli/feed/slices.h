/* slices.h - holds hits and edges back in a window of consecutive slices of time, and hands those
 * that leave it to a framer. So hits meet their edge and their frame whatever order they came in.
 * Its memory is fixed. Slice 0 is the oldest. */
#pragma once
#include "tools/cli/feed/framer.h"

/* The way to the framer. `exchange` takes a parcel, or NULL at first. It returns one of `n_parcels`
 * that is empty, or that the framer has followed. */
struct parcel_post {
    struct parcel *(*exchange)(void *context, struct parcel *parcel);
    void *context;
    size_t n_parcels;
};

struct slices_settings {
    struct framing framing;
    double hold_ms;
    size_t held_hits; /* Room in the window, beside a block for each slice. */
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
    enum measure measure;

    struct hit_block *blocks, *free_blocks; /* Beside `n_blocks`, enough to fill all parcels. */
    size_t n_blocks, n_blocks_touched, n_blocks_held;

    struct parcel_post post;
    struct parcel *parcel;
};

/* Returns NULL without memory. */
struct slices *slices_create(const struct slices_settings *settings, struct parcel_post post);
void slices_destroy(struct slices *slices); /* Accepts NULL. */

/* Before all else: puts the time in the newest slice. */
void slices_start(struct slices *slices, uint64_t ticks);

/* Gives a full list of `hits` or `edges` more room. Returns false if there is none left. */
bool slices_extend(struct slices *slices, struct hit_list *list);

/* Adds a hit whose time is wrong to the current frame: as invalid, unless only its ToT matters. */
void slices_add_stray(struct slices *slices, struct slice_hit hit);

/* Moves the window on by so many slices. */
void slices_advance(struct slices *slices, uint64_t count);

/* Moves it on until it holds nothing. Later hits wait for a new edge. */
void slices_restart(struct slices *slices);

/* Hands over now what has left the window, which otherwise waits until it fills a parcel. */
void slices_post(struct slices *slices);

/* Hands over all, and has its frames sent. The window is then past all that it held. */
void slices_pause(struct slices *slices);

/* Hands over all, and ends the last frame. */
void slices_finish(struct slices *slices);
