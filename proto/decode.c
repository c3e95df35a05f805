#include "proto/decode.h"

#include <errno.h>
#include <string.h>

/* Reads on after a fault, so that the caller checks once. */
struct reader {
    struct pixhist_value map;
    const char *bad_key; /* The first. */
};

static void require(struct reader *reader, const char *key, bool holds)
{
    if (!holds && !reader->bad_key) {
        reader->bad_key = key;
    }
}

static uint64_t read_uint(struct reader *reader, const char *key, uint64_t min, uint64_t max)
{
    const struct pixhist_value value = pixhist_get(reader->map, key);
    require(reader, key, value.kind == PIXHIST_UINT && value.uint >= min && value.uint <= max);
    return value.uint;
}

static bool read_bool(struct reader *reader, const char *key)
{
    const struct pixhist_value value = pixhist_get(reader->map, key);
    require(reader, key, value.kind == PIXHIST_BOOL);
    return value.uint;
}

static struct pixhist_array read_array(struct reader *reader, const char *key,
                                       enum pixhist_type type, size_t rows, size_t columns)
{
    const struct pixhist_array array = pixhist_get(reader->map, key).array;
    require(reader, key, array.type == type && array.shape[0] == rows && array.shape[1] == columns);
    return array;
}

static void read_identity(struct peaks_frame *frame, struct reader *reader)
{
    read_uint(reader, "version", PIXHIST_RESULTS_VERSION, PIXHIST_RESULTS_VERSION);
    frame->instance = read_uint(reader, "instance", 0, UINT64_MAX);
    frame->sequence = read_uint(reader, "sequence", 0, UINT64_MAX);
    frame->run = read_uint(reader, "run", 0, UINT64_MAX);
    frame->frame = read_uint(reader, "frame", 0, UINT64_MAX);
    frame->first_frame = read_uint(reader, "first_frame", 0, UINT64_MAX);
    frame->frames = read_uint(reader, "frames", 0, UINT64_MAX);
    frame->time_ns = read_uint(reader, "time_ns", 0, UINT64_MAX);
    frame->received_ns = read_uint(reader, "received_ns", 0, UINT64_MAX);
    frame->latency_ns = read_uint(reader, "latency_ns", 0, UINT64_MAX);
    frame->complete = read_bool(reader, "complete");
    frame->last = read_bool(reader, "last");
}

static void read_shape(struct peaks_frame *frame, struct reader *reader)
{
    frame->rows = read_uint(reader, "rows", 1, PEAKS_FRAME_MAX_PIXELS);
    frame->columns = read_uint(reader, "columns", 1, PEAKS_FRAME_MAX_PIXELS);
    frame->bins = read_uint(reader, "bins", 1, PEAKS_FRAME_MAX_BINS);
    const uint64_t n_pixels = (uint64_t)frame->rows * frame->columns;
    require(reader, "columns", n_pixels <= PEAKS_FRAME_MAX_PIXELS);
    frame->first_pixel = read_uint(reader, "first_pixel", 0, n_pixels - 1);
    frame->pixel_count = read_uint(reader, "pixel_count", 1, n_pixels - frame->first_pixel);
    const size_t max_peaks = pixhist_get(reader->map, "position").array.shape[1];
    require(reader, "position", max_peaks >= 1 && max_peaks <= PEAKS_FRAME_MAX_PEAKS);
    frame->max_peaks = max_peaks;
}

static void read_arrays(struct peaks_frame *frame, struct reader *reader)
{
    const size_t p = frame->pixel_count, k = frame->max_peaks;
    frame->count = read_array(reader, "count", PIXHIST_U8, p, 1);
    frame->flags = read_array(reader, "flags", PIXHIST_U8, p, 1);
    frame->valid = read_array(reader, "valid", PIXHIST_U64, p, 1);
    frame->invalid = read_array(reader, "invalid", PIXHIST_U64, p, 1);
    frame->frames_present = read_array(reader, "frames_present", PIXHIST_U32, p, 1);
    frame->position = read_array(reader, "position", PIXHIST_F32, p, k);
    frame->counts = read_array(reader, "counts", PIXHIST_F32, p, k);
    frame->width = read_array(reader, "width", PIXHIST_F32, p, k);
    frame->background = read_array(reader, "background", PIXHIST_F32, p, k);
    frame->significance = read_array(reader, "significance", PIXHIST_F32, p, k);
    if (pixhist_get(reader->map, "value").kind != PIXHIST_ABSENT) {
        frame->value = read_array(reader, "value", PIXHIST_F32, p, k);
        frame->unit = pixhist_get(reader->map, "unit");
        require(reader, "unit", frame->unit.kind == PIXHIST_TEXT);
    }
    for (size_t i = 0; i < p && !reader->bad_key; i++) {
        require(reader, "count", ((const uint8_t *)frame->count.data)[i] <= k);
    }
}

int peaks_frame_decode(struct peaks_frame *frame, const void *message, size_t bytes,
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
    struct reader reader = {.map = result.map};
    *frame = (struct peaks_frame){0};
    read_identity(frame, &reader);
    read_shape(frame, &reader);
    read_arrays(frame, &reader);
    if (reader.bad_key) {
        return error_set(error, EBADMSG, "a peaks message has a missing or unusable '%s'",
                         reader.bad_key);
    }
    return 0;
}
