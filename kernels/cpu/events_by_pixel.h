/* events_by_pixel.h - a frame's events, decoded into cells and grouped by pixel.
 *
 * With its events side by side, a pixel's histogram is built, searched and cleared within one
 * core's cache, with no atomics. A pixel holds a list of cells, one for each event, unless it has
 * as many events as there are cells: then it holds the counts themselves. */
#pragma once
#include "kernels/backend.h"
#include "kernels/cpu/thread_pool.h"

struct events_by_pixel {
    uint32_t n_cells; /* Of a pixel, the spare ones included. */
    uint32_t *start;  /* Pixel p has entries[start[p]] up to entries[start[p + 1]]. */
    uint32_t *entries;
};

static inline uint32_t by_pixel_length(const struct events_by_pixel *frame, uint32_t pixel)
{
    return frame->start[pixel + 1] - frame->start[pixel];
}

static inline uint32_t *by_pixel_entries(const struct events_by_pixel *frame, uint32_t pixel)
{
    return frame->entries + frame->start[pixel];
}

static inline bool by_pixel_is_dense(const struct events_by_pixel *frame, uint32_t pixel)
{
    return by_pixel_length(frame, pixel) == frame->n_cells;
}

/* Splits the pixels into n_parts nearly equal ranges, and returns one of them. */
static inline struct pixel_range pixel_part(uint64_t n_pixels, uint32_t n_parts, uint32_t part)
{
    const uint32_t first = (uint32_t)(n_pixels * part / n_parts);
    return (struct pixel_range){first, (uint32_t)(n_pixels * (part + 1) / n_parts) - first};
}

/* Those of a task's own pixels that a segment covers. Both count from the shard's first. */
static inline struct pixel_range pixels_covered(struct pixel_range shard, struct pixel_range own,
                                                const struct segment *segment)
{
    const struct pixel_range wide = {shard.first + own.first, own.count};
    const struct pixel_range overlap =
        pixel_overlap(wide, segment->first_pixel, segment->pixel_count);
    return (struct pixel_range){own.first + overlap.first, overlap.count};
}

/* A frame's events_by_pixel needs a block of this size, but touches only as much as its events
 * need. */
size_t by_pixel_bytes(const struct backend_config *config);
struct events_by_pixel by_pixel_within(void *block, const struct backend_config *config);

/* Sorts a batch, and sets the outcomes that it decides: foreign, duplicate and masked. `cursors` is
 * working memory, an element for each pixel. */
void by_pixel_fill(struct events_by_pixel *frame, const struct backend_config *config,
                   const struct batch *batch, const uint8_t *mask, uint32_t *cursors,
                   struct thread_pool *threads, uint32_t outcomes[N_OUTCOMES]);

/* Returns a pixel's n_cells counts. If the pixel holds a list, they are built in `zeros`, a buffer
 * of n_cells zeros. Call by_pixel_return() before that buffer's next use, to make it all zero
 * again. */
const uint32_t *by_pixel_counts(const struct events_by_pixel *frame, uint32_t pixel,
                                uint32_t *zeros);
void by_pixel_return(const struct events_by_pixel *frame, uint32_t pixel, uint32_t *zeros);

/* A pixel's events, by kind. */
struct pixel_totals {
    uint32_t valid, invalid, ignored, out_of_range;
};

struct pixel_totals by_pixel_totals(const struct events_by_pixel *frame, uint32_t pixel);

/* Adds `factor` times a pixel's counts, without the spare cells; UINT64_MAX subtracts. */
void by_pixel_add(const struct events_by_pixel *frame, uint32_t pixel, uint64_t factor,
                  uint64_t *counts);
