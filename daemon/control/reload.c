#include "daemon/control/reload.h"

#include <stdlib.h>

#include "support/log.h"

static void adopt(struct configuration *configuration, struct settings *settings)
{
    configuration_clear(configuration);
    configuration->settings = settings;
    configuration->json = settings_to_json(settings);
}

int configuration_load(struct configuration *configuration, struct error *error)
{
    struct settings *settings;
    const int result =
        settings_load(&settings, configuration->path, configuration->overrides, error);
    if (result == 0) {
        adopt(configuration, settings);
    }
    return result;
}

void configuration_clear(struct configuration *configuration)
{
    settings_destroy(configuration->settings);
    json_decref(configuration->json);
}

static int apply(struct configuration *configuration, struct engine *engine, struct settings *next,
                 struct error *error)
{
    const int result = engine_apply(engine, next, error);
    if (result) {
        settings_destroy(next);
    } else {
        adopt(configuration, next);
    }
    return result;
}

int configuration_set(struct configuration *configuration, struct engine *engine, json_t *values,
                      struct error *error)
{
    struct settings *next;
    int result = settings_change(&next, configuration->settings, values, error);
    if (result) {
        return result;
    }
    result = apply(configuration, engine, next, error);
    if (result) {
        return result;
    }
    char *text = json_dumps(values, JSON_REAL_PRECISION(15));
    log_info("set %s", text ? text : "live settings");
    free(text);
    return 0;
}

/* Settings that need a restart keep their old values, so the new live settings must be checked
 * again together with those. */
static int take_live(struct configuration *configuration, struct engine *engine,
                     struct settings *fresh, struct error *error)
{
    char keys[sizeof(error->text)];
    settings_need_restart(configuration->settings, fresh, keys, sizeof(keys));
    if (!keys[0]) {
        return apply(configuration, engine, fresh, error);
    }
    log_warning("these changes need a restart: %s", keys);
    struct settings *next;
    const int result = settings_take_live(&next, configuration->settings, fresh, error);
    settings_destroy(fresh);
    if (result) {
        return result;
    }
    return apply(configuration, engine, next, error);
}

void configuration_reload(struct configuration *configuration, struct engine *engine)
{
    struct error error;
    struct settings *fresh;
    configuration->reload_failed =
        settings_load(&fresh, configuration->path, configuration->overrides, &error) ||
        take_live(configuration, engine, fresh, &error);
    if (configuration->reload_failed) {
        log_error("reload failed, and nothing has changed: %s", error.text);
    } else {
        log_info("reloaded %s", configuration->path ? configuration->path : "the defaults");
    }
}
