/* soak.c - `pixhist soak`: a long run with faults, to show that no event or memory leaks. */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/wait.h>

#include "support/clock.h"
#include "support/numbers.h"
#include "tools/cli/commands.h"
#include "tools/cli/loadgen/child_daemon.h"
#include "tools/cli/loadgen/load_options.h"
#include "tools/cli/loadgen/report.h"
#include "tools/cli/soak/memory.h"
#include "tools/cli/status_reply.h"
#include "tools/cli/stop.h"

enum {
    DEFAULT_FRAMES = 100000,
    PATIENCE_S = 30,
    SAMPLES_PER_PROGRESS_LINE = 10,
    RECOVERY_S = 4,       /* Results may pause for this long beside the daemon's timeouts, */
    RECOVERY_FRAMES = 10, /* or for this many frames beside an outage. */
    SETTING_BYTES = 48,
    STUCK_QUEUE_MIB = 128, /* What the daemon keeps for a subscriber that does not read. */
};

/* The last sample that found new results. */
struct last_result {
    double seconds;
    uint64_t peaks_bytes, frames_sent;
};

struct soak {
    struct load load;
    struct text_list settings;
    uint64_t lanes;
    double warm_up_s, max_growth_mib, min_found;
    bool json;

    struct child_daemon child;
    struct client_control control;
    void *stuck_subscriber;
    bool uses_gpu, sees_own_gpu_memory;

    struct memory_series host, device;
    struct memory_series stuck; /* The most that the stuck subscriber can be holding. */
    double host_peak_mib;       /* The kernel's own mark, which no sampling can miss. */
    struct last_result last_result;
    double longest_pause_s, allowed_pause_s;
    struct sender_totals sent;
    struct send_log *log;
    struct observation seen;
};

/* A lost message stalls a flat-out run for frames.timeout_ms, so losses are rare, but every kind of
 * fault comes up even in a short run. */
static void choose_faults(struct faults *faults, const struct faults *given,
                          const struct load *load)
{
    const uint64_t frames = load->frames ? load->frames : DEFAULT_FRAMES;
    const double once_a_frame =
        1.0 / (double)(load_blocks(load, 0, load->modules, NULL) * load->parts);
    const double lossy_frames = CLAMP(8.0 / (double)frames, 1.0 / 2000, 0.1);
    const bool can_lag = load->modules > 1 && (load->rate == 0 || load->rate >= 50);
    *faults = *given;
    faults->loss = given->loss >= 0 ? given->loss : once_a_frame * lossy_frames;
    faults->duplicates = given->duplicates >= 0 ? given->duplicates : once_a_frame / 20;
    faults->reorder = given->reorder >= 0                     ? given->reorder
                      : load->parts > 1 || load->free_running ? once_a_frame * lossy_frames
                                                              : once_a_frame / 20;
    faults->skew = given->skew != OPTION_UNSET ? given->skew : can_lag;
    if (given->outage_every == OPTION_UNSET) {
        faults->outage_every = MAX(MIN(frames / 4, 25000), 2 * given->outage_frames + 2);
    }
    if (given->restart_every == OPTION_UNSET) {
        faults->restart_every = MIN(frames / 3 + 1, 40000);
    }
}

static int settle(struct soak *soak, struct error *error)
{
    struct load *load = &soak->load;
    const struct faults given = load->faults;
    load->faults = (struct faults){0};
    load->frames = load->frames || load->seconds > 0 ? load->frames : DEFAULT_FRAMES;
    const int result = load_settle(load, soak->lanes, error);
    if (result) {
        return result;
    }
    choose_faults(&load->faults, &given, load);
    return load_settle_faults(load, soak->lanes, error);
}

static int parse(struct soak *soak, int argc, char **argv)
{
    const struct option_spec own[] = {
        option_with_letter('s', option_texts("set", &soak->settings, "KEY=VALUE",
                                             "a setting for the daemon; may be repeated")),
        option_uint("lanes", &soak->lanes, 1, MAX_LANES, "its ingest endpoints"),
        option_real("warm-up", &soak->warm_up_s, 0, 1e9, "seconds in which memory may still grow"),
        option_real("max-growth", &soak->max_growth_mib, 0, 1e9,
                    "MiB by which it may grow after that"),
        option_real("min-found", &soak->min_found, 0, 1,
                    "the share of true returns to be found within one bin"),
        option_flag("json", &soak->json, "print the summary as JSON, with the memory samples"),
        {0},
    };
    struct option_spec options[LOAD_OPTIONS_CAPACITY];
    load_options(options, own, &soak->load);
    const char *about =
        "Starts a pixhistd, sends it 100,000 frames flat out with every kind of fault while a "
        "subscriber is\nstuck, and checks the ledger, the results, and that its memory stays flat. "
        "Faults that you leave\nunset are scaled to the run, except that stalls and reboots are "
        "off.";
    const struct usage usage = {"soak", "", 0, 0, about, options};
    const int status = options_parse(&usage, argc, argv, NULL);
    if (status != OPTIONS_PARSED) {
        return status;
    }
    struct error error;
    return settle(soak, &error) ? options_refuse("soak", "%s", error.text) : OPTIONS_PARSED;
}

static int start_daemon(struct soak *soak, struct error *error)
{
    const struct scene *scene = &soak->load.scene;
    char texts[3][SETTING_BYTES];
    snprintf(texts[0], SETTING_BYTES, "detector.rows=%" PRIu64, scene->rows);
    snprintf(texts[1], SETTING_BYTES, "detector.columns=%" PRIu64, scene->columns);
    snprintf(texts[2], SETTING_BYTES, "detector.bins=%" PRIu64, scene->bins);
    const struct text_list shape = {
        soak->load.free_running ? 5 : 3,
        {texts[0], texts[1], texts[2], "frames.cut=clock", "ingest.queue=1000"}};
    int result = child_daemon_start(&soak->child, soak->lanes, &shape, &soak->settings, error);
    soak->control = (struct client_control){zmq_ctx_new(), soak->child.control,
                                            .timeout_ms = PATIENCE_S * 1000};
    if (result) {
        return result;
    }
    json_t *status = NULL;
    result = child_daemon_await(&soak->child, soak->control.zmq, &status, error);
    if (result) {
        return result;
    }
    soak->uses_gpu = strcmp(status_text(status, "backend"), "cuda") == 0;
    soak->sees_own_gpu_memory =
        soak->uses_gpu && !isnan(memory_of_process_on_gpus(soak->child.pid));
    soak->allowed_pause_s =
        RECOVERY_S + 3 * status_number(status, "config.frames.timeout_ms") / 1e3 +
        (soak->load.free_running ? 1 / status_number(status, "config.frames.rate") : 0);
    json_decref(status);
    return 0;
}

static void sample(struct soak *soak, const struct verifier *verifier, double seconds)
{
    const pid_t pid = soak->child.pid;
    memory_series_add(&soak->stuck, seconds,
                      fmin((double)verifier_peaks_bytes(verifier) / MIB, STUCK_QUEUE_MIB));
    memory_series_add(&soak->host, seconds, memory_of_host(pid, "VmRSS"));
    soak->host_peak_mib = memory_of_host(pid, "VmHWM");
    if (soak->uses_gpu) {
        memory_series_add(&soak->device, seconds,
                          soak->sees_own_gpu_memory ? memory_of_process_on_gpus(pid)
                                                    : memory_of_all_gpus());
    }
}

static void note_progress(struct soak *soak, struct last_result now)
{
    const struct last_result *last = &soak->last_result;
    const uint64_t n_excused = soak->load.faults.outage_frames + RECOVERY_FRAMES;
    if (now.peaks_bytes > last->peaks_bytes) {
        soak->last_result = now;
    } else if (now.frames_sent - last->frames_sent > n_excused) {
        soak->longest_pause_s = fmax(soak->longest_pause_s, now.seconds - last->seconds);
    }
}

static void sample_until_sent(struct soak *soak, struct sender *sender,
                              const struct verifier *verifier)
{
    const uint64_t start_ns = clock_now_ns();
    struct error unheard;
    bool has_ended = false;
    log_info("sending to pixhistd, process %d; to look on: pixhist watch --from %s",
             (int)soak->child.pid, soak->child.publish);
    for (uint64_t n = 1; !has_ended && !child_daemon_check(&soak->child, &unheard); n++) {
        has_ended = sender_wait_until(sender, start_ns + n * NS_PER_S);
        const double seconds = (double)(clock_now_ns() - start_ns) / NS_PER_S;
        sample(soak, verifier, seconds);
        note_progress(soak, (struct last_result){seconds, verifier_peaks_bytes(verifier),
                                                 sender_frames_so_far(sender)});
        if (n % SAMPLES_PER_PROGRESS_LINE == 0) {
            log_info("%.0f s: %" PRIu64 " frames sent; the daemon has %.0f MiB", seconds,
                     sender_frames_so_far(sender), memory_of_host(soak->child.pid, "VmRSS"));
        }
    }
    stop_request(); /* Should the daemon have died, the sender need not wait for it. */
}

static int send_and_verify(struct soak *soak, struct sender *sender, struct verifier *verifier,
                           struct error *error)
{
    int result = sender_keep_log(sender, &soak->log, error);
    if (result) {
        return result;
    }
    result = sender_start(sender, error);
    if (result) {
        return result;
    }
    sample_until_sent(soak, sender, verifier);
    result = sender_finish(sender, &soak->sent, error);
    if (child_daemon_check(&soak->child, error)) { /* Its death explains a sender that failed. */
        return -ECHILD;
    }
    if (result) {
        return result;
    }
    return verifier_finish(verifier, soak->sent.messages, &soak->seen, error);
}

static int run(struct soak *soak, struct error *error)
{
    int result = start_daemon(soak, error);
    if (result) {
        return result;
    }
    result = verifier_subscribe(&soak->stuck_subscriber, soak->child.publish,
                                (const char *[]){"peaks", NULL}, 1, &soak->control, error);
    if (result) {
        return result;
    }
    struct verifier *verifier;
    result = verifier_create(&verifier, &soak->load, soak->child.publish, &soak->control,
                             VERIFY_SUMS_TOO, error);
    if (result) {
        return result;
    }
    const struct push_socket_settings push = {.timeout_s = PATIENCE_S};
    struct sender *sender;
    result = sender_create(&sender, &soak->load, &soak->child.ingest, &push, error);
    if (!result) {
        result = send_and_verify(soak, sender, verifier, error);
        sender_destroy(sender);
    }
    verifier_destroy(verifier);
    return result;
}

static json_t *trend_json(const struct memory_trend *trend, const struct memory_series *series)
{
    json_t *samples = json_array();
    for (size_t i = 0; i < series->n_samples; i++) {
        json_array_append_new(
            samples, json_pack("[ff]", series->samples[i].seconds, series->samples[i].mib));
    }
    return json_pack("{sf sf sf sf so}", "from_s", trend->from_s, "early_mib", trend->early_mib,
                     "late_mib", trend->late_mib, "peak_mib", trend->peak_mib, "samples", samples);
}

/* A small load may take the whole run to fill the stuck subscriber's queue. */
static double queue_growth_mib(const struct soak *soak)
{
    struct memory_trend trend;
    return memory_trend(&trend, &soak->stuck, soak->warm_up_s) ? trend.late_mib - trend.early_mib
                                                               : 0;
}

static void check_memory(struct report *report, const struct soak *soak, bool of_host)
{
    const char *label = of_host ? "host memory" : "GPU memory";
    const struct memory_series *series = of_host ? &soak->host : &soak->device;
    struct memory_trend trend;
    if (!memory_trend(&trend, series, soak->warm_up_s)) {
        report_check(report, label, false, "no figures from %s", of_host ? "/proc" : "nvidia-smi");
        return;
    }
    trend.peak_mib = of_host ? fmax(trend.peak_mib, soak->host_peak_mib) : trend.peak_mib;
    const double growth_mib = trend.late_mib - trend.early_mib;
    const bool is_flat = growth_mib <= soak->max_growth_mib;
    const bool is_explained =
        of_host && growth_mib <= soak->max_growth_mib + queue_growth_mib(soak);
    report_check(report, label, is_flat || is_explained,
                 "%s from %.0f s on%s: %.0f MiB, then %.0f; peak %.0f%s",
                 is_flat        ? "flat"
                 : is_explained ? "filling the stuck subscriber's queue"
                                : "GROWING",
                 trend.from_s, trend.from_s < soak->warm_up_s ? " (a short run)" : "",
                 trend.early_mib, trend.late_mib, trend.peak_mib,
                 of_host || soak->sees_own_gpu_memory ? "" : " (of all processes)");
    json_object_set_new(report->json, of_host ? "host_memory" : "device_memory",
                        trend_json(&trend, series));
}

static int conclude(const struct soak *soak, bool stopped_cleanly)
{
    struct report report;
    report_open(&report, soak->json ? NULL : stdout);
    report_sent(&report, &soak->load, &soak->sent);
    report_seen(&report, &soak->load, &soak->sent, soak->log, &soak->seen, soak->min_found);
    report_check(&report, "recovery", soak->longest_pause_s <= soak->allowed_pause_s,
                 "results paused for %.0f s at most, sampled each second", soak->longest_pause_s);
    check_memory(&report, soak, true);
    if (soak->uses_gpu) {
        check_memory(&report, soak, false);
    }
    report_check(&report, "stop", stopped_cleanly, "%s at SIGTERM",
                 stopped_cleanly ? "clean" : "no clean exit");
    return report_close(&report, true) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static struct load default_load(void)
{
    struct load load = load_reference();
    load.scene.kind = SCENE_REFERENCE;
    load.rate = 0;
    load.faults.loss = load.faults.duplicates = load.faults.reorder = -1;
    load.faults.skew = load.faults.outage_every = load.faults.restart_every = OPTION_UNSET;
    load.faults.restart_kind = RESTART_BOTH;
    return load;
}

int soak_main(int argc, char **argv)
{
    struct soak soak = {.load = default_load(),
                        .lanes = 4,
                        .warm_up_s = 60,
                        .max_growth_mib = 32,
                        .min_found = REPORT_MIN_FOUND};
    int status = parse(&soak, argc, argv);
    if (status != OPTIONS_PARSED) {
        return status;
    }
    stop_on_signals();
    struct error error;
    const int result = run(&soak, &error);
    const bool stopped_cleanly =
        child_daemon_stop(&soak.child); /* With the subscriber still stuck. */
    status = result ? command_status(result, &error) : conclude(&soak, stopped_cleanly);
    zmq_close(soak.stuck_subscriber);
    zmq_ctx_term(soak.control.zmq);
    send_log_destroy(soak.log);
    free(soak.host.samples);
    free(soak.stuck.samples);
    free(soak.device.samples);
    return WEXITSTATUS(soak.child.wait_status) == EX_CONFIG ? EX_CONFIG : status;
}
