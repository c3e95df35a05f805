#include "tools/cli/nexus/history.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/json_text.h"

static bool is_newest(const struct history *history, uint64_t instance, struct pixhist_value value)
{
    return history->n_entries && instance == history->instance &&
           value.bytes == history->encoded_bytes &&
           (!value.bytes || memcmp(value.data, history->encoded, value.bytes) == 0);
}

static int keep_as_newest(struct history *history, uint64_t instance, struct pixhist_value value,
                          struct error *error)
{
    void *copy = realloc(history->encoded, value.bytes + 1);
    if (!copy) {
        return error_set(error, ENOMEM, "there is no memory for the %s", history->name);
    }
    history->encoded = value.bytes ? memcpy(copy, value.data, value.bytes) : copy;
    history->encoded_bytes = value.bytes;
    history->instance = instance;
    return 0;
}

typedef void entry_writer(hid_t group, struct pixhist_value map);

/* Adds an entry if the value under `key` differs from the newest one's. */
static int note(struct history *history, struct pixhist_value map, const char *key, uint64_t index,
                entry_writer *write, struct error *error)
{
    const struct pixhist_value value = pixhist_get(map, key);
    const uint64_t instance = pixhist_get(map, "instance").uint;
    if (is_newest(history, instance, value)) {
        return 0;
    }
    /* JSON takes up to three times the bytes of CBOR. */
    int result = nexus_reserve(history->nexus, 3 * value.bytes, error);
    if (result) {
        return result;
    }
    result = keep_as_newest(history, instance, value, error);
    if (result) {
        return result;
    }
    if (history->n_entries == 0) {
        history->group = nexus_group(history->entry, history->name, "NXcollection");
    }
    char name[64];
    snprintf(name, sizeof(name), "%s_%" PRIu64, history->name, history->n_entries++);
    const hid_t group = nexus_group(history->group, name, history->nx_class);
    nexus_uint(group, "index", index);
    nexus_time(group, "date");
    write(group, map);
    H5Gclose(group);
    return 0;
}

static void write_members(hid_t group, struct pixhist_value map, const char *const *keys)
{
    for (; *keys; keys++) {
        const struct pixhist_value value = pixhist_get(map, *keys);
        const struct pixhist_array *array = &value.array;
        if (value.kind == PIXHIST_ARRAY) {
            const struct nexus_shape shape = {1, {array->shape[0] * array->shape[1]}};
            nexus_field(group, *keys, nexus_type(array->type), shape, array->data);
        } else if (value.kind == PIXHIST_REAL || value.kind == PIXHIST_UINT) {
            nexus_real(group, *keys, value.real);
        } else if (value.kind == PIXHIST_TEXT) {
            char *text = strndup(value.data, value.bytes);
            nexus_text(group, *keys, text ? text : "");
            free(text);
        }
    }
}

static void write_calibration(hid_t group, struct pixhist_value map)
{
    const char *const keys[] = {"unit",       "scale",    "offset",     "knot_start",
                                "knot_count", "knot_bin", "knot_value", NULL};
    write_members(group, pixhist_get(map, "calibration"), keys);
}

static void write_settings(hid_t group, struct pixhist_value status)
{
    char *text = json_text_create(pixhist_get(status, "config"));
    nexus_text(group, "type", "application/json");
    nexus_text(group, "data", text ? text : "null");
    free(text);
    write_members(group, status, (const char *[]){"daemon_version", "backend", "device", NULL});
}

int history_note_settings(struct history *history, struct pixhist_value status, uint64_t index,
                          struct error *error)
{
    return note(history, status, "config", index, write_settings, error);
}

int history_note_calibration(struct history *history, struct pixhist_value map, uint64_t index,
                             struct error *error)
{
    return note(history, map, "calibration", index, write_calibration, error);
}

void history_clear(struct history *history)
{
    free(history->encoded);
}
