#include "tools/cli/record/recording.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "support/numbers.h"

/* A collection with a group for each change: NAME/NAME_0, NAME/NAME_1 ... */
struct history {
    const char *name, *nx_class;
    hid_t group;
    uint64_t n_entries;
    uint64_t instance; /* This and the encoded value belong to the newest entry. */
    void *encoded;
    size_t encoded_bytes;
};

struct recording {
    struct nexus *nexus;
    hid_t entry;
    struct series series[N_SERIES];
    struct history settings, calibration[N_SERIES];
};

int recording_create(struct recording **out, const char *path, bool overwrite, struct error *error)
{
    struct recording *recording = calloc(1, sizeof(*recording));
    if (!recording) {
        return error_set(error, ENOMEM, "there is no memory to write %s", path);
    }
    const int result = nexus_create(&recording->nexus, path, overwrite, error);
    if (result) {
        free(recording);
        return result;
    }
    recording->settings = (struct history){.name = "settings", .nx_class = "NXnote"};
    recording->calibration[SERIES_PEAKS] =
        (struct history){.name = "calibration", .nx_class = "NXcollection"};
    recording->calibration[SERIES_EXPOSURES] =
        (struct history){.name = "exposure_calibration", .nx_class = "NXcollection"};

    const hid_t root = nexus_root(recording->nexus);
    nexus_text_attribute(root, ".", "creator", "pixhist record");
    nexus_text_attribute(root, ".", "creator_version", PIXHIST_VERSION);
    nexus_int_attribute(root, "format_version", RECORDING_VERSION);
    nexus_text_attribute(root, ".", "default", "entry");
    recording->entry = nexus_group(root, "entry", "NXentry");
    nexus_time(recording->entry, "start_time");
    *out = recording;
    return 0;
}

int recording_close(struct recording *recording, struct error *error)
{
    if (!recording) {
        return 0;
    }
    if (nexus_flush(recording->nexus, error) == 0) {
        nexus_time(recording->entry, "end_time");
    }
    const int result = nexus_close(recording->nexus, error);
    free(recording->settings.encoded);
    for (int topic = 0; topic < N_SERIES; topic++) {
        free(recording->calibration[topic].encoded);
    }
    free(recording);
    return result;
}

int recording_flush(struct recording *recording, struct error *error)
{
    return nexus_flush(recording->nexus, error);
}

uint64_t recording_bytes(const struct recording *recording)
{
    return nexus_bytes(recording->nexus);
}

const struct series *recording_series(const struct recording *recording, enum series_topic topic)
{
    return &recording->series[topic];
}

bool recording_has_settings(const struct recording *recording)
{
    return recording->settings.n_entries > 0;
}

/* ---- What is in force ---- */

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
static int note(struct recording *recording, struct history *history, struct pixhist_value map,
                const char *key, uint64_t index, entry_writer *write, struct error *error)
{
    const struct pixhist_value value = pixhist_get(map, key);
    const uint64_t instance = pixhist_get(map, "instance").uint;
    if (is_newest(history, instance, value)) {
        return 0;
    }
    /* JSON takes up to three times the bytes of CBOR. */
    int result = nexus_reserve(recording->nexus, 3 * value.bytes, error);
    if (result) {
        return result;
    }
    result = keep_as_newest(history, instance, value, error);
    if (result) {
        return result;
    }
    if (history->n_entries == 0) {
        history->group = nexus_group(recording->entry, history->name, "NXcollection");
    }
    char name[64];
    snprintf(name, sizeof(name), "%s_%" PRIu64, history->name, history->n_entries++);
    const hid_t group = nexus_group(history->group, name, history->nx_class);
    nexus_uint(group, "index", index);
    nexus_time(group, "date");
    write(group, map);
    H5Gclose(group);
    return nexus_flush(recording->nexus, error);
}

static void write_members(hid_t group, struct pixhist_value map, const char *const *keys)
{
    for (; *keys; keys++) {
        const struct pixhist_value value = pixhist_get(map, *keys);
        const struct pixhist_array *array = &value.array;
        if (value.kind == PIXHIST_ARRAY) {
            const struct nexus_shape shape = {1, {array->shape[0] * array->shape[1]}};
            nexus_field(group, *keys, series_element_type(array->type), shape, array->data);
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

static json_t *to_json(struct pixhist_value value);

static json_t *items_to_json(struct pixhist_value items)
{
    json_t *json = items.kind == PIXHIST_MAP ? json_object() : json_array();
    for (struct pixhist_value item; (item = pixhist_next(&items)).kind != PIXHIST_ABSENT;) {
        if (items.kind == PIXHIST_MAP) {
            json_object_setn_new(json, item.data, item.bytes, to_json(pixhist_next(&items)));
        } else {
            json_array_append_new(json, to_json(item));
        }
    }
    return json;
}

static json_t *to_json(struct pixhist_value value)
{
    switch (value.kind) {
    case PIXHIST_BOOL:
        return json_boolean(value.uint);
    case PIXHIST_UINT:
        return json_integer((json_int_t)value.uint);
    case PIXHIST_REAL:
        return json_real(value.real);
    case PIXHIST_TEXT:
        return json_stringn(value.data, value.bytes);
    case PIXHIST_ITEMS:
    case PIXHIST_MAP:
        return items_to_json(value);
    default:
        return json_null();
    }
}

static void write_settings(hid_t group, struct pixhist_value status)
{
    json_t *config = to_json(pixhist_get(status, "config"));
    char *text = json_dumps(config, JSON_ENCODE_ANY);
    nexus_text(group, "type", "application/json");
    nexus_text(group, "data", text ? text : "null");
    free(text);
    json_decref(config);
    write_members(group, status, (const char *[]){"daemon_version", "backend", "device", NULL});
}

int recording_note_settings(struct recording *recording, struct pixhist_value status,
                            uint64_t index, struct error *error)
{
    return note(recording, &recording->settings, status, "config", index, write_settings, error);
}

int recording_note_calibration(struct recording *recording, struct pixhist_value map,
                               uint64_t index, struct error *error)
{
    return note(recording, &recording->calibration[SERIES_PEAKS], map, "calibration", index,
                write_calibration, error);
}

int recording_append(struct recording *recording, const struct series_row *row, struct error *error)
{
    struct series *series = &recording->series[row->topic];
    int result = 0;
    if (row->topic == SERIES_EXPOSURES) {
        result = note(recording, &recording->calibration[row->topic], row->map, "calibration",
                      series->n_rows, write_calibration, error);
    }
    if (result) {
        return result;
    }
    result = nexus_reserve(recording->nexus, row->map.bytes, error);
    if (result) {
        return result;
    }
    series_append(series, recording->nexus, recording->entry, row);
    return 0;
}
