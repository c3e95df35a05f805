#include "daemon/config/settings.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <zmq.h>

#include "daemon/config/calibration_file.h"
#include "daemon/config/cross_checks.h"
#include "daemon/config/libconfig_guard.h"
#include "daemon/config/map_settings.h"
#include "daemon/config/mask_file.h"
#include "daemon/config/sources.h"
#include "daemon/config/value.h"
#include "support/net/curve_keys.h"

/* What new settings may take over from old ones, in place of reading files again. */
struct inheritance {
    const struct settings *keys;
    const struct calibration *knots;
    const uint8_t *listed;
};

static int no_memory(struct error *error)
{
    return error_set(error, ENOMEM, "no memory for the settings");
}

static int read_keys(struct security *security, json_t *sources, const char *group,
                     struct error *error)
{
    char own[32], allowed[32];
    snprintf(own, sizeof(own), "%s.key_file", group);
    snprintf(allowed, sizeof(allowed), "%s.allowed_keys", group);
    if (!security->key_file != !security->allowed_keys.n_items) {
        return sources_refuse(sources, security->key_file ? own : allowed, error,
                              "CURVE needs both %s and %s", own, allowed);
    }
    struct key key;
    if (security->key_file && (key_read_file(&key, security->key_file, error) ||
                               !zmq_z85_decode(security->secret_key, key.z85))) {
        return sources_refuse(sources, own, error, "%s", error->text);
    }
    for (size_t i = 0; i < security->allowed_keys.n_items; i++) {
        if (key_read_public(&key, security->allowed_keys.items[i], error)) {
            return sources_refuse(sources, allowed, error, "%s", error->text);
        }
        zmq_z85_decode(security->client_keys[i], key.z85);
    }
    return 0;
}

static int load_keys(struct security *security, const struct security *old, json_t *sources,
                     const char *group, struct error *error)
{
    const size_t n_keys = security->allowed_keys.n_items;
    security->client_keys = calloc(n_keys + 1, KEY_BYTES);
    if (!security->client_keys) {
        return no_memory(error);
    }
    if (!old) {
        return read_keys(security, sources, group, error);
    }
    memcpy(security->secret_key, old->secret_key, KEY_BYTES);
    memcpy(security->client_keys, old->client_keys, n_keys * KEY_BYTES);
    return 0;
}

static int load_mask_file(struct settings *s, const uint8_t *old, struct error *error)
{
    const struct pixel_range shard = {s->detector.first_pixel, s->detector.pixel_count};
    s->detector.listed = calloc(shard.count, 1);
    if (!s->detector.listed) {
        return no_memory(error);
    }
    if (old) {
        memcpy(s->detector.listed, old, shard.count);
        return 0;
    }
    const int result = mask_file_load(s->detector.listed, s->detector.mask_file, shard,
                                      s->detector.rows * s->detector.columns, error);
    return result == -EINVAL
               ? sources_refuse(s->sources, "detector.mask_file", error, "%s", error->text)
               : result;
}

static int load_mask(struct settings *s, const uint8_t *old, struct error *error)
{
    const uint32_t n_pixels = s->detector.pixel_count;
    const int result = s->detector.mask_file ? load_mask_file(s, old, error) : 0;
    if (result) {
        return result;
    }
    uint8_t *masked = calloc(n_pixels, 1);
    if (!masked) {
        return no_memory(error);
    }
    if (s->detector.listed) {
        memcpy(masked, s->detector.listed, n_pixels);
    }
    for (size_t i = 0; i < s->detector.mask.n_pixels; i++) {
        const uint32_t pixel = s->detector.mask.pixels[i] - s->detector.first_pixel;
        if (pixel < n_pixels) {
            masked[pixel] = true;
        }
    }
    if (memchr(masked, true, n_pixels)) {
        s->detector.masked = masked;
    } else {
        free(masked);
    }
    return 0;
}

#define LOAD_KEYS(group)                                                                           \
    load_keys(&s->group.security, old ? &old->group.security : NULL, s->sources, #group, error)

static int load_all_keys(struct settings *s, const struct settings *old, struct error *error)
{
    int result = LOAD_KEYS(ingest);
    if (result) {
        return result;
    }
    result = LOAD_KEYS(publish);
    if (result) {
        return result;
    }
    return LOAD_KEYS(control);
}

static int load_calibration(struct settings *s, const struct calibration *old, struct error *error)
{
    struct calibration *loaded = &s->calibration.loaded;
    const double scale = s->calibration.scale;
    const double offset = s->calibration.offset;
    if (!isnan(scale) || !isnan(offset)) {
        loaded->kind = CALIBRATION_LINEAR;
        loaded->scale = isnan(scale) ? 1 : scale;
        loaded->offset = isnan(offset) ? 0 : offset;
    }
    if (!s->calibration.file) {
        return 0;
    }
    if (old) {
        return calibration_copy(loaded, old) ? no_memory(error) : 0;
    }
    const struct calibration_shard shard = {s->detector.rows * s->detector.columns,
                                            s->detector.first_pixel, s->detector.pixel_count,
                                            s->detector.bins};
    const int result = calibration_file_load(loaded, s->calibration.file, shard, error);
    return result == -EINVAL
               ? sources_refuse(s->sources, "calibration.file", error, "%s", error->text)
               : result;
}

static int fill(struct settings *settings, struct inheritance inherited, struct error *error)
{
    for (size_t i = 0; i < N_SETTINGS; i++) {
        if (value_store(settings, &SETTINGS[i], sources_value(settings->sources, &SETTINGS[i]))) {
            return no_memory(error);
        }
    }
    int result = cross_checks_apply(settings, error);
    if (result) {
        return result;
    }
    result = load_mask(settings, inherited.listed, error);
    if (result) {
        return result;
    }
    result = load_all_keys(settings, inherited.keys, error);
    if (result) {
        return result;
    }
    result = load_calibration(settings, inherited.knots, error);
    return result ? result : map_settings_apply(settings, error);
}

/* Makes settings from `sources`, which it takes over. If `result` says that gathering the sources
 * has failed, it only frees them and returns `result`. */
static int finish(struct settings **out, json_t *sources, int result, struct inheritance inherited,
                  struct error *error)
{
    if (result) {
        json_decref(sources);
        return result;
    }
    struct settings *settings = calloc(1, sizeof(*settings));
    if (!settings) {
        json_decref(sources);
        return no_memory(error);
    }
    settings->sources = sources;
    result = fill(settings, inherited, error);
    if (result) {
        settings_destroy(settings);
        return result;
    }
    *out = settings;
    return 0;
}

static int add_file(json_t *sources, const char *path, struct error *error)
{
    char *text;
    size_t bytes;
    int result = text_file_read(&text, &bytes, path, GUARD_MAX_MIB, error);
    if (result == 0) {
        result = sources_add_text(sources, (struct span){text, text + bytes}, path, error);
        free(text);
    }
    return result;
}

int settings_load(struct settings **out, const char *path, const char *const *overrides,
                  struct error *error)
{
    json_t *sources = sources_create();
    int result = !sources ? no_memory(error) : path ? add_file(sources, path, error) : 0;
    for (; result == 0 && overrides && *overrides; overrides++) {
        result = sources_add_override(sources, *overrides, error);
    }
    return finish(out, sources, result, (struct inheritance){0}, error);
}

int settings_parse(struct settings **out, const char *text, size_t bytes, const char *name,
                   struct error *error)
{
    json_t *sources = sources_create();
    const int result =
        sources ? sources_add_text(sources, (struct span){text, text + bytes}, name, error)
                : no_memory(error);
    return finish(out, sources, result, (struct inheritance){0}, error);
}

/* A `set` that names a file makes a new entry in the sources, even if the name is the same. The
 * file is then read again. */
static bool is_named(json_t *sources, const struct settings *current, const char *key)
{
    return json_object_get(sources, key) != json_object_get(current->sources, key);
}

int settings_change(struct settings **out, const struct settings *current, json_t *values,
                    struct error *error)
{
    json_t *sources = json_copy(current->sources);
    const int result = sources ? sources_add_live(sources, values, error) : no_memory(error);
    const struct inheritance inherited = {
        current,
        is_named(sources, current, "calibration.file") ? NULL : &current->calibration.loaded,
        is_named(sources, current, "detector.mask_file") ? NULL : current->detector.listed,
    };
    return finish(out, sources, result, inherited, error);
}

int settings_take_live(struct settings **out, const struct settings *current,
                       const struct settings *fresh, struct error *error)
{
    json_t *sources = json_copy(current->sources);
    int result = 0;
    for (size_t i = 0; result == 0 && i < N_SETTINGS; i++) {
        const char *key = SETTINGS[i].key;
        if (SETTINGS[i].live &&
            json_object_set(sources, key, json_object_get(fresh->sources, key))) {
            result = no_memory(error);
        }
    }
    return finish(out, sources, result, (struct inheritance){.keys = current}, error);
}

/* A key file may have new contents under its old name. */
static bool keys_differ(const struct settings *a, const struct settings *b,
                        const struct setting *setting)
{
    const size_t offset =
        setting->offset - (setting->kind == KIND_KEY ? offsetof(struct security, allowed_keys)
                                                     : offsetof(struct security, key_file));
    const struct security *left = (const void *)((const char *)a + offset);
    const struct security *right = (const void *)((const char *)b + offset);
    if (setting->kind == KIND_SECRET_PATH) {
        return memcmp(left->secret_key, right->secret_key, KEY_BYTES) != 0;
    }
    return left->allowed_keys.n_items != right->allowed_keys.n_items ||
           memcmp(left->client_keys, right->client_keys, left->allowed_keys.n_items * KEY_BYTES) !=
               0;
}

static bool differs(const struct settings *a, const struct settings *b,
                    const struct setting *setting)
{
    if (setting->kind == KIND_SECRET_PATH || setting->kind == KIND_KEY) {
        return keys_differ(a, b, setting);
    }
    return !json_equal(sources_value(a->sources, setting), sources_value(b->sources, setting));
}

void settings_need_restart(const struct settings *current, const struct settings *fresh, char *keys,
                           size_t capacity)
{
    keys[0] = '\0';
    for (size_t i = 0; i < N_SETTINGS; i++) {
        if (!SETTINGS[i].live && differs(current, fresh, &SETTINGS[i])) {
            const size_t used = strlen(keys);
            snprintf(keys + used, capacity - used, "%s%s", used ? ", " : "", SETTINGS[i].key);
        }
    }
}

void settings_destroy(struct settings *settings)
{
    if (!settings) {
        return;
    }
    for (size_t i = 0; i < N_SETTINGS; i++) {
        value_free(settings, &SETTINGS[i]);
    }
    free(settings->detector.listed);
    free(settings->detector.masked);
    free(settings->ingest.security.client_keys);
    free(settings->publish.security.client_keys);
    free(settings->control.security.client_keys);
    calibration_clear(&settings->calibration.loaded);
    json_decref(settings->sources);
    free(settings);
}
