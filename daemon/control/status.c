#include "daemon/control/status.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "support/clock.h"

enum {
    LATENCY_PERIOD_S = 5,
    GAP_BETWEEN_FRAMES_MS = 200,
};

static void update_rate(struct status *status)
{
    const uint64_t frames = status->state.counters.value[FRAMES_PUBLISHED];
    const uint64_t elapsed_ns = status->now_ns - status->rate_mark_ns;
    if (elapsed_ns >= NS_PER_S) {
        status->frames_per_second =
            (double)(frames - status->rate_mark_frames) * NS_PER_S / (double)elapsed_ns;
        status->rate_mark_ns = status->now_ns;
        status->rate_mark_frames = frames;
    }
}

/* The quantiles cover the frames since `older_latency` was copied. The copies are renewed only if
 * frames have come, so an idle daemon keeps showing its last figures. */
static void update_latency(struct status *status)
{
    if (status->now_ns - status->latency_mark_ns >= LATENCY_PERIOD_S * NS_PER_S &&
        status->state.latency.count > status->newer_latency.count) {
        status->older_latency = status->newer_latency;
        status->newer_latency = status->state.latency;
        status->latency_mark_ns = status->now_ns;
    }
}

void status_update(struct status *status, const struct engine_state *state, uint64_t now_ns)
{
    if (!status->started_ns) {
        status->started_ns = status->rate_mark_ns = status->latency_mark_ns = now_ns;
    }
    if (state->counters.value[FRAMES_PUBLISHED] > status->state.counters.value[FRAMES_PUBLISHED]) {
        status->last_frame_ns = now_ns;
    }
    status->state = *state;
    status->now_ns = now_ns;
    update_rate(status);
    update_latency(status);
}

/* The engine is idle between the frames of a steady stream, but the state should stay "running"
 * then. */
static const char *state_name(const struct status *status)
{
    const bool streaming = status->frames_per_second > 0 && status->now_ns - status->last_frame_ns <
                                                                GAP_BETWEEN_FRAMES_MS * NS_PER_MS;
    return status->state.busy || streaming ? "running" : "idle";
}

static json_t *latency_to_json(const struct status *status)
{
    struct latency_histogram recent = status->state.latency;
    latency_histogram_subtract(&recent, &status->older_latency);
    return json_pack("{s:I, s:I}", "p50", (json_int_t)latency_histogram_quantile_ns(&recent, 0.5),
                     "p99", (json_int_t)latency_histogram_quantile_ns(&recent, 0.99));
}

static json_t *counters_to_json(const struct counters *counters)
{
    json_t *object = json_object();
    for (int i = 0; i < N_COUNTERS; i++) {
        json_object_set_new(object, COUNTERS[i].name, json_integer((json_int_t)counters->value[i]));
    }
    return object;
}

json_t *status_to_json(const struct status *status, json_t *topics, json_t *config)
{
    const struct engine_state *state = &status->state;
    const uint64_t uptime_s = (status->now_ns - status->started_ns) / NS_PER_S;
    /* clang-format off */
    return json_pack("{s:b, s:s, s:s, s:s, s:s?, s:s, s:I, s:f, s:o, s:{s:i, s:i}, s:o, s:o?, s:O?}",
                     "ok", true,
                     "daemon_version", PIXHIST_VERSION,
                     "backend", state->backend,
                     "device", state->device,
                     "fallback", state->fallback,
                     "state", state_name(status),
                     "uptime_s", (json_int_t)uptime_s,
                     "frames_per_second", status->frames_per_second,
                     "latency_ns", latency_to_json(status),
                     "ring", "used", (int)state->ring_used, "size", (int)state->ring_size,
                     "counters", counters_to_json(&state->counters),
                     "topics", topics,
                     "config", config);
    /* clang-format on */
}

void status_summarise(const struct status *status, char *line, size_t capacity)
{
    const struct engine_state *state = &status->state;
    snprintf(line, capacity, "%s on %s%s, %.1f frames/s, %" PRIu64 " published", state_name(status),
             state->backend, state->fallback ? " (fallback: no usable GPU)" : "",
             status->frames_per_second, state->counters.value[FRAMES_PUBLISHED]);
    const char *lead = "; losses: ";
    for (int i = 0; i < N_COUNTERS; i++) {
        if (COUNTERS[i].is_loss && state->counters.value[i]) {
            const size_t used = strlen(line);
            snprintf(line + used, capacity - used, "%s%s %" PRIu64, lead, COUNTERS[i].name,
                     state->counters.value[i]);
            lead = ", ";
        }
    }
    if (lead[0] == ';') {
        snprintf(line + strlen(line), capacity - strlen(line), "; no losses");
    }
}
