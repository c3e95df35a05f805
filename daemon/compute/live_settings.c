#include "daemon/compute/live_settings.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/assembly/builder.h"
#include "support/numbers.h"

struct backend_config plan_backend_config(const struct settings *settings)
{
    static const enum flag_meaning MEANINGS[] = {
        [FLAG_MEANS_INVALID] = FLAG_INVALID,
        [FLAG_MEANS_VALID] = FLAG_VALID,
        [FLAG_MEANS_NONE] = FLAG_NONE,
    };
    return (struct backend_config){
        .share = {settings->detector.first_pixel, settings->detector.pixel_count},
        .columns = settings->detector.columns,
        .n_bins = settings->detector.bins,
        .n_peaks = settings->peaks.count,
        .words.bin_shift = settings->events.bin_shift,
        .words.bin_bits = settings->events.bin_bits,
        .words.flag_bit = settings->events.flag_bit,
        .words.flag_means = MEANINGS[settings->events.flag_means],
        .words.ignore_mask = settings->events.ignore_mask,
        .words.ignore_value = settings->events.ignore_value,
        .words.reverse = settings->events.reverse,
        .n_slots = settings->frames.ring + ASSEMBLY_SPARE_SLOTS,
        .slot_bytes = settings->frames.slot_mib * MIB,
        .n_streams = settings->compute.streams,
        .device = (int)settings->compute.device,
        .method = settings->histogram.method == METHOD_SHARED ? HIST_SHARED : HIST_GLOBAL,
        .n_threads = settings->compute.threads,
        .cores = settings->compute.cores,
    };
}

static void destroy(struct plan *plan, struct backend *backend)
{
    struct accumulator *accumulator = plan->accumulator;
    if (accumulator && --accumulator->n_plans == 0) {
        if (accumulator->sum) {
            backend->ops->sum_destroy(backend, accumulator->sum);
        }
        census_destroy(accumulator->census);
        free(accumulator);
    }
    if (plan->recipe) {
        backend->ops->recipe_destroy(backend, plan->recipe);
    }
    calibration_clear(&plan->calibration);
    free(plan->mask);
    free(plan);
}

static int make_accumulator(struct plan *plan, struct backend *backend, struct window window,
                            struct error *error)
{
    struct accumulator *accumulator = plan->older ? plan->older->accumulator : NULL;
    if (accumulator && accumulator->window.block == window.block &&
        accumulator->window.length == window.length) {
        plan->accumulator = accumulator;
        accumulator->n_plans++;
        return 0;
    }
    accumulator = plan->accumulator = malloc(sizeof(*accumulator));
    if (accumulator) {
        *accumulator = (struct accumulator){.n_plans = 1, .window = window};
        if (window.length != 1) {
            const int err = backend->ops->sum_create(backend, &accumulator->sum,
                                                     window.block ? 0 : window.length, error);
            if (err) {
                return err;
            }
        }
        accumulator->census = census_create(window, backend->config.share.count);
    }
    return accumulator && accumulator->census
               ? 0
               : error_set(error, ENOMEM, "histogram.window: no host memory for %u frames",
                           window.length);
}

static int make_recipe(struct plan *plan, struct backend *backend, const struct settings *settings,
                       struct error *error)
{
    static const enum searched SEARCHED[] = {
        [PEAKS_OF_VALID] = SEARCHED_VALID,
        [PEAKS_OF_INVALID] = SEARCHED_INVALID,
        [PEAKS_OF_BOTH] = SEARCHED_BOTH,
    };
    const struct pixel_range share = backend->config.share;
    plan->mask = calloc(share.count, 1);
    if (!plan->mask || calibration_copy(&plan->calibration, &settings->calibration.loaded)) {
        return error_set(error, ENOMEM, "no memory for the mask and the calibration");
    }
    snprintf(plan->unit, sizeof(plan->unit), "%s", settings->calibration.unit);

    struct recipe_spec spec = {
        .search.n_bins = settings->detector.bins,
        .search.first_bin = settings->peaks.first_bin,
        .search.last_bin = settings->peaks.last_bin,
        .search.max_peaks = settings->peaks.count,
        .search.threshold = (float)settings->peaks.threshold,
        .search.sigma = (float)settings->peaks.sigma,
        .search.periodic = settings->peaks.periodic,
        .pool_reach = settings->peaks.pool / 2,
        .searched = SEARCHED[settings->peaks.histogram],
        .calibration = plan->calibration,
    };
    for (size_t i = 0; i < settings->detector.mask.n_pixels; i++) {
        const uint32_t pixel = settings->detector.mask.pixels[i] - share.first;
        if (pixel < share.count) {
            plan->mask[pixel] = true;
            spec.mask = plan->mask;
        }
    }
    return backend->ops->recipe_create(backend, &plan->recipe, &spec, error);
}

int plan_create(struct plan **out, struct backend *backend, const struct settings *settings,
                struct plan *older, struct error *error)
{
    struct plan *plan = calloc(1, sizeof(*plan));
    if (!plan) {
        return error_set(error, ENOMEM, "no memory for the settings");
    }
    plan->older = older;
    plan->n_holders = 1;
    const struct window window = {settings->histogram.mode == MODE_BLOCK,
                                  settings->histogram.window};
    int err = make_recipe(plan, backend, settings, error);
    if (!err) {
        err = make_accumulator(plan, backend, window, error);
    }
    if (err) {
        destroy(plan, backend);
        return err;
    }
    *out = plan;
    return 0;
}

bool plan_resets(const struct plan *plan, uint32_t n_pixels)
{
    return plan->accumulator != plan->older->accumulator ||
           memcmp(plan->mask, plan->older->mask, n_pixels) != 0;
}

void plan_reap(struct plan **list, struct backend *backend)
{
    while (*list) {
        struct plan *plan = *list;
        if (plan->n_holders > 0) {
            list = &plan->older;
            continue;
        }
        *list = plan->older;
        destroy(plan, backend);
    }
}

struct plan *plan_hold(struct plan *plan)
{
    plan->n_holders++;
    return plan;
}

void plan_release(struct plan *plan)
{
    if (plan) {
        plan->n_holders--;
    }
}
