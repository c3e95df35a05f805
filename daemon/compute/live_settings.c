#include "daemon/compute/live_settings.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/assembly/builder.h"
#include "support/numbers.h"

struct backend_config settings_backend_config(const struct settings *settings)
{
    static const enum flag_meaning MEANINGS[] = {
        [FLAG_MEANS_INVALID] = FLAG_INVALID,
        [FLAG_MEANS_VALID] = FLAG_VALID,
        [FLAG_MEANS_NONE] = FLAG_NONE,
    };
    return (struct backend_config){
        .shard = {settings->detector.first_pixel, settings->detector.pixel_count},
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
        if (window.length != 1) {
            const int err = backend->ops->sum_create(backend, &accumulator->sum,
                                                     window.block ? 0 : window.length, error);
            if (err) {
                return err;
            }
        }
        accumulator->contents = sum_contents_create(window, backend->config.shard.count);
    }
    return accumulator && accumulator->contents
               ? 0
               : error_set(error, ENOMEM, "histogram.window: no host memory for %u frames",
                           window.length);
}

static int make_analysis(struct live_settings *live, struct backend *backend,
                         const struct settings *settings, struct error *error)
{
    static const enum searched SEARCHED[] = {
        [PEAKS_OF_VALID] = SEARCHED_VALID,
        [PEAKS_OF_INVALID] = SEARCHED_INVALID,
        [PEAKS_OF_BOTH] = SEARCHED_BOTH,
    };
    const struct pixel_range shard = backend->config.shard;
    live->mask = calloc(shard.count, 1);
    if (!live->mask || calibration_copy(&live->calibration, &settings->calibration.loaded)) {
        return error_set(error, ENOMEM, "no memory for the mask and the calibration");
    }
    snprintf(live->unit, sizeof(live->unit), "%s", settings->calibration.unit);

    struct analysis_settings spec = {
        .search.n_bins = settings->detector.bins,
        .search.first_bin = settings->peaks.first_bin,
        .search.last_bin = settings->peaks.last_bin,
        .search.max_peaks = settings->peaks.count,
        .search.threshold = (float)settings->peaks.threshold,
        .search.sigma = (float)settings->peaks.sigma,
        .search.periodic = settings->peaks.periodic,
        .pool_reach = settings->peaks.pool / 2,
        .searched = SEARCHED[settings->peaks.histogram],
        .calibration = live->calibration,
    };
    for (size_t i = 0; i < settings->detector.mask.n_pixels; i++) {
        const uint32_t pixel = settings->detector.mask.pixels[i] - shard.first;
        if (pixel < shard.count) {
            live->mask[pixel] = true;
            spec.mask = live->mask;
        }
    }
    return backend->ops->analysis_create(backend, &live->analysis, &spec, error);
}

int live_settings_create(struct live_settings **out, struct backend *backend,
                         const struct settings *settings, struct live_settings *older,
                         struct error *error)
{
    struct live_settings *live = calloc(1, sizeof(*live));
    if (!live) {
        return error_set(error, ENOMEM, "no memory for the settings");
    }
    live->older = older;
    live->n_holders = 1;
    const struct sum_window window = {settings->histogram.mode == MODE_BLOCK,
                                      settings->histogram.window};
    int err = make_analysis(live, backend, settings, error);
    if (!err) {
        err = make_accumulator(live, backend, window, error);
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
