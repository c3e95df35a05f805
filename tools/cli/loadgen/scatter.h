/* scatter.h - simulated events as a large detector sends them: a list, with few for each pixel and
 * in no order. All are valid. Four in five belong to a decay, and the rest are flat. */
#pragma once
#include "tools/cli/loadgen/scene.h"

/* Writes the list that the header describes, aligned to 4 bytes. It depends only on the scene's
 * bins, the frame's seed and the header's pixels. */
void scatter_fill(const struct scene_frame *frame, const struct pixhist_header *header,
                  void *payload);
