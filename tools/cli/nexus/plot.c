#include "tools/cli/nexus/plot.h"

#include <stdio.h>
#include <string.h>

#include "support/numbers.h"

/* The dimensions of a signal, as they are described one after another. */
struct axes {
    hid_t group;
    int rank;
    const char *names[NEXUS_MAX_RANK];
};

static bool has_whole_rows(const struct row_shape *shape)
{
    return shape->first_pixel % shape->columns == 0 && shape->pixel_count % shape->columns == 0;
}

/* A share that is not made of whole rows is stored as one long row. */
struct nexus_shape plot_row_shape(const struct row_shape *shape, enum field_shape field)
{
    const hsize_t width = has_whole_rows(shape) ? shape->columns : shape->pixel_count;
    const hsize_t height = shape->pixel_count / width;
    switch (field) {
    case FIELD_PER_PIXEL:
        return (struct nexus_shape){2, {height, width}};
    case FIELD_PER_PEAK:
    case FIELD_PER_PIXEL_AND_BIN:
        return (struct nexus_shape){3, {height, width, shape->depth}};
    case FIELD_PER_WINDOW:
        return (struct nexus_shape){3, {shape->depth, height, width}};
    case FIELD_PER_BIN:
    case FIELD_PER_STEP:
        return (struct nexus_shape){1, {shape->depth}};
    default:
        return (struct nexus_shape){0};
    }
}

/* ---- Axes ---- */

static void mark_axis(hid_t group, const char *name, int dimension)
{
    char attribute[32];
    snprintf(attribute, sizeof(attribute), "%s_indices", name);
    nexus_int_attribute(group, attribute, dimension);
}

static void add_axis(struct axes *axes, const char *name)
{
    mark_axis(axes->group, name, axes->rank);
    axes->names[axes->rank++] = name;
}

static void add_numbers(struct axes *axes, const char *name, uint32_t first, size_t count)
{
    static uint32_t numbers[MAX_PIXELS];
    for (size_t i = 0; i < count; i++) {
        numbers[i] = first + i;
    }
    nexus_field(axes->group, name, H5T_NATIVE_UINT32, (struct nexus_shape){1, {count}}, numbers);
    add_axis(axes, name);
}

static void add_pixels(struct axes *axes, const struct row_shape *shape)
{
    if (has_whole_rows(shape)) {
        add_numbers(axes, "row", shape->first_pixel / shape->columns,
                    shape->pixel_count / shape->columns);
        add_numbers(axes, "column", 0, shape->columns);
    } else {
        axes->names[axes->rank++] = ".";
        add_numbers(axes, "pixel", shape->first_pixel, shape->pixel_count);
    }
}

/* Users' names may have any character, so they are data and never name an object. Viewers show no
 * axis of texts, but they do show an axis's long name. */
static void add_windows(struct axes *axes, const struct row_shape *shape)
{
    const char *names[MAX_WINDOWS];
    char label[sizeof(shape->names) + MAX_WINDOWS * sizeof("window 15: , ")];
    int length = 0;
    for (size_t i = 0; i < shape->depth; i++) {
        names[i] = shape->names[i];
        length += snprintf(label + length, sizeof(label) - length, "%s%zu: %s",
                           i ? ", " : "window ", i, names[i]);
    }
    nexus_texts(axes->group, "names", names, shape->depth);
    add_numbers(axes, "window", 0, shape->depth);
    nexus_text_attribute(axes->group, "window", "long_name", label);
}

/* The steps' centres, since silx takes no edges. */
static void add_steps(struct axes *axes, const struct row *row)
{
    static double centres[MAX_SPECTRUM_STEPS];
    const struct row_shape *shape = &row->shape;
    for (size_t i = 0; i < shape->depth; i++) {
        centres[i] = shape->start + ((double)i + 0.5) * shape->step;
    }
    nexus_field(axes->group, "value", H5T_NATIVE_DOUBLE, (struct nexus_shape){1, {shape->depth}},
                centres);
    nexus_text_attribute(axes->group, "value", "units", row->unit);
    nexus_real(axes->group, "start", shape->start);
    nexus_real(axes->group, "step", shape->step);
    add_axis(axes, "value");
}

static void write_axes(const struct axes *axes)
{
    nexus_texts_attribute(axes->group, "axes", axes->names, axes->rank);
}

/* Two axes along the signal's one dimension make a scatter plot. */
static void describe_scatter(hid_t group)
{
    mark_axis(group, "column", 0);
    mark_axis(group, "row", 0);
    write_axes(&(struct axes){group, 2, {"column", "row"}});
}

static void describe_frames(hid_t group, const struct row *row)
{
    struct axes axes = {.group = group};
    add_axis(&axes, "frame");
    if (row->fields.n_windows) {
        add_windows(&axes, &row->shape);
    }
    if (!(row->kind & (RESULT_PIXEL | RESULT_REGION | RESULT_SPECTRUM))) {
        add_pixels(&axes, &row->shape);
    }
    if (row->kind & (RESULT_PIXEL | RESULT_REGION | RESULT_HISTOGRAMS)) {
        add_numbers(&axes, "bin", 0, row->shape.depth);
    } else if (row->kind == RESULT_PEAKS) {
        add_numbers(&axes, "peak", 0, row->shape.depth);
    } else if (row->kind == RESULT_SPECTRUM) {
        add_steps(&axes, row);
    }
    write_axes(&axes);
}

void plot_describe(hid_t group, const struct row *row)
{
    nexus_text_attribute(group, ".", "topic", row->topic);
    nexus_int_attribute(group, "rows", row->shape.rows);
    nexus_int_attribute(group, "columns", row->shape.columns);
    nexus_int_attribute(group, "bins", row->shape.bins);
    nexus_int_attribute(group, "first_pixel", row->shape.first_pixel);
    if (row->kind == RESULT_POINTS) {
        describe_scatter(group);
    } else {
        describe_frames(group, row);
    }
}

/* ---- Signals ---- */

static void describe_signal(hid_t group, enum result_kind kind)
{
    static const struct signal {
        unsigned kinds;
        const char *name, *interpretation;
        const char *others[2]; /* Those that the group has are offered beside it. */
    } SIGNALS[] = {
        {RESULT_PEAKS | RESULT_POINTS, "position", NULL, {NULL}},
        {RESULT_COUNTS, "counts", "image", {NULL}},
        {RESULT_MEAN, "mean", "image", {"spread", "value"}},
        {RESULT_PHASOR, "g", "image", {"s", "counts"}},
        {~0U, "valid", "spectrum", {"invalid"}},
    };
    const struct signal *signal = SIGNALS;
    while (!(signal->kinds & kind)) {
        signal++;
    }
    nexus_text_attribute(group, ".", "signal", signal->name);
    if (signal->interpretation) {
        nexus_text_attribute(group, signal->name, "interpretation", signal->interpretation);
    }
    size_t n_others = 0;
    while (n_others < ARRAY_SIZE(signal->others) && signal->others[n_others] &&
           H5Lexists(group, signal->others[n_others], H5P_DEFAULT) > 0) {
        n_others++;
    }
    if (n_others) {
        nexus_texts_attribute(group, "auxiliary_signals", signal->others, n_others);
    }
}

/* Format version 1 has the peaks as the last dimension, so viewers draw columns against peaks.
 * This group shows position[..., 0] as images. It is a virtual dataset, which takes no room. */
static void add_first_peak(hid_t entry, const struct row_shape *shape)
{
    const struct nexus_shape row = plot_row_shape(shape, FIELD_PER_PEAK);
    const hsize_t origin[NEXUS_MAX_RANK] = {0}, ones[] = {1, 1, 1, 1};
    const hsize_t size[] = {0, row.size[0], row.size[1], row.size[2]};
    const hsize_t limit[] = {H5S_UNLIMITED, row.size[0], row.size[1], row.size[2]};
    const hsize_t first[] = {H5S_UNLIMITED, row.size[0], row.size[1], 1};
    const hid_t images = H5Screate_simple(3, size, limit), peaks = H5Screate_simple(4, size, limit);
    H5Sselect_hyperslab(images, H5S_SELECT_SET, origin, NULL, ones, first);
    H5Sselect_hyperslab(peaks, H5S_SELECT_SET, origin, NULL, ones, first);
    const hid_t properties = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_virtual(properties, images, ".", "/entry/peaks/position", peaks);

    const hid_t group = nexus_group(entry, "first_peak", "NXdata");
    H5Dclose(H5Dcreate2(group, "position", H5T_IEEE_F32LE, images, H5P_DEFAULT, properties,
                        H5P_DEFAULT));
    H5Pclose(properties);
    H5Sclose(peaks);
    H5Sclose(images);
    nexus_text_attribute(group, ".", "signal", "position");
    nexus_text_attribute(group, "position", "units", "bins");
    nexus_text_attribute(group, "position", "interpretation", "image");
    H5Lcreate_soft("/entry/peaks/frame", group, "frame", H5P_DEFAULT, H5P_DEFAULT);
    struct axes axes = {.group = group};
    add_axis(&axes, "frame");
    add_pixels(&axes, shape);
    write_axes(&axes);
}

void plot_describe_signal(hid_t entry, hid_t group, const struct row *row)
{
    describe_signal(group, row->kind);
    if (row->kind == RESULT_PEAKS) {
        add_first_peak(entry, &row->shape);
    }
}

static struct axes write_total(hid_t entry, const char *name, struct nexus_shape shape,
                               const uint64_t *counts)
{
    const hid_t group = nexus_group(entry, name, "NXdata");
    nexus_field(group, "valid", H5T_NATIVE_UINT64, shape, counts);
    nexus_text_attribute(group, "valid", "units", "counts");
    nexus_text_attribute(group, ".", "signal", "valid");
    return (struct axes){.group = group};
}

void plot_write_totals(hid_t entry, const struct row *exposure, const uint64_t *of_pixels,
                       const uint64_t *of_bins)
{
    const struct row_shape *shape = &exposure->shape;
    struct axes axes =
        write_total(entry, "image", plot_row_shape(shape, FIELD_PER_PIXEL), of_pixels);
    add_pixels(&axes, shape);
    write_axes(&axes);
    axes = write_total(entry, "histogram", plot_row_shape(shape, FIELD_PER_BIN), of_bins);
    add_numbers(&axes, "bin", 0, shape->bins);
    write_axes(&axes);
}
