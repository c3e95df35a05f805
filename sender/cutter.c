#include "sender/cutter.h"

#include <string.h>

#include "support/numbers.h"

enum {
    ENTRY_BYTES = sizeof(uint32_t),
};

/* A list counts as one pixel here, since it is never cut between pixels. */
static uint32_t n_pixels(const struct cutter *cutter)
{
    return cutter->whole.header.layout == PIXHIST_LIST ? 1 : cutter->whole.header.pixel_count;
}

static uint32_t events_of(const struct cutter *cutter, uint32_t pixel)
{
    return cutter->whole.header.layout == PIXHIST_COUNTED
               ? pixhist_table_entry(&cutter->whole, pixel)
               : cutter->whole.header.event_count / n_pixels(cutter);
}

static uint32_t events_in_a_part(const struct cutter *cutter)
{
    const struct pixhist_header *header = &cutter->whole.header;
    return (uint32_t)((cutter->room - (header->layout == PIXHIST_COUNTED ? ENTRY_BYTES : 0)) /
                      (header->word_bytes + (header->layout == PIXHIST_LIST ? ENTRY_BYTES : 0)));
}

const char *cutter_start(struct cutter *cutter, const void *message, size_t bytes, size_t max_bytes)
{
    *cutter = (struct cutter){.room = max_bytes - PIXHIST_HEADER_BYTES};
    if (pixhist_events_decode(&cutter->whole, message, bytes)) {
        return "it is malformed";
    }
    const struct pixhist_header *header = &cutter->whole.header;
    if (header->pixel_count - 1 > UINT32_MAX - header->first_pixel) {
        return "its pixel numbers pass 32 bits";
    }
    uint64_t most = events_of(cutter, 0);
    for (uint32_t i = 1; header->layout == PIXHIST_COUNTED && i < header->pixel_count; i++) {
        most = MAX(most, events_of(cutter, i));
    }
    const uint64_t n_parts = howmany(most, events_in_a_part(cutter));
    if (n_parts > 1 && (header->flags & PIXHIST_MORE)) {
        return "a list or a single pixel can't be cut into parts if it has MORE; send smaller "
               "parts";
    }
    return header->part + n_parts > UINT16_MAX + 1 ? "it would take more than 65,536 parts" : NULL;
}

/* Sets the piece's pixel_count and event_count to as many whole pixels as fit. */
static void take_pixels(const struct cutter *cutter, struct pixhist_header *piece)
{
    const uint32_t n_left = piece->pixel_count - cutter->pixel;
    if (piece->layout != PIXHIST_COUNTED) {
        const uint32_t each = events_of(cutter, 0);
        piece->pixel_count = each ? MIN(n_left, events_in_a_part(cutter) / each) : n_left;
        piece->event_count = piece->pixel_count * each;
        return;
    }
    piece->pixel_count = piece->event_count = 0;
    for (size_t bytes = 0; piece->pixel_count < n_left; piece->pixel_count++) {
        const uint32_t count = events_of(cutter, cutter->pixel + piece->pixel_count);
        bytes += ENTRY_BYTES + (size_t)count * piece->word_bytes;
        if (bytes > cutter->room) {
            return;
        }
        piece->event_count += count;
    }
}

static void write_payload(const struct cutter *cutter, const struct pixhist_header *piece, char *to)
{
    const struct pixhist_events *whole = &cutter->whole;
    const size_t table_bytes = pixhist_table_bytes(piece), word_bytes = piece->word_bytes;
    const size_t entry = piece->layout == PIXHIST_LIST ? cutter->event : cutter->pixel;
    if (piece->layout == PIXHIST_COUNTED && piece->pixel_count == 1) {
        memcpy(to, &piece->event_count, ENTRY_BYTES);
    } else if (table_bytes) {
        memcpy(to, (const char *)whole->table + entry * ENTRY_BYTES, table_bytes);
    }
    to += table_bytes;
    if (piece->layout != PIXHIST_BY_SHOT) {
        memcpy(to, (const char *)whole->words + cutter->event * word_bytes,
               pixhist_words_bytes(piece));
        return;
    }
    const size_t row_bytes = piece->pixel_count * word_bytes;
    for (size_t shot = 0; shot < piece->event_count / piece->pixel_count; shot++) {
        const size_t word = (cutter->n_done + shot) * whole->header.pixel_count + cutter->pixel;
        memcpy(to + shot * row_bytes, (const char *)whole->words + word * word_bytes, row_bytes);
    }
}

size_t cutter_next(struct cutter *cutter, void *out)
{
    if (cutter->pixel == n_pixels(cutter)) {
        return 0;
    }
    struct pixhist_header piece = cutter->whole.header;
    const uint32_t n_left = events_of(cutter, cutter->pixel) - cutter->n_done;
    const bool has_more = n_left > events_in_a_part(cutter);
    const bool is_list = piece.layout == PIXHIST_LIST;
    piece.first_pixel += cutter->pixel;
    if (is_list || has_more || cutter->n_parts) {
        piece.pixel_count = is_list ? piece.pixel_count : 1;
        piece.event_count = has_more ? events_in_a_part(cutter) : n_left;
        piece.part += cutter->n_parts;
        piece.flags = has_more ? (piece.flags | PIXHIST_MORE) & ~PIXHIST_LAST : piece.flags;
    } else {
        take_pixels(cutter, &piece);
    }
    write_payload(cutter, &piece, pixhist_header_encode(out, &piece));
    cutter->event += piece.event_count;
    cutter->n_done = has_more ? cutter->n_done + piece.event_count : 0;
    cutter->n_parts = has_more ? cutter->n_parts + 1 : 0;
    cutter->pixel += has_more ? 0 : is_list ? 1 : piece.pixel_count;
    return pixhist_message_bytes(&piece);
}
