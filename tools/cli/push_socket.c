#include "tools/cli/push_socket.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "sender/parts.h"
#include "support/clock.h"
#include "support/log.h"
#include "support/numbers.h"
#include "tools/cli/stop.h"

enum {
    QUIET_WAIT_MS = 1000,
    GRACE_MS = 2000,
};

struct push_socket {
    struct pixhist_sender *sender;
    const char *endpoint;
    uint64_t grace_ns;   /* For how long the present wait may outlast a stop request... */
    uint64_t stopped_ns; /* ...since this time; 0 until it has seen one. */
    uint64_t hint_ns;    /* When to say that the daemon is missing; or 0. */
    bool gave_up;
    int failure; /* Of a send, or of a connection that the daemon refused. */
    struct pixhist_error cause;
};

static bool interrupt(void *context)
{
    struct push_socket *push = context;
    const uint64_t now_ns = clock_now_ns();
    if (push->hint_ns && now_ns >= push->hint_ns) {
        push->hint_ns = 0;
        log_info("waiting for %s: is pixhistd running, is that its ingest.bind, and are the keys "
                 "right?",
                 push->endpoint);
    }
    if (!push->stopped_ns && stop_requested()) {
        push->stopped_ns = now_ns;
    }
    return push->gave_up || (push->stopped_ns && now_ns - push->stopped_ns >= push->grace_ns);
}

static struct pixhist_sender *with_grace(struct push_socket *push, uint64_t grace_ms)
{
    push->grace_ns = grace_ms * NS_PER_MS;
    push->stopped_ns = 0;
    return push->sender;
}

static int pass_on(int result, const struct pixhist_error *cause, struct error *error)
{
    return result ? error_set(error, -result, "%s", cause->text) : 0;
}

int push_socket_open(struct push_socket **out, const char *endpoint, int queue,
                     const struct push_socket_settings *settings, struct error *error)
{
    if (settings->keys.key_file && !settings->keys.server_key) {
        return error_set(error, EINVAL, "--key needs --server-key");
    }
    struct push_socket *push = calloc(1, sizeof(*push));
    if (!push) {
        return error_set(error, ENOMEM, "out of memory");
    }
    push->endpoint = endpoint;
    const struct pixhist_sender_options options = {
        .server_key = settings->keys.server_key,
        .key_file = settings->keys.key_file,
        .bind = settings->bind,
        .queue = (uint32_t)queue,
        .shared_bytes = settings->shared_bytes,
        .datagram_bytes = settings->datagram_bytes,
        .timeout_ms = (uint32_t)MIN(ceil(settings->timeout_s * 1000), UINT32_MAX),
        .interrupt = interrupt,
        .context = push,
    };
    struct pixhist_error cause;
    const int result = pixhist_sender_create(&push->sender, endpoint, &options, &cause);
    if (result) {
        free(push);
        return pass_on(result, &cause, error);
    }
    *out = push;
    return 0;
}

bool push_socket_await(struct push_socket *push)
{
    struct pixhist_error cause;
    push->hint_ns = clock_now_ns() + QUIET_WAIT_MS * NS_PER_MS;
    const int result = pixhist_sender_await(with_grace(push, 0), &cause);
    push->hint_ns = 0;
    if (result && result != -EINTR && result != -ETIMEDOUT) {
        push->failure = result;
        push->cause = cause;
    }
    return result == 0;
}

int push_socket_refusal(const struct push_socket *push, struct error *error)
{
    return pass_on(push->failure, &push->cause, error);
}

bool push_socket_send(struct push_socket *push, const void *data, size_t bytes, int flags)
{
    struct pixhist_error cause;
    const int result =
        sender_send_part(with_grace(push, 0), data, bytes, flags & ZMQ_SNDMORE, &cause);
    if (result && result != -EINTR && !push->failure) {
        push->failure = result;
        push->cause = cause;
    }
    return result == 0;
}

int push_socket_lend(struct push_socket *push, const struct lent_message *message,
                     struct error *error)
{
    struct pixhist_error cause;
    const int result =
        pixhist_sender_lend(with_grace(push, GRACE_MS), message->data, message->bytes,
                            message->release, message->context, &cause);
    push->gave_up |= result != 0;
    return pass_on(result, &cause, error);
}

struct pixhist_sender *push_socket_sender(const struct push_socket *push)
{
    return push->sender;
}

int push_socket_close(struct push_socket *push, struct error *error)
{
    if (!push) {
        return 0;
    }
    struct pixhist_error cause;
    const int closed = pixhist_sender_close(with_grace(push, GRACE_MS), &cause);
    const int result = push->failure ? pass_on(push->failure, &push->cause, error)
                                     : pass_on(closed, &cause, error);
    free(push);
    return result;
}
