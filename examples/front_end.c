/* front_end.c - a complete front end for a pixhistd with the default detector.
 *
 *     cc front_end.c -o front_end $(pkg-config --cflags --libs pixhist)
 *     ./front_end tcp://127.0.0.1:5710 100
 *
 * Replace read_pixel() with your hardware's read-out. */
#include <pixhist.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    PIXELS = 64 * 64,
    MESSAGE_PIXELS = 256,
    MAX_EVENTS = 1000, /* Of one pixel in one frame. */
    MAX_BYTES = PIXHIST_HEADER_BYTES + MESSAGE_PIXELS * (4 + 2 * MAX_EVENTS),
    INVALID = 0x8000,
};

/* Stands in for the hardware: a return at bin 1000 + pixel, and one invalid event. */
static uint32_t read_pixel(uint32_t pixel, uint16_t words[MAX_EVENTS])
{
    const uint32_t n_valid = 30 + 3 * (pixel % 8);
    for (uint32_t i = 0; i < n_valid; i++) {
        words[i] = (uint16_t)(999 + pixel + i % 3);
    }
    words[n_valid] = INVALID | 17;
    return n_valid + 1;
}

/* The counted layout: the header, a count for each pixel, then each pixel's words in turn. */
static int send_pixels(struct pixhist_sender *sender, struct pixhist_header header,
                       struct pixhist_error *error)
{
    void *message;
    if (pixhist_sender_claim(sender, MAX_BYTES, &message, error)) {
        return -1;
    }
    uint32_t *counts = (uint32_t *)((char *)message + PIXHIST_HEADER_BYTES);
    uint16_t *words = (uint16_t *)(counts + header.pixel_count);
    for (uint32_t i = 0; i < header.pixel_count; i++) {
        counts[i] = read_pixel(header.first_pixel + i, words + header.event_count);
        header.event_count += counts[i];
    }
    pixhist_header_encode(message, &header);
    return pixhist_sender_commit(sender, pixhist_message_bytes(&header), error);
}

int main(int argc, char **argv)
{
    const long n_frames = argc == 3 ? strtol(argv[2], NULL, 10) : 0;
    if (n_frames < 1) {
        fprintf(stderr, "Usage: %s ENDPOINT FRAMES\n", argv[0]);
        return EXIT_FAILURE;
    }
    const uint64_t run = (uint64_t)time(NULL); /* A new one for each acquisition. */
    const struct pixhist_sender_options options = {.timeout_ms = 10000};
    struct pixhist_sender *sender = NULL;
    struct pixhist_error error;
    int failed = pixhist_sender_create(&sender, argv[1], &options, &error);
    for (long frame = 0; frame < n_frames && !failed; frame++) {
        for (uint32_t pixel = 0; pixel < PIXELS && !failed; pixel += MESSAGE_PIXELS) {
            const struct pixhist_header header = {
                .run = run,
                .frame = (uint64_t)frame,
                .first_pixel = pixel,
                .pixel_count = MESSAGE_PIXELS,
                .layout = PIXHIST_COUNTED,
                .word_bytes = sizeof(uint16_t),
                .flags = frame + 1 == n_frames ? PIXHIST_LAST : 0,
            };
            failed = send_pixels(sender, header, &error);
        }
    }
    if (pixhist_sender_close(sender, &error) || failed) { /* Waits until the daemon has it all. */
        fprintf(stderr, "%s\n", error.text);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
