/* sender.h - brings a front end's messages to pixhistd, at any kind of endpoint.
 *
 *   create -> claim -> commit -> claim -> commit ... -> close
 *
 * One thread at a time may use a sender. Functions that take an `error` return 0, or a negative
 * errno with the cause in it; `error` may be NULL. A wait that `timeout_ms` ends gives -ETIMEDOUT,
 * and one that `interrupt` ends gives -EINTR. See pixhist_sender(3). */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct pixhist_sender;

struct pixhist_error {
    char text[1024];
};

/* Zero is the default of each. A size that is meant for another kind of endpoint is ignored. */
struct pixhist_sender_options {
    const char *server_key; /* ZeroMQ: turns CURVE on. The daemon's public key, or its file. */
    const char *key_file;   /* ZeroMQ: this sender's secret key. Without one it makes one up. */
    bool bind;              /* ZeroMQ: for a daemon with ingest.connect. */
    uint32_t queue;         /* ZeroMQ: messages that may wait for the daemon; 0 for 64. */
    size_t shared_bytes;    /* Shared memory: room for all the messages that are under way. */
    size_t datagram_bytes;  /* UDP: the largest datagram; 0 for what the route's MTU allows. */

    uint32_t timeout_ms; /* Ends each wait; 0 for never. */
    /* Asked during each wait, at least 20 times a second, and ends it by returning true. */
    bool (*interrupt)(void *context);
    void *context;

    uint64_t reserved[4]; /* Leave these zero. */
};

/* Does not wait for the daemon, which may start later. `options` may be NULL. Keeps no pointer but
 * `interrupt` and `context`. */
int pixhist_sender_create(struct pixhist_sender **out, const char *endpoint,
                          const struct pixhist_sender_options *options,
                          struct pixhist_error *error);

/* Waits until the daemon has all that was sent, then frees the sender, whatever the result. Fails
 * if messages may have been lost. Over UDP it can't know, and fails only if it has learnt that
 * nothing listened. Accepts NULL. */
int pixhist_sender_close(struct pixhist_sender *sender, struct pixhist_error *error);

/* Gives room for a message of up to `bytes`, header included, aligned to 16 bytes. A second claim
 * without a commit gives up the first. */
int pixhist_sender_claim(struct pixhist_sender *sender, size_t bytes, void **message,
                         struct pixhist_error *error);

/* Sends the first `bytes` of the claimed room, which is then no longer the caller's, even after a
 * failure. Either this or the claim waits while the daemon holds the sender back. One of them gives
 * -EMSGSIZE, with nothing sent, for a message that the endpoint can't carry. */
int pixhist_sender_commit(struct pixhist_sender *sender, size_t bytes, struct pixhist_error *error);

/* Sends a message that lies in the caller's memory, which is free again on return. */
int pixhist_sender_send(struct pixhist_sender *sender, const void *message, size_t bytes,
                        struct pixhist_error *error);

/* The same, but ZeroMQ makes no copy. The message must stay as it is until `release` is called.
 * That happens once, on any thread, also after a failure, and before the close returns. */
int pixhist_sender_lend(struct pixhist_sender *sender, void *message, size_t bytes,
                        void (*release)(void *message, void *context), void *context,
                        struct pixhist_error *error);

/* Waits for the connection. Sending does not need this, but an acquisition may want to start only
 * once the daemon is there. Over UDP it returns at once. */
int pixhist_sender_await(struct pixhist_sender *sender, struct pixhist_error *error);

/* Whether a message of this size would go without waiting. Waits up to `wait_ms` for that. */
bool pixhist_sender_has_room(struct pixhist_sender *sender, size_t bytes, uint32_t wait_ms);

/* The largest message that travels in one piece; SIZE_MAX if only the daemon sets a limit. */
size_t pixhist_sender_max_bytes(const struct pixhist_sender *sender);

/* What has been sent, as the daemon counts it: a message that was cut to fit counts as several. */
uint64_t pixhist_sender_messages(const struct pixhist_sender *sender);
uint64_t pixhist_sender_bytes(const struct pixhist_sender *sender);

#ifdef __cplusplus
}
#endif
