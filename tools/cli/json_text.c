/* Printed as it is read, since a tree of a large detector's arrays would take gigabytes. */
#include "tools/cli/json_text.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>

static void print_and_release(FILE *file, json_t *json)
{
    json_dumpf(json ? json : json_null(), file, JSON_ENCODE_ANY);
    json_decref(json);
}

static void print_element(FILE *file, const struct pixhist_array *array, size_t index)
{
    const double real = pixhist_array_double(array, index);
    if (array->type <= PIXHIST_U64) {
        fprintf(file, "%" PRIu64, pixhist_array_uint(array, index));
    } else if (isfinite(real)) {
        fprintf(file, "%.*g", array->type == PIXHIST_F32 ? 9 : 17, real);
    } else {
        fputs("null", file);
    }
}

static void print_elements(FILE *file, const struct pixhist_array *array, size_t first,
                           size_t count)
{
    fputc('[', file);
    for (size_t i = 0; i < count; i++) {
        fputs(i ? ", " : "", file);
        print_element(file, array, first + i);
    }
    fputc(']', file);
}

static void print_array(FILE *file, const struct pixhist_array *array)
{
    if (array->n_dimensions == 1 || array->shape[1] == 0) {
        print_elements(file, array, 0, array->shape[0] * array->shape[1]);
        return;
    }
    fputc('[', file);
    for (size_t row = 0; row < array->shape[0]; row++) {
        fputs(row ? ", " : "", file);
        print_elements(file, array, row * array->shape[1], array->shape[1]);
    }
    fputc(']', file);
}

static void print_items(FILE *file, struct pixhist_value items, const char *separator)
{
    for (struct pixhist_value item; (item = pixhist_next(&items)).kind != PIXHIST_ABSENT;) {
        fputs(separator, file);
        json_text_print(file, item);
        if (items.kind == PIXHIST_MAP) {
            fputs(": ", file);
            json_text_print(file, pixhist_next(&items));
        }
        separator = ", ";
    }
}

void json_text_print_reply(FILE *file, struct pixhist_value map)
{
    const bool has_ok = pixhist_get(map, "ok").kind != PIXHIST_ABSENT;
    fputs(has_ok ? "{" : "{\"ok\": true", file);
    print_items(file, map, has_ok ? "" : ", ");
    fputc('}', file);
}

void json_text_print(FILE *file, struct pixhist_value value)
{
    switch (value.kind) {
    case PIXHIST_BOOL:
        fputs(value.uint ? "true" : "false", file);
        break;
    case PIXHIST_UINT:
        fprintf(file, "%" PRIu64, value.uint);
        break;
    case PIXHIST_REAL:
        print_and_release(file, json_real(value.real));
        break;
    case PIXHIST_TEXT:
        print_and_release(file, json_stringn(value.data, value.bytes));
        break;
    case PIXHIST_ARRAY:
        print_array(file, &value.array);
        break;
    case PIXHIST_ITEMS:
    case PIXHIST_MAP:
        fputc(value.kind == PIXHIST_MAP ? '{' : '[', file);
        print_items(file, value, "");
        fputc(value.kind == PIXHIST_MAP ? '}' : ']', file);
        break;
    default:
        fputs("null", file);
    }
}

char *json_text_create(struct pixhist_value value)
{
    char *text = NULL;
    size_t bytes;
    FILE *file = open_memstream(&text, &bytes);
    if (file) {
        json_text_print(file, value);
        fclose(file);
    }
    return text;
}
