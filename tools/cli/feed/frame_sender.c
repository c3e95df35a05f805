#include "tools/cli/feed/frame_sender.h"

#include <errno.h>
#include <malloc.h>
#include <pixhist.h>
#include <string.h>

#include "support/clock.h"
#include "support/numbers.h"

enum {
    QUEUE_MESSAGES = 64,
    MESSAGE_BYTES = 1 << 19,
    SHORT_OUT_OF_RANGE = 0x7fff,
    SHORT_INVALID = 0x8000,
};

static uint8_t word_bytes(uint32_t n_bins)
{
    return n_bins <= SHORT_OUT_OF_RANGE ? 2 : 4;
}

size_t frame_sender_capacity(uint32_t n_bins, size_t slot_bytes)
{
    const size_t for_headers = slot_bytes / 16;
    return (slot_bytes - for_headers) / (sizeof(uint32_t) + word_bytes(n_bins));
}

int frame_sender_open(struct frame_sender *sender, const char *endpoint,
                      const struct push_socket_settings *settings, uint32_t n_pixels,
                      uint32_t n_bins, struct error *error)
{
    *sender = (struct frame_sender){.endpoint = endpoint,
                                    .run = clock_unix_ns(),
                                    .n_pixels = n_pixels,
                                    .word_bytes = word_bytes(n_bins)};
    /* Keeps the memory of sent messages for the next ones, which saves a page fault for each page.
     */
    mallopt(M_MMAP_THRESHOLD, 2 * MESSAGE_BYTES);
    mallopt(M_TRIM_THRESHOLD, 2 * QUEUE_MESSAGES * MESSAGE_BYTES);
    const int result = push_socket_open(&sender->push, endpoint, QUEUE_MESSAGES, settings, error);
    if (!result && !push_socket_await(sender->push)) {
        return error_set(error, ETIMEDOUT, "no daemon takes events at %s", endpoint);
    }
    return result;
}

int frame_sender_close(struct frame_sender *sender, struct error *error)
{
    const int result = push_socket_close(sender->push, error);
    sender->push = NULL;
    if (!result && sender->has_failed) {
        return error_set(error, ETIMEDOUT, "%s has stopped taking events", sender->endpoint);
    }
    return result;
}

static void encode(void *message, const struct pixhist_header *header, const uint32_t *pixels,
                   const uint32_t *words)
{
    uint32_t *table = pixhist_header_encode(message, header);
    const size_t n_hits = header->event_count;
    memcpy(table, pixels, n_hits * sizeof(*pixels));
    if (header->word_bytes == sizeof(*words)) {
        memcpy(table + n_hits, words, n_hits * sizeof(*words));
        return;
    }
    uint16_t *short_words = (uint16_t *)(table + n_hits);
    for (size_t i = 0; i < n_hits; i++) {
        short_words[i] = (words[i] & SHORT_OUT_OF_RANGE) | (words[i] >> 16 & SHORT_INVALID);
    }
}

static bool send_part(struct frame_sender *sender, const struct pixhist_header *header,
                      const uint32_t *pixels, const uint32_t *words)
{
    zmq_msg_t message;
    if (zmq_msg_init_size(&message, pixhist_message_bytes(header))) {
        return false;
    }
    encode(zmq_msg_data(&message), header, pixels, words);
    return push_socket_send_message(sender->push, &message);
}

bool frame_sender_send(struct frame_sender *sender, const struct hit_frame *frame)
{
    const size_t part_hits =
        (MESSAGE_BYTES - PIXHIST_HEADER_BYTES) / (sizeof(uint32_t) + sender->word_bytes);
    struct pixhist_header header = {
        .run = sender->run,
        .frame = sender->n_frames,
        .time_ns = frame->time_ns,
        .pixel_count = sender->n_pixels,
        .layout = PIXHIST_LIST,
        .word_bytes = sender->word_bytes,
    };
    for (size_t done = 0; !sender->has_failed; header.part++) {
        header.event_count = (uint32_t)MIN(frame->n_hits - done, part_hits);
        const bool has_more = done + header.event_count < frame->n_hits;
        header.flags = has_more ? PIXHIST_MORE : frame->is_last ? PIXHIST_LAST : 0;
        sender->has_failed = !send_part(sender, &header, frame->pixels + done, frame->words + done);
        sender->n_hits += sender->has_failed ? 0 : header.event_count;
        done += header.event_count;
        if (!has_more) {
            break;
        }
    }
    sender->n_frames += !sender->has_failed;
    return !sender->has_failed;
}
