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

uint32_t summary_set_frame(struct summary *summary, const struct assembled_frame *frame,
                           const uint8_t *mask, const uint8_t *saturated)
{
    const size_t n_pixels = summary->fields.pixel_count;
    const uint8_t *assembled = frame->flags;
    uint8_t *restrict flags = summary->flags;
    uint32_t n_missing = 0;
    for (size_t pixel = 0; pixel < n_pixels; pixel++) {
        const uint8_t unmasked = assembled[pixel] | (saturated[pixel] ? PIXHIST_SATURATED : 0);
        flags[pixel] = mask[pixel] ? PIXHIST_MASKED : unmasked;
        n_missing += flags[pixel] & PIXHIST_MISSING;
    }
    summary->fields.run = frame->run;
    summary->fields.frame = frame->number;
    summary->fields.time_ns = frame->time_ns;
    summary->fields.complete = n_missing == 0;
    summary->fields.last = frame->last;
    return n_missing;
}

void summary_set_sum(struct summary *summary, const struct sum_contents *contents)
{
    summary->fields.first_frame = contents->first_frame;
    summary->fields.frames = contents->n_frames;
    memcpy(summary->frames_present, contents->frames_present,
           contents->n_pixels * sizeof(uint32_t));
}

void summary_set_empty(struct summary *summary, const uint8_t *mask)
{
    const size_t n_pixels = summary->fields.pixel_count;
    summary->fields.first_frame = summary->fields.frame;
    summary->fields.frames = 0;
    memset(summary->frames_present, 0, n_pixels * sizeof(uint32_t));
    for (size_t pixel = 0; pixel < n_pixels; pixel++) {
        const uint8_t unmasked = summary->flags[pixel] & ~(PIXHIST_SATURATED | PIXHIST_MASKED);
        summary->flags[pixel] = mask[pixel] ? PIXHIST_MASKED : unmasked;
    }
}
