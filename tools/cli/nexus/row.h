/* row.h - a result message, checked and ready to become a row of a NeXus file. */
#pragma once
#include "proto/fields.h"
#include "support/error.h"

enum {
    ROW_UNIT_BYTES = 256,
};

/* What all rows of a topic share within a file. It has no padding, so memcmp() compares it. */
struct row_shape {
    uint64_t rows, columns, bins, first_pixel, pixel_count;
    uint64_t depth;     /* The peaks, windows or bins in a pixel, or a curve's length; or 0. */
    double start, step; /* Of a spectrum. */
    char names[MAX_WINDOWS][MAX_WINDOW_BYTES + 1];
};

/* It points into the message's bytes. */
struct row {
    const char *topic;
    enum result_kind kind;
    struct pixhist_value map;
    struct result_fields fields;
    struct row_shape shape;
    char unit[ROW_UNIT_BYTES];
};

/* The topic is one with frames, other than `cube`, and is borrowed. Returns 0 or -EBADMSG. */
int row_read(struct row *row, const char *topic, struct pixhist_value map, struct error *error);
