/* events.h - the message that a front end pushes: a header, then the payload. Little-endian. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    PIXHIST_EVENTS_VERSION = 1,
    PIXHIST_HEADER_BYTES = 64,
};

enum pixhist_layout {
    PIXHIST_BY_PIXEL = 0, /* word[pixel_count][n] */
    PIXHIST_COUNTED = 1,  /* u32 count[pixel_count], then each pixel's words in turn */
    PIXHIST_BY_SHOT = 2,  /* word[n][pixel_count] */
    PIXHIST_LIST = 3,     /* u32 pixel[event_count], then word[event_count] */
};

enum pixhist_message_flag {
    PIXHIST_MORE = 1, /* Another part follows for these pixels in this frame. */
    PIXHIST_LAST = 2, /* This is the run's last frame. */
};

struct pixhist_header {
    uint64_t run;
    uint64_t frame;
    uint64_t time_ns; /* The detector's time of the frame, or 0. */
    uint32_t first_pixel;
    uint32_t pixel_count;
    uint32_t event_count;
    uint8_t layout;     /* enum pixhist_layout */
    uint8_t word_bytes; /* 2 or 4 */
    uint16_t flags;     /* enum pixhist_message_flag */
    uint16_t part;
};

/* A checked message. The pointers lead into its bytes and are not aligned. */
struct pixhist_events {
    struct pixhist_header header;
    const void *table; /* The u32 counts or pixel numbers, in the layouts that have them. */
    const void *words;
};

size_t pixhist_table_bytes(const struct pixhist_header *header);
size_t pixhist_words_bytes(const struct pixhist_header *header);
size_t pixhist_message_bytes(const struct pixhist_header *header); /* Header and payload. */

/* Writes PIXHIST_HEADER_BYTES at `message` and returns where the payload goes. */
void *pixhist_header_encode(void *message, const struct pixhist_header *header);

/* Returns NULL if the message is well formed, or else a constant text that says what is wrong. */
const char *pixhist_events_decode(struct pixhist_events *events, const void *message, size_t bytes);

/* Entry `index` of a decoded message's table. */
uint32_t pixhist_table_entry(const struct pixhist_events *events, size_t index);

/* How many of a decoded message's events belong to the given pixels. A list entry outside the
 * message's own range belongs to none. */
uint32_t pixhist_events_within(const struct pixhist_events *events, uint32_t first_pixel,
                               uint32_t pixel_count);

#ifdef __cplusplus
}
#endif
