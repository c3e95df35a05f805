/* schedule.h - what the host works out about a batch before the GPU sees it. The cost grows with
 * the number of messages, and with that of pixels only if they have many events each. */
#pragma once
#include "kernels/backend.h"

enum {
    TASK_EVENTS = 512, /* The events of one segment that a warp takes in hist_global. */
    /* With fewer events than this for each pixel, it does not pay to give every pixel a block. */
    INDEXED_EVENTS = 32,
};

struct schedule {
    size_t upload_bytes;
    uint32_t segments_offset, n_segments;
    uint32_t n_tasks, n_events;
    bool has_loans; /* Some segment is lent. */

    /* If not 0, where the index lies in the batch: u32 start[n_pixels + 1], and then the numbers of
     * the segments that cover each pixel, those of pixel p from start[p] on. */
    uint32_t index_offset;
};

#ifdef __cplusplus
extern "C" {
#endif

/* Numbers the tasks of a sealed batch. With `want_index`, also appends the index, provided that the
 * batch has no list, enough events, fewer than 65,536 in each pixel, and room. `work` has n_pixels
 * + 1 elements. */
struct schedule schedule_batch(const struct batch *batch, struct pixel_range shard, bool want_index,
                               uint32_t *work);

#ifdef __cplusplus
}
#endif
