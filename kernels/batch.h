/* batch.h - one frame's messages as they lie in a slot of the ring, ready to be copied to the GPU.
 *
 *   filling:  | payloads ->                        <- segments |
 *   sealed:   | payloads | segments | free for the back end    |
 *
 * A payload keeps its words as they were sent, and a segment describes one payload. A segment and
 * the padding together take less room than the message header that they replace, so a slot of n
 * bytes holds any messages that had n bytes on the wire. */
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
    uint32_t skip_offset; /* A bit for each pixel of the shard, set if its events are duplicates. */
    uint32_t first_pixel, pixel_count, event_count;
    uint32_t most_per_pixel; /* No pixel has more events than this. */
    uint32_t first_task;     /* For the back end's own use. */
    uint8_t layout, word_bytes;
    bool is_cancelled;
    bool is_lent; /* See batch_lend(). */
};

struct batch {
    uint8_t *data; /* Borrowed; aligned to BATCH_ALIGN. */
    size_t capacity;
    size_t charged_bytes; /* The messages at their size on the wire. */
    size_t payload_bytes;
    uint32_t n_segments;
    uint32_t n_events;
    /* How much of the batch, from its start, the back end was given before the job. */
    size_t preloaded_bytes;
};

/* A finished part of a batch that is still being filled. These bytes will not change any more. */
struct batch_piece {
    const uint8_t *data; /* The start of the batch. */
    size_t offset, bytes;
};

/* Room for one message. */
struct batch_place {
    struct segment *segment;
    uint8_t *data;
    uint32_t offset, skip_offset;
};

/* Where one pixel's words are among a segment's. */
struct word_run {
    uint32_t first, count, stride;
};

/* For every layout but PIXHIST_LIST. `pixel` is detector-wide and within the segment. */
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

/* Where a lent segment's words are. A list's pixels lie just before them. */
PORTABLE const uint8_t *segment_lent_words(const uint8_t *data, const struct segment *segment)
{
    return *(const uint8_t *const *)(data + segment->words_offset);
}

/* `pixel` counts from the shard's first. */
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

/* Takes room for a message that has events. If `n_skippable` is not 0, it also takes room for that
 * many skip bits, one for each pixel, and clears them. Returns false if the message does not fit.
 * One thread at a time. */
bool batch_reserve(struct batch *batch, const struct pixhist_header *header, uint32_t n_skippable,
                   struct batch_place *place);

/* Marks some pixels' events as duplicates. */
void batch_skip(const struct batch_place *place, struct pixel_range pixels);

/* Copies the message in. Any number of threads at once, each with a place of its own. */
void batch_store(const struct batch_place *place, const struct pixhist_events *events);

/* In place of batch_store(), for a message in memory that the back end shares. Its words, and a
 * list's pixels, stay there until the job fetches them, and their room in the batch holds only
 * their address. They must be aligned to 4 bytes, and mapped until the job is done. The job reads
 * them once, so a change meanwhile alters only the message's own events. A table of counts is
 * trusted: it must be a checked copy. */
void batch_lend(const struct batch_place *place, const struct pixhist_events *events);

/* In place of batch_store(), for a message whose events will not come. */
void batch_cancel(const struct batch_place *place, const struct pixhist_header *header);

/* Once, after the last store. */
void batch_seal(struct batch *batch);

/* Takes one cancelled message out of a sealed batch, or returns false if none is left. Take them
 * all out before the batch goes to a back end. */
bool batch_take_cancelled(struct batch *batch, struct segment *cancelled);

/* Copies in all that a sealed batch was lent. */
void batch_fetch(struct batch *batch);

/* Of a sealed batch. */
struct segment *batch_segments(const struct batch *batch);
size_t batch_sealed_bytes(const struct batch *batch);

#ifdef __cplusplus
}
#endif
