/* front_end.c - a complete front end for a pixhistd with the default detector.
 *
 *     cc front_end.c -o front_end $(pkg-config --cflags --libs pixhist libzmq)
 *     ./front_end tcp://127.0.0.1:5710 100
 *
 * Replace read_pixel() with your hardware's read-out. */
#include <errno.h>
#include <pixhist.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <zmq.h>

enum {
    PIXELS = 64 * 64,
    MESSAGE_PIXELS = 256,
    MAX_EVENTS = 1000, /* Of one pixel in one frame. */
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
static bool send_pixels(void *socket, struct pixhist_header header, char *buffer)
{
    uint32_t *counts = (uint32_t *)(buffer + PIXHIST_HEADER_BYTES);
    uint16_t *words = (uint16_t *)(counts + header.pixel_count);
    for (uint32_t i = 0; i < header.pixel_count; i++) {
        counts[i] = read_pixel(header.first_pixel + i, words + header.event_count);
        header.event_count += counts[i];
    }
    pixhist_header_encode(buffer, &header);
    return zmq_send(socket, buffer, pixhist_message_bytes(&header), 0) >= 0;
}

static bool send_run(void *socket, uint64_t run, uint64_t n_frames)
{
    char *buffer = malloc(PIXHIST_HEADER_BYTES +
                          MESSAGE_PIXELS * (sizeof(uint32_t) + MAX_EVENTS * sizeof(uint16_t)));
    bool sent = buffer != NULL;
    for (uint64_t frame = 0; frame < n_frames && sent; frame++) {
        for (uint32_t pixel = 0; pixel < PIXELS && sent; pixel += MESSAGE_PIXELS) {
            const struct pixhist_header header = {
                .run = run,
                .frame = frame,
                .first_pixel = pixel,
                .pixel_count = MESSAGE_PIXELS,
                .layout = PIXHIST_COUNTED,
                .word_bytes = sizeof(uint16_t),
                .flags = frame + 1 == n_frames ? PIXHIST_LAST : 0,
            };
            sent = send_pixels(socket, header, buffer);
        }
    }
    free(buffer);
    return sent;
}

static bool connect_to(void *socket, const char *endpoint)
{
    const int queue = 64;          /* Messages. ZeroMQ's 1000 could hold half a gigabyte. */
    const int patience_ms = 10000; /* For a send, and for the queue to empty at the end. */
    return zmq_setsockopt(socket, ZMQ_SNDHWM, &queue, sizeof(queue)) == 0 &&
           zmq_setsockopt(socket, ZMQ_SNDTIMEO, &patience_ms, sizeof(patience_ms)) == 0 &&
           zmq_setsockopt(socket, ZMQ_LINGER, &patience_ms, sizeof(patience_ms)) == 0 &&
           zmq_connect(socket, endpoint) == 0;
}

int main(int argc, char **argv)
{
    const long n_frames = argc == 3 ? strtol(argv[2], NULL, 10) : 0;
    if (n_frames < 1) {
        fprintf(stderr, "Usage: %s ENDPOINT FRAMES\n", argv[0]);
        return EXIT_FAILURE;
    }
    void *zmq = zmq_ctx_new();
    void *socket = zmq_socket(zmq, ZMQ_PUSH);
    uint64_t run; /* A new one for each acquisition tells the daemon that frames start again. */
    const bool sent = getrandom(&run, sizeof(run), 0) == sizeof(run) &&
                      connect_to(socket, argv[1]) && send_run(socket, run, (uint64_t)n_frames);
    if (!sent) {
        fprintf(stderr, "cannot send to %s: %s\n", argv[1], zmq_strerror(errno));
    }
    zmq_close(socket);
    zmq_ctx_term(zmq); /* Waits for the queue to empty. */
    return sent ? EXIT_SUCCESS : EXIT_FAILURE;
}
