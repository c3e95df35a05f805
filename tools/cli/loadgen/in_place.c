#include "tools/cli/loadgen/in_place.h"

#include <string.h>

#include "proto/event_steps.h"
#include "proto/shm.h"
#include "support/copy.h"
#include "support/numbers.h"

size_t in_place_ring_bytes(const struct load *load, const struct block *blocks, size_t n_blocks,
                           uint64_t n_frames)
{
    size_t frame_bytes = 0;
    for (size_t i = 0; i < n_blocks * load->parts; i++) {
        const struct pixhist_header header =
            load_header(load, blocks[i / load->parts], i % load->parts);
        frame_bytes += roundup(pixhist_message_bytes(&header), SHM_ALIGN);
    }
    return frame_bytes * roundup(n_frames, MAX(load->scene.cycle, 1));
}

/* An area is written without gaps from its start, so a header goes before its events do. */
static bool holds_same_events(const struct load *load, const void *room, const void *message,
                              size_t bytes)
{
    struct pixhist_events old, new;
    const uint64_t cycle = load->scene.cycle;
    return cycle && !events_decode_header(&old, room, room, bytes) &&
           !events_decode_header(&new, message, message, bytes) &&
           old.header.first_pixel == new.header.first_pixel &&old.header.part ==
               new.header.part &&old.header.frame % cycle == new.header.frame % cycle;
}

void in_place_write(const struct load *load, void *room, const void *message, size_t bytes,
                    bool spares)
{
    if (spares && holds_same_events(load, room, message, bytes)) {
        memcpy(room, message, PIXHIST_HEADER_BYTES);
    } else {
        copy_past_cache(room, message, bytes);
    }
}
