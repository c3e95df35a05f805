/* watch.c - `pixhist watch`: the daemon's health and its newest frame, live in a terminal. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "support/clock.h"
#include "support/net/client.h"
#include "support/numbers.h"
#include "tools/cli/commands.h"
#include "tools/cli/stop.h"
#include "tools/cli/watch/picture.h"
#include "tools/cli/watch/vitals.h"

enum {
    REDRAW_MS = 66,
    SILENCE_S = 3,
    HEADER_LINES = 4,
};

/* Switch to the terminal's alternate screen, with neither cursor nor line wrap, and back. */
#define ENTER_SCREEN "\033[?1049h\033[?25l\033[?7l"
#define LEAVE_SCREEN "\033[m\033[?7h\033[?25h\033[?1049l"

struct watch {
    const char *from, *title;
    struct client_keys keys;
    struct picture picture;
    bool plain;
    double seconds;
    uint64_t max_lines;

    void *zmq, *status_socket, *peaks_socket;
    struct vitals vitals;
    zmq_msg_t peaks_message;
    struct result_fields frame; /* In peaks_message; pixel_count is 0 if there is none. */
    uint64_t n_lines, spoke_ns;
};

static int open_sockets(struct watch *watch, struct error *error)
{
    watch->zmq = zmq_ctx_new();
    int result = client_open_subscriber(&watch->status_socket, watch->zmq, watch->from, 1,
                                        &watch->keys, error);
    if (result) {
        return result;
    }
    result = client_subscribe(watch->status_socket, "status", error);
    if (result) {
        return result;
    }
    result = client_open(&watch->peaks_socket, watch->zmq, ZMQ_SUB, &watch->keys, error);
    if (result) {
        return result;
    }
    client_set(watch->peaks_socket, ZMQ_CONFLATE, 1); /* Only the newest frame matters. */
    result = client_subscribe(watch->peaks_socket, "peaks", error);
    if (result) {
        return result;
    }
    return client_connect(watch->peaks_socket, watch->from, error);
}

static void close_sockets(struct watch *watch)
{
    zmq_close(watch->status_socket);
    zmq_close(watch->peaks_socket);
    while (zmq_ctx_term(watch->zmq) && errno == EINTR) {
    }
}

static bool take_status(struct watch *watch)
{
    zmq_msg_t message;
    zmq_msg_init(&message);
    struct pixhist_result status;
    const bool came =
        client_receive(watch->status_socket, &message, REDRAW_MS) == 0 &&
        !pixhist_result_decode(&status, zmq_msg_data(&message), zmq_msg_size(&message));
    if (came) {
        vitals_update(&watch->vitals, status.map, clock_now_ns());
    }
    zmq_msg_close(&message);
    return came;
}

static int take_frame(struct watch *watch, struct error *error)
{
    zmq_msg_t newer;
    zmq_msg_init(&newer);
    int result = 0;
    if (client_receive(watch->peaks_socket, &newer, 0) == 0) {
        zmq_msg_move(&watch->peaks_message, &newer);
        result = decode_peaks(&watch->frame, zmq_msg_data(&watch->peaks_message),
                              zmq_msg_size(&watch->peaks_message), error);
    }
    zmq_msg_close(&newer);
    return result;
}

static void print_rate(double rate, const char *unit)
{
    static const char *const PREFIXES[] = {"", "k", "M", "G"};
    size_t power = 0;
    for (; rate >= 1000 && power + 1 < ARRAY_SIZE(PREFIXES); power++) {
        rate /= 1000;
    }
    printf("  %.1f%s %s", rate, PREFIXES[power], unit);
}

static void print_rates(const struct vitals *vitals)
{
    printf("%.1f frames/s", vitals->frames_per_second);
    if (vitals->has_input_rates) {
        print_rate(vitals->events_per_second, "events/s");
        print_rate(vitals->bytes_per_second, "bytes/s");
    }
}

static void print_latency(const struct vitals *vitals)
{
    printf("latency p50 %.2f ms, p99 %.2f ms  ring %" PRIu64 "/%" PRIu64, vitals->p50_ms,
           vitals->p99_ms, vitals->ring_used, vitals->ring_size);
}

static void print_frame(const struct result_fields *frame)
{
    uint64_t n_peaks = 0;
    for (size_t i = 0; i < frame->pixel_count; i++) {
        n_peaks += pixhist_array_uint(&frame->count, i);
    }
    if (frame->pixel_count) {
        printf("frame %" PRIu64 ": %" PRIu64 " peaks", frame->frame, n_peaks);
    } else {
        fputs("no frame yet", stdout);
    }
}

static void print_line(const struct watch *watch)
{
    char losses[COUNTERS_LIST_BYTES], clock[16];
    counters_list_losses(&watch->vitals.counters, losses);
    struct tm local;
    strftime(clock, sizeof(clock), "%T", localtime_r(&(time_t){time(NULL)}, &local));
    printf("%s  %-7s  ", clock, watch->vitals.state);
    print_rates(&watch->vitals);
    fputs("  ", stdout);
    print_latency(&watch->vitals);
    fputs("  ", stdout);
    print_frame(&watch->frame);
    printf("  losses: %s\n", losses);
}

static void show_plain(struct watch *watch, bool has_news)
{
    const uint64_t now_ns = clock_now_ns();
    if (has_news) {
        print_line(watch);
        watch->n_lines++;
        watch->spoke_ns = now_ns;
    } else if (now_ns - watch->spoke_ns > SILENCE_S * NS_PER_S) {
        log_warning("no word from %s", watch->from);
        watch->spoke_ns = now_ns;
    }
}

static void print_header(const struct watch *watch)
{
    const struct vitals *vitals = &watch->vitals;
    const uint64_t silent_s = (clock_now_ns() - vitals->heard_ns) / NS_PER_S;
    if (silent_s >= SILENCE_S) {
        printf("\033[1;31msilent for %" PRIu64 " s", silent_s);
    } else {
        printf("\033[1m%s", vitals->state);
    }
    printf("\033[m  %s  %s on %s\033[K\n", watch->title ? watch->title : watch->from,
           vitals->backend, vitals->device);
    print_rates(vitals);
    fputs("  ", stdout);
    print_frame(&watch->frame);
    fputs("\033[K\n", stdout);
    print_latency(vitals);
    char losses[COUNTERS_LIST_BYTES];
    const bool has_lost = counters_list_losses(&vitals->counters, losses);
    const char *color = vitals->is_losing ? "1;31" : has_lost ? "33" : "32";
    printf("\033[K\nlosses: \033[%sm%s\033[m\033[K\n", color, losses);
}

static void show_screen(struct watch *watch)
{
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    /* The last column stays free: clearing a full line would wipe its last character. */
    watch->picture.width = MAX(size.ws_col ? size.ws_col : 80, 2) - 1;
    watch->picture.height = MAX(size.ws_row ? size.ws_row : 24, HEADER_LINES) - HEADER_LINES;
    fputs("\033[H", stdout);
    if (watch->vitals.heard_ns) {
        print_header(watch);
    } else {
        printf("Waiting for pixhistd at %s. Ctrl-C quits.\033[K\n", watch->from);
    }
    if (watch->frame.pixel_count) {
        picture_draw(stdout, &watch->picture, &watch->frame);
    }
    fputs("\033[J", stdout);
}

static bool goes_on(const struct watch *watch, uint64_t start_ns)
{
    const double elapsed_s = (double)(clock_now_ns() - start_ns) / NS_PER_S;
    return !stop_requested() && (watch->seconds == 0 || elapsed_s < watch->seconds) &&
           (!watch->max_lines || watch->n_lines < watch->max_lines);
}

static int follow(struct watch *watch, struct error *error)
{
    const uint64_t start_ns = watch->spoke_ns = clock_now_ns();
    while (goes_on(watch, start_ns)) {
        const bool has_news = take_status(watch);
        const int result = take_frame(watch, error);
        if (result) {
            return result;
        }
        if (watch->plain) {
            show_plain(watch, has_news);
        } else {
            show_screen(watch);
        }
        if (fflush(stdout) && errno != EINTR) {
            return error_set(error, errno, "cannot write the output: %s", strerror(errno));
        }
    }
    if (!watch->vitals.heard_ns && !stop_requested()) {
        return error_set(error, ETIMEDOUT,
                         "no status came from %s: is pixhistd running, is that its publish.bind, "
                         "and are the keys right?",
                         watch->from);
    }
    return 0;
}

static int run(struct watch *watch, struct error *error)
{
    /* A whole screen goes out in one write, so that it does not flicker. */
    static char buffer[MIB];
    setvbuf(stdout, buffer, _IOFBF, sizeof(buffer));
    zmq_msg_init(&watch->peaks_message);
    int result = open_sockets(watch, error);
    if (!result) {
        fputs(watch->plain ? "" : ENTER_SCREEN, stdout);
        result = follow(watch, error);
        fputs(watch->plain ? "" : LEAVE_SCREEN, stdout);
        fflush(stdout);
    }
    zmq_msg_close(&watch->peaks_message);
    close_sockets(watch);
    return result;
}

static bool environment_is(const char *name, const char *value)
{
    const char *found = getenv(name);
    return strcmp(found ? found : "", value) == 0;
}

int watch_main(int argc, char **argv)
{
    static const char *const QUANTITIES[] = {"range", "counts", NULL};
    struct watch watch = {.from = CLIENT_PUBLISH_ENDPOINT, .picture = {.peak = 1}};
    const struct option_spec options[] = {
        option_text("from", &watch.from, "ENDPOINT", "the daemon's results"),
        CLIENT_KEY_OPTIONS(&watch.keys),
        option_choice("show", &watch.picture.quantity, QUANTITIES, "what the image shows"),
        option_uint("peak", &watch.picture.peak, 1, MAX_PEAKS,
                    "whose range it shows; 1 is the most significant"),
        option_text("title", &watch.title, "TEXT", "show this in place of the endpoint"),
        option_flag("plain", &watch.plain, "print a line a second, as when piped"),
        option_uint("lines", &watch.max_lines, 1, UINT64_MAX,
                    "print this many such lines and stop"),
        option_real("seconds", &watch.seconds, 0, 1e9, "stop after this many seconds"),
        {0},
    };
    const char *about = "Shows pixhistd's rate, latency and losses, and its newest frame as a "
                        "coloured image.";
    const struct usage usage = {"watch", "", 0, 0, about, options};
    const int status = options_parse(&usage, argc, argv, NULL);
    if (status != OPTIONS_PARSED) {
        return status;
    }
    watch.plain |= watch.max_lines || !isatty(STDOUT_FILENO) || environment_is("TERM", "dumb") ||
                   !environment_is("NO_COLOR", "");
    watch.picture.true_color =
        environment_is("COLORTERM", "truecolor") || environment_is("COLORTERM", "24bit");
    stop_on_signals();
    struct error error;
    return command_status(run(&watch, &error), &error);
}
