#include "tools/cli/status_reply.h"

#include <string.h>

const json_t *status_find(const json_t *status, const char *path)
{
    const size_t length = strcspn(path, ".");
    const json_t *member = json_object_getn(status, path, length);
    return path[length] ? status_find(member, path + length + 1) : member;
}

double status_number(const json_t *status, const char *path)
{
    return json_number_value(status_find(status, path));
}

const char *status_text(const json_t *status, const char *path)
{
    const char *text = json_string_value(status_find(status, path));
    return text ? text : "";
}

struct counters status_counters(const json_t *status)
{
    const json_t *values = json_object_get(status, "counters");
    struct counters counters;
    for (int i = 0; i < N_COUNTERS; i++) {
        counters.value[i] = (uint64_t)json_integer_value(json_object_get(values, COUNTERS[i].name));
    }
    return counters;
}

bool status_is_idle(const json_t *status)
{
    return strcmp(status_text(status, "state"), "idle") == 0;
}
