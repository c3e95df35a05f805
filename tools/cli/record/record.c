/* record.c - `pixhist record`: writes peaks, and on request exposures, to NeXus files. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "support/clock.h"
#include "support/net/client.h"
#include "support/numbers.h"
#include "tools/cli/commands.h"
#include "tools/cli/record/recorder.h"
#include "tools/cli/stop.h"

enum {
    POLL_MS = 50,
    FLUSH_MS = 500,
    LINGER_MS = 2000, /* At the end: for queued frames, the last exposure and the settings. */
    PROGRESS_ON_TERMINAL_MS = 250,
    PROGRESS_IN_LOG_MS = 10000,
    QUEUED_EXPOSURES = 4,
};

struct record_options {
    const char *from, *exposures;
    struct client_keys keys;
    uint64_t max_frames, queue;
    double max_seconds;
    bool until_last;
    struct recorder_options files;
};

struct record {
    struct record_options options;
    void *zmq;
    void *sockets[N_SERIES];
    struct recorder recorder;
    bool heard;      /* A message has come. */
    bool has_all;    /* The frames that were asked for. */
    bool has_ending; /* The exposure that ends with the last frame, or a later one. */
    bool is_sliding; /* By the latest status. */
    uint64_t started_ns, flush_ns, progress_ns;
    struct log_limit unreadable_limit, lost_limit;
    struct error error;
};

/* ---- Progress ---- */

static void describe(const struct record *record, char *text, size_t size)
{
    const struct recorder *recorder = &record->recorder;
    const struct recorder_stream *peaks = &recorder->streams[SERIES_PEAKS];
    const struct recorder_stream *exposures = &recorder->streams[SERIES_EXPOSURES];
    char more[64] = "";
    if (record->options.exposures) {
        snprintf(more, sizeof(more), ", %" PRIu64 " exposures (%" PRIu64 " lost)",
                 exposures->n_rows, exposures->n_lost);
    }
    const uint64_t bytes =
        recorder->closed_bytes + (recorder->file ? recording_bytes(recorder->file) : 0);
    snprintf(text, size, "%" PRIu64 " frames (%" PRIu64 " lost)%s, %.1f MB, %.0f s", peaks->n_rows,
             peaks->n_lost, more, bytes / 1e6, (clock_now_ns() - record->started_ns) / 1e9);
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
            record->recorder.streams[SERIES_PEAKS].instance) {
        result = recorder_take_status(&record->recorder, status.map, &record->error);
    } else if (!recording_has_settings(record->recorder.file)) {
        log_warning("%s lacks the settings: the daemon sent no status", record->recorder.path);
    }
    zmq_msg_close(&message);
    zmq_close(socket);
    return result;
}

static void report_breaks(struct record *record, const struct series_row *row)
{
    if (row->restarted && row->topic == SERIES_PEAKS) {
        log_warning("the daemon has restarted; the recording goes on with its frame %" PRIu64,
                    row->fields.frame);
    }
    if (row->n_lost) {
        log_limited(&record->lost_limit, NULL,
                    "%" PRIu64 " %s before frame %" PRIu64 " never reached the recorder",
                    row->n_lost, row->topic == SERIES_PEAKS ? "frames" : "exposures",
                    row->fields.frame);
    }
}

static int add_row(struct record *record, struct series_row *row)
{
    struct recorder *recorder = &record->recorder;
    const uint64_t now_ns = clock_now_ns();
    const bool rotates = recorder_will_rotate(recorder, row, now_ns);
    int result = rotates && !recording_has_settings(recorder->file) ? fetch_settings(record) : 0;
    if (!result) {
        result = recorder_add(recorder, row, now_ns, &record->error);
    }
    if (!result && rotates) {
        log_info("the recording goes on in the new file %s", recorder->path);
    }
    report_breaks(record, row);
    return result;
}

static int take_frame(struct record *record, struct series_row *row)
{
    const int result = add_row(record, row);
    const uint64_t n_frames = record->recorder.streams[SERIES_PEAKS].n_rows;
    record->has_all = n_frames == record->options.max_frames ||
                      (record->options.until_last && pixhist_get(row->map, "last").uint);
    return result;
}

/* Run ids and frame numbers may come again, so an earlier acquisition is told by its time. */
static bool is_of_newest_run(const struct recorder_stream *peaks, uint64_t run,
                             uint64_t received_ns)
{
    return run == peaks->run && received_ns >= peaks->began_ns;
}

static bool exposures_are_level(const struct recorder *recorder)
{
    const struct recorder_stream *peaks = &recorder->streams[SERIES_PEAKS];
    const struct recorder_stream *exposures = &recorder->streams[SERIES_EXPOSURES];
    return exposures->n_rows && is_of_newest_run(peaks, exposures->run, exposures->received_ns) &&
           exposures->frame >= peaks->frame;
}

/* Exposures travel apart from the frames, so the last one may come after the last frame. */
static int take_exposure(struct record *record, struct series_row *row)
{
    const struct recorder_stream *peaks = &record->recorder.streams[SERIES_PEAKS];
    const bool is_beyond = is_of_newest_run(peaks, row->fields.run, row->fields.received_ns) &&
                           row->fields.frame > peaks->frame;
    record->has_ending |= record->has_all && (is_beyond || exposures_are_level(&record->recorder));
    return record->has_ending ? 0 : add_row(record, row);
}

/* Warns at once if the daemon's mode gives no exposures, since a recording may run all night. */
static void check_mode(struct record *record, struct pixhist_value status)
{
    const struct pixhist_value mode =
        pixhist_get(pixhist_get(pixhist_get(status, "config"), "histogram"), "mode");
    const bool is_sliding = mode.kind == PIXHIST_TEXT && mode.bytes == strlen("sliding") &&
                            memcmp(mode.data, "sliding", mode.bytes) == 0;
    if (is_sliding && !record->is_sliding && record->options.exposures) {
        log_warning("the daemon makes no exposures until its histogram.mode is \"block\"");
    }
    record->is_sliding = is_sliding;
}

static int take(struct record *record, const struct pixhist_result *result)
{
    if (strcmp(result->topic, "status") == 0) {
        check_mode(record, result->map);
        return recorder_take_status(&record->recorder, result->map, &record->error);
    }
    if (strcmp(result->topic, "calibration") == 0) {
        return recorder_take_calibration(&record->recorder, result->map, &record->error);
    }
    const bool is_frame = strcmp(result->topic, "peaks") == 0;
    struct series_row row;
    struct error fault;
    if (series_row_read(&row, is_frame ? SERIES_PEAKS : SERIES_EXPOSURES, result->map, &fault)) {
        log_limited(&record->unreadable_limit, NULL, "a %s message is left out: %s", result->topic,
                    fault.text);
        return 0;
    }
    if (is_frame) {
        return record->has_all ? 0 : take_frame(record, &row);
    }
    return take_exposure(record, &row);
}

/* Takes up to one message from each socket. Returns how many came, or a negative errno. */
static int step(struct record *record, int timeout_ms)
{
    zmq_pollitem_t items[N_SERIES] = {{record->sockets[SERIES_PEAKS], 0, ZMQ_POLLIN, 0},
                                      {record->sockets[SERIES_EXPOSURES], 0, ZMQ_POLLIN, 0}};
    const int n_ready = zmq_poll(items, record->options.exposures ? 2 : 1, timeout_ms);
    int result = 0;
    for (int i = 0; i < N_SERIES && n_ready > 0 && !result; i++) {
        zmq_msg_t message;
        zmq_msg_init(&message);
        struct pixhist_result decoded;
        if (items[i].revents && receive(record, items[i].socket, 0, &message, &decoded) == 0) {
            result = take(record, &decoded);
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
    const struct recorder_stream *peaks = &recorder->streams[SERIES_PEAKS];
    const bool exposure_due =
        record->options.exposures && !record->has_ending && !exposures_are_level(recorder);
    return peaks->n_rows &&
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
    if (result >= 0 && record->recorder.streams[SERIES_PEAKS].n_rows &&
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
    void **publish = &record->sockets[SERIES_PEAKS], **bulk = &record->sockets[SERIES_EXPOSURES];
    int result = client_open_subscriber(publish, record->zmq, options->from, options->queue,
                                        &options->keys, error);
    const char *const topics[] = {"status", "calibration", "peaks"};
    for (size_t i = 0; i < ARRAY_SIZE(topics) && !result; i++) {
        result = client_subscribe(*publish, topics[i], error);
    }
    if (result || !options->exposures) {
        return result;
    }
    result = client_open_subscriber(bulk, record->zmq, options->exposures, QUEUED_EXPOSURES,
                                    &options->keys, error);
    if (result) {
        return result;
    }
    return client_subscribe(*bulk, "exposure", error);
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
    if (record->options.exposures && recorder->streams[SERIES_EXPOSURES].n_rows == 0) {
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

static int parse(struct record_options *options, int argc, char **argv)
{
    struct recorder_options *files = &options->files;
    uint64_t rotate_mib = 0;
    double rotate_seconds = 0;
    const struct option_spec table[] = {
        option_text("from", &options->from, "ENDPOINT", "the daemon's publish.bind"),
        option_text("exposures", &options->exposures, "ENDPOINT",
                    "record exposures too, from the daemon's publish.bulk_bind"),
        option_uint("frames", &options->max_frames, 1, UINT64_MAX, "stop after this many frames"),
        option_real("seconds", &options->max_seconds, 0.001, 1e9, "stop after this time"),
        option_flag("until-last", &options->until_last, "stop after the last frame of a run"),
        option_uint("rotate-frames", &files->rotate_frames, 1, UINT64_MAX,
                    "start a new file after this many frames"),
        option_real("rotate-seconds", &rotate_seconds, 0.001, 1e9, "or after this time"),
        option_uint("rotate-mib", &rotate_mib, 1, UINT32_MAX, "or once a file has this size"),
        option_uint("queue", &options->queue, 1, INT_MAX, "frames held while the disk is busy"),
        option_with_letter('f', option_flag("force", &files->overwrite, "overwrite files")),
        CLIENT_KEY_OPTIONS(&options->keys),
        {0},
    };
    const char *about = "Writes each frame's peaks, with the settings and calibration in force, to "
                        "a NeXus HDF5 file,\nuntil a limit is reached or it gets SIGINT or "
                        "SIGTERM. FILE.nxs rotates to FILE-0001.nxs.";
    const struct usage usage = {"record", "FILE", 1, 1, about, table};
    struct text_list operands;
    const int status = options_parse(&usage, argc, argv, &operands);
    files->path = status == OPTIONS_PARSED ? operands.text[0] : NULL;
    files->rotate_bytes = rotate_mib * MIB;
    files->rotate_ns = rotate_seconds * NS_PER_S;
    return status;
}

int record_main(int argc, char **argv)
{
    struct record record = {.options = {.from = CLIENT_PUBLISH_ENDPOINT, .queue = 1000}};
    const int status = parse(&record.options, argc, argv);
    if (status != OPTIONS_PARSED) {
        return status;
    }
    stop_on_signals();
    signal(SIGXFSZ, SIG_IGN);
    record.zmq = zmq_ctx_new();
    int result = connect_sockets(&record);
    if (!result) {
        result = record_files(&record);
    }
    for (int i = 0; i < N_SERIES; i++) {
        zmq_close(record.sockets[i]);
    }
    zmq_ctx_term(record.zmq);
    return command_status(result, &record.error);
}
