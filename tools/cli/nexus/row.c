#include "tools/cli/nexus/row.h"

#include <errno.h>
#include <string.h>

#include "proto/decode.h"
#include "support/numbers.h"

static uint64_t depth_of(const struct result_fields *fields, enum result_kind kind)
{
    switch (kind) {
    case RESULT_PEAKS:
        return fields->max_peaks;
    case RESULT_COUNTS:
    case RESULT_MEAN:
        return fields->n_windows;
    case RESULT_SPECTRUM:
        return fields->n_steps;
    case RESULT_PHASOR:
    case RESULT_POINTS:
        return 0;
    default:
        return fields->bins;
    }
}

/* The copy starts zeroed. */
static void copy_text(char *copy, size_t size, struct pixhist_value text)
{
    if (text.data) {
        memcpy(copy, text.data, MIN(text.bytes, size - 1));
    }
}

int row_read(struct row *row, const char *topic, struct pixhist_value map, struct error *error)
{
    *row = (struct row){.topic = topic, .kind = result_kind_of(topic), .map = map};
    const struct result_fields *fields = &row->fields;
    const char *bad_key = decode_fields(&row->fields, row->kind, map);
    if (bad_key) {
        return error_set(error, EBADMSG, "its '%s' is missing or unusable", bad_key);
    }
    row->shape = (struct row_shape){
        .rows = fields->rows,
        .columns = fields->columns,
        .bins = fields->bins,
        .first_pixel = fields->first_pixel,
        .pixel_count = fields->pixel_count,
        .depth = depth_of(fields, row->kind),
        .start = fields->start,
        .step = fields->step,
    };
    for (size_t i = 0; i < fields->n_windows; i++) {
        copy_text(row->shape.names[i], sizeof(row->shape.names[i]), fields->names[i]);
    }
    copy_text(row->unit, sizeof(row->unit), fields->unit);
    return 0;
}
