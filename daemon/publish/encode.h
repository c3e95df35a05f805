/* encode.h - the keys of each message that the daemon publishes. */
#pragma once
#include <jansson.h>
#include <pixhist/results.h>

#include "daemon/compute/live_settings.h"
#include "daemon/compute/summary.h"

#define REPORT_NO_SEQUENCE UINT64_MAX

/* What never changes while the daemon runs. */
struct identity {
    uint64_t instance;
    uint32_t rows, columns, n_bins;
    struct pixel_range shard;
};

/* These two start a message: one that is not about frames, and one that is. */
void report_envelope(struct pixhist_writer *writer, const struct identity *identity,
                     uint64_t sequence);
void report_summary(struct pixhist_writer *writer, const struct identity *identity,
                    uint64_t sequence, const struct summary *summary);

void report_pixel_state(struct pixhist_writer *writer, uint32_t n_pixels,
                        const struct summary *summary);
void report_peaks(struct pixhist_writer *writer, uint32_t n_pixels, const struct results *results,
                  const struct live_settings *live);

/* `counts` has the valid bins, then the invalid ones; with `narrow` they go out as u32. */
void report_region(struct pixhist_writer *writer, uint32_t n_bins, const uint64_t *counts,
                   bool narrow);

/* Null if the plan has none. */
void report_calibration(struct pixhist_writer *writer, const struct live_settings *live);

void report_members(struct pixhist_writer *writer, json_t *object);

/* A one-dimensional array; see pixhist_put_array(). */
void *report_vector(struct pixhist_writer *writer, const char *key, enum pixhist_type type,
                    size_t length, const void *data);
