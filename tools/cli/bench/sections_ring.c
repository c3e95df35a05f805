/* The sections that time the back end alone. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/sysinfo.h>

#include "support/numbers.h"
#include "support/random.h"
#include "tools/cli/bench/sections.h"

#define GLOBAL "histogram.method=global"
#define SHARED "histogram.method=shared"

enum {
    SCALE = 10,
};

static void add_rate(struct bench *bench, struct trial trial, const char *name, const char *label,
                     const char *base_name)
{
    const struct measurement measurement = attempt(bench, trial_ring, trial, name, label);
    if (measurement.frames_per_second > 0) {
        figures_add(&bench->figures, (struct figure){name, label, measurement.frames_per_second,
                                                     FRAMES_PER_S, base_name});
    }
}

static struct trial only_stages(struct trial trial, enum job_stages stages)
{
    trial.stages = stages;
    return trial;
}

void measure_ring(struct bench *bench)
{
    const struct trial usual = bench->usual;
    if (bench->on_gpu) {
        add_rate(bench, only_stages(usual, STAGES_COPIES), "copies", "copies alone", NULL);
        add_rate(bench, with(usual, GLOBAL), "global", "global atomics", "copies");
        add_rate(bench, with(usual, SHARED), "shared", "shared atomics", "copies");
        add_rate(bench, with(with(usual, GLOBAL), "compute.streams=1"), "one_stream",
                 "global atomics, one stream", "copies");
        struct trial lent = usual;
        lent.lends = true;
        add_rate(bench, lent, "lent", "read from a sender's memory", "copies");
        const struct trial kernels = only_stages(usual, STAGES_KERNELS);
        add_rate(bench, with(kernels, GLOBAL), "global_kernels", "global atomics, kernels alone",
                 NULL);
        add_rate(bench, with(kernels, SHARED), "shared_kernels", "shared atomics, kernels alone",
                 NULL);
    } else {
        add_rate(bench, usual, "global", "single frames", NULL);
    }
    const char *base = bench->on_gpu ? "copies" : "global";
    add_rate(bench, with(usual, "histogram.window=100"), "window", "sliding window of 100", base);
    add_rate(bench, with(usual, UNBOUNDED), "unbounded", "unbounded sum", base);
}

/* Gives each pixel a gain and an offset of its own. Returns NULL if there is no room for a file. */
static FILE *write_knots(const struct scene *scene)
{
    FILE *file = tmpfile();
    struct random random = {1};
    for (uint64_t pixel = 0; file && pixel < scene->rows * scene->columns; pixel++) {
        const double offset = random_unit(&random), gain = 0.95 + 0.1 * random_unit(&random);
        fprintf(file, "%" PRIu64 ",0,%.4f\n%" PRIu64 ",%" PRIu64 ",%.4f\n", pixel, offset, pixel,
                scene->bins, offset + 100 * gain);
    }
    if (file) {
        fflush(file);
    }
    return file;
}

/* Windows side by side, over all bins. */
static void write_windows(char *text, size_t bytes, uint64_t n_bins)
{
    int used = snprintf(text, bytes, "maps.windows=");
    for (uint64_t i = 0; i < MAX_WINDOWS; i++) {
        used += snprintf(text + used, bytes - used, "%c\"w%" PRIu64 ":%" PRIu64 "..%" PRIu64 "\"",
                         i ? ',' : '[', i, n_bins * i / MAX_WINDOWS,
                         n_bins * (i + 1) / MAX_WINDOWS - 1);
    }
    snprintf(text + used, bytes - used, "]");
}

void measure_maps(struct bench *bench)
{
    char windows[MAX_WINDOWS * TRIAL_SETTING_BYTES], knots[TRIAL_SETTING_BYTES];
    write_windows(windows, sizeof(windows), bench->usual.load.scene.bins);
    FILE *file = write_knots(&bench->usual.load.scene);
    snprintf(knots, sizeof(knots), "calibration.file=/proc/self/fd/%d", file ? fileno(file) : -1);
    const struct {
        const char *name, *label, *sum_name, *sum_label;
        unsigned topics;
        const char *setting;
    } rows[] = {
        {"counts", "map/counts", "counts_sum", "map/counts, summed", RESULT_COUNTS, NULL},
        {"mean", "map/mean", "mean_sum", "map/mean, summed", RESULT_MEAN, NULL},
        {"phasor", "map/phasor", "phasor_sum", "map/phasor, summed", RESULT_PHASOR, NULL},
        {"together", "peaks and all maps, 16 windows", "together_sum", "the same, summed",
         RESULT_PEAKS | RESULT_COUNTS | RESULT_MEAN | RESULT_PHASOR, windows},
        {"spectrum", "spectrum/all, a curve for each pixel", "spectrum_sum", "the same, summed",
         RESULT_SPECTRUM, knots},
    };
    const struct trial peaks = with_topics(bench->usual, RESULT_PEAKS);
    add_rate(bench, bench->on_gpu ? only_stages(peaks, STAGES_COPIES) : peaks, "maps_base",
             bench->on_gpu ? "copies alone" : "peaks", NULL);
    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        const struct trial trial = with(with_topics(bench->usual, rows[i].topics), rows[i].setting);
        add_rate(bench, trial, rows[i].name, rows[i].label, "maps_base");
        add_rate(bench, with(trial, UNBOUNDED), rows[i].sum_name, rows[i].sum_label, "maps_base");
    }
    if (file) {
        fclose(file);
    }
}

void measure_inputs(struct bench *bench)
{
    static const struct {
        const char *name, *label;
        enum scene_kind scene;
        enum pixhist_layout layout;
    } INPUTS[] = {
        {"returns", "four returns", SCENE_REFERENCE, PIXHIST_BY_PIXEL},
        {"flat", "flat", SCENE_NOISE, PIXHIST_BY_PIXEL},
        {"one_bin", "all in one bin", SCENE_ONE_BIN, PIXHIST_BY_PIXEL},
        {"counted", "four returns, counted", SCENE_REFERENCE, PIXHIST_COUNTED},
        {"by_shot", "four returns, by shot", SCENE_REFERENCE, PIXHIST_BY_SHOT},
        {"list", "four returns, as a list", SCENE_REFERENCE, PIXHIST_LIST},
    };
    for (size_t i = 0; i < ARRAY_SIZE(INPUTS); i++) {
        struct trial trial = bench->usual;
        trial.load.scene.kind = INPUTS[i].scene;
        trial.load.layout = INPUTS[i].layout;
        const struct measurement measurement =
            attempt(bench, trial_ring, trial, INPUTS[i].name, INPUTS[i].label);
        if (measurement.frames_per_second > 0) {
            figures_add(&bench->figures, (struct figure){INPUTS[i].name, INPUTS[i].label,
                                                         measurement.frames_per_second *
                                                             measurement.frame_bytes / 1e9,
                                                         "GB/s", i ? INPUTS[0].name : NULL});
        }
    }
}

void measure_search(struct bench *bench)
{
    static const struct {
        const char *name, *label;
        enum scene_kind scene;
        const char *setting;
    } SUMS[] = {
        {"sum", "four returns", SCENE_REFERENCE, NULL},
        {"crowded", "eight lines in a row", SCENE_CROWDED, NULL},
        {"uneven", "four returns in very uneven bins", SCENE_UNEVEN, NULL},
        {"periodic", "four returns, periodic", SCENE_REFERENCE, "peaks.periodic=true"},
        {"pooled", "eight lines, in pools of 3 x 3", SCENE_CROWDED, "peaks.pool=3"},
    };
    const struct trial summed = with(with(bench->usual, UNBOUNDED), "peaks.count=8");
    for (size_t i = 0; i < ARRAY_SIZE(SUMS); i++) {
        struct trial trial = with(summed, SUMS[i].setting);
        trial.load.scene.kind = SUMS[i].scene;
        const double rate =
            attempt(bench, trial_ring, trial, SUMS[i].name, SUMS[i].label).frames_per_second;
        if (rate > 0) {
            figures_add(&bench->figures, (struct figure){SUMS[i].name, SUMS[i].label, 1e3 / rate,
                                                         "ms", i ? SUMS[0].name : NULL});
        }
    }
}

void measure_scaling(struct bench *bench)
{
    static const char *const NAMES[][4] = {
        {"time", "time", "memory", "memory"},
        {"pixels_time", "ten times the pixels: time", "pixels_memory",
         "ten times the pixels: memory"},
        {"events_time", "ten times the events: time", "events_memory",
         "ten times the events: memory"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(NAMES); i++) {
        const char *const *names = NAMES[i];
        struct trial trial = bench->usual;
        trial.load.scene.rows *= i == 1 ? SCALE : 1;
        trial.load.scene.events *= i == 2 ? SCALE : 1;
        trial.load.frame_events *= i ? SCALE : 1;
        const struct measurement measurement =
            attempt(bench, trial_ring, trial, names[0], names[1]);
        if (measurement.frames_per_second > 0) {
            figures_add(&bench->figures,
                        (struct figure){names[0], names[1], 1e3 / measurement.frames_per_second,
                                        "ms", i ? NAMES[0][0] : NULL});
            figures_add(&bench->figures,
                        (struct figure){names[2], names[3], measurement.memory_bytes / MIB, "MiB",
                                        i ? NAMES[0][2] : NULL});
        }
    }
}

void measure_cpu(struct bench *bench)
{
    const struct trial on_cpu = with(bench->usual, "compute.backend=cpu");
    add_rate(bench, with(on_cpu, "compute.threads=1"), "cpu_1", "one thread", NULL);
    if (get_nprocs() > 12) {
        add_rate(bench, with(on_cpu, "compute.threads=12"), "cpu_12", "12 threads", "cpu_1");
    }
    add_rate(bench, on_cpu, "cpu_all", "all threads", "cpu_1");
    if (bench->on_gpu) {
        add_rate(bench, bench->usual, "gpu", "the GPU", "cpu_1");
    }
}

/* One list, so that its events fall anywhere on the detector. */
static struct trial large_trial(const struct bench *bench, const struct large_detector *detector,
                                unsigned topics)
{
    struct trial trial = with_topics(with_detector(bench->usual, detector), topics);
    trial.lanes = 1;
    return trial;
}

static struct measurement add_time(struct bench *bench, struct trial trial, const char *name,
                                   const char *label)
{
    const struct measurement measurement = attempt(bench, trial_ring, trial, name, label);
    if (measurement.frames_per_second > 0) {
        figures_add(&bench->figures,
                    (struct figure){name, label, 1e6 / measurement.frames_per_second, "us", NULL});
    }
    return measurement;
}

void measure_large(struct bench *bench)
{
    const struct large_detector *dense = &LARGE_DETECTORS[1], *sparse = &LARGE_DETECTORS[2];
    for (size_t i = 0; i < N_LARGE_DETECTORS; i++) {
        const struct large_detector *detector = &LARGE_DETECTORS[i];
        const struct trial trial = with(large_trial(bench, detector, RESULT_COUNTS), UNBOUNDED);
        const struct measurement measurement =
            add_time(bench, trial, detector->name, detector->label);
        if (detector == dense && measurement.frames_per_second > 0) {
            figures_add(&bench->figures,
                        (struct figure){"large_memory", "its memory",
                                        measurement.memory_bytes / MIB, "MiB", NULL});
        }
    }
    add_time(bench, with(large_trial(bench, dense, RESULT_POINTS), "histogram.window=1"),
             "points_alone", "points, 512 x 512 x 1024, frames alone");
    add_time(bench, with(large_trial(bench, sparse, RESULT_POINTS), UNBOUNDED), "points_sum",
             "points, 512 x 512 x 256, summed");
}

void measure_cpu_large(struct bench *bench)
{
    static const struct large_detector DETECTORS[] = {
        {"cpu_128", "128 x 128 x 256, 1,000,000 events", 128, 256, 1000000},
        {"cpu_512", "512 x 512 x 256, 1,000,000 events", 512, 256, 1000000},
    };
    for (size_t i = 0; i < ARRAY_SIZE(DETECTORS); i++) {
        const struct large_detector *detector = &DETECTORS[i];
        struct trial trial = with(large_trial(bench, detector, RESULT_COUNTS), UNBOUNDED);
        trial = with(with(trial, "compute.backend=cpu"), "compute.threads=1");
        const double rate =
            attempt(bench, trial_ring, trial, detector->name, detector->label).frames_per_second;
        if (rate > 0) {
            figures_add(&bench->figures,
                        (struct figure){detector->name, detector->label,
                                        rate * (double)detector->frame_events / 1e6, "M events/s",
                                        i ? DETECTORS[0].name : NULL});
        }
    }
}
