#include "tools/cli/ctl/summary.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "proto/decode.h"
#include "support/numbers.h"
#include "tools/cli/json_text.h"

/* Of the elements that are not NaN. */
struct figures {
    size_t n_values, highest_at;
    double lowest, highest, total;
};

static struct figures measure(const struct pixhist_array *array, size_t first, size_t stride)
{
    struct figures figures = {.lowest = INFINITY, .highest = -INFINITY};
    for (size_t i = first; i < array->shape[0] * array->shape[1]; i += stride) {
        const double value = pixhist_array_double(array, i);
        if (isnan(value)) {
            continue;
        }
        figures.n_values++;
        figures.total += value;
        figures.lowest = MIN(figures.lowest, value);
        if (value > figures.highest) {
            figures.highest = value;
            figures.highest_at = i / array->shape[1];
        }
    }
    return figures;
}

/* ---- status and calibration ---- */

static void print_members(struct pixhist_value map, const char *prefix)
{
    for (struct pixhist_value key; (key = pixhist_next(&map)).kind == PIXHIST_TEXT;) {
        const struct pixhist_value value = pixhist_next(&map);
        char path[128];
        snprintf(path, sizeof(path), "%s%s%.*s", prefix, *prefix ? "." : "", (int)key.bytes,
                 key.data);
        if (value.kind == PIXHIST_MAP) {
            print_members(value, path);
        } else if (value.kind == PIXHIST_ARRAY) {
            const struct figures figures = measure(&value.array, 0, 1);
            printf("%-31s %zu values from %g to %g\n", path, figures.n_values, figures.lowest,
                   figures.highest);
        } else {
            printf("%-31s ", path);
            json_text_print(stdout, value);
            putchar('\n');
        }
    }
}

/* ---- Results of the sum ---- */

static void print_pixels(const struct result_fields *fields)
{
    static const struct {
        enum pixhist_pixel_flag flag;
        const char *name;
    } FLAGS[] = {{PIXHIST_MISSING, "missing"},
                 {PIXHIST_MASKED, "masked"},
                 {PIXHIST_SATURATED, "saturated"},
                 {PIXHIST_NO_CHUNK, "without a chunk"}};
    printf("pixels    %" PRIu64 " to %" PRIu64 " of %" PRIu64 " x %" PRIu64, fields->first_pixel,
           fields->first_pixel + fields->pixel_count - 1, fields->rows, fields->columns);
    for (size_t i = 0; i < ARRAY_SIZE(FLAGS); i++) {
        size_t n_pixels = 0;
        for (size_t pixel = 0; pixel < fields->flags.shape[0]; pixel++) {
            n_pixels += (pixhist_array_uint(&fields->flags, pixel) & FLAGS[i].flag) != 0;
        }
        if (n_pixels) {
            printf(", %zu %s", n_pixels, FLAGS[i].name);
        }
    }
    putchar('\n');
}

static void print_header(const struct result_fields *fields)
{
    printf("run       %" PRIu64 "\n", fields->run);
    printf("frames    %" PRIu64, fields->frames);
    if (fields->frames) {
        printf(", from %" PRIu64 " to %" PRIu64 "%s", fields->first_frame, fields->frame,
               fields->last ? ", the run's last" : "");
    }
    putchar('\n');
    print_pixels(fields);
    if (fields->step > 0) {
        printf("axis      %" PRIu64 " steps of %g from %g\n", fields->n_steps, fields->step,
               fields->start);
    }
    if (fields->unit.data) {
        fputs("unit      ", stdout);
        json_text_print(stdout, fields->unit);
        putchar('\n');
    }
    printf("\n%-14s %8s %12s %12s %12s  %-14s %14s\n", "", "values", "lowest", "mean", "highest",
           "at", "total");
}

static void name_place(char *place, size_t size, const struct result_fields *fields,
                       enum field_shape shape, size_t index)
{
    if (shape == FIELD_PER_BIN) {
        snprintf(place, size, "bin %zu", index);
    } else if (shape == FIELD_PER_STEP) {
        snprintf(place, size, "%g", fields->start + ((double)index + 0.5) * fields->step);
    } else {
        snprintf(place, size, "pixel %" PRIu64,
                 shape == FIELD_PER_POINT ? pixhist_array_uint(&fields->pixel, index)
                                          : fields->first_pixel + index);
    }
}

static void print_array(const struct result_fields *fields, const struct field *field,
                        size_t window)
{
    const struct figures figures =
        measure(field_member(field, fields), window, MAX(fields->n_windows, 1));
    printf("%-14s %8zu", field->key, figures.n_values);
    if (figures.n_values) {
        char place[32];
        name_place(place, sizeof(place), fields, field->shape, figures.highest_at);
        printf(" %12.7g %12.7g %12.7g  ", figures.lowest, figures.total / (double)figures.n_values,
               figures.highest);
        if (field->units && strcmp(field->units, "counts") == 0) {
            printf("%-14s %14.0f", place, figures.total);
        } else {
            fputs(place, stdout);
        }
    }
    putchar('\n');
}

static void print_arrays(const struct result_fields *fields, enum result_kind kind, size_t window)
{
    for (const struct field *field = FIELDS; field->key; field++) {
        if (!(field->kinds & kind) || field->shape < FIELD_PER_PIXEL) {
            continue;
        }
        const struct pixhist_array *array = field_member(field, fields);
        if (array->data && array != &fields->flags && array != &fields->pixel) {
            print_array(fields, field, window);
        }
    }
}

int summary_print(const char *topic, struct pixhist_value map, struct error *error)
{
    const enum result_kind kind = result_kind_of(topic);
    if (!kind || kind == RESULT_NOTICE) {
        print_members(map, "");
        return 0;
    }
    struct result_fields fields;
    const char *bad_key = decode_fields(&fields, kind, map);
    if (bad_key) {
        return error_set(error, EBADMSG, "the daemon's %s has a missing or unusable '%s'", topic,
                         bad_key);
    }
    print_header(&fields);
    for (size_t window = 0; window < MAX(fields.n_windows, 1); window++) {
        if (fields.n_windows) {
            fputs("window ", stdout);
            json_text_print(stdout, fields.names[window]);
            putchar('\n');
        }
        print_arrays(&fields, kind, window);
    }
    return 0;
}
