#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sender/parts.h"
#include "sender/transport.h"
#include "support/clock.h"
#include "support/numbers.h"

/* The last takes any endpoint that is left. */
static const struct sender_transport *const TRANSPORTS[] = {
    &SENDER_UDP,
    &SENDER_ZMQ,
};

static const struct sender_transport *transport_of(const char *endpoint)
{
    size_t i = 0;
    while (i + 1 < ARRAY_SIZE(TRANSPORTS) &&
           strncmp(endpoint, TRANSPORTS[i]->scheme, strlen(TRANSPORTS[i]->scheme)) != 0) {
        i++;
    }
    return TRANSPORTS[i];
}

static int tell(int result, const char *cause, struct pixhist_error *error)
{
    if (result && error) {
        snprintf(error->text, sizeof(error->text), "%s", cause);
    }
    return result;
}

int sender_keep_waiting(struct pixhist_sender *sender, uint64_t since_ns, const char *complaint)
{
    const struct pixhist_sender_options *options = &sender->options;
    const bool is_interrupted = options->interrupt && options->interrupt(options->context);
    const bool is_overdue =
        options->timeout_ms && clock_now_ns() - since_ns >= options->timeout_ms * NS_PER_MS;
    if (!is_interrupted && !is_overdue) {
        return 0;
    }
    return error_set(&sender->error, is_interrupted ? EINTR : ETIMEDOUT, "%s %s", sender->endpoint,
                     complaint);
}

static void destroy(struct pixhist_sender *sender)
{
    free(sender->state);
    free(sender->endpoint);
    free(sender);
}

int pixhist_sender_create(struct pixhist_sender **out, const char *endpoint,
                          const struct pixhist_sender_options *options, struct pixhist_error *error)
{
    struct pixhist_sender *sender = calloc(1, sizeof(*sender));
    if (!sender) {
        return tell(-ENOMEM, "out of memory", error);
    }
    sender->transport = transport_of(endpoint);
    sender->state = calloc(1, sender->transport->state_bytes);
    sender->endpoint = strdup(endpoint);
    sender->options = options ? *options : (struct pixhist_sender_options){0};
    sender->max_bytes = SIZE_MAX;
    if (!sender->state || !sender->endpoint) {
        destroy(sender);
        return tell(-ENOMEM, "out of memory", error);
    }
    const int result = tell(sender->transport->open(sender), sender->error.text, error);
    if (result) {
        pixhist_sender_close(sender, NULL);
        return result;
    }
    *out = sender;
    return 0;
}

int pixhist_sender_close(struct pixhist_sender *sender, struct pixhist_error *error)
{
    if (!sender) {
        return 0;
    }
    const int result = tell(sender->transport->close(sender), sender->error.text, error);
    destroy(sender);
    return result;
}

int pixhist_sender_claim(struct pixhist_sender *sender, size_t bytes, void **message,
                         struct pixhist_error *error)
{
    const int result = sender->transport->claim(sender, bytes, message);
    sender->has_claim = result == 0;
    sender->claimed_bytes = bytes;
    return tell(result, sender->error.text, error);
}

int pixhist_sender_commit(struct pixhist_sender *sender, size_t bytes, struct pixhist_error *error)
{
    const bool is_claimed = sender->has_claim && bytes <= sender->claimed_bytes;
    sender->has_claim = false;
    if (!is_claimed) {
        return tell(-EINVAL, "a commit needs a claim of at least its size", error);
    }
    return tell(sender->transport->commit(sender, bytes), sender->error.text, error);
}

int pixhist_sender_send(struct pixhist_sender *sender, const void *message, size_t bytes,
                        struct pixhist_error *error)
{
    sender->has_claim = false;
    if (sender->transport->send) {
        return tell(sender->transport->send(sender, message, bytes), sender->error.text, error);
    }
    void *room;
    const int result = pixhist_sender_claim(sender, bytes, &room, error);
    if (result) {
        return result;
    }
    if (bytes) {
        memcpy(room, message, bytes);
    }
    return pixhist_sender_commit(sender, bytes, error);
}

int pixhist_sender_lend(struct pixhist_sender *sender, void *message, size_t bytes,
                        void (*release)(void *message, void *context), void *context,
                        struct pixhist_error *error)
{
    sender->has_claim = false;
    if (sender->transport->lend) {
        return tell(sender->transport->lend(sender, message, bytes, release, context),
                    sender->error.text, error);
    }
    const int result = pixhist_sender_send(sender, message, bytes, error);
    release(message, context);
    return result;
}

int sender_send_part(struct pixhist_sender *sender, const void *part, size_t bytes, bool has_more,
                     struct pixhist_error *error)
{
    if (sender->transport->send_part) {
        return has_more ? tell(sender->transport->send_part(sender, part, bytes),
                               sender->error.text, error)
                        : pixhist_sender_send(sender, part, bytes, error);
    }
    const bool is_whole = !sender->is_within_parts;
    sender->is_within_parts = has_more;
    return has_more ? 0 : pixhist_sender_send(sender, part, is_whole ? bytes : 0, error);
}

int pixhist_sender_await(struct pixhist_sender *sender, struct pixhist_error *error)
{
    const int result = sender->transport->await ? sender->transport->await(sender) : 0;
    return tell(result, sender->error.text, error);
}

bool pixhist_sender_has_room(struct pixhist_sender *sender, size_t bytes, uint32_t wait_ms)
{
    return !sender->transport->has_room || sender->transport->has_room(sender, bytes, wait_ms);
}

size_t pixhist_sender_max_bytes(const struct pixhist_sender *sender)
{
    return sender->max_bytes;
}

uint64_t pixhist_sender_messages(const struct pixhist_sender *sender)
{
    return sender->n_messages;
}

uint64_t pixhist_sender_bytes(const struct pixhist_sender *sender)
{
    return sender->n_bytes;
}
