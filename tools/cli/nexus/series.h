/* series.h - one topic's messages as an NXdata group, a row for each. */
#pragma once
#include "tools/cli/nexus/nexus.h"
#include "tools/cli/nexus/row.h"

/* Starts zeroed; the group is made for the first row. */
struct series {
    uint64_t n_rows, n_points;
    struct row_shape shape;
    bool has_unit;
    char unit[ROW_UNIT_BYTES];
    char name[64]; /* The group's. */
    hid_t group;
    struct nexus_column *columns[MAX_FIELDS];
    struct nexus_column *first_point, *point_count, *point_row, *point_column;
};

/* False if the row has another shape, other windows, another axis or another unit than those before
 * it. */
bool series_takes(const struct series *series, const struct row *row);

uint64_t series_row_bytes(const struct row *row);   /* The most that it adds to a file. */
size_t series_scratch_bytes(const struct row *row); /* What series_append() needs for it. */

/* The caller has reserved room for the row. */
void series_append(struct series *series, struct nexus *nexus, hid_t entry, const struct row *row,
                   void *scratch);
