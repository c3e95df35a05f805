/* reload.h - the settings in force, and the two ways in which they change. Main thread. */
#pragma once
#include "daemon/config/settings.h"
#include "daemon/engine.h"

struct configuration {
    const char *path;             /* Or NULL. */
    const char *const *overrides; /* Ends with NULL. */

    struct settings *settings;
    json_t *json;       /* settings_to_json() of them. */
    bool reload_failed; /* The file was bad at the latest reload. */
};

/* Loads `path` and `overrides`. Returns 0, -EINVAL or -ENOMEM. */
int configuration_load(struct configuration *configuration, struct error *error);
void configuration_clear(struct configuration *configuration);

/* Changes all the live settings in `values`, or on failure none. */
int configuration_set(struct configuration *configuration, struct engine *engine, json_t *values,
                      struct error *error);

/* Reads the file and the overrides again, takes their live settings, and logs what came of it. */
void configuration_reload(struct configuration *configuration, struct engine *engine);
