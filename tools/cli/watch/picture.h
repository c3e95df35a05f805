/* picture.h - a frame as coloured text: two pixels to a character, scaled to fit. */
#pragma once
#include <stdio.h>

#include "proto/decode.h"

enum picture_quantity {
    PICTURE_RANGE, /* A peak's position, or its calibrated value. */
    PICTURE_COUNTS,
};

struct picture {
    int quantity;           /* enum picture_quantity */
    uint64_t peak;          /* 1 is the most significant. */
    bool true_color;        /* Else the 256-colour palette. */
    unsigned width, height; /* The room, in characters, with the legend's two lines. */
};

/* Each line ends by clearing the rest of it; the last has no newline. */
void picture_draw(FILE *out, const struct picture *picture, const struct result_fields *frame);
