/* text_file.h - the bytes of a file that a person has typed or a spreadsheet has saved. */
#pragma once
#include <stddef.h>

#include "support/error.h"

#define NO_BREAK_SPACE "\xC2\xA0" /* Comes with text copied from a web page. */

/* Bytes that belong to someone else, with no final zero. */
struct span {
    const char *start, *end;
};

static inline size_t span_bytes(struct span span)
{
    return (size_t)(span.end - span.start);
}

/* Reads a regular file of at most max_mib into memory that the caller frees.
 * Returns 0, -EINVAL or -ENOMEM. */
int text_file_read(char **text, size_t *bytes, const char *path, size_t max_mib,
                   struct error *error);

/* Takes off a byte-order mark. Returns 0, or -EINVAL if this is not 8-bit text. */
int text_file_body(struct span *text, const char *name, struct error *error);

/* A new absolute path for `path` as seen from the folder of the file `origin`, or from the
 * working directory if that is NULL. NULL if memory is short. */
char *text_file_resolve(const char *path, const char *origin);
