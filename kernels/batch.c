#include "kernels/batch.h"

#include <string.h>

#include "support/copy.h"
#include "support/numbers.h"

/* A table is padded by up to 12 bytes and the words by up to 14. */
_Static_assert(sizeof(struct segment) + 12 + 14 <= PIXHIST_HEADER_BYTES,
               "a message must not grow in the slot");

static size_t padded(size_t bytes)
{
    return roundup(bytes, BATCH_ALIGN);
}

static struct segment *segments_while_filling(const struct batch *batch)
{
    return (struct segment *)(batch->data + batch->capacity) - batch->n_segments;
}

static size_t skip_bytes_for(uint32_t n_skippable)
{
    return padded(howmany((size_t)n_skippable, 8));
}

bool batch_fits(const struct batch *batch, const struct pixhist_header *header,
                uint32_t n_skippable)
{
    return header->event_count == 0 ||
           pixhist_message_bytes(header) + skip_bytes_for(n_skippable) <=
               batch->capacity - batch->charged_bytes;
}

bool batch_reserve(struct batch *batch, const struct pixhist_header *header, uint32_t n_skippable,
                   struct batch_place *place)
{
    if (!batch_fits(batch, header, n_skippable)) {
        return false;
    }
    const size_t skip_bytes = skip_bytes_for(n_skippable);
    batch->charged_bytes += pixhist_message_bytes(header) + skip_bytes;
    batch->n_events += header->event_count;
    batch->n_segments++;
    *place = (struct batch_place){
        .segment = segments_while_filling(batch),
        .data = batch->data,
        .offset = (uint32_t)(batch->payload_bytes + skip_bytes),
        .skip_offset = n_skippable ? (uint32_t)batch->payload_bytes : SEGMENT_NO_SKIP,
    };
    memset(batch->data + batch->payload_bytes, 0, skip_bytes);
    batch->payload_bytes +=
        skip_bytes + padded(pixhist_table_bytes(header)) + padded(pixhist_words_bytes(header));
    return true;
}

void batch_skip(const struct batch_place *place, struct pixel_range pixels)
{
    const uint32_t end = pixels.first + pixels.count;
    for (uint32_t pixel = pixels.first; pixel < end; pixel = (pixel | 7) + 1) {
        const uint32_t n_bits = MIN(end - pixel, 8);
        place->data[place->skip_offset + pixel / 8] |= ((1U << n_bits) - 1) << (pixel % 8);
    }
}

/* Turns counts into running totals, and returns the largest count. */
static uint32_t accumulate(uint32_t *counts, uint32_t n_counts)
{
    uint32_t largest = 0;
    uint32_t total = 0;
    for (uint32_t i = 0; i < n_counts; i++) {
        largest = MAX(largest, counts[i]);
        total += counts[i];
        counts[i] = total;
    }
    return largest;
}

/* Stores all but the words and a list's pixels. */
static struct segment *describe(const struct batch_place *place,
                                const struct pixhist_events *events)
{
    const struct pixhist_header *header = &events->header;
    const size_t table_bytes = pixhist_table_bytes(header);
    struct segment segment = {
        .table_offset = place->offset,
        .words_offset = (uint32_t)(place->offset + padded(table_bytes)),
        .skip_offset = place->skip_offset,
        .first_pixel = header->first_pixel,
        .pixel_count = header->pixel_count,
        .event_count = header->event_count,
        .most_per_pixel = header->event_count / header->pixel_count,
        .layout = header->layout,
        .word_bytes = header->word_bytes,
    };
    if (header->layout == PIXHIST_COUNTED) {
        uint32_t *table = memcpy(place->data + segment.table_offset, events->table, table_bytes);
        segment.most_per_pixel = accumulate(table, header->pixel_count);
    } else if (header->layout == PIXHIST_LIST) {
        segment.most_per_pixel = header->event_count;
    }
    *place->segment = segment;
    return place->segment;
}

static size_t list_bytes(const struct segment *segment)
{
    return segment->layout == PIXHIST_LIST ? segment->event_count * sizeof(uint32_t) : 0;
}

static void copy_events(uint8_t *data, const struct segment *segment, const void *list,
                        const void *words)
{
    copy_past_cache(data + segment->table_offset, list, list_bytes(segment));
    copy_past_cache(data + segment->words_offset, words,
                    (size_t)segment->event_count * segment->word_bytes);
}

void batch_store(const struct batch_place *place, const struct pixhist_events *events)
{
    copy_events(place->data, describe(place, events), events->table, events->words);
}

void batch_lend(const struct batch_place *place, const struct pixhist_events *events)
{
    struct segment *segment = describe(place, events);
    segment->is_lent = true;
    memcpy(place->data + segment->words_offset, &events->words, sizeof(events->words));
}

void batch_fetch(struct batch *batch)
{
    struct segment *segments = batch_segments(batch);
    for (uint32_t i = 0; i < batch->n_segments; i++) {
        if (segments[i].is_lent) {
            const uint8_t *words = segment_lent_words(batch->data, &segments[i]);
            copy_events(batch->data, &segments[i], words - list_bytes(&segments[i]), words);
            segments[i].is_lent = false;
        }
    }
}

void batch_cancel(const struct batch_place *place, const struct pixhist_header *header)
{
    *place->segment = (struct segment){.first_pixel = header->first_pixel,
                                       .pixel_count = header->pixel_count,
                                       .event_count = header->event_count,
                                       .is_cancelled = true};
}

bool batch_take_cancelled(struct batch *batch, struct segment *cancelled)
{
    struct segment *segments = batch_segments(batch);
    for (uint32_t i = batch->n_segments; i-- > 0;) {
        if (segments[i].is_cancelled) {
            *cancelled = segments[i];
            segments[i] = segments[--batch->n_segments];
            batch->n_events -= cancelled->event_count;
            return true;
        }
    }
    return false;
}

void batch_seal(struct batch *batch)
{
    memmove(batch_segments(batch), segments_while_filling(batch),
            batch->n_segments * sizeof(struct segment));
}

struct segment *batch_segments(const struct batch *batch)
{
    return (struct segment *)(batch->data + batch->payload_bytes);
}

size_t batch_sealed_bytes(const struct batch *batch)
{
    return batch->payload_bytes + batch->n_segments * sizeof(struct segment);
}
