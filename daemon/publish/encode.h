/* encode.h - turns a result into the bytes of a message. Any thread. */
#pragma once
#include "daemon/publish/result.h"

/* The bytes come from malloc(). */
struct encoded {
    void *data;
    size_t bytes;
};

/* Writes the topic, unless that is NULL, and then the map. An array whose `data` is NULL only gets
 * its room, and `data` then points there for the caller to fill. Sets `latency_ns` too.
 * Returns 0, or -ENOMEM after a line in the log. */
int encode_result(struct encoded *out, const char *topic, struct result *result);
