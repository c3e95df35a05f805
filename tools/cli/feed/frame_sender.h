/* frame_sender.h - sends frames of hits to the daemon as one run of list messages. */
#pragma once
#include "tools/cli/feed/framer.h"
#include "tools/cli/push_socket.h"

struct frame_sender {
    struct push_socket *push;
    uint64_t run, n_frames, n_hits;
    uint32_t n_pixels;
    uint8_t word_bytes;
    size_t part_hits;
    int failure;
    struct error cause;
};

/* Returns once the daemon is there. `endpoint` is borrowed. Close the sender after a failure too.
 */
int frame_sender_open(struct frame_sender *sender, const char *endpoint,
                      const struct push_socket_settings *settings, uint32_t n_pixels,
                      uint32_t n_bins, struct error *error);

/* The most hits that a frame may have, for a daemon with this frames.slot_mib. */
size_t frame_sender_capacity(const struct frame_sender *sender, size_t slot_bytes);

/* Waits until the daemon has all, and fails if it may not. Accepts a zeroed sender. */
int frame_sender_close(struct frame_sender *sender, struct error *error);

/* Returns false if the daemon does not take it; from then on it sends nothing. */
bool frame_sender_send(struct frame_sender *sender, const struct hit_frame *frame);
