/* in_place.h - writes a load's messages into a shm:// ring as a frame grabber would. If the ring
 * holds a whole number of the scene's cycles, each message meets its own events from the lap
 * before. Leaving them there stands in for DMA, which costs no processor anything. */
#pragma once
#include "tools/cli/loadgen/load.h"

/* The size of such a ring for these blocks, with room for at least `n_frames`. */
size_t in_place_ring_bytes(const struct load *load, const struct block *blocks, size_t n_blocks,
                           uint64_t n_frames);

/* Copies a message into claimed room. With `spares`, events that are there already are left. */
void in_place_write(const struct load *load, void *room, const void *message, size_t bytes,
                    bool spares);
