/* mask_file.h - reads a list of pixels, one to a line. */
#pragma once
#include <stdint.h>

#include "daemon/config/text_file.h"
#include "kernels/pixels.h"

/* Both set listed[p] for each pixel p of the shard that the file names. The detector's other pixels
 * are checked, then left out. They return 0, -ENOMEM, or -EINVAL with the file and the line. */
int mask_file_load(uint8_t *listed, const char *path, struct pixel_range shard,
                   uint32_t n_detector_pixels, struct error *error);
int mask_file_parse(uint8_t *listed, struct span text, const char *name, struct pixel_range shard,
                    uint32_t n_detector_pixels, struct error *error);
