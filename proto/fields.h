/* fields.h - the keys of the result messages, as one table. The daemon's encoder, the tools'
 * decoder and the recorder all walk it, so a new key is a member here and a row in fields.c. */
#pragma once
#include <pixhist/results.h>

#include "proto/limits.h"

/* As bits, so that a field can belong to several. */
enum result_kind {
    RESULT_PEAKS = 1,
    RESULT_HISTOGRAMS = 2, /* An exposure or a snapshot. */
    RESULT_CUBE = 4,
    RESULT_PIXEL = 8,   /* hist/N */
    RESULT_REGION = 16, /* sum/... */
    RESULT_NOTICE = 32, /* status and calibration, whose other keys are not in the table. */
    RESULT_COUNTS = 64, /* map/counts */
    RESULT_MEAN = 128,
    RESULT_PHASOR = 256,
    RESULT_POINTS = 512,
    RESULT_SPECTRUM = 1024,
};

/* The kind of a topic's messages, or 0 if there is no such topic. What follows the slash of a
 * `hist`, `sum` or `spectrum` topic is not checked. */
enum result_kind result_kind_of(const char *topic);

/* The `sequence` of a reply, which is left out of the message. */
#define NO_SEQUENCE UINT64_MAX

/* One message's values, which docs/protocol.md explains. Arrays and text are borrowed. */
struct result_fields {
    uint64_t version, instance, sequence;
    uint64_t rows, columns, bins, first_pixel, pixel_count;
    uint64_t first_frame, frames, run, frame;
    bool complete, last;
    uint64_t time_ns, received_ns, latency_ns;

    uint64_t max_peaks, n_windows, n_points, n_steps; /* No keys: these are arrays' dimensions. */
    struct pixhist_array count, position, counts, width, background, significance;
    struct pixhist_array value; /* With the unit, only if there is a calibration. */
    struct pixhist_value unit;
    struct pixhist_array valid, invalid, frames_present, flags;
    struct pixhist_array indptr, indices, data;
    struct pixhist_value names[MAX_WINDOWS];
    struct pixhist_array mean, spread, g, s, pixel;
    double start, step;
};

enum field_shape {
    FIELD_NUMBER,
    FIELD_LATENCY, /* A number that is measured as it is written. */
    FIELD_BOOLEAN,
    FIELD_REAL,
    FIELD_TEXT,
    FIELD_NAMES,      /* A text for each window. */
    FIELD_PER_PIXEL,  /* This and the rest are arrays. */
    FIELD_PER_PEAK,   /* [pixel][peak] */
    FIELD_PER_WINDOW, /* [pixel][window] */
    FIELD_PER_POINT,
    FIELD_PER_STEP,
    FIELD_PER_BIN,
    FIELD_PER_PIXEL_AND_BIN,
    FIELD_LIST, /* Of any length and unsigned type. */
};

struct field {
    const char *key;
    size_t offset;  /* Of its member. */
    unsigned kinds; /* The messages that have it. */
    enum field_shape shape;
    enum pixhist_type type; /* Of its elements, or that in which a recording stores it. */
    const char *units;      /* Or NULL. */
    /* It is sent only with a calibration, and is in the calibration's unit. */
    bool calibrated;
    bool narrows;  /* It is sent as any unsigned type that holds its elements. */
    bool constant; /* It describes the format or the detector, not the frame. */
};

enum {
    MAX_FIELDS = 80,
};

extern const struct field FIELDS[]; /* In the order of the message. Ends with a NULL key. */

/* The member that holds a field. Like strchr(), it serves readers and writers alike. */
void *field_member(const struct field *field, const struct result_fields *fields);

/* An array field with the type and shape that it must have in this message. */
struct pixhist_array field_array(const struct field *field, const struct result_fields *fields);
