/* drawn.h - runs of the rig in which a seed decides everything: a small detector, its shard, word
 * format, mask, search and maps, the messages, and what is read out. */
#pragma once
#include "tests/backend/rig.h"

uint64_t drawn_run(uint64_t seed, uint32_t window, uint32_t n_frames, bool on_cpu); /* A digest. */

/* A cmocka teardown: prints the seed at which the test stopped. */
int drawn_report(void **state);
