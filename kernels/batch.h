/* batch.h - one frame's messages as they lie in a slot of the ring, ready to copy as they are.
 *
 *   filling:  | payloads ->                      <- chunks |
 *   sealed:   | payloads | chunks | free for the back end  |
 *
 * Payloads keep their words as sent. A chunk describes one of them, and with the padding takes
 * less room than the header that it replaces, so a slot holds its own size in messages. */
#pragma once
#include <pixhist/events.h>
#include <stdbool.h>

#include "kernels/pixels.h"

enum {
    BATCH_ALIGN = 16, /* Of every table and every run of words. */
};

#define SEGMENT_NO_SKIP UINT32_MAX

struct segment {
    uint32_t table_offset; /* A list's pixels; for PIXHIST_COUNTED, where each pixel's words end. */
    uint32_t words_offset;
    uint32_t skip_offset; /* A bit for each pixel of the share, set if its events are duplicates. */
    uint32_t first_pixel, pixel_count, event_count;
    uint32_t most_per_pixel; /* No pixel has more events than this. */
    uint32_t first_task;     /* For the back end's own use. */
    uint8_t layout, word_bytes;
    bool is_cancelled;
};

struct batch {
    uint8_t *data; /* Borrowed; aligned to BATCH_ALIGN. */
    size_t capacity;
    size_t charged_bytes; /* The messages at their size on the wire. */
    size_t payload_bytes;
    uint32_t n_segments;
    uint32_t n_events;
    size_t preloaded_bytes; /* From its start: what the back end has been given ahead of the job. */
};

/* Bytes of a batch that is still being filled, which will not change any more. */
struct batch_piece {
    const uint8_t *data; /* The batch's. */
    size_t offset, bytes;
};

/* Room for one message. */
struct batch_place {
    struct segment *segment;
    uint8_t *data;
    uint32_t offset, skip_offset;
};

/* Where one pixel's words are among a chunk's. */
struct word_run {
    uint32_t first, count, stride;
};

/* For every layout but PIXHIST_LIST. `pixel` is detector-wide and within the chunk. */
PORTABLE struct word_run segment_run(const uint8_t *data, const struct segment *segment,
                                     uint32_t pixel)
{
    const uint32_t index = pixel - segment->first_pixel;
    struct word_run run = {index * segment->most_per_pixel, segment->most_per_pixel, 1};
    if (segment->layout == PIXHIST_BY_SHOT) {
        run.first = index;
        run.stride = segment->pixel_count;
    } else if (segment->layout == PIXHIST_COUNTED) {
        const uint32_t *ends = (const uint32_t *)(data + segment->table_offset);
        run.first = index ? ends[index - 1] : 0;
        run.count = ends[index] - run.first;
    }
    return run;
}

PORTABLE uint32_t segment_word(const uint8_t *data, const struct segment *segment, uint32_t index)
{
    const uint8_t *words = data + segment->words_offset;
    return segment->word_bytes == 2 ? ((const uint16_t *)words)[index]
                                    : ((const uint32_t *)words)[index];
}

/* `pixel` counts from the share's first. */
PORTABLE bool segment_skips(const uint8_t *data, const struct segment *segment, uint32_t pixel)
{
    return segment->skip_offset != SEGMENT_NO_SKIP &&
           (data[segment->skip_offset + pixel / 8] >> (pixel % 8) & 1);
}

#ifdef __cplusplus
extern "C" {
#endif

/* A message without events needs no room. */
bool batch_fits(const struct batch *batch, const struct pixhist_header *header,
                uint32_t n_skippable);

/* Takes room for a message with events, and if `n_skippable` is not 0 for a cleared skip bit for
 * each of so many pixels. False if it does not fit. One thread at a time. */
bool batch_reserve(struct batch *batch, const struct pixhist_header *header, uint32_t n_skippable,
                   struct batch_place *place);

/* Marks a pixel's events as duplicates. */
void batch_skip(const struct batch_place *place, uint32_t pixel);

/* Copies the message in. Any number of threads at once, each with a place of its own. */
void batch_store(const struct batch_place *place, const struct pixhist_events *events);

/* In place of batch_store(), for a message whose events will not come. */
void batch_cancel(const struct batch_place *place, const struct pixhist_header *header);

/* Once, after the last store. */
void batch_seal(struct batch *batch);

/* Takes one cancelled message out of a sealed batch. No back end may be given a batch that still
 * has one. False if none is left. */
bool batch_take_cancelled(struct batch *batch, struct segment *cancelled);

/* Of a sealed batch. */
struct segment *batch_segments(const struct batch *batch);
size_t batch_sealed_bytes(const struct batch *batch);

#ifdef __cplusplus
}
#endif
