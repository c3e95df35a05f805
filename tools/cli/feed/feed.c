/* feed.c - `pixhist feed`: sends an instrument's raw data to a daemon. */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "proto/limits.h"
#include "support/clock.h"
#include "support/net/endpoint.h"
#include "support/numbers.h"
#include "tools/cli/commands.h"
#include "tools/cli/feed/frame_sender.h"
#include "tools/cli/feed/receipt.h"
#include "tools/cli/feed/summary.h"
#include "tools/cli/stop.h"

#define DEFAULT_SLOT_BYTES (32 * MIB) /* Of the daemon's frames.slot_mib. */

enum {
    MAX_FRAME_HITS = 1 << 22,
    HELD_HITS = 1 << 23, /* 70 ms at a camera's highest rate. */
    SETTINGS_BYTES = 512,
};

struct feed {
    const char *to;
    struct push_socket_settings push;
    double speed;
    uint64_t idle_ms;
    bool listens, prints_settings, check;
    struct tpx3_settings tpx3;
    struct slices_settings slices;

    struct source source;
    struct receipt receipt; /* Its endpoint is NULL if there is no daemon to ask. */
    struct frame_sender sender;
};

/* ---- Settings ---- */

/* A file's start shows whether it is Timepix3 data, and from how many chips. */
static int inspect_file(struct feed *feed, struct error *error)
{
    const struct source *source = &feed->source;
    uint8_t *start = malloc(MIB);
    const ssize_t bytes = start ? pread(source->fd, start, MIB, 0) : -1;
    const uint32_t n_chips = bytes < 0 ? 0 : tpx3_guess_chips(start, bytes);
    free(start);
    if (bytes < 0) {
        return error_set(error, errno, "cannot read %s: %s", source->name, strerror(errno));
    }
    if (!n_chips) {
        return error_set(
            error, EINVAL, "%s is not raw Timepix3 data: its first %zd bytes hold no TPX3 chunk%s",
            source->name, bytes,
            bytes ? ". If it is compressed, unpack it into `pixhist feed tpx3 -`" : "");
    }
    feed->tpx3.n_chips = feed->tpx3.n_chips ? feed->tpx3.n_chips : n_chips;
    return 0;
}

static int open_source(struct feed *feed, const char *name, struct error *error)
{
    int result = source_open(&feed->source, name, error);
    if (!result && feed->source.is_file) {
        result = inspect_file(feed, error);
    }
    feed->source.idle_ms = feed->idle_ms;
    feed->tpx3.n_chips = MAX(feed->tpx3.n_chips, 1);
    feed->speed = feed->check ? 0 : feed->speed >= 0 ? feed->speed : feed->source.is_file;
    return result;
}

static void format_settings(const struct feed *feed, char text[SETTINGS_BYTES])
{
    const struct binning_settings *binning = &feed->slices.framing.binning;
    const uint32_t side = tpx3_side(&feed->tpx3);
    /* A bin's value is its middle. A ToT is a whole number of ticks, with nothing in between. */
    const double offset_ns =
        (binning->bin_ns - (binning->measure == MEASURE_TOT ? TPX3_TICK_NS : 0)) / 2;
    snprintf(text, SETTINGS_BYTES,
             "-s detector.rows=%" PRIu32 " -s detector.columns=%" PRIu32
             " -s detector.bins=%" PRIu32 " -s histogram.window=0 -s frames.timeout_ms=2000"
             " -s calibration.scale=%.12g -s calibration.offset=%.12g -s calibration.unit=ns",
             side, side, binning->n_bins, binning->bin_ns, offset_ns);
}

static void warn_of_comb(const struct binning_settings *binning)
{
    const double step_ns = binning->measure == MEASURE_TOT ? TPX3_TICK_NS : TPX3_HIT_STEP_NS;
    const double n_steps = binning->bin_ns / step_ns;
    if (n_steps != round(n_steps) && n_steps < 1000) {
        log_warning("--bin-ns %g is no multiple of the detector's step of %g ns, so the bins fill "
                    "unevenly and can show false peaks; %.12g is one",
                    binning->bin_ns, step_ns, MAX(round(n_steps), 1) * step_ns);
    }
}

static int ask_daemon(struct feed *feed, struct error *error)
{
    const struct receipt *daemon = &feed->receipt;
    const int result = receipt_open(&feed->receipt, error);
    const uint32_t side = tpx3_side(&feed->tpx3);
    if (result || (daemon->rows == side && daemon->columns == side &&
                   daemon->n_bins >= feed->slices.framing.binning.n_bins)) {
        return result;
    }
    char settings[SETTINGS_BYTES];
    format_settings(feed, settings);
    return error_set(error, EINVAL,
                     "the daemon has %" PRIu32 " x %" PRIu32 " pixels of %" PRIu32
                     " bins, which does not suit %s with these options; it needs: pixhistd %s",
                     daemon->rows, daemon->columns, daemon->n_bins, feed->source.name, settings);
}

static int open_daemon(struct feed *feed, struct error *error)
{
    const uint32_t side = tpx3_side(&feed->tpx3), n_bins = feed->slices.framing.binning.n_bins;
    int result = feed->receipt.control.endpoint ? ask_daemon(feed, error) : 0;
    if (!result) {
        result =
            frame_sender_open(&feed->sender, feed->to, &feed->push, side * side, n_bins, error);
    }
    if (!result) {
        const size_t slot_bytes = feed->receipt.slot_bytes;
        const size_t capacity =
            frame_sender_capacity(&feed->sender, slot_bytes ? slot_bytes : DEFAULT_SLOT_BYTES);
        feed->slices.framing.frame_hits = MIN(feed->slices.framing.frame_hits, capacity);
    }
    return result;
}

/* ---- Feeding ---- */

struct progress {
    bool is_terminal;
    uint64_t start_ns, shown_ns, n_hits;
};

/* One line that changes on a terminal, and elsewhere a line now and then. */
static void show_progress(struct progress *progress, const struct source *source, uint64_t span_ns)
{
    const uint64_t now_ns = clock_now_ns();
    if (now_ns - progress->shown_ns < (progress->is_terminal ? 200 : 5000) * NS_PER_MS) {
        return;
    }
    progress->shown_ns = now_ns;
    char share[32] = "";
    if (source->file_bytes) { /* The reader is ahead, so this goes by the hits that have left. */
        const double done = (double)progress->n_hits * TPX3_WORD_BYTES / source->file_bytes;
        snprintf(share, sizeof(share), "%3.0f%%  ", 100 * MIN(done, 1));
    }
    fprintf(stderr, "%s%.1f s of data, %" PRIu64 " hits, %.3g million hits/s%s", share,
            span_ns / 1e9, progress->n_hits, progress->n_hits * 1e3 / (now_ns - progress->start_ns),
            progress->is_terminal ? "\033[K\r" : "\n");
}

static void send_frames(struct feed *feed, struct pipeline *pipeline, struct summary *summary)
{
    struct progress progress = {.is_terminal = isatty(STDERR_FILENO)};
    uint64_t first_ns = 0;
    for (const struct hit_frame *frame; (frame = pipeline_take(pipeline)); summary->n_frames++) {
        if (!summary->n_frames) {
            first_ns = frame->time_ns;
            progress.start_ns = progress.shown_ns = clock_now_ns();
        }
        const uint64_t time_ns = frame->time_ns - first_ns;
        if (feed->speed > 0) {
            stop_sleep_until(progress.start_ns + (uint64_t)MIN(time_ns / feed->speed, 0x1p62));
        }
        if (!feed->check && !frame_sender_send(&feed->sender, frame)) {
            stop_request();
        }
        summary->span_ns = time_ns + (uint64_t)(feed->slices.framing.frame_ms * NS_PER_MS);
        progress.n_hits += frame->n_hits;
        show_progress(&progress, &feed->source, summary->span_ns);
    }
    if (progress.is_terminal) {
        fputs("\033[K", stderr);
    }
}

static int report_arrival(struct feed *feed, const struct summary *summary)
{
    struct error error;
    int result = frame_sender_close(&feed->sender, &error);
    if (result || feed->check || !feed->sender.n_frames) {
        return command_status(result, &error);
    }
    if (!feed->receipt.control.endpoint) {
        printf("sent %" PRIu64 " events; with --control, the daemon says how many it binned\n",
               feed->sender.n_hits);
        return EXIT_SUCCESS;
    }
    struct counters rise;
    result = receipt_collect(&feed->receipt, feed->sender.n_hits, &rise, &error);
    if (result) {
        return command_status(result, &error);
    }
    return summary_of_daemon(summary, &rise) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int run_feed(struct feed *feed)
{
    struct error error;
    struct pipeline *pipeline = NULL;
    int result = feed->check ? 0 : open_daemon(feed, &error);
    if (!result) {
        result = source_connect(&feed->source, feed->listens, &error);
    }
    if (!result) {
        result = pipeline_start(&pipeline, &feed->source, &feed->tpx3, &feed->slices, &error);
    }
    if (result) {
        const int status = command_status(result, &error);
        frame_sender_close(&feed->sender, &error);
        return status;
    }
    struct summary summary = {
        .source = feed->source.name, .tpx3 = feed->tpx3, .binning = feed->slices.framing.binning};
    send_frames(feed, pipeline, &summary);
    int status = command_status(pipeline_finish(pipeline, &summary.tally, &error), &error);
    status |= summary_of_stream(&summary) ? EXIT_SUCCESS : EXIT_FAILURE;
    return status | report_arrival(feed, &summary);
}

/* ---- The command line ---- */

static int check_operands(const struct feed *feed, const struct text_list *operands)
{
    const char *name = operands->text[1];
    if (strcasecmp(operands->text[0], "tpx3") != 0) {
        return options_refuse("feed", "the format must be tpx3, not '%.200s'", operands->text[0]);
    }
    if (!source_is_tcp(name)) {
        return feed->listens ? options_refuse("feed", "--listen needs a SOURCE of tcp://HOST:PORT")
                             : OPTIONS_PARSED;
    }
    const char *fault = endpoint_fault(name);
    if (!fault && endpoint_has_any_port(name)) {
        fault = "it needs a port number";
    }
    return fault ? options_refuse("feed", "'%.200s': %s", name, fault) : OPTIONS_PARSED;
}

/* Returns as options_parse() does. */
static int parse(struct feed *feed, int argc, char **argv, struct text_list *operands)
{
    static const char *const MEASURES[] = {"tof", "tot", NULL};
    struct binning_settings *binning = &feed->slices.framing.binning;
    int measure = MEASURE_TOF, edge = TPX3_TDC1_RISING;
    uint64_t n_bins = 1024, n_chips = 0, gap = 0;
    const char *control = NULL;
    const struct option_spec options[] = {
        option_choice("measure", &measure, MEASURES,
                      "bin the time of flight since a TDC edge, or the time over threshold"),
        option_choice("edge", &edge, SUMMARY_EDGE_NAMES, "where the time of flight begins"),
        option_uint("bins", &n_bins, 16, MAX_BINS, "in each histogram"),
        option_real("bin-ns", &binning->bin_ns, 0.1, 1e10,
                    "a bin's width (default 1000 for tof, 25 for tot)"),
        option_uint("chips", &n_chips, 1, 4,
                    "1, or 4 for a quad (default what a file's start has, or else 1)"),
        option_uint("gap", &gap, 0, 512, "empty pixels between a quad's chips"),
        option_flag("column-phase", &feed->tpx3.has_column_phase,
                    "add each double column's clock delay, of up to 25 ns"),
        option_real("frame-ms", &feed->slices.framing.frame_ms, 0.1, 1e6,
                    "by the detector's clock"),
        option_real("hold-ms", &feed->slices.hold_ms, 1, 200,
                    "how far hits and edges may be out of order"),
        option_uint("idle-ms", &feed->idle_ms, 0, 3600000,
                    "send what is held back once SOURCE is silent for so long; 0 for never"),
        option_real("speed", &feed->speed, 0, 1e6,
                    "times real time; 0 is flat out (default 1 for a file, or else 0)"),
        option_flag("listen", &feed->listens, "bind a TCP SOURCE, for a camera that connects"),
        option_flag("settings", &feed->prints_settings, "only print the options for pixhistd"),
        option_flag("check", &feed->check, "send nothing; say what SOURCE holds"),
        option_text("to", &feed->to, "ENDPOINT",
                    "the daemon's ingest.bind (default " CLIENT_INGEST_ENDPOINT ")"),
        option_text("control", &control, "ENDPOINT",
                    "its control.bind, to check its shape and counts; or off "
                    "(default " CLIENT_CONTROL_ENDPOINT "; with --to, off)"),
        option_real("timeout", &feed->push.timeout_s, 0.1, 1e6, "seconds to wait for the daemon"),
        PUSH_DATAGRAM_OPTION(&feed->push),
        CLIENT_KEY_OPTIONS(&feed->push.keys),
        {0},
    };
    const struct usage usage = {
        .command = "feed",
        .operands = "tpx3 SOURCE",
        .min_operands = 2,
        .max_operands = 2,
        .about = "Sends an instrument's raw data to pixhistd, as one run.\n\nCommands:\n"
                 "  tpx3 SOURCE  Timepix3 data from a file, from stdin (-) or from tcp://HOST:PORT",
        .options = options,
    };
    const int status = options_parse(&usage, argc, argv, operands);
    if (status != OPTIONS_PARSED) {
        return status;
    }
    if (n_chips == 2 || n_chips == 3) {
        return options_refuse("feed", "--chips takes 1 or 4, not '%" PRIu64 "'", n_chips);
    }
    binning->measure = measure;
    binning->n_bins = (uint32_t)n_bins;
    if (binning->bin_ns == 0) {
        binning->bin_ns = measure == MEASURE_TOT ? TPX3_TICK_NS : 1000;
    }
    feed->tpx3.n_chips = (uint32_t)n_chips;
    feed->tpx3.gap = (uint32_t)gap;
    feed->tpx3.edge = edge;
    control = control ? control : feed->to ? "off" : CLIENT_CONTROL_ENDPOINT;
    feed->to = feed->to ? feed->to : CLIENT_INGEST_ENDPOINT;
    feed->receipt.control = (struct client_control){
        .endpoint = strcmp(control, "off") == 0 ? NULL : control,
        .keys = feed->push.keys,
        .timeout_ms = (int)(feed->push.timeout_s * 1000),
    };
    return check_operands(feed, operands);
}

int feed_main(int argc, char **argv)
{
    struct feed feed = {
        .push.timeout_s = 30,
        .speed = -1,
        .idle_ms = 500,
        .slices = {.framing = {.frame_ms = 100, .frame_hits = MAX_FRAME_HITS},
                   .hold_ms = 20,
                   .held_hits = HELD_HITS},
    };
    struct text_list operands = {0};
    int status = parse(&feed, argc, argv, &operands);
    if (status != OPTIONS_PARSED) {
        return status;
    }
    warn_of_comb(&feed.slices.framing.binning);
    struct error error;
    status = command_status(open_source(&feed, operands.text[1], &error), &error);
    if (status == EXIT_SUCCESS && feed.prints_settings) {
        char settings[SETTINGS_BYTES];
        format_settings(&feed, settings);
        puts(settings);
    } else if (status == EXIT_SUCCESS) {
        stop_on_signals();
        status = run_feed(&feed);
    }
    receipt_close(&feed.receipt);
    source_close(&feed.source);
    return status;
}
