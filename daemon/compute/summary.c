#include "daemon/compute/summary.h"

#include <pixhist/results.h>
#include <stdlib.h>
#include <string.h>

static void set_fields(struct summary *summary, const struct result_fields *fields)
{
    summary->fields = *fields;
    summary->fields.frames_present.data = summary->frames_present;
    summary->fields.flags.data = summary->flags;
}

bool summary_init(struct summary *summary, const struct result_fields *identity)
{
    summary->frames_present = calloc(identity->pixel_count, sizeof(uint32_t));
    summary->flags = calloc(identity->pixel_count, 1);
    set_fields(summary, identity);
    return summary->frames_present && summary->flags;
}

void summary_clear(struct summary *summary)
{
    free(summary->frames_present);
    free(summary->flags);
}

void summary_copy(struct summary *copy, const struct summary *original)
{
    const size_t n_pixels = original->fields.pixel_count;
    memcpy(copy->frames_present, original->frames_present, n_pixels * sizeof(uint32_t));
    memcpy(copy->flags, original->flags, n_pixels);
    set_fields(copy, &original->fields);
}

void summary_set_frame(struct summary *summary, const struct assembled_frame *frame,
                       const uint8_t *mask, const uint8_t *saturated)
{
    const size_t n_pixels = summary->fields.pixel_count;
    const uint8_t *assembled = frame->flags;
    uint8_t *restrict flags = summary->flags;
    uint8_t all_flags = 0;
    for (size_t pixel = 0; pixel < n_pixels; pixel++) {
        const uint8_t unmasked = assembled[pixel] | (saturated[pixel] ? PIXHIST_SATURATED : 0);
        flags[pixel] = mask[pixel] ? PIXHIST_MASKED : unmasked;
        all_flags |= flags[pixel];
    }
    summary->fields.run = frame->run;
    summary->fields.frame = frame->number;
    summary->fields.time_ns = frame->time_ns;
    summary->fields.complete = !(all_flags & PIXHIST_MISSING);
    summary->fields.last = frame->last;
}

void summary_set_sum(struct summary *summary, const struct sum_contents *contents)
{
    summary->fields.first_frame = contents->first_frame;
    summary->fields.frames = contents->n_frames;
}

/* A change of the mask empties the sum, so a pixel is masked in all of its frames or in none. */
void summary_count_presence(struct summary *summary, const struct sum_contents *contents)
{
    const size_t n_pixels = summary->fields.pixel_count;
    const uint32_t n_frames = (uint32_t)summary->fields.frames;
    const uint32_t *frames_missed = contents->frames_missed;
    const uint8_t *flags = summary->flags;
    uint32_t *restrict frames_present = summary->frames_present;
    if (summary->fields.frames == 0) {
        memset(frames_present, 0, n_pixels * sizeof(uint32_t));
        return;
    }
    for (size_t pixel = 0; pixel < n_pixels; pixel++) {
        const uint32_t n_present = n_frames - frames_missed[pixel];
        frames_present[pixel] = flags[pixel] & PIXHIST_MASKED ? 0 : n_present;
    }
}

void summary_set_empty(struct summary *summary, const uint8_t *mask)
{
    const size_t n_pixels = summary->fields.pixel_count;
    summary->fields.first_frame = summary->fields.frame;
    summary->fields.frames = 0;
    for (size_t pixel = 0; pixel < n_pixels; pixel++) {
        const uint8_t unmasked = summary->flags[pixel] & ~(PIXHIST_SATURATED | PIXHIST_MASKED);
        summary->flags[pixel] = mask[pixel] ? PIXHIST_MASKED : unmasked;
    }
}
