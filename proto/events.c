#include <pixhist/events.h>

#include <string.h>
#include <sys/param.h>

#include "proto/event_steps.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire is little-endian");

/* The header as it travels. Every field is naturally aligned, so there is no padding. */
struct wire_header {
    char magic[4];
    uint16_t version;
    uint16_t header_bytes;
    uint64_t run;
    uint64_t frame;
    uint64_t time_ns;
    uint32_t first_pixel;
    uint32_t pixel_count;
    uint32_t event_count;
    uint8_t layout;
    uint8_t word_bytes;
    uint16_t flags;
    uint16_t part;
    uint8_t reserved[14];
};
_Static_assert(sizeof(struct wire_header) == PIXHIST_HEADER_BYTES, "the header has padding");

static const char MAGIC[4] = {'P', 'X', 'H', 'E'};

size_t pixhist_table_bytes(const struct pixhist_header *header)
{
    switch (header->layout) {
    case PIXHIST_COUNTED:
        return header->pixel_count * sizeof(uint32_t);
    case PIXHIST_LIST:
        return header->event_count * sizeof(uint32_t);
    default:
        return 0;
    }
}

size_t pixhist_words_bytes(const struct pixhist_header *header)
{
    return (size_t)header->event_count * header->word_bytes;
}

size_t pixhist_message_bytes(const struct pixhist_header *header)
{
    return PIXHIST_HEADER_BYTES + pixhist_table_bytes(header) + pixhist_words_bytes(header);
}

void *pixhist_header_encode(void *message, const struct pixhist_header *header)
{
    struct wire_header wire = {
        .version = PIXHIST_EVENTS_VERSION,
        .header_bytes = PIXHIST_HEADER_BYTES,
        .run = header->run,
        .frame = header->frame,
        .time_ns = header->time_ns,
        .first_pixel = header->first_pixel,
        .pixel_count = header->pixel_count,
        .event_count = header->event_count,
        .layout = header->layout,
        .word_bytes = header->word_bytes,
        .flags = header->flags,
        .part = header->part,
    };
    memcpy(wire.magic, MAGIC, sizeof(MAGIC));
    memcpy(message, &wire, sizeof(wire));
    return (char *)message + sizeof(wire);
}

uint32_t pixhist_table_entry(const struct pixhist_events *events, size_t index)
{
    uint32_t entry;
    memcpy(&entry, (const char *)events->table + index * sizeof(entry), sizeof(entry));
    return entry;
}

static uint64_t sum_table(const struct pixhist_events *events, size_t begin, size_t end)
{
    uint64_t sum = 0;
    for (size_t i = begin; i < end; i++) {
        sum += pixhist_table_entry(events, i);
    }
    return sum;
}

static const char *check_header(const struct wire_header *wire)
{
    if (memcmp(wire->magic, MAGIC, sizeof(MAGIC)) != 0) {
        return "the magic is not PXHE";
    }
    if (wire->version != PIXHIST_EVENTS_VERSION) {
        return "the version is not 1";
    }
    if (wire->header_bytes < PIXHIST_HEADER_BYTES || wire->header_bytes % 16 != 0) {
        return "header_bytes is not 64 or a larger multiple of 16";
    }
    if (wire->layout > PIXHIST_LIST) {
        return "the layout is not 0, 1, 2 or 3";
    }
    if (wire->word_bytes != 2 && wire->word_bytes != 4) {
        return "word_bytes is not 2 or 4";
    }
    if (wire->pixel_count == 0) {
        return "pixel_count is 0";
    }
    if ((wire->layout == PIXHIST_BY_PIXEL || wire->layout == PIXHIST_BY_SHOT) &&
        wire->event_count % wire->pixel_count != 0) {
        return "event_count is not a multiple of pixel_count";
    }
    return NULL;
}

const char *events_decode_header(struct pixhist_events *events, const void *header,
                                 const void *message, size_t bytes)
{
    struct wire_header wire;
    if (bytes < sizeof(wire)) {
        return "it is shorter than the 64-byte header";
    }
    memcpy(&wire, header, sizeof(wire));
    const char *fault = check_header(&wire);
    if (fault) {
        return fault;
    }
    events->header = (struct pixhist_header){
        .run = wire.run,
        .frame = wire.frame,
        .time_ns = wire.time_ns,
        .first_pixel = wire.first_pixel,
        .pixel_count = wire.pixel_count,
        .event_count = wire.event_count,
        .layout = wire.layout,
        .word_bytes = wire.word_bytes,
        .flags = wire.flags,
        .part = wire.part,
    };
    const size_t table_bytes = pixhist_table_bytes(&events->header);
    if (bytes != wire.header_bytes + table_bytes + pixhist_words_bytes(&events->header)) {
        return "its length disagrees with the sizes in its header";
    }
    events->table = (const char *)message + wire.header_bytes;
    events->words = (const char *)events->table + table_bytes;
    return NULL;
}

const char *events_check_counts(const struct pixhist_events *events)
{
    const struct pixhist_header *header = &events->header;
    if (header->layout == PIXHIST_COUNTED &&
        sum_table(events, 0, header->pixel_count) != header->event_count) {
        return "the pixels' counts do not add up to event_count";
    }
    return NULL;
}

const char *pixhist_events_decode(struct pixhist_events *events, const void *message, size_t bytes)
{
    const char *fault = events_decode_header(events, message, message, bytes);
    return fault ? fault : events_check_counts(events);
}

uint32_t pixhist_events_within(const struct pixhist_events *events, uint32_t first_pixel,
                               uint32_t pixel_count)
{
    const struct pixhist_header *header = &events->header;
    const uint64_t begin = MAX(first_pixel, header->first_pixel);
    const uint64_t end = MIN((uint64_t)first_pixel + pixel_count,
                             (uint64_t)header->first_pixel + header->pixel_count);
    if (begin >= end) {
        return 0;
    }
    if (header->layout == PIXHIST_COUNTED) {
        return (uint32_t)sum_table(events, begin - header->first_pixel, end - header->first_pixel);
    }
    if (header->layout != PIXHIST_LIST) {
        return header->event_count / header->pixel_count * (uint32_t)(end - begin);
    }
    uint32_t n_within = 0;
    for (size_t i = 0; i < header->event_count; i++) {
        const uint32_t pixel = pixhist_table_entry(events, i);
        n_within += pixel >= begin && pixel < end;
    }
    return n_within;
}
