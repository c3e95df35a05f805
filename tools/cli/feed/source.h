/* source.h - a stream of bytes from a file, from stdin ("-") or from "tcp://HOST:PORT". Waits end
 * early when a stop is requested (stop.h). Functions return 0 or a negative errno. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "support/error.h"

struct source {
    const char *name; /* For messages. */
    int fd;           /* -1 until a TCP stream is connected. */
    bool is_file;
    uint64_t file_bytes;
    uint64_t idle_ms; /* So long without data is a pause; 0 for never. */
};

bool source_is_tcp(const char *name);

/* `name` is borrowed. It opens a file or stdin, and leaves TCP to source_connect(). */
int source_open(struct source *source, const char *name, struct error *error);
void source_close(struct source *source);

/* Waits for the other end of a TCP stream: until it listens, or with `listens`, until it connects.
 * Other sources need nothing. */
int source_connect(struct source *source, bool listens, struct error *error);

/* Waits until there is something to read, and returns false; or else for `idle_ms`. */
bool source_pauses(const struct source *source);

/* Returns the bytes read: 0 at the end, and after a stop request. */
ssize_t source_read(struct source *source, void *data, size_t bytes, struct error *error);
