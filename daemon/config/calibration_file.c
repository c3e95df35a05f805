#include "daemon/config/calibration_file.h"

#include <errno.h>
#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/config/csv.h"
#include "support/numbers.h"

#define ANY_PIXEL UINT32_MAX /* Written as *. It sorts last. */

enum {
    MAX_FILE_MIB = 128,
    MAX_TITLE_LINES = 1000,
};

enum column {
    COLUMN_PIXEL,
    COLUMN_BIN,
    COLUMN_VALUE,
    N_COLUMNS,
};

static const char *const COLUMN_NAMES[N_COLUMNS] = {"pixel", "bin", "value"};

struct knot {
    uint32_t pixel;
    float bin, value;
    unsigned line;
};

struct knot_file {
    const char *name;
    struct calibration_shard shard;
    struct csv body; /* What follows the header. */
    size_t column[N_COLUMNS];
    size_t n_columns;
    char decimal_mark;
    struct knot *knots;
    size_t n_knots;
};

/* "Value" and "value (keV)" both head the value column; "value error" does not. */
static bool heads(struct span field, const char *name)
{
    if (span_bytes(field) < strlen(name) || strncasecmp(field.start, name, strlen(name)) != 0) {
        return false;
    }
    field.start += strlen(name);
    while (field.start < field.end && *field.start == ' ') {
        field.start++;
    }
    return field.start == field.end || strchr("([/", *field.start);
}

/* Returns 0 if the row is not a header, 1 if it is, and more if it names a column twice. */
static unsigned match_header(const struct csv_row *row, size_t column[N_COLUMNS])
{
    unsigned n_ways = 1;
    for (int c = 0; c < N_COLUMNS; c++) {
        unsigned n_found = 0;
        for (size_t i = 0; i < MIN(row->n_fields, CSV_MAX_FIELDS); i++) {
            if (heads(row->fields[i], COLUMN_NAMES[c])) {
                column[c] = i;
                n_found++;
            }
        }
        n_ways *= n_found;
    }
    return n_ways;
}

static bool looks_like_a_knot(const struct csv_row *row)
{
    for (size_t i = 0; i < N_COLUMNS; i++) {
        if (row->n_fields != N_COLUMNS || !span_bytes(row->fields[i]) ||
            !strchr("0123456789*+-.", *row->fields[i].start)) {
            return false;
        }
    }
    return true;
}

/* Tries each separator on one line, and takes the first that makes the line a header or, with
 * `as_knot`, a knot. */
static unsigned try_line(struct knot_file *knot_file, struct csv line, bool as_knot)
{
    for (const char *separator = "\t;|, "; *separator; separator++) {
        struct csv attempt = {line.rest, *separator, line.line};
        struct csv_row row;
        if (!csv_next_row(&attempt, &row)) {
            continue;
        }
        const unsigned n_ways =
            as_knot ? looks_like_a_knot(&row) : match_header(&row, knot_file->column);
        if (n_ways) {
            knot_file->body.separator = *separator;
            knot_file->n_columns = row.n_fields;
            return n_ways;
        }
    }
    return 0;
}

/* A file that starts with a knot needs no header. */
static bool take_as_headless(struct knot_file *knot_file, struct csv whole)
{
    struct csv rest = whole;
    struct csv_row first;
    if (!csv_next_row(&rest, &first)) {
        return false;
    }
    while (whole.line < first.line) {
        csv_take_line(&whole);
    }
    knot_file->body = whole;
    for (size_t c = 0; c < N_COLUMNS; c++) {
        knot_file->column[c] = c;
    }
    return try_line(knot_file, csv_take_line(&whole), true);
}

static int find_header(struct knot_file *knot_file, struct span text, struct error *error)
{
    const struct csv whole = {text, ',', 1};
    knot_file->body = whole;
    while (span_bytes(knot_file->body.rest) && knot_file->body.line <= MAX_TITLE_LINES) {
        struct csv line = csv_take_line(&knot_file->body);
        const bool commented = span_bytes(line.rest) && *line.rest.start == '#';
        line.rest.start += commented; /* As numpy.savetxt writes a header. */
        const unsigned n_ways = try_line(knot_file, line, false);
        if (n_ways > 1) {
            return error_set(error, EINVAL, "%s:%u: the header has pixel, bin or value twice",
                             knot_file->name, line.line);
        }
        if (n_ways == 1 && (!commented || knot_file->n_columns == N_COLUMNS)) {
            return 0;
        }
    }
    return take_as_headless(knot_file, whole)
               ? 0
               : error_set(error, EINVAL, "%s:1: no header names the columns pixel, bin and value",
                           knot_file->name);
}

/* Returns the number of rows. The first number that shows a decimal mark decides for the file. */
static size_t scan_rows(struct knot_file *knot_file)
{
    struct csv rest = knot_file->body;
    struct csv_row row;
    size_t n_rows = 0;
    for (; csv_next_row(&rest, &row); n_rows++) {
        for (int c = 0; c < N_COLUMNS && !knot_file->decimal_mark; c++) {
            knot_file->decimal_mark = csv_decimal_mark(csv_field(&row, knot_file->column[c]));
        }
    }
    return n_rows;
}

static int read_number(double *out, const struct knot_file *knot_file, const struct csv_row *row,
                       enum column column, struct error *error)
{
    const struct span field = csv_field(row, knot_file->column[column]);
    if (!span_bytes(field)) {
        return error_set(error, EINVAL, "%s:%u: the %s is missing", knot_file->name, row->line,
                         COLUMN_NAMES[column]);
    }
    const char *fault = csv_number(out, field, knot_file->decimal_mark, knot_file->body.separator);
    if (!fault && fabs(*out) > FLT_MAX) {
        fault = "is too large";
    }
    return !fault ? 0
                  : error_set(error, EINVAL, "%s:%u: the %s \"%.*s\" %s", knot_file->name,
                              row->line, COLUMN_NAMES[column], (int)MIN(span_bytes(field), 40),
                              field.start, fault);
}

static int read_pixel(uint32_t *out, const struct knot_file *knot_file, const struct csv_row *row,
                      struct error *error)
{
    const struct span field = csv_field(row, knot_file->column[COLUMN_PIXEL]);
    *out = ANY_PIXEL;
    if (span_bytes(field) == 1 && *field.start == '*') {
        return 0;
    }
    double pixel = 0;
    if (read_number(&pixel, knot_file, row, COLUMN_PIXEL, error)) {
        return -EINVAL;
    }
    if (pixel < 0 || pixel >= knot_file->shard.n_detector_pixels || pixel != floor(pixel)) {
        return error_set(error, EINVAL,
                         "%s:%u: pixel %.15g is outside the detector; allowed: 0 to %u, or *",
                         knot_file->name, row->line, pixel, knot_file->shard.n_detector_pixels - 1);
    }
    *out = (uint32_t)pixel;
    return 0;
}

static int read_knot(struct knot_file *knot_file, const struct csv_row *row, struct error *error)
{
    if (row->quote_left_open) {
        return error_set(error, EINVAL, "%s:%u: a quote is not closed", knot_file->name, row->line);
    }
    if (row->n_fields > knot_file->n_columns) {
        return error_set(error, EINVAL,
                         "%s:%u: the row has %zu fields, not %zu; a number that holds the "
                         "separator needs quotes",
                         knot_file->name, row->line, row->n_fields, knot_file->n_columns);
    }
    uint32_t pixel;
    double bin = 0, value = 0;
    if (read_pixel(&pixel, knot_file, row, error) ||
        read_number(&bin, knot_file, row, COLUMN_BIN, error) ||
        read_number(&value, knot_file, row, COLUMN_VALUE, error)) {
        return -EINVAL;
    }
    knot_file->knots[knot_file->n_knots++] =
        (struct knot){pixel, (float)bin, (float)value, row->line};
    return 0;
}

/* If several files were joined end to end, the header appears again among the rows. */
static bool repeats_header(const struct knot_file *knot_file, const struct csv_row *row)
{
    for (int c = 0; c < N_COLUMNS; c++) {
        if (!heads(csv_field(row, knot_file->column[c]), COLUMN_NAMES[c])) {
            return false;
        }
    }
    return true;
}

static int read_knots(struct knot_file *knot_file, struct error *error)
{
    knot_file->knots = calloc(scan_rows(knot_file) + 1, sizeof(*knot_file->knots));
    if (!knot_file->knots) {
        return error_set(error, ENOMEM, "no memory to read %s", knot_file->name);
    }
    struct csv rest = knot_file->body;
    for (struct csv_row row; csv_next_row(&rest, &row);) {
        if (!repeats_header(knot_file, &row) && read_knot(knot_file, &row, error)) {
            return -EINVAL;
        }
    }
    return knot_file->n_knots ? 0
                              : error_set(error, EINVAL, "%s:%u: no knots follow the header",
                                          knot_file->name, knot_file->body.line - 1);
}

static int compare_knots(const void *left, const void *right)
{
    const struct knot *a = left, *b = right;
    if (a->pixel != b->pixel) {
        return a->pixel < b->pixel ? -1 : 1;
    }
    if (a->bin != b->bin) {
        return a->bin < b->bin ? -1 : 1;
    }
    return (a->line > b->line) - (a->line < b->line);
}

static int check_sorted_knot(const struct knot_file *knot_file, size_t i, struct error *error)
{
    const struct knot *knot = &knot_file->knots[i];
    const bool follows = i > 0 && knot[-1].pixel == knot->pixel;
    const bool leads = i + 1 < knot_file->n_knots && knot[1].pixel == knot->pixel;
    if (follows ? knot[-1].bin != knot->bin : leads) {
        return 0;
    }
    char pixel[16] = "*";
    if (knot->pixel != ANY_PIXEL) {
        snprintf(pixel, sizeof(pixel), "%u", knot->pixel);
    }
    if (follows) {
        return error_set(error, EINVAL, "%s:%u: pixel %s repeats the knot at bin %g from line %u",
                         knot_file->name, knot->line, pixel, knot->bin, knot[-1].line);
    }
    return error_set(error, EINVAL, "%s:%u: pixel %s has only one knot; it needs two or more",
                     knot_file->name, knot->line, pixel);
}

static bool is_needed(const struct knot_file *knot_file, const struct knot *knot)
{
    return knot->pixel == ANY_PIXEL ||
           knot->pixel - knot_file->shard.first_pixel < knot_file->shard.pixel_count;
}

static void fill(struct calibration *out, const struct knot_file *knot_file)
{
    uint32_t n_shared = 0;
    for (const struct knot *knot = knot_file->knots; knot < knot_file->knots + knot_file->n_knots;
         knot++) {
        if (!is_needed(knot_file, knot)) {
            continue;
        }
        if (knot->pixel == ANY_PIXEL) {
            n_shared++;
        } else if (out->knot_count[knot->pixel - knot_file->shard.first_pixel]++ == 0) {
            out->knot_start[knot->pixel - knot_file->shard.first_pixel] = out->n_knots;
        }
        out->knot_bin[out->n_knots] = knot->bin;
        out->knot_value[out->n_knots++] = knot->value;
    }
    for (uint32_t p = 0; n_shared && p < out->n_pixels; p++) {
        if (out->knot_count[p] == 0) {
            out->knot_start[p] = out->n_knots - n_shared;
            out->knot_count[p] = n_shared;
        }
    }
}

/* Widens the range of values by the line from one knot to the next, as far as it lies over bins. */
static void cover(struct calibration *out, const struct knot *knot, uint32_t n_bins, bool is_first,
                  bool is_last)
{
    const double edges[] = {-0.5, n_bins - 0.5};
    const double from = is_first ? edges[0] : MAX(edges[0], knot[0].bin);
    const double to = is_last ? edges[1] : MIN(edges[1], knot[1].bin);
    for (int i = 0; i < 2 && from <= to; i++) {
        const double fraction =
            ((i ? to : from) - knot[0].bin) / ((double)knot[1].bin - knot[0].bin);
        const double value = knot[0].value + fraction * ((double)knot[1].value - knot[0].value);
        out->lowest = MIN(out->lowest, value);
        out->highest = MAX(out->highest, value);
    }
}

/* Shards must agree on a spectrum's axis, so the pixels of other shards count too. */
static void find_range(struct calibration *out, const struct knot_file *knot_file)
{
    const struct knot *first = knot_file->knots, *last = first + knot_file->n_knots - 1;
    out->lowest = INFINITY;
    out->highest = -INFINITY;
    for (const struct knot *knot = first; knot < last; knot++) {
        if (knot[0].pixel == knot[1].pixel) {
            cover(out, knot, knot_file->shard.n_bins,
                  knot == first || knot[-1].pixel != knot->pixel,
                  knot + 1 == last || knot[2].pixel != knot->pixel);
        }
    }
}

static int build(struct calibration *out, struct knot_file *knot_file, struct error *error)
{
    qsort(knot_file->knots, knot_file->n_knots, sizeof(*knot_file->knots), compare_knots);
    size_t n_needed = 0;
    for (size_t i = 0; i < knot_file->n_knots; i++) {
        if (check_sorted_knot(knot_file, i, error)) {
            return -EINVAL;
        }
        n_needed += is_needed(knot_file, &knot_file->knots[i]);
    }
    *out =
        (struct calibration){.kind = CALIBRATION_KNOTS, .n_pixels = knot_file->shard.pixel_count};
    out->knot_start = calloc(out->n_pixels, sizeof(uint32_t));
    out->knot_count = calloc(out->n_pixels, sizeof(uint32_t));
    out->knot_bin = calloc(n_needed + 1, sizeof(float));
    out->knot_value = calloc(n_needed + 1, sizeof(float));
    if (!out->knot_start || !out->knot_count || !out->knot_bin || !out->knot_value) {
        calibration_clear(out);
        return error_set(error, ENOMEM, "no memory to read %s", knot_file->name);
    }
    fill(out, knot_file);
    find_range(out, knot_file);
    return 0;
}

static int parse(struct calibration *out, struct knot_file *knot_file, struct span text,
                 struct error *error)
{
    int result = text_file_body(&text, knot_file->name, error);
    if (result) {
        return result;
    }
    result = find_header(knot_file, text, error);
    if (result) {
        return result;
    }
    result = read_knots(knot_file, error);
    if (result) {
        return result;
    }
    return build(out, knot_file, error);
}

int calibration_file_parse(struct calibration *out, struct span text, const char *name,
                           struct calibration_shard shard, struct error *error)
{
    struct knot_file knot_file = {.name = name, .shard = shard};
    const int result = parse(out, &knot_file, text, error);
    free(knot_file.knots);
    return result;
}

int calibration_file_load(struct calibration *out, const char *path, struct calibration_shard shard,
                          struct error *error)
{
    char *text;
    size_t bytes;
    int result = text_file_read(&text, &bytes, path, MAX_FILE_MIB, error);
    if (result == 0) {
        result = calibration_file_parse(out, (struct span){text, text + bytes}, path, shard, error);
        free(text);
    }
    return result;
}
