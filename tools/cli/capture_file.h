/* capture_file.h - the file of raw event messages that docs/capture.md describes.
 * Works on any stream, a pipe or fmemopen()'s too, which the caller opens and closes. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "support/error.h"

enum {
    CAPTURE_VERSION = 1,
    CAPTURE_MAX_LANES = 256,
};

struct capture_header {
    uint64_t start_ns; /* Unix time. */
    uint32_t n_lanes;
};

/* One part of a ZeroMQ message; a well-formed event message has just one. */
struct capture_record {
    uint64_t time_ns; /* Since start_ns. */
    uint32_t bytes;
    uint16_t lane;
    bool has_more; /* The next record is part of the same message. */
};

/* These return false, with errno set, if the stream does not take the bytes. */
bool capture_write_header(FILE *file, const struct capture_header *header);
bool capture_write_record(FILE *file, const struct capture_record *record, const void *data);
bool capture_write_end(FILE *file, uint64_t time_ns);

struct capture_reader {
    struct capture_header header;
    uint64_t offset; /* Of the next byte in the file. */
    void *data;      /* What capture_read_data() read last. */

    FILE *file;
    size_t capacity;
    uint32_t unread_bytes;
};

/* These return a negative errno on failure: -ENODATA if the file is cut short, -EBADMSG if it is
 * damaged or no capture, -ENOTSUP for a later version. Memory grows only with bytes really read. */
int capture_reader_open(struct capture_reader *reader, FILE *file, struct error *error);

/* Returns 1 for a record, or 0 at the end. Passes over the last record's data if it is unread. */
int capture_read_record(struct capture_reader *reader, struct capture_record *record,
                        struct error *error);
int capture_read_data(struct capture_reader *reader, struct error *error);

void capture_reader_close(struct capture_reader *reader); /* After a failed open too. */
