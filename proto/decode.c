#include "proto/decode.h"

#include <errno.h>
#include <math.h>
#include <string.h>

static bool read_names(struct result_fields *fields, struct pixhist_value list)
{
    if (list.kind != PIXHIST_ITEMS) {
        return false;
    }
    struct pixhist_value name = pixhist_next(&list);
    for (; name.kind == PIXHIST_TEXT && fields->n_windows < MAX_WINDOWS;
         name = pixhist_next(&list)) {
        fields->names[fields->n_windows++] = name;
    }
    return name.kind == PIXHIST_ABSENT && fields->n_windows > 0;
}

/* Stores the value, and says whether it is what the field needs. */
static bool read_field(struct result_fields *fields, const struct field *field,
                       struct pixhist_value value)
{
    void *member = field_member(field, fields);
    switch (field->shape) {
    case FIELD_NUMBER:
    case FIELD_LATENCY:
        *(uint64_t *)member = value.uint;
        /* A reply has no place in a topic's sequence. */
        return value.kind == PIXHIST_UINT ||
               (value.kind == PIXHIST_ABSENT && member == &fields->sequence);
    case FIELD_BOOLEAN:
        *(bool *)member = value.uint;
        return value.kind == PIXHIST_BOOL;
    case FIELD_REAL:
        *(double *)member = value.real;
        return value.kind == PIXHIST_REAL || value.kind == PIXHIST_UINT;
    case FIELD_NAMES:
        return read_names(fields, value);
    case FIELD_TEXT:
        *(struct pixhist_value *)member = value;
        return value.kind == PIXHIST_TEXT;
    default:
        *(struct pixhist_array *)member = value.array;
        const struct pixhist_array wanted = field_array(field, fields);
        return value.kind == PIXHIST_ARRAY && value.array.type == wanted.type &&
               !(field->narrows && wanted.type > PIXHIST_U64) &&
               value.array.shape[0] == wanted.shape[0] && value.array.shape[1] == wanted.shape[1];
    }
}

static bool is_count(uint64_t value, uint64_t max)
{
    return value >= 1 && value <= max;
}

static const char *check_sizes(const struct result_fields *fields)
{
    if (!is_count(fields->rows, MAX_PIXELS)) {
        return "rows";
    }
    if (!is_count(fields->columns, MAX_PIXELS / fields->rows)) {
        return "columns";
    }
    if (!is_count(fields->bins, MAX_BINS)) {
        return "bins";
    }
    const uint64_t n_pixels = fields->rows * fields->columns;
    if (fields->first_pixel >= n_pixels) {
        return "first_pixel";
    }
    return is_count(fields->pixel_count, n_pixels - fields->first_pixel) ? NULL : "pixel_count";
}

static const char *check_peaks(const struct result_fields *fields)
{
    if (!is_count(fields->max_peaks, MAX_PEAKS)) {
        return "position";
    }
    const uint8_t *count = fields->count.data;
    for (size_t pixel = 0; pixel < fields->pixel_count; pixel++) {
        if (count[pixel] > fields->max_peaks) {
            return "count";
        }
    }
    return NULL;
}

static const char *check_points(const struct result_fields *fields)
{
    for (size_t i = 0; i < fields->n_points; i++) {
        if (pixhist_array_uint(&fields->pixel, i) - fields->first_pixel >= fields->pixel_count) {
            return "pixel";
        }
    }
    return NULL;
}

static const char *check_spectrum(const struct result_fields *fields)
{
    if (!isfinite(fields->start)) {
        return "start";
    }
    if (!isfinite(fields->step) || fields->step <= 0) {
        return "step";
    }
    return is_count(fields->n_steps, MAX_SPECTRUM_STEPS) ? NULL : "valid";
}

const char *decode_fields(struct result_fields *fields, enum result_kind kind,
                          struct pixhist_value map)
{
    *fields = (struct result_fields){
        .max_peaks = pixhist_get(map, "position").array.shape[1],
        .n_points = kind == RESULT_POINTS ? pixhist_get(map, "pixel").array.shape[0] : 0,
        .n_steps = pixhist_get(map, "valid").array.shape[0],
    };
    const bool is_calibrated = pixhist_get(map, "value").kind != PIXHIST_ABSENT;
    for (const struct field *field = FIELDS; field->key; field++) {
        const bool is_due = (field->kinds & kind) && (is_calibrated || !field->calibrated);
        if (is_due && !read_field(fields, field, pixhist_get(map, field->key))) {
            return field->key;
        }
    }
    if (fields->version != PIXHIST_RESULTS_VERSION) {
        return "version";
    }
    const char *bad_key = check_sizes(fields);
    if (bad_key) {
        return bad_key;
    }
    switch (kind) {
    case RESULT_PEAKS:
        return check_peaks(fields);
    case RESULT_POINTS:
        return check_points(fields);
    case RESULT_SPECTRUM:
        return check_spectrum(fields);
    default:
        return NULL;
    }
}

int decode_peaks(struct result_fields *fields, const void *message, size_t bytes,
                 struct error *error)
{
    struct pixhist_result result;
    const char *fault = pixhist_result_decode(&result, message, bytes);
    if (fault) {
        return error_set(error, EBADMSG, "cannot read a result message: %s", fault);
    }
    if (strcmp(result.topic, "peaks") != 0) {
        return error_set(error, ENOMSG, "the topic is '%.64s', not 'peaks'", result.topic);
    }
    const char *bad_key = decode_fields(fields, RESULT_PEAKS, result.map);
    if (bad_key) {
        return error_set(error, EBADMSG, "a peaks message has a missing or unusable '%s'", bad_key);
    }
    return 0;
}
