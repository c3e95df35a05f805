/* libcbor's decoders either copy every array into a tree or need a callback for each width of each
 * type. Reading an item's head takes a few lines, so this walks the message in place. */
#include <pixhist/results.h>

#include <string.h>

#include "proto/cbor_tags.h"

enum major {
    MAJOR_UINT,
    MAJOR_NEGATIVE,
    MAJOR_BYTES,
    MAJOR_TEXT,
    MAJOR_LIST,
    MAJOR_MAP,
    MAJOR_TAG,
    MAJOR_SIMPLE,
};

enum {
    INFO_FALSE = 20,
    INFO_TRUE = 21,
    INFO_ONE_BYTE = 24,
    INFO_FLOAT = 26,
    INFO_DOUBLE = 27,
    INFO_INDEFINITE = 31,
    BREAK = 0xff,
    MAX_DEPTH = 32,
};

struct input {
    const unsigned char *next, *end;
};

struct head {
    enum major major;
    unsigned info;
    uint64_t argument;
};

static bool read_value(struct input *input, struct pixhist_value *value, unsigned depth);

static bool read_head(struct input *input, struct head *head)
{
    if (input->next == input->end) {
        return false;
    }
    const unsigned first = *input->next++;
    *head = (struct head){.major = first >> 5, .info = first & 31};
    if (head->info < INFO_ONE_BYTE) {
        head->argument = head->info;
        return true;
    }
    if (head->info > INFO_DOUBLE) {
        return head->info == INFO_INDEFINITE &&
               (head->major == MAJOR_LIST || head->major == MAJOR_MAP);
    }
    for (unsigned n = 1U << (head->info - INFO_ONE_BYTE); n > 0; n--) {
        if (input->next == input->end) {
            return false;
        }
        head->argument = head->argument << 8 | *input->next++;
    }
    return true;
}

static bool expect(struct input *input, enum major major, uint64_t *argument)
{
    struct head head;
    if (!read_head(input, &head) || head.major != major) {
        return false;
    }
    *argument = head.argument;
    return true;
}

static bool take_bytes(struct input *input, uint64_t bytes, const void **data)
{
    if (bytes > (size_t)(input->end - input->next)) {
        return false;
    }
    *data = input->next;
    input->next += bytes;
    return true;
}

/* What follows tag 40, if it has a shape and a type that pixhist uses. */
static bool read_array(struct input *input, struct pixhist_array *array)
{
    uint64_t n_items, n_dimensions, tag, bytes;
    if (!expect(input, MAJOR_LIST, &n_items) || n_items != 2 ||
        !expect(input, MAJOR_LIST, &n_dimensions) || n_dimensions < 1 || n_dimensions > 2) {
        return false;
    }
    uint64_t shape[2] = {1, 1};
    for (uint64_t i = 0; i < n_dimensions; i++) {
        if (!expect(input, MAJOR_UINT, &shape[i])) {
            return false;
        }
    }
    if (!expect(input, MAJOR_TAG, &tag) || tag > PIXHIST_F64 ||
        !expect(input, MAJOR_BYTES, &bytes)) {
        return false;
    }
    *array = (struct pixhist_array){tag, n_dimensions, {shape[0], shape[1]}, NULL};
    uint64_t expected = pixhist_type_bytes(array->type);
    return expected != 0 && !__builtin_mul_overflow(expected, shape[0], &expected) &&
           !__builtin_mul_overflow(expected, shape[1], &expected) && expected == bytes &&
           take_bytes(input, bytes, &array->data);
}

static bool read_tagged(struct input *input, uint64_t tag, struct pixhist_value *value,
                        unsigned depth)
{
    struct input attempt = *input;
    struct pixhist_array array;
    if (tag == TAG_SHAPED_ARRAY && read_array(&attempt, &array)) {
        *input = attempt;
        *value = (struct pixhist_value){.kind = PIXHIST_ARRAY, .array = array};
        return true;
    }
    struct pixhist_value unknown;
    return read_value(input, &unknown, depth + 1);
}

static bool read_items(struct input *input, const struct head *head, struct pixhist_value *value,
                       unsigned depth)
{
    const bool indefinite = head->info == INFO_INDEFINITE;
    const unsigned char *first = input->next;
    for (uint64_t i = 0; indefinite || i < head->argument; i++) {
        if (indefinite && input->next < input->end && *input->next == BREAK) {
            break;
        }
        struct pixhist_value item;
        if (!read_value(input, &item, depth + 1) ||
            (head->major == MAJOR_MAP && !read_value(input, &item, depth + 1))) {
            return false;
        }
    }
    value->kind = head->major == MAJOR_MAP ? PIXHIST_MAP : PIXHIST_ITEMS;
    value->data = (const char *)first;
    value->bytes = (size_t)(input->next - first);
    input->next += indefinite;
    return true;
}

static void read_simple(const struct head *head, struct pixhist_value *value)
{
    if (head->info == INFO_FALSE || head->info == INFO_TRUE) {
        value->kind = PIXHIST_BOOL;
        value->uint = head->info == INFO_TRUE;
    } else if (head->info == INFO_FLOAT) {
        float real;
        memcpy(&real, &head->argument, sizeof(real));
        value->kind = PIXHIST_REAL;
        value->real = real;
    } else if (head->info == INFO_DOUBLE) {
        value->kind = PIXHIST_REAL;
        memcpy(&value->real, &head->argument, sizeof(value->real));
    }
}

static bool read_value(struct input *input, struct pixhist_value *value, unsigned depth)
{
    struct head head;
    const void *data = NULL;
    if (depth > MAX_DEPTH || !read_head(input, &head)) {
        return false;
    }
    *value = (struct pixhist_value){.kind = PIXHIST_NULL};
    switch (head.major) {
    case MAJOR_UINT:
        value->kind = PIXHIST_UINT;
        value->uint = head.argument;
        value->real = (double)head.argument;
        return true;
    case MAJOR_NEGATIVE:
        value->kind = PIXHIST_REAL;
        value->real = -1 - (double)head.argument;
        return true;
    case MAJOR_BYTES:
        return take_bytes(input, head.argument, &data);
    case MAJOR_TEXT:
        if (!take_bytes(input, head.argument, &data)) {
            return false;
        }
        *value = (struct pixhist_value){.kind = PIXHIST_TEXT, .data = data, .bytes = head.argument};
        return true;
    case MAJOR_LIST:
    case MAJOR_MAP:
        return read_items(input, &head, value, depth);
    case MAJOR_TAG:
        return read_tagged(input, head.argument, value, depth);
    case MAJOR_SIMPLE:
        read_simple(&head, value);
        return true;
    }
    return false;
}

const char *pixhist_map_decode(struct pixhist_value *map, const void *cbor, size_t bytes)
{
    struct input input = {cbor, (const unsigned char *)cbor + bytes};
    if (!read_value(&input, map, 0)) {
        return "its CBOR is cut short or malformed";
    }
    if (map->kind != PIXHIST_MAP || input.next != input.end) {
        return "it is not one CBOR map";
    }
    return NULL;
}

const char *pixhist_result_decode(struct pixhist_result *result, const void *message, size_t bytes)
{
    const size_t topic_bytes = strnlen(message, bytes) + 1;
    if (topic_bytes > bytes) {
        return "no zero byte ends its topic";
    }
    result->topic = message;
    return pixhist_map_decode(&result->map, result->topic + topic_bytes, bytes - topic_bytes);
}

struct pixhist_value pixhist_next(struct pixhist_value *items)
{
    const struct pixhist_value absent = {.kind = PIXHIST_ABSENT};
    if (items->kind != PIXHIST_MAP && items->kind != PIXHIST_ITEMS) {
        return absent;
    }
    const unsigned char *first = (const unsigned char *)items->data;
    struct input input = {first, first + items->bytes};
    struct pixhist_value item;
    if (!read_value(&input, &item, 0)) {
        return absent;
    }
    items->data = (const char *)input.next;
    items->bytes = (size_t)(input.end - input.next);
    return item;
}

struct pixhist_value pixhist_get(struct pixhist_value map, const char *key)
{
    const size_t key_bytes = strlen(key);
    while (map.kind == PIXHIST_MAP) {
        const struct pixhist_value name = pixhist_next(&map);
        const struct pixhist_value value = pixhist_next(&map);
        if (value.kind == PIXHIST_ABSENT || (name.kind == PIXHIST_TEXT && name.bytes == key_bytes &&
                                             memcmp(name.data, key, key_bytes) == 0)) {
            return value;
        }
    }
    return (struct pixhist_value){.kind = PIXHIST_ABSENT};
}

uint64_t pixhist_array_uint(const struct pixhist_array *array, size_t index)
{
    const size_t bytes = pixhist_type_bytes(array->type);
    uint64_t element = 0;
    memcpy(&element, (const char *)array->data + index * bytes, bytes);
    return element;
}

float pixhist_array_float(const struct pixhist_array *array, size_t index)
{
    float element;
    memcpy(&element, (const char *)array->data + index * sizeof(element), sizeof(element));
    return element;
}

double pixhist_array_double(const struct pixhist_array *array, size_t index)
{
    if (array->type == PIXHIST_F32) {
        return pixhist_array_float(array, index);
    }
    const uint64_t bits = pixhist_array_uint(array, index);
    double element;
    memcpy(&element, &bits, sizeof(element));
    return array->type == PIXHIST_F64 ? element : (double)bits;
}
