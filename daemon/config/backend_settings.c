/* The settings in the back end's terms. */
#include <string.h>

#include "daemon/config/settings.h"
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
        .n_slots = settings->frames.ring,
        .slot_bytes = settings->frames.slot_mib * MIB,
        .n_streams = settings->compute.streams,
        .backlog_bytes = settings->ingest.backlog_mib * MIB,
        .device = (int)settings->compute.device,
        .method = settings->histogram.method == METHOD_SHARED ? HIST_SHARED : HIST_GLOBAL,
        .n_threads = settings->compute.threads,
        .cores = settings->compute.cores,
    };
}

struct analysis_settings settings_analysis(const struct settings *settings)
{
    static const enum searched SEARCHED[] = {
        [PEAKS_OF_VALID] = SEARCHED_VALID,
        [PEAKS_OF_INVALID] = SEARCHED_INVALID,
        [PEAKS_OF_BOTH] = SEARCHED_BOTH,
    };
    struct analysis_settings analysis = {
        .search.n_bins = settings->detector.bins,
        .search.first_bin = settings->peaks.first_bin,
        .search.last_bin = settings->peaks.last_bin,
        .search.max_peaks = settings->peaks.count,
        .search.threshold = (float)settings->peaks.threshold,
        .search.sigma = (float)settings->peaks.sigma,
        .search.periodic = settings->peaks.periodic,
        .pool_reach = settings->peaks.pool / 2,
        .searched = SEARCHED[settings->peaks.histogram],
        .mask = settings->detector.masked,
        .calibration = settings->calibration.loaded,
        .maps.n_windows = (uint32_t)settings->maps.windows.n_items,
        .maps.by_value = settings->maps.unit == MAPS_IN_VALUES,
        .maps.period = settings->maps.period,
        .maps.harmonic = settings->maps.harmonic,
        .maps.phase = settings->maps.phase,
        .maps.modulation = settings->maps.modulation,
        .spectrum = {settings->spectrum.start, settings->spectrum.step, settings->spectrum.bins},
    };
    memcpy(analysis.maps.windows, settings->maps.ranges, sizeof(analysis.maps.windows));
    return analysis;
}
