/* settings.h - the configuration: checked, with every automatic value worked out.
 * A loaded struct never changes, and owns all that it points to. A change makes a new one. */
#pragma once
#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "kernels/backend.h"
#include "support/error.h"
#include "support/net/curve_keys.h"
#include "support/thread.h"

enum {
    SETTING_AUTO = -1,
};

enum flag_means {
    FLAG_MEANS_INVALID,
    FLAG_MEANS_VALID,
    FLAG_MEANS_NONE,
};

enum ingest_overload {
    OVERLOAD_BLOCK,
    OVERLOAD_DROP,
};

enum frames_cut {
    CUT_BY_NUMBER,
    CUT_BY_CLOCK,
};

enum histogram_mode {
    MODE_SLIDING,
    MODE_BLOCK,
};

enum histogram_method {
    METHOD_GLOBAL,
    METHOD_SHARED,
};

enum peaks_histogram {
    PEAKS_OF_VALID,
    PEAKS_OF_INVALID,
    PEAKS_OF_BOTH,
};

enum maps_unit {
    MAPS_IN_BINS,
    MAPS_IN_VALUES,
};

enum compute_backend {
    COMPUTE_AUTO,
    COMPUTE_CUDA,
    COMPUTE_CPU,
};

/* Rising, without repeats. */
struct pixel_list {
    const uint32_t *pixels;
    size_t n_pixels;
};

/* A text setting that is switched off is NULL. */
struct settings {
    struct {
        uint32_t rows, columns, bins;
        uint32_t first_pixel, pixel_count;
        struct pixel_list mask; /* Detector-wide numbers, so some may lie outside the shard. */
        const char *mask_file;
        uint8_t *listed; /* For each pixel of the shard: it is in that file. NULL without one. */
        uint8_t *masked; /* For each pixel of the shard; NULL if none is masked. */
    } detector;
    struct {
        uint32_t bin_shift;
        int32_t bin_bits, flag_bit; /* Or SETTING_AUTO: it depends on each message's word size. */
        enum flag_means flag_means;
        uint32_t ignore_mask, ignore_value; /* A mask of 0 ignores nothing. */
        bool reverse;
    } events;
    struct {
        struct string_list bind, connect; /* Together 1 to MAX_LANES. */
        enum ingest_overload overload;
        uint32_t queue, backlog_mib, udp_buffer_mib, udp_idle_ms;
        struct core_list cores;
        struct security security;
    } ingest;
    struct {
        enum frames_cut cut;
        double rate;
        uint32_t timeout_ms, counter_bits, ring, slot_mib;
    } frames;
    struct {
        enum histogram_mode mode;
        uint32_t window;
        enum histogram_method method;
    } histogram;
    struct {
        uint32_t count;
        double threshold, sigma;
        uint32_t first_bin, last_bin;
        bool periodic;
        uint32_t pool;
        enum peaks_histogram histogram;
    } peaks;
    struct {
        double scale, offset; /* NaN if not given. */
        const char *file;
        const char *unit; /* Never NULL. */
        /* What the four settings above amount to for this daemon's shard. */
        struct calibration loaded;
    } calibration;
    struct {
        struct string_list windows;
        enum maps_unit unit;
        double period, phase, modulation;
        uint32_t harmonic;
        /* What each of the windows says. */
        struct map_window ranges[MAX_WINDOWS];
        char names[MAX_WINDOWS][MAX_WINDOW_BYTES + 1];
    } maps;
    struct {
        double start, step;
        uint32_t bins;
    } spectrum;
    struct {
        enum compute_backend backend;
        uint32_t device, streams, threads;
        struct core_list cores;
    } compute;
    struct {
        const char *bind, *bulk_bind;
        double rate;
        uint32_t every, queue;
        struct core_list cores;
        struct security security;
    } publish;
    struct {
        const char *bind;
        bool allow_insecure;
        struct security security;
    } control;
    struct {
        const char *listen;
    } metrics;

    json_t *sources; /* The values as they were given; see sources.h. */
};

/* Takes the defaults, then the file unless `path` is NULL, then the "KEY=VALUE" overrides: a list
 * that ends with NULL, or NULL. Returns 0, -EINVAL for a bad configuration, or -ENOMEM. */
int settings_load(struct settings **out, const char *path, const char *const *overrides,
                  struct error *error);

/* As settings_load(), for a file's text in memory. `name` stands for its path. */
int settings_parse(struct settings **out, const char *text, size_t bytes, const char *name,
                   struct error *error);

/* Makes a copy of `current` with the live settings in the JSON object `values` changed. A null
 * value restores the default. */
int settings_change(struct settings **out, const struct settings *current, json_t *values,
                    struct error *error);

/* Makes a copy of `current` with all live settings taken from `fresh`, and reads the calibration
 * file and the mask file again. */
int settings_take_live(struct settings **out, const struct settings *current,
                       const struct settings *fresh, struct error *error);

/* Lists the keys, other than live ones, whose values differ: "a.b, c.d", or "" if there are
 * none. */
void settings_need_restart(const struct settings *current, const struct settings *fresh, char *keys,
                           size_t capacity);

void settings_destroy(struct settings *settings); /* Accepts NULL. */

/* The settings in the back end's terms: those that need a restart, and the live ones. Both borrow
 * from `settings`. */
struct backend_config settings_backend_config(const struct settings *settings);
struct analysis_settings settings_analysis(const struct settings *settings);

/* A new JSON object of the values in force, nested by group. It holds no secret. */
json_t *settings_to_json(const struct settings *settings);

/* Writes a commented configuration file that loads to the same settings. */
void settings_print(const struct settings *settings, FILE *out);
