#include "daemon/config/sources.h"

#include <errno.h>
#include <libconfig.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/config/libconfig_guard.h"
#include "daemon/config/value.h"
#include "support/net/curve_keys.h"
#include "support/numbers.h"

/* Where a value was given. `where` goes in front of an error: "FILE:LINE: ", "-s ", or nothing. It
 * is NULL for a default. */
struct place {
    const char *where, *file;
};

static int put(json_t *sources, const struct setting *setting, json_t *value, struct place place,
               struct error *error)
{
    json_t *plain = value_check(setting, value, place.file, error);
    if (!plain) {
        return error_set(error, EINVAL, "%s%s", place.where ? place.where : "", error->text);
    }
    json_object_del(sources, setting->key);
    json_t *entry = json_pack("{s:o, s:o*}", "value", plain, "where",
                              place.where ? json_string_nocheck(place.where) : NULL);
    return json_object_set_new(sources, setting->key, entry)
               ? error_set(error, ENOMEM, "no memory for %s", setting->key)
               : 0;
}

static int put_default(json_t *sources, const struct setting *setting, const char *where,
                       struct error *error)
{
    json_t *preset = json_loads(setting->preset, JSON_DECODE_ANY, NULL);
    const int result = put(sources, setting, preset, (struct place){where, NULL}, error);
    json_decref(preset);
    return result;
}

json_t *sources_create(void)
{
    json_t *sources = json_object();
    struct error error;
    for (size_t i = 0; i < N_SETTINGS; i++) {
        if (put_default(sources, &SETTINGS[i], NULL, &error)) {
            json_decref(sources);
            return NULL;
        }
    }
    return sources;
}

json_t *sources_value(json_t *sources, const struct setting *setting)
{
    return json_object_get(json_object_get(sources, setting->key), "value");
}

static const char *where_given(json_t *sources, const char *key)
{
    return json_string_value(json_object_get(json_object_get(sources, key), "where"));
}

static json_t *to_json(const config_setting_t *node)
{
    switch (config_setting_type(node)) {
    case CONFIG_TYPE_INT64:
        return json_integer(config_setting_get_int64(node));
    case CONFIG_TYPE_FLOAT:
        return json_real(config_setting_get_float(node));
    case CONFIG_TYPE_BOOL:
        return json_boolean(config_setting_get_bool(node));
    case CONFIG_TYPE_STRING:
        return json_string_nocheck(config_setting_get_string(node));
    case CONFIG_TYPE_GROUP:
        return json_object();
    default:
        break;
    }
    json_t *list = json_array();
    for (int i = 0; i < config_setting_length(node); i++) {
        json_array_append_new(list, to_json(config_setting_get_elem(node, (unsigned)i)));
    }
    return list;
}

static bool is_group_name(const char *name)
{
    for (size_t i = 0; i < N_SETTINGS; i++) {
        const size_t length = (size_t)setting_group_length(&SETTINGS[i]);
        if (strlen(name) == length && strncasecmp(name, SETTINGS[i].key, length) == 0) {
            return true;
        }
    }
    return false;
}

static int add_node(json_t *sources, const config_setting_t *node, const char *key,
                    const struct guarded_text *guarded, struct error *error)
{
    const struct origin origin = libconfig_guard_origin(guarded, config_setting_source_line(node));
    char where[sizeof(error->text) / 2];
    snprintf(where, sizeof(where), "%s:%u: ", origin.file, origin.line);
    if (is_group_name(key)) {
        return error_set(error, EINVAL, "%s%s: this is a group; write %s = { ... };", where, key,
                         key);
    }
    const struct setting *setting = setting_find(key, error);
    if (!setting) {
        return error_set(error, EINVAL, "%s%s", where, error->text);
    }
    if (where_given(sources, setting->key)) {
        return error_set(error, EINVAL, "%s%s: given twice", where, setting->key);
    }
    json_t *value = to_json(node);
    const int result = put(sources, setting, value, (struct place){where, origin.file}, error);
    json_decref(value);
    return result;
}

static int add_group(json_t *sources, const config_setting_t *group,
                     const struct guarded_text *guarded, struct error *error)
{
    const char *name = config_setting_name(group);
    if (!config_setting_is_group(group) ||
        (config_setting_length(group) == 0 && !is_group_name(name))) {
        return add_node(sources, group, name, guarded, error); /* To be refused with a hint. */
    }
    int result = 0;
    for (int i = 0; result == 0 && i < config_setting_length(group); i++) {
        const config_setting_t *node = config_setting_get_elem(group, (unsigned)i);
        char key[128];
        snprintf(key, sizeof(key), "%s.%s", name, config_setting_name(node));
        result = add_node(sources, node, key, guarded, error);
    }
    return result;
}

static int refuse_syntax(const config_t *config, const struct guarded_text *guarded,
                         struct error *error)
{
    const struct origin origin =
        libconfig_guard_origin(guarded, (unsigned)config_error_line(config));
    const char *fault = config_error_text(config);
    const char *hint = strstr(fault, "duplicate") ? "give each group and each key once"
                       : strstr(fault, "mismatched")
                           ? "the items of a list are all integers or all text"
                           : "settings are written as group = { key = 1; other = \"text\"; };";
    return error_set(error, EINVAL, "%s:%u: %s; %s", origin.file, origin.line, fault, hint);
}

static int parse(config_t *config, struct guarded_text *guarded, struct span text, const char *name,
                 struct error *error)
{
    config_init(config);
    const int result = libconfig_guard_text(guarded, text, name, error);
    if (result == 0 && !config_read_string(config, guarded->text)) {
        return refuse_syntax(config, guarded, error);
    }
    return result;
}

int sources_add_text(json_t *sources, struct span text, const char *name, struct error *error)
{
    config_t config;
    struct guarded_text guarded;
    int result = parse(&config, &guarded, text, name, error);
    const config_setting_t *root = config_root_setting(&config);
    for (int i = 0; result == 0 && i < config_setting_length(root); i++) {
        result = add_group(sources, config_setting_get_elem(root, (unsigned)i), &guarded, error);
    }
    config_destroy(&config);
    libconfig_guard_clear(&guarded);
    return result;
}

/* The value that libconfig reads in the text, or else the text itself. */
static json_t *parse_value(const char *text, bool as_list)
{
    char *line;
    const int length = asprintf(&line, as_list ? "v = (%s);" : "v = %s;", text);
    if (length < 0) {
        return NULL;
    }
    config_t config;
    struct guarded_text guarded;
    struct error ignored;
    const bool parsed =
        parse(&config, &guarded, (struct span){line, line + length}, "", &ignored) == 0 &&
        config_setting_length(config_root_setting(&config)) == 1;
    json_t *value = parsed ? to_json(config_lookup(&config, "v")) : json_string_nocheck(text);
    config_destroy(&config);
    libconfig_guard_clear(&guarded);
    free(line);
    return value;
}

/* a,b or [a, b]: what is left of ["a", "b"] once a shell has taken the quotes. */
static json_t *split_list(const char *text)
{
    struct span rest = {text, text + strlen(text)};
    if (text[0] == '[' && rest.end[-1] == ']' && !key_is_literal(text)) {
        rest = (struct span){rest.start + 1, rest.end - 1};
    }
    json_t *list = json_array();
    while ((rest.start += strspn(rest.start, " ")) < rest.end) {
        const size_t length = MIN(strcspn(rest.start, ","), span_bytes(rest));
        json_array_append_new(list, json_stringn_nocheck(rest.start, length));
        rest.start += length + (length < span_bytes(rest));
    }
    return list;
}

json_t *sources_read_typed(const struct setting *setting, const char *text)
{
    if (setting->kind < KIND_CHOICE || text[strspn(text, "[( ")] == '"') {
        return parse_value(text, setting->max_items && !strchr("[(", text[0]));
    }
    return setting->max_items ? split_list(text) : json_string_nocheck(text);
}

int sources_add_override(json_t *sources, const char *assignment, struct error *error)
{
    const char *equals = strchr(assignment, '=');
    if (!equals) {
        return error_set(error, EINVAL, "-s %s: expected KEY=VALUE", assignment);
    }
    char key[128];
    snprintf(key, sizeof(key), "%.*s", (int)strcspn(assignment, " ="), assignment);
    const struct setting *setting = setting_find(key, error);
    if (!setting) {
        return error_set(error, EINVAL, "-s %s", error->text);
    }
    json_t *value = sources_read_typed(setting, equals + 1 + strspn(equals + 1, " "));
    const int result = put(sources, setting, value, (struct place){"-s ", NULL}, error);
    json_decref(value);
    return result;
}

static int add_live_value(json_t *sources, const char *key, json_t *value, struct error *error)
{
    const struct setting *setting = setting_find(key, error);
    if (!setting) {
        return -EINVAL;
    }
    if (!setting->live) {
        return error_set(error, EINVAL, "%s: not a live setting; changing it needs a restart", key);
    }
    return json_is_null(value) ? put_default(sources, setting, "", error)
                               : put(sources, setting, value, (struct place){"", NULL}, error);
}

static int add_live_group(json_t *sources, const char *group, json_t *values, struct error *error)
{
    const char *name;
    json_t *value;
    json_object_foreach (values, name, value) {
        char key[128];
        snprintf(key, sizeof(key), "%s%s%s", group, *group ? "." : "", name);
        const int result = json_is_object(value) && is_group_name(key)
                               ? add_live_group(sources, key, value, error)
                               : add_live_value(sources, key, value, error);
        if (result) {
            return result;
        }
    }
    return 0;
}

int sources_add_live(json_t *sources, json_t *values, struct error *error)
{
    return add_live_group(sources, "", values, error);
}

static bool is_among(const char *key, const char *keys)
{
    const char *found = strstr(keys, key);
    return found && strchr(" ", found[strlen(key)]);
}

int sources_refuse(json_t *sources, const char *keys, struct error *error, const char *format, ...)
{
    char fault[sizeof(error->text)];
    va_list args;
    va_start(args, format);
    vsnprintf(fault, sizeof(fault), format, args);
    va_end(args);

    const char *culprit = keys, *where = "", *key;
    json_t *entry;
    json_object_foreach (sources, key, entry) {
        if (is_among(key, keys) && where_given(sources, key)) {
            culprit = key;
            where = where_given(sources, key);
        }
    }
    return error_set(error, EINVAL, "%s%.*s: %s", where, (int)strcspn(culprit, " "), culprit,
                     fault);
}
