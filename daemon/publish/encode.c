#include "daemon/publish/encode.h"

#include <string.h>

void *report_vector(struct pixhist_writer *writer, const char *key, enum pixhist_type type,
                    size_t length, const void *data)
{
    return pixhist_put_array(writer, key, &(struct pixhist_array){type, 1, {length, 1}, data});
}

void report_envelope(struct pixhist_writer *writer, const struct identity *identity,
                     uint64_t sequence)
{
    pixhist_put_uint(writer, "version", PIXHIST_RESULTS_VERSION);
    pixhist_put_uint(writer, "instance", identity->instance);
    if (sequence != REPORT_NO_SEQUENCE) {
        pixhist_put_uint(writer, "sequence", sequence);
    }
}

void report_summary(struct pixhist_writer *writer, const struct identity *identity,
                    uint64_t sequence, const struct summary *summary)
{
    report_envelope(writer, identity, sequence);
    pixhist_put_uint(writer, "rows", identity->rows);
    pixhist_put_uint(writer, "columns", identity->columns);
    pixhist_put_uint(writer, "bins", identity->n_bins);
    pixhist_put_uint(writer, "first_pixel", identity->shard.first);
    pixhist_put_uint(writer, "pixel_count", identity->shard.count);
    pixhist_put_uint(writer, "first_frame", summary->first_frame);
    pixhist_put_uint(writer, "frames", summary->n_frames);
    pixhist_put_uint(writer, "run", summary->run);
    pixhist_put_uint(writer, "frame", summary->frame);
    pixhist_put_bool(writer, "complete", summary->complete);
    pixhist_put_bool(writer, "last", summary->last);
    pixhist_put_uint(writer, "time_ns", summary->time_ns);
    pixhist_put_uint(writer, "received_ns", summary->received_ns);
}

void report_pixel_state(struct pixhist_writer *writer, uint32_t n_pixels,
                        const struct summary *summary)
{
    report_vector(writer, "frames_present", PIXHIST_U32, n_pixels, summary->frames_present);
    report_vector(writer, "flags", PIXHIST_U8, n_pixels, summary->flags);
}

void report_peaks(struct pixhist_writer *writer, uint32_t n_pixels, const struct results *results,
                  const struct live_settings *live)
{
    const bool calibrated = live->calibration.kind != CALIBRATION_NONE;
    const char *const keys[] = {"position",   "counts",       "width",
                                "background", "significance", "value"};
    const float *const arrays[] = {results->position,   results->counts,       results->width,
                                   results->background, results->significance, results->value};
    report_vector(writer, "count", PIXHIST_U8, n_pixels, results->count);
    for (size_t i = 0; i < (calibrated ? 6U : 5U); i++) {
        pixhist_put_array(
            writer, keys[i],
            &(struct pixhist_array){PIXHIST_F32, 2, {n_pixels, results->n_peaks}, arrays[i]});
    }
    if (calibrated) {
        pixhist_put_text(writer, "unit", live->unit);
    }
    report_vector(writer, "valid", PIXHIST_U64, n_pixels, results->valid);
    report_vector(writer, "invalid", PIXHIST_U64, n_pixels, results->invalid);
}

static void put_counts(struct pixhist_writer *writer, const char *key, size_t n_bins,
                       const uint64_t *counts, bool narrow)
{
    if (!narrow) {
        report_vector(writer, key, PIXHIST_U64, n_bins, counts);
        return;
    }
    char *elements = report_vector(writer, key, PIXHIST_U32, n_bins, NULL);
    for (size_t bin = 0; elements && bin < n_bins; bin++) {
        const uint32_t count = (uint32_t)counts[bin];
        memcpy(elements + bin * sizeof(count), &count, sizeof(count));
    }
}

void report_region(struct pixhist_writer *writer, uint32_t n_bins, const uint64_t *counts,
                   bool narrow)
{
    put_counts(writer, "valid", n_bins, counts, narrow);
    put_counts(writer, "invalid", n_bins, counts + n_bins, narrow);
}

void report_calibration(struct pixhist_writer *writer, const struct live_settings *live)
{
    const struct calibration *table = &live->calibration;
    if (table->kind == CALIBRATION_NONE) {
        pixhist_put_null(writer, "calibration");
        return;
    }
    pixhist_open_map(writer, "calibration");
    pixhist_put_text(writer, "unit", live->unit);
    if (table->kind == CALIBRATION_LINEAR) {
        pixhist_put_real(writer, "scale", table->scale);
        pixhist_put_real(writer, "offset", table->offset);
    } else {
        report_vector(writer, "knot_start", PIXHIST_U32, table->n_pixels, table->knot_start);
        report_vector(writer, "knot_count", PIXHIST_U32, table->n_pixels, table->knot_count);
        report_vector(writer, "knot_bin", PIXHIST_F32, table->n_knots, table->knot_bin);
        report_vector(writer, "knot_value", PIXHIST_F32, table->n_knots, table->knot_value);
    }
    pixhist_close(writer);
}

static void put_json(struct pixhist_writer *writer, const char *key, json_t *value)
{
    switch (json_typeof(value)) {
    case JSON_OBJECT:
        pixhist_open_map(writer, key);
        report_members(writer, value);
        pixhist_close(writer);
        break;
    case JSON_ARRAY:
        pixhist_open_list(writer, key);
        for (size_t i = 0; i < json_array_size(value); i++) {
            put_json(writer, NULL, json_array_get(value, i));
        }
        pixhist_close(writer);
        break;
    case JSON_STRING:
        pixhist_put_text(writer, key, json_string_value(value));
        break;
    case JSON_INTEGER:
        pixhist_put_int(writer, key, json_integer_value(value));
        break;
    case JSON_REAL:
        pixhist_put_real(writer, key, json_real_value(value));
        break;
    case JSON_TRUE:
    case JSON_FALSE:
        pixhist_put_bool(writer, key, json_is_true(value));
        break;
    case JSON_NULL:
        pixhist_put_null(writer, key);
        break;
    }
}

void report_members(struct pixhist_writer *writer, json_t *object)
{
    for (void *i = json_object_iter(object); i; i = json_object_iter_next(object, i)) {
        put_json(writer, json_object_iter_key(i), json_object_iter_value(i));
    }
}
