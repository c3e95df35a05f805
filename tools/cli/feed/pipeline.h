/* pipeline.h - takes a Timepix3 stream to frames, in fixed memory. Its threads read, decode, sort
 * the hits by time, and bin them into frames, which the caller's thread takes. */
#pragma once
#include "tools/cli/feed/source.h"
#include "tools/cli/feed/timeline.h"

struct pipeline;

struct pipeline_tally {
    struct tpx3_tally stream;
    struct timeline_tally timeline;
    struct binning_tally binning;
};

/* `source` is borrowed. */
int pipeline_start(struct pipeline **out, struct source *source, const struct tpx3_settings *tpx3,
                   const struct slices_settings *slices, struct error *error);

/* Waits for the next frame, which lasts until the next call. After a stop request (stop.h) those
 * that were read still come. NULL follows the last. */
const struct hit_frame *pipeline_take(struct pipeline *pipeline);

/* Once pipeline_take() has returned NULL: frees the pipeline. Fails if the source did. */
int pipeline_finish(struct pipeline *pipeline, struct pipeline_tally *tally, struct error *error);
