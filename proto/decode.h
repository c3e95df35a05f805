/* decode.h - a checked `peaks` message. It points into the message, which must outlive it. */
#pragma once
#include <pixhist.h>

#include "support/error.h"

enum {
    PEAKS_FRAME_MAX_PIXELS = 1 << 20,
    PEAKS_FRAME_MAX_PEAKS = 8,
    PEAKS_FRAME_MAX_BINS = 1 << 16,
};

struct peaks_frame {
    uint64_t instance, sequence;
    uint64_t run, frame, first_frame, frames;
    uint64_t time_ns, received_ns, latency_ns;
    bool complete, last;
    uint32_t rows, columns, bins;
    uint32_t first_pixel, pixel_count; /* At least one pixel, all within rows x columns. */
    uint32_t max_peaks;                /* K. */

    /* [pixel_count], of the types that the protocol gives. No count is above max_peaks. */
    struct pixhist_array count, flags, valid, invalid, frames_present;
    /* f32 [pixel_count, max_peaks]. Without a calibration, value.data is NULL. */
    struct pixhist_array position, counts, width, background, significance, value;
    struct pixhist_value unit; /* Text, or absent. */
};

/* Takes a whole message, topic first. Returns 0; -ENOMSG for another topic; or -EBADMSG. */
int peaks_frame_decode(struct peaks_frame *frame, const void *message, size_t bytes,
                       struct error *error);
