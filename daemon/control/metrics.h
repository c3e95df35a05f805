/* metrics.h - serves Prometheus /metrics from a copy of the figures, on threads of its own. */
#pragma once
#include <stdbool.h>

#include "daemon/engine.h"
#include "support/error.h"

struct metrics {
    struct engine_state state;
    double frames_per_second;
    bool reload_failed;
};

/* There is one server, and it lasts until the process ends: civetweb can take two seconds to
 * stop. It answers 503 until the first update. */
int metrics_start(const char *address, struct error *error);
void metrics_update(const struct metrics *metrics);
