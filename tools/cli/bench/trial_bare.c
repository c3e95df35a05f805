/* The ceiling over loopback TCP. It gets the daemon's messages from the same simulator, has a
 * thread and a ZeroMQ I/O thread for each lane as the daemon does, and copies in the same way. */
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "support/copy.h"
#include "support/net/socket.h"
#include "support/numbers.h"
#include "tools/cli/bench/trial.h"
#include "tools/cli/loadgen/child_daemon.h"
#include "tools/cli/loadgen/sender.h"
#include "tools/cli/stop.h"

enum {
    POLL_MS = 20,
};

static int send_load(const struct load *load, const struct text_list *endpoints,
                     struct sender_totals *sent, struct error *error)
{
    const struct push_socket_settings push = {.timeout_s = TRIAL_PATIENCE_S};
    struct sender *sender = NULL;
    int result = sender_create(&sender, load, endpoints, &push, error);
    if (!result) {
        result = sender_start(sender, error);
    }
    if (!result) {
        result = sender_finish(sender, sent, error);
    }
    sender_destroy(sender);
    return !result && stop_requested() ? error_set(error, EINTR, "interrupted") : result;
}

struct sink {
    struct net_socket *socket;
    char endpoint[CHILD_ENDPOINT_BYTES];
    uint8_t *ring;
    size_t ring_bytes;
    struct thread thread;
    _Atomic uint64_t due_bytes;    /* Over all sinks; UINT64_MAX until the load has left. */
    _Atomic uint64_t *total_bytes; /* Received by all sinks, and added when one runs dry. */
};

static void *run_sink(void *argument)
{
    struct sink *sink = argument;
    zmq_msg_t message;
    zmq_msg_init(&message);
    uint64_t n_bytes = 0;
    size_t offset = 0;
    for (uint64_t dry_ms = 0;
         *sink->total_bytes < sink->due_bytes && dry_ms < TRIAL_PATIENCE_S * 1000UL;) {
        const int bytes = zmq_msg_recv(&message, net_socket_handle(sink->socket), 0);
        if (bytes < 0) {
            *sink->total_bytes += n_bytes;
            n_bytes = 0;
            dry_ms += sink->due_bytes == UINT64_MAX ? 0 : POLL_MS;
            continue;
        }
        offset = offset + bytes > sink->ring_bytes ? 0 : offset;
        copy_past_cache(sink->ring + offset, zmq_msg_data(&message),
                        MIN((size_t)bytes, sink->ring_bytes));
        offset += bytes;
        n_bytes += bytes;
    }
    zmq_msg_close(&message);
    return NULL;
}

static int start_sink(struct sink *sink, int queue, struct error *error)
{
    const int poll_ms = POLL_MS;
    size_t endpoint_bytes = sizeof(sink->endpoint);
    sink->ring = malloc(sink->ring_bytes);
    if (!sink->ring) {
        return error_set(error, ENOMEM, "out of memory for the receiver");
    }
    memset(sink->ring, 1, sink->ring_bytes);
    int result = net_socket_create(&sink->socket, ZMQ_PULL, NULL, (struct core_list){0}, error);
    if (result) {
        return result;
    }
    zmq_setsockopt(net_socket_handle(sink->socket), ZMQ_RCVHWM, &queue, sizeof(queue));
    zmq_setsockopt(net_socket_handle(sink->socket), ZMQ_RCVTIMEO, &poll_ms, sizeof(poll_ms));
    result = net_socket_bind(sink->socket, "the receiver", "tcp://127.0.0.1:*", error);
    if (result) {
        return result;
    }
    zmq_getsockopt(net_socket_handle(sink->socket), ZMQ_LAST_ENDPOINT, sink->endpoint,
                   &endpoint_bytes);
    return thread_start(&sink->thread, "sink", (struct core_list){0}, run_sink, sink, error);
}

int trial_bare(const struct trial *trial, struct measurement *measurement, struct error *error)
{
    struct trial_setup setup;
    struct sink sinks[MAX_LANES] = {0};
    struct text_list endpoints = {0};
    struct sender_totals sent = {0};
    _Atomic uint64_t total_bytes = 0;
    int result = trial_prepare(&setup, trial, TRIAL_WIRE_SLOT_MIB, error);
    if (result) {
        return result;
    }
    struct settings *settings = setup.settings;
    while (!result && endpoints.count < trial->lanes) {
        struct sink *sink = &sinks[endpoints.count];
        sink->ring_bytes = settings->frames.ring * setup.frame_bytes / trial->lanes;
        sink->due_bytes = UINT64_MAX;
        sink->total_bytes = &total_bytes;
        endpoints.text[endpoints.count++] = sink->endpoint;
        result = start_sink(sink, (int)settings->ingest.queue, error);
    }
    if (!result) {
        result = send_load(&setup.load, &endpoints, &sent, error);
    }
    for (size_t i = 0; i < endpoints.count; i++) {
        sinks[i].due_bytes = result ? 0 : sent.bytes;
    }
    for (size_t i = 0; i < endpoints.count; i++) {
        thread_join(&sinks[i].thread);
        net_socket_destroy(sinks[i].socket, 0);
        free(sinks[i].ring);
    }
    settings_destroy(settings);
    if (result) {
        return result;
    }
    measurement->frames_per_second = (double)sent.frames / sent.seconds;
    measurement->frame_bytes = (double)setup.frame_bytes;
    return total_bytes == sent.bytes ? 0 : error_set(error, EPROTO, "the receiver lost messages");
}
