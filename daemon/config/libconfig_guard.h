/* libconfig_guard.h - rewrites a configuration so that libconfig 1.5 reads what its author meant.
 * Left alone, libconfig wraps long integers, drops all that follows an unclosed comment or quote,
 * rejects a byte-order mark or a trailing comma, and exits on an @include of a directory. */
#pragma once
#include <stddef.h>

#include "daemon/config/text_file.h"
#include "support/error.h"

enum {
    GUARD_MAX_MIB = 16, /* For each file: room to mask every pixel. */
    GUARD_MAX_INCLUDES = 16,
};

/* From line `first` of the rewritten text on, the lines come from `file`, starting at its line
 * `line`. */
struct origin {
    unsigned first;
    const char *file;
    unsigned line;
};

struct guarded_text {
    char *text; /* No comments or includes; every integer has the suffix L. */
    size_t bytes;
    struct origin origins[2 * GUARD_MAX_INCLUDES + 1];
    size_t n_origins;
    char *includes[GUARD_MAX_INCLUDES];
    size_t n_includes;
};

/* `name` is the text's file, and must outlive the result. Call libconfig_guard_clear() whatever
 * this returns: 0, -EINVAL or -ENOMEM. */
int libconfig_guard_text(struct guarded_text *guarded, struct span text, const char *name,
                         struct error *error);
void libconfig_guard_clear(struct guarded_text *guarded);

/* Returns the file and line that a line of the rewritten text came from. */
struct origin libconfig_guard_origin(const struct guarded_text *guarded, unsigned line);
