/* Cutting for UDP: the pieces fit, are well formed, cover each pixel with parts in order, and hold
 * the message's events. The first byte chooses their size. */
#include "sender/cutter.h"
#include "tests/fuzz/fuzzing.h"

static uint32_t pixel_of(const struct pixhist_events *events, uint32_t index)
{
    const struct pixhist_header *header = &events->header;
    uint32_t pixel = 0;
    switch (header->layout) {
    case PIXHIST_LIST:
        return pixhist_table_entry(events, index);
    case PIXHIST_BY_SHOT:
        return header->first_pixel + index % header->pixel_count;
    case PIXHIST_BY_PIXEL:
        return header->first_pixel + index / (header->event_count / header->pixel_count);
    default:
        for (; index >= pixhist_table_entry(events, pixel); pixel++) {
            index -= pixhist_table_entry(events, pixel);
        }
        return header->first_pixel + pixel;
    }
}

/* Does not depend on the events' order. */
static uint64_t digest(const struct pixhist_events *events)
{
    uint64_t sum = 0;
    for (uint32_t i = 0; i < events->header.event_count; i++) {
        uint64_t event = (uint64_t)pixel_of(events, i) << 32;
        const size_t word_bytes = events->header.word_bytes;
        memcpy(&event, (const char *)events->words + i * word_bytes, word_bytes);
        event = (event + 1) * UINT64_C(0x9e3779b97f4a7c15);
        sum += event ^ event >> 29;
    }
    return sum;
}

static void check_pieces(struct cutter *cutter, size_t max_bytes)
{
    const struct pixhist_header *whole = &cutter->whole.header;
    uint64_t rest = digest(&cutter->whole), pixel = whole->first_pixel, part = whole->part;
    void *out = malloc(max_bytes);
    REQUIRE(out);
    for (size_t bytes; (bytes = cutter_next(cutter, out));) {
        struct pixhist_events piece;
        REQUIRE(bytes <= max_bytes && !pixhist_events_decode(&piece, out, bytes));
        REQUIRE(piece.header.run == whole->run && piece.header.frame == whole->frame);
        REQUIRE(piece.header.first_pixel == pixel && piece.header.part == part);
        const bool ends_pixels = piece.header.flags == whole->flags;
        REQUIRE(ends_pixels || (piece.header.flags & PIXHIST_MORE));
        pixel += ends_pixels ? piece.header.pixel_count : 0;
        part = ends_pixels ? whole->part : part + 1;
        rest -= digest(&piece);
    }
    REQUIRE(rest == 0 && pixel == (uint64_t)whole->first_pixel + whole->pixel_count);
    free(out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    if (bytes > 0) {
        const size_t max_bytes = CUTTER_MIN_BYTES + data[0];
        void *message = exact_copy(data + 1, bytes - 1);
        struct cutter cutter;
        if (!cutter_start(&cutter, message, bytes - 1, max_bytes)) {
            check_pieces(&cutter, max_bytes);
        }
        free(message);
    }
    return 0;
}
