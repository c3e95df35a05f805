#include "proto/fields.h"

enum {
    PEAKS = RESULT_PEAKS,
    HISTOGRAMS = RESULT_HISTOGRAMS,
    FRAMES = PEAKS | HISTOGRAMS | RESULT_CUBE | RESULT_PIXEL | RESULT_REGION,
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
    FIELD(unit, PEAKS, FIELD_TEXT, .calibrated = true),
    FIELD(valid, PEAKS, FIELD_PER_PIXEL, PIXHIST_U64, "counts"),
    FIELD(invalid, PEAKS, FIELD_PER_PIXEL, PIXHIST_U64, "counts"),
    FIELD(frames_present, PEAKS | HISTOGRAMS, FIELD_PER_PIXEL, PIXHIST_U32),
    FIELD(flags, PEAKS | HISTOGRAMS | RESULT_CUBE, FIELD_PER_PIXEL, PIXHIST_U8),
    FIELD(latency_ns, PEAKS, FIELD_LATENCY, PIXHIST_U64, "ns"),

    FIELD(valid, HISTOGRAMS, FIELD_PER_PIXEL_AND_BIN, PIXHIST_U32, "counts"),
    FIELD(invalid, HISTOGRAMS, FIELD_PER_PIXEL_AND_BIN, PIXHIST_U32, "counts"),
    FIELD(valid, RESULT_PIXEL, FIELD_PER_BIN, PIXHIST_U32, "counts"),
    FIELD(invalid, RESULT_PIXEL, FIELD_PER_BIN, PIXHIST_U32, "counts"),
    FIELD(valid, RESULT_REGION, FIELD_PER_BIN, PIXHIST_U64, "counts"),
    FIELD(invalid, RESULT_REGION, FIELD_PER_BIN, PIXHIST_U64, "counts"),
    FIELD(indptr, RESULT_CUBE, FIELD_LIST),
    FIELD(indices, RESULT_CUBE, FIELD_LIST),
    FIELD(data, RESULT_CUBE, FIELD_LIST),
    {0},
};

_Static_assert(sizeof(FIELDS) <= MAX_FIELDS * sizeof(FIELDS[0]), "raise MAX_FIELDS");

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
    case FIELD_PER_BIN:
        return (struct pixhist_array){field->type, 1, {n_bins, 1}, member->data};
    case FIELD_PER_PIXEL_AND_BIN:
        return (struct pixhist_array){field->type, 2, {n_pixels, n_bins}, member->data};
    default:
        return *member;
    }
}
