/* results.h - the message that the daemon publishes: the topic, a zero byte, then one CBOR map.
 * Arrays are RFC 8746 little-endian typed arrays, each wrapped in tag 40 with its shape. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    PIXHIST_RESULTS_VERSION = 1,
};

/* The bits of the `flags` array. */
enum pixhist_pixel_flag {
    PIXHIST_MISSING = 1,   /* Data is missing from the newest frame. */
    PIXHIST_MASKED = 2,    /* Listed in detector.mask. */
    PIXHIST_SATURATED = 4, /* A bin has passed 2^32 - 1. */
    PIXHIST_NO_CHUNK = 8,  /* No chunk in the newest clock frame. */
};

/* An array's element type; the value is its CBOR tag. */
enum pixhist_type {
    PIXHIST_U8 = 64,
    PIXHIST_U16 = 69,
    PIXHIST_U32 = 70,
    PIXHIST_U64 = 71,
    PIXHIST_F32 = 85,
    PIXHIST_F64 = 86,
};

size_t pixhist_type_bytes(enum pixhist_type type); /* 0 for any other tag. */

/* ---- Reading. Values point into the message, which must outlive them. ---- */

struct pixhist_array {
    enum pixhist_type type;
    unsigned n_dimensions; /* 1 or 2. */
    size_t shape[2];       /* shape[1] is 1 in a one-dimensional array. */
    const void *data;      /* Not aligned: copy it, or use the accessors below. */
};

enum pixhist_kind {
    PIXHIST_ABSENT, /* No such key, or the end of a list or map. */
    PIXHIST_NULL,   /* Null, or an item of a sort that pixhist does not send. */
    PIXHIST_BOOL,
    PIXHIST_UINT,
    PIXHIST_REAL, /* Negative integers too. */
    PIXHIST_TEXT,
    PIXHIST_ARRAY,
    PIXHIST_ITEMS, /* A list. */
    PIXHIST_MAP,
};

/* Members that do not apply to the kind are zero. */
struct pixhist_value {
    enum pixhist_kind kind;
    uint64_t uint;              /* PIXHIST_UINT; 0 or 1 for PIXHIST_BOOL. */
    double real;                /* PIXHIST_REAL and PIXHIST_UINT. */
    struct pixhist_array array; /* PIXHIST_ARRAY. */
    const char *data;           /* The text, not terminated; or a list's or map's encoded items. */
    size_t bytes;
};

struct pixhist_result {
    const char *topic; /* Terminated. */
    struct pixhist_value map;
};

/* Both return NULL if the bytes are well formed, or else a constant text that says what is wrong.
 * pixhist_map_decode() is for a map with no topic before it, as in the reply to `snapshot` or
 * `get`. */
const char *pixhist_result_decode(struct pixhist_result *result, const void *message, size_t bytes);
const char *pixhist_map_decode(struct pixhist_value *map, const void *cbor, size_t bytes);

/* The value under `key`, or PIXHIST_ABSENT, also if `map` is no map: look-ups can be nested. */
struct pixhist_value pixhist_get(struct pixhist_value map, const char *key);

/* Takes the first item off a list or map. A map gives a key, then its value, and so on. */
struct pixhist_value pixhist_next(struct pixhist_value *items);

/* Element `index`, counted row by row, of an array of any unsigned type, of PIXHIST_F32, or of any
 * type at all. */
uint64_t pixhist_array_uint(const struct pixhist_array *array, size_t index);
float pixhist_array_float(const struct pixhist_array *array, size_t index);
double pixhist_array_double(const struct pixhist_array *array, size_t index);

/* ---- Writing ----
 * `bytes` grows by what each call needs, but nothing is stored past `capacity`: a first pass with a
 * zeroed writer measures the message. `key` is NULL inside a list and for the outermost map. */

struct pixhist_writer {
    void *data;
    size_t capacity;
    size_t bytes;
};

void pixhist_put_topic(struct pixhist_writer *writer, const char *topic);
void pixhist_open_map(struct pixhist_writer *writer, const char *key);
void pixhist_open_list(struct pixhist_writer *writer, const char *key);
void pixhist_close(struct pixhist_writer *writer); /* The innermost map or list. */

void pixhist_put_null(struct pixhist_writer *writer, const char *key);
void pixhist_put_bool(struct pixhist_writer *writer, const char *key, bool value);
void pixhist_put_uint(struct pixhist_writer *writer, const char *key, uint64_t value);
/* Takes the same room whatever the value, which therefore need not be known when measuring. */
void pixhist_put_wide_uint(struct pixhist_writer *writer, const char *key, uint64_t value);
void pixhist_put_int(struct pixhist_writer *writer, const char *key, int64_t value);
void pixhist_put_real(struct pixhist_writer *writer, const char *key, double value);
void pixhist_put_text(struct pixhist_writer *writer, const char *key, const char *text);

/* Returns where the elements lie in the message, or NULL if they did not fit. If array->data is
 * NULL, the caller fills them in. */
void *pixhist_put_array(struct pixhist_writer *writer, const char *key,
                        const struct pixhist_array *array);

#ifdef __cplusplus
}
#endif
