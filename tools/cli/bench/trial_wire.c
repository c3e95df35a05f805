/* The trials over loopback TCP. Both get their messages from the same simulator, and both have a
 * thread and a ZeroMQ I/O thread for each lane, and copy in the same way. */
#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/config/settings.h"
#include "support/clock.h"
#include "support/copy.h"
#include "support/net/socket.h"
#include "support/numbers.h"
#include "tools/cli/bench/trial.h"
#include "tools/cli/loadgen/child_daemon.h"
#include "tools/cli/loadgen/sender.h"
#include "tools/cli/loadgen/verifier.h"
#include "tools/cli/stop.h"

enum {
    PATIENCE_S = 30,
    DEFAULT_SLOT_MIB = 32,
    POLL_MS = 20,
    IDLE_SHARE = 2, /* The idle daemon is watched for a half of the trial's time. */
};

/* `clock` is read as the load starts and when it has left; `cores` gets its rise per second. */
static int send_load(const struct load *load, const struct text_list *endpoints, clockid_t clock,
                     struct sender_totals *sent, double *cores, struct error *error)
{
    const struct push_socket_settings push = {.timeout_s = PATIENCE_S};
    struct sender *sender = NULL;
    int result = sender_create(&sender, load, endpoints, &push, error);
    if (result) {
        return result;
    }
    const uint64_t before_ns = clock_read_ns(clock);
    result = sender_start(sender, error);
    if (!result) {
        result = sender_finish(sender, sent, error);
    }
    const uint64_t busy_ns = clock_read_ns(clock) - before_ns;
    sender_destroy(sender);
    if (result) {
        return result;
    }
    *cores = (double)busy_ns / NS_PER_S / sent->seconds;
    return stop_requested() ? error_set(error, EINTR, "interrupted") : 0;
}

/* ---- Bare ZeroMQ ---- */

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
         *sink->total_bytes < sink->due_bytes && dry_ms < PATIENCE_S * 1000UL;) {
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
    struct settings *settings = NULL;
    struct sink sinks[MAX_LANES] = {0};
    struct text_list endpoints = {0};
    struct sender_totals sent = {0};
    _Atomic uint64_t total_bytes = 0;
    int result = trial_prepare(&setup, trial, DEFAULT_SLOT_MIB, error);
    if (result) {
        return result;
    }
    result = settings_load(&settings, NULL, setup.settings.text, error);
    if (result) {
        return result;
    }
    while (!result && endpoints.count < trial->lanes) {
        struct sink *sink = &sinks[endpoints.count];
        sink->ring_bytes = settings->frames.ring * setup.frame_bytes / trial->lanes;
        sink->due_bytes = UINT64_MAX;
        sink->total_bytes = &total_bytes;
        endpoints.text[endpoints.count++] = sink->endpoint;
        result = start_sink(sink, (int)settings->ingest.queue, error);
    }
    if (!result) {
        result = send_load(&setup.load, &endpoints, CLOCK_PROCESS_CPUTIME_ID, &sent,
                           &measurement->busy_cores, error);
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

/* ---- The daemon ---- */

static int judge(const struct sender_totals *sent, const struct observation *seen,
                 struct error *error)
{
    const uint64_t n_binned = seen->counters.value[EVENTS_BINNED];
    if (seen->score.complete != sent->frames || n_binned != sent->events) {
        return error_set(error, EPROTO,
                         "of %" PRIu64 " frames %" PRIu64 " arrived complete, and of %" PRIu64
                         " events %" PRIu64 " were binned",
                         sent->frames, seen->score.complete, sent->events, n_binned);
    }
    return trial_judge(&seen->score.accuracy, error);
}

static double idle_cores(clockid_t clock, double seconds)
{
    const uint64_t start_ns = clock_now_ns(), before_ns = clock_read_ns(clock);
    stop_sleep_until(start_ns + (uint64_t)(seconds * NS_PER_S));
    return (double)(clock_read_ns(clock) - before_ns) / (double)(clock_now_ns() - start_ns);
}

static int drive(struct child_daemon *child, const struct client_control *control,
                 const struct trial *trial, const struct load *load,
                 struct measurement *measurement, struct error *error)
{
    struct verifier *verifier = NULL;
    struct sender_totals sent;
    struct observation seen;
    clockid_t clock;
    if (clock_getcpuclockid(child->pid, &clock)) {
        return error_set(error, ESRCH, "cannot read the processor time of pixhistd");
    }
    int result =
        verifier_create(&verifier, load, child->publish, control, VERIFY_FRAMES_ONLY, error);
    if (result) {
        return result;
    }
    result = send_load(load, &child->ingest, clock, &sent, &measurement->busy_cores, error);
    if (!result) {
        result = verifier_finish(verifier, sent.messages, &seen, error);
    }
    verifier_destroy(verifier);
    if (result) {
        return result;
    }
    measurement->frames_per_second = (double)sent.frames / sent.seconds;
    measurement->p50_ns = (double)latency_histogram_quantile_ns(&seen.score.in_daemon, 0.5);
    measurement->p99_ns = (double)latency_histogram_quantile_ns(&seen.score.in_daemon, 0.99);
    measurement->idle_cores = load->rate > 0 ? idle_cores(clock, trial->seconds / IDLE_SHARE) : 0;
    snprintf(measurement->backend, sizeof(measurement->backend), "%s", seen.backend);
    snprintf(measurement->device, sizeof(measurement->device), "%s", seen.device);
    return judge(&sent, &seen, error);
}

static void close_log(FILE *log, bool shown)
{
    if (log) {
        rewind(log);
        for (char line[BUFSIZ]; shown && fgets(line, sizeof(line), log);) {
            fputs(line, stderr);
        }
        fclose(log);
    }
}

static int start_and_drive(struct child_daemon *child, const struct trial *trial,
                           const struct trial_setup *setup, struct measurement *measurement,
                           struct error *error)
{
    int result =
        child_daemon_start(child, trial->lanes, &setup->settings, &(struct text_list){0}, error);
    if (result) {
        return result;
    }
    const struct client_control control = {zmq_ctx_new(), child->control,
                                           .timeout_ms = PATIENCE_S * 1000};
    json_t *status = NULL;
    result = child_daemon_await(child, control.zmq, &status, error);
    json_decref(status);
    if (!result) {
        result = drive(child, &control, trial, &setup->load, measurement, error);
    }
    child_daemon_stop(child);
    zmq_ctx_term(control.zmq);
    return result;
}

int trial_daemon(const struct trial *trial, struct measurement *measurement, struct error *error)
{
    struct trial_setup setup;
    int result = trial_prepare(&setup, trial, DEFAULT_SLOT_MIB, error);
    if (result) {
        return result;
    }
    measurement->frame_bytes = (double)setup.frame_bytes;
    struct child_daemon child = {.log = tmpfile()};
    result = start_and_drive(&child, trial, &setup, measurement, error);
    close_log(child.log, result != 0);
    return result;
}
