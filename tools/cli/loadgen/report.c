#include "tools/cli/loadgen/report.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>

#include "support/clock.h"
#include "support/numbers.h"

static const double MAX_FALSE_PEAKS_PER_PIXEL = 0.01;

void report_open(struct report *report, FILE *text)
{
    *report = (struct report){text, json_object(), json_array()};
}

static void print_line(const struct report *report, const char *label, const char *ending,
                       const char *format, va_list args)
{
    if (report->text) {
        fprintf(report->text, "%-13s", label);
        vfprintf(report->text, format, args);
        fprintf(report->text, "%s\n", ending);
    }
}

void report_line(struct report *report, const char *label, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    print_line(report, label, "", format, args);
    va_end(args);
}

void report_check(struct report *report, const char *label, bool holds, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    print_line(report, label, holds ? "" : "  <- FAILED", format, args);
    va_end(args);
    if (!holds) {
        json_array_append_new(report->failures, json_string(label));
    }
}

static void put_count(json_t *object, const char *key, uint64_t count)
{
    json_object_set_new(object, key, json_integer((json_int_t)count));
}

static json_t *sent_json(const struct load *load, const struct sender_totals *sent)
{
    json_t *json =
        json_pack("{ss sf}", "scene", SCENE_NAMES[load->scene.kind], "seconds", sent->seconds);
    put_count(json, "run", load->run);
    put_count(json, "seed", load->scene.seed);
    put_count(json, "cycle", load->scene.cycle);
    put_count(json, "frames", sent->frames);
    put_count(json, "messages", sent->messages);
    put_count(json, "events", sent->events);
    put_count(json, "bytes", sent->bytes);
    put_count(json, "lost", sent->lost);
    put_count(json, "duplicated", sent->duplicated);
    put_count(json, "reordered", sent->reordered);
    put_count(json, "silenced", sent->silenced);
    put_count(json, "restarts", sent->restarts);
    put_count(json, "stalls", sent->stalls);
    put_count(json, "reboots", sent->reboots);
    put_count(json, "runs", sent->runs);
    return json;
}

static void report_pace(struct report *report, const struct load *load,
                        const struct sender_totals *sent)
{
    /* A paced run is over when its last period is, not when that period's messages have left. */
    const double planned_s = load->rate > 0 ? (double)sent->frames / load->rate : 0;
    const double seconds = MAX(sent->seconds, planned_s);
    report_line(report, "pace", "%.2f s: %.1f frames/s, %.0f messages/s, %.1f MB/s%s", seconds,
                (double)sent->frames / seconds, (double)sent->messages / seconds,
                (double)sent->bytes / seconds / 1e6,
                planned_s > 0 && seconds > 1.02 * planned_s + 0.1 ? " (held back below --rate)"
                                                                  : "");
}

void report_sent(struct report *report, const struct load *load, const struct sender_totals *sent)
{
    const struct scene *scene = &load->scene;
    json_object_set_new(report->json, "sent", sent_json(load, sent));
    report_line(report, "scene",
                "%s, %" PRIu64 " x %" PRIu64 " pixels, %" PRIu64 " bins, %" PRIu64
                " events a pixel, run %" PRIu64,
                SCENE_NAMES[scene->kind], scene->rows, scene->columns, scene->bins, scene->events,
                load->run);
    report_line(report, "sent",
                "%" PRIu64 " frames, %" PRIu64 " messages, %" PRIu64 " events, %" PRIu64 " bytes",
                sent->frames, sent->messages, sent->events, sent->bytes);
    if (load->run_frames) {
        report_line(report, "scan", "%" PRIu64 " runs of %" PRIu64 " frames, %s LAST", sent->runs,
                    load->run_frames, load->no_last ? "without" : "with");
    }
    report_pace(report, load, sent);
    if (faults_any(&load->faults)) {
        report_line(report, "faults",
                    "messages: %" PRIu64 " lost, %" PRIu64 " duplicated, %" PRIu64
                    " reordered, %" PRIu64 " silenced by outages; %" PRIu64 " restarts, %" PRIu64
                    " stalls, %" PRIu64 " reboots",
                    sent->lost, sent->duplicated, sent->reordered, sent->silenced, sent->restarts,
                    sent->stalls, sent->reboots);
    }
}

static json_t *latency_json(const struct latency_histogram *latency)
{
    json_t *json = json_object();
    put_count(json, "p50", latency_histogram_quantile_ns(latency, 0.5));
    put_count(json, "p99", latency_histogram_quantile_ns(latency, 0.99));
    return json;
}

static json_t *seen_json(const struct observation *seen)
{
    const struct score *score = &seen->score;
    json_t *counters = json_object();
    for (int i = 0; i < N_COUNTERS; i++) {
        put_count(counters, COUNTERS[i].name, seen->counters.value[i]);
    }
    json_t *json = json_pack("{ss ss so so so}", "backend", seen->backend, "device", seen->device,
                             "latency_ns", latency_json(&score->in_daemon), "end_to_end_ns",
                             latency_json(&score->end_to_end), "counters", counters);
    put_count(json, "frames", score->frames);
    put_count(json, "complete", score->complete);
    put_count(json, "lacking_several", score->lacking_several);
    put_count(json, "repeated", seen->repeated);
    put_count(json, "pixels", score->accuracy.pixels);
    put_count(json, "wrong_totals", score->accuracy.wrong_totals);
    put_count(json, "returns", score->accuracy.returns);
    put_count(json, "found", score->accuracy.found);
    put_count(json, "false_peaks", score->accuracy.false_peaks);
    return json;
}

static json_t *bound_json(const struct load *load, const struct loss_bound *bound, double share)
{
    json_t *counters = json_object();
    for (int i = 0; i < N_COUNTERS; i++) {
        if (COUNTERS[i].is_loss) {
            put_count(counters, COUNTERS[i].name, bound->most.value[i]);
        }
    }
    json_t *json = json_pack("{so sf}", "counters", counters, "share", share);
    put_count(json, "events", bound->most_events);
    put_count(json, "frames_at_risk", bound->frames_at_risk);
    put_count(json, "frames_stalled", bound->frames_stalled);
    put_count(json, "least_published", bound->least_published);
    if (!load->free_running) {
        put_count(json, "most_published", bound->most_published);
    }
    return json;
}

static void report_bound(struct report *report, const struct load *load,
                         const struct sender_totals *sent, const struct loss_bound *bound,
                         const struct counters *counted)
{
    const double n_sent = (double)MAX(sent->events, 1), share = (double)bound->most_events / n_sent;
    char losses[COUNTERS_LIST_BYTES];
    counters_list_losses(&bound->most, losses);
    json_object_set_new(report->json, "allowed", bound_json(load, bound, share));
    if (faults_any(&load->faults)) {
        report_line(report, "allowed",
                    "%s; %" PRIu64 " frames at risk, at least %" PRIu64 " to be published", losses,
                    bound->frames_at_risk, bound->least_published);
        report_line(report, "share", "%.2f%% of the events may be lost, and %.2f%% were",
                    100 * share, 100 * (double)loss_bound_events_lost(counted) / n_sent);
    }
}

static void check_losses(struct report *report, const struct loss_bound *bound,
                         const struct observation *seen)
{
    char losses[COUNTERS_LIST_BYTES];
    counters_list_losses(&seen->counters, losses);
    report_check(report, "losses", loss_bound_allows_losses(bound, &seen->counters), "%s", losses);
}

static void check_frames(struct report *report, const struct loss_bound *bound,
                         const struct observation *seen)
{
    const struct score *score = &seen->score;
    const uint64_t published = seen->counters.value[FRAMES_PUBLISHED];
    const bool all_came = score->frames == published &&
                          score->complete + seen->counters.value[FRAMES_INCOMPLETE] == published;
    report_check(report, "frames",
                 published && all_came && loss_bound_allows_frames(bound, &seen->counters),
                 "%" PRIu64 " published, %" PRIu64 " received, %" PRIu64 " complete", published,
                 score->frames, score->complete);
}

/* Without this, what a stalled module might have lost but did not would excuse the others. */
static void check_stalls(struct report *report, const struct loss_bound *bound,
                         const struct score *score)
{
    const uint64_t most = bound->most.value[FRAMES_INCOMPLETE] - bound->frames_stalled;
    report_check(report, "stalls", score->lacking_several <= most,
                 "%" PRIu64 " frames lack more than one module; other faults explain %" PRIu64,
                 score->lacking_several, most);
}

static void check_totals(struct report *report, const struct load *load,
                         const struct observation *seen)
{
    const struct score *score = &seen->score;
    const bool add_up = score->frames != seen->counters.value[FRAMES_PUBLISHED] ||
                        score->accuracy.events == seen->counters.value[EVENTS_BINNED];
    if (load->free_running) {
        report_check(report, "totals", add_up, "%" PRIu64 " events in all frames",
                     score->accuracy.events);
    } else {
        report_check(report, "totals",
                     add_up && score->accuracy.pixels && !score->accuracy.wrong_totals,
                     "exact in %" PRIu64 " of %" PRIu64 " histograms; %" PRIu64 " events in all",
                     score->accuracy.pixels - score->accuracy.wrong_totals, score->accuracy.pixels,
                     score->accuracy.events);
    }
}

static void check_peaks(struct report *report, const struct accuracy *accuracy, double min_found)
{
    if (accuracy->returns) {
        const double share = (double)accuracy->found / (double)accuracy->returns;
        report_check(report, "true peaks", share >= min_found,
                     "%" PRIu64 " of %" PRIu64
                     " found within one bin (%.4f%%), error %.3f bins rms",
                     accuracy->found, accuracy->returns, floor(share * 1e6) / 1e4,
                     sqrt(accuracy->squared_error / (double)MAX(accuracy->found, 1)));
    }
    const double per_pixel = (double)accuracy->false_peaks / (double)MAX(accuracy->pixels, 1);
    report_check(report, "false peaks", per_pixel <= MAX_FALSE_PEAKS_PER_PIXEL,
                 "%" PRIu64 " (%.3f per 1000 histograms)", accuracy->false_peaks, 1000 * per_pixel);
}

static void report_latency(struct report *report, const char *label,
                           const struct latency_histogram *latency, const char *span)
{
    report_line(report, label, "p50 %.3f ms, p99 %.3f ms, %s",
                (double)latency_histogram_quantile_ns(latency, 0.5) / NS_PER_MS,
                (double)latency_histogram_quantile_ns(latency, 0.99) / NS_PER_MS, span);
}

static void check_counters(struct report *report, const struct sender_totals *sent,
                           const struct observation *seen)
{
    const uint64_t *counted = seen->counters.value;
    const bool all_arrived = counted[MESSAGES_RECEIVED] == sent->messages &&
                             counted[EVENTS_RECEIVED] == sent->events &&
                             counted[BYTES_RECEIVED] == sent->bytes;
    report_check(report, "arrived", all_arrived,
                 "%" PRIu64 " messages, %" PRIu64 " events, %" PRIu64 " bytes",
                 counted[MESSAGES_RECEIVED], counted[EVENTS_RECEIVED], counted[BYTES_RECEIVED]);
    const int64_t unplaced = (int64_t)counters_unplaced(&seen->counters);
    report_check(report, "ledger", seen->idle && !unplaced,
                 "%s: %" PRIu64 " events binned, %" PRId64 " unaccounted for",
                 !seen->idle ? "still busy"
                 : unplaced  ? "out of balance"
                             : "balanced",
                 counted[EVENTS_BINNED], unplaced);
}

void report_seen(struct report *report, const struct load *load, const struct sender_totals *sent,
                 struct send_log *log, const struct observation *seen, double min_found)
{
    const struct send_entry *entries;
    const size_t n_entries = send_log_entries(log, &entries);
    const struct loss_bound bound =
        loss_bound_of(load, &seen->rules, sent->frames, entries, n_entries);
    json_object_set_new(report->json, "seen", seen_json(seen));
    report_line(report, "daemon", "%s back end on %s", seen->backend, seen->device);
    check_counters(report, sent, seen);
    report_bound(report, load, sent, &bound, &seen->counters);
    check_losses(report, &bound, seen);
    check_frames(report, &bound, seen);
    if (load->faults.stall_every || load->faults.reboot_every) {
        check_stalls(report, &bound, &seen->score);
    }
    if (!load->free_running) {
        report_check(report, "once", !seen->repeated, "%" PRIu64 " frames published twice",
                     seen->repeated);
    }
    if (seen->sums) {
        report_line(report, "totals", "not compared, nor are peaks: the daemon sums frames");
    } else {
        check_totals(report, load, seen);
        check_peaks(report, &seen->score.accuracy, min_found);
    }
    report_latency(report, "latency", &seen->score.in_daemon, "last message in to result out");
    report_latency(report, "end to end", &seen->score.end_to_end,
                   "first message sent to result received");
}

bool report_close(struct report *report, bool judged)
{
    const bool passed = json_array_size(report->failures) == 0;
    if (judged) {
        report_line(report, "verdict", "%s", passed ? "passed" : "FAILED");
        json_object_set(report->json, "failures", report->failures);
        json_object_set_new(report->json, "ok", json_boolean(passed));
    }
    if (!report->text) {
        json_dumpf(report->json, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(9));
        putchar('\n');
    }
    json_decref(report->json);
    json_decref(report->failures);
    return passed;
}
