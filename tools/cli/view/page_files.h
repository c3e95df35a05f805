/* page_files.h - the files of view/page, which cmake/Embed.cmake turns into this table. */
#pragma once
#include <stddef.h>
#include <stdint.h>

struct view_file {
    const char *path; /* As in a URL: "/index.html". */
    const char *media_type;
    size_t bytes;
    const uint8_t *data;
};

extern const struct view_file VIEW_FILES[]; /* Ends with a NULL path. */
