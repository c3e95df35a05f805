/* traffic.h - made-up messages, put into a batch and into a reference at once. */
#pragma once
#include "support/random.h"
#include "tests/backend/reference.h"

enum look {
    LOOK_RETURNS, /* Three peaks on a floor, a fifth invalid, and a few past the last bin. */
    LOOK_ONE_BIN,
    LOOK_ANY_BITS,
};

/* A pixel's events depend on the seed, the look and their own numbers alone, so the same ones can
 * be sent in any layout and word size, and split over messages in any way. */
struct traffic {
    uint64_t seed;
    enum look look;
    struct pixel_range pixels;
    uint32_t first_event, n_events; /* For each pixel. */
    uint8_t layout, word_bytes;
    bool uneven;             /* Where the layout allows: pixels have from 0 to n_events. */
    bool strays;             /* In a list: some entries lie outside `pixels`. */
    uint32_t duplicate_1_in; /* Every so many pixels are marked as duplicates; 0 for none. */
};

/* If `shared` is not NULL, the message is put there and lent. */
void traffic_send(const struct traffic *traffic, struct batch *batch, uint8_t *shared,
                  struct reference *reference, const uint8_t *mask);
