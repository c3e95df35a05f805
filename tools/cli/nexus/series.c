#include "tools/cli/nexus/series.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "tools/cli/nexus/plot.h"

bool series_takes(const struct series *series, const struct row *row)
{
    const bool both_have_units = series->has_unit && row->fields.unit.data;
    /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): an axis is finite, and sent alike. */
    const bool is_alike = memcmp(&series->shape, &row->shape, sizeof(row->shape)) == 0;
    return series->n_rows == 0 ||
           (is_alike && (!both_have_units || strcmp(series->unit, row->unit) == 0));
}

size_t series_scratch_bytes(const struct row *row)
{
    const struct result_fields *fields = &row->fields;
    return (fields->pixel_count * fields->n_windows + fields->n_points) * sizeof(uint64_t);
}

uint64_t series_row_bytes(const struct row *row)
{
    const uint64_t axes_bytes = (row->shape.pixel_count + row->shape.depth) * sizeof(uint64_t);
    return row->map.bytes + series_scratch_bytes(row) + axes_bytes;
}

/* NeXus names have only letters, digits and underscores. */
static void start(struct series *series, struct nexus *nexus, hid_t entry, const struct row *row)
{
    snprintf(series->name, sizeof(series->name), "%s",
             row->kind == RESULT_HISTOGRAMS ? "exposures" : row->topic);
    for (char *letter = series->name; *letter; letter++) {
        *letter = isalnum((unsigned char)*letter) ? *letter : (char)'_';
    }
    series->shape = row->shape;
    series->group = nexus_group(entry, series->name, "NXdata");
    plot_describe(series->group, row);
    if (row->kind == RESULT_POINTS) {
        const hid_t group = series->group;
        const struct nexus_shape number = {0};
        series->first_point = nexus_column(nexus, group, "first_point", H5T_NATIVE_UINT64, number);
        series->point_count = nexus_column(nexus, group, "point_count", H5T_NATIVE_UINT64, number);
        series->point_row = nexus_column(nexus, group, "row", H5T_NATIVE_UINT32, number);
        series->point_column = nexus_column(nexus, group, "column", H5T_NATIVE_UINT32, number);
    }
}

static struct nexus_column *add_column(struct series *series, struct nexus *nexus,
                                       const struct field *field, const struct row *row)
{
    struct nexus_column *column =
        nexus_column(nexus, series->group, field->key, nexus_type(field->type),
                     plot_row_shape(&series->shape, field->shape));
    const char *units = field->calibrated ? row->unit : field->units;
    if (units) {
        nexus_text_attribute(series->group, field->key, "units", units);
    }
    nexus_skip(column, field->shape == FIELD_PER_POINT ? series->n_points : series->n_rows);
    return column;
}

/* Constants, the unit, the windows' names and a spectrum's axis are stored once. */
static bool has_column(const struct field *field, enum result_kind kind)
{
    return (field->kinds & kind) && !field->constant && field->shape != FIELD_TEXT &&
           field->shape != FIELD_NAMES && field->shape != FIELD_REAL;
}

/* Turns [pixel][window] into an image for each window, with counts of any width as u64. */
static void split_windows(void *images, const struct pixhist_array *array)
{
    const size_t n_pixels = array->shape[0], n_windows = array->shape[1];
    for (size_t pixel = 0; pixel < n_pixels; pixel++) {
        for (size_t window = 0; window < n_windows; window++) {
            const size_t from = pixel * n_windows + window, to = window * n_pixels + pixel;
            if (array->type == PIXHIST_F32) {
                ((float *)images)[to] = pixhist_array_float(array, from);
            } else {
                ((uint64_t *)images)[to] = pixhist_array_uint(array, from);
            }
        }
    }
}

static void append_field(struct series *series, struct nexus *nexus, const struct field *field,
                         const struct row *row, void *scratch)
{
    struct nexus_column **column = &series->columns[field - FIELDS];
    const size_t n_rows = field->shape == FIELD_PER_POINT ? row->fields.n_points : 1;
    const void *member = field_member(field, &row->fields);
    const void *data =
        field->shape < FIELD_PER_PIXEL ? member : ((const struct pixhist_array *)member)->data;
    if (!data) {
        if (*column) {
            nexus_skip(*column, n_rows);
        }
        return;
    }
    if (!*column) {
        *column = add_column(series, nexus, field, row);
    }
    if (field->shape == FIELD_PER_WINDOW) {
        split_windows(scratch, member);
        data = scratch;
    }
    nexus_append(*column, data, n_rows);
}

static void place_points(struct series *series, const struct result_fields *fields,
                         uint32_t *scratch)
{
    uint32_t *rows = scratch, *columns = scratch + fields->n_points;
    for (size_t i = 0; i < fields->n_points; i++) {
        const uint64_t pixel = pixhist_array_uint(&fields->pixel, i);
        rows[i] = pixel / fields->columns;
        columns[i] = pixel % fields->columns;
    }
    nexus_append(series->point_row, rows, fields->n_points);
    nexus_append(series->point_column, columns, fields->n_points);
    nexus_append(series->first_point, &series->n_points, 1);
    nexus_append(series->point_count, &fields->n_points, 1);
    series->n_points += fields->n_points;
}

void series_append(struct series *series, struct nexus *nexus, hid_t entry, const struct row *row,
                   void *scratch)
{
    if (series->n_rows == 0) {
        start(series, nexus, entry, row);
    }
    for (const struct field *field = FIELDS; field->key; field++) {
        if (has_column(field, row->kind)) {
            append_field(series, nexus, field, row, scratch);
        }
    }
    if (row->kind == RESULT_POINTS) {
        place_points(series, &row->fields, scratch);
    }
    if (row->fields.unit.data) {
        series->has_unit = true;
        memcpy(series->unit, row->unit, sizeof(series->unit));
    }
    if (series->n_rows++ == 0) {
        plot_describe_signal(entry, series->group, row);
    }
}
