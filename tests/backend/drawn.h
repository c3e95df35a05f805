/* drawn.h - runs of the rig in which a seed decides everything: a small detector, its share, word
 * format, mask and search, the messages, and what is read out. */
#pragma once
#include "tests/backend/rig.h"

void drawn_run(uint64_t seed, uint32_t window, uint32_t n_frames);

/* A cmocka teardown: prints the seed at which the test stopped. */
int drawn_report(void **state);
