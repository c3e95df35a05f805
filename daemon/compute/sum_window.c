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
        .frames_present = calloc(n_pixels, sizeof(uint32_t)),
        .numbers = calloc(MAX(length, 1), sizeof(uint64_t)),
        .presence = calloc(MAX(length, 1), n_pixels),
    };
    if (!contents->frames_present || !contents->numbers || !contents->presence) {
        sum_contents_destroy(contents);
        return NULL;
    }
    return contents;
}

void sum_contents_destroy(struct sum_contents *contents)
{
    if (contents) {
        free(contents->frames_present);
        free(contents->numbers);
        free(contents->presence);
        free(contents);
    }
}

void sum_contents_add(struct sum_contents *contents, bool restart, uint64_t number,
                      const uint8_t *flags)
{
    const size_t n_pixels = contents->n_pixels;
    if (restart) {
        contents->n_added = contents->n_frames = 0;
        contents->first_frame = number;
        memset(contents->frames_present, 0, n_pixels * sizeof(uint32_t));
    }
    const size_t place = contents->length ? contents->n_added % contents->length : 0;
    const bool oldest_leaves = contents->length && contents->n_frames == contents->length;
    uint32_t *restrict frames_present = contents->frames_present;
    uint8_t *restrict presence = contents->presence + place * n_pixels;
    for (size_t pixel = 0; pixel < n_pixels; pixel++) {
        const uint8_t present = !(flags[pixel] & (PIXHIST_MISSING | PIXHIST_MASKED));
        frames_present[pixel] += present - (presence[pixel] & oldest_leaves);
        presence[pixel] = present;
    }
    contents->numbers[place] = number;
    contents->n_added++;
    if (oldest_leaves) {
        contents->first_frame = contents->numbers[contents->n_added % contents->length];
    } else {
        contents->n_frames++;
    }
}
