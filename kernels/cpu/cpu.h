/* cpu.h - the CPU back end's objects. */
#pragma once
#include "kernels/cpu/events_by_pixel.h"
#include "kernels/cpu/peak_search.h"
#include "support/numbers.h"

enum {
    TILES_PER_THREAD = 64,
};

struct analysis {
    struct analysis_settings spec; /* Owns its mask and knots. */
    struct kept kept;
    struct tallies tallies;
    struct results peaks;
    uint8_t *stale;  /* For each pixel: it has changed since it was searched. */
    uint8_t *maps;   /* A block of maps_bytes() for each stream. */
    uint64_t *parts; /* One spectrum, for each thread. */
};

struct sum {
    uint64_t *counts; /* [pixel][valid, invalid][bin]; NULL for a window of 1. */
    uint64_t *totals; /* [pixel][valid, invalid] */
    uint8_t *saturated;
    uint32_t window;
    uint64_t n_frames; /* Since the last restart. */
    uint8_t *history;  /* For a sliding sum: window + 1 frames as events_by_pixel, used in turn. */
};

/* One thread's working memory. */
struct worker {
    uint32_t *zeros;     /* For by_pixel_counts(). */
    uint32_t *saturated; /* A sum's histograms in 32 bits. */
    uint64_t *pooled;    /* Those of several pixels together. */
    struct peak_search *peak_search;
};

struct cpu {
    struct backend base;
    struct thread_pool *threads;
    struct worker *workers;
    struct results *results;                    /* For each stream. */
    size_t room_bytes[BACKEND_MAX_STREAMS + 1]; /* For their regions and spectra. */
    uint32_t *cursors;
    void *frame_block; /* Holds the frame, unless a sliding sum does. */

    /* The newest frame, and the sum of the last job. */
    struct events_by_pixel frame;
    struct sum *sum;
};

/* A pass hands out pixels in tiles: enough to keep all threads busy to the end, yet few enough
 * that taking one costs nothing beside the work. */
static inline uint32_t cpu_n_tiles(const struct cpu *cpu)
{
    return MIN(cpu->base.config.shard.count, cpu->base.config.n_threads * TILES_PER_THREAD);
}

static inline struct pixel_range cpu_tile(const struct cpu *cpu, uint32_t tile)
{
    return pixel_part(cpu->base.config.shard.count, cpu_n_tiles(cpu), tile);
}

static inline uint64_t *sum_counts(const struct cpu *cpu, const struct sum *sum, uint32_t pixel)
{
    return sum->counts + (size_t)pixel * 2 * cpu->base.config.n_bins;
}

static inline uint64_t *sum_totals(const struct sum *sum, uint32_t pixel)
{
    return sum->totals + 2 * (size_t)pixel;
}
