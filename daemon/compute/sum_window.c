#include "daemon/compute/sum_window.h"

#include <pixhist/results.h>
#include <stdlib.h>
#include <string.h>

#include "support/numbers.h"

bool boundary_reset(struct boundary *boundary, struct window window)
{
    const bool closes = window.block && boundary->growing;
    boundary->growing = boundary->on_grid = false;
    return closes;
}

struct crossing boundary_cross(struct boundary *boundary, struct window window, uint64_t run,
                               uint64_t number, bool last)
{
    struct crossing crossing = {0};
    const bool bounded = window.block && window.length > 0;
    if (run != boundary->run) {
        crossing.closes_before = boundary_reset(boundary, window);
    }
    if (!boundary->on_grid) {
        boundary->position = 0;
    } else if (bounded) {
        /* After a front end's restart the numbers fall back, and the block just goes on. */
        const uint64_t step = number > boundary->number ? number - boundary->number : 1;
        if (step >= window.length - boundary->position) {
            crossing.closes_before = boundary->growing;
            boundary->growing = false;
        }
        boundary->position = (boundary->position + step % window.length) % window.length;
    }
    crossing.restarts = !boundary->growing;
    crossing.closes_after =
        window.block && (last || (bounded && boundary->position == window.length - 1));
    boundary->growing = !crossing.closes_after;
    boundary->on_grid = !last;
    boundary->run = run;
    boundary->number = number;
    return crossing;
}

struct census *census_create(struct window window, uint32_t n_pixels)
{
    struct census *census = malloc(sizeof(*census));
    if (!census) {
        return NULL;
    }
    const uint32_t length = window.block ? 0 : window.length;
    *census = (struct census){
        .n_pixels = n_pixels,
        .length = length,
        .frames_present = calloc(n_pixels, sizeof(uint32_t)),
        .numbers = calloc(MAX(length, 1), sizeof(uint64_t)),
        .presence = calloc(MAX(length, 1), n_pixels),
    };
    if (!census->frames_present || !census->numbers || !census->presence) {
        census_destroy(census);
        return NULL;
    }
    return census;
}

void census_destroy(struct census *census)
{
    if (census) {
        free(census->frames_present);
        free(census->numbers);
        free(census->presence);
        free(census);
    }
}

void census_add(struct census *census, bool restart, uint64_t number, const uint8_t *flags)
{
    const size_t n_pixels = census->n_pixels;
    if (restart) {
        census->n_added = census->n_frames = 0;
        census->first_frame = number;
        memset(census->frames_present, 0, n_pixels * sizeof(uint32_t));
    }
    const size_t place = census->length ? census->n_added % census->length : 0;
    const bool oldest_leaves = census->length && census->n_frames == census->length;
    uint32_t *restrict frames_present = census->frames_present;
    uint8_t *restrict presence = census->presence + place * n_pixels;
    for (size_t pixel = 0; pixel < n_pixels; pixel++) {
        const uint8_t present = !(flags[pixel] & (PIXHIST_MISSING | PIXHIST_MASKED));
        frames_present[pixel] += present - (presence[pixel] & oldest_leaves);
        presence[pixel] = present;
    }
    census->numbers[place] = number;
    census->n_added++;
    if (oldest_leaves) {
        census->first_frame = census->numbers[census->n_added % census->length];
    } else {
        census->n_frames++;
    }
}
