/* transport.h - what lies behind <pixhist/sender.h>. The endpoint's scheme chooses the transport.
 * Its functions return 0 or a negative errno, and leave the cause in the sender's `error`. */
#pragma once
#include <pixhist/sender.h>

#include "support/error.h"

enum {
    SENDER_NAP_MS = 50, /* The longest that a wait may go without sender_keep_waiting(). */
};

struct pixhist_sender {
    const struct sender_transport *transport;
    void *state; /* The transport's own; state_bytes of zeros at first. */
    char *endpoint;
    struct pixhist_sender_options options; /* The keys are valid only during open(). */
    size_t max_bytes;                      /* SIZE_MAX, unless the transport lowers it. */
    uint64_t n_messages, n_bytes;          /* The transport counts what it sends. */
    bool has_claim, is_within_parts;
    size_t claimed_bytes;
    struct error error;
};

struct sender_transport {
    const char *scheme; /* Such as "udp://". */
    size_t state_bytes;

    /* close() follows every open(), also one that failed. It leaves `error` alone if it succeeds.
     */
    int (*open)(struct pixhist_sender *sender);
    int (*close)(struct pixhist_sender *sender);

    /* A claim replaces one that was not committed. A commit is for no more than was claimed. */
    int (*claim)(struct pixhist_sender *sender, size_t bytes, void **message);
    int (*commit)(struct pixhist_sender *sender, size_t bytes);

    /* The rest may be NULL. Without these two, there is never anything to wait for. */
    int (*await)(struct pixhist_sender *sender);
    bool (*has_room)(struct pixhist_sender *sender, size_t bytes, uint32_t wait_ms);

    /* Without these, the message is copied into a claim. */
    int (*send)(struct pixhist_sender *sender, const void *message, size_t bytes);
    int (*lend)(struct pixhist_sender *sender, void *message, size_t bytes,
                void (*release)(void *message, void *context), void *context);

    /* Sends a part that the next message continues. Only ZeroMQ has such a thing. */
    int (*send_part)(struct pixhist_sender *sender, const void *part, size_t bytes);
};

extern const struct sender_transport SENDER_UDP;
extern const struct sender_transport SENDER_ZMQ;

/* For a wait that began at `since_ns` by clock_now_ns(). Returns 0 if it may go on, or else -EINTR
 * or -ETIMEDOUT, with "ENDPOINT `complaint`" as the cause. */
int sender_keep_waiting(struct pixhist_sender *sender, uint64_t since_ns, const char *complaint);
