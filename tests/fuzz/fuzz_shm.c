/* A notice, then the memory that it speaks of: a third is the ring, and the rest the copy area.
 * What is accepted must agree with the plain decoder, and stay sound when the memory is then
 * rewritten. */
#include "daemon/ingest/shm_message.h"
#include "kernels/batch.h"
#include "support/numbers.h"
#include "tests/fuzz/fuzzing.h"

static void lend_and_fetch(const struct pixhist_events *events, size_t bytes)
{
    const size_t capacity = roundup(bytes, BATCH_ALIGN);
    struct batch batch = {.data = aligned_alloc(BATCH_ALIGN, capacity), .capacity = capacity};
    struct batch_place place;
    REQUIRE(batch.data && batch_reserve(&batch, &events->header, 0, &place));
    batch_lend(&place, events);
    batch_seal(&batch);
    batch_fetch(&batch);
    const struct segment *segment = batch_segments(&batch);
    if (segment->layout == PIXHIST_COUNTED) {
        for (uint32_t i = 0; i < segment->pixel_count; i++) {
            const struct word_run run = segment_run(batch.data, segment, segment->first_pixel + i);
            REQUIRE((uint64_t)run.first + run.count <= segment->event_count);
        }
    }
    free(batch.data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    struct shm_notice notice;
    if (bytes < sizeof(notice) + SHM_ALIGN) {
        return 0;
    }
    memcpy(&notice, data, sizeof(notice));
    const size_t n_lines = (bytes - sizeof(notice)) / SHM_ALIGN;
    const size_t all_bytes = n_lines * SHM_ALIGN, ring_bytes = n_lines / 3 * SHM_ALIGN;
    uint8_t *memory = exact_copy(data + sizeof(notice), all_bytes);
    const struct shm_view view = {memory, {{0, ring_bytes}, {ring_bytes, all_bytes - ring_bytes}}};
    void *counts = exact_copy(memory, view.areas[SHM_COPY_AREA].bytes);
    if (!shm_notice_fault(&view, notice)) {
        const struct shm_extent area = view.areas[notice.area];
        REQUIRE(notice.position % area.bytes + notice.bytes <= area.bytes);
        struct pixhist_events events, plain;
        const char *fault = shm_message_decode(&events, &view, notice, counts);
        const uint8_t *message = memory + area.offset + notice.position % area.bytes;
        REQUIRE(fault == pixhist_events_decode(&plain, message, notice.bytes));
        if (!fault && events.header.event_count) {
            REQUIRE(events.words == plain.words && (uintptr_t)events.words % 4 == 0);
            memset(memory, 0xff, all_bytes);
            lend_and_fetch(&events, notice.bytes);
        }
    }
    free(counts);
    free(memory);
    return 0;
}
