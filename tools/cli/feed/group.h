/* group.h - the quick way into the window (slices.h) for the usual stamp: a hit that lies within
 * it, and for which there is room. A group is good until the window moves. */
#pragma once
#include "tools/cli/feed/slices.h"

enum {
    GROUP_STAMPS = 256,
};

struct group {
    size_t n_stamps;
    uint32_t slices[GROUP_STAMPS]; /* UINT32_MAX for a stamp that is not usual. */
    uint32_t lowest, highest;      /* Of those. */
    struct slice_hit hits[GROUP_STAMPS];
};

/* `start_ticks` is the window's start by the detector's clock. */
void group_locate(struct group *group, const struct tpx3_stamp *stamps, size_t n_stamps,
                  const struct slices *slices, uint32_t start_ticks);

/* Places the stamps from number `first` on. Returns the first that it leaves to the caller. */
size_t group_place(const struct group *group, size_t first, struct slices *slices);
