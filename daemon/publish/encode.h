/* encode.h - turns a result into the bytes of a message. Any thread. */
#pragma once
#include "daemon/publish/result.h"

/* The bytes come from malloc(). */
struct encoded {
    void *data;
    size_t bytes;
};

/* Writes the topic, unless that is NULL, and then the map. For an array whose `data` is NULL it
 * only leaves room, and points `data` there for the caller to fill. It also sets `latency_ns`.
 * Returns 0, or logs a line and returns -ENOMEM. */
int encode_result(struct encoded *out, const char *topic, struct result *result);
