#include "daemon/compute/sum_window.h"

#include <pixhist/results.h>
#include <stdlib.h>
#include <string.h>

#include "support/numbers.h"

bool sum_position_reset(struct sum_position *position, struct sum_window window)
{
    const bool closes = window.block && position->growing;
    position->growing = position->on_grid = false;
    return closes;
}

struct sum_step sum_position_advance(struct sum_position *position, struct sum_window window,
                                     uint64_t sum, uint64_t number, bool last)
{
    struct sum_step sum_step = {0};
    const bool bounded = window.block && window.length > 0;
    if (sum != position->sum) {
        sum_step.closes_before = sum_position_reset(position, window);
    }
    if (!position->on_grid) {
        position->in_block = 0;
    } else if (bounded) {
        /* If a front end restarts, its frame numbers fall back. That counts as one step, so the
         * block goes on. */
        const uint64_t step = number > position->number ? number - position->number : 1;
        if (step >= window.length - position->in_block) {
            sum_step.closes_before = position->growing;
            position->growing = false;
        }
        position->in_block = (position->in_block + step % window.length) % window.length;
    }
    sum_step.restarts = !position->growing;
    sum_step.closes_after =
        window.block && (last || (bounded && position->in_block == window.length - 1));
    position->growing = !sum_step.closes_after;
    position->on_grid = !last;
    position->sum = sum;
    position->number = number;
    return sum_step;
}

struct sum_contents *sum_contents_create(struct sum_window window, uint32_t n_pixels)
{
    struct sum_contents *contents = malloc(sizeof(*contents));
    if (!contents) {
        return NULL;
    }
    const uint32_t length = window.block ? 0 : window.length;
    *contents = (struct sum_contents){
        .n_pixels = n_pixels,
        .length = length,
        .frames_missed = calloc(n_pixels, sizeof(uint32_t)),
        .held = calloc(MAX(length, 1), sizeof(struct held_frame)),
        .held_flags = calloc(MAX(length, 1), n_pixels),
    };
    if (!contents->frames_missed || !contents->held || !contents->held_flags) {
        sum_contents_destroy(contents);
        return NULL;
    }
    return contents;
}

void sum_contents_destroy(struct sum_contents *contents)
{
    if (contents) {
        free(contents->frames_missed);
        free(contents->held);
        free(contents->held_flags);
        free(contents);
    }
}

/* `sign` is 1 for an incomplete frame that joins the sum, and -1 for one that leaves. */
static inline void count_missed(struct sum_contents *contents, const uint8_t *flags, int sign)
{
    const size_t n_pixels = contents->n_pixels;
    uint32_t *restrict frames_missed = contents->frames_missed;
    for (size_t pixel = 0; pixel < n_pixels; pixel++) {
        frames_missed[pixel] += (uint32_t)(sign * (flags[pixel] & PIXHIST_MISSING));
    }
    contents->n_incomplete += (uint64_t)sign;
}

void sum_contents_add(struct sum_contents *contents, bool restart, struct held_frame frame,
                      const uint8_t *flags)
{
    if (restart) {
        if (contents->n_incomplete) {
            memset(contents->frames_missed, 0, contents->n_pixels * sizeof(uint32_t));
        }
        contents->n_added = contents->n_frames = contents->n_incomplete = 0;
        contents->first_frame = frame.number;
    }
    const uint32_t length = contents->length;
    const size_t place = length ? contents->n_added % length : 0;
    const bool oldest_leaves = length && contents->n_frames == length;
    uint8_t *held_flags = contents->held_flags + place * contents->n_pixels;
    if (oldest_leaves && !contents->held[place].complete) {
        count_missed(contents, held_flags, -1);
    }
    if (!frame.complete) {
        count_missed(contents, flags, 1);
        memcpy(held_flags, flags, length ? contents->n_pixels : 0);
    }
    contents->held[place] = frame;
    contents->n_added++;
    if (oldest_leaves) {
        contents->first_frame = contents->held[contents->n_added % length].number;
    } else {
        contents->n_frames++;
    }
}
