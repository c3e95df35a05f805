#include "daemon/compute/live_settings.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void destroy(struct live_settings *live, struct backend *backend)
{
    struct accumulator *accumulator = live->accumulator;
    if (accumulator && --accumulator->n_users == 0) {
        if (accumulator->sum) {
            backend->ops->sum_destroy(backend, accumulator->sum);
        }
        sum_contents_destroy(accumulator->contents);
        free(accumulator);
    }
    if (live->analysis) {
        backend->ops->analysis_destroy(backend, live->analysis);
    }
    calibration_clear(&live->calibration);
    free(live->mask);
    free(live);
}

static int make_accumulator(struct live_settings *live, struct backend *backend,
                            struct sum_window window, struct error *error)
{
    struct accumulator *accumulator = live->older ? live->older->accumulator : NULL;
    if (accumulator && accumulator->window.block == window.block &&
        accumulator->window.length == window.length) {
        live->accumulator = accumulator;
        accumulator->n_users++;
        return 0;
    }
    accumulator = live->accumulator = malloc(sizeof(*accumulator));
    if (accumulator) {
        *accumulator = (struct accumulator){.n_users = 1, .window = window};
        const uint32_t n_kept = window.block && window.length != 1 ? 0 : window.length;
        const int err = backend->ops->sum_create(backend, &accumulator->sum, n_kept, error);
        if (err) {
            return err;
        }
        accumulator->contents = sum_contents_create(window, backend->config.shard.count);
    }
    return accumulator && accumulator->contents
               ? 0
               : error_set(error, ENOMEM, "histogram.window: no host memory for %u frames",
                           window.length);
}

static int make_analysis(struct live_settings *live, struct backend *backend,
                         const struct live_config *config, struct error *error)
{
    const uint32_t n_pixels = backend->config.shard.count;
    live->mask = calloc(n_pixels, 1);
    if (!live->mask || calibration_copy(&live->calibration, &config->analysis.calibration)) {
        return error_set(error, ENOMEM, "no memory for the mask and the calibration");
    }
    if (config->analysis.mask) {
        memcpy(live->mask, config->analysis.mask, n_pixels);
    }
    snprintf(live->unit, sizeof(live->unit), "%s", config->unit);
    live->n_windows = config->analysis.maps.n_windows;
    memcpy(live->window_names, config->window_names, live->n_windows * sizeof(*live->window_names));
    live->spectrum = config->analysis.spectrum;
    live->pace = config->pace;
    return backend->ops->analysis_create(backend, &live->analysis, &config->analysis, error);
}

int live_settings_create(struct live_settings **out, struct backend *backend,
                         const struct live_config *config, struct live_settings *older,
                         struct error *error)
{
    struct live_settings *live = calloc(1, sizeof(*live));
    if (!live) {
        return error_set(error, ENOMEM, "no memory for the settings");
    }
    live->older = older;
    live->n_holders = 1;
    int err = make_analysis(live, backend, config, error);
    if (!err) {
        err = make_accumulator(live, backend, config->window, error);
    }
    if (err) {
        destroy(live, backend);
        return err;
    }
    *out = live;
    return 0;
}

bool live_settings_resets(const struct live_settings *live, uint32_t n_pixels)
{
    return live->accumulator != live->older->accumulator ||
           memcmp(live->mask, live->older->mask, n_pixels) != 0;
}

void live_settings_reap(struct live_settings **list, struct backend *backend)
{
    while (*list) {
        struct live_settings *live = *list;
        if (live->n_holders > 0) {
            list = &live->older;
            continue;
        }
        *list = live->older;
        destroy(live, backend);
    }
}

struct live_settings *live_settings_hold(struct live_settings *live)
{
    live->n_holders++;
    return live;
}

void live_settings_release(struct live_settings *live)
{
    if (live) {
        live->n_holders--;
    }
}
