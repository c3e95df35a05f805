/* A counting sort. Each task owns a range of pixels and reads whatever the batch has for them. */
#include "kernels/cpu/events_by_pixel.h"

#include <stdatomic.h>
#include <string.h>

#include "kernels/cpu/vectors.h"
#include "support/numbers.h"

#define NO_CURSOR UINT32_MAX /* The pixel holds counts, not a list. */

enum {
    LIST_LOOK_AHEAD = 24, /* Events by which a list's scattered places are asked for early. */
};

struct sorting {
    struct events_by_pixel *frame;
    const struct backend_config *config;
    const struct batch *batch;
    const uint8_t *mask;
    uint32_t *cursors; /* First each pixel's number of events, then where its next one goes. */
    uint32_t n_tasks;
    _Atomic uint32_t *outcomes;
};

static uint32_t cells_per_pixel(const struct backend_config *config)
{
    return 2 * config->n_bins + N_SPARE_CELLS;
}

size_t by_pixel_bytes(const struct backend_config *config)
{
    const size_t n_pixels = config->shard.count;
    const size_t max_entries = MIN(n_pixels * cells_per_pixel(config), config->slot_bytes / 2);
    return (n_pixels + 1 + max_entries) * sizeof(uint32_t);
}

struct events_by_pixel by_pixel_within(void *block, const struct backend_config *config)
{
    uint32_t *start = block;
    return (struct events_by_pixel){cells_per_pixel(config), start,
                                    start + config->shard.count + 1};
}

static enum outcome outcome_of(const struct sorting *sorting, const struct segment *segment,
                               uint32_t pixel)
{
    if (segment_skips(sorting->batch->data, segment, pixel)) {
        return OUTCOME_DUPLICATE;
    }
    return sorting->mask && sorting->mask[pixel] ? OUTCOME_MASKED : OUTCOME_BINNED;
}

static void count_events(const struct sorting *sorting, const struct segment *segment,
                         uint32_t pixel, uint32_t n_events, uint32_t *outcomes)
{
    const enum outcome outcome = outcome_of(sorting, segment, pixel);
    *(outcome == OUTCOME_BINNED ? &sorting->cursors[pixel] : &outcomes[outcome]) += n_events;
}

static void count_segment(const struct sorting *sorting, const struct segment *segment,
                          struct pixel_range pixels, uint32_t *outcomes)
{
    const uint8_t *data = sorting->batch->data;
    const uint32_t shard_first = sorting->config->shard.first;
    if (segment->layout != PIXHIST_LIST) {
        for (uint32_t p = pixels.first; p < pixels.first + pixels.count; p++) {
            count_events(sorting, segment, p, segment_run(data, segment, shard_first + p).count,
                         outcomes);
        }
        return;
    }
    /* Copies, since the compiler must assume that a count might be stored over the originals. */
    const struct sorting own = *sorting;
    const struct segment list = *segment;
    for (uint32_t i = 0; i < list.event_count; i++) {
        const uint32_t pixel = ((const uint32_t *)(data + list.table_offset))[i] - shard_first;
        if (pixel - pixels.first < pixels.count) {
            count_events(&own, &list, pixel, 1, outcomes);
        }
    }
}

static void count_task(void *context, uint32_t task, uint32_t worker)
{
    (void)worker;
    const struct sorting *sorting = context;
    const struct segment *segments = batch_segments(sorting->batch);
    const struct pixel_range own = pixel_part(sorting->config->shard.count, sorting->n_tasks, task);
    uint32_t outcomes[N_OUTCOMES] = {0};
    memset(sorting->cursors + own.first, 0, own.count * sizeof(uint32_t));
    for (uint32_t i = 0; i < sorting->batch->n_segments; i++) {
        const struct pixel_range pixels = pixels_covered(sorting->config->shard, own, &segments[i]);
        if (pixels.count) {
            count_segment(sorting, &segments[i], pixels, outcomes);
        }
    }
    sorting->outcomes[OUTCOME_DUPLICATE] += outcomes[OUTCOME_DUPLICATE];
    sorting->outcomes[OUTCOME_MASKED] += outcomes[OUTCOME_MASKED];
}

/* The usual case, on its own so that the compiler makes a vector loop of it. */
static inline void decode_adjacent(struct word_format format, const uint16_t *restrict words,
                                   size_t n_words, uint32_t *restrict cells)
{
    for (size_t i = 0; i < n_words; i++) {
        cells[i] = word_cell(&format, words[i]);
    }
}

WITH_AVX2 static void decode_avx2(struct word_format format, const uint16_t *words, size_t n_words,
                                  uint32_t *cells)
{
    decode_adjacent(format, words, n_words, cells);
}

static inline void place_run(const struct sorting *sorting, const struct segment *segment,
                             const struct word_format *format, uint32_t pixel, struct word_run run)
{
    const uint8_t *data = sorting->batch->data;
    if (by_pixel_is_dense(sorting->frame, pixel)) {
        uint32_t *counts = by_pixel_entries(sorting->frame, pixel);
        for (uint32_t i = 0; i < run.count; i++) {
            counts[word_cell(format, segment_word(data, segment, run.first + i * run.stride))]++;
        }
        return;
    }
    uint32_t *cells = sorting->frame->entries + sorting->cursors[pixel];
    sorting->cursors[pixel] += run.count;
    if (segment->word_bytes == 2 && run.stride == 1) {
        const uint16_t *words = (const uint16_t *)(data + segment->words_offset);
        if (has_avx2()) {
            decode_avx2(*format, words + run.first, run.count, cells);
        } else {
            decode_adjacent(*format, words + run.first, run.count, cells);
        }
        return;
    }
    for (uint32_t i = 0; i < run.count; i++) {
        cells[i] = word_cell(format, segment_word(data, segment, run.first + i * run.stride));
    }
}

static void place_list(const struct sorting *sorting, struct segment segment,
                       struct word_format format, struct pixel_range pixels)
{
    const uint8_t *data = sorting->batch->data;
    const uint32_t *list = (const uint32_t *)(data + segment.table_offset);
    const uint32_t shard_first = sorting->config->shard.first;
    uint32_t *cursors = sorting->cursors, *entries = sorting->frame->entries;
    const struct sorting own = *sorting;
    for (uint32_t i = 0; i < segment.event_count; i++) {
        const uint32_t pixel = list[i] - shard_first;
        const uint32_t later =
            list[MIN(i + LIST_LOOK_AHEAD, segment.event_count - 1)] - shard_first;
        if (later - pixels.first < pixels.count && cursors[later] != NO_CURSOR) {
            __builtin_prefetch(entries + cursors[later], 1);
        }
        if (pixel - pixels.first >= pixels.count ||
            outcome_of(&own, &segment, pixel) != OUTCOME_BINNED) {
            continue;
        }
        const uint32_t cell = word_cell(&format, segment_word(data, &segment, i));
        if (cursors[pixel] == NO_CURSOR) {
            by_pixel_entries(sorting->frame, pixel)[cell]++;
        } else {
            entries[cursors[pixel]++] = cell;
        }
    }
}

static void place_segment(const struct sorting *sorting, const struct segment *segment,
                          struct pixel_range pixels)
{
    const struct backend_config *config = sorting->config;
    const struct word_format format =
        word_format_of(&config->words, segment->word_bytes, config->n_bins);
    if (segment->layout == PIXHIST_LIST) {
        place_list(sorting, *segment, format, pixels);
        return;
    }
    for (uint32_t p = pixels.first; p < pixels.first + pixels.count; p++) {
        if (outcome_of(sorting, segment, p) == OUTCOME_BINNED) {
            place_run(sorting, segment, &format, p,
                      segment_run(sorting->batch->data, segment, config->shard.first + p));
        }
    }
}

static void place_task(void *context, uint32_t task, uint32_t worker)
{
    (void)worker;
    const struct sorting *sorting = context;
    const struct events_by_pixel *frame = sorting->frame;
    const struct segment *segments = batch_segments(sorting->batch);
    const struct pixel_range own = pixel_part(sorting->config->shard.count, sorting->n_tasks, task);
    for (uint32_t p = own.first; p < own.first + own.count; p++) {
        sorting->cursors[p] = frame->start[p];
        if (by_pixel_is_dense(frame, p)) {
            sorting->cursors[p] = NO_CURSOR;
            memset(by_pixel_entries(frame, p), 0, frame->n_cells * sizeof(uint32_t));
        }
    }
    for (uint32_t i = 0; i < sorting->batch->n_segments; i++) {
        const struct pixel_range pixels = pixels_covered(sorting->config->shard, own, &segments[i]);
        if (pixels.count) {
            place_segment(sorting, &segments[i], pixels);
        }
    }
}

void by_pixel_fill(struct events_by_pixel *frame, const struct backend_config *config,
                   const struct batch *batch, const uint8_t *mask, uint32_t *cursors,
                   struct thread_pool *threads, uint32_t outcomes[N_OUTCOMES])
{
    _Atomic uint32_t counted[N_OUTCOMES] = {0};
    struct sorting sorting = {
        .frame = frame,
        .config = config,
        .batch = batch,
        .mask = mask,
        .cursors = cursors,
        .n_tasks = MIN(config->n_threads, config->shard.count),
        .outcomes = counted,
    };
    thread_pool_run(threads, sorting.n_tasks, count_task, &sorting);

    uint32_t n_kept = 0;
    frame->start[0] = 0;
    for (uint32_t p = 0; p < config->shard.count; p++) {
        frame->start[p + 1] = frame->start[p] + MIN(cursors[p], frame->n_cells);
        n_kept += cursors[p];
    }
    outcomes[OUTCOME_DUPLICATE] = counted[OUTCOME_DUPLICATE];
    outcomes[OUTCOME_MASKED] = counted[OUTCOME_MASKED];
    outcomes[OUTCOME_FOREIGN] =
        batch->n_events - n_kept - outcomes[OUTCOME_DUPLICATE] - outcomes[OUTCOME_MASKED];

    thread_pool_run(threads, sorting.n_tasks, place_task, &sorting);
}

const uint32_t *by_pixel_counts(const struct events_by_pixel *frame, uint32_t pixel,
                                uint32_t *zeros)
{
    const uint32_t *entries = by_pixel_entries(frame, pixel);
    if (by_pixel_is_dense(frame, pixel)) {
        return entries;
    }
#pragma GCC unroll 4
    for (size_t i = 0, n = by_pixel_length(frame, pixel); i < n; i++) {
        zeros[entries[i]]++;
    }
    return zeros;
}

void by_pixel_return(const struct events_by_pixel *frame, uint32_t pixel, uint32_t *zeros)
{
    const uint32_t *entries = by_pixel_entries(frame, pixel);
#pragma GCC unroll 4
    for (size_t i = 0, n = by_pixel_is_dense(frame, pixel) ? 0 : by_pixel_length(frame, pixel);
         i < n; i++) {
        zeros[entries[i]] = 0;
    }
}

struct pixel_totals by_pixel_totals(const struct events_by_pixel *frame, uint32_t pixel)
{
    const uint32_t *entries = by_pixel_entries(frame, pixel);
    const uint32_t length = by_pixel_length(frame, pixel);
    const uint32_t n_bins = (frame->n_cells - N_SPARE_CELLS) / 2;
    struct pixel_totals totals = {0};
    if (by_pixel_is_dense(frame, pixel)) {
        for (size_t bin = 0; bin < n_bins; bin++) {
            totals.valid += entries[bin];
            totals.invalid += entries[n_bins + bin];
        }
        totals.ignored = entries[2 * n_bins + CELL_IGNORED];
        totals.out_of_range = entries[2 * n_bins + CELL_OUT_OF_RANGE];
        return totals;
    }
    for (size_t i = 0; i < length; i++) {
        totals.valid += entries[i] < n_bins;
        totals.ignored += entries[i] == 2 * n_bins + CELL_IGNORED;
        totals.out_of_range += entries[i] == 2 * n_bins + CELL_OUT_OF_RANGE;
    }
    totals.invalid = length - totals.valid - totals.ignored - totals.out_of_range;
    return totals;
}

void by_pixel_add(const struct events_by_pixel *frame, uint32_t pixel, uint64_t factor,
                  uint64_t *counts)
{
    const uint32_t *entries = by_pixel_entries(frame, pixel);
    const uint32_t n_binned_cells = frame->n_cells - N_SPARE_CELLS;
    if (by_pixel_is_dense(frame, pixel)) {
        for (size_t cell = 0; cell < n_binned_cells; cell++) {
            counts[cell] += factor * entries[cell];
        }
        return;
    }
    for (uint32_t i = 0, n = by_pixel_length(frame, pixel); i < n; i++) {
        if (entries[i] < n_binned_cells) {
            counts[entries[i]] += factor;
        }
    }
}
