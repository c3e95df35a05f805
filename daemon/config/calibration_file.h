/* calibration_file.h - reads a calibration from a CSV of pixel, bin and value. */
#pragma once
#include <stdint.h>

#include "daemon/config/text_file.h"
#include "kernels/calibration.h"
#include "support/error.h"

/* The pixels to keep. Knots of the detector's other pixels are checked, then left out. */
struct calibration_shard {
    uint32_t n_detector_pixels;
    uint32_t first_pixel, pixel_count;
    uint32_t n_bins;
};

/* Both return 0, -ENOMEM, or -EINVAL with an error that gives the file and the line. */
int calibration_file_load(struct calibration *out, const char *path, struct calibration_shard shard,
                          struct error *error);
int calibration_file_parse(struct calibration *out, struct span text, const char *name,
                           struct calibration_shard shard, struct error *error);
