#include "tools/cli/record/series.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "proto/decode.h"
#include "support/numbers.h"

static const struct names {
    enum result_kind kind;
    const char *group, *signal, *depth, *gaps, *restarts;
} NAMES[N_SERIES] = {
    [SERIES_PEAKS] = {RESULT_PEAKS, "peaks", "position", "peak", "gaps", "restarts"},
    [SERIES_EXPOSURES] = {RESULT_HISTOGRAMS, "exposures", "valid", "bin", "exposure_gaps",
                          "exposure_restarts"},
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

int series_row_read(struct series_row *row, enum series_topic topic, struct pixhist_value map,
                    struct error *error)
{
    *row = (struct series_row){.topic = topic, .map = map};
    const struct result_fields *fields = &row->fields;
    const char *bad_key = decode_fields(&row->fields, NAMES[topic].kind, map);
    if (bad_key) {
        return error_set(error, EBADMSG, "its '%s' is missing or unusable", bad_key);
    }
    row->shape = (struct series_shape){
        fields->rows,        fields->columns,
        fields->bins,        fields->first_pixel,
        fields->pixel_count, topic == SERIES_PEAKS ? fields->max_peaks : fields->bins,
    };
    if (fields->unit.data) {
        memcpy(row->unit, fields->unit.data, MIN(fields->unit.bytes, sizeof(row->unit) - 1));
    }
    return 0;
}

bool series_takes(const struct series *series, const struct series_row *row)
{
    const bool both_calibrated = series->calibrated && row->fields.value.data;
    return series->n_rows == 0 || (memcmp(&series->shape, &row->shape, sizeof(row->shape)) == 0 &&
                                   (!both_calibrated || strcmp(series->unit, row->unit) == 0));
}

/* ---- Writing ---- */

static bool has_whole_rows(const struct series_shape *shape)
{
    return shape->first_pixel % shape->columns == 0 && shape->pixel_count % shape->columns == 0;
}

/* A share that is not made of whole rows is stored as one long row. */
static struct nexus_shape row_shape(const struct series_shape *shape, const struct field *field)
{
    if (field->shape < FIELD_PER_PIXEL) {
        return (struct nexus_shape){0};
    }
    const hsize_t width = has_whole_rows(shape) ? shape->columns : shape->pixel_count;
    return (struct nexus_shape){field->shape == FIELD_PER_PIXEL ? 2 : 3,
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
    static uint32_t numbers[MAX_PIXELS];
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
                                       const struct field *field, const struct series_row *row)
{
    struct nexus_column *column =
        nexus_column(nexus, series->group, field->key, series_element_type(field->type),
                     row_shape(&series->shape, field));
    if (field->calibrated) {
        series->calibrated = true;
        memcpy(series->unit, row->unit, sizeof(series->unit));
    }
    const char *units = field->calibrated ? row->unit : field->units;
    if (units) {
        nexus_text_attribute(series->group, field->key, "units", units);
    }
    nexus_skip(column, series->n_rows);
    return column;
}

/* Constants and the unit are stored once, as attributes. */
static bool has_column(const struct field *field, enum series_topic topic)
{
    return (field->kinds & NAMES[topic].kind) && !field->constant && field->shape != FIELD_TEXT;
}

static void append_field(struct series *series, struct nexus *nexus, const struct field *field,
                         const struct series_row *row)
{
    struct nexus_column **column = &series->columns[field - FIELDS];
    const void *member = field_member(field, &row->fields);
    const void *data =
        field->shape < FIELD_PER_PIXEL ? member : ((const struct pixhist_array *)member)->data;
    if (!data) {
        if (*column) {
            nexus_skip(*column, 1);
        }
        return;
    }
    if (!*column) {
        *column = add_column(series, nexus, field, row);
    }
    nexus_append(*column, data);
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
    for (const struct field *field = FIELDS; field->key; field++) {
        if (has_column(field, row->topic)) {
            append_field(series, nexus, field, row);
        }
    }
    series->n_rows++;
}
