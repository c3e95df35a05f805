#include "daemon/control/metrics.h"

#include <civetweb.h>
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/clock.h"

enum {
    /* Bucket edges are powers of two nanoseconds, from 33 us to 17 s. */
    FIRST_EDGE_BIT = 15,
    LAST_EDGE_BIT = 34,
};

static struct {
    struct mg_context *context;
    uint64_t started_s;
    pthread_mutex_t mutex; /* Guards the rest. */
    struct metrics latest;
    char backend[16], device[256]; /* Copied, because the server outlives the engine. */
    char complaint[256];
} server = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static void write_heading(FILE *out, const char *name, const char *type, const char *help)
{
    fprintf(out, "# HELP pixhist_%s %s\n# TYPE pixhist_%s %s\n", name, help, name, type);
}

static void write_gauge(FILE *out, const char *name, const char *help, double value)
{
    write_heading(out, name, "gauge", help);
    fprintf(out, "pixhist_%s %.15g\n", name, value);
}

static void write_counters(FILE *out, const struct counters *counters)
{
    for (int i = 0; i < N_COUNTERS; i++) {
        char name[64];
        snprintf(name, sizeof(name), "%s_total", COUNTERS[i].name);
        write_heading(out, name, "counter", COUNTERS[i].help);
        fprintf(out, "pixhist_%s %" PRIu64 "\n", name, counters->value[i]);
    }
}

static void write_latency(FILE *out, const struct latency_histogram *latency)
{
    write_heading(out, "latency_seconds", "histogram",
                  "From a frame's last message received to its peaks sent.");
    for (int bit = FIRST_EDGE_BIT; bit <= LAST_EDGE_BIT; bit++) {
        const uint64_t edge_ns = UINT64_C(1) << bit;
        fprintf(out, "pixhist_latency_seconds_bucket{le=\"%.12g\"} %" PRIu64 "\n",
                (double)edge_ns / NS_PER_S, latency_histogram_count_up_to(latency, edge_ns - 1));
    }
    fprintf(out, "pixhist_latency_seconds_bucket{le=\"+Inf\"} %" PRIu64 "\n", latency->count);
    fprintf(out, "pixhist_latency_seconds_sum %.9f\n", (double)latency->sum_ns / NS_PER_S);
    fprintf(out, "pixhist_latency_seconds_count %" PRIu64 "\n", latency->count);
}

static void write_info(FILE *out)
{
    write_heading(out, "info", "gauge", "The version and the back end, as labels.");
    fprintf(out, "pixhist_info{version=\"%s\",backend=\"%s\",device=\"", PIXHIST_VERSION,
            server.backend);
    for (const char *c = server.device; *c; c++) {
        fputc(strchr("\"\\\n", *c) ? ' ' : *c, out);
    }
    fputs("\"} 1\n", out);
}

static void write_metrics(FILE *out, const struct metrics *metrics)
{
    const struct engine_state *state = &metrics->state;
    write_info(out);
    write_gauge(out, "start_time_seconds", "When the daemon started, in Unix time.",
                (double)server.started_s);
    write_gauge(out, "cpu_fallback", "1 if compute.backend is auto and no GPU could be used.",
                state->fallback != NULL);
    write_gauge(out, "reload_failed", "1 if the file was bad at the latest reload.",
                metrics->reload_failed);
    write_gauge(out, "frames_per_second", "Frames published in the last second.",
                metrics->frames_per_second);
    write_gauge(out, "ring_used", "Slots of the ring that hold a frame.", state->ring_used);
    write_gauge(out, "ring_size", "Slots in the ring.", state->ring_size);
    write_gauge(out, "stalled_seconds", "How long finished frames have waited with none going out.",
                (double)state->stalled_ns / NS_PER_S);
    write_counters(out, &state->counters);
    write_latency(out, &state->latency);
}

/* Makes the page in memory, so that a slow client never holds the lock. */
static bool make_page(char **page, size_t *bytes)
{
    FILE *out = open_memstream(page, bytes);
    if (!out) {
        return false;
    }
    pthread_mutex_lock(&server.mutex);
    const bool ready = server.backend[0];
    write_metrics(out, &server.latest);
    pthread_mutex_unlock(&server.mutex);
    return fclose(out) == 0 && ready;
}

static int answer(struct mg_connection *connection)
{
    const struct mg_request_info *request = mg_get_request_info(connection);
    const bool wants_body = strcmp(request->request_method, "GET") == 0;
    char *page = NULL;
    size_t bytes = 0;
    if (!request->local_uri || strcmp(request->local_uri, "/metrics") != 0) {
        mg_send_http_error(connection, 404, "The metrics are at /metrics.");
    } else if (!wants_body && strcmp(request->request_method, "HEAD") != 0) {
        mg_send_http_error(connection, 405, "Use GET.");
    } else if (!make_page(&page, &bytes)) {
        mg_send_http_error(connection, 503, "The daemon is not ready.");
    } else {
        mg_send_http_ok(connection, "text/plain; version=0.0.4; charset=utf-8", (long long)bytes);
        mg_write(connection, page, wants_body ? bytes : 0);
    }
    free(page);
    return 1;
}

/* Keeps civetweb's first message, which is the cause if the start fails. Later ones are about
 * clients, and of no interest. */
static int note_complaint(const struct mg_connection *connection, const char *message)
{
    (void)connection;
    pthread_mutex_lock(&server.mutex);
    if (!server.complaint[0]) {
        snprintf(server.complaint, sizeof(server.complaint), "%s", message);
    }
    pthread_mutex_unlock(&server.mutex);
    return 1;
}

int metrics_start(const char *address, struct error *error)
{
    const char *ports = strncmp(address, "*:", 2) == 0 ? address + 2 : address;
    /* civetweb gives a connection a thread even while it says nothing, so there must be many. */
    const char *options[] = {
        "listening_ports",    ports,   "num_threads", "384", "listen_backlog", "384",
        "request_timeout_ms", "10000", NULL,
    };
    const struct mg_callbacks callbacks = {.begin_request = answer, .log_message = note_complaint};
    server.started_s = clock_unix_ns() / NS_PER_S;
    mg_init_library(0);
    server.context = mg_start(&callbacks, NULL, options);
    return server.context ? 0
                          : error_set(error, EADDRINUSE, "metrics.listen: cannot listen on %s: %s",
                                      address, server.complaint);
}

void metrics_update(const struct metrics *metrics)
{
    pthread_mutex_lock(&server.mutex);
    server.latest = *metrics;
    snprintf(server.backend, sizeof(server.backend), "%s", metrics->state.backend);
    snprintf(server.device, sizeof(server.device), "%s", metrics->state.device);
    pthread_mutex_unlock(&server.mutex);
}
