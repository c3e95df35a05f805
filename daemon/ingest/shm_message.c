#include "daemon/ingest/shm_message.h"

#include <string.h>

#include "support/numbers.h"

const char *shm_notice_fault(const struct shm_view *view, struct shm_notice notice)
{
    if (notice.area >= SHM_N_AREAS || view->areas[notice.area].bytes == 0) {
        return "its notice names no area of the shared memory";
    }
    if (notice.position % SHM_ALIGN != 0) {
        return "its position is not a multiple of 64";
    }
    if (notice.bytes > view->areas[SHM_COPY_AREA].bytes) {
        return "it is larger than frames.slot_mib";
    }
    const uint64_t area_bytes = view->areas[notice.area].bytes;
    return notice.bytes > area_bytes - notice.position % area_bytes
               ? "it goes past the end of its area"
               : NULL;
}

/* The fence keeps the compiler from reading the original again in place of the copy. */
static void *copy_once(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
    __asm__ volatile("" : : "r"(to) : "memory");
    return to;
}

const char *shm_message_decode(struct pixhist_events *events, const struct shm_view *view,
                               struct shm_notice notice, void *counts)
{
    const struct shm_extent area = view->areas[notice.area];
    const uint8_t *message = view->memory + area.offset + notice.position % area.bytes;
    uint8_t header[PIXHIST_HEADER_BYTES];
    copy_once(header, message, MIN(sizeof(header), notice.bytes));
    const char *fault = events_decode_header(events, header, message, notice.bytes);
    if (fault) {
        return fault;
    }
    if (events->header.layout == PIXHIST_COUNTED) {
        events->table = copy_once(counts, events->table, pixhist_table_bytes(&events->header));
    }
    return events_check_counts(events);
}
