#include "tests/backend/reference.h"

#include <stdlib.h>
#include <string.h>

#include "tests/testing.h"

static size_t n_cells(const struct backend_config *config)
{
    return (size_t)config->shard.count * 2 * config->n_bins;
}

struct reference reference_create(const struct backend_config *config)
{
    const struct reference reference = {config, calloc(n_cells(config), sizeof(uint64_t)), {0}};
    assert_non_null(reference.counts);
    return reference;
}

void reference_destroy(struct reference *reference)
{
    free(reference->counts);
    reference->counts = NULL;
}

uint64_t *reference_row(const struct reference *reference, uint32_t pixel, uint32_t side)
{
    return reference->counts + ((size_t)pixel * 2 + side) * reference->config->n_bins;
}

static enum outcome bin_word(struct reference *reference, uint32_t pixel,
                             struct reference_event event)
{
    const struct word_spec *spec = &reference->config->words;
    const int flag_bit = spec->flag_bit >= 0 ? spec->flag_bit : 8 * (int)event.word_bytes - 1;
    if (spec->ignore_mask && (event.word & spec->ignore_mask) == spec->ignore_value) {
        return OUTCOME_IGNORED;
    }
    uint64_t bin = 0;
    for (int i = 0, bit = (int)spec->bin_shift; bit < 32; i++, bit++) {
        if (spec->bin_bits >= 0 ? i == spec->bin_bits
                                : bit == flag_bit && spec->flag_means != FLAG_NONE) {
            break;
        }
        bin += (uint64_t)(event.word >> bit & 1) << i;
    }
    if (bin >= reference->config->n_bins) {
        return OUTCOME_OUT_OF_RANGE;
    }
    const bool flag = event.word >> flag_bit & 1;
    const bool invalid =
        spec->flag_means != FLAG_NONE && flag == (spec->flag_means == FLAG_INVALID);
    reference_row(reference, pixel,
                  invalid)[spec->reverse ? reference->config->n_bins - 1 - bin : bin]++;
    return OUTCOME_BINNED;
}

void reference_add(struct reference *reference, struct reference_event event, const uint8_t *mask)
{
    const struct pixel_range shard = reference->config->shard;
    const uint32_t pixel = event.pixel - shard.first;
    if (event.outside_message || event.pixel < shard.first || pixel >= shard.count) {
        reference->outcomes[OUTCOME_FOREIGN]++;
    } else if (event.duplicate) {
        reference->outcomes[OUTCOME_DUPLICATE]++;
    } else if (mask && mask[pixel]) {
        reference->outcomes[OUTCOME_MASKED]++;
    } else {
        reference->outcomes[bin_word(reference, pixel, event)]++;
    }
}

void reference_merge(struct reference *reference, const struct reference *more, int64_t factor)
{
    for (size_t i = 0; i < n_cells(reference->config); i++) {
        reference->counts[i] += (uint64_t)factor * more->counts[i];
    }
    memcpy(reference->outcomes, more->outcomes, sizeof(more->outcomes));
}
