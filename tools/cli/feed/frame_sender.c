#include "tools/cli/feed/frame_sender.h"

#include <errno.h>
#include <malloc.h>
#include <pixhist.h>
#include <stdlib.h>
#include <string.h>

#include "support/clock.h"
#include "support/numbers.h"

enum {
    QUEUE_MESSAGES = 64,
    MESSAGE_BYTES = 1 << 19,
    SHORT_OUT_OF_RANGE = 0x7fff,
    SHORT_INVALID = 0x8000,
};

static size_t hit_bytes(const struct frame_sender *sender)
{
    return sizeof(uint32_t) + sender->word_bytes;
}

int frame_sender_open(struct frame_sender *sender, const char *endpoint,
                      const struct push_socket_settings *settings, uint32_t n_pixels,
                      uint32_t n_bins, struct error *error)
{
    *sender = (struct frame_sender){.run = clock_unix_ns(),
                                    .n_pixels = n_pixels,
                                    .word_bytes = n_bins <= SHORT_OUT_OF_RANGE ? 2 : 4};
    /* Keeps the memory of sent messages for the next ones, which saves a page fault for each page.
     */
    mallopt(M_MMAP_THRESHOLD, 2 * MESSAGE_BYTES);
    mallopt(M_TRIM_THRESHOLD, 2 * QUEUE_MESSAGES * MESSAGE_BYTES);
    const int result = push_socket_open(&sender->push, endpoint, QUEUE_MESSAGES, settings, error);
    if (result) {
        return result;
    }
    if (!push_socket_await(sender->push)) {
        const int refusal = push_socket_refusal(sender->push, error);
        return refusal ? refusal
                       : error_set(error, ETIMEDOUT, "no daemon takes events at %s", endpoint);
    }
    const size_t max_bytes = pixhist_sender_max_bytes(push_socket_sender(sender->push));
    sender->part_hits = (MIN(max_bytes, MESSAGE_BYTES) - PIXHIST_HEADER_BYTES) / hit_bytes(sender);
    return 0;
}

size_t frame_sender_capacity(const struct frame_sender *sender, size_t slot_bytes)
{
    const size_t overhead = 2 * (size_t)PIXHIST_HEADER_BYTES; /* Of a part, with its padding. */
    const size_t part_bytes = overhead + sender->part_hits * hit_bytes(sender);
    return MIN((slot_bytes - overhead) * sender->part_hits / part_bytes,
               UINT16_MAX * sender->part_hits);
}

int frame_sender_close(struct frame_sender *sender, struct error *error)
{
    const int result = push_socket_close(sender->push, error);
    sender->push = NULL;
    if (sender->failure) {
        *error = sender->cause;
    }
    return sender->failure ? sender->failure : result;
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

static void release(void *message, void *context)
{
    (void)context;
    free(message);
}

static int send_part(struct frame_sender *sender, const struct pixhist_header *header,
                     const uint32_t *pixels, const uint32_t *words)
{
    const size_t bytes = pixhist_message_bytes(header);
    const struct lent_message message = {malloc(bytes), bytes, release, NULL};
    if (!message.data) {
        return error_set(&sender->cause, ENOMEM, "out of memory");
    }
    encode(message.data, header, pixels, words);
    return push_socket_lend(sender->push, &message, &sender->cause);
}

bool frame_sender_send(struct frame_sender *sender, const struct hit_frame *frame)
{
    struct pixhist_header header = {
        .run = sender->run,
        .frame = sender->n_frames,
        .time_ns = frame->time_ns,
        .pixel_count = sender->n_pixels,
        .layout = PIXHIST_LIST,
        .word_bytes = sender->word_bytes,
    };
    for (size_t done = 0; !sender->failure; header.part++) {
        header.event_count = (uint32_t)MIN(frame->n_hits - done, sender->part_hits);
        const bool has_more = done + header.event_count < frame->n_hits;
        header.flags = has_more ? PIXHIST_MORE : frame->is_last ? PIXHIST_LAST : 0;
        sender->failure = send_part(sender, &header, frame->pixels + done, frame->words + done);
        sender->n_hits += sender->failure ? 0 : header.event_count;
        done += header.event_count;
        if (!has_more) {
            break;
        }
    }
    sender->n_frames += !sender->failure;
    return !sender->failure;
}
