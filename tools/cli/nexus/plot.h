/* plot.h - how each topic lies in its NXdata group: the order of the dimensions, the signal and the
 * axes. Viewers draw the last dimension as a curve, or the last two as an image. */
#pragma once
#include "tools/cli/nexus/objects.h"
#include "tools/cli/nexus/row.h"

/* The shape of one frame's share of a field. That of a per-point field is one point's. */
struct nexus_shape plot_row_shape(const struct row_shape *shape, enum field_shape field);

/* Writes the attributes and the axes of a topic's group, for rows like this one. */
void plot_describe(hid_t group, const struct row *row);
/* Call once the group has its fields. For `peaks` it also adds `first_peak` to `entry`. */
void plot_describe_signal(hid_t entry, hid_t group, const struct row *row);

/* Groups of their own in `entry`, with the counts of each pixel and of each bin of an exposure. */
void plot_write_totals(hid_t entry, const struct row *exposure, const uint64_t *of_pixels,
                       const uint64_t *of_bins);
