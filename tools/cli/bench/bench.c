/* bench.c - `pixhist bench`: the product beside its ceilings, on this machine. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysinfo.h>

#include "support/numbers.h"
#include "tools/cli/bench/sections.h"
#include "tools/cli/commands.h"
#include "tools/cli/stop.h"

struct request {
    struct text_list given, only, topics;
    bool json;
};

/* When a section runs, if --only names none. */
enum runs {
    RUNS_ALWAYS,
    RUNS_FOR_PEAKS, /* With the usual topic and layout, which it varies or relies on. */
    RUNS_IF_NAMED,  /* It has loads of its own, which take gigabytes or many cores. */
};

static const struct section {
    const char *name, *title;
    void (*measure)(struct bench *bench);
    enum runs runs;
} SECTIONS[] = {
    {"ring", "From the ring to results on the host", measure_ring, RUNS_ALWAYS},
    {"maps", "The same for maps and spectra", measure_maps, RUNS_FOR_PEAKS},
    {"inputs", "Peaks by kind of input, in bytes of messages", measure_inputs, RUNS_FOR_PEAKS},
    {"search", "A frame's cost in an unbounded sum, with up to eight peaks", measure_search,
     RUNS_FOR_PEAKS},
    {"scaling", "A frame's cost as the load grows", measure_scaling, RUNS_FOR_PEAKS},
    {"cpu", "The CPU back end, from the ring to results", measure_cpu, RUNS_FOR_PEAKS},
    {"large", "A frame's cost on large detectors, summed, with map/counts", measure_large,
     RUNS_IF_NAMED},
    {"cpu_large", "One core on large detectors, summed, with map/counts", measure_cpu_large,
     RUNS_IF_NAMED},
    {"wire", "End to end over loopback TCP, flat out", measure_wire, RUNS_ALWAYS},
    {"chunks", "The same with a message for each pixel", measure_chunks, RUNS_FOR_PEAKS},
    {"paced", "End to end at a steady rate", measure_paced, RUNS_ALWAYS},
    {"large_wire", "Large detectors end to end at 100 frames/s: latency_ns, 99th percentile",
     measure_large_wire, RUNS_IF_NAMED},
    {"udp", "End to end over loopback UDP, in datagrams of up to 8 KB", measure_udp, RUNS_IF_NAMED},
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

static bool is_due(const struct section *section, const struct request *request,
                   const struct trial *usual)
{
    if (request->only.count) {
        return is_listed(&request->only, section->name);
    }
    const bool is_usual = usual->topics == RESULT_PEAKS && !usual->load.frame_events &&
                          usual->load.layout == PIXHIST_BY_PIXEL;
    return section->runs == RUNS_ALWAYS || (section->runs == RUNS_FOR_PEAKS && is_usual);
}

static int check_request(struct bench *bench, const struct request *request)
{
    struct text_list sections = {0}, topics = {0};
    for (; sections.count < ARRAY_SIZE(SECTIONS); sections.count++) {
        sections.text[sections.count] = SECTIONS[sections.count].name;
    }
    for (; topics.count < N_TRIAL_TOPICS; topics.count++) {
        topics.text[topics.count] = TRIAL_TOPICS[topics.count];
    }
    for (size_t i = 0; i < request->only.count; i++) {
        if (!is_listed(&sections, request->only.text[i])) {
            return options_refuse("bench", "--only: there is no section '%s'",
                                  request->only.text[i]);
        }
    }
    bench->usual.topics = request->topics.count ? 0 : RESULT_PEAKS;
    for (size_t i = 0; i < request->topics.count; i++) {
        if (!is_listed(&topics, request->topics.text[i])) {
            return options_refuse("bench", "--topic: it can't time '%s'", request->topics.text[i]);
        }
        bench->usual.topics |= result_kind_of(request->topics.text[i]);
    }
    return OPTIONS_PARSED;
}

static int parse(struct bench *bench, struct request *request, int argc, char **argv)
{
    struct scene *scene = &bench->usual.load.scene;
    const struct option_spec options[] = {
        option_texts("only", &request->only, "SECTION",
                     "ring, maps, inputs, search, scaling, cpu, large, cpu_large, wire, chunks, "
                     "paced, large_wire or udp; may be repeated"),
        option_uint("rows", &scene->rows, 1, 1 << 20, "the detector's rows"),
        option_uint("columns", &scene->columns, 1, 1 << 20, "its columns"),
        option_uint("bins", &scene->bins, 16, 65536, "its bins"),
        option_uint("events", &scene->events, 1, 1 << 24, "events per pixel and frame"),
        option_uint("frame-events", &bench->usual.load.frame_events, 1, 1 << 27,
                    "in place of --events: so many in a frame, as lists in random pixel order"),
        option_choice("layout", &bench->usual.load.layout, LAYOUT_NAMES, "the messages' layout"),
        option_texts("topic", &request->topics, "TOPIC",
                     "peaks (default), points, map/counts, map/mean, map/phasor, sum/all or "
                     "spectrum/all; may be repeated"),
        option_uint("lanes", &bench->usual.lanes, 1, MAX_LANES, "ingest endpoints"),
        option_with_letter('s', option_texts("set", &request->given, "KEY=VALUE",
                                             "a setting of pixhistd's; may be repeated")),
        option_real("seconds", &bench->usual.seconds, 0.001, 3600, "for each figure of a back end"),
        option_real("wire-seconds", &bench->wire_seconds, 0.001, 3600, "for each one end to end"),
        option_flag("json", &request->json, "print the figures as JSON"),
        {0},
    };
    const char *about = "Times the back end and the daemon beside their ceilings, checks the "
                        "results, and says what\nload this machine can carry. The defaults are the "
                        "reference load.";
    const struct usage usage = {"bench", "", 0, 0, about, options};
    const int status = options_parse(&usage, argc, argv, NULL);
    return status == OPTIONS_PARSED ? check_request(bench, request) : status;
}

static uint64_t frame_events_of(const struct bench *bench)
{
    struct load load = bench->usual.load;
    load.pixel_count = load.scene.rows * load.scene.columns;
    return load_frame_events(&load);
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
                                     (json_int_t)(frame_events_of(bench) / n_pixels), "bins",
                                     (json_int_t)scene->bins, "lanes", (json_int_t)trial.lanes));
    figures_text(&bench->figures,
                 "The %s back end on %s; %d cores\n%" PRIu64 " x %" PRIu64
                 " pixels, %.6g events a pixel, %" PRIu64 " bins: %.3g MB a frame, over %" PRIu64
                 " lanes\n",
                 measurement.backend, measurement.device, get_nprocs(), scene->rows, scene->columns,
                 (double)frame_events_of(bench) / (double)n_pixels, scene->bins,
                 measurement.frame_bytes / 1e6, trial.lanes);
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
        "\nWith %.0f%% in reserve this machine carries %.*f such frames a second (%.3g million "
        "events/s),\nor about %.0f such pixels at %d frames/s. The limit is %s.\n",
        100 * (1 - SAFE_SHARE), n_decimals, safe, safe * (double)frame_events_of(bench) / 1e6,
        safe * (double)n_pixels / USUAL_RATE, USUAL_RATE, narrows);
}

int bench_main(int argc, char **argv)
{
    struct bench bench = {.usual = {.load = load_reference(), .seconds = 1, .lanes = 4},
                          .wire_seconds = 4};
    struct request request = {0};
    bench.usual.given = &request.given;
    bench.usual.load.scene.kind = SCENE_REFERENCE;
    bench.usual.load.rate = 0;
    const int status = parse(&bench, &request, argc, argv);
    if (status != OPTIONS_PARSED) {
        return status;
    }
    const struct scene *scene = &bench.usual.load.scene;
    bench.usual.lanes = MIN(bench.usual.lanes, scene->rows * scene->columns);
    stop_on_signals();
    bench.figures = figures_open(!request.json);
    struct error error;
    const int result = describe_machine(&bench, &error);
    if (result) {
        json_decref(bench.figures.json);
        return command_status(result, &error);
    }
    for (size_t i = 0; i < ARRAY_SIZE(SECTIONS) && !stop_requested(); i++) {
        if (is_due(&SECTIONS[i], &request, &bench.usual)) {
            figures_text(&bench.figures, "\n%s\n", SECTIONS[i].title);
            SECTIONS[i].measure(&bench);
        }
    }
    conclude(&bench);
    figures_close(&bench.figures);
    return bench.figures.has_failure || stop_requested() ? EXIT_FAILURE : EXIT_SUCCESS;
}
