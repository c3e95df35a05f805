/* Result messages: whatever the reader accepts can be walked, and lies inside the message. */
#include <pixhist.h>

#include "proto/decode.h"
#include "tests/fuzz/fuzzing.h"
#include "tools/cli/json_text.h"

static volatile uint64_t sink;

static void read_elements(const struct pixhist_array *array, size_t n_elements)
{
    for (size_t i = 0; i < n_elements; i++) {
        sink = pixhist_array_double(array, i) > 0;
    }
}

static void walk(struct pixhist_value value)
{
    if (value.kind == PIXHIST_ARRAY) {
        read_elements(&value.array, value.array.shape[0] * value.array.shape[1]);
    } else if (value.kind == PIXHIST_TEXT) {
        free(exact_copy(value.data, value.bytes));
    } else if (value.kind == PIXHIST_MAP || value.kind == PIXHIST_ITEMS) {
        sink = pixhist_get(value, "frame").uint;
        for (struct pixhist_value item; (item = pixhist_next(&value)).kind != PIXHIST_ABSENT;) {
            walk(item);
        }
        REQUIRE(value.bytes == 0);
    }
}

/* Each array is read as far as the message's own sizes promise, as the tools do. */
static void read_fields(const struct result_fields *fields, enum result_kind kind)
{
    for (const struct field *field = FIELDS; field->key; field++) {
        if ((field->kinds & kind) && field->shape >= FIELD_PER_PIXEL) {
            const struct pixhist_array array = field_array(field, fields);
            read_elements(&array, array.data ? array.shape[0] * array.shape[1] : 0);
        }
    }
    REQUIRE(fields->first_pixel + fields->pixel_count <= fields->rows * fields->columns);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    struct pixhist_result result;
    if (pixhist_result_decode(&result, data, bytes)) {
        return 0;
    }
    walk(result.map);
    free(json_text_create(result.map));
    const enum result_kind kind = result_kind_of(result.topic);
    struct result_fields fields;
    if (kind && !decode_fields(&fields, kind, result.map)) {
        read_fields(&fields, kind);
    }
    return 0;
}
