/* The whole path: a simulated detector, a child pixhistd, and this thread as its subscriber. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "support/clock.h"
#include "support/numbers.h"
#include "tools/cli/bench/expected.h"
#include "tools/cli/bench/trial.h"
#include "tools/cli/loadgen/child_daemon.h"
#include "tools/cli/loadgen/sender.h"
#include "tools/cli/loadgen/verifier.h"
#include "tools/cli/status_reply.h"
#include "tools/cli/stop.h"

enum {
    POLL_MS = 20,
    QUEUE = 4096,
    QUIET_MS = 1000, /* After so long without a result, what UDP has not brought is lost. */
    IDLE_SHARE = 2,  /* The idle daemon is watched for a half of the trial's time. */
};

/* The latest message of a topic, of those with a complete frame. */
struct taken {
    zmq_msg_t message;
    struct result_fields fields; /* Zero until there is one. */
    uint64_t next_sequence;      /* Likewise. */
};

struct run {
    const struct trial *trial;
    struct trial_setup setup;
    struct child_daemon child;
    struct client_control control;
    clockid_t clock; /* The daemon's processor time. */
    void *subscriber;
    struct sender *sender;
    struct sender_totals sent;

    struct taken taken[N_TRIAL_TOPICS];
    unsigned ended; /* The topics that have brought the last frame. */
    struct latency_histogram in_daemon, end_to_end;
    struct score score;
};

static struct taken *taken_of(struct run *run, enum result_kind kind)
{
    size_t i = 0;
    while (result_kind_of(TRIAL_TOPICS[i]) != kind) {
        i++;
    }
    return &run->taken[i];
}

/* Keeps the message if it is of one of the trial's topics. */
static int take(struct run *run, zmq_msg_t *message, struct error *error)
{
    const uint64_t now_ns = clock_now_ns();
    struct pixhist_result result;
    const char *fault =
        pixhist_result_decode(&result, zmq_msg_data(message), zmq_msg_size(message));
    const enum result_kind kind = fault ? 0 : result_kind_of(result.topic) & run->trial->topics;
    struct result_fields fields;
    fault = kind ? decode_fields(&fields, kind, result.map) : fault;
    if (fault || !kind) {
        return fault ? error_set(error, EPROTO, "a result can't be read: %s", fault) : 0;
    }
    struct taken *taken = taken_of(run, kind);
    const bool may_lose = run->trial->datagram_bytes;
    if ((!fields.complete && !may_lose) ||
        (taken->next_sequence && fields.sequence != taken->next_sequence)) {
        return error_set(error, EPROTO, "frame %" PRIu64 " of %s is incomplete, or follows a gap",
                         fields.frame, result.topic);
    }
    taken->next_sequence = fields.sequence + 1;
    run->ended |= fields.last ? kind : 0;
    if (!fields.complete) {
        return 0;
    }
    latency_histogram_add(&run->end_to_end,
                          now_ns - sender_last_send_ns(run->sender, fields.frame));
    if (fields.latency_ns) {
        latency_histogram_add(&run->in_daemon, fields.latency_ns);
    }
    if (kind == RESULT_PEAKS && !run->setup.load.frame_events) {
        score_add(&run->score, &run->setup.load, &fields, 0);
    }
    taken->fields = fields;
    zmq_msg_move(&taken->message, message); /* Its bytes stay where they are. */
    return 0;
}

static int read_status(struct run *run, struct counters *counters, bool *is_idle,
                       struct error *error)
{
    json_t *status;
    const int result = client_status(&run->control, &status, error);
    const char *state = json_string_value(json_object_get(status, "state"));
    *counters = status_counters(status);
    *is_idle = state && strcmp(state, "idle") == 0;
    json_decref(status);
    return result;
}

/* Over UDP, the last frame may never come. */
static bool has_fallen_quiet(struct run *run, uint64_t alive_ns)
{
    struct counters counters;
    struct error unheard;
    bool is_idle;
    return run->trial->datagram_bytes && clock_now_ns() - alive_ns > QUIET_MS * NS_PER_MS &&
           !read_status(run, &counters, &is_idle, &unheard) && is_idle;
}

static int receive_all(struct run *run, struct error *error)
{
    zmq_msg_t message;
    zmq_msg_init(&message);
    int result = 0;
    uint64_t alive_ns = clock_now_ns();
    while (!result && run->ended != run->trial->topics) {
        if (!client_receive(run->subscriber, &message, POLL_MS)) {
            result = take(run, &message, error);
            alive_ns = clock_now_ns();
        } else if (stop_requested()) {
            result = error_set(error, EINTR, "interrupted");
        } else if (!sender_wait_until(run->sender, 0)) {
            alive_ns = clock_now_ns();
        } else if (has_fallen_quiet(run, alive_ns)) {
            break;
        } else if (clock_now_ns() - alive_ns > TRIAL_PATIENCE_S * NS_PER_S) {
            result = error_set(error, EPROTO, "the last frame was not published");
        } else {
            result = child_daemon_check(&run->child, error);
        }
    }
    zmq_msg_close(&message);
    return result;
}

/* Only UDP may lose events, and only those of frames that are known to be spoilt. */
static int check_counters(struct run *run, struct measurement *measurement, struct error *error)
{
    struct counters counters;
    bool is_idle;
    const int result = read_status(run, &counters, &is_idle, error);
    const uint64_t *value = counters.value;
    if (!result && run->trial->datagram_bytes) {
        measurement->frames_per_second *=
            (double)value[FRAMES_PUBLISHED] / (double)run->sent.frames;
        measurement->datagrams.sent_frames_per_second =
            (double)run->sent.frames / run->sent.seconds;
        measurement->datagrams.sent = (double)run->sent.messages;
        measurement->datagrams.lost = (double)(run->sent.messages - value[MESSAGES_RECEIVED]);
        measurement->datagrams.counted = (double)value[DATAGRAMS_LOST];
        measurement->datagrams.spoilt_frames =
            (double)(run->sent.frames - value[FRAMES_PUBLISHED] + value[FRAMES_INCOMPLETE]);
    }
    return !result && value[EVENTS_BINNED] != run->sent.events &&
                   !measurement->datagrams.spoilt_frames
               ? error_set(error, EPROTO, "of %" PRIu64 " events %" PRIu64 " were binned",
                           run->sent.events, value[EVENTS_BINNED])
               : result;
}

static int check_topics(struct run *run, struct error *error)
{
    const struct analysis_settings analysis = settings_analysis(run->setup.settings);
    struct expected expected = {0};
    int result = 0;
    for (size_t i = 0; !result && i < N_TRIAL_TOPICS; i++) {
        const struct result_fields *fields = &run->taken[i].fields;
        if (fields->version && !expected.valid) {
            result = expected_open(&expected, &run->setup.load, &analysis, fields->frame,
                                   fields->frames, error);
        }
        if (fields->version && !result) {
            result = expected_check(&expected, result_kind_of(TRIAL_TOPICS[i]), fields, error);
        }
    }
    expected_close(&expected);
    return result;
}

static double idle_cores(clockid_t clock, double seconds)
{
    const uint64_t start_ns = clock_now_ns(), before_ns = clock_read_ns(clock);
    stop_sleep_until(start_ns + (uint64_t)(seconds * NS_PER_S));
    return (double)(clock_read_ns(clock) - before_ns) / (double)(clock_now_ns() - start_ns);
}

static struct percentiles percentiles_of(const struct latency_histogram *latency)
{
    return (struct percentiles){(double)latency_histogram_quantile_ns(latency, 0.5),
                                (double)latency_histogram_quantile_ns(latency, 0.99)};
}

static int measure(struct run *run, struct measurement *measurement, struct error *error)
{
    const uint64_t start_ns = clock_now_ns(), before_ns = clock_read_ns(run->clock);
    int result = sender_start(run->sender, error);
    if (!result) {
        result = receive_all(run, error);
    }
    const double span_ns = (double)(clock_now_ns() - start_ns);
    measurement->busy_cores = (double)(clock_read_ns(run->clock) - before_ns) / span_ns;
    if (!result) {
        result = sender_finish(run->sender, &run->sent, error);
    }
    if (result) {
        return result;
    }
    measurement->frames_per_second = (double)run->sent.frames * NS_PER_S / span_ns;
    measurement->frame_bytes = (double)run->setup.frame_bytes;
    measurement->in_daemon = percentiles_of(&run->in_daemon);
    measurement->end_to_end = percentiles_of(&run->end_to_end);
    if (run->setup.load.rate > 0 && !run->trial->datagram_bytes) {
        measurement->idle_cores = idle_cores(run->clock, run->trial->seconds / IDLE_SHARE);
    }
    result = check_counters(run, measurement, error);
    if (!result) {
        result = trial_judge(&run->score.accuracy, error);
    }
    return result ? result : check_topics(run, error);
}

static int connect_to_child(struct run *run, struct error *error)
{
    json_t *status = NULL;
    int result = child_daemon_await(&run->child, run->control.zmq, &status, error);
    json_decref(status);
    if (result) {
        return result;
    }
    if (clock_getcpuclockid(run->child.pid, &run->clock)) {
        return error_set(error, ESRCH, "cannot read the processor time of pixhistd");
    }
    const char *topics[N_TRIAL_TOPICS + 1] = {0};
    for (size_t i = 0, n_topics = 0; i < N_TRIAL_TOPICS; i++) {
        if (run->trial->topics & result_kind_of(TRIAL_TOPICS[i])) {
            topics[n_topics++] = TRIAL_TOPICS[i];
        }
    }
    result = verifier_subscribe(&run->subscriber, run->child.publish, topics, QUEUE, &run->control,
                                error);
    if (result) {
        return result;
    }
    const struct push_socket_settings push = {.timeout_s = TRIAL_PATIENCE_S,
                                              .datagram_bytes = run->trial->datagram_bytes};
    return sender_create(&run->sender, &run->setup.load, &run->child.ingest, &push, error);
}

static int start_and_measure(struct run *run, struct measurement *measurement, struct error *error)
{
    int result = child_daemon_start(&run->child, run->trial->lanes, &run->setup.texts,
                                    &(struct text_list){0}, error);
    if (result) {
        return result;
    }
    run->control = (struct client_control){zmq_ctx_new(), run->child.control,
                                           .timeout_ms = TRIAL_PATIENCE_S * 1000};
    for (size_t i = 0; i < N_TRIAL_TOPICS; i++) {
        zmq_msg_init(&run->taken[i].message);
    }
    result = connect_to_child(run, error);
    if (!result) {
        result = measure(run, measurement, error);
    }
    sender_destroy(run->sender);
    for (size_t i = 0; i < N_TRIAL_TOPICS; i++) {
        zmq_msg_close(&run->taken[i].message);
    }
    if (run->subscriber) {
        zmq_close(run->subscriber);
    }
    child_daemon_stop(&run->child);
    zmq_ctx_term(run->control.zmq);
    return result;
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

int trial_daemon(const struct trial *trial, struct measurement *measurement, struct error *error)
{
    struct run run = {.trial = trial};
    int result = trial_prepare(&run.setup, trial, TRIAL_WIRE_SLOT_MIB, error);
    if (result) {
        return result;
    }
    run.child.takes_udp = trial->datagram_bytes;
    run.child.log = tmpfile();
    result = start_and_measure(&run, measurement, error);
    close_log(run.child.log, result != 0 || measurement->datagrams.spoilt_frames);
    settings_destroy(run.setup.settings);
    return result;
}
