/* bench.c - `pixhist bench`: the product beside its ceilings, on this machine. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysinfo.h>

#include "support/clock.h"
#include "support/numbers.h"
#include "tools/cli/bench/figures.h"
#include "tools/cli/bench/trial.h"
#include "tools/cli/commands.h"
#include "tools/cli/loadgen/child_daemon.h"
#include "tools/cli/stop.h"

#define GLOBAL "histogram.method=global"
#define SHARED "histogram.method=shared"
#define FRAMES_PER_S "frames/s"

enum {
    SCALE = 10,
    USUAL_RATE = 100,
};

static const double SAFE_SHARE = 0.7; /* Of the flat-out rate: leaves room to catch up. */

struct bench {
    struct trial usual; /* What each trial starts from. */
    struct text_list given, only;
    double wire_seconds;
    bool json;

    struct figures figures;
    bool on_gpu;
};

typedef int trial_kind(const struct trial *trial, struct measurement *measurement,
                       struct error *error);

/* A failure is listed among the figures, and gives a measurement with no frames. */
static struct measurement attempt(struct bench *bench, trial_kind *kind, struct trial trial,
                                  const char *name, const char *label)
{
    struct measurement measurement = {0};
    struct error error;
    if (!stop_requested() && kind(&trial, &measurement, &error)) {
        figures_add_failure(&bench->figures, name, label, error.text);
        measurement.frames_per_second = 0;
    }
    return measurement;
}

static struct measurement add_rate(struct bench *bench, trial_kind *kind, struct trial trial,
                                   const char *name, const char *label, const char *base_name)
{
    const struct measurement measurement = attempt(bench, kind, trial, name, label);
    if (measurement.frames_per_second > 0) {
        figures_add(&bench->figures, (struct figure){name, label, measurement.frames_per_second,
                                                     FRAMES_PER_S, base_name});
    }
    return measurement;
}

static struct trial with(struct trial trial, const char *setting)
{
    size_t n_settings = 0;
    while (trial.settings[n_settings]) {
        n_settings++;
    }
    trial.settings[n_settings] = setting;
    return trial;
}

static struct trial only_stages(struct trial trial, enum job_stages stages)
{
    trial.stages = stages;
    return trial;
}

static void measure_ring(struct bench *bench)
{
    const struct trial usual = bench->usual;
    if (bench->on_gpu) {
        add_rate(bench, trial_ring, only_stages(usual, STAGES_COPIES), "copies", "copies alone",
                 NULL);
        add_rate(bench, trial_ring, with(usual, GLOBAL), "global", "global atomics", "copies");
        add_rate(bench, trial_ring, with(usual, SHARED), "shared", "shared memory", "copies");
        add_rate(bench, trial_ring, with(with(usual, GLOBAL), "compute.streams=1"), "one_stream",
                 "global atomics, one stream", "copies");
        const struct trial kernels = only_stages(usual, STAGES_KERNELS);
        add_rate(bench, trial_ring, with(kernels, GLOBAL), "global_kernels",
                 "global atomics, kernels alone", NULL);
        add_rate(bench, trial_ring, with(kernels, SHARED), "shared_kernels",
                 "shared memory, kernels alone", NULL);
    } else {
        add_rate(bench, trial_ring, usual, "global", "single frames", NULL);
    }
    add_rate(bench, trial_ring, with(usual, "histogram.window=100"), "window",
             "sliding window of 100", "global");
    add_rate(bench, trial_ring, with(usual, "histogram.window=0"), "unbounded", "unbounded sum",
             "global");
}

static void measure_inputs(struct bench *bench)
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

static void measure_search(struct bench *bench)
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
    const struct trial summed = with(with(bench->usual, "histogram.window=0"), "peaks.count=8");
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

static void measure_scaling(struct bench *bench)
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

static void measure_cpu(struct bench *bench)
{
    const struct trial on_cpu = with(bench->usual, "compute.backend=cpu");
    add_rate(bench, trial_ring, with(on_cpu, "compute.threads=1"), "cpu_1", "one thread", NULL);
    if (get_nprocs() > 12) {
        add_rate(bench, trial_ring, with(on_cpu, "compute.threads=12"), "cpu_12", "12 threads",
                 "cpu_1");
    }
    add_rate(bench, trial_ring, on_cpu, "cpu_all", "all threads", "cpu_1");
    if (bench->on_gpu) {
        add_rate(bench, trial_ring, bench->usual, "gpu", "the GPU", "cpu_1");
    }
}

static struct trial over_the_wire(const struct bench *bench)
{
    struct trial trial = bench->usual;
    trial.seconds = bench->wire_seconds;
    return trial;
}

/* The ceiling gets half of its time before the daemon and half after, since the speed of a shared
 * machine drifts by more than the two differ. */
static void add_beside_bare(struct bench *bench, struct trial trial, const char *name,
                            struct trial bare, const char *bare_name)
{
    const char *const bare_label = "bare ZeroMQ and a copy";
    bare.seconds /= 2;
    const double before = attempt(bench, trial_bare, bare, bare_name, bare_label).frames_per_second;
    const double rate = attempt(bench, trial_daemon, trial, name, "pixhistd").frames_per_second;
    const double after =
        before > 0 ? attempt(bench, trial_bare, bare, bare_name, bare_label).frames_per_second : 0;
    if (after > 0) {
        figures_add(&bench->figures, (struct figure){bare_name, bare_label, (before + after) / 2,
                                                     FRAMES_PER_S, NULL});
    }
    if (rate > 0) {
        figures_add(&bench->figures,
                    (struct figure){name, "pixhistd", rate, FRAMES_PER_S, bare_name});
    }
}

static void measure_wire(struct bench *bench)
{
    const struct trial trial = over_the_wire(bench);
    add_beside_bare(bench, trial, "daemon", trial, "bare");
}

static void measure_chunks(struct bench *bench)
{
    struct trial trial = over_the_wire(bench);
    trial.load.message_pixels = 1;
    /* The ceiling gets ZeroMQ's own queue length, which suits small messages better. */
    add_beside_bare(bench, trial, "daemon_chunks", with(trial, "ingest.queue=1000"), "bare_chunks");
}

static void measure_paced(struct bench *bench)
{
    const double limit = figures_value(&bench->figures, "daemon");
    struct trial trial = over_the_wire(bench);
    trial.load.rate = limit > 0 ? MIN(USUAL_RATE, SAFE_SHARE * limit) : USUAL_RATE;
    const struct measurement measurement = attempt(bench, trial_daemon, trial, "rate", "rate");
    const struct figure figures[] = {
        {"rate", "rate", trial.load.rate, FRAMES_PER_S, NULL},
        {"p50", "latency_ns, median", measurement.p50_ns / NS_PER_MS, "ms", NULL},
        {"p99", "latency_ns, 99th percentile", measurement.p99_ns / NS_PER_MS, "ms", NULL},
        {"busy", "the daemon's CPU use", 100 * measurement.busy_cores, "% of a core", NULL},
        {"idle", "the same when idle", 100 * measurement.idle_cores, "% of a core", NULL},
    };
    for (size_t i = 0; measurement.frames_per_second > 0 && i < ARRAY_SIZE(figures); i++) {
        figures_add(&bench->figures, figures[i]);
    }
}

static const struct section {
    const char *name, *title;
    void (*measure)(struct bench *bench);
} SECTIONS[] = {
    {"ring", "From the ring to results on the host", measure_ring},
    {"inputs", "The same by kind of input, in bytes of messages", measure_inputs},
    {"search", "A frame's cost in an unbounded sum, with up to eight peaks", measure_search},
    {"scaling", "A frame's cost as the load grows", measure_scaling},
    {"cpu", "The CPU back end, from the ring to results", measure_cpu},
    {"wire", "End to end over loopback TCP, flat out", measure_wire},
    {"chunks", "The same with a message for each pixel", measure_chunks},
    {"paced", "End to end at a steady rate", measure_paced},
};

static bool is_listed(const struct text_list *list, const char *name)
{
    for (size_t i = 0; i < list->count; i++) {
        if (strcmp(list->text[i], name) == 0) {
            return true;
        }
    }
    return false;
}

static int parse(struct bench *bench, int argc, char **argv)
{
    struct scene *scene = &bench->usual.load.scene;
    const struct option_spec options[] = {
        option_texts("only", &bench->only, "SECTION",
                     "ring, inputs, search, scaling, cpu, wire, chunks or paced; may be repeated"),
        option_uint("rows", &scene->rows, 1, 1 << 20, "the detector's rows"),
        option_uint("columns", &scene->columns, 1, 1 << 20, "its columns"),
        option_uint("bins", &scene->bins, 16, 65536, "its bins"),
        option_uint("events", &scene->events, 1, 1 << 24, "events per pixel and frame"),
        option_uint("lanes", &bench->usual.lanes, 1, MAX_LANES, "ingest endpoints"),
        option_with_letter('s', option_texts("set", &bench->given, "KEY=VALUE",
                                             "a setting of pixhistd's; may be repeated")),
        option_real("seconds", &bench->usual.seconds, 0.001, 3600, "for each figure of a back end"),
        option_real("wire-seconds", &bench->wire_seconds, 0.001, 3600, "for each one over TCP"),
        option_flag("json", &bench->json, "print the figures as JSON"),
        {0},
    };
    const char *about = "Times the back end and the daemon beside their ceilings, checks the "
                        "results, and says what\nload this machine can carry. The defaults are the "
                        "reference load.";
    const struct usage usage = {"bench", "", 0, 0, about, options};
    const int status = options_parse(&usage, argc, argv, NULL);
    struct text_list known = {0};
    for (; known.count < ARRAY_SIZE(SECTIONS); known.count++) {
        known.text[known.count] = SECTIONS[known.count].name;
    }
    for (size_t i = 0; status == OPTIONS_PARSED && i < bench->only.count; i++) {
        if (!is_listed(&known, bench->only.text[i])) {
            return options_refuse("bench", "--only: there is no section '%s'", bench->only.text[i]);
        }
    }
    return status;
}

/* A short trial, which also finds any fault in the settings before the first figure. */
static int describe_machine(struct bench *bench, struct error *error)
{
    struct trial trial = bench->usual;
    struct measurement measurement = {0};
    trial.seconds = 0.001;
    const int result = trial_ring(&trial, &measurement, error);
    if (result) {
        return result;
    }
    const struct scene *scene = &trial.load.scene;
    const uint64_t n_pixels = scene->rows * scene->columns;
    bench->on_gpu = strcmp(measurement.backend, "cuda") == 0;
    json_object_update_new(bench->figures.json,
                           json_pack("{ss ss si s{sI sI sI sI}}", "backend", measurement.backend,
                                     "device", measurement.device, "cores", get_nprocs(), "load",
                                     "pixels", (json_int_t)n_pixels, "events",
                                     (json_int_t)scene->events, "bins", (json_int_t)scene->bins,
                                     "lanes", (json_int_t)trial.lanes));
    figures_text(&bench->figures,
                 "The %s back end on %s; %d cores\n%" PRIu64 " x %" PRIu64 " pixels, %" PRIu64
                 " events a pixel, %" PRIu64 " bins: %.3g MB a frame, over %" PRIu64 " lanes\n",
                 measurement.backend, measurement.device, get_nprocs(), scene->rows, scene->columns,
                 scene->events, scene->bins, measurement.frame_bytes / 1e6, trial.lanes);
    return 0;
}

static void conclude(struct bench *bench)
{
    const struct scene *scene = &bench->usual.load.scene;
    const double limit = figures_value(&bench->figures, "daemon");
    const double ceiling = figures_value(&bench->figures, "bare");
    if (limit == 0) {
        return;
    }
    const double safe = SAFE_SHARE * limit;
    const uint64_t n_pixels = scene->rows * scene->columns;
    json_object_set_new(bench->figures.json, "carries_frames_per_second", json_real(safe));
    const char *narrows =
        limit > SAFE_SHARE * ceiling ? "ZeroMQ over TCP" : "the work in the daemon";
    const int n_decimals = safe < 10;
    figures_text(
        &bench->figures,
        "\nWith %.0f%% in reserve this machine carries %.*f such frames a second (%.0f million "
        "events/s),\nor about %.0f such pixels at %d frames/s. The limit is %s.\n",
        100 * (1 - SAFE_SHARE), n_decimals, safe, safe * (double)(n_pixels * scene->events) / 1e6,
        safe * (double)n_pixels / USUAL_RATE, USUAL_RATE, narrows);
}

int bench_main(int argc, char **argv)
{
    struct bench bench = {.usual = {.load = load_reference(), .seconds = 1, .lanes = 4},
                          .wire_seconds = 4};
    bench.usual.given = &bench.given;
    bench.usual.load.scene.kind = SCENE_REFERENCE;
    bench.usual.load.rate = 0;
    const int status = parse(&bench, argc, argv);
    if (status != OPTIONS_PARSED) {
        return status;
    }
    const struct scene *scene = &bench.usual.load.scene;
    bench.usual.lanes = MIN(bench.usual.lanes, scene->rows * scene->columns);
    stop_on_signals();
    bench.figures = figures_open(!bench.json);
    struct error error;
    const int result = describe_machine(&bench, &error);
    if (result) {
        json_decref(bench.figures.json);
        return command_status(result, &error);
    }
    for (size_t i = 0; i < ARRAY_SIZE(SECTIONS) && !stop_requested(); i++) {
        if (!bench.only.count || is_listed(&bench.only, SECTIONS[i].name)) {
            figures_text(&bench.figures, "\n%s\n", SECTIONS[i].title);
            SECTIONS[i].measure(&bench);
        }
    }
    conclude(&bench);
    figures_close(&bench.figures);
    return bench.figures.has_failure || stop_requested() ? EXIT_FAILURE : EXIT_SUCCESS;
}
