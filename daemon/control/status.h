/* status.h - the daemon's health, worked out from successive readings of the engine's state. Pure
 * logic. */
#pragma once
#include <jansson.h>

#include "daemon/engine.h"

/* Starts zeroed. */
struct status {
    struct engine_state state; /* The latest reading. */
    double frames_per_second;
    uint64_t started_ns, now_ns;
    uint64_t last_frame_ns; /* When frames_published was last seen to rise. */

    uint64_t rate_mark_ns, rate_mark_frames;
    uint64_t latency_mark_ns;
    struct latency_histogram older_latency, newer_latency;
};

/* Call at least a few times a second. */
void status_update(struct status *status, const struct engine_state *state, uint64_t now_ns);

/* A new object, as the `status` topic has it. Takes over `topics`, and borrows `config`. */
json_t *status_to_json(const struct status *status, json_t *topics, json_t *config);

/* One line with the rate and the losses, for `systemctl status`. */
void status_summarise(const struct status *status, char *line, size_t capacity);
