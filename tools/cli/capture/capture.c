/* capture.c - `pixhist capture`: takes event messages as a daemon would, and writes them down. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "proto/shm.h"
#include "support/clock.h"
#include "support/net/endpoint.h"
#include "support/net/udp_receiver.h"
#include "support/numbers.h"
#include "tools/cli/capture/pull_socket.h"
#include "tools/cli/capture_file.h"
#include "tools/cli/commands.h"
#include "tools/cli/push_socket.h"
#include "tools/cli/stop.h"

enum {
    POLL_MS = 50,
    ROOM_POLL_MS = 1,
    FLUSH_MS = 250,
    DRAIN_MS = 1000,
    UDP_BUFFER_MIB = 64, /* The daemon's default. */
};

struct capture_options {
    const char *path;
    struct text_list bind, connect, to, allowed;
    const char *ingest_key;
    struct push_socket_settings push;
    uint64_t max_messages, queue;
    double max_seconds;
    bool force;
};

struct lane {
    struct net_socket *pull;       /* It has this... */
    struct udp_receiver *receiver; /* ...or this. */
    struct push_socket *push;      /* NULL unless it forwards. */
    size_t largest_bytes;          /* Of its messages so far: the room to ask for. */
};

struct capture {
    const struct capture_options *options;
    struct lane lanes[CAPTURE_MAX_LANES];
    uint32_t n_lanes;
    FILE *file;
    bool write_failed;
    uint64_t start_ns, first_message_ns, n_messages, n_bytes;
};

static int open_lanes(struct capture *capture, struct error *error)
{
    const struct capture_options *options = capture->options;
    const struct pull_socket_keys keys = {options->ingest_key, options->allowed.text,
                                          options->allowed.count};
    int result = 0;
    for (uint32_t i = 0; i < capture->n_lanes && !result; i++) {
        struct lane *lane = &capture->lanes[i];
        const bool binds = i < options->bind.count;
        const char *endpoint =
            binds ? options->bind.text[i] : options->connect.text[i - options->bind.count];
        result = endpoint_is_udp(endpoint)
                     ? udp_receiver_create(&lane->receiver, "--bind", endpoint,
                                           UDP_BUFFER_MIB * MIB, error)
                     : pull_socket_create(&lane->pull, endpoint, binds, (int)options->queue, &keys,
                                          error);
        if (!result && options->to.count) {
            result = push_socket_open(&lane->push, options->to.text[i % options->to.count],
                                      (int)options->queue, &options->push, error);
        }
    }
    return result;
}

static int close_lanes(struct capture *capture, struct error *error)
{
    int result = 0;
    for (uint32_t i = 0; i < capture->n_lanes; i++) {
        net_socket_destroy(capture->lanes[i].pull, 0);
        udp_receiver_destroy(capture->lanes[i].receiver);
        const int closed = push_socket_close(capture->lanes[i].push, error);
        result = closed ? closed : result;
    }
    return result;
}

/* A daemon behind the capture must not lose its input because a disk is full. */
static void check_write(struct capture *capture, bool written)
{
    if (written || capture->write_failed) {
        return;
    }
    const bool forwards = capture->options->to.count > 0;
    log_error("cannot write %s: %s; it will play up to there%s", capture->options->path,
              strerror(errno), forwards ? ", and forwarding goes on" : "");
    capture->write_failed = true;
    if (!forwards) {
        stop_request();
    }
}

static int open_file(struct capture *capture, struct error *error)
{
    const char *path = capture->options->path;
    capture->file = fopen(path, capture->options->force ? "we" : "wxe");
    if (!capture->file) {
        return error_set(error, errno, "cannot create %s: %s%s", path, strerror(errno),
                         errno == EEXIST ? "; --force overwrites it" : "");
    }
    const struct capture_header header = {clock_unix_ns(), capture->n_lanes};
    capture->start_ns = clock_now_ns();
    check_write(capture, capture_write_header(capture->file, &header) && !fflush(capture->file));
    return 0;
}

static void close_file(struct capture *capture)
{
    if (!capture->write_failed) {
        check_write(capture, capture_write_end(capture->file, clock_now_ns() - capture->start_ns));
    }
    check_write(capture, fclose(capture->file) == 0);
    if (!capture->write_failed) {
        log_info("captured %" PRIu64 " messages (%.1f MB) in %s", capture->n_messages,
                 capture->n_bytes / 1e6, capture->options->path);
    }
}

static void take_part(struct capture *capture, uint16_t lane, const void *data, size_t bytes,
                      bool has_more, uint64_t now_ns)
{
    const struct capture_record record = {now_ns - capture->start_ns, (uint32_t)bytes, lane,
                                          has_more};
    if (capture->lanes[lane].push) {
        capture->lanes[lane].largest_bytes = MAX(capture->lanes[lane].largest_bytes, bytes);
        push_socket_send(capture->lanes[lane].push, data, bytes, has_more ? ZMQ_SNDMORE : 0);
    }
    if (!capture->write_failed) {
        check_write(capture, capture_write_record(capture->file, &record, data));
    }
    capture->n_bytes += bytes;
    if (!has_more) {
        capture->first_message_ns = capture->n_messages++ ? capture->first_message_ns : now_ns;
    }
}

/* The parts of a message arrive together. */
static void take_message(struct capture *capture, uint16_t lane)
{
    const uint64_t now_ns = clock_now_ns();
    void *handle = net_socket_handle(capture->lanes[lane].pull);
    zmq_msg_t part;
    zmq_msg_init(&part);
    for (bool has_more = true; has_more && zmq_msg_recv(&part, handle, ZMQ_DONTWAIT) >= 0;) {
        has_more = zmq_msg_more(&part);
        take_part(capture, lane, zmq_msg_data(&part), zmq_msg_size(&part), has_more, now_ns);
    }
    zmq_msg_close(&part);
}

static bool is_complete(const struct capture *capture)
{
    const struct capture_options *options = capture->options;
    const double seconds = (double)(clock_now_ns() - capture->first_message_ns) / NS_PER_S;
    return (options->max_messages && capture->n_messages >= options->max_messages) ||
           (options->max_seconds > 0 && capture->n_messages && seconds >= options->max_seconds);
}

static void take_datagrams(struct capture *capture, uint16_t lane)
{
    const uint64_t now_ns = clock_now_ns();
    struct udp_receiver *receiver = capture->lanes[lane].receiver;
    udp_receiver_read(receiver);
    for (struct datagram one; !is_complete(capture) && udp_receiver_next(receiver, &one);) {
        take_part(capture, lane, one.data, one.bytes, false, now_ns);
    }
}

static void report_losses(const struct capture *capture)
{
    for (uint32_t i = 0; i < capture->n_lanes; i++) {
        struct udp_receiver *receiver = capture->lanes[i].receiver;
        const uint32_t n_lost = receiver ? udp_receiver_take_lost(receiver) : 0;
        if (n_lost) {
            log_warning("the capture fell behind, and lacks at least %" PRIu32 " datagrams of %s",
                        n_lost, capture->options->bind.text[i]);
        }
    }
}

/* At most one read from each lane. Returns false if nothing happened for a while. If the daemon
 * holds one lane back, only that lane waits, since the other lanes may carry the messages that the
 * daemon is waiting for. */
static bool take_round(struct capture *capture)
{
    zmq_pollitem_t items[CAPTURE_MAX_LANES];
    const uint32_t n_lanes = capture->n_lanes;
    bool is_held_back = false;
    for (uint32_t i = 0; i < n_lanes; i++) {
        const struct lane *lane = &capture->lanes[i];
        const bool has_room = !lane->push || pixhist_sender_has_room(push_socket_sender(lane->push),
                                                                     lane->largest_bytes, 0);
        items[i] = lane->pull ? (zmq_pollitem_t){.socket = net_socket_handle(lane->pull)}
                              : (zmq_pollitem_t){.fd = udp_receiver_fd(lane->receiver)};
        items[i].events = has_room ? ZMQ_POLLIN : 0;
        is_held_back |= !has_room;
    }
    const int n_ready = zmq_poll(items, (int)n_lanes, is_held_back ? ROOM_POLL_MS : POLL_MS);
    for (uint32_t i = 0; i < n_lanes && n_ready > 0 && !is_complete(capture); i++) {
        if (items[i].revents & ZMQ_POLLIN) {
            (capture->lanes[i].pull ? take_message : take_datagrams)(capture, (uint16_t)i);
        }
    }
    return n_ready != 0 || is_held_back;
}

static void take_all(struct capture *capture)
{
    const bool shows_progress = isatty(STDERR_FILENO);
    for (uint64_t flush_ns = 0; !stop_requested() && !is_complete(capture);) {
        take_round(capture);
        if (clock_now_ns() >= flush_ns && !capture->write_failed) {
            flush_ns = clock_now_ns() + FLUSH_MS * NS_PER_MS;
            check_write(capture, fflush(capture->file) == 0);
            if (shows_progress) {
                fprintf(stderr, "%" PRIu64 " messages, %.1f MB\r", capture->n_messages,
                        capture->n_bytes / 1e6);
            }
        }
    }
    /* After a signal, what has already arrived belongs in the file too. */
    const uint64_t deadline_ns = clock_now_ns() + DRAIN_MS * NS_PER_MS;
    while (!is_complete(capture) && clock_now_ns() < deadline_ns && take_round(capture)) {
    }
}

static int run_capture(const struct capture_options *options)
{
    struct capture capture = {.options = options};
    capture.n_lanes = (uint32_t)(options->bind.count + options->connect.count);
    struct error error;
    int result = open_lanes(&capture, &error);
    if (!result) {
        result = open_file(&capture, &error);
    }
    if (!result) {
        log_info("capturing to %s", options->path);
        take_all(&capture);
        report_losses(&capture);
        close_file(&capture);
    }
    const int closed = close_lanes(&capture, &error);
    const int status = command_status(result ? result : closed, &error);
    return capture.write_failed ? EXIT_FAILURE : status;
}

static int check_options(struct capture_options *options)
{
    if (options->bind.count + options->connect.count == 0) {
        options->bind.text[options->bind.count++] = CLIENT_INGEST_ENDPOINT;
    }
    const size_t n_lanes = options->bind.count + options->connect.count;
    if (n_lanes > CAPTURE_MAX_LANES) {
        return options_refuse("capture", "at most %d lanes can be captured", CAPTURE_MAX_LANES);
    }
    if (options->to.count > 1 && options->to.count != n_lanes) {
        return options_refuse("capture", "give --to once, or once for each --bind and --connect");
    }
    for (size_t i = 0; i < options->to.count * options->bind.count; i++) {
        const char *to = options->to.text[i % options->to.count];
        if (strcmp(to, options->bind.text[i / options->to.count]) == 0) {
            return options_refuse("capture", "--to %s is where the capture itself listens", to);
        }
    }
    for (size_t i = 0; i < options->connect.count; i++) {
        if (endpoint_is_udp(options->connect.text[i])) {
            return options_refuse("capture", "a udp:// lane can only be given with --bind");
        }
    }
    for (size_t i = 0; i < options->bind.count; i++) {
        if (strncmp(options->bind.text[i], SHM_SCHEME, strlen(SHM_SCHEME)) == 0) {
            return options_refuse("capture", "a lane can't be shm://; let the front end send to an "
                                             "ipc:// lane, and give shm:// to --to");
        }
        if (options->ingest_key && endpoint_is_udp(options->bind.text[i])) {
            return options_refuse("capture", "UDP has no CURVE, so it can't have --ingest-key");
        }
    }
    if (!options->ingest_key != !options->allowed.count) {
        return options_refuse("capture", "--ingest-key and --allow go together");
    }
    return OPTIONS_PARSED;
}

int capture_main(int argc, char **argv)
{
    struct capture_options options = {.queue = 64};
    const struct option_spec table[] = {
        option_texts("bind", &options.bind, "ENDPOINT",
                     "a lane to listen on (with none, " CLIENT_INGEST_ENDPOINT ")"),
        option_texts("connect", &options.connect, "ENDPOINT", "a lane to a front end that binds"),
        option_texts("to", &options.to, "ENDPOINT",
                     "forward to a daemon; give it once, or once for each lane"),
        option_uint("messages", &options.max_messages, 1, UINT64_MAX, "stop after this many"),
        option_real("seconds", &options.max_seconds, 0.001, 1e9,
                    "stop this long after the first message"),
        option_uint("queue", &options.queue, 1, 1000000, "messages held for each connection"),
        option_with_letter('f', option_flag("force", &options.force, "overwrite FILE")),
        option_text("ingest-key", &options.ingest_key, "FILE",
                    "use CURVE toward the front ends, with this secret key"),
        option_texts("allow", &options.allowed, "KEY", "a front end's public key, or its file"),
        PUSH_DATAGRAM_OPTION(&options.push),
        CLIENT_KEY_OPTIONS(&options.push.keys),
        {0},
    };
    const struct usage usage = {
        "capture", "FILE", 1, 1, "Writes raw event messages to FILE, for `pixhist replay`.", table,
    };
    struct text_list operands = {0};
    int status = options_parse(&usage, argc, argv, &operands);
    if (status != OPTIONS_PARSED || (status = check_options(&options)) != OPTIONS_PARSED) {
        return status;
    }
    options.path = operands.text[0];
    /* With these two signals ignored, the write fails with an error instead. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    stop_on_signals();
    return run_capture(&options);
}
