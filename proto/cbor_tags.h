/* cbor_tags.h - what the reader and the writer share beyond the public header. */
#pragma once

enum {
    TAG_SHAPED_ARRAY = 40, /* RFC 8746: [shape, typed array], row by row. */
};
