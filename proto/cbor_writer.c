#include <pixhist/results.h>

#include <cbor.h>
#include <string.h>

#include "proto/cbor_tags.h"

enum {
    HEAD_BYTES = 9, /* The longest start of a CBOR item. */
};

size_t pixhist_type_bytes(enum pixhist_type type)
{
    switch (type) {
    case PIXHIST_U8:
        return 1;
    case PIXHIST_U16:
        return 2;
    case PIXHIST_U32:
    case PIXHIST_F32:
        return 4;
    case PIXHIST_U64:
    case PIXHIST_F64:
        return 8;
    }
    return 0;
}

static void *append(struct pixhist_writer *writer, const void *data, size_t bytes)
{
    const size_t offset = writer->bytes;
    writer->bytes += bytes;
    if (!writer->data || writer->bytes > writer->capacity) {
        return NULL;
    }
    void *place = (char *)writer->data + offset;
    return data ? memcpy(place, data, bytes) : place;
}

static void append_head(struct pixhist_writer *writer,
                        size_t (*encode)(uint64_t, unsigned char *, size_t), uint64_t argument)
{
    unsigned char head[HEAD_BYTES];
    append(writer, head, encode(argument, head, sizeof(head)));
}

/* libcbor takes a length as size_t, which need not be uint64_t. */
static void append_length(struct pixhist_writer *writer,
                          size_t (*encode)(size_t, unsigned char *, size_t), size_t length)
{
    unsigned char head[HEAD_BYTES];
    append(writer, head, encode(length, head, sizeof(head)));
}

static void append_marker(struct pixhist_writer *writer, size_t (*encode)(unsigned char *, size_t))
{
    unsigned char head[HEAD_BYTES];
    append(writer, head, encode(head, sizeof(head)));
}

static void append_text(struct pixhist_writer *writer, const char *text)
{
    if (text) {
        append_length(writer, cbor_encode_string_start, strlen(text));
        append(writer, text, strlen(text));
    }
}

void pixhist_put_topic(struct pixhist_writer *writer, const char *topic)
{
    append(writer, topic, strlen(topic) + 1);
}

void pixhist_open_map(struct pixhist_writer *writer, const char *key)
{
    append_text(writer, key);
    append_marker(writer, cbor_encode_indef_map_start);
}

void pixhist_open_list(struct pixhist_writer *writer, const char *key)
{
    append_text(writer, key);
    append_marker(writer, cbor_encode_indef_array_start);
}

void pixhist_close(struct pixhist_writer *writer)
{
    append_marker(writer, cbor_encode_break);
}

void pixhist_put_null(struct pixhist_writer *writer, const char *key)
{
    append_text(writer, key);
    append_marker(writer, cbor_encode_null);
}

void pixhist_put_bool(struct pixhist_writer *writer, const char *key, bool value)
{
    unsigned char head[HEAD_BYTES];
    append_text(writer, key);
    append(writer, head, cbor_encode_bool(value, head, sizeof(head)));
}

void pixhist_put_uint(struct pixhist_writer *writer, const char *key, uint64_t value)
{
    append_text(writer, key);
    append_head(writer, cbor_encode_uint, value);
}

void pixhist_put_wide_uint(struct pixhist_writer *writer, const char *key, uint64_t value)
{
    append_text(writer, key);
    append_head(writer, cbor_encode_uint64, value);
}

void pixhist_put_int(struct pixhist_writer *writer, const char *key, int64_t value)
{
    append_text(writer, key);
    if (value < 0) {
        append_head(writer, cbor_encode_negint, (uint64_t)(-(value + 1)));
    } else {
        append_head(writer, cbor_encode_uint, (uint64_t)value);
    }
}

void pixhist_put_real(struct pixhist_writer *writer, const char *key, double value)
{
    unsigned char head[HEAD_BYTES];
    append_text(writer, key);
    append(writer, head, cbor_encode_double(value, head, sizeof(head)));
}

void pixhist_put_text(struct pixhist_writer *writer, const char *key, const char *text)
{
    append_text(writer, key);
    append_text(writer, text);
}

void *pixhist_put_array(struct pixhist_writer *writer, const char *key,
                        const struct pixhist_array *array)
{
    size_t bytes = pixhist_type_bytes(array->type);
    append_text(writer, key);
    append_head(writer, cbor_encode_tag, TAG_SHAPED_ARRAY);
    append_length(writer, cbor_encode_array_start, 2);
    append_length(writer, cbor_encode_array_start, array->n_dimensions);
    for (unsigned i = 0; i < array->n_dimensions; i++) {
        append_head(writer, cbor_encode_uint, array->shape[i]);
        bytes *= array->shape[i];
    }
    append_head(writer, cbor_encode_tag, array->type);
    append_length(writer, cbor_encode_bytestring_start, bytes);
    return append(writer, array->data, bytes);
}
