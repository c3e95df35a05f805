/* scene.h - simulated events whose true peaks and totals are known.
 * Everything is a pure function of the scene, the frame number and the pixel, so any thread may ask
 * for any part in any order. Words have the default form: the top bit means invalid. */
#pragma once
#include <pixhist.h>
#include <stdbool.h>
#include <stdint.h>

enum scene_kind {
    SCENE_LIDAR,     /* Moving balls behind glass, a net and a cloud: 0 to 4 returns. */
    SCENE_REFERENCE, /* 20% invalid; 60% in four returns of sigma 2; the rest flat. */
    SCENE_SPECTRUM,  /* Four lines on a falling continuum. */
    SCENE_NOISE,     /* Flat; 20% invalid. */
    SCENE_ONE_BIN,   /* Every event valid and in the middle bin. */
    SCENE_CROWDED,   /* Eight lines in a row on a falling continuum, alike in every pixel. */
    SCENE_UNEVEN,    /* The reference scene in bins of 0 to 2 times their nominal width. */
};

extern const char *const SCENE_NAMES[]; /* Indexed by kind; ends with NULL. */

enum {
    SCENE_MAX_RETURNS = 8, /* A scene with under 256 bins has fewer. */
};

struct scene {
    int kind; /* enum scene_kind */
    uint64_t rows, columns, bins;
    uint64_t events; /* Per pixel and frame. */
    uint64_t cycle;  /* Frames after which the same events come again; 0 for never. */
    uint64_t seed;
    bool still; /* Nothing moves, though each frame has events of its own. */
};

/* The scene at one frame. It points to the scene, which must outlive it. */
struct scene_frame {
    const struct scene *scene;
    uint64_t seed;
    double sway, swing; /* The motion: two waves from -1 to 1, a quarter period apart. */
};

/* A return is a true peak, such as the echo of one surface. */
struct scene_return {
    double position, sigma; /* In bins. */
    uint32_t events;
};

/* What one pixel's histograms should hold in one frame. */
struct scene_truth {
    uint32_t valid, invalid;
    double slack; /* How far uneven bin widths may move a return's peak, in bins. */
    unsigned n_returns;
    struct scene_return returns[SCENE_MAX_RETURNS]; /* Brightest first. */
};

struct scene_frame scene_at(const struct scene *scene, uint64_t frame);
struct scene_truth scene_truth(const struct scene_frame *frame, uint32_t pixel);

/* Writes the payload that the header describes, aligned to 4 bytes, in any layout and word size.
 * Each of its pixels gets event_count / pixel_count events, from its `first_event` on. */
void scene_fill(const struct scene_frame *frame, const struct pixhist_header *header,
                uint32_t first_event, void *payload);
