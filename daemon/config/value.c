#include "daemon/config/value.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/config/text_file.h"
#include "support/net/curve_keys.h"
#include "support/net/endpoint.h"

static json_t *faulty(const char **fault, const char *text)
{
    *fault = text;
    return NULL;
}

static json_t *check_number(const struct setting *setting, json_t *value, const char **fault)
{
    const double number = json_number_value(value);
    if (!json_is_number(value)) {
        return faulty(fault, json_is_string(value) ? "is text, not a number" : "is not a number");
    }
    if (number < setting->min || number > setting->max) {
        return faulty(fault, "is out of range");
    }
    if (setting->kind == KIND_REAL) {
        return json_real(number);
    }
    return number == floor(number) ? json_integer((json_int_t)number)
                                   : faulty(fault, "is not a whole number");
}

static int choice_index(const struct setting *setting, const char *text)
{
    for (int i = 0; setting->choices[i]; i++) {
        if (strcasecmp(text, setting->choices[i]) == 0) {
            return i;
        }
    }
    return -1;
}

static bool names_a_secret(const char *path)
{
    const char *extension = strrchr(path, '.');
    return extension && strcmp(extension, ".key") == 0;
}

static const char *text_fault(const struct setting *setting, const char *text)
{
    for (const char *c = text; *c; c++) {
        if (iscntrl((unsigned char)*c)) {
            return "has a control character";
        }
    }
    if (strlen(text) > (setting->kind == KIND_TEXT ? (size_t)setting->max : PATH_MAX)) {
        return "is too long";
    }
    switch (setting->kind) {
    case KIND_CHOICE:
        return choice_index(setting, text) < 0 ? "is not one of the choices" : NULL;
    case KIND_SECRET_PATH:
        return key_is_literal(text) && !names_a_secret(text) ? "looks like a key" : NULL;
    case KIND_KEY:
        return names_a_secret(text) ? "is a secret key's file" : NULL;
    case KIND_ENDPOINT:
        return endpoint_fault(text);
    case KIND_LANE:
        return endpoint_lane_fault(text);
    case KIND_ADDRESS:
        return endpoint_address_fault(text);
    default:
        return NULL;
    }
}

static json_t *check_text(const struct setting *setting, json_t *value, const char *file,
                          const char **fault)
{
    const char *text = json_string_value(value);
    const char *wrong = text ? text_fault(setting, text) : "is not text";
    if (wrong) {
        return faulty(fault, wrong);
    }
    if (setting->kind == KIND_CHOICE) {
        return json_string(setting->choices[choice_index(setting, text)]);
    }
    if (setting->kind == KIND_PATH || setting->kind == KIND_SECRET_PATH ||
        (setting->kind == KIND_KEY && !key_is_literal(text))) {
        char *path = text_file_resolve(text, file);
        json_t *plain = json_string(path);
        free(path);
        return plain ? plain : faulty(fault, "is not a path in UTF-8");
    }
    json_t *plain = json_string(text);
    return plain ? plain : faulty(fault, "is not UTF-8");
}

static void refuse(const struct setting *setting, json_t *value, const char *fault,
                   struct error *error)
{
    char *shown = setting->kind == KIND_SECRET_PATH
                      ? NULL
                      : json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    const bool cut = shown && strlen(shown) > 150;
    error_set(error, EINVAL, "%s: %.150s%s %s; allowed: %s", setting->key,
              shown ? shown : "the value", cut ? "..." : "", fault, setting_allowed(setting).text);
    free(shown);
}

static json_t *check_item(const struct setting *setting, json_t *value, const char *file,
                          struct error *error)
{
    const char *fault = "does not fit in memory";
    json_t *plain;
    if (setting->kind == KIND_BOOLEAN) {
        plain = json_is_boolean(value) ? value : faulty(&fault, "is not true or false");
    } else if (setting->kind < KIND_BOOLEAN) {
        plain = check_number(setting, value, &fault);
    } else {
        plain = check_text(setting, value, file, &fault);
    }
    if (!plain) {
        refuse(setting, value, fault, error);
    }
    return plain;
}

static json_t *check_list(const struct setting *setting, json_t *value, const char *file,
                          struct error *error)
{
    const size_t n_items = json_is_array(value) ? json_array_size(value) : 1;
    if (n_items > setting->max_items) {
        error_set(error, EINVAL, "%s: the list has %zu items; allowed: %s", setting->key, n_items,
                  setting_allowed(setting).text);
        return NULL;
    }
    json_t *list = json_array();
    error_set(error, ENOMEM, "%s: the list does not fit in memory", setting->key);
    for (size_t i = 0; i < n_items; i++) {
        json_t *item = json_is_array(value) ? json_array_get(value, i) : value;
        if (json_array_append_new(list, check_item(setting, item, file, error))) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

static bool says(json_t *value, const char *word)
{
    return json_is_string(value) && strcasecmp(json_string_value(value), word) == 0;
}

json_t *value_check(const struct setting *setting, json_t *value, const char *file,
                    struct error *error)
{
    if (setting->unset && (says(value, setting->unset) || says(value, ""))) {
        return json_null();
    }
    if (setting->max_items) {
        return says(value, "") ? json_array() : check_list(setting, value, file, error);
    }
    return check_item(setting, json_array_size(value) == 1 ? json_array_get(value, 0) : value, file,
                      error);
}

static int compare_pixels(const void *left, const void *right)
{
    const uint32_t a = *(const uint32_t *)left;
    const uint32_t b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

static struct pixel_list sort_pixels(uint32_t *pixels, size_t n_pixels)
{
    qsort(pixels, n_pixels, sizeof(*pixels), compare_pixels);
    size_t n_kept = 0;
    for (size_t i = 0; i < n_pixels; i++) {
        if (n_kept == 0 || pixels[i] != pixels[n_kept - 1]) {
            pixels[n_kept++] = pixels[i];
        }
    }
    return (struct pixel_list){pixels, n_kept};
}

static int store_numbers(void *member, enum setting_kind kind, json_t *plain)
{
    const size_t n_items = json_array_size(plain);
    uint32_t *numbers = calloc(n_items + 1, sizeof(*numbers));
    if (!numbers) {
        return -ENOMEM;
    }
    for (size_t i = 0; i < n_items; i++) {
        numbers[i] = (uint32_t)json_integer_value(json_array_get(plain, i));
    }
    if (kind == KIND_PIXEL) {
        *(struct pixel_list *)member = sort_pixels(numbers, n_items);
    } else {
        *(struct core_list *)member = (struct core_list){numbers, n_items};
    }
    return 0;
}

static int store_texts(struct string_list *list, json_t *plain)
{
    list->items = (const char **)calloc(json_array_size(plain) + 1, sizeof(*list->items));
    if (!list->items) {
        return -ENOMEM;
    }
    list->n_items = json_array_size(plain);
    for (size_t i = 0; i < list->n_items; i++) {
        list->items[i] = json_string_value(json_array_get(plain, i));
    }
    return 0;
}

int value_store(struct settings *settings, const struct setting *setting, json_t *plain)
{
    void *member = (char *)settings + setting->offset;
    if (setting->max_items) {
        return setting->kind < KIND_CHOICE ? store_numbers(member, setting->kind, plain)
                                           : store_texts(member, plain);
    }
    switch (setting->kind) {
    case KIND_INTEGER:
    case KIND_BITS:
        *(uint32_t *)member =
            (uint32_t)(json_is_null(plain) ? SETTING_AUTO : json_integer_value(plain));
        break;
    case KIND_REAL:
        *(double *)member = json_is_null(plain) ? NAN : json_real_value(plain);
        break;
    case KIND_BOOLEAN:
        *(bool *)member = json_is_true(plain);
        break;
    case KIND_CHOICE:
        *(unsigned *)member = (unsigned)choice_index(setting, json_string_value(plain));
        break;
    default:
        *(const char **)member = json_string_value(plain);
    }
    return 0;
}

void value_free(struct settings *settings, const struct setting *setting)
{
    void *member = (char *)settings + setting->offset;
    if (setting->kind == KIND_PIXEL) {
        free((void *)((struct pixel_list *)member)->pixels);
    } else if (setting->kind == KIND_CORE) {
        free((void *)((struct core_list *)member)->cores);
    } else if (setting->max_items) {
        free((void *)((struct string_list *)member)->items);
    }
}

json_t *value_in_force(const struct settings *settings, const struct setting *setting,
                       json_t *plain)
{
    const void *member = (const char *)settings + setting->offset;
    if (setting->kind == KIND_REAL && !isnan(*(const double *)member)) {
        return json_real(*(const double *)member);
    }
    if (setting->kind != KIND_INTEGER) {
        return json_incref(plain);
    }
    const int32_t number = *(const int32_t *)member;
    return number == SETTING_AUTO ? json_string(setting->unset) : json_integer(number);
}
