#include "daemon/assembly/ring.h"

#include <assert.h>
#include <stdlib.h>

struct ring {
    uint32_t n_slots, n_frames, n_pixels;
    size_t slot_bytes;
    struct frame *frames;
    uint32_t *marks;
    uint8_t *flags;

    /* Stacks, so that a lightly loaded daemon keeps to a few warm slots. */
    struct frame **free_frames;
    uint8_t **free_slots;
    uint32_t n_free_frames, n_free_slots;

    struct frame **queue; /* Of n_slots; the counts below index it, modulo that. */
    uint64_t n_finished, n_taken, n_released;

    const struct frame *preloaded; /* Of the last piece, unless a frame was taken since. */
    size_t preloaded_bytes;
};

struct ring *ring_create(uint8_t *memory, uint32_t n_slots, size_t slot_bytes, uint32_t n_slotless,
                         uint32_t n_pixels)
{
    struct ring *ring = malloc(sizeof(*ring));
    if (!ring) {
        return NULL;
    }
    const size_t n_frames = n_slots + n_slotless;
    *ring = (struct ring){
        .n_slots = n_slots,
        .n_frames = (uint32_t)n_frames,
        .n_pixels = n_pixels,
        .slot_bytes = slot_bytes,
        .frames = calloc(n_frames, sizeof(struct frame)),
        .marks = calloc(n_frames * n_pixels, sizeof(uint32_t)),
        .flags = calloc(n_frames, n_pixels),
        .free_frames = calloc(n_frames, sizeof(struct frame *)),
        .free_slots = calloc(n_slots, sizeof(uint8_t *)),
        .queue = calloc(n_slots, sizeof(struct frame *)),
    };
    if (!ring->frames || !ring->marks || !ring->flags || !ring->free_frames || !ring->free_slots ||
        !ring->queue) {
        ring_destroy(ring);
        return NULL;
    }
    for (size_t i = 0; i < n_frames; i++) {
        ring->free_frames[ring->n_free_frames++] = &ring->frames[i];
    }
    for (size_t i = 0; i < n_slots; i++) {
        ring->free_slots[ring->n_free_slots++] = memory + i * slot_bytes;
    }
    return ring;
}

void ring_destroy(struct ring *ring)
{
    if (!ring) {
        return;
    }
    free(ring->frames);
    free(ring->marks);
    free(ring->flags);
    free(ring->free_frames);
    free(ring->free_slots);
    free(ring->queue);
    free(ring);
}

uint32_t ring_n_free_slots(const struct ring *ring)
{
    return ring->n_free_slots;
}

uint32_t ring_n_used_slots(const struct ring *ring)
{
    return ring->n_slots - ring->n_free_slots;
}

uint32_t ring_n_finished(const struct ring *ring)
{
    return (uint32_t)(ring->n_finished - ring->n_released);
}

bool ring_is_empty(const struct ring *ring)
{
    return ring->n_free_frames == ring->n_frames;
}

const struct frame *ring_oldest_finished(const struct ring *ring)
{
    return ring_n_finished(ring) ? ring->queue[ring->n_released % ring->n_slots] : NULL;
}

struct frame *ring_claim(struct ring *ring)
{
    assert(ring->n_free_frames > 0);
    struct frame *frame = ring->free_frames[--ring->n_free_frames];
    const size_t first_pixel = (size_t)(frame - ring->frames) * ring->n_pixels;
    *frame = (struct frame){.marks = ring->marks + first_pixel, .flags = ring->flags + first_pixel};
    if (ring->n_free_slots) {
        frame->batch.data = ring->free_slots[--ring->n_free_slots];
        frame->batch.capacity = ring->slot_bytes;
    }
    return frame;
}

static void put_back(struct ring *ring, struct frame *frame)
{
    if (frame->batch.data) {
        ring->free_slots[ring->n_free_slots++] = frame->batch.data;
    }
    if (ring->preloaded == frame) {
        ring->preloaded = NULL;
    }
    ring->free_frames[ring->n_free_frames++] = frame;
}

void ring_finish(struct ring *ring, struct frame *frame)
{
    if (frame->batch.data) {
        ring->queue[ring->n_finished++ % ring->n_slots] = frame;
    } else {
        put_back(ring, frame);
    }
}

void ring_commit(struct frame *frame, const struct batch_place *place)
{
    frame->n_writers--;
    frame->n_next_writers -= place->offset < frame->next_bytes;
    if (frame->n_next_writers == 0) {
        frame->stored_bytes = frame->n_writers ? frame->next_bytes : frame->batch.payload_bytes;
        frame->next_bytes = frame->batch.payload_bytes;
        frame->n_next_writers = frame->n_writers;
    }
}

static size_t preloaded_bytes(const struct ring *ring, const struct frame *frame)
{
    return ring->preloaded == frame ? ring->preloaded_bytes : 0;
}

struct batch_piece ring_next_piece(const struct ring *ring, const struct frame *frame)
{
    const size_t offset = preloaded_bytes(ring, frame);
    const size_t bytes = frame->loans ? 0 : frame->stored_bytes - offset;
    return (struct batch_piece){frame->batch.data, offset, bytes};
}

struct batch_piece ring_take_piece(struct ring *ring, const struct frame *frame)
{
    const struct batch_piece piece = ring_next_piece(ring, frame);
    ring->preloaded = frame;
    ring->preloaded_bytes = frame->stored_bytes;
    return piece;
}

bool ring_can_take(const struct ring *ring)
{
    return ring->n_taken < ring->n_finished &&
           ring->queue[ring->n_taken % ring->n_slots]->n_writers == 0;
}

struct frame *ring_take(struct ring *ring)
{
    if (!ring_can_take(ring)) {
        return NULL;
    }
    struct frame *frame = ring->queue[ring->n_taken++ % ring->n_slots];
    batch_seal(&frame->batch);
    frame->batch.preloaded_bytes = preloaded_bytes(ring, frame);
    ring->preloaded = NULL;
    return frame;
}

void ring_release(struct ring *ring)
{
    assert(ring->n_released < ring->n_taken);
    put_back(ring, ring->queue[ring->n_released++ % ring->n_slots]);
}
