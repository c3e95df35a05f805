/* cutter.h - cuts a message into smaller ones that give the same results.
 *
 * It cuts between pixels where it can, so that the pieces may arrive in any order and a lost one
 * costs only its own pixels. A list, or one pixel that is too large, is cut into parts. That takes
 * the part numbers that follow, so it can't be done to a message with MORE. */
#pragma once
#include <pixhist/events.h>
#include <stdbool.h>

enum {
    CUTTER_MIN_BYTES = 128,
};

struct cutter {
    struct pixhist_events whole;
    size_t room;     /* For a piece's payload. */
    uint32_t pixel;  /* Where the next piece starts, counted from the message's first pixel... */
    uint32_t event;  /* ...and among its events, taken pixel by pixel unless it is a list. */
    uint32_t n_done; /* The events of that pixel, or of the list, that are in earlier parts. */
    uint32_t n_parts;
};

/* The message must outlive the cutter. Returns NULL, or a constant text that says why it can't be
 * cut into pieces of up to `max_bytes`, which is at least CUTTER_MIN_BYTES. */
const char *cutter_start(struct cutter *cutter, const void *message, size_t bytes,
                         size_t max_bytes);

/* Writes the next piece to `out` and returns its size, or returns 0 after the last. */
size_t cutter_next(struct cutter *cutter, void *out);
