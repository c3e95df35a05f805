#include "daemon/compute/summary.h"

#include <pixhist/results.h>
#include <stdlib.h>
#include <string.h>

bool summary_init(struct summary *summary, uint32_t n_pixels)
{
    *summary = (struct summary){
        .frames_present = calloc(n_pixels, sizeof(uint32_t)),
        .flags = calloc(n_pixels, 1),
    };
    return summary->frames_present && summary->flags;
}

void summary_clear(struct summary *summary)
{
    free(summary->frames_present);
    free(summary->flags);
}

void summary_copy(struct summary *copy, const struct summary *original, uint32_t n_pixels)
{
    const struct summary own = *copy;
    *copy = *original;
    copy->frames_present =
        memcpy(own.frames_present, original->frames_present, n_pixels * sizeof(uint32_t));
    copy->flags = memcpy(own.flags, original->flags, n_pixels);
}

uint32_t summary_set_frame(struct summary *summary, const struct frame *frame, const uint8_t *mask,
                           const uint8_t *saturated, uint32_t n_pixels)
{
    const uint8_t *assembled = frame->flags;
    uint8_t *restrict flags = summary->flags;
    uint32_t n_missing = 0;
    for (size_t pixel = 0; pixel < n_pixels; pixel++) {
        const uint8_t unmasked = assembled[pixel] | (saturated[pixel] ? PIXHIST_SATURATED : 0);
        flags[pixel] = mask[pixel] ? PIXHIST_MASKED : unmasked;
        n_missing += flags[pixel] & PIXHIST_MISSING;
    }
    summary->run = frame->run;
    summary->frame = frame->number;
    summary->time_ns = frame->time_ns;
    summary->complete = n_missing == 0;
    summary->last = frame->last;
    return n_missing;
}

void summary_set_sum(struct summary *summary, const struct sum_contents *contents)
{
    summary->first_frame = contents->first_frame;
    summary->n_frames = contents->n_frames;
    memcpy(summary->frames_present, contents->frames_present,
           contents->n_pixels * sizeof(uint32_t));
}

void summary_set_empty(struct summary *summary, uint32_t n_pixels)
{
    summary->first_frame = summary->frame;
    summary->n_frames = 0;
    memset(summary->frames_present, 0, n_pixels * sizeof(uint32_t));
    for (size_t pixel = 0; pixel < n_pixels; pixel++) {
        summary->flags[pixel] &= ~PIXHIST_SATURATED;
    }
}
