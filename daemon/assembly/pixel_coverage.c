#include "daemon/assembly/pixel_coverage.h"

#include <pixhist/results.h>
#include <stdlib.h>
#include <string.h>

#include "support/numbers.h"

/* A frame's mark for a pixel; 0 until a message covers it. */
enum {
    MARK_NEXT_PART = 0x1ffff, /* The part expected next, up to 65,536. */
    MARK_FINAL = 1 << 17,     /* The newest part said that no other follows. */
    MARK_GAP = 1 << 18,       /* Something before it is missing. */
};

/* The clock cut: a pixel's previous message. */
struct last_chunk {
    uint64_t epoch; /* 0 before the first. */
    uint64_t number;
    uint16_t part;
    bool more;
};

struct coverage {
    struct pixel_range shard;
    uint8_t *mask;
    uint8_t *n_absent;         /* Frames in a row without a message, up to COVERAGE_DEAD_AFTER. */
    uint64_t *promised;        /* One more than the frame of its last message that had to wait. */
    struct last_chunk *chunks; /* NULL with the cut by number. */

    /* The pixels below the cursor are known not to hold up this frame. */
    const struct frame *scanned;
    uint32_t cursor;
};

struct coverage *coverage_create(struct pixel_range shard, bool by_clock)
{
    struct coverage *coverage = malloc(sizeof(*coverage));
    if (!coverage) {
        return NULL;
    }
    *coverage = (struct coverage){
        .shard = shard,
        .mask = calloc(shard.count, 1),
        .n_absent = calloc(shard.count, 1),
        .promised = calloc(shard.count, sizeof(uint64_t)),
        .chunks = by_clock ? calloc(shard.count, sizeof(struct last_chunk)) : NULL,
    };
    if (!coverage->mask || !coverage->n_absent || !coverage->promised ||
        (by_clock && !coverage->chunks)) {
        coverage_destroy(coverage);
        return NULL;
    }
    return coverage;
}

void coverage_destroy(struct coverage *coverage)
{
    if (coverage) {
        free(coverage->mask);
        free(coverage->n_absent);
        free(coverage->promised);
        free(coverage->chunks);
        free(coverage);
    }
}

static struct pixel_range pixels_of(const struct coverage *coverage,
                                    const struct pixhist_header *header)
{
    return pixel_overlap(coverage->shard, header->first_pixel, header->pixel_count);
}

void coverage_set_mask(struct coverage *coverage, const uint8_t *mask)
{
    if (mask) {
        memcpy(coverage->mask, mask, coverage->shard.count);
    } else {
        memset(coverage->mask, 0, coverage->shard.count);
    }
    coverage->cursor = 0;
}

void coverage_hear(struct coverage *coverage, const struct pixhist_header *header)
{
    const struct pixel_range pixels = pixels_of(coverage, header);
    if (memchr(coverage->n_absent + pixels.first, COVERAGE_DEAD_AFTER, pixels.count)) {
        coverage->cursor = MIN(coverage->cursor, pixels.first);
    }
    memset(coverage->n_absent + pixels.first, 0, pixels.count);
}

void coverage_promise(struct coverage *coverage, const struct pixhist_header *header)
{
    const struct pixel_range pixels = pixels_of(coverage, header);
    for (uint32_t pixel = pixels.first; pixel < pixels.first + pixels.count; pixel++) {
        coverage->promised[pixel] = header->frame + 1;
    }
    if (coverage->scanned && coverage->scanned->number == header->frame) {
        coverage->cursor = MIN(coverage->cursor, pixels.first);
    }
}

void coverage_expect_all(struct coverage *coverage)
{
    for (uint32_t pixel = 0; pixel < coverage->shard.count; pixel++) {
        coverage->n_absent[pixel] = MIN(coverage->n_absent[pixel], COVERAGE_DEAD_AFTER - 1);
    }
    coverage->cursor = 0;
}

static bool repeats_chunk(const struct last_chunk *last, uint64_t epoch,
                          const struct pixhist_header *header)
{
    return last->epoch == epoch && last->number == header->frame && last->part == header->part;
}

static bool follows_chunk(const struct last_chunk *last, uint64_t epoch,
                          const struct pixhist_header *header)
{
    if (last->epoch != epoch) {
        return header->part == 0;
    }
    return last->more ? header->frame == last->number && header->part == last->part + 1
                      : header->frame == last->number + 1 && header->part == 0;
}

static bool is_duplicate(const struct coverage *coverage, uint64_t epoch, const struct frame *frame,
                         uint32_t pixel, const struct pixhist_header *header)
{
    if (coverage->chunks) {
        return repeats_chunk(&coverage->chunks[pixel], epoch, header);
    }
    return frame && header->part < (frame->marks[pixel] & MARK_NEXT_PART);
}

uint32_t coverage_n_duplicates(const struct coverage *coverage, uint64_t epoch,
                               const struct frame *frame, const struct pixhist_header *header)
{
    const struct pixel_range pixels = pixels_of(coverage, header);
    uint32_t n_duplicates = 0;
    for (uint32_t pixel = pixels.first; pixel < pixels.first + pixels.count; pixel++) {
        n_duplicates += is_duplicate(coverage, epoch, frame, pixel, header);
    }
    return n_duplicates;
}

void coverage_mark(struct coverage *coverage, struct frame *frame,
                   const struct pixhist_header *header, bool lost, const struct batch_place *place)
{
    const struct pixel_range pixels = pixels_of(coverage, header);
    const bool more = header->flags & PIXHIST_MORE;
    const bool is_new = frame->n_covered == 0; /* It may lie where a dropped one did. */
    const uint32_t mark = (header->part + 1U) | (more ? 0 : MARK_FINAL) | (lost ? MARK_GAP : 0);
    for (uint32_t pixel = pixels.first; pixel < pixels.first + pixels.count; pixel++) {
        if (is_duplicate(coverage, frame->epoch, frame, pixel, header)) {
            if (place) {
                batch_skip(place, pixel);
            }
            continue;
        }
        bool follows = header->part == (frame->marks[pixel] & MARK_NEXT_PART);
        if (coverage->chunks) {
            struct last_chunk *last = &coverage->chunks[pixel];
            follows = follows_chunk(last, frame->epoch, header);
            *last = (struct last_chunk){frame->epoch, header->frame, header->part, more};
        }
        frame->n_covered += !frame->marks[pixel];
        frame->marks[pixel] = mark | (frame->marks[pixel] & MARK_GAP) | (follows ? 0 : MARK_GAP);
    }
    if (frame == coverage->scanned && (more || is_new)) {
        coverage->cursor = is_new ? 0 : MIN(coverage->cursor, pixels.first);
    }
}

static bool holds_up(const struct coverage *coverage, const struct frame *frame, uint32_t pixel)
{
    const uint32_t mark = frame->marks[pixel];
    return !(mark & MARK_FINAL) && !coverage->mask[pixel] &&
           (mark || coverage->n_absent[pixel] < COVERAGE_DEAD_AFTER ||
            coverage->promised[pixel] == frame->number + 1);
}

bool coverage_is_ready(struct coverage *coverage, const struct frame *frame)
{
    uint32_t pixel = frame == coverage->scanned ? coverage->cursor : 0;
    while (pixel < coverage->shard.count && !holds_up(coverage, frame, pixel)) {
        pixel++;
    }
    coverage->scanned = frame;
    coverage->cursor = pixel;
    return pixel == coverage->shard.count;
}

void coverage_finish(struct coverage *coverage, struct frame *frame)
{
    const uint32_t *restrict marks = frame->marks;
    uint8_t *restrict flags = frame->flags;
    uint8_t *restrict n_absent = coverage->n_absent;
    const size_t n_pixels = coverage->shard.count;
    coverage->scanned = NULL;
    if (coverage->chunks) {
        for (size_t pixel = 0; pixel < n_pixels; pixel++) {
            flags[pixel] = marks[pixel] & MARK_GAP ? PIXHIST_MISSING
                           : marks[pixel]          ? 0
                                                   : PIXHIST_NO_CHUNK;
        }
        return;
    }
    for (size_t pixel = 0; pixel < n_pixels; pixel++) {
        const bool whole = (marks[pixel] & (MARK_FINAL | MARK_GAP)) == MARK_FINAL;
        flags[pixel] = whole ? 0 : PIXHIST_MISSING;
        n_absent[pixel] = marks[pixel] ? 0 : MIN(n_absent[pixel] + 1, COVERAGE_DEAD_AFTER);
    }
}
