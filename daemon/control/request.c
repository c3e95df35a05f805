#include "daemon/control/request.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "daemon/config/settings.h"
#include "support/numbers.h"

#define COMMAND_LIST "the commands are status, reset, set, snapshot and get"

static const char *const NAMES[N_COMMANDS] = {"status", "reset", "set", "snapshot", "get"};

/* Once parsed, 16 MiB of "[]," would take most of a gigabyte. No sensible request has more items
 * than a mask of every pixel. */
static bool has_too_many_items(const char *text, size_t bytes)
{
    size_t n_commas = 0, n_brackets = 0;
    for (size_t i = 0; i < bytes; i++) {
        n_commas += text[i] == ',';
        n_brackets += text[i] == '[' || text[i] == '{';
    }
    return n_commas > MAX_PIXELS + 1000 || n_brackets > 10000;
}

static int interpret(struct request *request, json_t *root, struct error *error)
{
    const char *name = json_string_value(json_object_get(root, "command"));
    if (!name) {
        return error_set(
            error, EINVAL,
            "the request must be a JSON object with a \"command\" string; " COMMAND_LIST);
    }
    while (request->command < N_COMMANDS && strcmp(name, NAMES[request->command]) != 0) {
        request->command++;
    }
    if (request->command == N_COMMANDS) {
        return error_set(error, EINVAL, "unknown command \"%.64s\"; " COMMAND_LIST, name);
    }
    if (request->command == COMMAND_GET) {
        const char *topic = json_string_value(json_object_get(root, "topic"));
        snprintf(request->topic, sizeof(request->topic), "%s", topic ? topic : "");
        return topic ? 0
                     : error_set(error, EINVAL, "get needs a \"topic\", such as \"map/counts\"");
    }
    if (request->command != COMMAND_SET) {
        return 0;
    }
    json_t *values = json_object_get(root, "values");
    if (!json_is_object(values)) {
        return error_set(error, EINVAL,
                         "set needs an object of \"values\", such as {\"peaks.threshold\": 6}");
    }
    request->values = json_incref(values);
    return 0;
}

int request_parse(struct request *request, const void *text, size_t bytes, struct error *error)
{
    *request = (struct request){0};
    if (bytes > REQUEST_MAX_MIB * MIB) {
        return error_set(error, EINVAL,
                         "the request is too large: %zu bytes, over the limit of %d MiB", bytes,
                         REQUEST_MAX_MIB);
    }
    if (has_too_many_items(text, bytes)) {
        return error_set(error, EINVAL, "the request has more JSON values than any command takes");
    }
    json_error_t fault;
    json_t *root =
        json_loadb(bytes ? text : "", bytes, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &fault);
    if (!root) {
        return error_set(error, EINVAL, "the request is not valid JSON: %s, at byte %d", fault.text,
                         fault.position);
    }
    const int result = interpret(request, root, error);
    json_decref(root);
    return result;
}
