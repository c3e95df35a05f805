#include "tools/cli/loadgen/scatter.h"

#include <math.h>

#include "support/random.h"

enum {
    QUANTILES = 4096, /* Of the decay. Looking one up is faster than a logarithm. */
};

static const double DECAY_SHARE = 0.8;
static const double ONSET = 0.1, LIFETIME = 0.1; /* As parts of all bins. */

void scatter_fill(const struct scene_frame *frame, const struct pixhist_header *header,
                  void *payload)
{
    const uint32_t n_bins = (uint32_t)frame->scene->bins;
    struct random random = {random_mix(frame->seed, header->first_pixel)};
    uint32_t decay[QUANTILES];
    for (uint32_t i = 0; i < QUANTILES; i++) {
        const double time = ONSET - LIFETIME * log1p(-(i + random_unit(&random)) / QUANTILES);
        decay[i] = (uint32_t)(time * n_bins) % n_bins;
    }
    uint32_t *pixels = payload;
    void *words = pixels + header->event_count;
    for (uint32_t i = 0; i < header->event_count; i++) {
        pixels[i] = header->first_pixel + random_below(&random, header->pixel_count);
        const uint32_t drawn = random_below(&random, (uint32_t)(QUANTILES / DECAY_SHARE));
        const uint32_t bin = drawn < QUANTILES ? decay[drawn] : random_below(&random, n_bins);
        if (header->word_bytes == sizeof(uint16_t)) {
            ((uint16_t *)words)[i] = (uint16_t)bin;
        } else {
            ((uint32_t *)words)[i] = bin;
        }
    }
}
