#include "tools/cli/record/series.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "proto/decode.h"
#include "support/numbers.h"

enum extent {
    NUMBER,
    BOOLEAN,
    PER_PIXEL,
    PER_DEPTH, /* For each peak or bin of each pixel. */
};

enum {
    PEAKS = 1 << SERIES_PEAKS,
    EXPOSURES = 1 << SERIES_EXPOSURES,
    BOTH = PEAKS | EXPOSURES,
};

static const struct key {
    const char *name;
    unsigned topics;
    enum extent extent;
    enum pixhist_type type;
    const char *units;
    bool calibrated; /* Sent only with a calibration, and in its unit. */
} KEYS[] = {
    {"instance", BOTH, NUMBER, PIXHIST_U64, NULL, false},
    {"sequence", BOTH, NUMBER, PIXHIST_U64, NULL, false},
    {"run", BOTH, NUMBER, PIXHIST_U64, NULL, false},
    {"frame", BOTH, NUMBER, PIXHIST_U64, NULL, false},
    {"first_frame", BOTH, NUMBER, PIXHIST_U64, NULL, false},
    {"frames", BOTH, NUMBER, PIXHIST_U64, NULL, false},
    {"time_ns", BOTH, NUMBER, PIXHIST_U64, "ns", false},
    {"received_ns", BOTH, NUMBER, PIXHIST_U64, "ns", false},
    {"latency_ns", PEAKS, NUMBER, PIXHIST_U64, "ns", false},
    {"complete", BOTH, BOOLEAN, PIXHIST_U8, NULL, false},
    {"last", BOTH, BOOLEAN, PIXHIST_U8, NULL, false},
    {"flags", BOTH, PER_PIXEL, PIXHIST_U8, NULL, false},
    {"frames_present", BOTH, PER_PIXEL, PIXHIST_U32, NULL, false},
    {"count", PEAKS, PER_PIXEL, PIXHIST_U8, NULL, false},
    {"valid", PEAKS, PER_PIXEL, PIXHIST_U64, "counts", false},
    {"invalid", PEAKS, PER_PIXEL, PIXHIST_U64, "counts", false},
    {"position", PEAKS, PER_DEPTH, PIXHIST_F32, "bins", false},
    {"counts", PEAKS, PER_DEPTH, PIXHIST_F32, "counts", false},
    {"width", PEAKS, PER_DEPTH, PIXHIST_F32, "bins", false},
    {"background", PEAKS, PER_DEPTH, PIXHIST_F32, "counts/bin", false},
    {"significance", PEAKS, PER_DEPTH, PIXHIST_F32, NULL, false},
    {"value", PEAKS, PER_DEPTH, PIXHIST_F32, NULL, true},
    {"valid", EXPOSURES, PER_DEPTH, PIXHIST_U32, "counts", false},
    {"invalid", EXPOSURES, PER_DEPTH, PIXHIST_U32, "counts", false},
};
_Static_assert(ARRAY_SIZE(KEYS) <= SERIES_MAX_KEYS, "each key has a column");

static const struct names {
    const char *group, *signal, *depth, *gaps, *restarts;
} NAMES[N_SERIES] = {
    [SERIES_PEAKS] = {"peaks", "position", "peak", "gaps", "restarts"},
    [SERIES_EXPOSURES] = {"exposures", "valid", "bin", "exposure_gaps", "exposure_restarts"},
};

hid_t series_element_type(enum pixhist_type type)
{
    switch (type) {
    case PIXHIST_U8:
        return H5T_STD_U8LE;
    case PIXHIST_U16:
        return H5T_STD_U16LE;
    case PIXHIST_U32:
        return H5T_STD_U32LE;
    case PIXHIST_U64:
        return H5T_STD_U64LE;
    default:
        return H5T_IEEE_F32LE;
    }
}

/* ---- Checking a message ---- */

static bool belongs(const struct key *key, const struct series_row *row)
{
    return key->topics & 1U << row->topic;
}

static bool within(uint64_t value, uint64_t max)
{
    return value >= 1 && value <= max;
}

static bool read_shape(struct series_row *row)
{
    struct series_shape *shape = &row->shape;
    shape->rows = pixhist_get(row->map, "rows").uint;
    shape->columns = pixhist_get(row->map, "columns").uint;
    shape->bins = pixhist_get(row->map, "bins").uint;
    shape->first_pixel = pixhist_get(row->map, "first_pixel").uint;
    shape->pixel_count = pixhist_get(row->map, "pixel_count").uint;
    shape->depth = pixhist_get(row->map, NAMES[row->topic].signal).array.shape[1];
    const uint64_t n_pixels = shape->rows * shape->columns;
    return within(shape->rows, PEAKS_FRAME_MAX_PIXELS) &&
           within(shape->columns, PEAKS_FRAME_MAX_PIXELS / shape->rows) &&
           shape->first_pixel < n_pixels &&
           within(shape->pixel_count, n_pixels - shape->first_pixel) &&
           within(shape->depth, PEAKS_FRAME_MAX_BINS);
}

static bool is_usable(const struct key *key, const struct series_row *row)
{
    const struct pixhist_value value = pixhist_get(row->map, key->name);
    if (key->extent == NUMBER || key->extent == BOOLEAN) {
        return value.kind == (key->extent == NUMBER ? PIXHIST_UINT : PIXHIST_BOOL);
    }
    return (key->calibrated && value.kind == PIXHIST_ABSENT) ||
           (value.array.type == key->type && value.array.shape[0] == row->shape.pixel_count &&
            value.array.shape[1] == (key->extent == PER_DEPTH ? row->shape.depth : 1));
}

int series_row_read(struct series_row *row, enum series_topic topic, struct pixhist_value map,
                    struct error *error)
{
    *row = (struct series_row){.topic = topic, .map = map};
    if (!read_shape(row)) {
        return error_set(error, EBADMSG, "its shape makes no sense");
    }
    for (const struct key *key = KEYS; key < KEYS + ARRAY_SIZE(KEYS); key++) {
        if (belongs(key, row) && !is_usable(key, row)) {
            return error_set(error, EBADMSG, "its '%s' is missing or unusable", key->name);
        }
    }
    row->instance = pixhist_get(map, "instance").uint;
    row->sequence = pixhist_get(map, "sequence").uint;
    row->run = pixhist_get(map, "run").uint;
    row->frame = pixhist_get(map, "frame").uint;
    const struct pixhist_value unit = pixhist_get(map, "unit");
    if (unit.kind == PIXHIST_TEXT) {
        memcpy(row->unit, unit.data, MIN(unit.bytes, sizeof(row->unit) - 1));
    }
    return 0;
}

bool series_takes(const struct series *series, const struct series_row *row)
{
    const bool both_calibrated = series->calibrated && pixhist_get(row->map, "value").array.data;
    return series->n_rows == 0 || (memcmp(&series->shape, &row->shape, sizeof(row->shape)) == 0 &&
                                   (!both_calibrated || strcmp(series->unit, row->unit) == 0));
}

/* ---- Writing ---- */

static bool has_whole_rows(const struct series_shape *shape)
{
    return shape->first_pixel % shape->columns == 0 && shape->pixel_count % shape->columns == 0;
}

/* A share that is not made of whole rows is stored as one long row. */
static struct nexus_shape row_shape(const struct series_shape *shape, enum extent extent)
{
    if (extent == NUMBER || extent == BOOLEAN) {
        return (struct nexus_shape){0};
    }
    const hsize_t width = has_whole_rows(shape) ? shape->columns : shape->pixel_count;
    return (struct nexus_shape){extent == PER_DEPTH ? 3 : 2,
                                {shape->pixel_count / width, width, shape->depth}};
}

static void mark_axis(hid_t group, const char *name, int dimension)
{
    char attribute[32];
    snprintf(attribute, sizeof(attribute), "%s_indices", name);
    nexus_int_attribute(group, attribute, dimension);
}

static void write_axis(hid_t group, const char *name, int dimension, uint32_t first, size_t count)
{
    static uint32_t numbers[PEAKS_FRAME_MAX_PIXELS];
    for (size_t i = 0; i < count; i++) {
        numbers[i] = first + i;
    }
    nexus_field(group, name, H5T_NATIVE_UINT32, (struct nexus_shape){1, {count}}, numbers);
    mark_axis(group, name, dimension);
}

static void write_axes(hid_t group, const struct series_shape *shape, const char *depth_name)
{
    const bool image = has_whole_rows(shape);
    const char *const axes[] = {"frame", image ? "row" : ".", image ? "column" : "pixel",
                                depth_name};
    nexus_texts_attribute(group, "axes", axes, ARRAY_SIZE(axes));
    mark_axis(group, "frame", 0);
    if (image) {
        write_axis(group, "row", 1, shape->first_pixel / shape->columns,
                   shape->pixel_count / shape->columns);
        write_axis(group, "column", 2, 0, shape->columns);
    } else {
        write_axis(group, "pixel", 2, shape->first_pixel, shape->pixel_count);
    }
    write_axis(group, depth_name, 3, 0, shape->depth);
}

static void start(struct series *series, struct nexus *nexus, hid_t entry,
                  const struct series_row *row)
{
    const struct names *names = &NAMES[row->topic];
    series->shape = row->shape;
    series->group = nexus_group(entry, names->group, "NXdata");
    nexus_text_attribute(series->group, ".", "signal", names->signal);
    nexus_int_attribute(series->group, "rows", row->shape.rows);
    nexus_int_attribute(series->group, "columns", row->shape.columns);
    nexus_int_attribute(series->group, "bins", row->shape.bins);
    nexus_int_attribute(series->group, "first_pixel", row->shape.first_pixel);
    write_axes(series->group, &row->shape, names->depth);
    if (row->topic == SERIES_PEAKS) {
        nexus_text_attribute(entry, ".", "default", names->group);
    }

    const struct nexus_shape number = {0};
    const hid_t gaps = nexus_group(entry, names->gaps, "NXcollection");
    series->gap_index = nexus_column(nexus, gaps, "index", H5T_NATIVE_UINT64, number);
    series->gap_lost = nexus_column(nexus, gaps, "lost", H5T_NATIVE_UINT64, number);
    const hid_t restarts = nexus_group(entry, names->restarts, "NXcollection");
    series->restart_index = nexus_column(nexus, restarts, "index", H5T_NATIVE_UINT64, number);
}

static struct nexus_column *add_column(struct series *series, struct nexus *nexus,
                                       const struct key *key, const struct series_row *row)
{
    struct nexus_column *column =
        nexus_column(nexus, series->group, key->name, series_element_type(key->type),
                     row_shape(&series->shape, key->extent));
    if (key->calibrated) {
        series->calibrated = true;
        memcpy(series->unit, row->unit, sizeof(series->unit));
    }
    const char *units = key->calibrated ? row->unit : key->units;
    if (units) {
        nexus_text_attribute(series->group, key->name, "units", units);
    }
    nexus_skip(column, series->n_rows);
    return column;
}

static void append_key(struct series *series, struct nexus *nexus, const struct key *key,
                       const struct series_row *row)
{
    struct nexus_column **column = &series->columns[key - KEYS];
    const struct pixhist_value value = pixhist_get(row->map, key->name);
    if (value.kind == PIXHIST_ABSENT) {
        if (*column) {
            nexus_skip(*column, 1);
        }
        return;
    }
    if (!*column) {
        *column = add_column(series, nexus, key, row);
    }
    /* Little-endian, so a boolean is the first byte of its number. */
    nexus_append(*column, value.kind == PIXHIST_ARRAY ? value.array.data : &value.uint);
}

void series_append(struct series *series, struct nexus *nexus, hid_t entry,
                   const struct series_row *row)
{
    if (series->n_rows == 0) {
        start(series, nexus, entry, row);
    }
    if (row->n_lost) {
        nexus_append(series->gap_index, &series->n_rows);
        nexus_append(series->gap_lost, &row->n_lost);
    }
    if (row->restarted) {
        nexus_append(series->restart_index, &series->n_rows);
    }
    for (const struct key *key = KEYS; key < KEYS + ARRAY_SIZE(KEYS); key++) {
        if (belongs(key, row)) {
            append_key(series, nexus, key, row);
        }
    }
    series->n_rows++;
}
