#include "proto/fields.h"

#include <string.h>

#include "support/numbers.h"

enum {
    PEAKS = RESULT_PEAKS,
    HISTOGRAMS = RESULT_HISTOGRAMS,
    POINTS = RESULT_POINTS,
    MAPS = RESULT_COUNTS | RESULT_MEAN | RESULT_PHASOR,
    FRAMES = PEAKS | POINTS | MAPS | HISTOGRAMS | RESULT_CUBE | RESULT_PIXEL | RESULT_REGION |
             RESULT_SPECTRUM,
    ALL = FRAMES | RESULT_NOTICE,
};

#define FIELD(member, ...)                                                                         \
    {                                                                                              \
#member, offsetof(struct result_fields, member), .kinds = __VA_ARGS__                      \
    }

const struct field FIELDS[] = {
    FIELD(version, ALL, FIELD_NUMBER, PIXHIST_U64, .constant = true),
    FIELD(instance, ALL, FIELD_NUMBER, PIXHIST_U64),
    FIELD(sequence, ALL, FIELD_NUMBER, PIXHIST_U64),
    FIELD(rows, FRAMES, FIELD_NUMBER, PIXHIST_U64, .constant = true),
    FIELD(columns, FRAMES, FIELD_NUMBER, PIXHIST_U64, .constant = true),
    FIELD(bins, FRAMES, FIELD_NUMBER, PIXHIST_U64, .constant = true),
    FIELD(first_pixel, FRAMES, FIELD_NUMBER, PIXHIST_U64, .constant = true),
    FIELD(pixel_count, FRAMES, FIELD_NUMBER, PIXHIST_U64, .constant = true),
    FIELD(first_frame, FRAMES, FIELD_NUMBER, PIXHIST_U64),
    FIELD(frames, FRAMES, FIELD_NUMBER, PIXHIST_U64),
    FIELD(run, FRAMES, FIELD_NUMBER, PIXHIST_U64),
    FIELD(frame, FRAMES, FIELD_NUMBER, PIXHIST_U64),
    FIELD(complete, FRAMES, FIELD_BOOLEAN, PIXHIST_U8),
    FIELD(last, FRAMES, FIELD_BOOLEAN, PIXHIST_U8),
    FIELD(time_ns, FRAMES, FIELD_NUMBER, PIXHIST_U64, "ns"),
    FIELD(received_ns, FRAMES, FIELD_NUMBER, PIXHIST_U64, "ns"),

    FIELD(count, PEAKS, FIELD_PER_PIXEL, PIXHIST_U8),
    FIELD(position, PEAKS, FIELD_PER_PEAK, PIXHIST_F32, "bins"),
    FIELD(counts, PEAKS, FIELD_PER_PEAK, PIXHIST_F32, "counts"),
    FIELD(width, PEAKS, FIELD_PER_PEAK, PIXHIST_F32, "bins"),
    FIELD(background, PEAKS, FIELD_PER_PEAK, PIXHIST_F32, "counts/bin"),
    FIELD(significance, PEAKS, FIELD_PER_PEAK, PIXHIST_F32),
    FIELD(value, PEAKS, FIELD_PER_PEAK, PIXHIST_F32, .calibrated = true),

    FIELD(pixel, POINTS, FIELD_PER_POINT, PIXHIST_U32),
    FIELD(position, POINTS, FIELD_PER_POINT, PIXHIST_F32, "bins"),
    FIELD(counts, POINTS, FIELD_PER_POINT, PIXHIST_F32, "counts"),
    FIELD(width, POINTS, FIELD_PER_POINT, PIXHIST_F32, "bins"),
    FIELD(background, POINTS, FIELD_PER_POINT, PIXHIST_F32, "counts/bin"),
    FIELD(significance, POINTS, FIELD_PER_POINT, PIXHIST_F32),
    FIELD(value, POINTS, FIELD_PER_POINT, PIXHIST_F32, .calibrated = true),

    FIELD(names, RESULT_COUNTS | RESULT_MEAN, FIELD_NAMES),
    FIELD(counts, RESULT_COUNTS, FIELD_PER_WINDOW, PIXHIST_U64, "counts", .narrows = true),
    FIELD(mean, RESULT_MEAN, FIELD_PER_WINDOW, PIXHIST_F32, "bins"),
    FIELD(spread, RESULT_MEAN, FIELD_PER_WINDOW, PIXHIST_F32, "bins"),
    FIELD(value, RESULT_MEAN, FIELD_PER_WINDOW, PIXHIST_F32, .calibrated = true),
    FIELD(g, RESULT_PHASOR, FIELD_PER_PIXEL, PIXHIST_F32),
    FIELD(s, RESULT_PHASOR, FIELD_PER_PIXEL, PIXHIST_F32),
    FIELD(counts, RESULT_PHASOR, FIELD_PER_PIXEL, PIXHIST_F32, "counts"),

    FIELD(unit, PEAKS | POINTS | RESULT_MEAN, FIELD_TEXT, .calibrated = true),
    FIELD(valid, PEAKS, FIELD_PER_PIXEL, PIXHIST_U64, "counts"),
    FIELD(invalid, PEAKS, FIELD_PER_PIXEL, PIXHIST_U64, "counts"),
    FIELD(frames_present, PEAKS | HISTOGRAMS, FIELD_PER_PIXEL, PIXHIST_U32),
    FIELD(flags, PEAKS | MAPS | HISTOGRAMS | RESULT_CUBE, FIELD_PER_PIXEL, PIXHIST_U8),
    FIELD(latency_ns, PEAKS | POINTS | MAPS, FIELD_LATENCY, PIXHIST_U64, "ns"),

    FIELD(valid, HISTOGRAMS, FIELD_PER_PIXEL_AND_BIN, PIXHIST_U32, "counts"),
    FIELD(invalid, HISTOGRAMS, FIELD_PER_PIXEL_AND_BIN, PIXHIST_U32, "counts"),
    FIELD(valid, RESULT_PIXEL, FIELD_PER_BIN, PIXHIST_U32, "counts"),
    FIELD(invalid, RESULT_PIXEL, FIELD_PER_BIN, PIXHIST_U32, "counts"),
    FIELD(valid, RESULT_REGION, FIELD_PER_BIN, PIXHIST_U64, "counts"),
    FIELD(invalid, RESULT_REGION, FIELD_PER_BIN, PIXHIST_U64, "counts"),
    FIELD(start, RESULT_SPECTRUM, FIELD_REAL, PIXHIST_F64),
    FIELD(step, RESULT_SPECTRUM, FIELD_REAL, PIXHIST_F64),
    FIELD(unit, RESULT_SPECTRUM, FIELD_TEXT),
    FIELD(valid, RESULT_SPECTRUM, FIELD_PER_STEP, PIXHIST_F64, "counts"),
    FIELD(invalid, RESULT_SPECTRUM, FIELD_PER_STEP, PIXHIST_F64, "counts"),
    FIELD(indptr, RESULT_CUBE, FIELD_LIST),
    FIELD(indices, RESULT_CUBE, FIELD_LIST),
    FIELD(data, RESULT_CUBE, FIELD_LIST),
    {0},
};

_Static_assert(sizeof(FIELDS) <= MAX_FIELDS * sizeof(FIELDS[0]), "raise MAX_FIELDS");

enum result_kind result_kind_of(const char *topic)
{
    static const struct {
        const char *name; /* One that ends in a slash is only the topic's start. */
        enum result_kind kind;
    } TOPICS[] = {
        {"peaks", RESULT_PEAKS},   {"points", RESULT_POINTS},      {"map/counts", RESULT_COUNTS},
        {"map/mean", RESULT_MEAN}, {"map/phasor", RESULT_PHASOR},  {"hist/", RESULT_PIXEL},
        {"sum/", RESULT_REGION},   {"spectrum/", RESULT_SPECTRUM}, {"exposure", RESULT_HISTOGRAMS},
        {"cube", RESULT_CUBE},     {"status", RESULT_NOTICE},      {"calibration", RESULT_NOTICE},
    };
    for (size_t i = 0; i < ARRAY_SIZE(TOPICS); i++) {
        const char *name = TOPICS[i].name;
        const size_t length = strlen(name);
        if (strncmp(topic, name, length + (name[length - 1] != '/')) == 0) {
            return TOPICS[i].kind;
        }
    }
    return 0;
}

void *field_member(const struct field *field, const struct result_fields *fields)
{
    return (char *)fields + field->offset;
}

struct pixhist_array field_array(const struct field *field, const struct result_fields *fields)
{
    const struct pixhist_array *member = field_member(field, fields);
    const size_t n_pixels = fields->pixel_count, n_bins = fields->bins;
    switch (field->shape) {
    case FIELD_PER_PIXEL:
        return (struct pixhist_array){field->type, 1, {n_pixels, 1}, member->data};
    case FIELD_PER_PEAK:
        return (struct pixhist_array){field->type, 2, {n_pixels, fields->max_peaks}, member->data};
    case FIELD_PER_WINDOW:
        return (struct pixhist_array){field->narrows ? member->type : field->type,
                                      2,
                                      {n_pixels, fields->n_windows},
                                      member->data};
    case FIELD_PER_POINT:
        return (struct pixhist_array){field->type, 1, {fields->n_points, 1}, member->data};
    case FIELD_PER_STEP:
        return (struct pixhist_array){field->type, 1, {fields->n_steps, 1}, member->data};
    case FIELD_PER_BIN:
        return (struct pixhist_array){field->type, 1, {n_bins, 1}, member->data};
    case FIELD_PER_PIXEL_AND_BIN:
        return (struct pixhist_array){field->type, 2, {n_pixels, n_bins}, member->data};
    default:
        return *member;
    }
}
