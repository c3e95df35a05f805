/* reference.h - histograms made the plain way, one event at a time, with none of the back ends'
 * decoding. */
#pragma once
#include "kernels/backend.h"

struct reference {
    const struct backend_config *config;
    uint64_t *counts; /* [pixel][valid, invalid][bin] */
    uint32_t outcomes[N_OUTCOMES];
};

struct reference_event {
    uint32_t pixel; /* Detector-wide. */
    uint32_t word, word_bytes;
    bool outside_message, duplicate;
};

struct reference reference_create(const struct backend_config *config);
void reference_destroy(struct reference *reference);

/* `mask` is over the share, or NULL. */
void reference_add(struct reference *reference, struct reference_event event, const uint8_t *mask);

/* Adds the counts of `more`, times the factor, and takes over its fates. */
void reference_merge(struct reference *reference, const struct reference *more, int64_t factor);

uint64_t *reference_row(const struct reference *reference, uint32_t pixel, uint32_t side);
