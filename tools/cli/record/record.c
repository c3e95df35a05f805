/* record.c - `pixhist record`: writes results, and on request exposures, to NeXus files. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "support/clock.h"
#include "support/net/client.h"
#include "support/numbers.h"
#include "tools/cli/commands.h"
#include "tools/cli/record/gatherer.h"
#include "tools/cli/record/record_options.h"
#include "tools/cli/stop.h"

enum {
    POLL_MS = 50,
    FLUSH_MS = 500,
    LINGER_MS = 2000, /* At the end: for queued frames, the last exposure and the settings. */
    PROGRESS_ON_TERMINAL_MS = 250,
    PROGRESS_IN_LOG_MS = 10000,
    QUEUED_EXPOSURES = 4,
};

static const char *const EXPOSURE = "exposure";

struct record {
    struct record_options options;
    void *zmq;
    void *sockets[N_TRACKS];
    struct gatherer gatherers[N_TRACKS];
    struct recorder recorder;
    bool heard;           /* A message has come. */
    bool has_all;         /* The frames that were asked for. */
    bool has_ending;      /* The exposure that ends with the last frame, or a later one. */
    bool is_sliding;      /* By the latest status. */
    const char *unserved; /* A topic that the latest status did not list. */
    uint64_t started_ns, flush_ns, progress_ns;
    struct log_limit unreadable_limit, lost_limit;
    struct error error;
};

/* ---- Progress ---- */

static void describe(const struct record *record, char *text, size_t size)
{
    const struct recorder *recorder = &record->recorder;
    const struct recorder_stream *frames = &recorder->streams[TRACK_FRAMES];
    const struct recorder_stream *exposures = &recorder->streams[TRACK_EXPOSURES];
    char more[64] = "";
    if (record->options.exposures) {
        snprintf(more, sizeof(more), ", %" PRIu64 " exposures (%" PRIu64 " lost)",
                 exposures->n_rows, exposures->n_lost);
    }
    const uint64_t bytes =
        recorder->closed_bytes + (recorder->file ? recording_bytes(recorder->file) : 0);
    snprintf(text, size, "%" PRIu64 " frames (%" PRIu64 " lost)%s, %.1f MB, %.0f s", frames->n_rows,
             frames->n_lost, more, bytes / 1e6, (clock_now_ns() - record->started_ns) / 1e9);
}

static void show_progress(struct record *record, uint64_t now_ns)
{
    const bool live = isatty(STDERR_FILENO);
    const uint64_t period_ms = live ? PROGRESS_ON_TERMINAL_MS : PROGRESS_IN_LOG_MS;
    if (now_ns < record->progress_ns + period_ms * NS_PER_MS) {
        return;
    }
    record->progress_ns = now_ns;
    char text[256] = "waiting for the daemon";
    if (record->heard) {
        describe(record, text, sizeof(text));
    }
    if (live) {
        fprintf(stderr, "%s\033[K\r", text); /* Any log line is longer, and covers it. */
    } else {
        log_info("%s", text);
    }
}

/* ---- Messages ---- */

/* Returns -EAGAIN if nothing usable came. The result points into the message. */
static int receive(struct record *record, void *socket, int timeout_ms, zmq_msg_t *message,
                   struct pixhist_result *result)
{
    if (client_receive(socket, message, timeout_ms)) {
        return -EAGAIN;
    }
    record->heard = true;
    const char *fault = pixhist_result_decode(result, zmq_msg_data(message), zmq_msg_size(message));
    if (!fault && pixhist_get(result->map, "version").uint != PIXHIST_RESULTS_VERSION) {
        fault = "it has another version of the protocol";
    }
    if (fault) {
        log_limited(&record->unreadable_limit, NULL, "a message is left out: %s", fault);
    }
    return fault ? -EAGAIN : 0;
}

/* Fetches the settings for a file that would otherwise close before the next status, which comes
 * once a second. It uses a socket of its own, so the frames stay queued. */
static int fetch_settings(struct record *record)
{
    void *socket;
    int result = client_open_subscriber(&socket, record->zmq, record->options.from, 1,
                                        &record->options.keys, &record->error);
    if (result) {
        return result;
    }
    zmq_msg_t message;
    zmq_msg_init(&message);
    struct pixhist_result status;
    result = client_subscribe(socket, "status", &record->error);
    if (!result && receive(record, socket, LINGER_MS, &message, &status) == 0 &&
        pixhist_get(status.map, "instance").uint ==
            record->recorder.streams[TRACK_FRAMES].instance) {
        result = recorder_take_status(&record->recorder, status.map, &record->error);
    } else if (!recording_has_settings(record->recorder.file)) {
        log_warning("%s lacks the settings: the daemon sent no status", record->recorder.path);
    }
    zmq_msg_close(&message);
    zmq_close(socket);
    return result;
}

static void report_breaks(struct record *record, const struct row_set *set)
{
    if (set->restarted && set->track == TRACK_FRAMES) {
        log_warning("the daemon has restarted; the recording goes on with its frame %" PRIu64,
                    set->rows->fields.frame);
    }
    if (set->n_lost) {
        log_limited(&record->lost_limit, NULL,
                    "%" PRIu64 " %s before frame %" PRIu64 " never reached the recorder",
                    set->n_lost, set->track == TRACK_FRAMES ? "frames" : "exposures",
                    set->rows->fields.frame);
    } else if (set->follows_gap) {
        log_limited(&record->lost_limit, NULL,
                    "the connection was lost, and with it any frames before frame %" PRIu64,
                    set->rows->fields.frame);
    }
}

static int add_row(struct record *record, struct row_set *set)
{
    struct recorder *recorder = &record->recorder;
    const uint64_t now_ns = clock_now_ns();
    const bool rotates = recorder_will_rotate(recorder, set, now_ns);
    int result = rotates && !recording_has_settings(recorder->file) ? fetch_settings(record) : 0;
    if (!result) {
        result = recorder_add(recorder, set, now_ns, &record->error);
    }
    if (!result && rotates) {
        log_info("the recording goes on in the new file %s", recorder->path);
    }
    report_breaks(record, set);
    return result;
}

static int take_frame(struct record *record, struct row_set *set)
{
    const int result = add_row(record, set);
    const uint64_t n_frames = record->recorder.streams[TRACK_FRAMES].n_rows;
    record->has_all = n_frames == record->options.max_frames ||
                      (record->options.until_last && set->rows->fields.last);
    return result;
}

/* Run ids and frame numbers may come again, so an earlier acquisition is told by its time. */
static bool is_of_newest_run(const struct recorder_stream *frames, uint64_t run,
                             uint64_t received_ns)
{
    return run == frames->run && received_ns >= frames->began_ns;
}

static bool exposures_are_level(const struct recorder *recorder)
{
    const struct recorder_stream *frames = &recorder->streams[TRACK_FRAMES];
    const struct recorder_stream *exposures = &recorder->streams[TRACK_EXPOSURES];
    return exposures->n_rows && is_of_newest_run(frames, exposures->run, exposures->received_ns) &&
           exposures->frame >= frames->frame;
}

/* Exposures travel apart from the frames, so the last one may come after the last frame. */
static int take_exposure(struct record *record, struct row_set *set)
{
    const struct recorder_stream *frames = &record->recorder.streams[TRACK_FRAMES];
    const bool is_beyond =
        is_of_newest_run(frames, set->rows->fields.run, set->rows->fields.received_ns) &&
        set->rows->fields.frame > frames->frame;
    record->has_ending |= record->has_all && (is_beyond || exposures_are_level(&record->recorder));
    return record->has_ending ? 0 : add_row(record, set);
}

static bool says(struct pixhist_value value, const char *text)
{
    return value.kind == PIXHIST_TEXT && value.bytes == strlen(text) &&
           memcmp(value.data, text, value.bytes) == 0;
}

static bool lacks(struct pixhist_value list, const char *text)
{
    struct pixhist_value item;
    do {
        item = pixhist_next(&list);
    } while (item.kind != PIXHIST_ABSENT && !says(item, text));
    return list.kind == PIXHIST_ITEMS && item.kind == PIXHIST_ABSENT;
}

/* The daemon refuses a subscription only in its own log. One status may have crossed ours, but not
 * two. */
static int check_served(struct record *record, struct pixhist_value status)
{
    const struct text_list *topics = &record->options.topics;
    const char *unserved = NULL;
    for (size_t i = 0; i < topics->count && !unserved; i++) {
        unserved = lacks(pixhist_get(status, "topics"), topics->text[i]) ? topics->text[i] : NULL;
    }
    if (unserved && unserved == record->unserved) {
        return error_set(&record->error, EINVAL,
                         "the daemon does not serve the topic '%.200s'; its log says why",
                         unserved);
    }
    record->unserved = unserved;
    return 0;
}

/* Warns at once if the daemon's mode gives no exposures, since a recording may run all night. */
static void check_mode(struct record *record, struct pixhist_value status)
{
    const struct pixhist_value mode =
        pixhist_get(pixhist_get(pixhist_get(status, "config"), "histogram"), "mode");
    const bool is_sliding = says(mode, "sliding");
    if (is_sliding && !record->is_sliding && record->options.exposures) {
        log_warning("the daemon makes no exposures until its histogram.mode is \"block\"");
    }
    record->is_sliding = is_sliding;
}

static int take(struct record *record, enum track track, zmq_msg_t *message,
                const struct pixhist_result *result)
{
    if (strcmp(result->topic, "status") == 0) {
        check_mode(record, result->map);
        const int served = check_served(record, result->map);
        return served ? served
                      : recorder_take_status(&record->recorder, result->map, &record->error);
    }
    if (strcmp(result->topic, "calibration") == 0) {
        return recorder_take_calibration(&record->recorder, result->map, &record->error);
    }
    struct row_set set;
    struct error fault;
    const int n_sets = gatherer_take(&record->gatherers[track], message, result, &set, &fault);
    if (n_sets < 0) {
        log_limited(&record->unreadable_limit, NULL, "a %s message is left out: %s", result->topic,
                    fault.text);
    }
    if (n_sets <= 0) {
        return 0;
    }
    if (track == TRACK_FRAMES) {
        return record->has_all ? 0 : take_frame(record, &set);
    }
    return take_exposure(record, &set);
}

/* Takes up to one message from each socket. Returns how many came, or a negative errno. */
static int step(struct record *record, int timeout_ms)
{
    zmq_pollitem_t items[N_TRACKS] = {{record->sockets[TRACK_FRAMES], 0, ZMQ_POLLIN, 0},
                                      {record->sockets[TRACK_EXPOSURES], 0, ZMQ_POLLIN, 0}};
    const int n_ready = zmq_poll(items, record->options.exposures ? 2 : 1, timeout_ms);
    int result = 0;
    for (int i = 0; i < N_TRACKS && n_ready > 0 && !result; i++) {
        zmq_msg_t message;
        zmq_msg_init(&message);
        struct pixhist_result decoded;
        if (items[i].revents && receive(record, items[i].socket, 0, &message, &decoded) == 0) {
            result = take(record, i, &message, &decoded);
        }
        zmq_msg_close(&message);
    }
    const uint64_t now_ns = clock_now_ns();
    if (!result && now_ns >= record->flush_ns + FLUSH_MS * NS_PER_MS) {
        record->flush_ns = now_ns;
        result = recording_flush(record->recorder.file, &record->error);
    }
    show_progress(record, now_ns);
    if (result) {
        return result;
    }
    return MAX(n_ready, 0);
}

/* ---- The run ---- */

static bool lacks_companions(const struct record *record)
{
    const struct recorder *recorder = &record->recorder;
    const struct recorder_stream *frames = &recorder->streams[TRACK_FRAMES];
    const bool exposure_due =
        record->options.exposures && !record->has_ending && !exposures_are_level(recorder);
    return frames->n_rows &&
           (exposure_due || recorder->status.awaited || recorder->calibration.awaited);
}

/* Writes the frames that are queued, then waits briefly for what belongs with them. */
static int finish(struct record *record)
{
    const uint64_t deadline_ns = clock_now_ns() + LINGER_MS * NS_PER_MS;
    int result = 1;
    while (result > 0 && !record->has_all && clock_now_ns() < deadline_ns) {
        result = step(record, 0);
    }
    record->has_all = true;
    while (result >= 0 && lacks_companions(record) && clock_now_ns() < deadline_ns) {
        result = step(record, POLL_MS);
    }
    if (result >= 0 && record->recorder.streams[TRACK_FRAMES].n_rows &&
        !recording_has_settings(record->recorder.file)) {
        result = fetch_settings(record);
    }
    return MIN(result, 0);
}

static int run(struct record *record)
{
    const struct record_options *options = &record->options;
    log_info("recording %s to %s", options->from, record->recorder.path);
    record->started_ns = record->progress_ns = clock_now_ns();
    const uint64_t end_ns = options->max_seconds
                                ? record->started_ns + (uint64_t)(options->max_seconds * NS_PER_S)
                                : UINT64_MAX;
    int result = 0;
    while (result >= 0 && !record->has_all && !stop_requested() && clock_now_ns() < end_ns) {
        result = step(record, POLL_MS);
    }
    if (result < 0) {
        return result;
    }
    result = finish(record);
    if (!result && !record->heard && !stop_requested()) {
        return error_set(&record->error, ETIMEDOUT,
                         "nothing came from %s: is pixhistd running, is that its publish.bind, "
                         "and does it want keys?",
                         options->from);
    }
    return result;
}

static int connect_sockets(struct record *record)
{
    const struct record_options *options = &record->options;
    struct error *error = &record->error;
    void **publish = &record->sockets[TRACK_FRAMES], **bulk = &record->sockets[TRACK_EXPOSURES];
    const int queue = (int)MIN(options->queue * options->topics.count, INT_MAX);
    int result =
        client_open_subscriber(publish, record->zmq, options->from, queue, &options->keys, error);
    const char *const notices[] = {"status", "calibration"};
    for (size_t i = 0; i < ARRAY_SIZE(notices) && !result; i++) {
        result = client_subscribe(*publish, notices[i], error);
    }
    for (size_t i = 0; i < options->topics.count && !result; i++) {
        result = client_subscribe(*publish, options->topics.text[i], error);
    }
    if (result || !options->exposures) {
        return result;
    }
    result = client_open_subscriber(bulk, record->zmq, options->exposures, QUEUED_EXPOSURES,
                                    &options->keys, error);
    if (result) {
        return result;
    }
    return client_subscribe(*bulk, EXPOSURE, error);
}

static void summarise(const struct record *record)
{
    const struct recorder *recorder = &record->recorder;
    char text[256];
    describe(record, text, sizeof(text));
    if (recorder->n_files > 1) {
        log_info("recorded %s, in %u files from %s on", text, recorder->n_files,
                 recorder->options.path);
    } else {
        log_info("recorded %s, in %s", text, recorder->options.path);
    }
    if (record->options.exposures && recorder->streams[TRACK_EXPOSURES].n_rows == 0) {
        log_warning("no exposure came: they need histogram.mode = \"block\", and %s to be the "
                    "daemon's publish.bulk_bind",
                    record->options.exposures);
    }
}

static int record_files(struct record *record)
{
    int result = recorder_open(&record->recorder, &record->options.files, &record->error);
    const bool opened = result == 0;
    if (!result) {
        result = run(record);
    }
    struct error later;
    const int closed = recorder_close(&record->recorder, result ? &later : &record->error);
    if (opened && !closed) {
        summarise(record);
    }
    return result ? result : closed;
}

int record_main(int argc, char **argv)
{
    struct record record = {0};
    const int status = record_options_parse(&record.options, argc, argv);
    if (status != OPTIONS_PARSED) {
        return status;
    }
    stop_on_signals();
    signal(SIGXFSZ, SIG_IGN);
    record.zmq = zmq_ctx_new();
    const struct text_list *topics = &record.options.topics;
    gatherer_init(&record.gatherers[TRACK_FRAMES], TRACK_FRAMES, topics->text, topics->count);
    gatherer_init(&record.gatherers[TRACK_EXPOSURES], TRACK_EXPOSURES, &EXPOSURE, 1);
    int result = connect_sockets(&record);
    if (!result) {
        result = record_files(&record);
    }
    for (int i = 0; i < N_TRACKS; i++) {
        gatherer_clear(&record.gatherers[i]);
        zmq_close(record.sockets[i]);
    }
    zmq_ctx_term(record.zmq);
    return command_status(result, &record.error);
}
