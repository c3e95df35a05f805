/* libconfig_guard.h - rewrites a configuration so that libconfig 1.5 reads what its author meant.
 * Left alone, libconfig wraps long integers, drops all that follows an unclosed comment or quote,
 * rejects a byte-order mark or a trailing comma, and exits on an @include of a directory. */
#pragma once
#include <stddef.h>

#include "daemon/config/text_file.h"
#include "support/error.h"

enum {
    SCREEN_MAX_MIB = 16, /* For each file: room to mask every pixel. */
    SCREEN_MAX_INCLUDES = 16,
};

/* From line `first` of the screened text on, lines come from `file`, starting with its `line`. */
struct stretch {
    unsigned first;
    const char *file;
    unsigned line;
};

struct screened {
    char *text; /* No comments or includes; every integer has the suffix L. */
    size_t bytes;
    struct stretch stretches[2 * SCREEN_MAX_INCLUDES + 1];
    size_t n_stretches;
    char *includes[SCREEN_MAX_INCLUDES];
    size_t n_includes;
};

/* `name` is the text's file, and must outlive the result. Call screen_clear() whatever this
 * returns: 0, -EINVAL or -ENOMEM. */
int screen_text(struct screened *screened, struct span text, const char *name, struct error *error);
void screen_clear(struct screened *screened);

/* The file and line that a line of the screened text came from. */
struct stretch screen_origin(const struct screened *screened, unsigned line);
