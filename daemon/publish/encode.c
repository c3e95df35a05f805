#include "daemon/publish/encode.h"

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "support/clock.h"
#include "support/log.h"
#include "support/numbers.h"

enum {
    /* From this size on, malloc() gives a message a memory mapping of its own. */
    LARGE_MESSAGE_MIB = 32,
};

static void put_vector(struct pixhist_writer *writer, const char *key, enum pixhist_type type,
                       size_t length, const void *data)
{
    pixhist_put_array(writer, key, &(struct pixhist_array){type, 1, {length, 1}, data});
}

static void put_calibration(struct pixhist_writer *writer, const struct calibration *table,
                            const char *unit)
{
    if (table->kind == CALIBRATION_NONE) {
        pixhist_put_null(writer, "calibration");
        return;
    }
    pixhist_open_map(writer, "calibration");
    pixhist_put_text(writer, "unit", unit);
    if (table->kind == CALIBRATION_LINEAR) {
        pixhist_put_real(writer, "scale", table->scale);
        pixhist_put_real(writer, "offset", table->offset);
    } else {
        put_vector(writer, "knot_start", PIXHIST_U32, table->n_pixels, table->knot_start);
        put_vector(writer, "knot_count", PIXHIST_U32, table->n_pixels, table->knot_count);
        put_vector(writer, "knot_bin", PIXHIST_F32, table->n_knots, table->knot_bin);
        put_vector(writer, "knot_value", PIXHIST_F32, table->n_knots, table->knot_value);
    }
    pixhist_close(writer);
}

static void put_members(struct pixhist_writer *writer, json_t *object);

static void put_json(struct pixhist_writer *writer, const char *key, json_t *value)
{
    switch (json_typeof(value)) {
    case JSON_OBJECT:
        pixhist_open_map(writer, key);
        put_members(writer, value);
        pixhist_close(writer);
        break;
    case JSON_ARRAY:
        pixhist_open_list(writer, key);
        for (size_t i = 0; i < json_array_size(value); i++) {
            put_json(writer, NULL, json_array_get(value, i));
        }
        pixhist_close(writer);
        break;
    case JSON_STRING:
        pixhist_put_text(writer, key, json_string_value(value));
        break;
    case JSON_INTEGER:
        pixhist_put_int(writer, key, json_integer_value(value));
        break;
    case JSON_REAL:
        pixhist_put_real(writer, key, json_real_value(value));
        break;
    case JSON_TRUE:
    case JSON_FALSE:
        pixhist_put_bool(writer, key, json_is_true(value));
        break;
    case JSON_NULL:
        pixhist_put_null(writer, key);
        break;
    }
}

static void put_members(struct pixhist_writer *writer, json_t *object)
{
    for (void *i = json_object_iter(object); i; i = json_object_iter_next(object, i)) {
        put_json(writer, json_object_iter_key(i), json_object_iter_value(i));
    }
}

static void put_array(struct pixhist_writer *writer, const struct field *field,
                      struct result_fields *fields)
{
    const struct pixhist_array array = field_array(field, fields);
    const void *place = pixhist_put_array(writer, field->key, &array);
    if (!array.data) {
        ((struct pixhist_array *)field_member(field, fields))->data = place;
    }
}

static void put_field(struct pixhist_writer *writer, const struct field *field,
                      struct result *result)
{
    void *member = field_member(field, &result->fields);
    switch (field->shape) {
    case FIELD_NUMBER:
        pixhist_put_uint(writer, field->key, *(uint64_t *)member);
        break;
    case FIELD_LATENCY:
        *(uint64_t *)member = clock_now_ns() - result->last_message_ns;
        pixhist_put_wide_uint(writer, field->key, *(uint64_t *)member);
        break;
    case FIELD_BOOLEAN:
        pixhist_put_bool(writer, field->key, *(bool *)member);
        break;
    case FIELD_REAL:
        pixhist_put_real(writer, field->key, *(double *)member);
        break;
    case FIELD_NAMES:
        pixhist_open_list(writer, field->key);
        for (size_t i = 0; i < result->fields.n_windows; i++) {
            pixhist_put_text(writer, NULL, result->fields.names[i].data);
        }
        pixhist_close(writer);
        break;
    case FIELD_TEXT:
        pixhist_put_text(writer, field->key, ((struct pixhist_value *)member)->data);
        break;
    default:
        put_array(writer, field, &result->fields);
    }
}

static bool has_field(const struct result *result, const struct field *field)
{
    if (field->offset == offsetof(struct result_fields, sequence)) {
        return result->fields.sequence != NO_SEQUENCE;
    }
    return (field->kinds & result->kind) && (!field->calibrated || result->fields.unit.data);
}

static void put_message(struct pixhist_writer *writer, const char *topic, struct result *result)
{
    if (topic) {
        pixhist_put_topic(writer, topic);
    }
    pixhist_open_map(writer, NULL);
    for (const struct field *field = FIELDS; field->key; field++) {
        if (has_field(result, field)) {
            put_field(writer, field, result);
        }
    }
    if (result->calibration) {
        put_calibration(writer, result->calibration, result->fields.unit.data);
    }
    put_members(writer, result->members);
    pixhist_close(writer);
}

/* An exposure is 65,536 small pages. Mapping and unmapping those holds a lock of the whole process
 * for tens of milliseconds, and frames wait behind it. */
static void ask_for_huge_pages(uint8_t *data, size_t bytes)
{
    const size_t page_bytes = 2 * MIB;
    const size_t skipped = -(uintptr_t)data % page_bytes;
    if (bytes >= LARGE_MESSAGE_MIB * MIB) {
        madvise(data + skipped, (bytes - skipped) / page_bytes * page_bytes, MADV_HUGEPAGE);
    }
}

int encode_result(struct encoded *out, const char *topic, struct result *result)
{
    static struct log_limit limit;
    struct pixhist_writer measure = {0};
    put_message(&measure, topic, result);
    *out = (struct encoded){malloc(measure.bytes), measure.bytes};
    if (!out->data) {
        log_limited(&limit, topic ? topic : "a reply", "no memory for a message of %zu bytes",
                    out->bytes);
        return -ENOMEM;
    }
    ask_for_huge_pages(out->data, out->bytes);
    put_message(&(struct pixhist_writer){.data = out->data, .capacity = out->bytes}, topic, result);
    return 0;
}
