/* series.h - one topic's messages as an NXdata group, a row for each, with the breaks among
 * them. */
#pragma once
#include <pixhist.h>

#include "proto/fields.h"
#include "tools/cli/record/nexus.h"

enum {
    SERIES_UNIT_BYTES = 256,
};

enum series_topic {
    SERIES_PEAKS,
    SERIES_EXPOSURES,
    N_SERIES,
};

/* What all rows of a series share. */
struct series_shape {
    uint64_t rows, columns, bins, first_pixel, pixel_count;
    uint64_t depth; /* Peaks or bins in a pixel. */
};

/* A checked message. It points into the message's bytes. */
struct series_row {
    enum series_topic topic;
    struct pixhist_value map;
    struct series_shape shape;
    struct result_fields fields;
    char unit[SERIES_UNIT_BYTES];

    /* For the caller to fill in: what came between the row before and this one. */
    uint64_t n_lost;
    bool restarted;
};

/* Starts zeroed; the group is made for the first row. */
struct series {
    uint64_t n_rows;
    struct series_shape shape;
    bool calibrated;
    char unit[SERIES_UNIT_BYTES];
    hid_t group;
    struct nexus_column *columns[MAX_FIELDS];
    struct nexus_column *gap_index, *gap_lost, *restart_index;
};

/* Returns 0 or -EBADMSG. */
int series_row_read(struct series_row *row, enum series_topic topic, struct pixhist_value map,
                    struct error *error);

/* False if the row has another shape or unit than those before it. */
bool series_takes(const struct series *series, const struct series_row *row);

/* The caller has reserved room for the row's message. */
void series_append(struct series *series, struct nexus *nexus, hid_t entry,
                   const struct series_row *row);

hid_t series_element_type(enum pixhist_type type);
